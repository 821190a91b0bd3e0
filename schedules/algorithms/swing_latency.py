"""Latency-optimal Swing: partners exchange and add all that they have, so an all-reduce takes half the steps.

The buffer is split into a part for each port, as in `swing`. Along an axis whose size is no power of two the
sums would overlap, so there each rank sends to all the others in one step.
"""

from __future__ import annotations

import itertools

from schedules.algorithm import Algorithm
from schedules.algorithms._grids import Positions, grid_of, is_a_pair, rotations
from schedules.algorithms._swings import distances, in_turns, signs, ways
from schedules.collectives import Request
from schedules.steps.builder import Builder, Span
from schedules.steps.table import check_batches


def write(b: Builder) -> None:
    check_batches(4 * messages(b.request) // b.n)
    grid = Positions(b)
    parts = list(itertools.product(rotations(len(grid.axes)), ways(grid.axes)))
    b.cut(len(parts))
    for part, (order, way) in enumerate(parts):
        b.phase("exchange", lane=part)
        sign = signs(grid, way)
        for axis, step in in_turns([_steps_along(axis.size) for axis in grid.axes], order):
            partners = [grid.moved(axis, distance * sign[axis]) for distance in step]
            for dst in partners:
                b.send(b.ranks, dst, Span(part))
            for dst in partners:
                b.receive(dst, b.ranks, Span(part), reduce=True)


def _steps_along(size: int) -> list[list[int]]:
    """The distances to the partners of each step."""
    return [[distance] for distance in distances(size)] if size.bit_count() == 1 else [list(range(1, size))]


def messages(request: Request) -> int:
    axes = grid_of(request).axes
    of_a_rank = sum(len(step) for axis in axes for step in _steps_along(axis.size))
    return len(axes) * len(ways(axes)) * of_a_rank * request.group.size


ALGORITHM = Algorithm(
    "swing_latency",
    "Swing for small sizes: partners 1, 1, 3, 5... hops away exchange all that they have",
    write,
    ("all_reduce",),
    messages,
    is_redundant=is_a_pair,
    needs_grid=True,
    follows_axes=True,
)
