"""Every example in the manual runs, and every link in it leads somewhere.

A page's blocks run in order in one empty folder. `python` blocks share a namespace, `sh` blocks run in bash,
a block with title="name" is written to that file, and any other is only shown.

An `output` block has lines that the block before it prints, in their order, with "..." for any left out.
Its numbers may be 2% off. With WRITE_OUTPUTS=1 they are brought up to date, and an empty block is filled.

To run the manual of an earlier release against this tree, set MANUAL to a checkout of that release.
"""

import contextlib
import io
import math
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
NUMBER = re.compile(r"(\d[\d,]*\.?\d*(?:e[-+]\d+)?)")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_page(page):
    """Run the page's blocks in the current folder."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "example"}
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = ""
    for block in FENCE.finditer(text):
        code, line = textwrap.dedent(block["code"]), text.count("\n", 0, block.start("code"))
        if title := re.search(r'title="([^"]+)"', block["rest"]):
            Path(title[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(title[1]).write_text(code, encoding="utf-8")
        elif block["language"] == "python":
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(compile("\n" * line + code, page, "exec"), namespace)
            printed = output.getvalue()
        elif block["language"] == "output":
            if os.environ.get("WRITE_OUTPUTS"):
                code = up_to_date(code, printed)
                written = page.read_text(encoding="utf-8").replace(block[0], f"```output\n{code}```", 1)
                page.write_text(written, encoding="utf-8")
            assert is_shown_in(code, printed), f"{page.name}:{line} shows\n{code}\nbut it prints\n{printed}"
        elif block["language"] in ("sh", "bash") and not (page.name == "README.md" and SETS_UP.search(code)):
            done = subprocess.run(
                ["bash", "-ec", code], env=environment, capture_output=True, text=True, timeout=600
            )
            assert done.returncode == 0, f"{page.name}:{line}\n{code}\n{done.stderr}"
            assert "Traceback" not in done.stderr, f"{page.name}:{line}\n{code}\n{done.stderr}"
            printed = done.stdout + done.stderr


def words_and_numbers(line):
    parts = NUMBER.split(" ".join(line.split()))
    return parts[::2], [float(number.replace(",", "")) for number in parts[1::2]]


def is_shown_in(shown, printed):
    lines = map(words_and_numbers, printed.splitlines())
    wanted = [words_and_numbers(line) for line in shown.splitlines() if line.strip() not in ("", "...")]
    return bool(wanted) and all(
        any(
            words == real_words
            and all(math.isclose(*pair, rel_tol=0.02) for pair in zip(numbers, real, strict=True))
            for real_words, real in lines
        )
        for words, numbers in wanted
    )


def up_to_date(shown, printed):
    """Each line becomes the next printed one with the same words. If one has none, all are shown."""
    lines, kept = iter(printed.splitlines()), []
    for line in shown.splitlines():
        alike = (real for real in lines if words_and_numbers(real)[0] == words_and_numbers(line)[0])
        kept.append(line if line.strip() in ("", "...") else next(alike, None))
    if not kept or None in kept:
        kept = [line for line in printed.splitlines() if not re.search(r"\bs (so far|left)", line)]
    return "".join(f"{line.rstrip()}\n" for line in kept)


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


@pytest.mark.parametrize(
    "bad",
    [
        "```sh\ngrep -q two a.txt\ntrue\n```",
        "```python\nassert n == 2\n```",
        "```python\nprint('it takes 1.5 s')\n```\n```output\nit takes 1.6 s\n```",
        "```sh\necho one; echo two\n```\n```output\ntwo\none\n```",
    ],
)
def test_a_broken_example_is_caught(scratch, bad):
    good = '```text title="a.txt"\none\n```\n```sh\ngrep -q one a.txt\n```\n```python\nn = 1\n```\n'
    good += "```sh\necho first; echo it takes  1,001 s\n```\n```output\n...\nit takes 1,000 s\n```\n"
    page = scratch / "page.md"
    page.write_text(good)
    run_page(page)
    page.write_text(good + bad)
    with pytest.raises(AssertionError):
        run_page(page)


def test_a_broken_link_is_caught(tmp_path):
    (tmp_path / "a.md").write_text("# A `b`\n[1](a.md#a-b) [2](#c) ![3](c.png) [4](https://example.org)")
    assert broken_links(tmp_path / "a.md") == ["#c", "c.png"]
