"""A group of ranks as an algorithm sees it: numbered from 0, along axes, in nodes."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from schedules.arrays import Ints
from schedules.network.direct import Full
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
        """The ranks that are `by` places further on, going round at the end."""
        position = self.position(ranks)
        return ranks + ((position + by) % self.size - position) * self.stride


@dataclass(frozen=True)
class Group:
    """`axes` come innermost first, none of size 1. Consecutive runs of ranks, `nodes` long, share a node."""

    axes: tuple[Axis, ...]
    nodes: tuple[int, ...]
    rails: tuple[int, ...] = (0,)  # The place in the largest node of the first rank on each rail out of it.
    full: bool = False  # Whether the innermost level that the group spans has a link for every pair.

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
    ranks in the machine's order keep its axes, and a shuffled or uneven group has one.
    """
    axes: list[Axis] = []
    stride, covered, n = 1, 1, len(members)
    for level, topology in enumerate(network.topologies):
        for index, size in enumerate(topology.axes):
            covered *= size
            runs = _runs(members // covered)
            if runs[0] > stride and (runs == runs[0]).all():
                name = network.names[level] + (f" axis {index}" if len(topology.axes) > 1 else "")
                outermost = level == len(network.names) - 1
                axes.append(Axis(name, int(runs[0]) // stride, stride, topology.wraps, outermost))
                stride = int(runs[0])

    # A node is a copy of the innermost level that the group spans, unless no level lies outside that.
    spanned = [k for k in range(len(network.names)) if np.ptp(network.position(members, k))]
    full = bool(spanned) and isinstance(network.topologies[spanned[0]], Full)
    if len(spanned) < 2 and (spanned != [0] or len(network.names) == 1):
        return Group(tuple(axes), (1,) * n, full=full)
    nodes = _runs(members // network.strides[spanned[0] + 1])
    rails = [0]
    if len(spanned) > 1:
        largest = members[nodes[: nodes.argmax()].sum() :][: nodes.max()]
        on_rail = network.fabrics[spanned[1]].plane(largest)
        rails = sorted(np.unique(on_rail, return_index=True)[1].tolist())
    return Group(tuple(axes), tuple(nodes.tolist()), tuple(rails), full)


def by_shape(network: Network, groups: Sequence[Ints]) -> dict[Group, Ints]:
    """The groups of each shape, a row each. Only one of those that cross the same boundaries is looked at."""
    found: dict[Group, Ints] = {}
    for size in dict.fromkeys(map(len, groups)):
        rows = np.array([group for group in groups if len(group) == size])
        signs: list[Any] = [np.zeros((len(rows), 1), np.int32)]
        if len(rows) > 1:
            signs.append(sum(np.diff(rows // int(covered)) != 0 for covered in np.cumprod(network.axes)))
            for fabric in network.fabrics:
                signs.append(np.ptp(fabric.position(rows), axis=1, keepdims=True) > 0)
                signs += [fabric.plane(rows) - fabric.plane(rows[:, :1])] if fabric.planes > 1 else []
        alike: dict[bytes, list[int]] = {}
        for place, sign in enumerate(np.hstack(signs, dtype=np.int32)):
            alike.setdefault(sign.tobytes(), []).append(place)
        places: dict[Group, list[int]] = {}
        for own in alike.values():
            places.setdefault(group_of(network, rows[own[0]]), []).extend(own)
        found |= {shape: rows[sorted(own)] for shape, own in places.items()}
    return found


def groups_over(sizes: Sequence[int], over: Collection[int]) -> Ints:
    """Every group along the dimensions `over` of a grid of ranks, a row each. The first holds rank 0."""
    grid = np.arange(math.prod(sizes)).reshape(tuple(reversed(sizes))).T
    outermost_first = sorted(range(len(sizes)), key=lambda k: (k in over, -k))
    return grid.transpose(outermost_first).reshape(-1, math.prod(sizes[k] for k in over))


def _runs(values: Ints) -> Ints:
    return np.diff(np.flatnonzero(np.concatenate(([True], values[1:] != values[:-1], [True]))))
