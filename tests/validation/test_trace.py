import json
from collections import defaultdict
from itertools import pairwise

import pytest
from hypothesis import assume, given

import costmodel
from validation import simulate, trace, write_chrome_trace, write_gantt
from validation.strategies import studies
from validation.traces.gantt import gantt

NET = {"name": "net", "topology": "switch", "shape": 4, "bandwidth": "1 GB/s", "latency": "1 us"}
RING = {"machine": {"levels": [NET]}, "collective": "all_gather", "algorithm": "ring", "size": 4000}


def events_of(study, folder):
    write_chrome_trace(trace(study), folder / "trace.json")
    events = defaultdict(list)
    for event in json.loads((folder / "trace.json").read_text())["traceEvents"]:
        events[event["ph"]].append(event)
    return events


def test_a_rings_trace_has_its_ranks_threads_and_times(tmp_path):
    events = events_of(RING, tmp_path)
    names = defaultdict(list)
    for event in events["M"]:
        names[event["name"], event["pid"]].append(event["args"].get("name"))
    assert [names["process_name", pid] for pid in range(1, 5)] == [[f"rank {rank}"] for rank in range(4)]
    assert names["thread_name", 1] == ["lane 0", "channel 0 to rank 1"]
    # Each round drains 1000 bytes for 1 us, and crosses two links of 1 us.
    assert [(e["name"], e["ts"], e["dur"]) for e in events["X"] if e["pid"] == 1] == [
        *(("receive from rank 3", ts, 0) for ts in (3, 6, 9)),
        *(("send to rank 1", ts, 1) for ts in (0, 3, 6)),
    ]
    assert len(events["s"]) == 4 * 3


@given(studies(most_ranks=8))
def test_slices_never_overlap_and_every_arrow_joins_two(tmp_path, study):
    truth = simulate(study).iloc[0]
    assume(truth.feasible)
    events, threads = events_of(study, tmp_path), defaultdict(list)
    for event in events["X"]:
        start = round(event["ts"] * 1000)
        threads[event["pid"], event["tid"]].append((start, start + round(event["dur"] * 1000)))
    assert all(a[1] <= b[0] for slices in threads.values() for a, b in pairwise(slices))
    assert max((event["args"]["end_s"] for event in events["X"]), default=0) == truth.time_s
    starts, ends = ({event["id"]: event for event in events[phase]} for phase in "sf")
    assert len(starts) == len(events["s"]) == len(events["f"])
    assert all(start["ts"] <= ends[number]["ts"] for number, start in starts.items())
    for arrow in events["s"] + events["f"]:
        assert round(arrow["ts"] * 1000) in dict(threads[arrow["pid"], arrow["tid"]])


@given(studies(most_ranks=8))
def test_the_critical_path_has_no_gap_and_its_parts_add_up(study):
    assume(simulate(study).feasible[0])
    run = trace(study).run
    assert [span.start for span in run.critical_path] == [0, *(span.end for span in run.critical_path)][:-1]
    assert sum(run.parts.values()) == pytest.approx(run.time, rel=1e-9, abs=0)


def test_the_picture_has_a_bar_for_each_message_and_keeps_names_as_text(tmp_path):
    traced = trace(RING | {"machine": {"name": r"$\nonsense$", "levels": [NET]}})
    (axes,) = gantt(traced).axes
    bars = {collection.get_label(): len(collection.get_paths()) for collection in axes.collections}
    assert (bars["send over net"], bars["in flight"], axes.get_xlim()) == (12, 12, pytest.approx((0, 9)))
    write_gantt(traced, tmp_path / "gantt.svg")
    assert "nonsense" in (tmp_path / "gantt.svg").read_text()


def test_with_auto_the_models_choice_is_traced():
    study = RING | {"algorithm": "auto"}
    assert trace(study).title.startswith(costmodel.sweep(study).chosen[0] + " all_gather")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"size": [1024, 2048]}, "2 points.* --set 'size=1 KiB'"),
        ({"algorithm": "in_network"}, "nothing to trace|in_network needs"),
        ({"algorithm": "lrab"}, "nothing to trace: lrab does not do all_gather"),
    ],
)
def test_only_one_feasible_point_is_traced(overrides, message):
    with pytest.raises(costmodel.InputError, match=message):
        trace(RING, overrides)


def test_the_command_writes_both_files(cli, tmp_path):
    (tmp_path / "ring.yaml").write_text(json.dumps(RING))
    result = cli("trace", "ring.yaml", "--set", "size=8000", "-o", "trace.json", "--plot", "gantt.png")
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert json.loads((tmp_path / "trace.json").read_text())["otherData"]["time_s"] == pytest.approx(12e-6)
    assert (tmp_path / "gantt.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("args", [(), ("-o", "ring.yaml")])
def test_the_command_needs_a_fitting_output(cli, args):
    result = cli("trace", "ring.yaml", *args)
    assert (result.returncode, ".json" in result.stderr) == (2, True)
