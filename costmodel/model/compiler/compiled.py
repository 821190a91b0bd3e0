"""The compiler's stages in order, and what they leave."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from costmodel.jobs.job import Job
from costmodel.model.compiler.correction import Correction, plan_correction
from costmodel.model.compiler.costs import Costs
from costmodel.model.compiler.features import Feature
from costmodel.model.compiler.graph import build_graph
from costmodel.model.compiler.messages import match_messages
from costmodel.model.compiler.paths import PathFinder, Paths, drop_covered
from costmodel.model.compiler.room import SlotRoom, slot_room
from schedules.arrays import Floats
from schedules.errors import TooLarge
from schedules.steps.schedule import SIZE, Schedule


@dataclass(frozen=True, eq=False)
class Compiled:
    """All vectors are multiples of `features`."""

    features: list[Feature]
    formula: Paths | None  # None where too many paths could be the longest.
    finder: PathFinder | None  # Kept where there is no formula.
    contended: bool
    floors: Floats  # Lower bounds if contended: the busiest resources' bytes, and paths without flows.
    correction: Correction | None
    uncorrected: bool  # Whether it is contended and too large for a correction.
    room: SlotRoom | None
    n_steps: int

    @cached_property
    def paths(self) -> Paths:
        """Paths that hold at any point."""
        return self.formula or cast(PathFinder, self.finder).stages()


def structure_of(job: Job) -> Hashable:
    """Jobs with equal values compile to the same thing, whatever their numbers, element type or protocol."""
    m = job.machine
    shape = m.levels, tuple(m.memories.values()), m.host, m.home, m.slots
    return job.structure, shape, job.buffer_kind, _extras(job)


def _extras(job: Job) -> tuple[tuple[str, ...], bool, bool, bool]:
    """The levels with a ramp, and whether the job has an overhead, protocols and a limit on reductions."""
    owners = ("", *(f"{protocol}." for protocol in job.machine.protocols))

    def has(key: str) -> bool:
        of_transports = (job.figure(via, key) for via in range(len(job.transports)))
        return any(owner + key in job.definitions for owner in owners) or any(of_transports)

    names = job.machine.network.names
    ramped = tuple(
        level for level in names if f"{level}.bandwidth" in job.definitions and has(f"{level}.ramp")
    )
    return ramped, has("send_overhead"), any(job.transports), job.shares_reduction


def classify(job: Job) -> tuple[Schedule, Costs]:
    schedule = job.build()
    messages = match_messages(schedule, job.machine.slots)
    return schedule, Costs(schedule, messages, job.machine, job.buffer_kind, *_extras(job))


def compile_job(job: Job) -> Compiled:
    try:
        schedule, costs = classify(job)
        graph = build_graph(schedule, costs, costs.stages)
    except TooLarge as error:
        raise (
            error if str(error).startswith(job.algorithm) else TooLarge(f"{job.algorithm}: {error}")
        ) from None
    finder = PathFinder(graph, costs.starts, costs.vectors)
    formula = finder.formula()
    room, machine, messages = None, job.machine, costs.messages
    if costs.buffer and machine.slots:
        room = slot_room(messages, costs.amounts, machine.slots, machine.ranks_sharing(costs.buffer))
    floors, correction, uncorrected = np.zeros((0, len(costs.features))), None, False
    if costs.contended:
        floors = np.concatenate(
            (_floors(costs, SIZE in job.quantities), _without_flows(costs, finder, formula))
        )
        correction, uncorrected = plan_correction(
            schedule, costs, graph, one_collective=SIZE in job.quantities
        )
    return Compiled(
        costs.features,
        formula,
        None if formula else finder,
        costs.contended,
        floors,
        correction,
        uncorrected,
        room,
        len(schedule),
    )


def _floors(costs: Costs, one_collective: bool) -> Floats:
    columns = {feature: column for column, feature in enumerate(costs.features)}
    floors = [np.zeros((0, len(columns)))]
    for place, term in enumerate(costs.resources.terms):
        chosen = costs.resources.term == place
        totals = drop_covered(costs.totals[chosen] * costs.resources.scale[chosen, None])
        floors.append(np.zeros((len(totals), len(columns))))
        for unit in np.flatnonzero(totals.any(axis=0)):
            floors[-1][:, columns[costs.feature(term, int(unit))]] = totals[:, unit]
    stacked = np.concatenate(floors)
    stacked[:, [feature.term.owner == "launch" for feature in costs.features]] = one_collective
    return stacked


def _without_flows(costs: Costs, finder: PathFinder, formula: Paths | None) -> Floats:
    """Paths as they would be if no flow took any time. With no formula, one path with the most latencies."""
    paths = formula or finder.formula_along(np.array([[float(f.term.is_latency) for f in costs.features]]))
    is_flow = [feature.term.plain in costs.resources.terms for feature in costs.features]
    return drop_covered(np.where(is_flow, 0, paths.vectors if paths else costs.vectors[:0]))
