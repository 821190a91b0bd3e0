"""How fast each axis of a group's grid is, for the algorithms that split a buffer among the axes."""

from __future__ import annotations

import numpy as np

from costmodel.inputs.expressions import Scope, evaluate_number
from costmodel.machines import Machine
from schedules.arrays import Ints
from schedules.errors import NotApplicable, TooLarge
from schedules.network import Group

_LEAST_SHARE = 1e-6  # Of the fastest axis's bandwidth. It keeps the split's linear program well scaled.
_FASTEST = 1e30  # Stands for an infinite bandwidth.


def axis_bandwidths(machine: Machine, group: Group, members: Ints) -> tuple[float, ...]:
    """For each axis, the least rate at which ranks send to their next, all at once, over the fastest axis's.

    `members` has a row for each group that runs. The bandwidths are the machine's own and not a study's, so
    that a point has the same steps whether it is set or swept. The result is empty if the axes are alike.
    """
    grid, network = group.grid, machine.network
    if grid is None or len(grid.axes) < 2:
        return ()
    if len(network.names) == 1 and group.size == network.n_ranks and not network.topologies[0].named_links:
        return ()
    cells, by_cell = np.arange(group.size), members[:, list(grid.ranks)] if grid.ranks else members
    scope, rates = Scope(machine.definitions, machine.counts), []
    for axis in grid.axes:
        src = cells if axis.wraps else cells[axis.position(cells) < axis.size - 1]
        try:
            routes = network.routes(by_cell[:, src].ravel(), by_cell[:, axis.shift(src, 1)].ravel())
        except (NotApplicable, TooLarge):  # Pricing the schedule says so again, in its place.
            return ()
        links, n_flows = np.unique(routes.values, return_counts=True)
        level, entry, tier, width = network.classify(links)
        kind = (level * (entry.max() + 2) + entry + 1) * (tier.max() + 1) + tier
        _, examples, kind = np.unique(kind, return_index=True, return_inverse=True)
        exprs = [machine.link_bandwidth(int(level[k]), int(entry[k]), int(tier[k])) for k in examples]
        if any(key not in machine.definitions for expr in exprs for key in expr.names):
            return ()  # The machine leaves a bandwidth to the study.
        bandwidth = np.array([evaluate_number(expr, scope) for expr in exprs]).clip(1, _FASTEST)
        rates.append((bandwidth[kind] * width / n_flows).min())
    shares = tuple(float(f"{max(rate / max(rates), _LEAST_SHARE):.3g}") for rate in rates)
    return shares if min(shares) < 1 else ()
