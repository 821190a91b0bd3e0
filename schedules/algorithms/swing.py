"""Bandwidth-optimal Swing: a reduce-scatter by halving and an all-gather by doubling, over short distances.

The buffer is split into a part for each port. Each starts on another axis, or is the mirror image of one that
does. Along an axis of an odd size, where positions do not pair up, blocks go straight to their owners. A
broadcast takes a whole part along the all-gather's path of the root's block, and a reduce the other way.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from schedules.algorithm import Algorithm
from schedules.algorithms._blocks import HALVES, count_halves
from schedules.algorithms._grids import (
    GRID_COLLECTIVES,
    Positions,
    axis_bandwidths,
    balance,
    grid_of,
    is_a_pair,
    rotations,
)
from schedules.algorithms._swings import distances, in_turns, signs, ways
from schedules.algorithms._trees import Tree, root_of, write_chunk
from schedules.arrays import Floats, Ints
from schedules.collectives import Request
from schedules.network import Axis
from schedules.steps.builder import Builder, Span
from schedules.steps.table import check_batches

_TOLERANCE = 0.05  # Of the split among axes. Latency matters more at the sizes where Swing wins.


class Step(NamedTuple):
    """A step of the reduce-scatter along one axis. A block is named by its owner's offset from the rank."""

    given: dict[int, Ints]  # By the offset of the partner that takes them.
    kept: Ints


class Exchange(NamedTuple):
    """A step's messages to one partner, with the offsets of their blocks along every axis."""

    partners: Ints
    blocks: list[Ints]


def write(b: Builder) -> None:
    grid, parts = Positions(b), _parts(b.request)
    check_batches(4 * messages(b.request) // b.n)
    b.cut(sum(width for *_, width in parts) * (b.n if b.collective in HALVES else 1))
    first = 0
    for lane, (order, way, width) in enumerate(parts):
        sign = signs(grid, way)
        steps = _exchanges(grid, order, sign)
        if b.collective in HALVES:
            _halve_and_double(b, grid, steps, sign, range(first, first + width), lane)
        else:
            write_chunk(b, _tree(grid, steps, sign, root_of(b)), Span(first, width), lane)
        first += width


def _halve_and_double(
    b: Builder, grid: Positions, steps: list[list[Exchange]], sign: list[Ints], part: range, lane: int
) -> None:
    if "reduce-scatter" in HALVES[b.collective]:
        b.phase("reduce-scatter", lane)
        for step in steps:
            given = [(partners, grid.pieces(b.ranks, blocks, part, sign)) for partners, blocks in step]
            for partners, pieces in given:
                b.send(b.ranks, partners, pieces)
            for partners, pieces in given:
                b.receive(partners, b.ranks, pieces, reduce=True)
    if "all-gather" in HALVES[b.collective]:
        b.phase("all-gather", lane)
        for step in reversed(steps):
            given = [(partners, grid.pieces(b.ranks, blocks, part, sign)) for partners, blocks in step]
            for partners, pieces in given:
                b.send(partners, b.ranks, pieces)
            for partners, pieces in given:
                b.receive(b.ranks, partners, pieces)


def _tree(grid: Positions, steps: list[list[Exchange]], sign: list[Ints], root: int) -> Tree:
    """Each rank's parent is the partner to which it would give the root's block."""
    to_root = [sign[k] * (grid.of[k][root] - grid.of[k]) % axis.size for k, axis in enumerate(grid.axes)]
    parents, children = [], []
    for step in reversed(steps):
        for partners, blocks in step:
            gives = np.all([np.isin(*pair) for pair in zip(to_root, blocks, strict=True)], axis=0)
            parents.append(partners[gives])
            children.append(np.flatnonzero(gives))
    return Tree(np.concatenate(parents), np.concatenate(children))


def _exchanges(grid: Positions, order: tuple[int, ...], sign: list[Ints]) -> list[list[Exchange]]:
    held: list[Ints] = [np.arange(axis.size) for axis in grid.axes]
    steps = []
    for k, step in in_turns([_steps_along(axis.size) for axis in grid.axes], order):
        steps.append(
            [
                Exchange(grid.moved(k, sign[k] * distance), [*held[:k], blocks, *held[k + 1 :]])
                for distance, blocks in step.given.items()
            ]
        )
        held[k] = step.kept
    return steps


@lru_cache(maxsize=64)
def _steps_along(size: int) -> list[Step]:
    """From the last step back: before a step, a rank holds what it keeps and what its partner keeps.

    Where the size is no power of two those overlap, and a block that both keep is not sent.
    """
    kept, steps = np.zeros(1, np.int64), list[Step]()
    if size % 2:
        return [Step({distance: np.array([distance]) for distance in range(1, size)}, kept)]
    for distance in reversed(distances(size)):
        given = np.setdiff1d((distance - kept) % size, kept)  # The partner counts the other way.
        steps.insert(0, Step({distance: given}, kept))
        kept = np.union1d(kept, given)
    return steps


def _parts(request: Request) -> list[tuple[tuple[int, ...], int, int]]:
    """For each part: its order of the axes, its way, and how many pieces of a block it has."""
    axes = grid_of(request).axes
    slices = _slices(axes, tuple(axis_bandwidths(request).tolist()))
    orders = zip(rotations(len(axes)), slices, strict=True)
    return [(order, way, width) for order, width in orders if width for way in ways(axes)]


@lru_cache(maxsize=256)
def _slices(axes: tuple[Axis, ...], bandwidths: tuple[float, ...]) -> tuple[int, ...]:
    def times(order: tuple[int, ...]) -> Floats:
        """An axis's load is its messages' blocks times their hops, over its ports."""
        load, held = np.zeros(len(axes)), [axis.size for axis in axes]
        for k, step in in_turns([_steps_along(axis.size) for axis in axes], order):
            size, across = axes[k].size, math.prod(held) / held[k]
            for distance, blocks in step.given.items():
                load[k] += across * len(blocks) * min(distance % size, -distance % size) / min(2, size - 1)
            held[k] = len(step.kept)
        return load / bandwidths

    return balance(np.array([times(order) for order in rotations(len(axes))]), _TOLERANCE).slices


def messages(request: Request) -> int:
    n, n_parts = request.group.size, len(_parts(request))
    if request.collective not in HALVES:
        return n_parts * (n - 1)
    of_a_rank = sum(len(step.given) for axis in grid_of(request).axes for step in _steps_along(axis.size))
    return count_halves(request) * n_parts * of_a_rank * n


ALGORITHM = Algorithm(
    "swing",
    "Halving and doubling on a torus, with partners 1, 1, 3, 5... hops away, on every port",
    write,
    GRID_COLLECTIVES,
    messages,
    is_redundant=is_a_pair,
    needs_grid=True,
    follows_axes=True,
)
