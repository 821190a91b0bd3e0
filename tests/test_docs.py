"""Every example in the manual runs, and every link in it leads somewhere.

A page's blocks run in order in one empty folder. `python` blocks share a namespace, `sh` blocks run in bash,
a block with title="name" is written to that file, and any other is only shown.

To run the manual of an earlier release against this tree, set MANUAL to a checkout of that release.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from urllib.parse import unquote

import pytest

ROOT = Path(__file__).resolve().parents[1]
MANUAL = Path(os.environ.get("MANUAL", ROOT)).resolve()
PAGES = [MANUAL / "README.md", *sorted((MANUAL / "docs").rglob("*.md"))]
FENCE = re.compile(r"^( *)```(?P<language>\w*)(?P<rest>.*)\n(?P<code>(?s:.*?))^\1```$", re.MULTILINE)
SETS_UP = re.compile(r"^\s*(\S*/|python3? -m )?(make|git|pip)\b", re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_page(page):
    """Run the page's blocks in the current folder."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "example"}
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for block in FENCE.finditer(text):
        code, line = textwrap.dedent(block["code"]), text.count("\n", 0, block.start("code"))
        if title := re.search(r'title="([^"]+)"', block["rest"]):
            Path(title[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(title[1]).write_text(code, encoding="utf-8")
        elif block["language"] == "python":
            exec(compile("\n" * line + code, page, "exec"), namespace)
        elif block["language"] in ("sh", "bash") and not (page.name == "README.md" and SETS_UP.search(code)):
            done = subprocess.run(
                ["bash", "-ec", code], env=environment, capture_output=True, text=True, timeout=600
            )
            assert done.returncode == 0, f"{page.name}:{line}\n{code}\n{done.stderr}"
            assert "Traceback" not in done.stderr, f"{page.name}:{line}\n{code}\n{done.stderr}"


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)[^)]*\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if re.match(r"\w+:", link):
            continue
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            broken.append(link)
    return broken


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@each_page
def test_examples_run(page, scratch):
    try:
        run_page(page)
    except ModuleNotFoundError as error:
        if error.name not in ("jax", "torch"):
            raise
        pytest.skip(f"the rest of the page needs {error.name}")


@each_page
def test_links_resolve(page):
    assert broken_links(page) == []


@each_page
def test_make_targets_exist(page):
    """CI runs the commands that set up a clone, so a page need only name them rightly."""
    targets = re.findall(r"^(\w+):(?!=)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    text = page.read_text(encoding="utf-8")
    commands = "\n".join(
        block["code"] for block in FENCE.finditer(text) if block["language"] in ("sh", "bash")
    )
    named = re.findall(r"`make (\w+)", text) + re.findall(r"(?:^|&& )make (\w+)", commands, re.MULTILINE)
    assert set(named) <= set(targets)


@pytest.mark.parametrize("bad", ["```sh\ngrep -q two a.txt\ntrue\n```", "```python\nassert n == 2\n```"])
def test_a_broken_example_is_caught(scratch, bad):
    good = '```text title="a.txt"\none\n```\n```sh\ngrep -q one a.txt\n```\n```python\nn = 1\n```\n'
    page = scratch / "page.md"
    page.write_text(good)
    run_page(page)
    page.write_text(good + bad)
    with pytest.raises(AssertionError):
        run_page(page)


def test_a_broken_link_is_caught(tmp_path):
    (tmp_path / "a.md").write_text("# A `b`\n[1](a.md#a-b) [2](#c) ![3](c.png) [4](https://example.org)")
    assert broken_links(tmp_path / "a.md") == ["#c", "c.png"]
