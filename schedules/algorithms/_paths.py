"""Hamiltonian paths and cycles through the ranks of a node that, taken together, load its links equally."""

from __future__ import annotations

import numpy as np

from schedules.arrays import Ints


def paths_through(size: int, full: bool) -> Ints:
    """Row k starts at local rank k and visits every rank. Each column holds every rank once.

    If the node is `full`y connected the paths zigzag (k, k + 1, k - 1, k + 2...), as in Walecki's
    construction. With an even size they then use every one-way link once, and row k ends at k + size / 2.
    """
    steps = np.arange(size)
    offsets = np.where(steps % 2, (steps + 1) // 2, -steps // 2) if full else steps
    return (steps[:, None] + offsets) % size


def cycles_through(size: int) -> Ints:
    """Cycles that use every one-way link between `size` ranks once, or twice where the size is even."""
    cycles = np.column_stack((paths_through(size - 1, full=True), np.full(size - 1, size - 1)))
    if size % 2 or size == 2:
        return cycles
    return np.concatenate((cycles, cycles[:, ::-1]))
