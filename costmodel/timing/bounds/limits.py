"""The cuts and hop counts that limit a collective. They depend on the topology, not on its parameters."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from costmodel.inputs.expressions import Scope, evaluate_number
from costmodel.programs.collective import Call
from costmodel.timing.bounds.cuts import Cut, binding, narrowest
from costmodel.timing.bounds.divisions import cuts_of, divisions
from costmodel.timing.bounds.graph import LinkGraph, is_searched
from costmodel.timing.bounds.links import UsableLinks
from costmodel.timing.bounds.needs import pairs_of
from schedules.arrays import Floats, Ints

FASTEST = 1e20  # Stands for an infinite bandwidth in a search.


class Distance(NamedTuple):
    """The fewest links of each level between two ranks that must communicate."""

    hops: Ints
    ranks: tuple[int, int]


@dataclass(frozen=True)
class Limits:
    """Compared by `key`, so that `limits_of` can share the cached cuts among equal calls."""

    key: Hashable
    call: Call = field(compare=False)
    _searched: dict[bytes, list[Cut]] = field(default_factory=dict, compare=False)

    @cached_property
    def links(self) -> UsableLinks:
        return UsableLinks(self.call.machine, [self.call])

    @cached_property
    def plain_cuts(self) -> list[Cut]:
        """The cuts that need no graph search."""
        return binding(cut for each in divisions(self.links) for cut in cuts_of(self.call, self.links, each))

    @cached_property
    def widest_rank(self) -> Floats:
        """For each kind of link, the most that enters any one rank."""
        division = next(divisions(self.links))
        return division.widths[division.part_of[self.links.ranks]].max(axis=0)

    def cuts(self, directions: Floats) -> list[Cut]:
        """All that can bind while the kinds' bandwidths are any mix of the rows of `directions`."""
        if self._graph is None or not self.plain_cuts:
            return self.plain_cuts
        if self.call.requests[0].collective in ("all_to_all", "send_recv"):
            return self._sparse_cuts
        if (key := (directions / directions.max()).astype(np.float32).tobytes()) not in self._searched:
            self._searched[key] = self._graph.tightest(self.plain_cuts, directions)
        return self._searched[key]

    @cached_property
    def distances(self) -> list[Distance]:
        """A route has the fewest hops of each level, so that relaying cannot beat it."""
        links, distances = self.links, []
        for request, groups in self.call.groups.items():
            src, dst, _ = pairs_of(request)
            src, dst = groups[0, src[src != dst]], groups[0, dst[src != dst]]
            hops = np.zeros((len(src), len(links.machine.levels)), np.int64)
            for level in filter(links.must_cross, links.levels):
                fabric = links.network.fabrics[level]
                a, b = fabric.position(src), fabric.position(dst)
                hops[a != b, level] = fabric.topology.lengths(a[a != b], b[a != b])
            for at in narrowest(hops.max(initial=0) + 1.0 - hops):
                distances.append(Distance(hops[at], (min(src[at], dst[at]), max(src[at], dst[at]))))
        return distances

    @cached_property
    def _graph(self) -> LinkGraph | None:
        return LinkGraph(self.call, self.links) if is_searched(self.call, self.links) else None

    @cached_property
    def _sparse_cuts(self) -> list[Cut]:
        """Searched at the machine's default bandwidths, so that every point of a sweep uses the same cuts."""
        assert self._graph is not None
        machine = self.call.machine
        scope = Scope(machine.definitions, machine.counts)
        rates = [
            evaluate_number(kind.bandwidth, scope)
            if set(kind.bandwidth.names) <= set(machine.definitions)
            else 0
            for kind in self.links.kinds
        ]
        return binding([*self.plain_cuts, *self._graph.sparse(np.clip(rates, 0, FASTEST))])


def limits_of(call: Call) -> Limits:
    machine = call.machine
    return _shared(Limits((machine.levels, tuple(machine.definitions.items()), call.key), call))


@lru_cache(maxsize=16)
def _shared(limits: Limits) -> Limits:
    return limits
