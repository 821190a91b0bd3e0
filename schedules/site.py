"""Where a group runs: the links between its ranks and how fast they are, worked out only if asked for."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from schedules.arrays import Floats, Ints, Ragged
from schedules.errors import TooLarge
from schedules.limits import MAX_LINKED_RANKS
from schedules.network import Network

_PAIRS_AT_ONCE = 2**16


@dataclass(frozen=True)
class Speeds:
    """The parameters that a schedule is made for, in bytes and seconds. By default all links are alike."""

    step_latency: float = 0.0  # What a message waits besides its links' latencies.
    slot_bandwidth: float = math.inf
    reduce_bandwidth: float = math.inf

    def link(self, level: int, entry: int, tier: int) -> tuple[float, float]:
        """The bandwidth for each unit of width, and the latency, of a kind of link."""
        return 1e11, 1e-6


class GroupLinks(NamedTuple):
    """An entry for each ordered pair of a group's ranks whose route passes no other rank of the group.

    Pairs may share the machine's links, as on a switch: `routes` lists those of each, numbered from 0.
    """

    src: Ints
    dst: Ints
    bandwidth: Floats  # Of the pair on its own, as a share of the fastest pair's.
    latency: Floats  # In seconds.
    level: Ints  # The outermost that the route crosses.
    routes: Ragged
    capacity: Floats  # Of each link in `routes`, in bytes a second.

    def route_min(self, by_link: Floats) -> Floats:
        """For each pair, the least value among the links of its route."""
        return np.minimum.reduceat(by_link[self.routes.values], self.routes.starts[:-1])

    def route_max(self, by_link: Floats) -> Floats:
        return np.maximum.reduceat(by_link[self.routes.values], self.routes.starts[:-1])

    def route_sum(self, by_link: Floats) -> Floats:
        return np.add.reduceat(by_link[self.routes.values], self.routes.starts[:-1])


@dataclass(frozen=True, eq=False)
class Site:
    """`members` are the machine's ranks that make the group, in its order."""

    network: Network
    members: Ints
    speeds: Speeds

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Site) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def _key(self) -> tuple[Network, bytes, Speeds]:
        return self.network, self.members.tobytes(), self.speeds

    @property
    def was_seen(self) -> bool:
        """Whether anything has asked for the links."""
        return "links" in self.__dict__

    @cached_property
    def digest(self) -> bytes:
        """Equal for groups of one machine that see the same links."""
        *columns, routes, capacity = self.links
        return hashlib.sha256(b"".join(part.tobytes() for part in (*columns, *routes, capacity))).digest()

    @cached_property
    def links(self) -> GroupLinks:
        """Raises `TooLarge` for a group of more than `MAX_LINKED_RANKS`."""
        src, dst = self._neighbours()
        routes = self.network.routes(self.members[src], self.members[dst])

        # Number the links in order of first use, so that like groups get equal arrays wherever they are.
        used, first_use, inverse = np.unique(routes.values, return_index=True, return_inverse=True)
        order = np.argsort(first_use)
        routes = Ragged(routes.starts, np.argsort(order)[inverse])
        level, entry, tier, width = self.network.classify(used[order])

        kinds, kind = np.unique(np.column_stack((level, entry, tier)), axis=0, return_inverse=True)
        speeds_by_kind = np.array([self.speeds.link(*row) for row in kinds.tolist()]).reshape(-1, 2)
        unit_bandwidth, latency = speeds_by_kind[kind].T
        capacity = (unit_bandwidth * width).clip(max=1e30)
        starts = routes.starts[:-1]
        bandwidth = np.minimum.reduceat(capacity[routes.values], starts)
        return GroupLinks(
            src,
            dst,
            bandwidth / bandwidth.max(initial=0),
            np.add.reduceat(latency[routes.values], starts),
            np.maximum.reduceat(level[routes.values], starts),
            routes,
            capacity,
        )

    def _neighbours(self) -> tuple[Ints, Ints]:
        """The ordered pairs whose route passes no other rank, and a ring if those leave the group in parts.

        A route passes a rank if, before its end, it crosses the last link of the route to that rank.
        """
        from scipy.sparse import csgraph

        n = len(self.members)
        if n > MAX_LINKED_RANKS:
            raise TooLarge(f"links are listed for groups of up to {MAX_LINKED_RANKS:,} ranks, not {n:,}.")
        ranks, n_sources = np.arange(n), max(1, _PAIRS_AT_ONCE // n)
        is_neighbour = np.zeros((n, n), bool)
        for first in range(0, n if n > 1 else 0, n_sources):
            src, dst = np.nonzero(ranks[first : first + n_sources, None] != ranks)
            routes = self.network.routes(self.members[first + src], self.members[dst])
            link_and_source = routes.values * n_sources + src[routes.owners]
            last_hops = routes.starts[1:] - 1
            passes_a_rank = np.isin(link_and_source, link_and_source[last_hops])
            passes_a_rank[last_hops] = False
            is_neighbour[first + src, dst] = ~np.logical_or.reduceat(passes_a_rank, routes.starts[:-1])
        if csgraph.connected_components(is_neighbour, connection="strong")[0] > 1:
            is_neighbour[ranks, np.roll(ranks, -1)] = True
        src, dst = np.nonzero(is_neighbour)
        return src, dst
