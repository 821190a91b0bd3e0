"""Networks of switches. Member `m` has link `2m` up to its switch and `2m + 1` down from it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from schedules.arrays import Floats, Ints
from schedules.errors import InputError
from schedules.network.topology import EVERY, SWITCH, Anchors, Hops, Topology


class Switched(Topology):
    def between(self, a: int, b: int) -> tuple[int, int]:
        if SWITCH not in (a, b):
            raise InputError(f"members are joined only through the switch. Write from: {a}, to: switch.")
        return 2 * max(a, b), 2 * max(a, b) + 1


@dataclass(frozen=True)
class Switch(Switched):
    """A tree with a tier of switches for each axis. Every node but the top has a link up and a link down.

    With `shared_spine`, all the rails are one tree above their leaves.
    """

    shared_spine: bool = False

    @property
    def axes(self) -> tuple[int, ...]:
        return (self.size,)

    def anchors(self, links: Ints, swapping: bool = False) -> Anchors:
        tier, index = self._locate(links // 2)
        return Anchors(index * self._members_below[tier], 2 * tier + links % 2, tier)

    @property
    def n_numbers(self) -> int:
        return 2 * self.n_links

    @property
    def n_links(self) -> int:
        return int(self._first_node[self.height])

    @property
    def n_switches(self) -> int:
        return self.n_links + 1 - self.size

    @cached_property
    def height(self) -> int:
        """The tiers of switches. Those at the top that would have nothing to join are left out."""
        needed = max((axis + 1 for axis, size in enumerate(self.axes) if size > 1), default=1)
        return max(needed, 2) if self.shared_spine else needed

    def ends(self, links: Ints) -> tuple[Ints, Ints]:
        child, down = links // 2, links % 2 == 1
        tier, index = self._locate(child)
        parent = self._first_node[tier + 1] + index // np.array(self.axes)[tier]
        return np.where(down, parent, child), np.where(down, child, parent)

    def name_of(self, end: int) -> str:
        return "switch" if end >= self.size else str(end)

    def pooling(self, links: Ints) -> tuple[Ints, Floats]:
        tier, _ = self._locate(links // 2)
        return tier, self._members_below[tier].astype(float)

    def lengths(self, src: Ints, dst: Ints, across: np.ndarray | bool = False) -> Ints:
        """`across` marks the routes from one rail to another, which must reach the shared spine."""
        climbed = np.ones(len(src), np.int64)
        for tier in range(1, self.height):
            apart = src // self._members_below[tier] != dst // self._members_below[tier]
            climbed += (apart | across) if tier == 1 else apart
        return 2 * climbed

    def hops(self, src: Ints, dst: Ints, across: np.ndarray | bool = False) -> Iterator[Hops]:
        lengths = self.lengths(src, dst, across)
        yield Hops(EVERY, 0, 2 * src)
        yield Hops(EVERY, lengths - 1, 2 * dst + 1)
        for tier in range(1, self.height):
            route, first, below = (
                np.flatnonzero(lengths > 2 * tier),
                self._first_node[tier],
                self._members_below[tier],
            )
            yield Hops(route, tier, 2 * (first + src[route] // below))
            yield Hops(route, lengths[route] - 1 - tier, 2 * (first + dst[route] // below) + 1)

    def links_up(self, members: Ints) -> Ints:
        """The links from the members up to where they all meet. Each one's link down has the next number."""
        above = [
            self._first_node[k] + np.unique(members // self._members_below[k]) for k in range(1, self.height)
        ]
        return 2 * np.concatenate([members, *(nodes for nodes in above if len(nodes) > 1)])

    def is_common(self, ends: Ints) -> np.ndarray:
        """Which nodes, with their links up and down, all the rails have in common."""
        return ends >= self._first_node[2] if self.shared_spine else np.zeros(len(ends), bool)

    @cached_property
    def _members_below(self) -> Ints:
        """The members under one node of each tier."""
        return np.cumprod((1, *self.axes))

    @cached_property
    def _first_node(self) -> Ints:
        """The number of each tier's first node. Tier 0 is the members."""
        return np.cumsum((0, *(self.size // self._members_below[:-1])))

    def _locate(self, nodes: Ints) -> tuple[Ints, Ints]:
        """Each node's tier, and its index in that tier."""
        tier = np.searchsorted(self._first_node, nodes, side="right") - 1
        return tier, nodes - self._first_node[tier]


class FatTree(Switch):
    """The shape is (members per leaf, leaves), or (members per leaf, leaves per pod, pods).

    A leaf's uplinks are pooled into one link, and so are a pod's.
    """

    def check(self) -> None:
        if len(self.shape) not in (2, 3):
            raise InputError(
                'a fat tree\'s shape is members a leaf by leaves, such as "16x8", '
                'or members a leaf by leaves a pod by pods, such as "32x16x4".'
            )

    @property
    def axes(self) -> tuple[int, ...]:
        return self.shape

    @property
    def n_tiers(self) -> int:
        return len(self.shape) - 1

    def name_of(self, end: int) -> str:
        tier, index = (int(column[0]) for column in self._locate(np.array([end])))
        spine = f"spine {index}" if self.height > 2 else "spine"
        return (str(end), f"leaf {index}", spine, "core")[tier]


class Dragonfly(Switched):
    """The shape is (members per router, routers per group, groups). Routes are minimal.

    One link joins each pair of a group's routers. A group's global links, as many as its members, go in equal
    parts to the other groups. Each part is cut into bundles that leave from different routers, so that every
    router has some, and the members of router r use bundle `r % _n_bundles`.

    The links are numbered in three ranges: the members' own, the local ones, and the global ones.
    """

    def check(self) -> None:
        if len(self.shape) != 3:
            raise InputError(
                'a dragonfly\'s shape is members a router by routers a group by groups, such as "4x8x9".'
            )

    @property
    def n_tiers(self) -> int:
        return 1

    def _shifts(self, axis: int) -> bool:
        return axis != 1 or self.shape[2] <= 2

    def _swaps(self, axis: int) -> bool:
        return axis == 0

    def anchors(self, links: Ints, swapping: bool = False) -> Anchors:
        members, routers, _ = self.shape
        start, end = self.ends(links)
        is_member_link, is_global = links < 2 * self.size, links >= self._first_global
        port = np.where(is_global, routers + self._slot(links)[1] // routers, (end - start) % routers)
        member = np.where(is_member_link, links // 2, (start - self.size) * members)
        return Anchors(member, np.where(is_member_link, links % 2, 2 + port), np.where(is_member_link, 0, 1))

    @property
    def n_numbers(self) -> int:
        return self._first_global + self.shape[2] * self._n_slots

    @property
    def n_links(self) -> int:
        _, routers, groups = self.shape
        return self.size + groups * (routers * (routers - 1) + self._n_slots) // 2

    @property
    def n_switches(self) -> int:
        return math.prod(self.shape[1:])

    def links(self) -> Ints:
        links = np.arange(self.n_numbers)
        return links[np.not_equal(*self.ends(links))]

    def ends(self, links: Ints) -> tuple[Ints, Ints]:
        members, routers, groups = self.shape
        is_member_link, is_global, is_up = links < 2 * self.size, links >= self._first_global, links % 2 == 0
        # Work out each link's ends as if it were of each kind, and then choose.
        member, its_router = links // 2, self.size + links // 2 // members
        local_start, neighbour = np.divmod(links - 2 * self.size, routers)
        local_end = local_start - local_start % routers + neighbour
        group, slot = self._slot(links)
        groups_between, bundle = np.divmod(slot, self._n_bundles)
        far_group = (group + groups_between + 1) % groups
        global_start = group * routers + slot % routers
        global_end = far_group * routers + self._gateway(groups - 1 - groups_between, bundle)
        start = self.size + np.where(is_global, global_start, local_start)
        end = self.size + np.where(is_global, global_end, local_end)
        return (
            np.where(is_member_link, np.where(is_up, member, its_router), start),
            np.where(is_member_link, np.where(is_up, its_router, member), end),
        )

    def name_of(self, end: int) -> str:
        return f"router {end - self.size}" if end >= self.size else str(end)

    def pooling(self, links: Ints) -> tuple[Ints, Floats]:
        members, routers, groups = self.shape
        is_global, bundle = links >= self._first_global, self._slot(links)[1] % self._n_bundles
        users = members * -((bundle - routers) // self._n_bundles)
        return is_global.astype(np.int64), np.where(is_global, users / max(groups - 1, 1), 1.0)

    def lengths(self, src: Ints, dst: Ints) -> Ints:
        return 2 + sum(taken.astype(np.int64) for taken, _ in self._between_routers(src, dst))  # type: ignore[return-value]

    def hops(self, src: Ints, dst: Ints) -> Iterator[Hops]:
        yield Hops(EVERY, 0, 2 * src)
        done = np.ones(len(src), np.int64)
        for taken, links in self._between_routers(src, dst):
            yield Hops(np.flatnonzero(taken), done[taken], links[taken])
            done += taken
        yield Hops(EVERY, done, 2 * dst + 1)

    def _between_routers(self, src: Ints, dst: Ints) -> Iterator[tuple[np.ndarray, Ints]]:
        """A local link, a global one and a local one, each with the routes that take it."""
        members, routers, groups = self.shape
        src_group, src_router = np.divmod(src // members, routers)
        dst_group, dst_router = np.divmod(dst // members, routers)
        onward, bundle = (dst_group - src_group) % groups, src_router % self._n_bundles
        exit_router = np.where(onward > 0, self._gateway(onward, bundle), dst_router)
        entry_router = np.where(onward > 0, self._gateway(groups - onward, bundle), dst_router)
        slot = (onward - 1) * self._n_bundles + bundle
        yield exit_router != src_router, self._local_link(src_group, src_router, exit_router)
        yield onward > 0, self._first_global + src_group * self._n_slots + slot
        yield entry_router != dst_router, self._local_link(dst_group, entry_router, dst_router)

    def _local_link(self, group: Ints, start: Ints, end: Ints) -> Ints:
        routers = self.shape[1]
        return 2 * self.size + (group * routers + start) * routers + end

    def _gateway(self, onward: Ints, bundle: Ints) -> Ints:
        """The router of a group that has a bundle to the group so many further on."""
        return ((onward - 1) * self._n_bundles + bundle) % self.shape[1]

    def _slot(self, links: Ints) -> tuple[Ints, Ints]:
        """A global link's group, and which of that group's it is."""
        return np.divmod(links - self._first_global, max(self._n_slots, 1))

    @property
    def _n_bundles(self) -> int:
        return -(-self.shape[1] // max(self.shape[2] - 1, 1))

    @property
    def _n_slots(self) -> int:
        return (self.shape[2] - 1) * self._n_bundles

    @property
    def _first_global(self) -> int:
        return 2 * self.size + self.n_switches * self.shape[1]
