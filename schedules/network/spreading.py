"""Choosing among a graph's shortest paths, so that traffic between all pairs loads the links evenly.

The routes to one destination make a tree, as a switch's forwarding table does. Two simple rules are
tried, and the second is improved by moving routes off busy links. The best table is kept.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from schedules.arrays import Floats, Ints

_BATCHES = 48  # Destinations are rerouted in so many turns.
_PASSES = 16
_WORK = 2**24  # Members times links, times passes. A larger graph gets fewer passes, or none.
_MOVING = 0.25  # The share of members that may change their way in one pass.
_STEEPNESS = 6  # A link costs its load to this power, so that the busiest ones count most.


def parts_of(size: int, start: Ints, end: Ints) -> Ints:
    """The connected part that each member is in."""
    from scipy.sparse import csgraph

    return csgraph.connected_components(_adjacency(size, start, end))[1]


def hop_counts(size: int, start: Ints, end: Ints) -> Ints:
    from scipy.sparse import csgraph

    return csgraph.shortest_path(_adjacency(size, start, end), unweighted=True).astype(np.int16)


def next_links(hops: Ints, start: Ints, end: Ints) -> Ints:
    """By destination and member: the place in `start` and `end` of the link to take."""
    size, n_links = len(hops), len(start)
    order = np.lexsort((end, np.abs(end - start), start))
    table, best = np.zeros((2, size, size), np.int32)
    batches = [np.arange(first, size, _BATCHES) for first in range(min(size, _BATCHES))]
    loads, least = np.zeros((len(batches), n_links)), np.inf
    for turn in range(2 + min(_PASSES, _WORK // (size * n_links))):
        for batch, targets in enumerate(batches):
            ways = _Descents(hops[targets], start[order], end[order])
            if turn == 0:  # To the nearest number: axis by axis, if members are numbered along axes.
                taken: Ints = ways.first
            elif turn == 1:  # Each way in turn.
                target, member = np.divmod(ways.here[ways.first], size)
                taken = ways.first + (targets[target] + member) % np.diff(ways.first, append=len(ways.here))
            else:
                taken = ways.improved(table[targets].ravel(), loads.sum(axis=0), turn * size + batch)
            table[targets], loads[batch] = ways.follow(taken)
        if (busiest := loads.sum(axis=0).max()) < least:
            best, least = table.copy(), busiest
    return order.astype(np.int32)[best]


class _Descents:
    """Every link that leads closer to one of some destinations, those from the nearest members first.

    `here` and `there` number a destination and a member together. A member's ways start at `first`.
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

    def follow(self, taken: Ints) -> tuple[Ints, Floats]:
        """The table that takes these ways, one for each member, and the routes that it puts on each link."""
        table, passing = np.zeros(self.shape, np.int32), np.ones(self.shape).ravel()
        here, there, link = self.here[taken], self.there[taken], self.link[taken]
        for low, high in reversed(self.layers):
            np.add.at(passing, there[low:high], passing[here[low:high]])
        table.flat[here] = link
        return table, np.bincount(link, passing[here], self.n_links)  # type: ignore[return-value]

    def improved(self, table: Ints, loads: Floats, seed: int) -> Ints:
        """Some members change to their cheapest way. If all did, they would all crowd onto the same links."""
        is_taken = table[self.here] == self.link
        cost = ((loads[self.link] + ~is_taken) / loads.max()) ** _STEEPNESS
        stays = np.random.RandomState(seed).random(len(table)) > _MOVING
        cost[stays[self.here] & ~is_taken] = np.inf
        onward, bounds = np.zeros(len(table)), np.append(self.first, len(cost))
        for low, high in self.layers:
            ways, first = slice(bounds[low], bounds[high]), self.first[low:high]
            cost[ways] += onward[self.there[ways]]
            onward[self.here[first]] = np.minimum.reduceat(cost[ways], first - first[0])
        cheapest = np.flatnonzero(cost == onward[self.here])
        return cheapest[np.diff(self.here[cheapest], prepend=-1) != 0]


def _adjacency(size: int, start: Ints, end: Ints) -> Any:
    from scipy.sparse import csr_matrix

    return csr_matrix((np.ones(len(start)), (start, end)), shape=(size, size))
