"""How fast each axis of a group's grid is, for the algorithms that split a buffer among the axes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from costmodel.programs.collective import Call
from costmodel.programs.sites import MachineSpeeds
from schedules.arrays import Ints
from schedules.errors import InputError
from schedules.network import Group, Network
from schedules.network.groups import Grid

_LEAST_SHARE = 1e-6  # Of the fastest axis's bandwidth. It keeps the split's linear program well scaled.
_FASTEST = 1e30  # Stands for an infinite bandwidth.
_HOLE = -1


def with_axis_bandwidths(call: Call, speeds: Callable[[], MachineSpeeds]) -> Call:
    """The call with `axis_bandwidths` in each request. `speeds` is called only where axes may differ."""
    network, groups = call.machine.network, {}
    if not any(_axes_may_differ(network, request.group) for request in call.groups):
        return call
    for request, members in call.groups.items():
        try:
            shares = _axis_bandwidths(network, request.group, members, speeds())
        except InputError:  # Such as a missing route. Pricing the schedule says so again, in its place.
            shares = ()
        groups[replace(request, axis_bandwidths=shares)] = members
    return replace(call, groups=groups)


def _grid_of(group: Group) -> Grid | None:
    return group.grid or (group.filled.grid.grid if group.filled else None)


def _axes_may_differ(network: Network, group: Group) -> bool:
    grid = _grid_of(group)
    if grid is None or len(grid.axes) < 2:
        return False
    return len(network.names) > 1 or group.size < network.n_ranks or bool(network.topologies[0].named_links)


def _axis_bandwidths(
    network: Network, group: Group, members: Ints, speeds: MachineSpeeds
) -> tuple[float, ...]:
    """For each axis, the least rate at which ranks send to their next, all at once, over the fastest axis's.

    `members` has a row for each group that runs. Holes are left out, as a bypass slows every axis alike. The
    result is empty if the axes are alike.
    """
    if (grid := _grid_of(group)) is None:
        return ()
    if group.grid is None and group.filled:
        whole = np.full((len(members), group.filled.grid.size), _HOLE)
        whole[:, group.filled.positions] = members
        members = whole
    cells, by_cell = np.arange(members.shape[1]), members[:, list(grid.ranks)] if grid.ranks else members
    rates = []
    for axis in grid.axes:
        senders = cells if axis.wraps else cells[axis.position(cells) < axis.size - 1]
        src, dst = by_cell[:, senders], by_cell[:, axis.shift(senders, 1)]
        is_pair = (src != _HOLE) & (dst != _HOLE)
        if not is_pair.any():
            return ()
        rates.append(_least_rate(network, src[is_pair], dst[is_pair], speeds))
    shares = tuple(float(f"{max(rate / max(rates), _LEAST_SHARE):.3g}") for rate in rates)
    return shares if min(shares) < 1 else ()


def _least_rate(network: Network, src: Ints, dst: Ints, speeds: MachineSpeeds) -> float:
    links, n_flows = np.unique(network.routes(src, dst).values, return_counts=True)
    level, entry, tier, width = network.classify(links)
    kind = (level * (entry.max() + 2) + entry + 1) * (tier.max() + 1) + tier
    _, examples, kind = np.unique(kind, return_index=True, return_inverse=True)
    bandwidths = [speeds.bandwidth(int(level[k]), int(entry[k]), int(tier[k])) for k in examples]
    return float((np.clip(bandwidths, 1, _FASTEST)[kind] * width / n_flows).min())
