"""Which elements a shard has, and how many two shards have in common, for symbolic dimensions.

This is `costmodel.placement.splitting` in closed form: that lists the shards of one shape, and this counts
their elements for all shapes at once. A holder is a rank's index among those that share one copy of a tensor.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from costmodel.placement.splitting import TILED, Split
from costmodel.workloads.tensors.algebra import Algebra, Count, count, total
from schedules.errors import InputError

MAX_PERIOD_RATIO = 256
Path = tuple[tuple[int, int], ...]  # For each split in turn, how many shares it makes and which is taken.


class Span(NamedTuple):
    """Rows, or columns: `length` of them from `start`.

    With a `period`, only `width` in every `period` count, the first of them `phase` after `start`. A span
    that comes of splitting a whole axis again and again has the `path` of those splits.
    """

    start: Count
    length: Count
    path: Path | None = None
    period: int = 0
    width: int = 0
    phase: Count = count(0)


# The union of some blocks, each the product of a set of rows and a set of columns. Nothing is in it twice.
Region = tuple[tuple[tuple[Span, ...], tuple[Span, ...]], ...]


def axis_of(split: Split) -> int:
    """0 if a policy that is not tiled divides the rows, and 1 if the columns."""
    return int(split.policy == "column_wise")


class Geometry:
    def __init__(self, algebra: Algebra) -> None:
        self.algebra = algebra
        self._common: dict[tuple[Span, Span], Count] = {}
        self._members: dict[tuple[Span, Count], Count] = {}

    def region(self, rows: Count, cols: Count, splits: Sequence[Split], position: Sequence[int]) -> Region:
        """What one holder has. The splits come outermost first, none replicates, and tiled ones adjoin."""
        spans = [Span(count(0), rows, ()), Span(count(0), cols, ())]
        within: list[list[tuple[int, int]]] = [[], []]
        tiled, holders, holder = None, 1, 0
        for split, index in zip(splits, position, strict=True):
            if split.policy in TILED:  # An inner level deals out the tiles that the outer one received.
                tiled = tiled or split
                holder += holders * index
                holders *= split.count
            elif tiled:
                within[axis_of(split)].append((split.count, index))
            else:
                spans[axis_of(split)] = self._share(spans[axis_of(split)], split.count, index)
        if tiled is None:
            return (((spans[0],), (spans[1],)),)

        # Tile (i, j) goes to holder (i * tiles across + j) mod holders, so i matters only mod holders.
        tile = int(tiled.tile_m or 0), int(tiled.tile_k or 0)
        slow, fast = (0, 1) if tiled.policy == "tiled_column_major" else (1, 0)
        across = self.algebra.ceil(spans[fast].length, tile[fast])
        blocks = []
        for turn in range(holders):
            if outer := self._tiles(spans[slow], tile[slow], holders, count(turn), within[slow]):
                other = self.algebra.modulo(count(holder) - across * turn, holders)
                inner = self._tiles(spans[fast], tile[fast], holders, other, within[fast])
                blocks.append((outer, inner) if slow == 0 else (inner, outer))
        return tuple(blocks)

    def size(self, region: Region) -> Count:
        named = self.algebra.named
        return total(
            named(total(map(self._size, rows))) * named(total(map(self._size, cols))) for rows, cols in region
        )

    def common(self, one: Region, other: Region) -> Count:
        """How many elements are in both of two regions of one tensor."""
        return total(
            down * self.in_both(cols, other_cols)
            for rows, cols in one
            for other_rows, other_cols in other
            if (down := self.in_both(rows, other_rows))
        )

    def in_both(self, one: Sequence[Span], other: Sequence[Span]) -> Count:
        """How many rows, or columns, are in both of two sets."""
        for pair in ((a, b) for a in one for b in other if (a, b) not in self._common):
            self._common[pair] = self._overlap(*pair)
        return self.algebra.named(total(self._common[a, b] for a in one for b in other))

    def _share(self, span: Span, shares: int, index: int) -> Span:
        algebra, start = self.algebra, span.start
        if index:
            longer = algebra.least(index, algebra.modulo(span.length, shares))
            start += algebra.floor(span.length, shares) * index + longer
        path = None if span.path is None else (*span.path, (shares, index))
        return Span(start, algebra.ceil(span.length - index, shares), path)

    def _tiles(
        self, span: Span, tile: int, holders: int, turn: Count, within: Sequence[tuple[int, int]]
    ) -> tuple[Span, ...]:
        """Along one axis: every `holders`-th tile from number `turn`, or the same share of each of them."""
        algebra = self.algebra
        if not within:
            spans = [Span(span.start, span.length, None, holders * tile, tile, turn * tile)]
        else:  # The tile at the edge is shorter, and so is shared out differently.
            whole = algebra.floor(span.length, tile)
            holds_edge = algebra.most(count(1) - algebra.modulo(whole - turn, holders), 0)
            part = Span(count(0), count(tile))
            edge = Span(span.start + whole * tile, algebra.modulo(span.length, tile) * holds_edge)
            for shares, index in within:
                part, edge = self._share(part, shares, index), self._share(edge, shares, index)
            width, phase = int(part.length.constant or 0), turn * tile + part.start
            spans = [Span(span.start, whole * tile, None, holders * tile, width, phase), edge]
        return tuple(span for span in spans if self._size(span))

    def _size(self, span: Span) -> Count:
        return self._before(span, span.length)

    def _before(self, span: Span, reach: Count) -> Count:
        """How many of a span's members lie within `reach` of its start, if it went on without end."""
        if not span.period:
            return reach
        if (members := self._members.get((span, reach))) is None:
            algebra = self.algebra
            into_last = algebra.most(algebra.modulo(reach, span.period) - span.phase, 0)
            members = algebra.floor(reach, span.period) * span.width + algebra.least(into_last, span.width)
            self._members[span, reach] = members
        return members

    def _overlap(self, a: Span, b: Span) -> Count:
        for one, other in ((a, b), (b, a)):
            if one.path == ():
                return self._size(other)
        if a.path is not None and b.path is not None:
            parting = next(((x, y) for x, y in zip(a.path, b.path, strict=False) if x != y), None)
            if parting is None:
                return (a if len(a.path) > len(b.path) else b).length
            if parting[0][0] == parting[1][0]:
                return count(0)
        if a.period < b.period:
            a, b = b, a
        algebra = self.algebra
        low = algebra.most(a.start, b.start)
        high = algebra.most(low, algebra.least(a.start + a.length, b.start + b.length))
        if not high - low:
            return count(0)
        return algebra.named(self._both_before(a, b, high - a.start) - self._both_before(a, b, low - a.start))

    def _both_before(self, a: Span, b: Span, reach: Count) -> Count:
        """As `_before`, for the members of `a` that are also in `b`, whose period is no longer."""
        if not b.period or not reach:
            return self._before(a, reach)
        algebra, period = self.algebra, math.lcm(a.period, b.period)
        if period // a.period > MAX_PERIOD_RATIO:
            raise InputError(
                f"the two tilings line up only every {period:,} rows or columns, which is too far apart to "
                "follow. Use tile sizes with a larger common factor."
            )
        shift, parts = algebra.modulo(a.start - b.start, b.period), []
        for first in range(0, period, a.period):
            start = a.phase + first
            into_last = algebra.least(algebra.most(algebra.modulo(reach, period) - start, 0), a.width)
            before, partial, full = (self._before(b, shift + start + n) for n in (0, into_last, a.width))
            parts.append(algebra.floor(reach, period) * (full - before) + partial - before)
        return total(parts)
