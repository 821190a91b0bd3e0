"""The bound of a design, whether that has one collective or a program."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import cast

from costmodel.inputs.expressions import Expr, Scope, name, number
from costmodel.programs.candidates import candidates
from costmodel.programs.collective import Call, read_call
from costmodel.programs.design import Design
from costmodel.programs.flattening import Sequenced
from costmodel.programs.job import Transport
from costmodel.programs.operations import CollectiveOperation
from costmodel.programs.program_jobs import own_names
from costmodel.timing.bounds.collective import Bound, CollectiveBound
from costmodel.timing.bounds.figures import BestFigures
from costmodel.timing.bounds.programs import ProgramBound
from schedules.steps.schedule import SIZE


class BoundFormula:
    """Nothing is worked out before it is asked for."""

    def __init__(self, design: Design) -> None:
        self.design = design

    def expr(self, given: Collection[str] = (), search: bool = True) -> Expr:
        """In the design's settings, for points that give these names. NaN if the design has no work.

        Without `search` it has only the cuts that the levels show, whose cost grows with the ranks.
        """
        return self._bound.expr(given, search) if self._bound else number(math.nan)

    def at_defaults(self) -> Bound | None:
        return self._bound.at(Scope(self.design.definitions)) if self._bound else None

    @cached_property
    def _bound(self) -> CollectiveBound | ProgramBound | None:
        design, machine = self.design, self.design.machine
        if design.collective is not None:
            work = read_call(
                machine, design.collective, design.groups, design.labels["dtype"], design.settings
            )
            figures = BestFigures(machine, self._transports(work, {}))
            return CollectiveBound(work, name(SIZE), machine.home, figures, design.definitions)
        if design.reason or not (design.jobs or design.combine):
            return None
        job = design.combine((0,) * len(design.options)) if design.combine else design.jobs[0]
        program, bounds, every = cast(Sequenced, job.outline()).program, {}, []
        for place, operation in enumerate(program.operations):
            if isinstance(operation, CollectiveOperation):
                work, size = operation.call, job.quantities[operation.quantity].value
                every += (transports := self._transports(work, own_names(work, size)))
                figures = BestFigures(machine, transports)
                bounds[place] = CollectiveBound(work, size, operation.memory, figures, design.definitions)
        return ProgramBound(program, job.quantities, bounds, BestFigures(machine, every))

    def _transports(self, work: Call, own: Mapping[str, Expr]) -> list[Transport | None]:
        """The protocols that the design uses, and those that `auto` would try."""
        design = self.design
        if not (design.machine.protocols or design.machine.library):
            return [None]
        settings = {key: value for key, value in design.settings.items() if key != "max_messages"}
        jobs = (*design.jobs, *(job for option in design.options for job in option))
        return [
            *(transport for job in jobs for transport in job.transports if transport),
            *(
                found.transport
                for found in candidates(work, None, settings, design.definitions, own).eligible
            ),
        ]
