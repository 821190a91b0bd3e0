"""Cutting a grid into blocks of consecutive rows, and a block into the parts that share a structure."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from schedules.arrays import Ints

BLOCK_POINTS = 2**20


class Box(NamedTuple):
    """Consecutive rows of the table, from `start`: a range of entries along each axis."""

    start: int
    ranges: tuple[range, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.ranges))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def entries(self) -> Sequence[Ints]:
        return np.ix_(*(np.arange(part.start, part.stop) for part in self.ranges))


def rows_of(span: Box | Ints, indices: Ints | None = None) -> Ints:
    """The table's row numbers for a box or a list of rows: all of them, or those at `indices` within it."""
    indices = np.arange(span.size) if indices is None else indices
    return indices + span.start if isinstance(span, Box) else span[indices]


class Part(NamedTuple):
    """Points of one structure: their entries along each axis, which broadcast, and their index in a block."""

    key: tuple[int, ...]
    entries: Sequence[Ints]
    index: Any
    size: int


class Boxes:
    """The boxes of at most `points` points that cover a grid, in order. Supports random access."""

    def __init__(self, shape: tuple[int, ...], points: int = BLOCK_POINTS) -> None:
        self._shape = shape
        self._axis = max(len(shape) - 1, 0)  # The axis that is cut. A box spans all later axes.
        self._inner = 1  # The points in those later axes.
        while self._axis and self._inner * shape[self._axis] <= points:
            self._inner *= shape[self._axis]
            self._axis -= 1
        self._cuts = -(-shape[self._axis] // max(1, points // self._inner)) if shape else 1

    def __len__(self) -> int:
        return math.prod(self._shape[: self._axis]) * self._cuts

    def __iter__(self) -> Iterator[Box]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Box:
        if not self._shape:
            return Box(0, ())
        outer, cut = divmod(index, self._cuts)
        length = self._shape[self._axis]
        along = range(length * cut // self._cuts, length * (cut + 1) // self._cuts)
        fixed = [range(int(k), int(k) + 1) for k in np.unravel_index(outer, self._shape[: self._axis])]
        ranges = (*fixed, along, *map(range, self._shape[self._axis + 1 :]))
        return Box((outer * length + along.start) * self._inner, ranges)


def parts_of_box(box: Box, kinds: Sequence[Ints]) -> Iterator[Part]:
    """`kinds` has, for each axis, the structural kind of each entry."""
    by_axis = [_by_kind(kind[part.start : part.stop]) for kind, part in zip(kinds, box.ranges, strict=True)]
    for choice in itertools.product(*by_axis):
        positions = [indices for _, indices in choice]
        entries = np.ix_(*(indices + part.start for indices, part in zip(positions, box.ranges, strict=True)))
        runs = [slice(run[0], run[-1] + 1) for run in positions if run[-1] - run[0] + 1 == len(run)]
        index = tuple(runs) if len(runs) == len(positions) else np.ix_(*positions)
        yield Part(tuple(kind for kind, _ in choice), entries, index, math.prod(map(len, positions)))


def parts_of_rows(entries: Sequence[Ints], kinds: Sequence[Ints]) -> Iterator[Part]:
    """The same for scattered points, given by their entry along each axis."""
    combined = np.zeros(len(entries[0]), np.int64)
    for kind, entry in zip(kinds, entries, strict=True):
        combined = combined * (kind.max() + 1) + kind[entry]
    for _, indices in _by_kind(combined):
        key = tuple(int(kind[entry[indices[0]]]) for kind, entry in zip(kinds, entries, strict=True))
        yield Part(key, [entry[indices] for entry in entries], indices, len(indices))


def _by_kind(kinds: Ints) -> list[tuple[int, Ints]]:
    order = np.argsort(kinds, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1)
    return [(int(kinds[group[0]]), group) for group in groups if len(group)]
