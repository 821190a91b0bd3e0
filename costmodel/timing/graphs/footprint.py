"""Which links an operation uses on its real groups, and how heavily."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from costmodel.programs.job import Job
from costmodel.timing.compiler.compact import CompactForm
from costmodel.timing.compiler.features import Term
from schedules.arrays import Floats, Ints

_MOST_STEPS = 2_000_000


class Links(NamedTuple):
    """The links of one kind, or copies of one shared memory, with their loads as shares of the largest."""

    ids: Ints
    shares: Floats
    n_flows: float  # The channels on the busiest, each of which gets a fair share of it.


Footprint = dict[Term, Links]


def footprint_of(job: Job) -> Footprint | None:
    """None for an operation that is too large to write out for every rank."""
    form = CompactForm(job, uses_symmetry=False)
    if form.n_steps > _MOST_STEPS:
        return None
    costs = form.compiled(lambda costs: costs)
    resources, footprint = costs.resources, {}
    loads = costs.totals @ np.array([unit.share for unit in costs.amounts.units]) * resources.scale
    n_channels = np.bincount(resources.routes.values, minlength=len(loads))
    for index, term in enumerate(resources.terms):
        of_term = np.flatnonzero(resources.term == index)
        is_link = term.owner in job.machine.network.names
        ids = resources.links[of_term] if is_link else np.arange(len(of_term))
        if (used := loads[of_term] > 0).any():
            busiest = of_term[np.argmax(loads[of_term])]
            footprint[term] = Links(
                ids[used], loads[of_term][used] / loads[busiest], float(n_channels[busiest])
            )
    return footprint
