"""Dividing links among the channels that share them, so that the tightest cut has the most bandwidth.

It is a linear program in the channels' rates, with a constraint for each link and each set of ranks:

    maximise    speed
    subject to  the rates of the channels that cross a link  <=  its capacity
                the rates of the channels that enter a set   >=  speed * the supply outside it

There are too many sets to list, so it is solved by cutting planes: maximum flows find the sets that a
solution violates, and only those are added.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from schedules.arrays import Flags, Floats
from schedules.flows import tighter_cuts
from schedules.site import Site
from schedules.synthesis.channels import MAX_SHARING_CHANNELS, Channels, all_channels

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

# The least speed-up worth having. Flows that share a link take equal parts of it, not those planned, and so
# lose a little.
_MIN_GAIN = 1.15
_MAX_ROUNDS = 30
_MAX_WORK = 40_000  # Rounds, times the channels.
_CONVERGED = 1.01  # A solution this near the program's value ends the search.
_RATE_WEIGHT = 1e-3  # What the channels' rates count for in the objective, so that no link is left idle.
_MIN_RATE = 1e-3  # A channel with less than this share of the cut's rate is dropped.


def best_channels(site: Site, default: Channels, supply: Floats, adds: bool) -> Channels:
    """The channels for trees that spread `supply`: the `default` ones, unless others have a much wider cut.

    With `adds` they are reversed, for a reduction.
    """
    links, n = site.links, len(supply)
    default = default.reversed() if adds else default
    shares_links = len(links.routes.values) > len(links.capacity)
    if len(links.src) > MAX_SHARING_CHANNELS or not shares_links:
        return default

    supply = supply / supply.sum()
    time, cuts = tighter_cuts(default.src, default.dst, default.rate, supply, range(n))
    candidates = all_channels(site).reversed() if adds else all_channels(site)
    # No rates beat the time that each rank needs to take in the others' data over its own links.
    last_link = links.routes.values[links.routes.starts[:-1] if adds else links.routes.starts[1:] - 1]
    rank, link = np.unique([candidates.dst, last_link], axis=1)
    if time <= _MIN_GAIN * ((1 - supply) / np.bincount(rank, links.capacity[link], n)).max():
        return default

    # Rates and times are relative to the default: a rate of 1 moves the whole buffer in `time`.
    incidence, capacity = _incidence(site), links.capacity * time
    cuts = [*np.eye(n, dtype=bool), *cuts]
    best, time_to_beat = default, 1 / _MIN_GAIN
    for _ in range(min(_MAX_ROUNDS, _MAX_WORK // len(candidates.src))):
        speed, rate = _solve(candidates, incidence, capacity, site.speeds.slot_bandwidth * time, cuts, supply)
        if speed * time_to_beat <= 1:
            break
        channels = candidates._replace(rate=rate / time).take(rate > _MIN_RATE * speed)
        true_time, violated = _violated_cuts(channels, supply, time / speed)
        if true_time < time_to_beat * time:
            best, time_to_beat = channels, true_time / time
        if true_time < _CONVERGED * time / speed:
            break
        cuts += violated
    return best


def _incidence(site: Site) -> csr_matrix:
    """A row for each link and a column for each channel, with a 1 where the channel crosses the link."""
    from scipy.sparse import csr_matrix

    routes = site.links.routes
    return csr_matrix((np.ones(len(routes.values)), (routes.values, routes.owners)))


def _solve(
    channels: Channels,
    incidence: csr_matrix,
    capacity: Floats,
    max_rate: float,
    cuts: list[Flags],
    supply: Floats,
) -> tuple[float, Floats]:
    """The greatest speed at which each of the sets can get the supply outside it, and the channels' rates."""
    from scipy.optimize import linprog
    from scipy.sparse import bmat, csr_matrix

    inside, n_channels, n_ranks = np.array(cuts), len(channels.src), len(supply)
    entering = csr_matrix(inside[:, channels.dst] & ~inside[:, channels.src], dtype=float)
    supply_outside = csr_matrix((~inside @ supply)[:, None])
    solution = linprog(
        np.append(np.full(n_channels, -_RATE_WEIGHT / n_ranks), -1),
        A_ub=bmat([[incidence, None], [-entering, supply_outside]]),
        b_ub=np.append(capacity.clip(max=n_ranks), np.zeros(len(cuts))),
        bounds=[(0, min(max_rate, n_ranks))] * n_channels + [(0, None)],
        method="highs-ds",
    ).x
    return float(solution[-1]), solution[:-1]


def _violated_cuts(channels: Channels, supply: Floats, time: float) -> tuple[float, list[Flags]]:
    """The time of the tightest cut, and some sets that cannot get their data in the given one."""
    from scipy.sparse import csgraph, csr_matrix

    n = len(supply)
    true_time, cuts = tighter_cuts(channels.src, channels.dst, channels.rate, supply, range(n), time)
    graph = csr_matrix((channels.rate, (channels.src, channels.dst)), shape=(n, n))
    n_components, component = csgraph.connected_components(graph, connection="strong")
    if n_components > 1:
        cuts += [component == label for label in range(n_components)]
    return true_time, cuts
