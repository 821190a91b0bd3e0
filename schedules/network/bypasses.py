"""Going round dead members, where members forward one another's messages.

A live neighbour is the *host* of each dead member, and a *bypass* between the hosts of its ends replaces each
dead link. Bypasses avoid one another, so round a lone dead member no link does the work of more than two.
On a mesh, with the host H east of the dead X:

    .   o - o - o - o       north to H:  N a H
        |           |       south to H:  S b H
    .   o   N - a   o       west to H:   over the o's, since H's other links are taken
        |       |   |
    .   W   X   H - o
                |
    .   .   S - b   .

Each is found once by a local search, and spliced into the routes that need it. So the work does not grow
with the number of ranks whose routes are broken.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Container, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from schedules.arrays import Ints, Ragged
from schedules.limits import MAX_LISTED_LINKS
from schedules.network.topology import Topology

# A link that another bypass has taken counts as so many more hops. On a mesh, the free way round has 4 more.
_REUSE_HOPS = 8

_Path = list[int]  # The members that it visits.


class Bypasses(NamedTuple):
    """`paths` has the links that replace each of the one-way `links`, which are ascending.

    A link that nothing can replace stands for itself.
    """

    hosts: dict[int, int]  # By dead member, for those with a live neighbour.
    dead: Ints
    links: Ints
    paths: Ragged


@lru_cache(maxsize=8)  # A sweep reads its machine again for every structure.
def bypasses_of(topology: Topology) -> Bypasses | None:
    """None unless dead members lie on its routes. A member whose links have all failed counts as dead."""
    if not topology.forwards or not (topology.failed or _failed_links(topology)):
        return None
    if topology.n_numbers > MAX_LISTED_LINKS:  # The search for detours then refuses the machine.
        return None
    planner = _Planner(topology)
    return planner.plan() if planner.dead else None


def spliced(topology: Topology, bypasses: Bypasses, routes: Ragged) -> Ragged:
    """Routes between live members, with a bypass for each dead link, and without the loops that makes."""
    links, paths = routes.values, bypasses.paths
    index = np.searchsorted(bypasses.links, links).clip(max=len(bypasses.links) - 1)
    is_dead = bypasses.links[index] == links
    lengths = np.where(is_dead, paths.lengths[index], 1)
    longer = links.repeat(lengths)
    longer[is_dead.repeat(lengths)] = paths.take(index[is_dead]).values
    starts = np.concatenate(([0], np.cumsum(lengths)))[routes.starts]
    return _without_loops(topology, Ragged(starts, longer))


def _without_loops(topology: Topology, routes: Ragged) -> Ragged:
    """Each route leaves a member as it does on its last visit, and stops when it first reaches its end."""
    start, end = topology.ends(routes.values)
    _, visit = np.unique(routes.owners * topology.size + start, return_inverse=True)
    last_visit = np.zeros(len(visit), np.int64)
    np.maximum.at(last_visit, visit, np.arange(len(visit)))
    is_kept = np.zeros(len(visit), bool)
    hop, destination = routes.starts[:-1], end[routes.starts[1:] - 1]
    while len(hop):
        hop = last_visit[visit[hop]]
        is_kept[hop] = True
        goes_on = end[hop] != destination
        hop, destination = hop[goes_on] + 1, destination[goes_on]
    return Ragged(np.concatenate(([0], np.cumsum(is_kept)))[routes.starts], routes.values[is_kept])


def _failed_links(topology: Topology) -> list[int]:
    """Those that have failed on every rail."""
    failed = [link for link in topology.named_links if link.failed and link.rail is None]
    return [way for link in failed for way in topology.between(link.a, link.b)]


class _Planner:
    """Takes the dead members in turn, and gives each the host whose bypasses meet the fewest others."""

    def __init__(self, topology: Topology) -> None:
        links = topology.links()
        start, end = topology.ends(links)
        order = np.argsort(start, kind="stable")
        self._first = np.searchsorted(start[order], np.arange(topology.size + 1))
        self._link, self._end = links[order], end[order]
        self._layout = topology.layout
        self._failed = set(_failed_links(topology))
        touched = topology.ends(np.array(sorted(self._failed), np.int64))[0].tolist()
        cut_off = (member for member in touched if self._failed.issuperset(self._links_of(member).values()))
        self.dead = {*topology.failed, *cut_off}
        self._uses: Counter[tuple[int, int]] = Counter()  # By the ends of a link: the bypasses over it.
        self._hosts: dict[int, int] = {}
        self._n_guests: Counter[int] = Counter()
        self._paths: dict[int, list[int]] = {}  # By dead link.
        self._neighbours: dict[int, list[int]] = {}
        self._islands: dict[int, frozenset[int]] = {}  # For some members, all that they can reach.

    def plan(self) -> Bypasses:
        dead = sorted(self.dead)
        for member in dead:
            self._find_host(member)
        stand_ins = self._stand_ins()
        for member in dead:
            for other, link in self._links_of(member).items():
                if link in self._paths:
                    continue
                self._paths[link], self._paths[self._links_of(other)[member]] = self._own_links(member, other)
                has_hosts = member in stand_ins and other in stand_ins
                if has_hosts and (
                    path := self._cheapest_path(stand_ins[member], {stand_ins[other]}, Counter())
                ):
                    self._replace(member, other, path)
        links = sorted(self._paths)
        lengths = np.array([len(self._paths[link]) for link in links], np.int64)
        values = np.array([hop for link in links for hop in self._paths[link]], np.int64)
        return Bypasses(self._hosts, np.array(dead), np.array(links), Ragged.from_lengths(lengths, values))

    def _find_host(self, member: int) -> None:
        live = [other for other in self._links_of(member) if other not in self.dead]
        options = {host: list(self._paths_to(host, set(live))) for host in live}
        if options:
            host = self._hosts[member] = min(options, key=lambda host: self._demerit(host, options[host]))
            self._n_guests[host] += 1
            for path in options[host]:
                self._replace(member, path[-1], path)

    def _demerit(self, host: int, paths: list[_Path]) -> tuple[int, ...]:
        uses = Counter(pair for path in paths for pair in _both_ways(path))
        shared = sum(count + self._uses[pair] - 1 for pair, count in uses.items())
        return -len(paths), self._n_guests[host], shared, sum(map(len, paths)), self._off_center(host)

    def _off_center(self, member: int) -> int:
        """Along the axis where that is least.

        The longest bypass carries the traffic along the axis from a dead member to its host. In either half
        of an all-reduce, a line has most to spare in its middle.
        """
        if self._layout is None:
            return 0
        positions = zip(self._layout.coordinates(np.array(member)), self._layout.sizes, strict=True)
        return min(abs(2 * int(position) + 1 - size) for position, size in positions if size > 1)

    def _stand_ins(self) -> dict[int, int]:
        """The hosts, and for a dead member with only dead neighbours, that of the nearest which has one."""
        stand_ins, queue = dict(self._hosts), list(self._hosts)
        for member in queue:
            for other in self._links_of(member):
                if other in self.dead and other not in stand_ins:
                    stand_ins[other] = stand_ins[member]
                    queue.append(other)
        return stand_ins

    def _paths_to(self, host: int, targets: set[int]) -> Iterator[_Path]:
        """From the host to each target that it can reach, the nearest first."""
        taken: Counter[tuple[int, int]] = Counter()
        while path := self._cheapest_path(host, targets, taken):
            taken.update(_both_ways(path))
            targets = targets - {path[-1]}
            yield path

    def _cheapest_path(self, start: int, targets: set[int], taken: Counter[tuple[int, int]]) -> _Path:
        """Dijkstra's search to the nearest target. The path is empty if there is none."""
        island: Container[int] = self._islands.get(start, targets)
        if not any(target in island for target in targets):
            return []
        before: dict[int, int] = {}
        queue = [(0, start, start)]
        while queue:
            cost, member, previous = heapq.heappop(queue)
            if member in before:
                continue
            before[member] = previous
            if member in targets:
                path = [member]
                while path[-1] != start:
                    path.append(before[path[-1]])
                return path[::-1]
            for other in self._live_neighbours(member):
                if other not in before:
                    uses = self._uses[member, other] + taken[member, other]
                    heapq.heappush(queue, (cost + 1 + _REUSE_HOPS * uses, other, member))
        self._islands |= dict.fromkeys(before, frozenset(before))
        return []

    def _replace(self, a: int, b: int, path: _Path) -> None:
        """The path leads from the host of `a` to `b`, or to its host."""
        self._uses.update(_both_ways(path))
        for (start, end), members in (((a, b), path), ((b, a), path[::-1])):
            links = [self._links_of(here)[there] for here, there in pairwise(members)]
            self._paths[self._links_of(start)[end]] = links

    def _own_links(self, a: int, b: int) -> tuple[list[int], list[int]]:
        return [self._links_of(a)[b]], [self._links_of(b)[a]]

    def _live_neighbours(self, member: int) -> list[int]:
        if member not in self._neighbours:
            self._neighbours[member] = [
                other
                for other, link in self._links_of(member).items()
                if other not in self.dead and link not in self._failed
            ]
        return self._neighbours[member]

    def _links_of(self, member: int) -> dict[int, int]:
        """By neighbour."""
        own = slice(self._first[member], self._first[member + 1])
        return dict(zip(self._end[own].tolist(), self._link[own].tolist(), strict=True))


def _both_ways(path: _Path) -> list[tuple[int, int]]:
    return [*pairwise(path), *pairwise(reversed(path))]
