"""Counting the bytes on each resource: in each round, for a flow's time, and in all, for the lower bound."""

from __future__ import annotations

import numpy as np

from costmodel.timing.compiler.features import Amounts
from costmodel.timing.compiler.flows import Flows, Resources
from costmodel.timing.jit import kernel
from schedules.arrays import Floats, Ints

Array = np.ndarray


def count_loads(flows: Flows, resources: Resources, amounts: Amounts, shared: bool) -> tuple[Floats, Floats]:
    """Two tables of multiples of units.

    The first has, for each of `resources.terms` and each flow, the most that a resource of that term on the
    flow's route carries in the flow's round. Flows of unrelated buffers are not counted together: their
    rounds say nothing of whether they meet. The second has the total for each resource and unit.
    """
    n_flows, unit = len(flows.route), amounts.unit[flows.amount]
    batch = batches(flows, amounts) if shared else np.arange(n_flows)
    loads = np.zeros((len(resources.terms), n_flows))
    totals = np.zeros((len(resources.term), len(amounts.units)))
    order, weight = np.argsort(batch, kind="stable"), amounts.count[flows.amount] * (flows.repeats > 0)
    routes = *resources.routes, resources.uses, resources.term, resources.scale
    _count(order, batch, flows.route, weight, flows.repeats, unit, amounts.pieces, *routes, loads, totals)
    return loads, totals


def batches(flows: Flows, amounts: Amounts) -> Ints:
    """Equal for flows that are counted together: those of one round, and of one buffer."""
    families: dict[tuple[str, int], int] = {}
    family = [families.setdefault((unit.family, unit.cut), len(families)) for unit in amounts.units]
    return (
        flows.round.astype(np.int64) * len(families) + np.array(family, np.int32)[amounts.unit][flows.amount]
    )


@kernel(lambda order, *_: 60 * len(order))
def _count(
    order: Array, batch: Array, route: Array, weight: Array, repeats: Array, unit: Array, pieces: Array,
    starts: Array, crossed: Array, uses: Array, term: Array, scale: Array, loads: Array, totals: Array,
) -> None:  # fmt: skip
    carried = np.zeros(len(term))
    first = 0
    while first < len(order):
        end = first
        while end < len(order) and batch[order[end]] == batch[order[first]]:
            end += 1
        for stage in range(3):  # Add the batch's flows, read off what each meets, and clear.
            for at in range(first, end):
                flow = order[at]
                size = pieces[unit[flow]]
                for k in range(starts[route[flow]], starts[route[flow] + 1]):
                    r = crossed[k]
                    if stage == 0:
                        carried[r] += weight[flow] * size * uses[k]
                        totals[r, unit[flow]] += weight[flow] * uses[k] * repeats[flow]
                    elif stage == 1:
                        loads[term[r], flow] = max(loads[term[r], flow], carried[r] / size * scale[r])
                    else:
                        carried[r] = 0
        first = end
