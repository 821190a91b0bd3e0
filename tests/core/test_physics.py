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
