"""A study's one collective, as a program of one operation."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from costmodel.inputs.dtypes import dtype_itemsize
from costmodel.inputs.expressions import name, number
from costmodel.inputs.units import SIZE as BYTES
from costmodel.programs.collective import read_call
from costmodel.programs.design import Design
from costmodel.programs.operations import CollectiveOperation, Quantity, Run
from costmodel.programs.program import Program
from costmodel.programs.program_jobs import with_program
from costmodel.programs.ranks import groups_with_the_dead
from costmodel.studies.work import (
    WORK_NUMBERS,
    AlgorithmByCollective,
    algorithm_for,
    read_algorithm,
    read_collective,
)
from schedules.algorithm import Algorithm
from schedules.collectives import COLLECTIVES
from schedules.errors import InputError
from schedules.steps.schedule import SIZE


def collective_design(design: Design, folder: Path | None = None) -> Design:
    """A started design, with the one collective that its settings name."""
    settings = design.settings
    given = settings.get("algorithm")
    if not isinstance(given, AlgorithmByCollective):
        given = read_algorithm(given, folder)
    named = settings.get("collective") or (given.default_collective if isinstance(given, Algorithm) else None)
    if named is None:
        raise InputError(f'the study needs "collective" or "program". Collectives: {", ".join(COLLECTIVES)}.')
    collective = read_collective(named)
    algorithm = algorithm_for(collective, given, folder)
    machine = design.machine
    groups = groups_with_the_dead(machine, settings) if machine.network.has_dead_members else design.groups
    call = read_call(machine, collective, groups, design.labels["dtype"], settings)
    operation = CollectiveOperation(collective, call, algorithm, SIZE, design.machine.home)
    program = Program(design.machine.network, [np.concatenate(design.groups)], [operation], (Run(0, ()),))
    size = Quantity(name(SIZE), dtype_itemsize(call.dtype))
    return with_program(_with_size(design, collective), program, {SIZE: size})


def _with_size(design: Design, collective: str) -> Design:
    """Of `size` and `n_elem`, the one that is not given follows from the other."""
    definitions = dict(design.definitions)
    if "n_elem" in definitions:
        definitions[SIZE] = name("n_elem") * name("itemsize") * number(1, BYTES)
    else:
        if SIZE not in definitions and collective != "barrier":
            raise InputError('the study needs "size" or "n_elem", such as size: 1 MiB.')
        definitions.setdefault(SIZE, number(0, BYTES))
        definitions["n_elem"] = name(SIZE) / name("itemsize") / number(1, BYTES)
    return replace(
        design,
        definitions=definitions,
        ranges={**design.ranges, **WORK_NUMBERS},
        labels={**design.labels, "collective": collective},
        collective=collective,
    )
