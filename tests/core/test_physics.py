"""What a rank can do at once, by arithmetic, in both engines."""

from pathlib import Path

import pytest

import costmodel
from validation import EventEngine

each_engine = pytest.mark.parametrize("engine", [None, EventEngine], ids=["model", "event"])


def time_of(engine, machine, topology="ring", **study):
    level = {"name": "net", "topology": topology, "shape": 4, "bandwidth": 1e30, "latency": 0}
    study = {"machine": {"levels": [level], **machine}, "size": 8000, **study}
    return costmodel.sweep(study, engine=engine).time_s[0]


@each_engine
@pytest.mark.parametrize("algorithm", ["ring", "bidirectional_ring"])
def test_lanes_share_the_rate_of_reductions(engine, algorithm):
    time = time_of(engine, {"reduce_bandwidth": 1e3}, collective="reduce_scatter", algorithm=algorithm)
    assert time == pytest.approx(3 / 4 * 8000 / 1e3)


@each_engine
def test_each_send_holds_its_sender(engine):
    machine = {"send_overhead": 2, "step_latency": 10, "protocols": {"p": {"send_overhead": 1}}}
    assert time_of(engine, machine, "full", collective="all_to_all", algorithm="direct") == pytest.approx(
        3 * 3 + 10
    )


@each_engine
def test_each_operation_of_a_program_has_its_own_protocol(engine):
    fitted = Path(__file__).parents[1] / "calibration" / "files" / "first_release.yaml"
    study = {"machine": fitted, "ranks": 32, "algorithm": "ring"}
    steps = [{"collective": name, "size": "256 MiB"} for name in ("reduce_scatter", "all_gather")]
    apart = sum(costmodel.sweep(study | step, engine=engine).time_s[0] for step in steps)
    assert costmodel.sweep(study | {"program": steps}, engine=engine).time_s[0] == pytest.approx(
        apart, rel=0.02
    )


@each_engine
@pytest.mark.parametrize(("elements", "along_x", "along_y"), [(1, 1, 1), (7, 3, 1), (13, 5, 2), (24, 8, 2)])
def test_a_message_carries_its_own_elements_rounded_up(engine, elements, along_x, along_y):
    """On a 3x4 torus, two messages carry a third of the buffer, and then three carry a twelfth."""
    level = {"name": "net", "topology": "torus", "shape": "3x4", "bandwidth": 1, "latency": 0}
    work = {
        "collective": "reduce_scatter",
        "algorithm": "hierarchical",
        "dtype": "fp32",
        "size": 4 * elements,
    }
    row = costmodel.sweep(
        {"machine": {"levels": [level]}, **work, "columns": ["time_s", "net.bytes"]}, engine=engine
    )
    assert row.time_s[0] == pytest.approx(4 * (2 * along_x + 3 * along_y))
    assert row["net.bytes"][0] == pytest.approx(12 * row.time_s[0])


@each_engine
def test_a_schedule_of_many_sizes_sends_whole_pieces(engine):
    level = {"name": "net", "topology": "ring", "shape": 40, "bandwidth": 1, "latency": 0}
    work = {"collective": "gather", "algorithm": "chain", "dtype": "fp32", "size": 4 * 41}
    time = costmodel.sweep({"machine": {"levels": [level]}, **work}, engine=engine).time_s[0]
    assert time == pytest.approx(2 * 4 * sum(range(40)))
