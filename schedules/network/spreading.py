"""Choosing among a graph's shortest paths, so that traffic between all pairs loads the links evenly.

The routes to one destination make a tree, as a switch's forwarding table does. Two simple rules are
tried, and the second is improved by moving routes off busy links. The best table is kept.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from schedules.arrays import Floats, Ints

_BATCHES = 48  # Destinations are rerouted in so many batches, and the loads updated after each.
_PASSES = 16  # Of rerouting, at most.
_WORK = 2**24  # Members times links, times passes. A larger graph gets fewer passes, or none.
_MOVING = 0.25  # The share of members that may change their next hop in one pass.
_STEEPNESS = 6  # A link costs its load to this power, so that the busiest ones count most.


def parts_of(size: int, start: Ints, end: Ints) -> Ints:
    """The connected part that each member is in."""
    from scipy.sparse import csgraph

    return csgraph.connected_components(_adjacency(size, start, end))[1]


def hop_counts(size: int, start: Ints, end: Ints) -> Ints:
    from scipy.sparse import csgraph

    return csgraph.shortest_path(_adjacency(size, start, end), unweighted=True).astype(np.int16)


def next_links(hops: Ints, start: Ints, end: Ints) -> Ints:
    """The forwarding tables: by destination and member, the index in `start` and `end` of the link to take.

    `hops` is as `hop_counts` gives it.
    """
    size, n_links = len(hops), len(start)
    order = np.lexsort((end, np.abs(end - start), start))
    table, best = np.zeros((2, size, size), np.int32)
    batches = [np.arange(first, size, _BATCHES) for first in range(min(size, _BATCHES))]
    loads, best_load = np.zeros((len(batches), n_links)), np.inf
    for attempt in range(2 + min(_PASSES, _WORK // (size * n_links))):
        for batch, targets in enumerate(batches):
            options = _NextHops(hops[targets], start[order], end[order])
            if attempt == 0:  # To the nearest number: dimension order, if members are numbered along axes.
                taken: Ints = options.first
            elif attempt == 1:
                taken = options.round_robin(targets)
            else:
                taken = options.improved(table[targets].ravel(), loads.sum(axis=0), attempt * size + batch)
            table[targets], loads[batch] = options.follow(taken)
        if (busiest := loads.sum(axis=0).max()) < best_load:
            best, best_load = table.copy(), busiest
    return order.astype(np.int32)[best]


class _NextHops:
    """Every link that leads closer to one of some destinations, sorted by distance from the destination.

    `here` and `there` number a destination and a member together. A member's options start at `first`, and
    each of `layers` is the range in `first` of the members at one distance.
    """

    def __init__(self, hops: Ints, start: Ints, end: Ints) -> None:
        self.shape, self.n_links = hops.shape, len(start)
        target, link = np.nonzero(hops[:, start] > hops[:, end])
        away = hops[target, start[link]]
        order = np.argsort(away, kind="stable")
        target, self.link = target[order] * hops.shape[1], link[order]
        self.here, self.there = target + start[self.link], target + end[self.link]
        self.first = np.flatnonzero(np.diff(self.here, prepend=-1))
        self.layers = list(pairwise(np.cumsum(np.bincount(away[order[self.first]])).tolist()))

    def round_robin(self, targets: Ints) -> Ints:
        """Each member takes its options in turn, from one destination to the next."""
        target, member = np.divmod(self.here[self.first], self.shape[1])
        n_options = np.diff(self.first, append=len(self.here))
        return self.first + (targets[target] + member) % n_options

    def follow(self, taken: Ints) -> tuple[Ints, Floats]:
        """The table that takes these options, one for each member, and how many routes cross each link."""
        table, passing = np.zeros(self.shape, np.int32), np.ones(self.shape).ravel()
        here, there, link = self.here[taken], self.there[taken], self.link[taken]
        for low, high in reversed(self.layers):
            np.add.at(passing, there[low:high], passing[here[low:high]])
        table.flat[here] = link
        return table, np.bincount(link, passing[here], self.n_links)  # type: ignore[return-value]

    def improved(self, table: Ints, loads: Floats, seed: int) -> Ints:
        """Some members change to their cheapest path. If all did, they would crowd onto the same links."""
        is_taken = table[self.here] == self.link
        cost = ((loads[self.link] + ~is_taken) / loads.max()) ** _STEEPNESS
        stays = np.random.RandomState(seed).random(len(table)) > _MOVING
        cost[stays[self.here] & ~is_taken] = np.inf
        onward, bounds = np.zeros(len(table)), np.append(self.first, len(cost))
        for low, high in self.layers:
            options, first = slice(bounds[low], bounds[high]), self.first[low:high]
            cost[options] += onward[self.there[options]]
            onward[self.here[first]] = np.minimum.reduceat(cost[options], first - first[0])
        cheapest = np.flatnonzero(cost == onward[self.here])
        return cheapest[np.diff(self.here[cheapest], prepend=-1) != 0]


def _adjacency(size: int, start: Ints, end: Ints) -> Any:
    from scipy.sparse import csr_matrix

    return csr_matrix((np.ones(len(start)), (start, end)), shape=(size, size))
