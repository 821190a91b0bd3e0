"""The compiler's stages in order, and what they leave."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np

from costmodel.timing.compiler.costs import Costs
from costmodel.timing.compiler.features import Feature, Unit
from costmodel.timing.compiler.graph import TimingGraph, build_graph
from costmodel.timing.compiler.paths import IF_QUICK, Paths, drop_covered, formula_of, stages_of
from costmodel.timing.compiler.room import SlotRoom, slot_room
from costmodel.timing.compiler.sampling import reach_of, sampled_paths
from costmodel.timing.compiler.usage import usage_of
from costmodel.timing.contention import (
    Contention,
    Correction,
    Fluid,
    Mode,
    Probe,
    find_sharing,
    flow_graph,
)
from schedules.arrays import Floats
from schedules.steps.schedule import SIZE


@dataclass(frozen=True, eq=False)
class Compiled:
    """All vectors are multiples of `features`. Unless it is `contended`, the paths give the exact time."""

    features: list[Feature]
    formula: Paths | None  # None where too many paths could be the longest.
    graph: TimingGraph | None = None  # Kept where there is no formula.
    loads: dict[str, Floats] = field(default_factory=dict)  # For each level and so on, its busiest resources.
    usage: dict[str, dict[Unit, float]] = field(default_factory=dict)
    room: SlotRoom | None = None
    skew: float = 0.0  # 0 if all its ranks end together, and else about the share of its time between them.
    n_busy: int = 0  # The ranks that take any time.
    n_steps: int = 0
    contended: bool = False
    bounds: Floats | None = None  # If contended, further times that it cannot beat.
    sharing: Contention = field(default_factory=Contention)

    @cached_property
    def paths(self) -> Paths:
        """Paths that hold at any point."""
        return self.formula or stages_of(cast(TimingGraph, self.graph))

    @property
    def floors(self) -> Floats:
        return np.zeros((0, len(self.features))) if self.bounds is None else self.bounds

    @property
    def is_corrected(self) -> bool:
        """Whether a time takes more than a formula."""
        return self.sharing.correction is not None or self.sharing.is_solved

    @property
    def correction(self) -> Correction | None:
        return self.sharing.correction


class Draft:
    """All but the correction, which is the dearest stage and of no use to a job that loses anyway."""

    def __init__(self, costs: Costs) -> None:
        self._costs, self._graph, loads = costs, (graph := build_graph(costs)), _loads(costs)
        n_busy, room = int(np.count_nonzero(graph.exits)) * costs.fold.order, slot_room(costs)
        found = loads, usage_of(costs), room, _skew(graph), n_busy, len(costs.schedule)
        self._plain = Compiled(costs.features, None, graph, *found)
        self.contended = costs.contended

    def finished(self, mode: Mode) -> Compiled:
        costs, graph, plain = self._costs, self._graph, self._plain
        if not costs.contended:
            formula = formula_of(graph)
            return replace(plain, formula=formula, graph=None) if formula else plain
        flows = None if mode == "rough" else flow_graph(costs)
        in_turn = formula_of(graph, IF_QUICK) if flows and flows.is_in_turn else None
        formula = in_turn or self._sampled
        floors = _floors(costs, plain.loads, formula)
        probe = flows and Probe(costs, Fluid(flows), self._reach, formula.vectors, floors)
        sharing = find_sharing(probe, in_turn is not None, mode)
        return replace(plain, formula=formula, graph=None, contended=True, bounds=floors, sharing=sharing)

    @cached_property
    def _reach(self) -> Floats:
        return reach_of(self._graph)

    @cached_property
    def _sampled(self) -> Paths:
        return sampled_paths(self._graph, self._reach)


def _loads(costs: Costs) -> dict[str, Floats]:
    columns = {feature: column for column, feature in enumerate(costs.features)}
    loads: dict[str, Floats] = {}
    for place, term in enumerate(costs.resources.terms):
        chosen = costs.resources.term == place
        totals = drop_covered(costs.totals[chosen] * costs.resources.scale[chosen, None])
        own = np.zeros((len(totals), len(columns)))
        for unit in np.flatnonzero(totals.any(axis=0)):
            own[:, columns[costs.feature(term, int(unit))]] = totals[:, unit]
        loads[term.owner] = np.concatenate((loads.get(term.owner, own[:0]), own))
    return loads


def _floors(costs: Costs, loads: dict[str, Floats], formula: Paths) -> Floats:
    """The busiest resources' bytes, and the paths as they would be if no flow took any time."""
    busiest = np.concatenate((formula.vectors[:0], *loads.values()))
    if any(
        unit.quantity == SIZE for unit in costs.amounts.units
    ):  # A lone collective starts with its launch.
        busiest[:, [feature.term.owner == "launch" for feature in costs.features]] = 1
    is_flow = [feature.term.plain in costs.resources.terms for feature in costs.features]
    return drop_covered(np.concatenate((busiest, np.where(is_flow, 0, formula.vectors))))


def _skew(graph: TimingGraph) -> float:
    exits = graph.exits[graph.exits > 0]
    if not len(exits) or not np.ptp(exits):
        return 0.0
    most = graph.longest(np.ones((1, graph.classes.vectors.shape[1])))[0]
    times = graph.times(1 / most.clip(min=1e-300) * (most > 0))[exits]
    return max(float(1 - times.mean() / times.max()), 1e-6) if times.any() else 1.0
