"""Groups that are a grid but for a few ranks, which are dead or left out: the holes, and who stands in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from schedules.arrays import Ints
from schedules.network.bypasses import bypasses_of
from schedules.network.network import Network

_NOBODY = -1


class Filling(NamedTuple):
    """`ranks` are the machine's ranks of the whole grid, ascending.

    For each, `hosts` has the rank of the group that plays its part. That is itself, unless it is a hole.
    """

    ranks: Ints
    hosts: Ints


def filling_of(network: Network, members: Ints, spanned: Sequence[int]) -> Filling | None:
    """The smallest grid that holds the members, over the levels that they span.

    None if there are no holes, or as many as members; if the members are not in the machine's order; or if
    none of those levels is a ring, a line, a torus or a mesh.
    """
    has_a_grid = any(network.topologies[level].layout for level in spanned)
    if not has_a_grid or len(members) == network.n_ranks or (np.diff(members) < 0).any():
        return None
    by_level = [_box(network, members, level) for level in range(len(network.names))]
    if not len(members) < math.prod(box.size for box in by_level) < 2 * len(members):
        return None
    box = np.zeros((), np.int64)
    for stride, positions in zip(network.strides, by_level, strict=False):
        box = np.add.outer(box, positions * stride)

    hosts = _index_in(members, box)
    is_member = hosts != _NOBODY
    hosts[~is_member] = _index_in(members, _hosts_of_the_dead(network, box[~is_member]))
    _host_by_neighbours(hosts, is_member)
    order = np.argsort(box, axis=None)
    return Filling(box.ravel()[order], hosts.ravel()[order])


def _box(network: Network, members: Ints, level: int) -> Ints:
    """The level's members that the filled grid takes, with an array axis for each of the level's."""
    taken = np.unique(network.position(members, level))
    layout = network.topologies[level].layout
    if layout is None:
        return taken
    cells = np.zeros((), np.int64)
    for axis, along in enumerate(layout.coordinates(taken)):
        spacing = max(int(np.gcd.reduce(along - along.min())), 1)
        positions = np.arange(along.min(), along.max() + 1, spacing)
        cells = np.add.outer(cells, positions * math.prod(layout.sizes[:axis]))
    return cells if layout.cells is None else np.argsort(layout.cells)[cells]


def _index_in(members: Ints, ranks: Ints) -> Ints:
    index = np.searchsorted(members, ranks).clip(max=len(members) - 1)
    return np.where(members[index] == ranks, index, _NOBODY)


def _hosts_of_the_dead(network: Network, ranks: Ints) -> Ints:
    """Each rank, moved from a dead member to the neighbour that the routes go through in its place."""
    for level, topology in enumerate(network.topologies):
        if bypasses := bypasses_of(topology):
            host_of = np.arange(topology.size)
            host_of[list(bypasses.hosts)] = list(bypasses.hosts.values())
            position = network.position(ranks, level)
            ranks = ranks + (host_of[position] - position) * network.strides[level]
    return ranks


def _host_by_neighbours(hosts: Ints, is_member: np.ndarray) -> None:
    """Give each hole without a host a neighbour that has no guest yet, or else its neighbour's host."""
    sides = [(slice(1, None), slice(-1)), (slice(-1), slice(1, None))]
    neighbours = [
        ((slice(None),) * axis + (here,), (slice(None),) * axis + (there,))
        for axis in range(hosts.ndim)
        for here, there in sides
    ]
    for here, there in neighbours:
        is_free = is_member & ~np.isin(hosts, hosts[~is_member])
        hosts[here] = np.where((hosts[here] == _NOBODY) & is_free[there], hosts[there], hosts[here])
    while (hosts == _NOBODY).any():
        for here, there in neighbours:
            hosts[here] = np.where(hosts[here] == _NOBODY, hosts[there], hosts[here])
