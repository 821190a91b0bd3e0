"""The bound of a design, whether that has one collective or a program."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

from costmodel.inputs.display import UnitsOf
from costmodel.inputs.expressions import Expr, Scope, balanced, number
from costmodel.programs.counts import counts_by_stage
from costmodel.programs.design import Design
from costmodel.programs.operations import CollectiveOperation, Repeat, Run, Transport
from costmodel.programs.pipeline import Pipeline
from costmodel.programs.program import Program
from costmodel.programs.program_jobs import candidates_or_reason, names_of_a_call
from costmodel.programs.unrolling import as_runs
from costmodel.timing.bounds.collective import Bound, CollectiveBound
from costmodel.timing.bounds.links import BestParameters
from costmodel.timing.bounds.programs import ProgramBound


class BoundFormula:
    """Cheap to construct: the bounds are derived on first use."""

    def __init__(self, design: Design) -> None:
        self.design, self._alternatives = design, [BoundFormula(other) for other in design.alternatives]
        self._transports: dict[CollectiveBound, list[Transport | None]] = {}

    def expr(self, given: Collection[str] = (), search: bool = True) -> Expr:
        """The bound as a formula, valid while only the names in `given` vary. NaN if there is no work.

        Without `search` it uses only the cuts of `divisions`, which are cheap to find.
        """
        bound = balanced("max", [bound.expr(given, search) for bound in self._bounds] or [number(math.nan)])
        return balanced("min", [bound, *(other.expr(given, search) for other in self._alternatives)])

    def at_defaults(self, units_of: UnitsOf) -> Bound | None:
        """`units_of` gives the units for the sizes and bandwidths in the bound's description."""
        scope, time_of = Scope(self.design.definitions), attrgetter("time_s")
        highest = max((bound.at(scope, units_of) for bound in self._bounds), key=time_of, default=None)
        of_each = [highest, *(other.at_defaults(units_of) for other in self._alternatives)]
        return min(filter(None, of_each), key=time_of, default=None)

    @cached_property
    def _bounds(self) -> list[CollectiveBound | ProgramBound]:
        design, program = self.design, self.design.program
        if design.collective is not None:
            assert program is not None
            (operation,) = program.operations
            assert isinstance(operation, CollectiveOperation)
            return [self._of_collective(operation, {})]
        if design.reason or program is None:
            return []
        if isinstance(program.graph, Pipeline):
            stages = _work_of_stages(program, program.graph, Scope(design.definitions))
            return [self._of_program(stage) for stage in stages]
        return [self._of_program(as_runs(program, program.graph) if program.graph else program)]

    def _of_program(self, program: Program) -> ProgramBound:
        running = {run.operation for run, count in program.counts(program.runs).items() if count}
        bounds = {}
        for index in sorted(running):
            if isinstance(operation := program.operations[index], CollectiveOperation):
                size = self.design.quantities[operation.quantity].value
                bounds[index] = self._of_collective(operation, names_of_a_call(operation.call, size))
        every = [transport for bound in bounds.values() for transport in self._transports[bound]]
        best = BestParameters(self.design.machine, every)
        return ProgramBound(program, self.design.quantities, bounds, best)

    def _of_collective(
        self, operation: CollectiveOperation, local_names: Mapping[str, Expr]
    ) -> CollectiveBound:
        """With the protocols that the design uses for it, and those that `auto` would try."""
        design, machine = self.design, self.design.machine
        transports: list[Transport | None] = [None]
        if machine.protocols or machine.library:
            settings = {key: value for key, value in design.settings.items() if key != "max_messages"}
            transports = [
                way.transport
                for algorithm in dict.fromkeys((operation.algorithm, None))
                for way in candidates_or_reason(
                    operation.call, algorithm, settings, design.definitions, local_names
                ).eligible
            ] or transports
        size, best = design.quantities[operation.quantity].value, BestParameters(machine, transports)
        bound = CollectiveBound(operation.call, size, operation.memory, best, design.definitions)
        self._transports[bound] = transports
        return bound


def _work_of_stages(program: Program, pipeline: Pipeline, scope: Scope) -> Iterator[Program]:
    """For each pipeline stage that could be the busiest, a program of its work with no pipeline bubbles."""
    counts = counts_by_stage(program, pipeline, scope)
    for s in pipeline.stages_that_may_be_busiest:
        stage, operations, runs = pipeline.stages[s], list(program.operations[:-1]), list[Run]()
        on = next(each.on for each in pipeline.stages if each.blocks == stage.blocks)
        for block in dict.fromkeys(stage.blocks):
            if counts[s][block]:
                overlaps = block in stage.gradients
                before = [k for k, run in enumerate(runs) if run.after or k == 0][-1:]
                operations.append(Repeat("", (Run(block, (), on),), counts[s][block]))
                runs.append(Run(len(operations) - 1, () if overlaps else tuple(before), on))
        yield replace(program, operations=operations, runs=tuple(runs))
