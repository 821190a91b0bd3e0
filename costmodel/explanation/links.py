"""The bytes that each link carries, and how much of the time that keeps it busy."""

from __future__ import annotations

import numpy as np
import pandas as pd

from costmodel.explanation.figures import PointValues
from costmodel.machines import Machine
from costmodel.model.compiler.costs import Costs


def link_table(costs: Costs, figures: PointValues, time: float) -> pd.DataFrame:
    """A row for each one-way link, shared memory and host link in use, the busiest first."""
    resources, messages, amounts = costs.resources, costs.messages, costs.amounts
    units = np.zeros(len(amounts.units))
    for place in np.unique(amounts.unit[amounts.count > 0]):  # An amount of nothing may name no quantity.
        units[place] = figures.unit(amounts.units[place])
    n_channels, n_links = len(messages.src), len(resources.links)
    sent = np.bincount(messages.channel, (amounts.count * units[amounts.unit])[messages.amount], n_channels)
    starts = resources.routes.starts[: n_channels + 1]
    carried = costs.totals @ units  # Always whole for the memories, but not for the links.
    carried[:n_links] = np.bincount(
        resources.routes.values[: starts[-1]], sent.repeat(np.diff(starts)), n_links
    )

    per_byte = resources.scale * np.array([figures.term(term) for term in resources.terms])[resources.term]
    busy = carried * per_byte
    with np.errstate(divide="ignore"):
        bandwidth = 1 / per_byte
    order = np.argsort(-busy, kind="stable")
    return pd.DataFrame(
        {
            "link": [resources.describe(resource) for resource in order.tolist()],
            "level": [resources.terms[term].owner for term in resources.term[order].tolist()],
            "bytes": carried[order],
            "bandwidth": bandwidth[order],
            "busy_s": busy[order],
            "utilisation": busy[order] / (time or 1),
        }
    )


def level_table(links: pd.DataFrame, machine: Machine) -> pd.DataFrame:
    """A row for each level and shared memory in use. The mean is over its links in use."""
    in_all = {level.name: 2 * machine.network.n_links(k) for k, level in enumerate(machine.levels)}
    in_all |= {name: machine.n_ranks // machine.ranks_sharing(m) for name, m in machine.memories.items()}
    if machine.host:
        in_all[machine.host.name] = 2 * machine.n_ranks // machine.ranks_sharing(machine.host)
    rows = [
        (level, len(own), count, own["bytes"].sum(), own.utilisation.mean(), own.utilisation.max())
        for level, count in in_all.items()
        if len(own := links[links.level == level])
    ]
    columns = ["level", "links_used", "links", "bytes", "mean_utilisation", "peak_utilisation"]
    return pd.DataFrame(rows, columns=columns)
