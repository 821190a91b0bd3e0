"""What has been released keeps working: names, arguments, commands, flags and saved files."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import costmodel
from costmodel.studies import load_study
from tests.released import surface

RECORDED = json.loads(surface.RECORD.read_text())
FILES = Path(__file__).with_name("files")


def accepts_all_calls_of(old, new):
    positional = [[p.rstrip("=") for p in side if not p.startswith("*")] for side in (old, new)]
    was, now = ({p.strip("*="): p.endswith("=") for p in side} for side in (old, new))
    return (
        positional[1][: len(positional[0])] == positional[0]
        and was.keys() <= now.keys()
        and all(optional or was.get(name) is False for name, optional in now.items())
    )


def test_the_comparison_notices_each_kind_of_break():
    assert accepts_all_calls_of(["a", "*b="], ["a=", "c=", "*b="])
    for broken in (["*b="], ["c=", "a", "*b="], ["a", "*b"], ["a", "c", "*b="], ["a"]):
        assert not accepts_all_calls_of(["a", "*b="], broken)


def test_released_names_take_their_released_arguments():
    now = surface.names()
    assert [
        name
        for name, old in RECORDED["names"].items()
        if name not in now or not accepts_all_calls_of(old, now[name])
    ] == []


def test_released_commands_keep_their_flags():
    now = surface.commands()
    assert [
        name for name, flags in RECORDED["commands"].items() if not set(flags) <= set(now.get(name, ["gone"]))
    ] == []
    assert RECORDED["commands"].keys() <= now.keys()


def test_all_that_is_public_is_recorded_and_in_the_reference():
    assert {"names": surface.names(), "commands": surface.commands()} == RECORDED
    for name in RECORDED["names"]:
        assert re.search(rf"[`.]{name.rpartition('.')[2]}\b", surface.REFERENCE), name
    for command, flags in RECORDED["commands"].items():
        row = re.search(rf"^\| `{command}\b.*", surface.REFERENCE, re.MULTILINE)[0]
        assert set(re.findall(r"`(-[\w-]+)`", row)) == set(flags), command


@pytest.mark.parametrize(("name", "points"), [("study", 20), ("columns", 12), ("program", 10**6)])
def test_format_1_files_open_whole(name, points):
    study = load_study(FILES / f"{name}.yaml")
    assert study.n_points == points
    table = costmodel.sweep(study if points < 100 else study.point(0))
    assert np.isfinite(table.get("time_s", table.get("latency_ns"))).all()
