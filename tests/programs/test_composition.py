"""A program's time from its operations': when it is their sum, and what happens when it is not."""

import math
from unittest.mock import patch

import numpy as np
import pytest

import costmodel
from costmodel.sweeps import checking
from costmodel.timing.composing import composer
from costmodel.timing.engine import CompiledEngine
from schedules.errors import InputError
from validation import simulate

RING = {"name": "gpu", "topology": "ring", "shape": 4, "bandwidth": "50 GB/s", "latency": "1 us"}
NODES = {"name": "node", "topology": "full", "shape": 4, "bandwidth": "10 GB/s", "latency": "2 us"}
MACHINE = {"levels": [RING, NODES], "launch_latency": "3 us", "compute_rate": "1 TFLOP/s"}
ADD = {"launch": "add", "inputs": "x", "output": "x", "operations": 100}
ADDING = 3e-6 + 100 * 10**6 / 1e12


def study(*program, **more):
    return {"machine": MACHINE, "tensors": {"x": {"shape": [10**6]}}, "program": list(program), **more}


def step(collective, algorithm, over="gpu", **more):
    return {collective: "x", "algorithm": algorithm, "over": over, **more}


def row(source, **options):
    return costmodel.sweep(source, **options).iloc[0]


def test_a_long_repeat_compiles_its_body_once_and_is_a_product():
    body, engine = [ADD, step("all_reduce", "ring"), step("all_reduce", "ring", "node")], CompiledEngine()
    once = row(study(*body), engine=engine)
    many = row(study({"repeat": 10**4, "steps": [{"repeat": 10**4, "steps": body}]}), engine=engine)
    assert once.time_s == pytest.approx(sum(row(study(each)).time_s for each in body), rel=1e-12)
    assert many.time_s == pytest.approx(10**8 * once.time_s, rel=1e-12)
    assert (engine.n_compiled, many.error_estimate, many.contended) == (3, 0, False)


def test_auto_compiles_what_the_collectives_alone_do_and_at_most_one_joint():
    names = ["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce"]
    engine = CompiledEngine()
    for name in names:
        row({"machine": MACHINE, "collective": name, "size": 10**6}, engine=engine)
    alone = engine.n_compiled
    row(
        {"machine": MACHINE, "program": [{"collective": name, "size": 10**6} for name in names]},
        engine=engine,
    )
    assert engine.n_compiled <= alone + 1


def test_two_halves_agree_with_their_parts_on_a_calibrated_machine():
    common = {"machine": "h100_cluster", "ranks": 32, "algorithm": "ring"}
    halves = [{"collective": name, "size": "256 MiB"} for name in ("reduce_scatter", "all_gather")]
    apart = sum(row(common | half).time_s for half in halves)
    assert row(common | {"program": halves}).time_s == pytest.approx(apart, rel=0.02)


def test_ranks_that_leave_at_different_times_are_followed_exactly():
    source = study(step("broadcast", "chain", repeat=20), ADD)
    result, alone = row(source), row(study(step("broadcast", "chain")))
    assert result.time_s == pytest.approx(simulate(source).time_s[0], rel=1e-12)
    assert result.error_estimate == 0
    assert result.time_s < 10 * alone.time_s + ADDING  # The broadcasts run as a pipeline.


def test_a_repeat_too_long_to_write_out_follows_its_trend_and_says_so():
    short, long = (study(step("broadcast", "chain", repeat=times)) for times in (200, 10**7))
    slope = (
        simulate(short).time_s[0] - simulate(study(step("broadcast", "chain", repeat=100))).time_s[0]
    ) / 100
    result = row(long)
    assert result.time_s == pytest.approx(10**7 * slope, rel=1e-5)
    assert result.contended and 0 < result.error_estimate < 0.02


def pipeline(batches):
    stages = [ADD | {"at": {"node": 0}}]
    for k in range(1, 4):
        stages += [{"send": "x", "from": {"node": k - 1}, "to": {"node": k}}, ADD | {"at": {"node": k}}]
    return study({"repeat": batches, "steps": stages})


def test_a_pipeline_by_arithmetic():
    # A middle stage launches a receive, a kernel and a send. The first batch also crosses three links.
    crossing, launch = 2e-6 + 2e6 / 10e9, 3e-6
    slow = pipeline(8) | {"compute_rate": "0.1 TFLOP/s"}
    adding = launch + 1e-3
    expected = 4 * adding + 3 * (launch + crossing) + 7 * (adding + 2 * launch)
    assert row(slow).time_s == pytest.approx(expected, rel=1e-12)
    assert simulate(slow).time_s[0] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("rate", ["0.1 TFLOP/s", "100 TFLOP/s"])
def test_a_pipeline_timed_operation_by_operation_agrees(rate):
    source = pipeline(30) | {"compute_rate": rate}
    with patch.multiple(composer, JOINT_STEPS=1, _LITTLE_REPETITION=0):
        result = row(source, breakdown=True, engine="model")
        with patch.object(checking, "AUTO_STEPS", 0):
            explained = costmodel.explain(source)
    assert result.error_estimate > 0 and result.time_s == pytest.approx(simulate(source).time_s[0], rel=1e-9)
    assert explained.breakdown.time_s.sum() == pytest.approx(result.time_s)
    assert result.filter(like="time_s.").sum() == pytest.approx(result.time_s)


def test_overlapped_operations_timed_one_by_one_keep_to_the_link():
    both = study(step("all_reduce", "ring", background=True), step("all_gather", "ring"))
    with patch.multiple(composer, JOINT_STEPS=1, _LITTLE_REPETITION=0):
        result = row(both, engine="model")
    truth = simulate(both).time_s[0]
    assert max(row(study(each)).time_s for each in both["program"]) < result.time_s <= truth
    assert truth / result.time_s - 1 < 2 * result.error_estimate


def test_a_collective_at_some_positions_joins_only_those():
    ends = study(step("all_reduce", "ring", "node", at={"node": [0, -1]}))
    alone = {"machine": MACHINE, "collective": "all_reduce", "algorithm": "ring", "size": 2 * 10**6}
    assert row(ends).time_s == pytest.approx(row(alone | {"members": [[0, 12]]}).time_s, rel=1e-12)


def test_the_gradient_passes_through_a_repeat():
    program = [{"repeat": 1000, "steps": [ADD, step("all_reduce", "ring")]}]
    model = costmodel.compile(MACHINE, tensors={"x": {"shape": [10**6]}}, program=program)
    assert model.gradient({"gpu.latency": 1e-6, "launch_latency": 3e-6}) == {
        "gpu.latency": 6000,
        "launch_latency": 2000,
    }
    assert np.isfinite(model.evaluate()) and math.isclose(model.error_estimate(), 0)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (ADD | {"at": {"rack": 0}}, "a level or group in at"),
        (ADD | {"at": {"node": 4}}, "at.node is 4"),
        ({"at": {"node": 0}, "steps": [ADD | {"at": {"node": 1}}]}, "leaves no rank"),
        ({"send": "x", "from": {"node": 0}, "to": {"gpu": 0}}, "in both from and to"),
        ({"send": None, "from": {"node": 0}, "to": {"node": 1}}, "needs a tensor"),
    ],
)
def test_mistakes_in_sets_of_ranks(entry, message):
    with pytest.raises(InputError, match=message):
        costmodel.sweep(study(entry))
