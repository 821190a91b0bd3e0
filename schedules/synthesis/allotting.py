"""Dividing links among the channels that share them, so that the tightest cut is wide.

It is a linear program with a constraint for each set of ranks. Maximum flows find those that a solution
breaks, and only they are written down.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from schedules.arrays import Floats
from schedules.flows import Flags, tighter_cuts
from schedules.site import Site
from schedules.synthesis.channels import MOST_SHARING, Channels, all_channels

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_WORTH_IT = 1.15  # Flows that share a link take equal parts of it, not those planned, and so lose a little.
_MOST_ROUNDS = 30
_WORK = 40_000  # Rounds, times the channels.
_NEAR = 1.01  # A solution this near the program's value ends the search.
_SPARE = 1e-3  # What the channels' rates count for beside the cut's, so that no link is left idle.
_THINNEST = 1e-3  # A channel with less than this share of the cut's rate is dropped.


def allotted(site: Site, wide: Channels, supply: Floats, adds: bool) -> Channels:
    """The channels for trees that spread `supply`: the `wide` ones, unless others have a much wider cut.

    With `adds` they are reversed.
    """
    links, n, ranks = site.links, len(supply), np.arange(len(supply))
    wide = wide.reversed() if adds else wide
    is_shared = len(links.routes.values) > len(links.capacity)
    if len(links.src) > MOST_SHARING or not is_shared:
        return wide

    supply = supply / supply.sum()
    time, sets = tighter_cuts(wide.src, wide.dst, wide.rate, supply, ranks)
    every = all_channels(site).reversed() if adds else all_channels(site)
    door = links.routes.values[links.routes.starts[:-1] if adds else links.routes.starts[1:] - 1]
    rank, door = np.unique([every.dst, door], axis=1)
    if time <= _WORTH_IT * ((1 - supply) / np.bincount(rank, links.capacity[door], n)).max():
        return wide  # Some rank's own links allow little more.

    # Rates are in units of the whole buffer in that time.
    uses, room = _uses(site), links.capacity * time
    sets, best, to_beat = [*np.eye(n, dtype=bool), *sets], wide, 1 / _WORTH_IT
    for _ in range(min(_MOST_ROUNDS, _WORK // len(every.src))):
        speed, rate = _solve(every, uses, room, site.speeds.slot_bandwidth * time, sets, supply)
        if speed * to_beat <= 1:
            break
        found = every._replace(rate=rate / time).take(rate > _THINNEST * speed)
        own, broken = _broken(found, supply, time / speed)
        if own < to_beat * time:
            best, to_beat = found, own / time
        if own < _NEAR * time / speed:
            break
        sets += broken
    return best


def _uses(site: Site) -> csr_matrix:
    """A row for each link, and a column for each channel."""
    from scipy.sparse import csr_matrix

    routes = site.links.routes
    return csr_matrix((np.ones(len(routes.values)), (routes.values, routes.owners)))


def _solve(
    channels: Channels, uses: csr_matrix, room: Floats, most: float, sets: list[Flags], supply: Floats
) -> tuple[float, Floats]:
    """The greatest speed at which each of the sets can get the supply outside it, and the channels' rates."""
    from scipy.optimize import linprog
    from scipy.sparse import bmat, csr_matrix

    inside, width = np.array(sets), len(channels.src)
    entering = csr_matrix(inside[:, channels.dst] & ~inside[:, channels.src], dtype=float)
    solution = linprog(
        np.append(np.full(width, -_SPARE / len(supply)), -1),
        A_ub=bmat([[uses, None], [-entering, csr_matrix((~inside @ supply)[:, None])]]),
        b_ub=np.append(room.clip(max=len(supply)), np.zeros(len(sets))),
        bounds=[(0, min(most, len(supply)))] * width + [(0, None)],
        method="highs-ds",
    ).x
    return float(solution[-1]), solution[:-1]


def _broken(channels: Channels, supply: Floats, time: float) -> tuple[float, list[Flags]]:
    """The time of the tightest cut, and some sets that cannot get their data in the given one."""
    from scipy.sparse import csgraph, csr_matrix

    n = len(supply)
    own, sets = tighter_cuts(channels.src, channels.dst, channels.rate, supply, range(n), time)
    graph = csr_matrix((channels.rate, (channels.src, channels.dst)), shape=(n, n))
    count, island = csgraph.connected_components(graph, connection="strong")
    return own, [*sets, *(island == label for label in range(count) if count > 1)]
