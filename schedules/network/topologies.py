"""One copy of one level's network: its one-way links, numbered from 0, and the routes over them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from schedules.arrays import Floats, Ints, count_up
from schedules.errors import InputError, TooLarge, suggest
from schedules.limits import MAX_GRAPH_MEMBERS, MAX_HOPS

SWITCH = -1  # Stands for the switch at one end of a member's link.

# For each link crossed: which route it is on, and the link. A route's links come in the order crossed.
Hops = tuple[Ints, Ints]


@dataclass(frozen=True)
class Topology(ABC):
    """`shape` holds the sizes of the axes, and `named_links` the pairs of members that the machine lists."""

    shape: tuple[int, ...]
    named_links: tuple[tuple[int, int], ...] = ()

    wraps = True  # Whether the last member along an axis is next to the first.

    def __post_init__(self) -> None:
        self.check()

    def check(self) -> None:  # noqa: B027
        """Raise `InputError` if this shape and these links make no such network."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> tuple[int, ...]:
        """The sizes of the axes that algorithms see."""
        return (self.size,)

    @property
    @abstractmethod
    def n_numbers(self) -> int:
        """A bound on the links' numbers."""

    @property
    @abstractmethod
    def n_links(self) -> int:
        """How many two-way links there are."""

    @abstractmethod
    def hops(self, src: Ints, dst: Ints) -> Iterator[Hops]:
        """The routes between pairs of different members, a stretch at a time."""

    @abstractmethod
    def between(self, a: int, b: int) -> tuple[int, int]:
        """The two one-way links that join `a` and `b`. Raises `InputError` if none do."""

    @abstractmethod
    def describe(self, link: int) -> str:
        """The link's two ends."""

    def pooling(self, links: Ints) -> tuple[Ints, Floats]:
        """Each link's tier, and how many links it pools before any oversubscription."""
        return np.zeros(len(links), np.int64), np.ones(len(links))


class Torus(Topology):
    @property
    def axes(self) -> tuple[int, ...]:
        return self.shape

    @property
    def n_numbers(self) -> int:
        return 2 * len(self.axes) * self.size

    @property
    def n_links(self) -> int:
        return sum(self.size // n * (n if self.wraps and n > 2 else n - 1) for n in self.axes)

    def hops(self, src: Ints, dst: Ints) -> Iterator[Hops]:
        here, stride = src, 1
        for axis, n in enumerate(self.axes):
            start, end = here // stride % n, dst // stride % n
            distance = end - start
            if self.wraps:
                distance %= n
                distance = np.where(2 * distance <= n, distance, distance - n)
            check_hops(int(np.abs(distance).sum()))
            route, k = count_up(np.abs(distance))
            down = distance[route] < 0
            position = (start[route] + np.where(down, -k, k)) % n
            member = here[route] + (position - start[route]) * stride
            yield route, (member * len(self.axes) + axis) * 2 + down
            here, stride = here + (end - start) * stride, stride * n

    def between(self, a: int, b: int) -> tuple[int, int]:
        links = np.concatenate([links for _, links in self.hops(np.array([a, b]), np.array([b, a]))])
        if len(links) != 2:
            raise InputError(f"no link joins {a} and {b}: they are not neighbours.")
        return int(links[0]), int(links[1])

    def describe(self, link: int) -> str:
        member, axis = divmod(link // 2, len(self.axes))
        stride, n = math.prod(self.axes[:axis]), self.axes[axis]
        position = member // stride % n
        return f"{member} -> {member + ((position + (-1 if link % 2 else 1)) % n - position) * stride}"


class Mesh(Torus):
    wraps = False


class Ring(Torus):
    @property
    def axes(self) -> tuple[int, ...]:
        return (self.size,)


class Line(Ring):
    wraps = False


class Full(Topology):
    @property
    def n_numbers(self) -> int:
        return self.size**2

    @property
    def n_links(self) -> int:
        return self.size * (self.size - 1) // 2

    def hops(self, src: Ints, dst: Ints) -> Iterator[Hops]:
        yield np.arange(len(src)), src * self.size + dst

    def between(self, a: int, b: int) -> tuple[int, int]:
        if SWITCH in (a, b):
            raise InputError("a full network has no switch.")
        return a * self.size + b, b * self.size + a

    def describe(self, link: int) -> str:
        return f"{link // self.size} -> {link % self.size}"


class Switch(Topology):
    @property
    def n_numbers(self) -> int:
        return 2 * self.size

    @property
    def n_links(self) -> int:
        return self.size

    def hops(self, src: Ints, dst: Ints) -> Iterator[Hops]:
        yield np.arange(len(src)), 2 * src
        yield np.arange(len(src)), 2 * dst + 1

    def between(self, a: int, b: int) -> tuple[int, int]:
        if SWITCH not in (a, b):
            raise InputError(f"members are joined only through the switch. Write from: {a}, to: switch.")
        return 2 * max(a, b), 2 * max(a, b) + 1

    def describe(self, link: int) -> str:
        return f"switch -> {link // 2}" if link % 2 else f"{link // 2} -> switch"

    def links_up(self, members: Ints) -> Ints:
        """The links from the members up to where they all meet. Each one's link down has the next number."""
        return 2 * members


class FatTree(Switch):
    """Members a leaf by leaves. Each leaf has one pooled uplink each way."""

    def check(self) -> None:
        if len(self.shape) != 2:
            raise InputError('a fat tree\'s shape is members a leaf by leaves, such as "16x8".')

    @property
    def axes(self) -> tuple[int, ...]:
        return self.shape

    @property
    def n_numbers(self) -> int:
        return 2 * self.n_links if self.shape[1] > 1 else 2 * self.size

    @property
    def n_links(self) -> int:
        return self.size + (self.shape[1] if self.shape[1] > 1 else 0)

    def hops(self, src: Ints, dst: Ints) -> Iterator[Hops]:
        up, down = super().hops(src, dst)
        src_leaf, dst_leaf = src // self.shape[0], dst // self.shape[0]
        across = np.flatnonzero(src_leaf != dst_leaf)
        yield up
        yield across, 2 * (self.size + src_leaf[across])
        yield across, 2 * (self.size + dst_leaf[across]) + 1
        yield down

    def describe(self, link: int) -> str:
        leaf = link // 2 - self.size
        if leaf < 0:
            return super().describe(link).replace("switch", f"leaf {link // 2 // self.shape[0]}")
        return f"spine -> leaf {leaf}" if link % 2 else f"leaf {leaf} -> spine"

    def pooling(self, links: Ints) -> tuple[Ints, Floats]:
        is_uplink = links >= 2 * self.size
        return is_uplink.astype(np.int64), np.where(is_uplink, self.shape[0], 1.0)

    def links_up(self, members: Ints) -> Ints:
        leaves = np.unique(members // self.shape[0])
        return 2 * np.concatenate((members, self.size + leaves)) if len(leaves) > 1 else 2 * members


class Graph(Topology):
    """Only the named links exist. A route has the fewest hops, each to the lowest member that allows it."""

    def check(self) -> None:
        if self.size > MAX_GRAPH_MEMBERS:
            raise InputError(f"a graph has at most {MAX_GRAPH_MEMBERS:,} members. Use several levels.")
        apart = np.flatnonzero(np.isinf(self._distances[0]))
        if len(apart):
            raise InputError(f"the graph is not connected: no links lead from member 0 to member {apart[0]}.")

    @property
    def n_numbers(self) -> int:
        return 2 * self.n_links

    @property
    def n_links(self) -> int:
        return len(self.named_links)

    def hops(self, src: Ints, dst: Ints) -> Iterator[Hops]:
        check_hops(int(self._distances[src, dst].sum()))
        route, here = np.arange(len(src)), src
        while len(route):
            links = self._next_link[here, dst[route]].astype(np.int64)
            yield route, links
            here = self._ends[links, 1]
            onward = here != dst[route]
            route, here = route[onward], here[onward]

    def between(self, a: int, b: int) -> tuple[int, int]:
        return 2 * self._entries[a, b], 2 * self._entries[a, b] + 1

    def describe(self, link: int) -> str:
        return f"{self._ends[link, 0]} -> {self._ends[link, 1]}"

    @cached_property
    def _entries(self) -> dict[tuple[int, int], int]:
        return {pair: entry for entry, pair in enumerate(self.named_links)}

    @cached_property
    def _ends(self) -> Ints:
        return np.array([(a, b, b, a) for a, b in self.named_links], np.int64).reshape(-1, 2)

    @cached_property
    def _distances(self) -> np.ndarray:
        from scipy.sparse import csgraph, csr_matrix

        adjacent = csr_matrix((np.ones(len(self._ends)), self._ends.T), shape=(self.size, self.size))
        return csgraph.shortest_path(adjacent, unweighted=True).astype(np.float32)

    @cached_property
    def _next_link(self) -> Ints:
        table = np.zeros((self.size, self.size), np.int32)
        for link in np.argsort(-self._ends[:, 1]):  # The lowest neighbour is written last.
            a, b = self._ends[link]
            table[a, self._distances[b] < self._distances[a]] = link
        return table


TOPOLOGIES: dict[str, type[Topology]] = {
    "ring": Ring,
    "line": Line,
    "mesh": Mesh,
    "torus": Torus,
    "full": Full,
    "switch": Switch,
    "fat_tree": FatTree,
    "graph": Graph,
}
ALIASES = {"ring_1d": "ring", "torus_2d": "torus", "mesh_2d_no_wrap": "mesh"}


def topology_name(spelling: object) -> str:
    """The key in `TOPOLOGIES` for a name or one of KernBench's."""
    name = str(spelling).strip().lower().replace("-", "_")
    name = ALIASES.get(name, name)
    if name not in TOPOLOGIES:
        raise InputError(f'"{spelling}" is not a topology. {suggest(spelling, TOPOLOGIES)}')
    return name


def check_hops(hops: int) -> None:
    if hops > MAX_HOPS:
        raise TooLarge(
            f"its routes cross {hops:,} links, and the limit is {MAX_HOPS:,}. "
            "Use an algorithm that talks to neighbours, such as hierarchical."
        )
