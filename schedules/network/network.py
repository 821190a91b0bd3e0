"""Levels of topologies, nested, with every one-way link of the machine numbered."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from schedules.arrays import Floats, Ints, Ragged
from schedules.errors import NotApplicable
from schedules.network.topologies import Switch, Topology, check_hops


class Links(NamedTuple):
    """What kind each of some links is. One carries `width` x `Machine.link_bandwidth(level, entry, tier)`."""

    level: Ints
    entry: Ints  # The link's place in its level's named links, or -1.
    tier: Ints  # 0 for a plain link, and k for one that the level's k-th oversubscription thins.
    width: Floats  # How many links it pools before any oversubscription, rails included.


@dataclass(frozen=True)
class Network:
    """A name, a topology and a number of rails for each level, innermost first."""

    names: tuple[str, ...]
    topologies: tuple[Topology, ...]
    rails: tuple[int, ...]

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """The ranks in one member of each level, and last in the whole machine."""
        return tuple(accumulate((t.size for t in self.topologies), lambda a, b: a * b, initial=1))

    @property
    def n_ranks(self) -> int:
        return self.strides[-1]

    def n_links(self, level: int) -> int:
        """The two-way links of a level in the whole machine, on all its rails."""
        return self._copies(level) * self.topologies[level].n_links

    def position(self, ranks: Ints, level: int) -> Ints:
        """Which member of its copy of `level` each rank is in."""
        return ranks // self.strides[level] % self.topologies[level].size

    def routes(self, src: Ints, dst: Ints) -> Ragged:
        """The links from each of `src` to each of `dst`, in the order crossed."""
        here, dst = np.array(src, np.int64), np.asarray(dst, np.int64)
        owners, links = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for level, topology in enumerate(self.topologies):
            start, end = self.position(here, level), self.position(dst, level)
            moving = np.flatnonzero(start != end)
            first = self._first_link(here[moving], level)
            for route, local in topology.hops(start[moving], end[moving]) if len(moving) else ():
                owners.append(moving[route])
                links.append(first[route] + local)
                check_hops(sum(map(len, links)))
            here += (end - start) * self.strides[level]
        owner = np.concatenate(owners)
        order = np.argsort(owner, kind="stable")
        return Ragged.from_lengths(np.bincount(owner, minlength=len(here)), np.concatenate(links)[order])

    def switch_of(self, ranks: Ints) -> int:
        """The level whose switch, or fat tree, joins these ranks. Raises `NotApplicable` if none does."""
        ranks = np.asarray(ranks, np.int64)
        varying = [k for k in range(len(self.names)) if np.ptp(self.position(ranks, k))]
        if len(varying) != 1 or not isinstance(self.topologies[varying[0]], Switch):
            raise NotApplicable("in_network needs the whole group on one switch, or one rail of a fat tree")
        return varying[0]

    def ports(self, ranks: Ints) -> Ints:
        """The links that an in-network step holds, once each: those that go up, and then those that go down.

        Each half starts with the members' own links. The step waits for the slowest link of each tier, twice.
        """
        ranks = np.asarray(ranks, np.int64)
        level = self.switch_of(ranks)
        topology = self.topologies[level]
        assert isinstance(topology, Switch)
        up = self._first_link(ranks[:1], level) + topology.links_up(self.position(ranks, level))
        return np.concatenate((up, up + 1))

    def classify(self, links: Ints) -> Links:
        levels = np.searchsorted(self._offsets, links, side="right") - 1
        entry, tier, width = np.full(len(links), -1), np.zeros(len(links), np.int64), np.ones(len(links))
        for level, topology in enumerate(self.topologies):
            chosen = np.flatnonzero(levels == level)
            if not len(chosen):
                continue
            local = (links[chosen] - self._offsets[level]) % topology.n_numbers
            tier[chosen], width[chosen] = topology.pooling(local)
            if topology.named_links:
                named = np.array([topology.between(*pair) for pair in topology.named_links]).ravel()
                order = np.argsort(named)
                nearest = order[np.searchsorted(named[order], local).clip(max=len(named) - 1)]
                entry[chosen] = np.where(named[nearest] == local, nearest // 2, -1)
        return Links(levels, entry, tier, width)

    def describe(self, link: int) -> str:
        """A link's name, such as `cube 5 -> 6 (sip 2, rail 0)`."""
        level = int(np.searchsorted(self._offsets, link, side="right")) - 1
        copy, local = divmod(int(link) - self._offsets[level], self.topologies[level].n_numbers)
        outer, rail = divmod(copy, self.rails[level])
        places = [f"{self.names[level + 1]} {outer}"] if level + 1 < len(self.names) else []
        places += [f"rail {rail}"] if self.rails[level] > 1 else []
        suffix = f" ({', '.join(places)})" if places else ""
        return f"{self.names[level]} {self.topologies[level].describe(local)}{suffix}"

    def _copies(self, level: int) -> int:
        return math.prod(t.size for t in self.topologies[level + 1 :]) * self.rails[level]

    @cached_property
    def _offsets(self) -> tuple[int, ...]:
        sizes = (self._copies(k) * topology.n_numbers for k, topology in enumerate(self.topologies))
        return tuple(accumulate(sizes, initial=0))

    def _first_link(self, ranks: Ints, level: int) -> Ints:
        """The number of the first link in the copy of `level` that each rank uses."""
        inner, rails = self.strides[level], self.rails[level]
        copy = ranks // self.strides[level + 1] * rails + ranks % inner * rails // inner
        return self._offsets[level] + copy * self.topologies[level].n_numbers
