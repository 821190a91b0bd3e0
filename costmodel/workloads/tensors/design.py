"""A study's `tensors` and `program` as a design."""

from __future__ import annotations

from dataclasses import replace

from costmodel.programs.design import Design, with_late_ranks
from costmodel.programs.program import Program
from costmodel.programs.program_jobs import with_program
from costmodel.studies import Study
from costmodel.workloads.tensors.reader import ProgramReader
from schedules.errors import InputError


def program_design(design: Design, study: Study) -> Design:
    """A started design, with the study's `tensors` and `program`."""
    for key in ("collective", "traffic"):
        if key in design.settings:
            raise InputError(
                f"{key} does not go with tensors or a program. Write it in a step of the program."
            )
    design = with_late_ranks(design)[0]
    reader = ProgramReader(design, study)
    steps, values = reader.steps, reader.values
    resident = steps.holdings.resident(list(steps.held.values()), design.machine)
    return with_program(
        replace(design, definitions={**design.definitions, **values.algebra.definitions}),
        Program(design.machine.network, reader.sets, reader.operations, tuple(reader.runs)),
        steps.quantities.by_name,
        {memory: size.expr for memory, size in resident.items()},
        (values.definitions, values.ranges),
    )
