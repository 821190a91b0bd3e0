"""The bytes that each link carries, and how much of the time that keeps it busy."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from costmodel.explanation.values import PointValues
from costmodel.machines import Machine
from costmodel.programs.program import Program
from costmodel.timing.compiler.compact import CompactForm
from costmodel.timing.compiler.costs import Costs
from costmodel.timing.job_model import JobModel

_MAX_EXPANDED_STEPS = 3_000_000  # A larger job is reduced by its symmetry.


def link_table(model: JobModel, time: float) -> pd.DataFrame:
    """A row for each one-way link, shared memory and host link in use, the busiest first.

    `bandwidth` is the physical rate, whatever fraction of it a protocol reaches. In a very large job a row
    stands for a set of symmetric links, and the column `alike` counts them.
    """
    tables = []
    for part, count in zip(model.whole.parts, model.whole.counts, strict=True):
        has_schedule = part.excerpt or (count and (part.source or model.whole.paths is None))
        if not (has_schedule and part.compiled.loads):
            continue
        repeats = part.excerpt.repeats if part.excerpt else count or 1
        alone: list[tuple[Program | None, float]] = [(part.source, repeats)]
        for source, times in part.everywhere or alone:
            job = part.job_in(model.job, source)
            form = CompactForm(job, uses_symmetry=False)
            costs = (form if form.n_steps <= _MAX_EXPANDED_STEPS else CompactForm(job)).costs()
            physical = replace(job, transports=(None,) * len(job.transports))
            tables.append(_carried(costs, PointValues(physical), times))
    total = "max" if model.whole.parts[0].excerpt else "sum"  # Two excerpts may have the same messages.
    columns = {"bytes": total, "bandwidth": "max", "busy_s": total, "alike": "min"}
    table = pd.concat(tables) if tables else pd.DataFrame(columns=["link", "level", *columns])
    if len(tables) > 1:
        table = table.groupby(["link", "level"], sort=False, as_index=False).agg(columns)
    table = table.sort_values("busy_s", ascending=False, kind="stable", ignore_index=True)
    table.insert(5, "utilisation", table.busy_s / (time or 1))
    return table if (table.alike > 1).any() else table.drop(columns="alike")


def _carried(costs: Costs, values: PointValues, repeats: float) -> pd.DataFrame:
    resources, amounts = costs.resources, costs.amounts
    units = np.zeros(len(amounts.units))
    for index in np.unique(amounts.unit[amounts.count > 0]):  # An unused unit may have no quantity.
        units[index] = values.unit(amounts.units[index])
    carried = repeats * costs.totals @ units
    per_byte = resources.scale * np.array([values.term(term) for term in resources.terms])[resources.term]
    busy = carried * per_byte
    with np.errstate(divide="ignore"):
        bandwidth = 1 / per_byte
    return pd.DataFrame(
        {
            "link": [resources.describe(resource) for resource in range(len(busy))],
            "level": [resources.terms[term].owner for term in resources.term.tolist()],
            "bytes": carried,
            "bandwidth": bandwidth,
            "busy_s": busy,
            "alike": np.rint(resources.counts).astype(int),
        }
    )


def level_table(links: pd.DataFrame, machine: Machine) -> pd.DataFrame:
    """A row for each level and shared memory in use. The mean is over its links in use."""
    totals = {level.name: 2 * machine.network.n_links(k) for k, level in enumerate(machine.levels)}
    totals |= {name: machine.n_ranks // machine.ranks_sharing(m) for name, m in machine.memories.items()}
    if machine.host:
        totals[machine.host.name] = 2 * machine.n_ranks // machine.ranks_sharing(machine.host)
    rows = []
    for level, count in totals.items():
        if len(used := links[links.level == level]):
            alike = np.asarray(used.get("alike", np.ones(len(used), int)))
            mean = np.average(used.utilisation, weights=alike)
            rows.append((level, alike.sum(), count, used["bytes"] @ alike, mean, used.utilisation.max()))
    columns = ["level", "links_used", "links", "bytes", "mean_utilisation", "peak_utilisation"]
    return pd.DataFrame(rows, columns=columns)
