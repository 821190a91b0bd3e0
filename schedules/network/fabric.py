"""One level's network in the whole machine: every copy of its topology, on every rail."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from schedules.arrays import Floats, Ints
from schedules.network.switched import Switch
from schedules.network.topology import Hops, Topology


@dataclass(frozen=True)
class Fabric:
    """A member holds `inner` ranks, and the level has `outer` copies. Its links are numbered from `offset`.

    The rails that one rank spreads its messages over are pooled into a plane. With no more rails than inner
    ranks, a plane is a rail.
    """

    topology: Topology
    rails: int
    inner: int
    outer: int
    offset: int

    @property
    def planes(self) -> int:
        return min(self.rails, self.inner)

    @property
    def n_numbers(self) -> int:
        return self.outer * self.planes * self.topology.n_numbers

    @property
    def joins_rails(self) -> bool:
        """Whether a message can change planes inside this level."""
        return isinstance(self.topology, Switch) and self.topology.shared_spine

    def position(self, ranks: Ints) -> Ints:
        return ranks // self.inner % self.topology.size

    def plane(self, ranks: Ints) -> Ints:
        return ranks % self.inner * self.planes // self.inner

    def first_rank(self, outer: Ints, plane: Ints, member: Ints) -> Ints:
        """The first of the ranks that use a member's links on a plane."""
        return (outer * self.topology.size + member) * self.inner - (-plane * self.inner // self.planes)

    def number(self, outer: Ints, plane: Ints, local: Ints) -> Ints:
        """The machine's numbers for a topology's links. What planes have in common counts as plane 0's."""
        if self.joins_rails:
            plane = np.where(self.is_common(local // 2), 0, plane)
        return self.offset + (outer * self.planes + plane) * self.topology.n_numbers + local

    def split(self, links: Ints) -> tuple[Ints, Ints, Ints]:
        """The reverse of `number`."""
        copy, local = np.divmod(links - self.offset, max(self.topology.n_numbers, 1))
        return (*np.divmod(copy, self.planes), local)

    def is_common(self, ends: Ints) -> np.ndarray:
        topology = self.topology
        return topology.is_common(ends) if isinstance(topology, Switch) else np.zeros(len(ends), bool)

    def links(self) -> Ints:
        local = self.topology.links()
        copy, local = (
            np.arange(self.outer * self.planes).repeat(len(local)),
            np.tile(local, self.outer * self.planes),
        )
        own = (copy % self.planes == 0) | ~self.is_common(local // 2)
        return self.offset + (copy * self.topology.n_numbers + local)[own]

    @property
    def n_links(self) -> int:
        """The two-way links in the whole machine. A pooled link is one."""
        common = int(self.is_common(np.arange(self.topology.n_links)).sum()) if self.joins_rails else 0
        return self.outer * (self.planes * (self.topology.n_links - common) + common)

    def lengths(self, src: Ints, dst: Ints) -> Ints:
        """For pairs of ranks in different members of one copy, and on one plane unless it `joins_rails`."""
        return self.topology.lengths(self.position(src), self.position(dst), *self._across(src, dst))

    def hops(self, src: Ints, dst: Ints) -> Iterator[Hops]:
        outer, leaving = src // (self.inner * self.topology.size), self.plane(src)
        arriving = self.plane(dst) if self.joins_rails else leaving
        first = self.offset + (outer * self.planes + leaving) * self.topology.n_numbers
        for route, place, local in self.topology.hops(
            self.position(src), self.position(dst), *self._across(src, dst)
        ):
            if self.joins_rails:
                plane = np.where(local % 2, arriving[route], leaving[route])
                yield Hops(route, place, self.number(outer[route], plane, local))
            else:
                yield Hops(route, place, first[route] + local)

    def classify(self, links: Ints) -> tuple[Ints, Ints, Floats]:
        """Each link's entry, tier and width. A link that has failed has no width."""
        _, plane, local = self.split(links)
        tier, width = self.topology.pooling(local)
        rails = np.where(self.is_common(local // 2), self.rails, self.rails / self.planes)
        entry = np.full(len(links), -1)
        if self.topology.named_links:
            keys, entries, working = self._named
            for wanted in (local, (plane + 1) * self.topology.n_numbers + local):
                nearest = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
                found = keys[nearest] == wanted
                entry[found], rails[found] = entries[nearest[found]], working[nearest[found]]
        return entry, tier, width * rails

    def rail_names(self, plane: int) -> str:
        first, last = plane * self.rails // self.planes, ((plane + 1) * self.rails - 1) // self.planes
        return f"rail {first}" if first == last else f"rails {first} to {last}"

    def _across(self, src: Ints, dst: Ints) -> tuple[np.ndarray, ...]:
        return (self.plane(src) != self.plane(dst),) if self.joins_rails else ()

    @cached_property
    def _named(self) -> tuple[Ints, Ints, Floats]:
        """Sorted keys of named links, on all planes and then on single ones; their entries; their rails."""
        topology, planes, rails = self.topology, self.planes, self.rails
        found: dict[int, tuple[int, int]] = {}  # Rails are counted in parts: `planes` to a rail.
        for entry, link in sorted(enumerate(topology.named_links), key=lambda pair: pair[1].rail is not None):
            for local in topology.between(link.a, link.b):
                if link.rail is None:
                    found[local] = entry, 0 if link.failed else rails
                    continue
                low, high = link.rail * planes, (link.rail + 1) * planes
                for plane in range(low // rails, (high - 1) // rails + 1):
                    key = (plane + 1) * topology.n_numbers + local
                    before, parts = found.get(key, found.get(local, (-1, rails)))
                    own = min(high, (plane + 1) * rails) - max(low, plane * rails)
                    found[key] = (before, max(parts - own, 0)) if link.failed else (entry, parts)
        keys = sorted(found)
        entries, working = np.array([found[key] for key in keys]).T
        return np.array(keys), entries, working / planes
