"""Real logs, against what a separate parser found in them."""

import csv
import json

from costmodel.measurements import read_measurements
from tests.measurements.examples import rows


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
            nodes = run["nodes"] if run["ranks_in_log"] else None
            assert {row[:3] for row in found} == {
                (usual(run["collective_in_log"]), run["ranks_in_log"], nodes)
            }
            assert found[0][4:] == (run["first_size"], run["first_time_us"]), name
            assert found[-1][4:] == (run["last_size"], run["last_time_us"]), name
            assert sum(row[4] == 0 for row in found) == run.get("zero_size_rows", 0), name
            assert log["format"] == "osu" or {row[3] for row in found} == {run["dtype"]}, name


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
