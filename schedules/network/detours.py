"""Detours round failed links: the shortest paths that remain, spread over those that are equally short."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from schedules.arrays import Flags, Floats, Ints, Ragged, indices_by_key
from schedules.errors import TooLarge
from schedules.limits import MAX_DETOUR_WORK
from schedules.network.bypasses import bypasses_of, spliced
from schedules.network.fabric import Fabric
from schedules.network.topology import NamedLink
from schedules.network.wiring import FREE, Wiring, wiring_of

# The costs of edges in the search. A link costs far more for each level out, so detours stay inside if they
# can. All are whole numbers, so that sums of them compare exactly.
_FREE_COST, _LINK_COST, _LEVEL_FACTOR = 1.0, 4.0, 8.0


def bypass_dead_members(routes: Ragged, fabric: Fabric) -> Ragged:
    """The routes, led round the level's dead members on their own rails, where the level has a path."""
    topology = fabric.topology
    if (bypasses := bypasses_of(topology)) is None:
        return routes
    route, links = routes.owners, routes.values
    level_hops = np.flatnonzero((links >= fabric.offset) & (links < fabric.offset + fabric.n_numbers))
    local = fabric.split(links[level_hops])[2]
    legs = Ragged.from_lengths(np.bincount(route[level_hops], minlength=len(routes.lengths)), local)
    broken = np.unique(route[level_hops[np.isin(local, bypasses.links)]])
    src, dst = (
        topology.ends(local[legs.starts[broken]])[0],
        topology.ends(local[legs.starts[broken + 1] - 1])[1],
    )
    broken = broken[~np.isin(src, bypasses.dead) & ~np.isin(dst, bypasses.dead)]
    if not len(broken):
        return routes
    return _with_paths(routes, fabric, level_hops, broken, spliced(topology, bypasses, legs.take(broken)))


def detour_within_rails(routes: Ragged, fabric: Fabric) -> Ragged:
    """The routes, led round the level's links that have failed on every rail, where the level has a path.

    No other rail would be better, so each route stays on its own.
    """
    topology = fabric.topology
    on_one_rail = [link for link in topology.named_links if link.rail is not None]
    on_all_rails = [link for link in topology.named_links if link.rail is None]
    failed = [topology.between(link.a, link.b) for link in on_all_rails if link.failed]
    if not failed:
        return routes
    route, links = routes.owners, routes.values
    level_hops = np.flatnonzero((links >= fabric.offset) & (links < fabric.offset + fabric.n_numbers))
    _, plane, local = fabric.split(links[level_hops])
    broken = np.unique(route[level_hops[np.isin(local, failed)]])
    if not len(broken):
        return routes

    # Search one copy of the topology, between the members where each broken route enters and leaves it.
    first = np.searchsorted(route[level_hops], broken, "left")
    last = np.searchsorted(route[level_hops], broken, "right") - 1
    src, dst = topology.ends(local[first])[0], topology.ends(local[last])[1]
    # A graph has only the links that it names, so those named for one rail must stay.
    named = (*(NamedLink(link.a, link.b) for link in on_one_rail), *on_all_rails)
    one_copy = Fabric(replace(topology, named_links=named), rails=1, inner=1, outer=1, offset=0)
    wiring = wiring_of([one_copy], topology.size)
    paths = detours(wiring, src, dst, np.ones(len(src), bool), src + dst + plane[first])
    return _with_paths(routes, fabric, level_hops, broken, paths)


def _with_paths(routes: Ragged, fabric: Fabric, level_hops: Ints, broken: Ints, paths: Ragged) -> Ragged:
    """Put each path that is not empty in place of a broken route's hops on the level, on the same rail."""
    route, links = routes.owners, routes.values
    entry = level_hops[np.searchsorted(route[level_hops], broken)][paths.owners]
    outer, plane, _ = fabric.split(links[entry])
    replaced = level_hops[np.isin(route[level_hops], broken[paths.lengths > 0])]
    kept = np.delete(np.arange(len(links)), replaced)
    old_hop = np.concatenate((kept, entry))
    links = np.concatenate((links[kept], fabric.number(outer, plane, paths.values)))
    lengths = np.bincount(route[old_hop], minlength=len(routes.lengths))
    return Ragged.from_lengths(lengths, links[np.argsort(old_hop, kind="stable")])


def detours(wiring: Wiring, src: Ints, dst: Ints, from_src: Flags, choice: Ints) -> Ragged:
    """The links of a shortest path from each of `src` to each of `dst`; none where there is no path.

    Dijkstra's search starts at the source where `from_src`, and else at the destination. It is shared by all
    the pairs with that end. `choice` is any number for each pair, which picks among equally short paths.
    """
    root, other_end = np.where(from_src, src, dst), np.where(from_src, dst, src)
    searches = indices_by_key(root * 2 + from_src)
    if len(searches) * len(wiring.link) > MAX_DETOUR_WORK:
        raise TooLarge(
            f"routes from {len(searches):,} ranks must go round failed links, which is too many on a machine "
            "of this size. Use an algorithm that talks to neighbours, such as hierarchical."
        )
    cost = np.where(wiring.link == FREE, _FREE_COST, _LINK_COST * _LEVEL_FACTOR**wiring.level)
    forward = _Edges(wiring.n_nodes, wiring.start, wiring.end, cost, wiring.link)
    backward = _Edges(wiring.n_nodes, wiring.end, wiring.start, cost, wiring.link)

    hops = [np.zeros((3, 0), np.int64)]  # The rows are each hop's pair, its order in the path, and its link.
    for pairs in searches:
        edges, direction = (backward, -1) if from_src[pairs[0]] else (forward, 1)
        walk = edges.walk_to(int(root[pairs[0]]), other_end[pairs], choice[pairs])
        for step, (walkers, links) in enumerate(walk):
            is_link = links != FREE
            hops.append(np.array((pairs[walkers], np.full(len(links), direction * step), links))[:, is_link])
    pair, order, link = np.concatenate(hops, axis=1)
    return Ragged.from_lengths(np.bincount(pair, minlength=len(src)), link[np.lexsort((order, pair))])


class _Edges:
    """Edges that lead from `here` to `there`, sorted by `here`."""

    def __init__(self, n_nodes: int, here: Ints, there: Ints, cost: Floats, link: Ints) -> None:
        from scipy.sparse import csr_matrix

        order = np.argsort(here, kind="stable")
        self.n_nodes, self.here, self.there = n_nodes, here[order], there[order]
        self.cost, self.link = cost[order], link[order]
        self._reversed = csr_matrix((cost, (there, here)), shape=(n_nodes, n_nodes))

    def walk_to(self, root: int, starts: Ints, choice: Ints) -> Iterator[tuple[Ints, Ints]]:
        """For each step of shortest paths from `starts` to `root`: those still on their way, and their links.

        A path takes each turning by the next digit of its `choice`.
        """
        from scipy.sparse import csgraph

        distance = csgraph.dijkstra(self._reversed, indices=root)
        closer = np.flatnonzero(distance[self.here] == distance[self.there] + self.cost)
        first = np.searchsorted(self.here[closer], np.arange(self.n_nodes + 1))
        walkers, node = np.arange(len(starts)), starts
        while (going := (node != root) & np.isfinite(distance[node])).any():
            walkers, node = walkers[going], node[going]
            choice, option = np.divmod(choice[going], first[node + 1] - first[node])
            edge = closer[first[node] + option]
            yield walkers, self.link[edge]
            node = self.there[edge]
