"""1F1B, plain or interleaved, as Megatron-LM runs it (Narayanan and others, arXiv 2104.04473)."""

from __future__ import annotations

import numpy as np

from costmodel.inputs.expressions.arithmetic import Value, at_least, smaller, where
from costmodel.programs.pipeline import Passes


def one_f_one_b(stage: int, n_stages: int, interleave: int, micro_batches: int) -> Passes:
    """Some forward passes to warm up, then one forward and one backward in turn, then the rest backward."""
    total = micro_batches * interleave
    ahead = int(warm_up(stage, n_stages, interleave, micro_batches))
    is_backward = np.array([False] * ahead + [False, True] * (total - ahead) + [True] * ahead)
    nth = np.where(is_backward, is_backward.cumsum(), (~is_backward).cumsum()) - 1

    # Micro-batches go in groups of `n_stages`. A group passes one of the stage's chunks, and then the next.
    group, turn, member = np.unravel_index(nth, (micro_batches, interleave, n_stages))
    turn = np.where(is_backward, interleave - 1 - turn, turn)
    return Passes(is_backward, turn * n_stages + stage, group * n_stages + member)


def warm_up(stage: Value, n_stages: int, interleave: Value, micro_batches: Value) -> Value:
    """The forward passes that a stage runs before it starts to take turns."""
    later_stages = n_stages - 1 - stage
    wanted = where(at_least(interleave, 2), 2 * later_stages + (interleave - 1) * n_stages, later_stages)
    return smaller(wanted, micro_batches * interleave)
