"""What a reader sees in the page must be what the study's table holds.

Each test leaves a screenshot in its temporary folder: give pytest `--basetemp FOLDER` to look at them.
"""

import numpy as np
import pytest

import costmodel
from costmodel.explanation.reporting import grid_view
from costmodel.outputs.columns import meaning_of
from costmodel.outputs.readable import value_text
from costmodel.studies import load_study
from tests.explanation.browser import BROWSER, DRIVER, Plot, start_browser

pytestmark = pytest.mark.skipif(not (BROWSER and DRIVER), reason="chromium and chromedriver are not on PATH")

# A ring of four takes 6 latencies, and sends 1.5 times the size.
NIC = {"name": "nic", "topology": "full", "shape": 4, "bandwidth": "400 Gb/s", "latency": "1 us"}
RING = {"machine": {"levels": [NIC]}, "collective": "all_reduce", "algorithm": "ring"}
SWEEP = {
    "size": ["1 MB", "2 MB", "4 MB", "8 MB"],
    "nic.bandwidth": ["100 Gb/s", "200 Gb/s", "400 Gb/s"],
    "nic.latency": ["1 us", "2 us", "5 us"],
}
PRICE = {"price": "nic.bandwidth / (1 Gb/s) + 10 us / nic.latency"}
MARKUP = '</script><img src=x onerror="document.title=1"><a href="x">b</a>&amp;%{y}$x$'


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with start_browser(tmp_path_factory.mktemp("profile")) as started:
        yield started


@pytest.fixture
def open_plot(browser, tmp_path):
    def open_plot(study, name):
        page = tmp_path / "report.html"
        page.write_text(costmodel.report(study), encoding="utf-8")
        browser.get(page.as_uri())
        return Plot(browser, name)

    yield open_plot
    browser.save_screenshot(tmp_path / "screenshot.png")
    assert browser.get_log("browser") == []  # It has any error of a script, and any attempt to load a file.


def test_sliders_menus_and_the_pointer_give_the_tables_values(open_plot):
    study = RING | {"sweep": SWEEP, "metrics": PRICE, "constraints": ["time_s < 980 us"]}
    table = costmodel.sweep(study)
    times = table.time_s.to_numpy().reshape(4, 3, 3)
    plot = open_plot(study, "grid")

    for title, steps in (("size", 3), ("nic.bandwidth", 2), ("nic.latency", 0)):
        plot.slide(title, steps)
    assert plot.texts(".slider output") == ["8 MB", "400 Gb/s", "1 us"]
    assert plot.values["time_s"] == "246 us"
    assert plot.parts == {"nic.bandwidth": "240 us", "nic.latency": "6 us"}
    plot.slide("nic.latency", 1)
    assert plot.values["time_s"] == "252 us" and plot.exact("time_s") == times[3, 2, 1]
    assert plot.drawn("y") == times[:, :, 1].T.tolist()

    plot.choose("x", "nic.latency")
    plot.choose("y", "busbw_GBps")
    plot.slide("size", 1)
    assert plot.drawn("y") == table.busbw_GBps.to_numpy().reshape(4, 3, 3)[1].tolist()
    assert plot.hover(0, 2).items() >= {"nic.bandwidth": "100 Gb/s", "time_s": "270 us"}.items()
    plot.click(1, 0)
    assert plot.texts(".slider output") == ["2 MB", "200 Gb/s", "1 us"]
    assert plot.texts(".details h3")[0] == "Row 12" and plot.exact("time_s") == table.time_s[12]

    plot.choose("y", "time_s")
    plot.choose("Plot", "heat map")
    np.testing.assert_allclose(plot.drawn("z"), [np.log10(times[1])])
    assert plot.texts(".ytick text") == SWEEP["nic.bandwidth"]

    for title, steps in (("size", 3), ("nic.bandwidth", 0), ("nic.latency", 2)):  # 990 us is too slow.
        plot.slide(title, steps)
    assert "time_s < 980 us" in plot.find(".details .failed").text
    assert "1 of these 9 points" in plot.find(".status").text

    plot.choose("Plot", "trade-off")
    plot.choose("x", "price")
    front = costmodel.reduce_sweep(study, pareto=["time_s", "price"], where="size == 8 MB")
    assert sorted(plot.drawn("customdata")[1]) == sorted(front.index)


def test_a_design_of_the_front_shows_its_breakdown(open_plot):
    offers = [("slow", 100, 300), ("overpriced", 100, 600), ("middle", 200, 500), ("fast", 400, 900)]
    sweep = {
        "size": ["1 MB", "8 MB"],
        "offer": [{"vendor": v, "nic.bandwidth": f"{rate} Gb/s", "price": p} for v, rate, p in offers],
    }
    plot = open_plot(RING | {"sweep": sweep, "objectives": ["time_s", "price"]}, "front")
    plot.slide("size", 1)
    assert plot.texts(".slider output") == ["8 MB"]
    assert plot.texts(".textpoint") == ["slow", "middle", "fast"]
    plot.click(1, 1)
    assert (plot.values["vendor"], plot.values["time_s"]) == ("middle", "486 us")
    assert plot.parts == {"nic.bandwidth": "480 us", "nic.latency": "6 us"}
    plot.click(0, 0)
    assert plot.values["vendor"] == "overpriced" and "that the front beat" in plot.find(".details h3").text


def test_a_thinned_grid_has_the_tables_rows_in_the_tables_words(open_plot, monkeypatch):
    monkeypatch.setattr(grid_view, "MOST_ROWS", 1500)
    sweep = {
        "size": {"from": "64 B", "to": "1 TiB", "points": 100, "scale": "log"},
        "nic.bandwidth": {"from": "1 Gb/s", "to": "800 Gb/s", "points": 100},
    }
    metrics = {
        "rate": "size / time_s",
        "spread": "(time_s / (1 ms)) ** 3 - 1e-9",
        "ties": "1 ns * (1 + (size % 9000 B) / (16 B))",  # Many lie halfway between two texts.
    }
    study = load_study(RING | {"sweep": sweep, "metrics": metrics})
    plot = open_plot(study, "grid")
    rows, columns = plot.browser.execute_script(
        """return (async (view) => {
            const table = await Table.unpack(view.table);
            const rows = [...await unpackNumbers(view.rowNumbers)];
            return [rows, table.listed.map((column) => [column.title, rows.map((_, k) => column.text(k))])];
        })(JSON.parse(arguments[0].textContent))""",
        plot.find("script"),
    )
    assert 1400 < len(rows) <= 1500 and (rows[0], rows[-1]) == (0, 9999)
    table = costmodel.sweep(study).iloc[np.array(rows, int)]
    for title in (*sweep, "time_s", "busbw_GBps", *metrics):
        units = meaning_of(title, study).units
        assert dict(columns)[title] == [value_text(value, units) for value in table[title].tolist()]


def test_users_text_stays_text(open_plot):
    offers = [{"vendor": MARKUP, "nic.latency": "1 us"}, {"vendor": "<b>b", "nic.latency": "2 us"}]
    study = RING | {"name": MARKUP, "sweep": {"size": ["1 MB", "2 MB"], "offer": offers}}
    study |= {"metrics": {"<i>cost": "1 us / nic.latency"}, "objectives": ["time_s", "`<i>cost`"]}
    plot = open_plot(study | {"plot": {"y_label": MARKUP}}, "grid")
    assert plot.texts(".legendtext") == [MARKUP, "<b>b"] and plot.texts(".ytitle") == [MARKUP]
    plot.click(0, 0)
    assert plot.values["vendor"] == MARKUP and "<i>cost" in plot.values
    plot.choose("x", "vendor")
    assert plot.texts(".xtick text")[1] == "<b>b"
    assert Plot(plot.browser, "front").texts(".xtitle") == ["<i>cost (less is better)"]
    assert plot.browser.title.startswith(MARKUP) and not plot.texts("img, b, a[href], svg a")
