"""Levels of topologies, nested, with every one-way link of the machine numbered."""

from __future__ import annotations

import bisect
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from schedules.arrays import Flags, Floats, Ints, Ragged
from schedules.errors import NotApplicable, TooLarge
from schedules.limits import MAX_HOPS
from schedules.network.detours import bypass_dead_members, detour_within_rails, detours
from schedules.network.direct import Torus
from schedules.network.fabric import Fabric
from schedules.network.switched import Switched
from schedules.network.topology import EVERY, Topology
from schedules.network.wiring import Wiring, wiring_of


class Links(NamedTuple):
    """What kind each of some links is. One carries `width` x `Machine.link_bandwidth(level, entry, tier)`."""

    level: Ints
    entry: Ints  # The link's index in its level's named links, or -1.
    tier: Ints  # How many of the level's oversubscription ratios divide its bandwidth.
    width: Floats  # How many links it pools before any oversubscription, rails included.


class RankAnchors(NamedTuple):
    """`Anchors` for a whole machine. No two links have the same `rank` and `port`."""

    rank: Ints
    port: Ints
    pooled: Ints  # Bit `k` is set if the link is pooled over axis `k` of `Network.axes`.


class _Leg(NamedTuple):
    """The part of some routes that lies on one level: which routes, and the ranks between which it runs."""

    fabric: Fabric
    routes: Ints | slice
    src: Ints
    dst: Ints


@dataclass(frozen=True)
class Network:
    """A name, a topology and a number of rails for each level, innermost first."""

    names: tuple[str, ...]
    topologies: tuple[Topology, ...]
    rails: tuple[int, ...]

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """The ranks in one member of each level, and last in the whole machine."""
        return tuple(accumulate((t.size for t in self.topologies), operator.mul, initial=1))

    @property
    def n_ranks(self) -> int:
        return self.strides[-1]

    @cached_property
    def fabrics(self) -> tuple[Fabric, ...]:
        fabrics: list[Fabric] = []
        for k, (topology, rails) in enumerate(zip(self.topologies, self.rails, strict=True)):
            offset = sum(fabric.n_numbers for fabric in fabrics)
            fabrics.append(
                Fabric(topology, rails, self.strides[k], self.n_ranks // self.strides[k + 1], offset)
            )
        return tuple(fabrics)

    @cached_property
    def has_failures(self) -> bool:
        """Whether some route between live ranks may need a detour."""
        return any(topology.has_failures for topology in self.topologies)

    @cached_property
    def live_ranks(self) -> Ints:
        """Those that are in no dead member, ascending."""
        ranks = np.arange(self.n_ranks)
        return ranks[self.is_live(ranks)]

    @property
    def has_dead_members(self) -> bool:
        return any(topology.failed for topology in self.topologies)

    def is_live(self, ranks: Ints) -> Flags:
        is_live = np.ones(np.shape(ranks), bool)
        for level, topology in enumerate(self.topologies):
            if topology.failed:
                is_live &= ~np.isin(self.position(ranks, level), topology.failed)
        return is_live

    def why_dead(self, rank: int) -> str:
        """For a dead rank, a clause such as `node.failed has 3`."""
        members = [int(self.position(np.array(rank), level)) for level in range(len(self.names))]
        level = next(k for k, member in enumerate(members) if member in self.topologies[k].failed)
        return f"{self.names[level]}.failed has {members[level]}"

    def n_links(self, level: int) -> int:
        """The two-way links of a level in the whole machine. A pooled link is one."""
        return self.fabrics[level].n_links

    def position(self, ranks: Ints, level: int) -> Ints:
        """Which member of its copy of `level` each rank is in."""
        return self.fabrics[level].position(ranks)

    def route_lengths(self, src: Ints, dst: Ints) -> Ints:
        """How many links each route crosses if none has failed. It builds no route."""
        lengths = np.zeros(len(src), np.int64)
        for leg in self._legs(src, dst):
            lengths[leg.routes] += leg.fabric.lengths(leg.src, leg.dst)
        return lengths

    def routes(self, src: Ints, dst: Ints) -> Ragged:
        """The links from each of `src` to each of `dst`, in the order crossed. A pair has one fixed route.

        Raises `NotApplicable` if failed links leave a pair with none, and `TooLarge` past `MAX_HOPS`.
        """
        src, dst = np.asarray(src, np.int64), np.asarray(dst, np.int64)
        lengths = self.route_lengths(src, dst)
        check_hops(n_hops := int(lengths.sum()))
        routes = Ragged.from_lengths(lengths, np.empty(n_hops, np.int64))
        for block in routes.blocks():
            self._write_routes(src[block], dst[block], routes.starts[block].copy(), routes.values)
        return self._rerouted(routes, src, dst) if self.has_failures else routes

    def _write_routes(self, src: Ints, dst: Ints, next_hop: Ints, links: Ints) -> None:
        for leg in self._legs(src, dst):
            first_hop = next_hop[leg.routes]
            for route, hop, crossed in leg.fabric.hops(leg.src, leg.dst):
                links[first_hop[route] + hop] = crossed
            next_hop[leg.routes] += leg.fabric.lengths(leg.src, leg.dst)

    def classify(self, links: Ints) -> Links:
        """The kind of each link. One that has failed has a width of 0."""
        levels, width = self._levels(links), np.zeros(len(links))
        entry, tier = np.zeros((2, len(links)), np.int64)
        for level, fabric in enumerate(self.fabrics):
            if len(chosen := np.flatnonzero(levels == level)):
                entry[chosen], tier[chosen], width[chosen] = fabric.classify(links[chosen])
        return Links(levels, entry, tier, width)

    def describe(self, link: int) -> str:
        """A link's name, such as `cube 5 -> 6 (sip 2, rail 0)`."""
        level = int(self._levels(np.array(link)))
        fabric = self.fabrics[level]
        outer, plane, local = fabric.split(np.array([link]))
        location = [f"{self.names[level + 1]} {outer[0]}"] if level + 1 < len(self.names) else []
        if fabric.planes > 1 and not fabric.is_common(local // 2)[0]:
            location.append(fabric.rail_names(int(plane[0])))
        suffix = f" ({', '.join(location)})" if location else ""
        return f"{self.names[level]} {fabric.topology.describe(int(local[0]))}{suffix}"

    def wiring(self) -> Wiring:
        """Every working link, with its ends."""
        return wiring_of(self.fabrics, self.n_ranks)

    @cached_property
    def axes(self) -> tuple[int, ...]:
        """The sizes of all the levels' axes, innermost first."""
        return tuple(n for topology in self.topologies for n in topology.axes)

    def level_of_axis(self, axis: int) -> int:
        return bisect.bisect_right(self._first_axes, axis) - 1

    @cached_property
    def shifts(self) -> tuple[bool, ...]:
        """`Topology.shifts` for each of `axes`, where the rails outside it allow the move too."""
        return self._allowed_by_rails([can for topology in self.topologies for can in topology.shifts])

    @cached_property
    def shifts_if_not_crossed(self) -> tuple[bool, ...]:
        """The same for work that stays at one position on the axis. The lines of a mesh are all alike."""
        are_alike = [
            isinstance(t, Torus) and not (t.named_links or t.failed) for t in self.topologies for _ in t.axes
        ]
        return self._allowed_by_rails(are_alike)

    @cached_property
    def swaps(self) -> tuple[bool, ...]:
        """The same for `Topology.swaps`."""
        return self._allowed_by_rails([can for topology in self.topologies for can in topology.swaps])

    def anchors(self, links: Ints, swapping: bool = False) -> RankAnchors:
        """Ports are numbered so that `shifts` keep them, or with `swapping` so that `swaps` do."""
        levels, anchors = self._levels(links), RankAnchors(*np.zeros((3, len(links)), np.int64))
        for level, fabric in enumerate(self.fabrics):
            chosen, n_inner_axes = np.flatnonzero(levels == level), self._first_axes[level]
            outer, plane, local = fabric.split(links[chosen])
            member, port, n_pooled = fabric.topology.anchors(local, swapping)
            anchors.rank[chosen] = fabric.first_rank(outer, plane, member)
            anchors.port[chosen] = port * len(self.names) + level
            # A link is also pooled over the inner axes along which ranks share a plane, or a spine over all.
            spans = self._axis_strides[1 : n_inner_axes + 1]
            n_within_plane = sum(fabric.inner // fabric.planes % span == 0 for span in spans)
            n_inner_pooled = np.where(fabric.is_common(local // 2), n_inner_axes, n_within_plane)
            anchors.pooled[chosen] = (_low_bits(n_pooled) << n_inner_axes) | _low_bits(n_inner_pooled)
        return anchors

    def _allowed_by_rails(self, allowed: list[bool]) -> tuple[bool, ...]:
        """Of the axes along which their own topology allows a move, those where the outer levels do too.

        An axis must lie within the ranks that share a rail, or else step from rail to rail, if those are all
        alike. Detours follow no symmetry, so a failed link rules out every move.
        """
        for fabric, n_inner_axes in zip(self.fabrics, self._first_axes, strict=False):
            ranks_per_plane, remainder = divmod(fabric.inner, fabric.planes)
            rails_are_alike = all(link.rail is None for link in fabric.topology.named_links)
            for axis in range(n_inner_axes):
                is_within_rail = ranks_per_plane % self._axis_strides[axis + 1] == 0
                is_across_rails = self._axis_strides[axis] % ranks_per_plane == 0
                if remainder or not (is_within_rail or (is_across_rails and rails_are_alike)):
                    allowed[axis] = False
        return tuple(
            size == 1 or (can_move and not self.has_failures)
            for size, can_move in zip(self.axes, allowed, strict=True)
        )

    @cached_property
    def _axis_strides(self) -> tuple[int, ...]:
        return tuple(accumulate(self.axes, operator.mul, initial=1))

    @cached_property
    def _first_axes(self) -> tuple[int, ...]:
        return tuple(accumulate((len(topology.axes) for topology in self.topologies), initial=0))

    def _levels(self, links: Ints) -> Ints:
        return np.searchsorted([fabric.offset for fabric in self.fabrics], links, side="right") - 1

    def _legs(self, src: Ints, dst: Ints) -> Iterator[_Leg]:
        """Routes go level by level from the innermost, so each leaves a member on the destination's rail."""
        src, dst = np.asarray(src, np.int64), np.asarray(dst, np.int64)
        crosses = [fabric.position(src) != fabric.position(dst) for fabric in self.fabrics]
        for level, fabric in enumerate(self.fabrics):
            if fabric.joins_rails:  # Its routes change rails at the spine, and skip the levels inside.
                for crosses_inner in crosses[:level]:
                    crosses_inner &= ~crosses[level]
        for fabric, crossing in zip(self.fabrics, crosses, strict=True):
            if crossing.any():
                routes = EVERY if crossing.all() else np.flatnonzero(crossing)
                start, end = src[routes], dst[routes]
                if fabric.inner > 1 and not fabric.joins_rails:
                    start = start - start % fabric.inner + end % fabric.inner
                yield _Leg(fabric, routes, start, end)

    def _rerouted(self, routes: Ragged, src: Ints, dst: Ints) -> Ragged:
        """Find each broken route anew, up to the outermost level where it is broken, or else further."""
        for fabric in self.fabrics:
            if not isinstance(fabric.topology, Switched):
                routes = detour_within_rails(bypass_dead_members(routes, fabric), fabric)
        route, kinds = routes.owners, self.classify(routes.values)
        failed_hops = np.flatnonzero(kinds.width == 0)
        broken = route[failed_hops]
        search_level = np.full(len(src), -1)
        search_level[broken] = kinds.level[failed_hops]

        # Search from the destination if the failure is the last hop to be replaced, and else from the source.
        # Many pairs share the end that is nearest to a failure, and so one search.
        replaced_end = routes.starts[:-1] + np.bincount(route, kinds.level <= search_level[route], len(src))
        from_src = np.zeros(len(src), bool)
        from_src[broken] = replaced_end[broken] - failed_hops > 1

        new_route: list[Ints] = []
        new_links: list[Ints] = []
        for level in range(len(self.names)):
            if not len(pairs := np.flatnonzero(search_level == level)):
                continue
            paths = self._detours_up_to(level, src[pairs], dst[pairs], from_src[pairs])
            stuck = pairs[paths.lengths == 0]
            if len(stuck) and level + 1 == len(self.names):
                cause = "dead members or failed links" if self.has_dead_members else "failed links"
                raise NotApplicable(
                    f"{cause} cut the machine in two: "
                    f"no route leads from rank {src[stuck[0]]} to rank {dst[stuck[0]]}"
                )
            search_level[stuck] += 1
            new_route.append(pairs[paths.owners])
            new_links.append(paths.values)
        kept = kinds.level > search_level[route]
        new_route.append(route[kept])
        new_links.append(routes.values[kept])
        return Ragged.from_owners(np.concatenate(new_route), np.concatenate(new_links), len(src))

    def _detours_up_to(self, level: int, src: Ints, dst: Ints, from_src: np.ndarray) -> Ragged:
        """Paths on the levels up to `level`, from each source to its destination's counterpart in that copy.

        All the copies are alike, so the search is made in one, and its links are then renumbered.
        """
        part = Network(self.names[: level + 1], self.topologies[: level + 1], self.rails[: level + 1])
        copy, start = np.divmod(src, part.n_ranks)
        end = dst % part.n_ranks
        choice = start % self.strides[level] + part.position(start, level) + part.position(end, level)
        paths = detours(part.wiring(), start, end, from_src, choice)
        levels = part._levels(paths.values)
        part_offset = np.array([fabric.offset for fabric in part.fabrics])[levels]
        part_size = np.array([fabric.n_numbers for fabric in part.fabrics])[levels]
        offset = np.array([fabric.offset for fabric in self.fabrics])[levels]
        return Ragged(paths.starts, offset + copy[paths.owners] * part_size + paths.values - part_offset)


def check_hops(hops: int, at_least: bool = False) -> None:
    if hops > MAX_HOPS:
        count = f"at least {hops:,}" if at_least else f"{hops:,}"
        raise TooLarge(
            f"its routes cross {count} links, and the limit is {MAX_HOPS:,}. "
            "Use an algorithm that talks to neighbours, such as hierarchical."
        )


def _low_bits(count: Ints) -> Ints:
    return (1 << count) - 1
