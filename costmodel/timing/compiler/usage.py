"""How much a schedule moves and computes in the whole machine."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from costmodel.timing.compiler.costs import Costs
from costmodel.timing.compiler.features import Unit
from schedules.arrays import Floats
from schedules.steps.schedule import Kind


def usage_of(costs: Costs) -> dict[str, dict[Unit, float]]:
    """Multiples of units, by "LEVEL.bytes", "MEMORY.bytes", "reduce.bytes" and "compute.operations".

    A level counts bytes once for each link that they cross, and a memory all that is read and written.
    """
    s, resources, amounts = costs.schedule, costs.resources, costs.amounts
    by_key: dict[str, Floats] = defaultdict(lambda: np.zeros(len(amounts.units)))
    for level in np.unique(resources.kinds.level).tolist():
        links = np.flatnonzero(resources.kinds.level == level)
        by_key[f"{costs.machine.levels[level].name}.bytes"] += resources.counts[links] @ costs.totals[links]

    def count(key: str, chosen: np.ndarray, times: int = 1) -> None:
        steps = np.bincount(s.amount[chosen], s.repeats[chosen] if s.skips else None, len(amounts.unit))
        of_units = np.bincount(amounts.unit, steps * amounts.count, len(amounts.units))
        by_key[key] += of_units * (times * costs.symmetry.order)

    count("reduce.bytes", s.kind == Kind.REDUCE)
    count("compute.operations", s.kind == Kind.COMPUTE)
    for index, memory in enumerate(s.memories):
        count(f"{memory}.bytes", ((s.kind == Kind.LOAD) | (s.kind == Kind.STORE)) & (s.peer == index))
    if costs.buffer:  # A message is written to its slot, and read.
        count(f"{costs.buffer.name}.bytes", s.kind == Kind.RECEIVE, times=2)
    return {
        key: {amounts.units[u]: float(multiples[u]) for u in np.flatnonzero(multiples)}
        for key, multiples in by_key.items()
        if multiples.any()
    }
