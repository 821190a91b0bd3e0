"""The compiler's stages in order, and what they leave."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from costmodel.timing.compiler.costs import Costs
from costmodel.timing.compiler.features import Feature, Term, Unit
from costmodel.timing.compiler.graph import TimingGraph, build_graph
from costmodel.timing.compiler.paths import IF_QUICK, Paths, drop_covered, formula_of, stages_of
from costmodel.timing.compiler.sampling import reach_of, sampled_paths
from costmodel.timing.compiler.slots import SlotBytes, slot_bytes
from costmodel.timing.compiler.usage import usage_of
from costmodel.timing.contention.flow_classes import FlowClasses, flow_classes
from costmodel.timing.contention.planning import Contention, Grid, Mode, Planner, without_solver
from costmodel.timing.contention.residuals import Residuals
from costmodel.timing.contention.seeds import seeded_flows
from schedules.arrays import Floats
from schedules.steps.schedule import SIZE


@dataclass(frozen=True, eq=False)
class Compiled:
    """All vectors are multiples of `features`. Unless it is `contended`, the paths give the exact time."""

    features: list[Feature]
    formula: Paths | None  # None where too many paths could be the longest.
    graph: TimingGraph | None = None  # Kept where there is no formula.
    loads: dict[Term, Floats] = field(default_factory=dict)  # Busy times of each kind's busiest links.
    usage: dict[str, dict[Unit, float]] = field(default_factory=dict)
    slots: SlotBytes | None = None
    skew: float = 0.0  # 0 if all its ranks end together, and else about the share of its time between them.
    n_busy: int = 0  # The ranks that take any time.
    n_steps: int = 0
    contended: bool = False
    bounds: Floats | None = None  # If contended, further times that it cannot beat.
    contention: Contention = field(default_factory=Contention)
    hash_errors: Floats | None = None  # Under ECMP, the largest is how far one seed may be from the mean.

    @cached_property
    def paths(self) -> Paths:
        """Paths that hold at any point."""
        if self.formula:
            return self.formula
        assert self.graph is not None
        return stages_of(self.graph)

    @property
    def floors(self) -> Floats:
        return np.zeros((0, len(self.features))) if self.bounds is None else self.bounds

    @property
    def is_corrected(self) -> bool:
        """Whether a time takes more than a formula."""
        return self.contention.correction is not None

    @property
    def owners(self) -> list[str]:
        """The levels and shared memories that it uses."""
        return list(dict.fromkeys(term.owner for term in self.loads))

    def loads_on(self, owner: str) -> Floats:
        """Those of a level or a memory."""
        return np.concatenate([rows for term, rows in self.loads.items() if term.owner == owner])


class Finished(NamedTuple):
    """A schedule that any mode can price. A contended one has no `planner` if it is too large to solve."""

    compiled: Compiled
    planner: Planner | None = None

    def in_mode(self, mode: Mode, grid: Grid) -> Compiled:
        """With the mode "exact", raises `TooLarge` rather than give an estimate."""
        if not self.compiled.contended:
            return self.compiled
        contention = self.planner.contention(mode, grid) if self.planner else without_solver(mode)
        return replace(self.compiled, contention=contention)


class Draft:
    """All but the solver's graph, which is the most expensive stage, and of no use to a job that loses."""

    def __init__(self, costs: Costs) -> None:
        self._costs, self._graph, self.contended = costs, build_graph(costs), costs.contended
        self._uncontended = Compiled(
            costs.features,
            formula=None,
            graph=self._graph,
            loads=_loads(costs, costs.busy_totals),
            usage=usage_of(costs),
            slots=slot_bytes(costs),
            skew=_skew(self._graph),
            n_busy=int(np.count_nonzero(self._graph.exits)) * costs.symmetry.order,
            n_steps=len(costs.schedule),
        )

    @property
    def wants_seeds(self) -> bool:
        """Whether its mean over hashes is better solved than estimated."""
        collisions = self._costs.collisions
        return bool(collisions and collisions.is_worth_solving and not self._costs.schedule.skips)

    def finished(self, with_solver: bool, seeds: Sequence[Costs] = ()) -> Finished:
        costs, compiled = self._costs, self._uncontended
        if not costs.contended:
            formula = formula_of(self._graph)
            return Finished(replace(compiled, formula=formula, graph=None) if formula else compiled)

        flows: FlowClasses | None = None
        if with_solver:
            flows = seeded_flows(costs.features, seeds) if seeds else flow_classes(costs)
        # If flows only take turns on each link, every path matters, as the formula alone may then be exact.
        every_path = formula_of(self._graph, IF_QUICK) if flows and flows.take_turns else None
        formula = every_path or self._sampled_paths
        floors = _floors(costs, _loads(costs, costs.totals) if seeds else compiled.loads, formula)
        compiled = replace(compiled, formula=formula, graph=None, contended=True, bounds=floors)
        if error := costs.collisions and costs.collisions.error(is_solved=bool(seeds)):
            compiled = replace(compiled, hash_errors=error * _on_uplinks(costs, compiled.loads, formula))
        if not flows:
            return Finished(compiled)
        residuals = Residuals(costs, flows, self._reach, formula.vectors, floors)
        return Finished(compiled, Planner(residuals, take_turns=every_path is not None))

    @cached_property
    def _reach(self) -> Floats:
        return reach_of(self._graph)

    @cached_property
    def _sampled_paths(self) -> Paths:
        return sampled_paths(self._graph, self._reach)


def _loads(costs: Costs, totals: Floats) -> dict[Term, Floats]:
    columns, resources = {feature: column for column, feature in enumerate(costs.features)}, costs.resources
    loads = {}
    for index, term in enumerate(resources.terms):
        of_term = resources.term == index
        busiest = drop_covered(totals[of_term] * resources.scale[of_term, None])
        loads[term] = np.zeros((len(busiest), len(columns)))
        for unit in np.flatnonzero(busiest.any(axis=0)):
            loads[term][:, columns[costs.feature(term, int(unit))]] = busiest[:, unit]
    return loads


def _floors(costs: Costs, loads: dict[Term, Floats], formula: Paths) -> Floats:
    """The busiest resources' bytes, and the paths as they would be if no flow took any time."""
    busiest = np.concatenate((formula.vectors[:0], *loads.values()))
    is_lone_collective = any(unit.quantity == SIZE for unit in costs.amounts.units)
    if is_lone_collective:  # No byte moves before the launch.
        busiest[:, [feature.term.owner == "launch" for feature in costs.features]] = 1
    is_flow = [feature.term.plain in costs.resources.terms for feature in costs.features]
    return drop_covered(np.concatenate((busiest, np.where(is_flow, 0, formula.vectors))))


def _on_uplinks(costs: Costs, loads: dict[Term, Floats], formula: Paths) -> Floats:
    """The time that bytes take on a fat tree's uplinks, along a path or on the busiest."""
    is_uplink = [feature.term.tier > 0 for feature in costs.features]
    return drop_covered(np.concatenate((formula.vectors, *loads.values())) * is_uplink)


def _skew(graph: TimingGraph) -> float:
    """Measured at a point where each feature adds as much to the longest path as any other."""
    exits = graph.exits[graph.exits > 0]
    if not len(exits) or not np.ptp(exits):
        return 0.0
    multiples = graph.longest(np.ones((1, graph.classes.vectors.shape[1])))[0]
    times = graph.times(np.divide(1, multiples, out=np.zeros(len(multiples)), where=multiples > 0))[exits]
    return max(float(1 - times.mean() / times.max()), 1e-6) if times.any() else 1.0
