"""Laying a grid of ranks on a torus, so that its groups are rings and blocks of neighbours.

Each axis of the grid takes a factor of each axis of the torus. Best is a whole axis, which closes a ring and
shares no link with other groups.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from costmodel.machines import Machine
from schedules.arrays import Ints
from schedules.network import Network
from schedules.network.direct import Torus

Sizes = tuple[int, ...]
Factors = tuple[Sizes, ...]  # For each axis of the grid, what it takes of each axis of the torus.


class Embedding(NamedTuple):
    """A rank of the grid as digits, lowest first: each one's count of values, and its step in the machine."""

    sizes: Sizes
    strides: Sizes

    def ranks(self, in_grid: Ints) -> Ints:
        digits = np.unravel_index(in_grid, self.sizes, order="F")
        return np.array(self.strides) @ np.array(digits)


def torus_level(machine: Machine) -> int | None:
    """The first level that is a torus or a mesh of several axes."""
    return _level_in(machine.network)


@lru_cache(maxsize=1024)
def embedding(network: Network, grid: Sizes) -> Embedding | None:
    """None if the torus has no block that holds the grid, or the grid lies inside one of its members."""
    level = _level_in(network)
    assert level is not None
    torus, member = network.topologies[level], network.strides[level]
    if math.prod(grid) <= member or math.prod(grid) % member:
        return None
    in_a_member, rest = _split(grid, member)
    on_torus, outside = _split(rest, min(torus.size, math.prod(rest)))
    if math.prod(on_torus) not in (torus.size, math.prod(rest)):
        return None
    choices = _factorings(on_torus, torus.axes)
    factors = max(choices, key=lambda each: _merit(each, torus.axes, torus.wraps), default=None)
    if factors is None:
        return None

    # The step along each direction grows as the grid's axes take their factors of it.
    along_torus = (member * math.prod(torus.axes[:k]) for k in range(len(torus.axes)))
    steps, sizes, strides = [1, *along_torus, member * torus.size], list[int](), list[int]()
    for inner, taken, outer in zip(in_a_member, factors, outside, strict=True):
        for direction, size in enumerate((inner, *taken, outer)):
            if size > 1:
                sizes.append(size)
                strides.append(steps[direction])
                steps[direction] *= size
    return Embedding(tuple(sizes), tuple(strides))


def slice_for(n_axes: int, innermost: int, n_chips: int) -> Sizes:
    """A torus of just so many chips, as near a cube as it can be with an axis for `innermost`."""
    if 1 < innermost < n_chips:
        return innermost, *slice_for(n_axes - 1, 1, n_chips // innermost)
    return min(_factorings_of(n_chips, (n_chips,) * n_axes), key=lambda shape: (sum(shape), shape))


def _level_in(network: Network) -> int | None:
    is_grid = (isinstance(topology, Torus) and len(topology.axes) > 1 for topology in network.topologies)
    return next((level for level, it_is in enumerate(is_grid) if it_is), None)


def _split(grid: Sizes, count: int) -> tuple[Sizes, Sizes]:
    """The factors of each axis that make up `count`, as far as they can and innermost first, and the rest."""
    taken = []
    for size in grid:
        taken.append(math.gcd(size, count))
        count //= taken[-1]
    return tuple(taken), tuple(size // part for size, part in zip(grid, taken, strict=True))


def _factorings(grid: Sizes, capacity: Sizes) -> Iterator[Factors]:
    if math.prod(grid) > math.prod(capacity):
        return
    if not grid:
        yield ()
        return
    for factors in _factorings_of(grid[0], capacity):
        left = tuple(size // factor for size, factor in zip(capacity, factors, strict=True))
        for others in _factorings(grid[1:], left):
            yield factors, *others


def _factorings_of(size: int, capacity: Sequence[int]) -> Iterator[Sizes]:
    """With the earliest axes fullest first."""
    if len(capacity) == 1:
        if size <= capacity[0]:
            yield (size,)
        return
    for factor in range(min(size, capacity[0]), 0, -1):
        if size % factor == 0:
            for others in _factorings_of(size // factor, capacity[1:]):
                yield factor, *others


def _merit(factors: Factors, axes: Sizes, wraps: bool) -> tuple[list[bool], list[float]]:
    """For each axis of the grid: whether it ends where axes of the torus do, and the links that a rank has.

    A ring has two links a rank, and a line one. Where the ranks of a group lie some steps apart, as many
    groups share each link.
    """
    taken, is_whole, links = [1] * len(axes), [], []
    for of_one in factors:
        links.append(0.0)
        for k, factor in enumerate(of_one):
            if factor > 1:
                is_ring = wraps and factor > 2 and taken[k] * factor == axes[k]
                links[-1] += (2 if is_ring else 1) / taken[k]
            taken[k] *= factor
        is_whole.append(all(part in (1, size) for part, size in zip(taken, axes, strict=True)))
    return is_whole, links
