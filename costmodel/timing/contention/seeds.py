"""The solver's mean over several hash seeds, for a small schedule on a fat tree that routes by ECMP."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from costmodel.timing.compiler.costs import Costs
from costmodel.timing.compiler.features import Feature
from costmodel.timing.contention.flow_classes import FlowClasses, flow_classes
from costmodel.timing.contention.solver import FlowGraph, Numbers, Solver
from schedules.arrays import Floats


class MeanSolver(Solver):
    """Its graphs take the same numbers. The `budget` and the work are those of all of them together."""

    def __init__(self, graphs: Sequence[FlowGraph]) -> None:
        self._solvers = [Solver(graph) for graph in graphs]
        self.work = sum(solver.work for solver in self._solvers)

    def solve(self, numbers: Numbers, budget: int, path: object = None) -> tuple[Floats, Floats]:
        times, work = np.zeros((2, len(numbers.features)))
        for solver in self._solvers:
            solver.work = max(1, self.work // len(self._solvers))
            of_seed = solver.solve(numbers, budget // len(self._solvers))
            times, work = times + of_seed[0], work + of_seed[1]
        return times / len(self._solvers), work


@dataclass(frozen=True, eq=False)
class SeededFlows(FlowClasses):
    graphs: Sequence[FlowGraph]  # One for each seed.

    @cached_property
    def solver(self) -> Solver:
        return MeanSolver(self.graphs)


def seeded_flows(features: list[Feature], seeds: Sequence[Costs]) -> SeededFlows:
    """`seeds` are one schedule's costs with the routes of each seed. The solver takes these `features`."""
    drawn = [flow_classes(costs) for costs in seeds]
    first, graphs = drawn[0], []
    assert first is not None
    for costs, classes in zip(seeds, drawn, strict=True):
        assert classes is not None and classes.units == first.units
        column = np.array([features.index(feature) for feature in costs.features])
        term = np.array([*map(first.terms.index, classes.terms), -1])  # A limit of -1 stays so.
        delays, flows = classes.graph.delays, classes.graph.flows
        delays = delays._replace(feature=column[delays.feature])
        flows = flows._replace(term=term[flows.term], limit=term[flows.limit])
        graphs.append(classes.graph._replace(delays=delays, flows=flows))
    return SeededFlows(graphs[0], first.units, first.terms, take_turns=False, graphs=graphs)
