"""What the algorithms for tori and meshes share: a group's grid, and a buffer split among its ports."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from schedules.arrays import Floats, Ints
from schedules.collectives import Request
from schedules.network.groups import Grid
from schedules.steps.builder import Builder, Span
from schedules.steps.pieces import Pieces, check_pieces

GRID_COLLECTIVES = ("all_reduce", "reduce_scatter", "all_gather", "broadcast", "reduce")
DIRECTIONS = (1, -1)
_MOST_SLICES = 128  # The finest split among parts. Each part is then within 1% of the buffer of its ideal.


def grid_of(request: Request) -> Grid:
    assert request.group.grid is not None
    return request.group.grid


def is_a_pair(request: Request) -> bool:
    """Two ranks have one port each, which `ring` and `direct` already use."""
    return request.group.size <= 2


def axis_bandwidths(request: Request) -> Floats:
    return np.array(request.axis_bandwidths or [1.0] * len(grid_of(request).axes))


def rotations(n_axes: int) -> list[tuple[int, ...]]:
    """An order of the axes that starts with each: xyz, yzx and zxy."""
    return [tuple((first + k) % n_axes for k in range(n_axes)) for first in range(n_axes)]


class Positions:
    """Where each rank is on the grid. `of[axis]` has every rank's position along an axis."""

    def __init__(self, b: Builder) -> None:
        self.b, grid = b, grid_of(b.request)
        self.axes = grid.axes
        self._rank_at = np.array(grid.ranks) if grid.ranks else b.ranks
        self._cell = np.argsort(self._rank_at) if grid.ranks else b.ranks
        self.of = [axis.position(self._cell) for axis in self.axes]

    def moved(self, axis: int, by: Ints | int) -> Ints:
        """For each rank, the rank that is `by` positions further along an axis, going round at the end."""
        here, along = self.of[axis], self.axes[axis]
        ranks = self._rank_at[self._cell + ((here + by) % along.size - here) * along.stride]
        ranks.flags.writeable = False  # The builder then checks them only once.
        return ranks

    def pieces(
        self, ranks: Ints, offsets: Sequence[Ints], within: range, signs: Sequence[Ints] = ()
    ) -> Pieces:
        """For each of `ranks`, the pieces `within` each block whose owner is at some offsets from that rank.

        `offsets` lists them for each axis. With `signs`, each rank's are multiplied by its sign on that axis.
        """
        if not self.b.follows_data:  # Only their count matters, and a large grid has too many to list.
            return Span(0, math.prod(map(len, offsets)) * len(within))
        cells = np.zeros((len(ranks), 1), np.int64)
        check_pieces(len(ranks) * math.prod(map(len, offsets)) * len(within))
        for k, axis in enumerate(self.axes):
            steps = signs[k][ranks, None] * offsets[k] if signs else offsets[k]
            owners = (self.of[k][ranks, None] + steps) % axis.size
            cells = (cells[:, :, None] + owners[:, None, :] * axis.stride).reshape(len(ranks), -1)
        block = self.b.pieces // self.b.n
        return (self._rank_at[cells][:, :, None] * block + np.array(within)).reshape(len(ranks), -1)


class Split(NamedTuple):
    """How many equal slices of the buffer each part takes, and the time on the busiest axis."""

    slices: tuple[int, ...]
    time: float


def balance(times: Floats, tolerance: float) -> Split:
    """Split a buffer among parts so that the busiest axis ends as soon as it can.

    `times[part, axis]` is how long the axis's links would be busy if the part were the whole buffer. The
    split has the fewest slices that come within `tolerance` of the best, so it is quick to verify.
    """
    shares = _best_shares(times)
    least, splits = (shares @ times).max(), []
    for total in range(1, _MOST_SLICES + 1):
        slices = np.floor(shares * total + 1e-9).astype(int)
        largest_remainders = np.argsort(slices - shares * total, kind="stable")
        slices[largest_remainders[: total - slices.sum()]] += 1
        splits.append(Split(tuple(slices.tolist()), float((slices @ times).max() / total)))
        if splits[-1].time <= least * (1 + tolerance):
            break
    return min(splits, key=lambda split: split.time)


def _best_shares(times: Floats) -> Floats:
    """Shares that keep all axes equally busy, or else those that a linear program finds."""
    n_parts, n_axes = times.shape
    times = times / times.max(axis=1).min()
    if n_parts == n_axes:
        shares = np.linalg.lstsq(times.T, np.ones(n_axes), rcond=None)[0]
        if (shares > 0).all():
            return shares / shares.sum()
    from scipy.optimize import linprog

    shares = linprog(-np.ones(n_parts), A_ub=times.T, b_ub=np.ones(n_axes)).x.clip(min=0)
    return shares / shares.sum()
