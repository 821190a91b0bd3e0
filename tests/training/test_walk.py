"""The walk of a pipeline's table, against the bubble formula and against a walk of every pass."""

from itertools import count
from unittest.mock import patch

import numpy as np
import pytest

from costmodel.programs.pipeline import Passes, Pieces, table_of
from costmodel.timing.graphs import walk
from costmodel.timing.graphs.pass_graph import SendInputs, Shape, StageInputs
from costmodel.workloads.transformer.pipelines.one_f_one_b import one_f_one_b, warm_up

N_INPUTS = 28  # Of one stage.
FORWARD, BACKWARD, LAST_BACKWARD = 2, 5, 8  # Those of a layer.


def stage_inputs(first, sends_share_a_link=False):
    index = count(first)
    start, pieces = next(index), [Pieces(next(index), next(index), next(index)) for _ in range(5)]
    sends = tuple(SendInputs(*(next(index) for _ in range(4))) for _ in range(3))
    return StageInputs(start, *pieces, sends, sends_share_a_link)


def all_forward_first(stage, n_stages, interleave, micro_batches):
    batches = np.tile(np.arange(micro_batches), 2)
    return Passes(np.repeat([False, True], micro_batches), np.full(2 * micro_batches, stage), batches)


def layers_only(n_kinds):
    """A layer takes 1 s forward and 2 s backward, and nothing else takes any time."""
    inputs = np.zeros((n_kinds, N_INPUTS))
    inputs[:, [FORWARD, BACKWARD, LAST_BACKWARD]] = 1, 2, 2
    return inputs


def random_pipeline(seed, n_points=24):
    """Stages differ by a few percent or by a half, and messages take from nothing to a whole pass."""
    random = np.random.default_rng(seed)
    n_stages = int(random.choice([2, 3, 4, 6, 8, 16]))
    interleave = int(random.choice([1, 1, 2, 3, 4, 8, 12] if n_stages < 16 else [1, 2]))
    layers, shared = n_stages * interleave * 2 - int(random.integers(3)), bool(random.integers(2))
    shape = Shape(one_f_one_b, tuple(stage_inputs(N_INPUTS * s, shared) for s in range(n_stages)), layers)

    def noise(*scales):
        return random.choice(scales, n_points) * random.random((n_stages, 1, n_points))

    inputs = np.zeros((n_stages, N_INPUTS, n_points))
    inputs[:, 1:10] = np.array([0.1, 1, 0.5, 0.2, 2, 1, 0.2, 2, 1])[:, None] * (1 + noise(0, 0.03, 0.5))
    inputs[:, 10:16] = noise(0.1, 3)  # Gradients and updates.
    inputs[:, 16:] = np.tile([0.02, 1, 0.2, 0.02], 3)[:, None] * random.choice([0, 0.1, 0.5, 2], n_points)
    return shape, interleave, n_stages * int(random.integers(20, 40)), inputs.reshape(-1, n_points)


@pytest.mark.parametrize(
    ("schedule", "n_stages", "interleave", "batches"),
    [
        (one_f_one_b, 1, 1, 5),
        (one_f_one_b, 4, 1, 2),
        (one_f_one_b, 4, 1, 1001),
        (one_f_one_b, 8, 4, 64),
        (one_f_one_b, 2, 16, 4096),
        (all_forward_first, 4, 1, 7),
    ],
)
def test_equal_stages_give_the_bubble_formula(schedule, n_stages, interleave, batches):
    shape = Shape(schedule, (stage_inputs(0),) * n_stages, n_stages * interleave)
    (time,), weights = walk.walk(shape, interleave, batches, layers_only(1).T, with_weights=True)
    assert time == 3 * (batches * interleave + n_stages - 1)
    assert weights[FORWARD, 0] == time / 3


def test_a_slow_stage_sets_the_pace_wherever_it_is():
    shape = Shape(one_f_one_b, tuple(stage_inputs(N_INPUTS * s) for s in range(4)), 4)
    for slow in range(4):
        inputs = layers_only(4)
        inputs[slow] *= 1.01
        times = [walk.walk(shape, 1, n, inputs.reshape(-1, 1), False)[0][0] for n in (4000, 8000)]
        assert times[1] - times[0] == pytest.approx(4000 * 3.03)


def test_skipping_the_steady_state_is_near_a_walk_of_every_pass():
    errors = []
    for seed in range(12):
        pipeline = random_pipeline(seed)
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


@pytest.mark.parametrize(("n_stages", "interleave", "batches"), [(4, 1, 2), (4, 1, 9), (4, 3, 4), (3, 2, 9)])
def test_the_memory_counts_the_peak_of_live_chunks_in_the_table(n_stages, interleave, batches):
    table = table_of(one_f_one_b, n_stages, interleave, batches)
    for stage in range(n_stages):
        peak = np.where(table.passes.is_backward[table.stage == stage], -1, 1).cumsum().max()
        assert peak == min(warm_up(stage, n_stages, interleave, batches) + 1, interleave * batches)
