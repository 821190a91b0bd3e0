"""The order in which a stage with several chunks takes its micro-batches, as in Megatron-LM."""

from __future__ import annotations

import numpy as np

from costmodel.programs.passes import Pass, Passes
from schedules.arrays import Ints


def in_groups(kinds: Ints, stage: int, n_stages: int, interleave: int) -> Passes:
    """Give passes of these kinds their chunks and micro-batches. None is paired.

    Micro-batches go in groups of `n_stages`. A group passes one of the stage's chunks, and then the next.
    """
    nth = np.empty(len(kinds), np.int64)  # Among the passes of its kind.
    for kind in range(kinds.max() + 1):
        is_of_kind = kinds == kind
        nth[is_of_kind] = np.arange(np.count_nonzero(is_of_kind))
    group, turn, member = np.unravel_index(nth, (len(kinds), interleave, n_stages))
    turn = np.where(kinds == Pass.FORWARD, turn, interleave - 1 - turn)
    return Passes(kinds, turn * n_stages + stage, group * n_stages + member, np.zeros(len(kinds), bool))
