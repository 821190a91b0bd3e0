"""Ways through the ranks of a node that, taken together, load its links equally."""

from __future__ import annotations

import numpy as np

from schedules.arrays import Ints


def paths_through(size: int, full: bool) -> Ints:
    """Row k starts at place k and visits every place. Each column holds every place once.

    Where each pair has its own link the paths zigzag, as in Walecki's construction: with an even size they
    then use every one-way link once, and row k ends opposite its start.
    """
    steps = np.arange(size)
    offsets = np.where(steps % 2, (steps + 1) // 2, -steps // 2) if full else steps
    return (steps[:, None] + offsets) % size


def cycles_through(size: int) -> Ints:
    """Cycles that use every one-way link between `size` places once, or twice where the size is even."""
    cycles = np.column_stack((paths_through(size - 1, True), np.full(size - 1, size - 1)))
    return cycles if size % 2 or size == 2 else np.concatenate((cycles, cycles[:, ::-1]))
