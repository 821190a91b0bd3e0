"""Real logs, against what a separate parser found in them."""

import csv
import json
import re

from costmodel.measurements import read_measurements
from tests.measurements.examples import rows

# busbw over algbw is 2 * 7/8 in the first. In the second, size is 16 times the bytes of count.
UNSTATED_RANKS = {"p5_batch.log": 8, "gcp_a3high.log": 16}


def usual(collective):
    return "send_recv" if collective == "sendrecv" else collective


def test_benchmark_logs(samples):
    folder = samples / "benchmark_logs"
    expected = json.loads((folder / "expected.json").read_text())
    assert set(expected) == {path.name for path in folder.glob("*.log")}
    for name, log in expected.items():
        left = rows(read_measurements(folder / name))
        assert len(left) == log["n_rows"], name
        for run in log["runs"]:
            found, left = left[: run["rows"]], left[run["rows"] :]
            if not found:
                continue
            ((collective, ranks, nodes),) = {row[:3] for row in found}
            # With no in-place check, an all-gather's rows are those of an all-to-all.
            assert collective == (None if name == "gcp_a3high.log" else usual(run["collective"])), name
            assert ranks == (None if log["format"] == "osu" else run["ranks"] or UNSTATED_RANKS[name]), name
            assert nodes == (run["nodes"] if run["ranks_in_log"] else None), name
            assert found[0][4:] == (run["first_size"], run["first_time_us"]), name
            assert found[-1][4:] == (run["last_size"], run["last_time_us"]), name
            assert sum(row[4] == 0 for row in found) == run.get("zero_size_rows", 0), name
            assert log["format"] == "osu" or {row[3] for row in found} == {run["dtype"]}, name


def test_rows_alone_tell_the_collective_and_the_ranks(samples, read):
    for name, log in json.loads((samples / "benchmark_logs" / "expected.json").read_text()).items():
        if log["format"] == "osu" or not log["runs"][0]["ranks_in_log"]:
            continue
        text = (samples / "benchmark_logs" / name).read_text()
        found = rows(read(re.sub(r".*(_perf|# +Rank).*\n", "", text)))
        truth = [(usual(run["collective"]), run["ranks"]) for run in log["runs"] for _ in range(run["rows"])]
        for (collective, ranks, *_), right in zip(found, truth, strict=True):
            assert collective == right[0], name
            assert ranks == (None if collective in ("send_recv", "broadcast", "reduce") else right[1]), name


def test_true_options_draw_no_warning(samples):
    folder = samples / "benchmark_logs"
    for name, log in json.loads((folder / "expected.json").read_text()).items():
        if log["n_runs"] == 1:
            run = log["runs"][0]
            assert not read_measurements(folder / name, run["collective"], run["ranks"], run["nodes"]).notes


def test_made_up_logs(samples):
    paths = sorted((samples / "made_up_logs").iterdir())
    found = read_measurements(paths, "all_reduce", 4, 1)
    times = [(2**20, 40), (2**22, 80), (2**24, 200)]
    assert rows(found) == [("all_reduce", 4, 1, "float", *time) for time in times] * 4
    assert [(row.file, row.line) for row in found.skipped] == [(str(paths[0]), 6)]


def test_measured_tables(samples):
    paths = sorted(path for path in (samples.parent / "measured").glob("*.csv") if path.stem != "systems")
    expected = [
        (usual(collective), int(ranks), int(nodes), dtype, int(size), float(time))
        for path in paths
        for collective, ranks, nodes, dtype, size, time in csv.reader(path.read_text().splitlines()[1:])
    ]
    assert expected
    assert rows(read_measurements(paths)) == expected
