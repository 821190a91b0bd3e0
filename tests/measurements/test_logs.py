import pytest

from costmodel import InputError
from costmodel.measurements import runs
from tests.measurements.examples import CSV, DEVICES, FOOTER, HEADER, LOG, OPENING, OSU, ROWS, rows, table

TOP = OPENING + DEVICES + HEADER
NO_DEVICES = [("all_reduce", 4, None, *row[3:]) for row in ROWS]  # busbw is 1.5 times algbw.


def reasons(found):
    return [(row.line, row.reason) for row in found.skipped]


@pytest.mark.parametrize(
    "prefix",
    [
        "", "    ", "[1,0]<stdout>:", "[job@1,0]<stdout>: ", " 0: ", "12:", "[0] ", "node-1: ", "[default0]:",
        "2025-03-01T10:00:00.123Z ", "[2025-03-01 10:00:00] 0: ", "worker-1  | ", "\x1b[32m", "> ",
    ],
)  # fmt: skip
def test_launcher_prefixes(read, prefix):
    found = read("".join(prefix + line for line in LOG.splitlines(keepends=True)))
    assert (rows(found), found.skipped, found.notes) == (ROWS, (), ())


@pytest.mark.parametrize(
    ("columns", "labels", "wrong"),
    [
        ("redop root", "  sum  -1", "0"),
        ("redop root", "  sum  3", "N/A"),
        ("redop", "  sum", "2e-07"),
        ("redop", "", "N/A"),
        ("root", "  0", "0e+00"),
        ("", "", "N/A"),
    ],
)
@pytest.mark.parametrize(
    "inside",
    [
        "",
        "[1,0]<stdout>:",
        "n0:70:70 [0] NCCL INFO 8 Bytes -> Algo 1 proto 2 time 3.5\n",
        "3f2a9c:70:70 [0] NCCL INFO one\n4e1b:71:71 [1] NCCL INFO two\n",
        "\nn0:70:70 [0] init.cc:12 NCCL WARN slow\n",
        "[1,3]<stdout>:77ab:73:73 [1] NCCL INFO three\n[1,0]<stdout>:",
    ],
)
def test_layouts_with_other_output_inside_rows(read, columns, labels, wrong, inside):
    check = "error" if "e" in wrong else "#wrong"
    header = f"# size count type {columns}" + f" time algbw busbw {check}" * 2 + "\n"
    found = read(header + table(inside, labels, wrong))
    assert (rows(found), found.skipped) == (NO_DEVICES, ())


@pytest.mark.parametrize("labels", ["  sum  -1", "  sum", "  2"])
def test_rows_with_no_header(read, labels):
    assert rows(read(table(labels=labels))) == NO_DEVICES


def test_rccl_columns_after_the_times(read):
    text = TOP.replace("# Using", "rccl-tests: Version develop:1a2b\n# Using") + table()
    assert rows(read(text.replace("  0\n", "  0  RING  SIMPLE  32\n"))) == ROWS


def test_runs_do_not_inherit_from_each_other(read):
    failed = TOP.replace("all_reduce", "sendrecv") + "n0: Test NCCL failure common.cu:1 'x'\n"
    found = read(failed + LOG + "3 jobs done\n" + HEADER + table() + OSU + LOG)
    assert rows(found)[:6] == ROWS + NO_DEVICES
    assert list(found.table["collective"][6:]) == ["all_gather"] * 2 + ["all_reduce"] * 3
    assert reasons(found) == [(1, "the run has no rows: it failed or was cut off")]
    assert found.notes[0].endswith(":9: the run failed here.")


def test_a_log_cut_anywhere_gives_only_true_rows(read):
    for end in range(len(TOP), len(LOG), 3):
        found = read(LOG[:end])
        assert rows(found) == ROWS[: len(found.table)]
        begun = LOG[len(TOP) : end].split("#")[0].strip().splitlines()
        assert len(found.table) + len(found.skipped) == max(1, len(begun))


def test_the_in_place_half_is_never_taken_for_the_other(read):
    found = read(TOP + "8 2 float sum -1n0:7:7 [0] NCCL INFO no end  40.00 0.00 0.00 0\n 41.00 0.00 0.00 0\n")
    assert reasons(found) == [(9, "other output broke the row, and part of it is missing")]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (TOP + table(wrong="17"), "wrong results"),
        (TOP + table().replace("float", "quad"), "data type is not known"),
        (TOP + "8 2 float sum -1 XXXX XX.XX XX.XX 0 XXXX XX.XX XX.XX 0\n" * 3, "not a number"),
        (LOG.replace("all_reduce", "hypercube"), "hypercube_perf is not a collective"),
        (LOG.replace(" time ", " cputime "), "CPU's time"),
    ],
)
def test_unusable_rows_are_reported(read, text, reason):
    found = read(text)
    assert found.table.empty
    assert [row.line for row in found.skipped] == [9, 10, 11]
    assert all(reason in row.reason for row in found.skipped)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (OPENING + "#   in-place\n" + HEADER + table(), "only in-place"),
        (TOP + table() + FOOTER.replace("0 OK", "2 FAILED"), "wrong results"),
    ],
)
def test_doubtful_runs_draw_a_note(read, text, note):
    assert note in read(text).notes[0]


@pytest.mark.parametrize(
    ("devices", "shape"),
    [
        (DEVICES.replace("2 Group  0", "2 Group  1").replace("3 Group  0", "3 Group  1"), (2, 1)),
        (DEVICES.replace("Group  0 ", ""), (4, 2)),
        (DEVICES + "...\n", (None, None)),
        (DEVICES.replace("Rank  3", "Rank 15"), (None, None)),
    ],
)
def test_device_lists(read, devices, shape):
    first = table().splitlines()[0]  # Of size 0, so that its busbw tells nothing.
    assert rows(read(OPENING + devices + HEADER + first))[0][1:3] == shape


def test_options_fill_gaps_and_win_with_a_warning(read):
    filled = read(HEADER + table(), collective="AllReduce", ranks=4, nodes=2)
    assert (rows(filled), filled.notes) == (ROWS, ())
    overruled = read(LOG, ranks=8)
    assert rows(overruled) == [(row[0], 8, *row[2:]) for row in ROWS]
    assert "ranks as 4, but 8 is used" in overruled.notes[0]
    assert "all_reduce on 8 ranks gives 1.750" in read(table(), collective="all_reduce", ranks=8).notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"collective": "all_redcue"}, 'Did you mean "all_reduce"'),
        ({"ranks": 0}, "ranks is 0"),
        ({"nodes": 1.5}, "nodes is 1.5"),
        ({"ranks": 2, "nodes": 4}, "2 ranks cannot span 4 nodes"),
    ],
)
def test_bad_options(read, options, message):
    with pytest.raises(InputError, match=message):
        read(table(), **options)


def test_osu_sizes_become_whole_buffers(read):
    assert rows(read(OSU, ranks=8)) == [
        ("all_gather", 8, None, "float", 4 * 8, 2.5),
        ("all_gather", 8, None, "float", 8 * 8, 3.25),
    ]
    assert list(read(OSU.replace("Allgather", "Allreduce"), ranks=8).table["bytes"]) == [4, 8]
    assert "one rank's piece" in read(OSU).notes[0]


@pytest.mark.parametrize(
    ("title", "body", "expected"),
    [
        ("MPI Barrier Latency", "# Avg Latency(us)\n  4.75\n", ("barrier", 0, 4.75)),
        (
            "NCCL-CUDA Broadcast Latency",
            "# Size  Avg Latency(us)  Min Latency(us)  Max Latency(us)  Iterations\n16 2.00 1.00 3.00 100\n",
            ("broadcast", 16, 2.0),
        ),
        (
            "MPI Non-blocking Reduce_scatter Latency",
            "# Size  Overall(us)  Compute(us)  Pure Comm.(us)  Overlap(%)\n16  9.00  5.00  4.50  11.00\n",
            ("reduce_scatter", 16, 4.5),
        ),
    ],
)
def test_osu_layouts(read, title, body, expected):
    ((collective, *_, size, time),) = rows(read(f"# OSU {title} Test v7.4\n{body}"))
    assert (collective, size, time) == expected


def test_osu_rows_that_cannot_be_used(read):
    bandwidth = "# OSU MPI Bandwidth Test v7.4\n# Size  Bandwidth (MB/s)\n1  3.10\n"
    found = read(bandwidth + OSU + "16  4.00  Fail\n32  4")
    assert len(found.table) == 2
    assert [row.line for row in found.skipped] == [3, 9, 10]


def test_logs_pasted_from_a_page(read):
    assert rows(read("| size | time (us) |\n" + "text\n" * 200 + LOG)) == ROWS
    assert len(read(OSU.replace(" ", "\u00a0")).table) == 2


@pytest.mark.parametrize("text", [LOG, CSV], ids=["log", "csv"])
def test_row_limit(read, monkeypatch, text):
    monkeypatch.setattr(runs, "MAX_MEASUREMENTS", 2)
    with pytest.raises(InputError, match="more than 2 rows"):
        read(text)
