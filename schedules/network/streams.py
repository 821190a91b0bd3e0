"""The links that an in-network step holds, on a switch or on a tree of routers that copy and add."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from schedules.arrays import Ints, Ragged
from schedules.errors import NotApplicable
from schedules.network.network import Network
from schedules.network.switched import Switch

_CENTER_TRIES = 8  # A mesh needs about one for each corner. On a torus, any rank will do.
_PASSES_BY_LINE = 2  # One for each direction along a line.


class Team(NamedTuple):
    """The ranks of an in-network step. With a `root`, only that one gives data or, if `inward`, takes any."""

    ranks: Ints
    root: int | None = None  # An index into `ranks`.
    inward: bool = False

    @property
    def key(self) -> tuple[bytes, int | None, bool]:
        return self.ranks.tobytes(), self.root, self.inward

    def on(self, members: Ints) -> Team:
        """The same team, where rank r of its group is `members[r]`."""
        return self._replace(ranks=members[self.ranks])


class Stream(NamedTuple):
    """An in-network step holds each of `links` once. On routers, it then waits for the slowest of `paths`.

    On a switch there are no `paths`: it waits for the slowest link of each tier, up and then down.
    """

    links: Ints
    paths: Ragged | None = None


def levels_of(network: Network, ranks: Ints) -> list[int]:
    """The levels whose switch or routers join these ranks. Raises `NotApplicable` if they cannot."""
    levels = [k for k in range(len(network.names)) if np.ptp(network.position(ranks, k))]
    topologies = [network.topologies[level] for level in levels]
    is_one_switch = len(levels) == 1 and isinstance(topologies[0], Switch)
    if not (is_one_switch or (levels and all(topology.forwards for topology in topologies))):
        raise NotApplicable(
            "in_network needs the whole group on one switch, on one rail of a fat tree, "
            "or on rings, lines, tori, meshes and graphs alone"
        )
    return levels


def is_on_routers(network: Network, team: Team) -> bool:
    return network.topologies[levels_of(network, team.ranks)[0]].forwards


def stream_of(network: Network, team: Team) -> Stream:
    """On routers, data follows the routes from the root, or goes back along them.

    With no root, sums go in to the most central rank and the results come back. Raises `NotApplicable` if
    failures leave no way.
    """
    ranks = np.asarray(team.ranks, np.int64)
    levels = levels_of(network, ranks)
    if not network.topologies[levels[0]].forwards:
        return Stream(_ports(network, ranks, levels[0]))
    root = _center(network, np.sort(ranks)) if team.root is None else int(ranks[team.root])
    routes = _routes_through_all(network, root, ranks[ranks != root], levels[-1])
    outward = np.unique(routes.values)
    if not np.isin(network.classify(outward).level, levels).all():
        raise NotApplicable("in_network cannot go round these failures on the levels of its group")
    paths = _unlike_routes(network, routes)
    if team.inward:
        return Stream(_reversed(network, outward), paths._replace(values=_reversed(network, paths.values)))
    if team.root is not None:
        return Stream(outward, paths)
    # A link has one latency both ways, so the way in is the way out once more.
    there_and_back = paths.take(np.arange(len(paths.lengths)).repeat(2)).values
    return Stream(
        np.union1d(outward, _reversed(network, outward)),
        Ragged.from_lengths(2 * paths.lengths, there_and_back),
    )


def _ports(network: Network, ranks: Ints, level: int) -> Ints:
    """The links that go up, and then those that go down. Each half starts with the members' own."""
    fabric = network.fabrics[level]
    assert isinstance(fabric.topology, Switch)
    local = fabric.topology.links_up(fabric.position(ranks))
    up = fabric.number(ranks[:1] // network.strides[level + 1], fabric.plane(ranks[:1]), local)
    if network.has_failures and len(failed := up[network.classify(up).width == 0]):
        raise NotApplicable(f"in_network needs the link {network.describe(failed[0])}, which has failed")
    return np.concatenate((up, up + 1))


def _center(network: Network, ranks: Ints) -> int:
    """A rank whose farthest fellow is near. Each try is the best against the farthest from earlier tries."""

    def hops_from(rank: int) -> Ints:
        return network.route_lengths(np.full(len(ranks), rank), ranks)

    at_least, radii = np.zeros(len(ranks), np.int64), dict[int, int]()
    for _ in range(_CENTER_TRIES):
        candidate = int(ranks[at_least.argmin()])
        hops = hops_from(candidate)
        radii[candidate] = int(hops.max())
        if min(radii.values()) <= at_least.min():
            break
        at_least = np.maximum(at_least, hops_from(ranks[hops.argmax()]))
    return min(radii, key=radii.__getitem__)


def _routes_through_all(network: Network, root: int, ranks: Ints, outermost: int) -> Ragged:
    """Routes from the root that end at or pass each of the ranks. All of theirs would be far more.

    A route ends along the outermost axis, so that to the farthest rank of a line passes those before it.
    """
    fabric = network.fabrics[outermost]
    strides = np.cumprod((1, *network.axes))
    line_stride = max(stride for stride in strides if np.ptp(np.append(ranks, root) // stride))
    left = ranks[np.argsort(-network.route_lengths(np.full(len(ranks), root), ranks), kind="stable")]
    found: list[Ragged] = []
    while len(left):
        chosen = np.arange(len(left))
        if len(found) < _PASSES_BY_LINE:
            chosen = np.unique(left % line_stride, return_index=True)[1]
        found.append(network.routes(np.full(len(chosen), root), left[chosen]))
        links = found[-1].values
        _, plane, local = fabric.split(
            links[(links >= fabric.offset) & (links < fabric.offset + fabric.n_numbers)]
        )
        passed = fabric.topology.ends(local)[1] * fabric.planes + plane
        left = np.delete(left, chosen)
        left = left[~np.isin(fabric.position(left) * fabric.planes + fabric.plane(left), passed)]
    return Ragged.concatenate(found)


def _unlike_routes(network: Network, routes: Ragged) -> Ragged:
    """Those that could be the slowest: no other has as many links of each level, and all its named links."""
    level, entry, *_ = network.classify(routes.values)
    kinds, kind = np.unique(level * (entry.max() + 2) + entry + 1, return_inverse=True)
    counts = np.bincount(routes.owners * len(kinds) + kind, minlength=len(routes.lengths) * len(kinds))
    counts = counts.reshape(-1, len(kinds))
    left, kept = np.argsort(-routes.lengths, kind="stable"), []
    while len(left):
        kept.append(left[0])
        left = left[(counts[left] > counts[left[0]]).any(axis=1)]
    return routes.take(np.array(kept))


def _reversed(network: Network, links: Ints) -> Ints:
    """The other way of each link between two routers."""
    levels, reverse = network.classify(links).level, np.empty(len(links), np.int64)
    for level in np.unique(levels).tolist():
        fabric, chosen = network.fabrics[level], levels == level
        outer, plane, local = fabric.split(links[chosen])
        reverse[chosen] = fabric.number(outer, plane, fabric.topology.reverse(local))
    return reverse
