"""The pattern of Swing: who exchanges with whom, along which axis, in each step.

In step s along an axis, an even position's partner is 1 - 2 + 4 - ... + (-2)^s positions ahead, and an odd
position's as far behind. So the distances are 1, 1, 3, 5, 11..., where recursive doubling has 1, 2, 4, 8, 16.
See De Sensi, Bonato, Saam and Hoefler, "Swing: Short-cutting Rings for Higher Bandwidth Allreduce"
(NSDI 2024).
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TypeVar

from schedules.algorithms._grids import Positions
from schedules.arrays import Ints
from schedules.network import Axis

T = TypeVar("T")


def distances(size: int) -> list[int]:
    """How far ahead an even position's partner is, in each step along an axis of an even size."""
    return [(1 - (-2) ** (step + 1)) // 3 for step in range((size - 1).bit_length())]


def in_turns(steps_by_axis: Sequence[Sequence[T]], order: Sequence[int]) -> list[tuple[int, T]]:
    """The first step of each axis, then the second of each, and so on: the short distances come first."""
    turns = itertools.zip_longest(*([(axis, step) for step in steps_by_axis[axis]] for axis in order))
    return [step for turn in turns for step in turn if step]


def ways(axes: Sequence[Axis]) -> tuple[int, ...]:
    """A mirrored copy uses the links that lead the other way, unless no axis has two."""
    return (1, -1) if any(axis.size > 2 for axis in axes) else (1,)


def signs(grid: Positions, way: int) -> list[Ints]:
    """For each axis and rank, 1 if it counts distances ahead and -1 if behind. On an odd axis all agree."""
    return [
        way * (1 - 2 * (position % 2) * (axis.size % 2 == 0))
        for axis, position in zip(grid.axes, grid.of, strict=True)
    ]
