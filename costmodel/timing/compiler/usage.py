"""How much a schedule moves and computes in the whole machine."""

from __future__ import annotations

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
    n_links, found = len(resources.links), dict[str, Floats]()
    for k in np.unique(resources.kinds.level).tolist():
        chosen = np.flatnonzero(resources.kinds.level == k)
        found[f"{costs.machine.levels[k].name}.bytes"] = (
            resources.counts[:n_links][chosen] @ costs.totals[chosen]
        )

    kinds = {"reduce.bytes": s.kind == Kind.REDUCE, "compute.operations": s.kind == Kind.COMPUTE}
    if s.memories:
        accesses = (s.kind == Kind.LOAD) | (s.kind == Kind.STORE)
        kinds |= {f"{name}.bytes": accesses & (s.peer == k) for k, name in enumerate(s.memories)}
    times = [(key, chosen, 1) for key, chosen in kinds.items()]
    times += [(f"{costs.buffer.name}.bytes", s.kind == Kind.RECEIVE, 2)] if costs.buffer else []
    for key, chosen, each in times:
        steps = np.bincount(s.amount[chosen], s.repeats[chosen] if s.skips else None, len(amounts.unit))
        own = np.bincount(amounts.unit, steps * amounts.count, len(amounts.units)) * (
            each * costs.symmetry.order
        )
        found[key] = np.add(own, found.get(key, 0), dtype=float)
    named = {
        key: {amounts.units[u]: float(own[u]) for u in np.flatnonzero(own)} for key, own in found.items()
    }
    return {key: own for key, own in named.items() if own}
