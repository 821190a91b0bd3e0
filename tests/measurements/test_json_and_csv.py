import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from costmodel import InputError
from tests.inputs.damage import damaged
from tests.measurements.examples import CSV, DOCUMENT, JSON, LOG, OSU, ROWS, SECRET, rows


def test_json_documents(read):
    assert rows(read(JSON)) == ROWS
    assert rows(read(json.dumps(DOCUMENT, sort_keys=True) + "\n" + JSON)) == ROWS * 2


def test_json_of_a_job_that_died(read):
    found = read(JSON[: JSON.index("125.0") + 2])
    assert rows(found) == ROWS[:2]
    assert "cut off" in found.skipped[0].reason


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"out_of_place": None}, "no out-of-place time"),
        ({"out_of_place": {"time": "nan"}}, "not a number"),
        ({"out_of_place": {"time": 1, "nwrong": 3}}, "wrong results"),
        ({"type": SECRET}, "type is not known"),
        ({"size": SECRET}, "no size"),
        ({"size": -8}, "out of range"),
    ],
)
def test_unusable_json_results(read, change, reason):
    (skipped,) = read(json.dumps(DOCUMENT | {"results": [DOCUMENT["results"][1] | change]})).skipped
    assert reason in skipped.reason
    assert SECRET not in skipped.reason


@pytest.mark.parametrize("text", ["", "some notes\n", "a,b\n1,2\n", '{"a": 1}', JSON[:60], "x" + JSON])
def test_files_of_no_known_kind(read, text):
    with pytest.raises(InputError, match="nccl-tests") as error:
        read(text)
    assert SECRET not in str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.encode("utf-16"),
        "Timings, March\n\n" + CSV.replace(",", ";").replace(".", ","),
        CSV.replace(",", "\t").upper(),
        CSV.replace("bytes,time_us", "Size (B),Time (µs)").replace("all_reduce", "AllReduce"),
        CSV.replace("bytes,time_us", "Message size (bytes),Time in microseconds"),
        CSV.replace(",", "\t").replace("2000000", "2,000,000").replace("50.0", "0.050 ms"),
        "op,gpus,nodes,type,size [MB],time_ms\n"
        "all-reduce,4,2,float,0,0.0095\nall-reduce,4,2,float,2,0.05\nall-reduce,4.0,2,float,8,0.125\n",
        "collective,ranks,nodes,dtype,size,time\n"
        "all_reduce,4,2,float,0,9500 ns\nall_reduce,4,2,float,2 MB,50us\nall_reduce,4,2,float,8e6,0.125 ms\n",
    ],
)
def test_csv_forms(read, text):
    assert rows(read(text)) == ROWS


def test_csv_rows_without_a_usable_time(read):
    found = read("size,time_s\n8,1e-05\n16,inf\n32,\n64,-1\n", collective="sendrecv")
    assert rows(found) == [("send_recv", None, None, None, 8, 10.0)]
    assert [row.line for row in found.skipped] == [3, 4, 5]


def test_whole_bytes_tell_what_a_comma_is(read):
    assert rows(read("bytes\ttime_us\n1,024\t1,250\n"))[0][4:] == (1024, 1250)


def test_a_row_that_is_commented_out_is_reported(read):
    found = read(CSV.replace("all_reduce,4,2,float,0", "# all_reduce,4,2,float,0"))
    assert (rows(found), [row.line for row in found.skipped]) == (ROWS[1:], [2])


def test_csv_with_nccl_tests_columns(read):
    found = read("size,type,inplace,time,algbw,busbw\n8,half,0,7.5,0,0\n8,half,1,7.25,0,0\n")
    assert rows(found) == [(None, None, None, "half", 8, 7.5)]
    assert found.skipped[0].reason == "the time is in-place"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bytes,time\n8,5\n", ':2: time is "5". It has no unit'),
        ("bytes\ttime_us\n1024\t12\n67108864\t1,250\n", ':3: time_us is "1,250", which is 1.25 or 1250'),
        ("bytes;time\n8;1,250 us\n", "1.25 us or 1250 us"),
        ("bytes,time_us\n8.5,5\n", "whole number of bytes"),
        ("bytes,time_us\n8,slow\n", ':2: time_us is "slow"'),
        ("ranks,bytes,time_us\n0,8,5\n", ':2: ranks is "0"'),
        ("collective,bytes,time_us\n=1+1,8,5\n", "not a collective"),
        ("dtype,bytes,time_us\nfp17,8,5\n", ":2: .*not an element type"),
    ],
)
def test_bad_cells(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("good", [LOG, OSU, CSV, JSON], ids=["nccl", "osu", "csv", "json"])
@given(data=st.data())
def test_damaged_files_give_sound_rows_or_an_input_error(read, good, data):
    try:
        found = read(data.draw(damaged(good)))
    except InputError as error:
        assert SECRET not in str(error)
        return
    assert all(size >= 0 and 0 <= time < float("inf") for *_, size, time in rows(found))
    assert SECRET not in f"{found.table.to_csv()}{found.skipped}{found.notes}"
