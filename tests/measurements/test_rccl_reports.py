"""rccl-tests' JSON, and its CSV whose header is one name short."""

import json
import re
from pathlib import Path

import pytest

from costmodel import InputError, read_measurements

FILES = Path(__file__).parent / "files"
JSON, CSV = ((FILES / name).read_text() for name in ("rccl-tests.json", "rccl-short-header.csv"))
ROWS = [["all_reduce", 8, 2**20, 44.0], ["all_reduce", 8, 2**26, 410.0]]


@pytest.fixture
def read(tmp_path):
    def rows(text):
        (tmp_path / "report").write_text(text)
        found = read_measurements(tmp_path / "report")
        return found.table[["collective", "ranks", "bytes", "time_us"]].to_numpy().tolist(), found.skipped

    return rows


@pytest.mark.parametrize(
    "text",
    [
        JSON,
        json.dumps(list(map(json.loads, JSON.splitlines())), indent=2),
        JSON.replace('"ranks": 8', '"ranks": 2').replace('"gpusPerRank": 1', '"gpusPerRank": 4'),
        CSV,
        re.sub(r' "(\w+)"', r'" ""\1"""', CSV),  # As a spreadsheet saves it again.
        "Run of Monday\n\n" + CSV.replace(", ", ";").upper(),
        CSV.replace(" 1, 8, 8,", " 8, 8,"),  # The same header, with rows that fit it.
    ],
)
def test_both_give_the_out_of_place_times(read, text):
    assert read(text)[0] == ROWS


def test_rows_before_a_cut_are_kept_and_wrong_ones_are_not(read):
    rows, skipped = read(JSON[: JSON.index("410.0")])
    assert rows == ROWS[:1] and (skipped[-1].line, "cut off" in skipped[-1].reason) == (3, True)
    assert read(JSON.replace('"wrong": "0"', '"wrong": "7"', 1))[0] == ROWS[1:]
    assert read(CSV.replace('"0"\n', '"7"\n', 1))[0] == ROWS[1:]


def test_a_bad_value_names_its_line(read):
    with pytest.raises(InputError, match='report:3: time is "soon"'):
        read(JSON.replace("410.0", '"soon"'))
