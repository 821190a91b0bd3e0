"""Levels of topologies, nested, with every one-way link of the machine numbered."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from schedules.arrays import Floats, Ints, Ragged
from schedules.errors import NotApplicable, TooLarge
from schedules.limits import MAX_HOPS
from schedules.network.detours import detours, on_own_rails
from schedules.network.fabric import Fabric
from schedules.network.switched import Switch, Switched
from schedules.network.topology import EVERY, Topology
from schedules.network.wiring import Wiring, wiring_of


class Links(NamedTuple):
    """What kind each of some links is. One carries `width` x `Machine.link_bandwidth(level, entry, tier)`."""

    level: Ints
    entry: Ints  # The link's place in its level's named links, or -1.
    tier: Ints  # 0 for a plain link, and k for one that the level's first k oversubscriptions thin.
    width: Floats  # How many links it pools before any oversubscription, rails included.


class Homes(NamedTuple):
    """`Anchors` for a whole machine. No two links have the same `rank` and `port`."""

    rank: Ints
    port: Ints
    pooled: Ints  # Bit `k` is set if the link is pooled over axis `k` of `Network.axes`.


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
        return any(link.failed for topology in self.topologies for link in topology.named_links)

    def n_links(self, level: int) -> int:
        """The two-way links of a level in the whole machine. A pooled link is one."""
        return self.fabrics[level].n_links

    def position(self, ranks: Ints, level: int) -> Ints:
        """Which member of its copy of `level` each rank is in."""
        return self.fabrics[level].position(ranks)

    def route_lengths(self, src: Ints, dst: Ints) -> Ints:
        """How many links each route crosses if none has failed. It builds no route."""
        lengths = np.zeros(len(src), np.int64)
        for fabric, moving, here, there in self._legs(src, dst):
            lengths[moving] += fabric.lengths(here, there)
        return lengths

    def routes(self, src: Ints, dst: Ints) -> Ragged:
        """The links from each of `src` to each of `dst`, in the order crossed. A pair has one fixed route.

        Raises `NotApplicable` if failed links leave a pair with none, and `TooLarge` past `MAX_HOPS`.
        """
        legs = [(*leg, leg[0].lengths(*leg[2:])) for leg in self._legs(src, dst)]
        lengths = np.zeros(len(src), np.int64)
        for _, moving, _, _, own in legs:
            lengths[moving] += own
        check_hops(int(lengths.sum()))
        routes = Ragged.from_lengths(lengths, np.empty(lengths.sum(), np.int64))
        done = routes.starts[:-1].copy()
        for fabric, moving, here, there, own in legs:
            first = done[moving]
            for route, place, links in fabric.hops(here, there):
                routes.values[first[route] + place] = links
            done[moving] += own
        return self._mended(routes, np.asarray(src), np.asarray(dst)) if self.has_failures else routes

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
        fabric = self.fabrics[level]
        assert isinstance(fabric.topology, Switch)
        local = fabric.topology.links_up(fabric.position(ranks))
        up = fabric.number(ranks[:1] // self.strides[level + 1], fabric.plane(ranks[:1]), local)
        if self.has_failures and len(failed := up[self.classify(up).width == 0]):
            raise NotApplicable(f"in_network needs the link {self.describe(failed[0])}, which has failed")
        return np.concatenate((up, up + 1))

    def classify(self, links: Ints) -> Links:
        entry, tier = np.zeros((2, len(links)), np.int64)
        found = Links(self._levels(links), entry, tier, np.zeros(len(links)))
        for level, fabric in enumerate(self.fabrics):
            if len(chosen := np.flatnonzero(found.level == level)):
                found.entry[chosen], found.tier[chosen], found.width[chosen] = fabric.classify(links[chosen])
        return found

    def describe(self, link: int) -> str:
        """A link's name, such as `cube 5 -> 6 (sip 2, rail 0)`."""
        level = int(self._levels(np.array(link)))
        fabric = self.fabrics[level]
        outer, plane, local = fabric.split(np.array([link]))
        places = [f"{self.names[level + 1]} {outer[0]}"] if level + 1 < len(self.names) else []
        if fabric.planes > 1 and not fabric.is_common(local // 2)[0]:
            places.append(fabric.rail_names(int(plane[0])))
        suffix = f" ({', '.join(places)})" if places else ""
        return f"{self.names[level]} {fabric.topology.describe(int(local[0]))}{suffix}"

    def wiring(self) -> Wiring:
        """Every working link, with its ends."""
        return wiring_of(self.fabrics, self.n_ranks)

    @cached_property
    def axes(self) -> tuple[int, ...]:
        """The sizes of all the levels' axes, innermost first."""
        return tuple(n for topology in self.topologies for n in topology.axes)

    @cached_property
    def shifts(self) -> tuple[bool, ...]:
        """`Topology.shifts` for each of `axes`, where the rails outside it allow the move too."""
        return self._moves([own for topology in self.topologies for own in topology.shifts])

    @cached_property
    def swaps(self) -> tuple[bool, ...]:
        """The same for `Topology.swaps`."""
        return self._moves([own for topology in self.topologies for own in topology.swaps])

    def anchors(self, links: Ints, swapping: bool = False) -> Homes:
        """Ports are kept by `shifts`, or with `swapping` by `swaps`."""
        levels, found = self._levels(links), Homes(*np.zeros((3, len(links)), np.int64))
        for level, fabric in enumerate(self.fabrics):
            chosen, n_inside = np.flatnonzero(levels == level), self._first_axes[level]
            outer, plane, local = fabric.split(links[chosen])
            member, port, pooled = fabric.topology.anchors(local, swapping)
            sharing = sum(
                fabric.inner // fabric.planes % end == 0 for end in self._axis_strides[1 : n_inside + 1]
            )
            inside = np.where(fabric.is_common(local // 2), n_inside, sharing)
            found.rank[chosen] = fabric.first_rank(outer, plane, member)
            found.port[chosen] = port * len(self.names) + level
            found.pooled[chosen] = ((1 << pooled) - 1 << n_inside) + (1 << inside) - 1
        return found

    def _moves(self, allowed: list[bool]) -> tuple[bool, ...]:
        """An axis must lie within a rail's ranks, or step from rail to rail. Detours follow no symmetry."""
        for fabric, n_inside in zip(self.fabrics, self._first_axes, strict=False):
            sharing, uneven = divmod(fabric.inner, fabric.planes)
            named = any(link.rail is not None for link in fabric.topology.named_links)
            for k in range(n_inside):
                within, across = (
                    sharing % self._axis_strides[k + 1] == 0,
                    self._axis_strides[k] % sharing == 0,
                )
                allowed[k] &= not uneven and (within or (across and not named))
        return tuple(
            n == 1 or (own and not self.has_failures) for n, own in zip(self.axes, allowed, strict=True)
        )

    @cached_property
    def _axis_strides(self) -> tuple[int, ...]:
        return tuple(accumulate(self.axes, lambda a, b: a * b, initial=1))

    @cached_property
    def _first_axes(self) -> tuple[int, ...]:
        return tuple(accumulate((len(topology.axes) for topology in self.topologies), initial=0))

    def _levels(self, links: Ints) -> Ints:
        return np.searchsorted([fabric.offset for fabric in self.fabrics], links, side="right") - 1

    def _legs(self, src: Ints, dst: Ints) -> Iterator[tuple[Fabric, Ints | slice, Ints, Ints]]:
        """For each level, innermost first: the routes that cross it, and the ranks between which they do."""
        src, dst = np.asarray(src, np.int64), np.asarray(dst, np.int64)
        crosses = [fabric.position(src) != fabric.position(dst) for fabric in self.fabrics]
        for level, fabric in enumerate(self.fabrics):
            for inside in crosses[:level] if fabric.joins_rails else ():
                inside &= ~crosses[level]
        for fabric, crossing in zip(self.fabrics, crosses, strict=True):
            if crossing.any():
                moving = EVERY if crossing.all() else np.flatnonzero(crossing)
                here, there = src[moving], dst[moving]
                if fabric.inner > 1 and not fabric.joins_rails:
                    here = here - here % fabric.inner + there % fabric.inner
                yield fabric, moving, here, there

    def _mended(self, routes: Ragged, src: Ints, dst: Ints) -> Ragged:
        """A route is found anew up to the outermost level where it is broken, or further if that fails."""
        for fabric in self.fabrics:
            if not isinstance(fabric.topology, Switched):
                routes = on_own_rails(routes, fabric)
        owners, kinds = routes.owners, self.classify(routes.values)
        broken, reach = np.flatnonzero(kinds.width == 0), np.full(len(src), -1)
        reach[owners[broken]] = kinds.level[broken]
        # Many pairs share the end that is nearest to the failure, and so one search.
        from_src = np.zeros(len(src), bool)
        onward = np.bincount(owners, kinds.level <= reach[owners], len(src)) + routes.starts[:-1]
        from_src[owners[broken]] = onward[owners[broken]] - broken > 1
        new_owners, new_links = [], []
        for level in range(len(self.names)):
            if not len(pairs := np.flatnonzero(reach == level)):
                continue
            part = Network(self.names[: level + 1], self.topologies[: level + 1], self.rails[: level + 1])
            (copy, a), b = np.divmod(src[pairs], part.n_ranks), dst[pairs] % part.n_ranks
            choice = a % self.strides[level] + part.position(a, level) + part.position(b, level)
            ways = detours(part.wiring(), a, b, from_src[pairs], choice)
            stuck = pairs[ways.lengths == 0]
            if len(stuck) and level + 1 == len(self.names):
                raise NotApplicable(
                    "failed links cut the machine in two: "
                    f"no route leads from rank {src[stuck[0]]} to rank {dst[stuck[0]]}"
                )
            reach[stuck] += 1
            ours, theirs = np.array([(f.offset, f.n_numbers) for f in part.fabrics]).T, self.fabrics
            of, offsets = part._levels(ways.values), np.array([fabric.offset for fabric in theirs])
            new_owners.append(pairs[ways.owners])
            new_links.append(ways.values - ours[0, of] + offsets[of] + copy[ways.owners] * ours[1, of])
        kept = kinds.level > reach[owners]
        owners, links = (
            np.concatenate((*new_owners, owners[kept])),
            np.concatenate((*new_links, routes.values[kept])),
        )
        return Ragged.from_lengths(
            np.bincount(owners, minlength=len(src)), links[np.argsort(owners, kind="stable")]
        )


def check_hops(hops: int, at_least: bool = False) -> None:
    if hops > MAX_HOPS:
        raise TooLarge(
            f"its routes cross {'at least ' * at_least}{hops:,} links, and the limit is {MAX_HOPS:,}. "
            "Use an algorithm that talks to neighbours, such as hierarchical."
        )
