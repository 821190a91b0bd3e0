"""Which collective a run timed, on how many ranks, and whether it was a plain run."""

import json
import re
from pathlib import Path

import pytest

import costmodel
from costmodel import InputError
from costmodel.measurements import plain_rows, read_measurements
from tests.measurements.examples import CSV, DEVICES, HEADER, LOG, ROWS, rows, table

FILES = Path(__file__).parent / "files"
GIB, MIB = 2**30, 2**20
TWO_RANKS = {"collective": "all_reduce", "ranks": 2}


def printed(collective, n, checked=True):
    """A header and one row, as nccl-tests prints them for a GiB in 10 ms."""
    share = (n - 1) / n
    operation, root, pieces, factor = {
        "all_reduce": ("sum", -1, 1, 2 * share),
        "reduce": ("sum", 0, 1, 1),
        "broadcast": ("none", 0, 1, 1),
        "send_recv": ("sum", -1, 1, 1),
        "reduce_scatter": ("sum", -1, n, share),
        "all_gather": ("none", -1, n, share),
        "all_to_all": ("none", -1, n, share),
        "gather": ("none", 0, n, share),
    }[collective]
    count = GIB // 4 // pieces
    size, wrong = count * 4 * pieces, "0" if checked else "N/A"
    half = f"10000 {size / 1e7:.2f} {factor * size / 1e7:.2f}"
    in_place = "N/A" if collective in ("all_to_all", "send_recv") else wrong
    return f"{HEADER}{size} {count} float {operation} {root} {half} {wrong} {half} {in_place}\n"


@pytest.mark.parametrize(
    ("name", "options", "expected", "note", "skipped"),
    [
        ("eight-gpus-a-process.json", {}, [("all_reduce", 8, 1, "float", MIB, 40)], "", []),
        ("rccl.csv", {}, [("all_reduce", 16, None, "float", MIB, 40)], "", [3]),
        ("cut-device-list.log", {}, [("all_reduce", 64, None, "float", GIB, 6100)], "as 20, .* show 64", []),
        (
            "cut-device-list.log",
            {"ranks": 64, "nodes": 8},
            [("all_reduce", 64, 8, "float", GIB, 6100)],
            "as 20",
            [],
        ),
        (
            "two-tests.log",
            {},
            [("all_reduce", 8, 2, "float", GIB, 21000), ("all_gather", 8, 2, "float", GIB, 11000)],
            "",
            [],
        ),
        ("aggregated.log", {}, [("all_reduce", 2, 1, "float", 1024, 0.45, 100)], "1/100 of a group", []),
        ("split.log", {}, [("all_reduce", 2, 2, "float", MIB, 50, 8)], "8 groups ran at once", []),
        (
            "no-mpi.log",
            TWO_RANKS | {"nodes": 2},
            [("all_reduce", 1, 1, "float", GIB, time) for time in (700, 702)],
            "one rank",
            [],
        ),
        ("in-place-wrong.log", {}, [], "", [11]),
        ("prose-after.log", {}, [("all_reduce", 2, 1, "float", GIB, 4000)], "", []),
        ("seconds.csv", TWO_RANKS | {"nodes": 1}, [("all_reduce", 2, 1, None, 1024, 4)], "", []),
    ],
)
def test_files(name, options, expected, note, skipped):
    found = read_measurements(FILES / name, **options)
    assert (rows(found), [row.line for row in found.skipped]) == (expected, skipped)
    assert [bool(re.search(note, said)) for said in found.notes] == [True] * bool(note)


@pytest.mark.parametrize("n", [2, 3, 8, 64])
@pytest.mark.parametrize(
    "collective",
    ["all_reduce", "reduce", "broadcast", "send_recv", "reduce_scatter", "all_gather", "all_to_all"],
)
def test_a_row_tells_its_collective_and_ranks(read, collective, n):
    found = read(printed(collective, n))
    assert rows(found)[0][:2] == (
        collective,
        None if collective in ("reduce", "broadcast", "send_recv") else n,
    )
    assert not found.notes


def test_rows_that_leave_a_choice_are_not_guessed(read):
    for text, choices in [
        (printed("all_gather", 8, checked=False), "all_gather or all_to_all"),
        (printed("gather", 8), "gather or scatter"),
        (printed("all_reduce", 2, checked=False), "all_reduce or send_recv"),
    ]:
        found = read(text)
        assert rows(found)[0][0] is None
        assert choices in found.notes[0]
    assert rows(read(DEVICES + printed("send_recv", 4, checked=False)))[0][:2] == ("send_recv", 4)
    assert rows(read(printed("all_reduce", 4096)))[0][:2] == ("all_reduce", None)


@pytest.mark.parametrize(
    ("above", "collective"),
    [
        ("+ srun ./build/alltoall_perf -b 1G\n", "all_to_all"),
        ("$ mpirun " + "-x NCCL_A=1 " * 200 + "/opt/all_gather_perf_mpi\n", "all_gather"),
        ("`all_reduce_perf`, `alltoall_perf` and `sendrecv_perf` were run.\n", "all_to_all"),
        ("+ all_reduce_perf -b 1G\n", None),
        ("+ all_gather_perf\n+ alltoall_perf\n", None),
        ("+ all_gather_perf\n# nThread 1\nkilled\n+ alltoall_perf\n", "all_to_all"),
        ("+ all_gather_perf\n" + printed("all_gather", 8), None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_echoed_command_names_the_next_run_if_its_rows_agree(read, above, collective):
    assert rows(read(above + "# nThread 1\n" + printed("all_to_all", 8, checked=False)))[-1][0] == collective


def test_an_echoed_command_tells_of_runs_that_are_not_plain(read):
    assert "hypercube_perf is not" in read("+ hypercube_perf\n" + printed("all_gather", 8)).skipped[0].reason
    found = read("+ srun -m block all_reduce_perf -m 20\n" + printed("all_reduce", 8))
    assert list(found.table["aggregated_calls"]) == [20]


@pytest.mark.parametrize(
    ("setting", "groups"),
    [("_MASK=0x7", 8), ("_MASK=0x0", 1), ("_MASK=03", 4), ('="MOD 6"', 6), ("='& 0b1'", 2)],
)
def test_an_echoed_split_marks_a_run_with_no_list_of_devices(read, setting, groups):
    found = read(f"mpirun -x NCCL_TESTS_SPLIT{setting} all_reduce_perf\n" + printed("all_reduce", 2))
    assert list(found.table.get("parallel_groups", [1])) == [groups]


@pytest.mark.parametrize(
    ("name", "collective"),
    [
        ("nccl-AllToAll_8.out", "all_to_all"),
        ("allgather.log", "all_gather"),
        ("all_reduce.log", None),
        ("gather.log", None),
    ],
)
def test_a_file_name_chooses_among_what_the_rows_allow(tmp_path, name, collective):
    (tmp_path / name).write_text(printed("all_gather", 8, checked=False))
    found = read_measurements(tmp_path / name)
    assert rows(found)[0][0] == collective
    assert ("file's name" in found.notes[0]) == bool(collective)


def test_the_collective_option_yields_only_to_a_name_in_the_file(read):
    found = read(printed("reduce_scatter", 8), collective="all_gather")
    assert (rows(found)[0][0], "look like reduce_scatter" in found.notes[0]) == ("all_gather", True)
    assert "do not fit all_gather" in read(printed("all_reduce", 8), collective="all_gather").notes[0]
    assert "size is 4096 times the bytes of count" in read(printed("all_gather", 4096), ranks=4095).notes[0]
    found = read(LOG, collective="all_gather")
    assert (rows(found), "kept over all_gather" in found.notes[0]) == (ROWS, True)


def test_the_collective_option_wins_over_one_echoed_command_but_not_over_several(read):
    found = read("+ all_gather_perf\n" + printed("all_to_all", 8, checked=False), collective="all_to_all")
    assert (rows(found)[0][0], "command names all_gather" in found.notes[0]) == ("all_to_all", True)
    found = read_measurements(FILES / "two-tests.log", collective="all_reduce")
    assert list(found.table["collective"]) == ["all_reduce", "all_gather"]


def test_a_cut_list_is_dropped_even_where_the_rows_give_no_one_count(read):
    found = read(DEVICES + printed("all_reduce", 1024))
    assert rows(found)[0][:3] == ("all_reduce", None, None)
    assert re.search(r"as 4, but .* show 9\d\d to 1\d\d\d", found.notes[0])


def test_one_option_does_not_flatten_a_table_of_several_sizes(read):
    found = read("ranks,bytes,time_us\n8,4,1\n16,4,2\n,4,3\n", ranks=8)
    assert list(found.table["ranks"]) == [8, 16, 8]
    assert "each keeps its own" in found.notes[0]


@pytest.mark.parametrize(
    ("entries", "shape"),
    [
        ([(0, "a", 1), (1, "b", 1)], (8, 2)),
        ([(0, "a", 1), (4, "b", 1)], (8, 2)),
        ([(rank, "a", 1) for rank in range(4)], (4, 1)),
    ],
)
def test_json_counts_gpus_not_processes(read, entries, shape):
    devices = [{"rank": rank, "hostname": host, "pid": pid} for rank, host, pid in entries]
    config = {"nthreads": 2, "ngpus": 2, "aggregated_iterations": 5, "devices": devices}
    results = [{"size": 8, "out_of_place": {"time": 1}, "in_place": {"nwrong": wrong}} for wrong in (0, 1)]
    assert rows(read(json.dumps({"config": config, "results": results}))) == [(None, *shape, None, 8, 1, 5)]


def test_wrong_results_in_place_or_marked_with_an_asterisk(read):
    found = read("size,inplace,time_us,#wrong\n8,0,5,0\n8,1,5,3\n16,0,6,N/A\n")
    assert (list(found.table["bytes"]), len(found.skipped)) == ([16], 2)
    assert read(HEADER.replace("#wrong", "error") + table(wrong="2e-01*")).table.empty


@pytest.mark.parametrize("after", ["GPU: 0\n", "$ nproc\n64\n", "done\n2 16 nodes\n"])
def test_other_output_after_the_rows_is_no_cut_row(read, after):
    found = read(HEADER + table() + after)
    assert (len(found.table), found.skipped) == (3, ())


def test_marks_survive_a_csv_file_and_keep_rows_from_calibration(read, tmp_path):
    (tmp_path / "plain.csv").write_text(CSV)
    found = read_measurements([FILES / "split.log", tmp_path / "plain.csv", FILES / "aggregated.log"])
    again = read(found.table.to_csv(index=False))
    assert again.table.equals(found.table)
    kept, notes = plain_rows(again.table)
    assert kept.equals(read(CSV).table)
    assert len(notes) == 2
    for name in ("split.log", "aggregated.log"):
        with pytest.raises(InputError, match="No plain row is left"):
            costmodel.calibrate(FILES / name, "h100_cluster")
