"""A network of the links that the machine lists, and no others."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np

from schedules.arrays import Ints
from schedules.errors import InputError
from schedules.limits import MAX_GRAPH_MEMBERS
from schedules.network.grids import Layout, find_layout
from schedules.network.spreading import hop_counts, next_links, parts_of
from schedules.network.topology import Anchors, Hops, Topology


class Graph(Topology):
    """Routes are shortest paths. Where there are several, they are chosen so as to load the links evenly."""

    forwards = True

    def check(self) -> None:
        if self.size > MAX_GRAPH_MEMBERS:
            raise InputError(f"a graph has at most {MAX_GRAPH_MEMBERS:,} members. Use several levels.")
        if any(min(link.a, link.b) < 0 for link in self.named_links):
            raise InputError("a graph has no switch.")
        parts = parts_of(self.size, *self._ends)
        if parts.any():
            apart = np.argmax(parts != parts[0])
            raise InputError(f"the graph is not connected: no links lead from member 0 to member {apart}.")

    @property
    def axes(self) -> tuple[int, ...]:
        return (self.size,)

    @cached_property
    def layout(self) -> Layout | None:
        return find_layout(self.size, self._pairs)

    def _shifts(self, axis: int) -> bool:
        return False

    def anchors(self, links: Ints, swapping: bool = False) -> Anchors:
        return Anchors(*self.ends(links), np.zeros_like(links))

    @property
    def n_numbers(self) -> int:
        return 2 * self.n_links

    @property
    def n_links(self) -> int:
        return len(self._pairs)

    def ends(self, links: Ints) -> tuple[Ints, Ints]:
        return self._ends[0, links], self._ends[1, links]

    def reverse(self, links: Ints) -> Ints:
        return links ^ 1

    def lengths(self, src: Ints, dst: Ints) -> Ints:
        return _routing_tables(self)[0][dst, src].astype(np.int64)

    def hops(self, src: Ints, dst: Ints) -> Iterator[Hops]:
        route, here, hop, table = np.arange(len(src)), src, 0, _routing_tables(self)[1]
        while len(route):
            links = table[dst[route], here].astype(np.int64)
            yield Hops(route, hop, links)
            here = self._ends[1, links]
            onward = here != dst[route]
            route, here, hop = route[onward], here[onward], hop + 1

    def between(self, a: int, b: int) -> tuple[int, int]:
        link = 2 * self._pairs[min(a, b), max(a, b)]
        return link + (a > b), link + (a < b)

    def working(self) -> Ints:
        """The links to route over. Where failures cut the graph that is all of them: detours do the rest."""
        failed = [self.between(k.a, k.b) for k in self.named_links if k.failed and k.rail is None]
        links = np.setdiff1d(self.links(), failed)
        return self.links() if parts_of(self.size, *self.ends(links)).any() else links

    @cached_property
    def _pairs(self) -> dict[tuple[int, int], int]:
        pairs = sorted({(min(link.a, link.b), max(link.a, link.b)) for link in self.named_links})
        return {pair: index for index, pair in enumerate(pairs)}

    @cached_property
    def _ends(self) -> Ints:
        return np.array([(a, b, b, a) for a, b in self._pairs], np.int64).reshape(-1, 2).T


@lru_cache(maxsize=2)  # A sweep reads its machine again for every structure.
def _routing_tables(graph: Graph) -> tuple[Ints, Ints]:
    """By destination and member: the hops still to go, and the link to take."""
    links = graph.working()
    hops = hop_counts(graph.size, *graph.ends(links))
    chosen = next_links(hops, *graph.ends(links))
    return hops, links.astype(np.int32)[chosen]
