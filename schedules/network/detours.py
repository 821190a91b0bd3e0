"""Ways round failed links: the shortest that remain, spread over those that are equally short."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from schedules.arrays import Ints, Ragged
from schedules.errors import TooLarge
from schedules.limits import MAX_DETOUR_WORK
from schedules.network.fabric import Fabric
from schedules.network.topology import NamedLink
from schedules.network.wiring import FREE, Wiring, wiring_of

_OUTWARD = 8.0  # A link of the next level out counts for this many, so detours stay inside where they can.


def on_own_rails(routes: Ragged, fabric: Fabric) -> Ragged:
    """The routes, led round the level's links that have failed on every rail, where the level has a way.

    No other rail would be better, and so each keeps its own load.
    """
    on_one = [link for link in fabric.topology.named_links if link.rail is not None]
    on_all = [link for link in fabric.topology.named_links if link.rail is None]
    failed = [fabric.topology.between(link.a, link.b) for link in on_all if link.failed]
    if not failed:
        return routes
    owners, links = routes.owners, routes.values
    inside = np.flatnonzero((links >= fabric.offset) & (links < fabric.offset + fabric.n_numbers))
    outer, plane, local = fabric.split(links[inside])
    broken = np.unique(owners[inside[np.isin(local, failed)]])
    if not len(broken):
        return routes
    first, after = (np.searchsorted(owners[inside], broken, side) for side in ("left", "right"))
    src, dst = fabric.topology.ends(local[first])[0], fabric.topology.ends(local[after - 1])[1]
    named = (*(NamedLink(link.a, link.b) for link in on_one), *on_all)  # A graph has only those it names.
    alone = Fabric(replace(fabric.topology, named_links=named), 1, 1, 1, 0)
    wiring = wiring_of([alone], fabric.topology.size)
    ways = detours(wiring, src, dst, np.ones(len(src), bool), src + dst + plane[first])
    entered = first[ways.owners]
    kept = np.delete(np.arange(len(links)), inside[np.isin(owners[inside], broken[ways.lengths > 0])])
    places = np.concatenate((kept, inside[entered]))
    links = np.concatenate((links[kept], fabric.number(outer[entered], plane[entered], ways.values)))
    return Ragged.from_lengths(
        np.bincount(owners[places], minlength=len(routes.lengths)), links[np.argsort(places, kind="stable")]
    )


def detours(wiring: Wiring, src: Ints, dst: Ints, from_src: np.ndarray, choice: Ints) -> Ragged:
    """The links from each of `src` to each of `dst`; none where there is no way.

    The search starts at the source where `from_src`, and else at the destination. It is shared by all the
    pairs with that end. `choice` is any number, which picks among equal ways.
    """
    from scipy.sparse import csgraph, csr_matrix

    searches, search = np.unique(np.where(from_src, src, dst) * 2 + from_src, return_inverse=True)
    if len(searches) * len(wiring.link) > MAX_DETOUR_WORK:
        raise TooLarge(
            f"routes from {len(searches):,} ranks must go round failed links, which is too many on a machine "
            "of this size. Use an algorithm that talks to neighbours, such as hierarchical."
        )
    cost = np.where(wiring.link == FREE, 1.0, 4 * _OUTWARD**wiring.level)
    sides = []  # A walk goes from `here` to `there`, towards the end where the search started.
    for here, there in ((wiring.start, wiring.end), (wiring.end, wiring.start)):
        order = np.argsort(here, kind="stable")
        graph = csr_matrix((cost, (there, here)), shape=(wiring.n_nodes,) * 2)
        sides.append((graph, here[order], there[order], cost[order], wiring.link[order]))

    found = [np.zeros((3, 0), np.int64)]  # Rows of pairs, places and links.
    by_search = np.split(np.argsort(search, kind="stable"), np.cumsum(np.bincount(search))[:-1])
    for key, pairs in zip(searches.tolist(), by_search, strict=True):
        root, backward = divmod(key, 2)
        graph, here, there, costs, links = sides[backward]
        distance = csgraph.dijkstra(graph, indices=root)
        closer = np.flatnonzero(distance[here] == distance[there] + costs)
        first = np.searchsorted(here[closer], np.arange(wiring.n_nodes + 1))
        at, left, place = (dst if backward else src)[pairs], choice[pairs], 0
        while (going := (at != root) & np.isfinite(distance[at])).any():
            pairs, at, place = pairs[going], at[going], place + (-1 if backward else 1)
            left, option = np.divmod(left[going], first[at + 1] - first[at])
            edge = closer[first[at] + option]
            found.append(np.array((pairs, np.full(len(pairs), place), links[edge]))[:, links[edge] != FREE])
            at = there[edge]
    pair, places, crossed = np.concatenate(found, axis=1)
    return Ragged.from_lengths(np.bincount(pair, minlength=len(src)), crossed[np.lexsort((places, pair))])
