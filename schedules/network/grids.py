"""Recognising a grid, which is a product of rings and lines, in a topology or in a list of links."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from schedules.arrays import Ints


class Layout(NamedTuple):
    """A topology as a grid. `cells` has each member's index in it, unless that is the member's own number."""

    sizes: tuple[int, ...]
    wraps: tuple[bool, ...]
    cells: Ints | None = None

    def coordinates(self, members: Ints) -> list[Ints]:
        """The members' positions along each axis."""
        cells = members if self.cells is None else self.cells[members]
        return [cells // math.prod(self.sizes[:axis]) % size for axis, size in enumerate(self.sizes)]


def find_layout(n_members: int, pairs: Iterable[tuple[int, int]]) -> Layout | None:
    """The grid that a connected graph's two-way links make, however its members are numbered, or None.

    Two links at a member lie on one axis unless they are sides of a square. That gives the lines through a
    corner. A member's position along an axis is that of the nearest member on the corner's line. A ring of
    four is itself a square, and so comes out as two axes of two.
    """
    neighbours: list[set[int]] = [set() for _ in range(n_members)]
    for a, b in pairs:
        neighbours[a].add(b)
        neighbours[b].add(a)
    corner = min(range(n_members), key=lambda member: len(neighbours[member]))
    lines: list[list[int]] = []
    for first in sorted(neighbours[corner]):
        if not any(first in line for line in lines):
            lines.append(_straight_line(neighbours, corner, first))
            if math.prod(map(len, lines)) > n_members:
                return None
    sizes = tuple(map(len, lines))
    if math.prod(sizes) != n_members:
        return None
    wraps = tuple(len(line) > 2 and corner in neighbours[line[-1]] for line in lines)
    cells = np.zeros(n_members, np.int64)
    for axis, line in enumerate(lines):
        cells += _nearest_on(line, neighbours) * math.prod(sizes[:axis])
    layout = Layout(sizes, wraps, cells)
    return layout if _has_exactly(layout, neighbours) else None


def _straight_line(neighbours: list[set[int]], start: int, first: int) -> list[int]:
    line, seen = [start, first], {start, first}
    while True:
        before, here = line[-2:]
        ahead = [m for m in neighbours[here] - seen if neighbours[m] & neighbours[before] == {here}]
        if len(ahead) != 1:
            return line
        line += ahead
        seen.update(ahead)


def _nearest_on(line: list[int], neighbours: list[set[int]]) -> Ints:
    """For each member, the index of the nearest member of the line, by a breadth-first search."""
    nearest, queue = {member: index for index, member in enumerate(line)}, list(line)
    for member in queue:
        for other in neighbours[member]:
            if other not in nearest:
                nearest[other] = nearest[member]
                queue.append(other)
    return np.array([nearest[member] for member in range(len(neighbours))])


def _has_exactly(layout: Layout, neighbours: list[set[int]]) -> bool:
    """Whether the graph has all the links of the layout, and no others."""
    n = len(neighbours)
    if layout.cells is None or len(np.unique(layout.cells)) < n:
        return False
    src, dst = np.array([(a, b) for a in range(n) for b in neighbours[a]], np.int64).reshape(-1, 2).T
    hops, n_links = np.zeros(len(src), np.int64), 0
    ends = zip(layout.sizes, layout.wraps, layout.coordinates(src), layout.coordinates(dst), strict=True)
    for size, wraps, start, end in ends:
        apart = np.abs(start - end)
        hops += np.minimum(apart, size - apart) if wraps else apart
        n_links += n // size * (size if wraps else size - 1)
    return len(src) == 2 * n_links and bool((hops == 1).all())
