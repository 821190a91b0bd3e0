"""A report in headless Chromium, used as a reader would: by keys, menus and the pointer."""

import os
import shutil

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
DRIVER = shutil.which("chromedriver")
DOUBLE_CLICK_S = 0.4  # Plotly takes two clicks within 0.3 s for a double click, however far apart they are.
FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,1200",
)


def start_browser(profile):
    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER
    for flag in (*FLAGS, f"--user-data-dir={profile}"):
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium's sandbox does not start as root.
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(DRIVER))


class Plot:
    """One of a page's plots, with its controls and its panel."""

    def __init__(self, browser, name):
        self.browser, self.section = browser, browser.find_element(By.ID, f"{name}-plot")
        self.wait(lambda: self.section.get_attribute("aria-busy") == "false")
        browser.execute_script("arguments[0].scrollIntoView()", self.section)

    def wait(self, condition):
        return WebDriverWait(self.browser, 30, poll_frequency=0.05).until(lambda _: condition())

    def find(self, selector):
        return self.section.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...arguments[0].querySelectorAll(arguments[1])].map(node => node.textContent)"
        return self.browser.execute_script(script, self.section, selector)

    def table(self, selector):
        """The first cell of each line, by the line's title."""
        return dict(zip(self.texts(f"{selector} th"), self.texts(f"{selector} th + td"), strict=True))

    @property
    def values(self):
        return self.table(".details .values")

    @property
    def parts(self):
        return self.table(".details .parts")

    def exact(self, title):
        """Every digit of one of the panel's values."""
        cells = self.section.find_elements(By.CSS_SELECTOR, ".details .values td")
        return float(cells[list(self.values).index(title)].get_attribute("title"))

    def drawn(self, key):
        """What each trace has under a key, without the ring around the chosen point."""
        script = "return arguments[0].data.slice(0, -1).map(trace => trace[arguments[1]])"
        return self.browser.execute_script(script, self.find(".chart"), key)

    def slide(self, title, steps):
        self.find(f'.sliders [name="{title}"]').send_keys(Keys.HOME, *[Keys.RIGHT] * steps)

    def choose(self, menu, text):
        Select(self.find(f'select[name="{menu}"]')).select_by_visible_text(text)

    def hover(self, trace, point):
        """Point at a marker, and return the values that appear."""
        traces = self.section.find_elements(By.CSS_SELECTOR, ".scatterlayer .trace")
        marker = traces[trace].find_elements(By.CSS_SELECTOR, ".point")[point]
        ActionChains(self.browser, duration=0).move_to_element(self.find(".controls")).perform()
        self.wait(lambda: not self.find(".tooltip").is_displayed())
        ActionChains(self.browser, duration=0).move_to_element(marker).perform()
        self.wait(self.find(".tooltip").is_displayed)
        return self.table(".tooltip")

    def click(self, trace, point):
        hovered = self.hover(trace, point)
        ActionChains(self.browser, duration=0).pause(DOUBLE_CLICK_S).click().perform()
        self.wait(lambda: self.values == hovered)
        assert not self.find(".tooltip").is_displayed()
