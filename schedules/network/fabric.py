"""One level's network in the whole machine: every copy of its topology, on every rail."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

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

    def port(self, ranks: Ints) -> Ints:
        """A number that is equal for ranks that enter the level by the same links."""
        return ranks // self.inner * self.planes + self.plane(ranks)

    def first_rank(self, outer: Ints, plane: Ints, member: Ints) -> Ints:
        """The first of the ranks that use a member's links on a plane."""
        return (outer * self.topology.size + member) * self.inner - (-plane * self.inner // self.planes)

    def number(self, outer: Ints, plane: Ints, local: Ints) -> Ints:
        """The machine's numbers for a topology's `local` links. A shared spine's count as plane 0's."""
        if self.joins_rails:
            plane = np.where(self.is_common(local // 2), 0, plane)
        return self.offset + (outer * self.planes + plane) * self.topology.n_numbers + local

    def split(self, links: Ints) -> tuple[Ints, Ints, Ints]:
        """The reverse of `number`."""
        copy, local = np.divmod(links - self.offset, max(self.topology.n_numbers, 1))
        return (*np.divmod(copy, self.planes), local)

    def is_common(self, ends: Ints) -> np.ndarray:
        """Which of the topology's nodes belong to a spine that all the rails share."""
        topology = self.topology
        return topology.is_common(ends) if isinstance(topology, Switch) else np.zeros(len(ends), bool)

    def links(self) -> Ints:
        """The machine's numbers for all of the level's links."""
        in_one_copy, n_copies = self.topology.links(), self.outer * self.planes
        copy, local = np.arange(n_copies).repeat(len(in_one_copy)), np.tile(in_one_copy, n_copies)
        exists = (copy % self.planes == 0) | ~self.is_common(local // 2)
        return self.offset + (copy * self.topology.n_numbers + local)[exists]

    @property
    def n_links(self) -> int:
        """The two-way links in the whole machine. A pooled link is one."""
        common = int(self.is_common(np.arange(self.topology.n_links)).sum()) if self.joins_rails else 0
        return self.outer * (self.planes * (self.topology.n_links - common) + common)

    def lengths(self, src: Ints, dst: Ints) -> Ints:
        """For pairs of ranks in different members of one copy, and on one plane unless it `joins_rails`."""
        return self.topology.lengths(self.position(src), self.position(dst), *self._across(src, dst))

    def hops(self, src: Ints, dst: Ints) -> Iterator[Hops]:
        """`Topology.hops` for such pairs, with the machine's link numbers."""
        outer, src_plane = src // (self.inner * self.topology.size), self.plane(src)
        local_hops = self.topology.hops(self.position(src), self.position(dst), *self._across(src, dst))
        if self.joins_rails:
            dst_plane = self.plane(dst)
            for route, hop, local in local_hops:
                plane = np.where(local % 2, dst_plane[route], src_plane[route])  # Odd links lead down.
                yield Hops(route, hop, self.number(outer[route], plane, local))
        else:
            first_link = self.offset + (outer * self.planes + src_plane) * self.topology.n_numbers
            for route, hop, local in local_hops:
                yield Hops(route, hop, first_link[route] + local)

    def classify(self, links: Ints) -> tuple[Ints, Ints, Floats]:
        """Each link's entry, tier and width. A link that has failed has no width."""
        _, plane, local = self.split(links)
        tier, width = self.topology.pooling(local)
        rails = np.where(self.is_common(local // 2), self.rails, self.rails / self.planes)
        entry = np.full(len(links), -1)
        if self.topology.named_links:
            keys, entries, working_rails = self._named_links
            for key in (local, self._key_on_plane(plane, local)):  # One plane's entry overrides that for all.
                nearest = np.searchsorted(keys, key).clip(max=len(keys) - 1)
                is_named = keys[nearest] == key
                entry[is_named] = entries[nearest[is_named]]
                rails[is_named] = working_rails[nearest[is_named]]
        if failed := self.topology.failed:
            start, end = self.topology.ends(local)
            rails[np.isin(start, failed) | np.isin(end, failed)] = 0
        return entry, tier, width * rails

    def rail_names(self, plane: int) -> str:
        first, last = plane * self.rails // self.planes, ((plane + 1) * self.rails - 1) // self.planes
        return f"rail {first}" if first == last else f"rails {first} to {last}"

    def _across(self, src: Ints, dst: Ints) -> tuple[np.ndarray, ...]:
        """A further argument for a switch with a shared spine: which routes change planes."""
        return (self.plane(src) != self.plane(dst),) if self.joins_rails else ()

    def _key_on_plane(self, plane: Any, local: Any) -> Any:
        """The key of a link that is named on one plane. One named on all has its local number as its key."""
        return (plane + 1) * self.topology.n_numbers + local

    @cached_property
    def _named_links(self) -> tuple[Ints, Ints, Floats]:
        """The sorted keys of named links, each one's entry in `named_links`, and how many rails work on it.

        A rail may straddle two planes, so both are counted in parts: `planes` to a rail, `rails` to a plane.
        """
        topology, planes, rails = self.topology, self.planes, self.rails
        by_key: dict[int, tuple[int, int]] = {}  # The entry, and the parts that work.
        all_rails_first = sorted(enumerate(topology.named_links), key=lambda pair: pair[1].rail is not None)
        for entry, link in all_rails_first:
            for local in topology.between(link.a, link.b):
                if link.rail is None:
                    by_key[local] = entry, 0 if link.failed else rails
                    continue
                low, high = link.rail * planes, (link.rail + 1) * planes
                for plane in range(low // rails, (high - 1) // rails + 1):
                    key = self._key_on_plane(plane, local)
                    earlier_entry, parts = by_key.get(key, by_key.get(local, (-1, rails)))
                    if link.failed:
                        lost = min(high, (plane + 1) * rails) - max(low, plane * rails)
                        by_key[key] = earlier_entry, max(parts - lost, 0)
                    else:
                        by_key[key] = entry, parts
        keys = sorted(by_key)
        entries, working_parts = np.array([by_key[key] for key in keys]).T
        return np.array(keys), entries, working_parts / planes
