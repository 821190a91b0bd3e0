"""The walk of a pipeline's table, against the bubble formula and against a walk of every pass."""

from itertools import count
from unittest.mock import patch

import numpy as np
import pytest

from costmodel.programs.passes import Pass, table_of
from costmodel.programs.pipeline import Pieces
from costmodel.timing.graphs import walk
from costmodel.timing.graphs.pass_graph import SendInputs, Shape, StageInputs
from costmodel.workloads.transformer.pipelines import SCHEDULES, DualPipe, GPipe, OneFOneB, ZeroBubble

N_INPUTS = 37  # Of one stage.
FORWARD, BACKWARD, INPUTS, WEIGHTS, LAST_BACKWARD = 2, 5, 8, 11, 14  # Those of a layer.
PAIRED = [22, 23]


def stage_inputs(first, sends_share_a_link=False):
    index = count(first)
    start, pieces = next(index), [Pieces(next(index), next(index), next(index)) for _ in range(7)]
    paired = next(index), next(index)
    sends = tuple(SendInputs(*(next(index) for _ in range(4))) for _ in range(3))
    return StageInputs(start, tuple(pieces[:4]), paired, *pieces[4:], sends, next(index), sends_share_a_link)


def layers_only(n_kinds, f=1, b=2, w=1, pair=3):
    """A layer takes `f` seconds forward and `b` backward, `w` of them for the weights. All else is free."""
    inputs = np.zeros((n_kinds, N_INPUTS))
    inputs[:, [FORWARD, BACKWARD, INPUTS, WEIGHTS, LAST_BACKWARD]] = f, b, b - w, w, b
    inputs[:, PAIRED] = pair / 3, 2 * pair / 3
    return inputs


def time_of(schedule, n_stages, interleave, batches, **seconds):
    shape = Shape(schedule, (stage_inputs(0),) * n_stages, n_stages * interleave)
    return walk.walk(shape, interleave, batches, layers_only(1, **seconds).T, with_weights=False)[0][0]


def random_pipeline(seed, n_points=24, schedule=None):
    """Stages differ by a few percent or by a half, and messages take from nothing to a whole pass."""
    random, schedule = np.random.default_rng(seed), schedule or OneFOneB()
    n_stages = int(random.choice([2, 3, 4, 6, 8, 16]))
    interleave = int(random.choice([1, 1, 2, 3, 4, 8, 12] if n_stages < 16 else [1, 2]))
    if schedule.is_mirrored:
        n_stages, interleave = n_stages + n_stages % 2, 1
    layers, shared = n_stages * interleave * 2 - int(random.integers(3)), bool(random.integers(2))
    shape = Shape(schedule, tuple(stage_inputs(N_INPUTS * s, shared) for s in range(n_stages)), layers)

    def noise(*scales):
        return random.choice(scales, n_points) * random.random((n_stages, 1, n_points))

    inputs = np.zeros((n_stages, N_INPUTS, n_points))
    passes = np.outer([1, 2, 1, 1, 2], [0.1, 1, 0.5]).reshape(-1, 1)
    inputs[:, 1:16] = passes * (1 + noise(0, 0.03, 0.5))
    inputs[:, 16:22] = noise(0.1, 3)  # Gradients and updates.
    inputs[:, PAIRED] = 0.7 * inputs[:, [FORWARD, 2 + 3 * schedule.paired_backward]]
    inputs[:, 24:36] = np.tile([0.02, 1, 0.2, 0.02], 3)[:, None] * random.choice([0, 0.1, 0.5, 2], n_points)
    return shape, interleave, n_stages * int(random.integers(20, 40)), inputs.reshape(-1, n_points)


@pytest.mark.parametrize("schedule", [OneFOneB(), OneFOneB(overlaps=True), GPipe()])
@pytest.mark.parametrize(
    ("n_stages", "interleave", "batches"), [(1, 1, 5), (4, 1, 2), (4, 1, 1001), (8, 4, 64), (2, 16, 4096)]
)
def test_equal_stages_give_the_bubble_formula(schedule, n_stages, interleave, batches):
    shape = Shape(schedule, (stage_inputs(0),) * n_stages, n_stages * interleave)
    (time,), weights = walk.walk(shape, interleave, batches, layers_only(1).T, with_weights=True)
    assert time == 3 * (batches * interleave + n_stages - 1)
    assert weights[FORWARD, 0] + weights[PAIRED[0], 0] == time / 3


@pytest.mark.parametrize(("f", "b", "w"), [(1, 2, 1), (1, 2.2, 0.9)])
@pytest.mark.parametrize(("n_stages", "batches"), [(1, 3), (4, 8), (8, 24), (16, 1000)])
def test_zero_bubble_has_the_bubble_of_its_paper(n_stages, batches, f, b, w):
    bubble = time_of(ZeroBubble(), n_stages, 1, batches, f=f, b=b, w=w) - batches * (f + b)
    assert bubble == pytest.approx((n_stages - 1) * (f + b - 2 * w), abs=1e-9)


@pytest.mark.parametrize(("n_stages", "batches"), [(2, 4), (4, 8), (8, 20), (16, 1000)])
def test_dualpipe_has_the_bubble_of_its_report(n_stages, batches):
    f, b, w = 1, 2, 1
    bubble = time_of(DualPipe(), n_stages, 1, batches) - batches * (f + b)
    assert bubble == pytest.approx((n_stages / 2 - 1) * ((f + b) + b - 3 * w), abs=1e-9)


def test_only_the_passes_of_a_pair_hide_each_others_communication():
    """On one stage, the first forward and the last backward pass have no partner."""
    assert time_of(OneFOneB(overlaps=True), 1, 1, 1000, pair=2) == pytest.approx(3 + 999 * 2)
    assert time_of(OneFOneB(overlaps=True), 1, 1, 1, pair=2) == time_of(GPipe(True), 1, 1, 1, pair=2) == 3


def test_a_slow_stage_sets_the_pace_wherever_it_is():
    shape = Shape(OneFOneB(), tuple(stage_inputs(N_INPUTS * s) for s in range(4)), 4)
    for slow in range(4):
        inputs = layers_only(4)
        inputs[slow] *= 1.01
        times = [walk.walk(shape, 1, n, inputs.reshape(-1, 1), False)[0][0] for n in (4000, 8000)]
        assert times[1] - times[0] == pytest.approx(4000 * 3.03)


@pytest.mark.parametrize("schedule", [OneFOneB(), OneFOneB(True), GPipe(), ZeroBubble(True), DualPipe(True)])
def test_skipping_the_steady_state_is_near_a_walk_of_every_pass(schedule):
    errors = []
    for seed in range(12):
        pipeline = random_pipeline(seed, schedule=schedule)
        skipped, weights = walk.walk(*pipeline, with_weights=True)
        assert (weights * pipeline[-1]).sum(axis=0) == pytest.approx(skipped)
        with patch.object(walk, "skips_steady_state", lambda *_: False):
            errors += np.abs(skipped / walk.walk(*pipeline, with_weights=False)[0] - 1).tolist()
    assert np.median(errors) < 1e-9 and np.quantile(errors, 0.9) < 0.002 and max(errors) < 0.02


def test_the_timeline_ends_when_the_walk_does_and_no_stage_runs_two_passes_at_once():
    shape, interleave, _, inputs = random_pipeline(3, n_points=1)
    batches = 2 * len(shape.stages)
    spans = walk.timeline(shape, interleave, batches, inputs[:, 0])
    assert max(span.end for span in spans) == walk.walk(shape, interleave, batches, inputs, False)[0][0]
    passes = np.array(sorted((s.start, s.end) for s in spans if s.stage == 1 and s.kind != "gradients"))
    assert len(passes) == 2 * interleave * batches + 1 and (passes[1:, 0] >= passes[:-1, 1] - 1e-9).all()


@pytest.mark.parametrize("overlaps", [False, True])
@pytest.mark.parametrize("name", SCHEDULES)
def test_each_schedule_runs_every_pass_once_and_counts_its_peak_of_live_chunks(name, overlaps):
    schedule = SCHEDULES[name](overlaps)
    cases = [(4, 1, 2), (4, 1, 9), (4, 1, 8), (6, 1, 20), (4, 3, 4), (3, 2, 9)]
    valid = [case for case in cases if not any(is_broken for is_broken, _ in schedule.faults(*case))]
    assert len(valid) >= 2
    for n_stages, interleave, batches in valid:
        table = table_of(schedule, n_stages, interleave, batches)
        kind, chunk, batch, _ = table.passes
        for whole_or_part in ([Pass.FORWARD], [Pass.BACKWARD, Pass.INPUTS], [Pass.BACKWARD, Pass.WEIGHTS]):
            done = (chunk * batches + batch)[np.isin(kind, whole_or_part)]
            assert sorted(done) == list(range(n_stages * interleave * batches))
        change = np.array([1, -1, 0, -1])[kind]  # Activations stay until the weights have their gradients.
        if overlaps and name == "1f1b":  # The two passes of a pair take and free their layers in turn.
            pairs = np.flatnonzero(table.passes.starts_pair)
            change[pairs], change[pairs + 1] = 0, 0
        for stage in range(n_stages):
            peak = change[table.stage == stage].cumsum().max()
            assert peak == schedule.live_passes(stage, n_stages, interleave, batches)
