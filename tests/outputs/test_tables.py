import csv
import io
import math

import numpy as np
import pandas as pd
import pytest

import costmodel
from costmodel import InputError
from costmodel.outputs.readable import summary_line, table_text
from costmodel.outputs.tables import check_table_path, write_table
from costmodel.studies import load_study

STUDY = {
    "machine": "nvlink8",
    "collective": "all_reduce",
    "algorithm": "ring",
    "sweep": {"size": [1024, 2**20]},
}


def as_csv(tmp_path, columns):
    write_table(pd.DataFrame(columns), tmp_path / "t.csv")
    return (tmp_path / "t.csv").read_bytes().decode()


def test_csv_is_plain(tmp_path):
    columns = {
        "kind": pd.Categorical(["a b", ""]),
        "n": [2**53 + 1, -2],
        "time_s": [0.1, math.inf],
        "part": [math.nan, 1.5],
        "ok": [True, False],
    }
    assert (
        as_csv(tmp_path, columns)
        == "kind,n,time_s,part,ok\na b,9007199254740993,0.1,,True\n,-2,inf,1.5,False\n"
    )


def test_floats_read_back_the_same_across_batches(tmp_path):
    values = np.random.default_rng(0).integers(0, 0x7FF0 << 48, 70_000).view(float)
    assert list(map(float, as_csv(tmp_path, {"x": values}).split()[1:])) == values.tolist()


def test_text_stays_text(tmp_path):
    texts = ["=1+1", "a,b", 'say "x"', "two\nlines", "@me", "-3", "µ", "", None]
    rows = list(csv.reader(io.StringIO(as_csv(tmp_path, {"=a,b": texts}))))
    assert rows == [[text] for text in ["'=a,b", "'=1+1", *texts[1:4], "'@me", "-3", "µ", "", ""]]


def test_an_empty_table_keeps_its_header(tmp_path):
    assert as_csv(tmp_path, {"a": [], "b": []}) == "a,b\n"


def test_parquet_reads_back_the_same(tmp_path):
    table = costmodel.sweep(STUDY)
    write_table(table, tmp_path / "t.PARQUET")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "t.PARQUET"), table)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("t.txt", "must end in"), ("t", "must end in"), ("d.csv", "regular"), ("f/t.csv", "not a folder")],
)
def test_a_bad_path_is_refused(tmp_path, name, cause):
    (tmp_path / "d.csv").mkdir()
    (tmp_path / "f").touch()
    with pytest.raises(InputError, match=cause):
        check_table_path(tmp_path / name)


def test_units_are_shown_only_where_they_are_sure():
    metrics = {"total": "time_s + 1 us", "time_us": "time_s * 1e6", "rate": "size / time_s"}
    study = load_study({**STUDY, "metrics": metrics, "columns": ["size", "total", "time_us", "rate"]})
    table = pd.DataFrame({"size": [65536], "total": [2.5e-6], "time_us": [1.5], "rate": [4e9]})
    assert table_text(table, study) == "  size   total  time_us    rate\n64 KiB  2.5 us      1.5  4 GB/s\n"


def test_a_long_table_is_summarized():
    table = pd.DataFrame({"time_s": [*np.linspace(1e-6, 3e-6, 999), math.inf], "name": "\x1b[2J"})
    text = table_text(table)
    assert text.count("\n") < 25 and "\x1b" not in text
    assert "1 us to 3 us, median 2 us; 1 infinite" in text and "1,000 rows" in text
    assert (
        summary_line(table, load_study(STUDY))
        == "study: 1,000 points, 1 infeasible, time_s from 1 us to 3 us"
    )
