"""A group of ranks as an algorithm sees it: numbered from 0, along axes, in nodes."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from schedules.arrays import Ints
from schedules.network.direct import Full
from schedules.network.holes import filling_of
from schedules.network.network import Network


class Axis(NamedTuple):
    """One direction of a group's grid."""

    name: str
    size: int
    stride: int  # The step in rank number between neighbours.
    wraps: bool  # False on a mesh or a line.
    outermost: bool  # Whether it runs along the machine's outermost level.

    def position(self, ranks: Ints) -> Ints:
        return ranks // self.stride % self.size

    def shift(self, ranks: Ints, by: int) -> Ints:
        """The ranks that are `by` positions further on, going round at the end."""
        position = self.position(ranks)
        return ranks + ((position + by) % self.size - position) * self.stride


class Grid(NamedTuple):
    """A group as a product of rings and lines of the machine's links. An axis of two does not wrap.

    The axes number the grid's cells. `ranks` has the rank in each cell, or is empty if rank r is in cell r.
    """

    axes: tuple[Axis, ...]
    ranks: tuple[int, ...] = ()


class Filled(NamedTuple):
    """The whole `grid` of a group that lacks its `holes`. The ranks in `hosts` play their parts."""

    grid: Group
    holes: tuple[int, ...]
    hosts: tuple[int, ...]

    @property
    def positions(self) -> Ints:
        """Of each of the group's ranks."""
        return np.delete(np.arange(self.grid.size), self.holes)

    @property
    def players(self) -> Ints:
        """For each position, the rank that plays it."""
        ranks = np.empty(self.grid.size, np.int32)
        ranks[self.positions], ranks[list(self.holes)] = np.arange(len(ranks) - len(self.holes)), self.hosts
        return ranks


@dataclass(frozen=True)
class Group:
    """`axes` come innermost first, none of size 1. Consecutive runs of ranks, `nodes` long, share a node."""

    axes: tuple[Axis, ...]
    nodes: tuple[int, ...]
    rails: tuple[int, ...] = (0,)  # For each rail out of the largest node, the first local rank on it.
    full: bool = False  # Whether the innermost level that the group spans has a link for every pair.
    grid: Grid | None = None
    filled: Filled | None = None  # If it is a grid but for a few ranks.

    def __hash__(self) -> int:
        return hash((self.axes, len(self.nodes), self.rails))

    @property
    def size(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @classmethod
    def flat(cls, size: int) -> Group:
        """Ranks along one axis, each a node of its own."""
        return cls((Axis("ranks", size, 1, True, True),) if size > 1 else (), (1,) * size)


def group_of(network: Network, members: Ints) -> Group:
    """The shape that machine ranks make in the order given.

    An axis of the machine ends an axis of the group if it cuts the members into runs of equal length. So
    ranks in the machine's order keep its axes, and a shuffled or uneven group has one. Where only a
    few ranks are missing from a grid, `filled` has the whole one.
    """
    spanned = [k for k in range(len(network.names)) if np.ptp(network.position(members, k))]
    group, filling = _shape_of(network, members, spanned), filling_of(network, members, spanned)
    if filling is None:
        return group
    holes = np.flatnonzero(members[filling.hosts] != filling.ranks)
    whole = _shape_of(network, filling.ranks, spanned)
    return replace(group, filled=Filled(whole, tuple(holes.tolist()), tuple(filling.hosts[holes].tolist())))


def _shape_of(network: Network, members: Ints, spanned: Sequence[int]) -> Group:
    axes: list[Axis] = []
    stride, span, n = 1, 1, len(members)
    for level, topology in enumerate(network.topologies):
        for index, size in enumerate(topology.axes):
            span *= size
            runs = _run_lengths(members // span)
            if runs[0] > stride and (runs == runs[0]).all():
                name = network.names[level] + (f" axis {index}" if len(topology.axes) > 1 else "")
                outermost = level == len(network.names) - 1
                axes.append(Axis(name, int(runs[0]) // stride, stride, topology.wraps, outermost))
                stride = int(runs[0])

    # A node is a copy of the innermost level that the group spans, unless no level lies outside that.
    full = bool(spanned) and isinstance(network.topologies[spanned[0]], Full)
    grid = _grid_of(network, members, spanned)
    is_within_one_node = spanned == [0] and len(network.names) > 1
    if len(spanned) < 2 and not is_within_one_node:
        return Group(tuple(axes), (1,) * n, full=full, grid=grid)
    nodes = _run_lengths(members // network.strides[spanned[0] + 1])
    rails = [0]
    if len(spanned) > 1:
        largest = members[nodes[: nodes.argmax()].sum() :][: nodes.max()]
        on_rail = network.fabrics[spanned[1]].plane(largest)
        rails = sorted(np.unique(on_rail, return_index=True)[1].tolist())
    return Group(tuple(axes), tuple(nodes.tolist()), tuple(rails), full, grid)


def _grid_of(network: Network, members: Ints, spanned: Sequence[int]) -> Grid | None:
    """None unless the members are all the combinations of some evenly spaced positions along each axis."""
    axes: list[Axis] = []
    cells, stride = np.zeros(len(members), np.int64), 1
    for level in spanned:
        layout = network.topologies[level].layout
        if layout is None:
            return None
        for index, position in enumerate(layout.coordinates(network.position(members, level))):
            taken = np.flatnonzero(np.bincount(position))
            if len(taken) == 1:
                continue
            spacing = int(taken[1] - taken[0])
            if (np.diff(taken) != spacing).any():
                return None
            wraps = layout.wraps[index] and len(taken) > 2 and spacing * len(taken) == layout.sizes[index]
            name = network.names[level] + (f" axis {index}" if len(layout.sizes) > 1 else "")
            axes.append(Axis(name, len(taken), stride, wraps, level == len(network.names) - 1))
            cells += (position - taken[0]) // spacing * stride
            stride *= len(taken)
    if not axes or stride != len(members):
        return None
    is_in_order = (np.diff(cells) == 1).all()
    return Grid(tuple(axes), () if is_in_order else tuple(np.argsort(cells).tolist()))


def by_shape(network: Network, groups: Sequence[Ints] | Ints) -> dict[Group, Ints]:
    """The groups of each shape, a row each."""
    groups_by_shape: dict[Group, Ints] = {}
    for members in _by_size(groups):
        rows_by_signature: dict[bytes, list[int]] = {}
        for row, signature in enumerate(_signatures(network, members)):
            rows_by_signature.setdefault(signature.tobytes(), []).append(row)
        rows_by_shape: dict[Group, list[int]] = {}
        for rows in rows_by_signature.values():
            rows_by_shape.setdefault(group_of(network, members[rows[0]]), []).extend(rows)
        groups_by_shape |= {shape: members[sorted(rows)] for shape, rows in rows_by_shape.items()}
    return groups_by_shape


def _by_size(groups: Sequence[Ints] | Ints) -> list[Ints]:
    if isinstance(groups, np.ndarray):
        return [groups]
    return [np.array([g for g in groups if len(g) == size]) for size in dict.fromkeys(map(len, groups))]


def _signatures(network: Network, members: Ints) -> Ints:
    """A row for each group, such that groups with equal rows have one shape. It spares calls of `group_of`.

    It holds how many axes each next member crosses, which levels the group spans, its pattern of rails, and
    its members' offsets along the axes of grids. The hosts of a grid's holes also depend on the offsets along
    other levels, and on where the group is among any failures.
    """
    if len(members) == 1:
        return np.zeros((1, 1), np.int32)
    columns: list[Any] = [np.zeros((len(members), 1), np.int32)]
    columns.append(sum(np.diff(members // int(span)) != 0 for span in np.cumprod(network.axes)))
    has_grids = any(topology.layout for topology in network.topologies)
    for fabric in network.fabrics:
        position = fabric.position(members)
        columns.append(np.ptp(position, axis=1, keepdims=True) > 0)
        if has_grids:
            columns.append(position if fabric.topology.has_failures else position - position[:, :1])
        if fabric.planes > 1:
            columns.append(fabric.plane(members) - fabric.plane(members[:, :1]))
        if layout := fabric.topology.layout:
            columns += [along - along[:, :1] for along in layout.coordinates(position)]
    return np.hstack(columns, dtype=np.int32)


def groups_over(sizes: Sequence[int], over: Collection[int]) -> Ints:
    """Every group along the dimensions `over` of a grid of ranks, a row each. The first holds rank 0."""
    grid = np.arange(math.prod(sizes)).reshape(tuple(reversed(sizes))).T
    outermost_first = sorted(range(len(sizes)), key=lambda k: (k in over, -k))
    return grid.transpose(outermost_first).reshape(-1, math.prod(sizes[k] for k in over))


def _run_lengths(values: Ints) -> Ints:
    return np.diff(np.flatnonzero(np.concatenate(([True], values[1:] != values[:-1], [True]))))
