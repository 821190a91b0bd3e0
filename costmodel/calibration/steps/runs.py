"""Predicting measured steps on one machine, for many values of its parameters at once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from costmodel.calibration.steps.reading import MeasuredStep
from costmodel.inputs.expressions import Scope, number
from costmodel.inputs.units import SIZE
from costmodel.machines import Machine
from costmodel.programs.choice import Choice
from costmodel.programs.design import Design, start_design
from costmodel.programs.job import Engine
from costmodel.studies.results import STEP_BYTES
from costmodel.workloads.transformer.design import memory_of, ready_to_train, with_step
from costmodel.workloads.transformer.placement import ranks_wanted
from costmodel.workloads.transformer.sizing import on_a_slice, unfit
from costmodel.workloads.transformer.tori import torus_level
from schedules.arrays import Floats
from schedules.errors import InputError


class Runs:
    """Each run is the program that a study of it would be, on its row's `torus` if the machine is one.

    It did run, so it is not asked to fit in memory. `design` has the machine, with room for the other runs.
    """

    def __init__(self, steps: Sequence[MeasuredStep], machine: Machine, engine: Engine) -> None:
        numbers = {f"{memory_of(machine)}.capacity": number(math.inf, SIZE)}
        tori = [step.hardware.get("torus") if torus_level(machine) == 0 else None for step in steps]

        @cache
        def design_on(torus: tuple[int, ...] | None) -> Design:
            shape = {f"{machine.levels[0].name}.shape": torus} if torus else {}
            started = start_design({"machine": machine, **shape}, numbers)
            layouts = [step.layout for step, its in zip(steps, tori, strict=True) if its == torus]
            n_ranks = max((ranks_wanted(started.machine, layout) for layout in layouts), default=1)
            return ready_to_train(started, numbers, n_ranks)

        self.design, self._choices = design_on(None), list[Choice]()
        for step, design in zip(steps, map(design_on, tori), strict=True):
            if reason := unfit(design.machine, step.layout.dtype, step.layout.gpus):
                raise InputError(f"{step.place}: {reason}.")
            self._choices.append(
                Choice(with_step(on_a_slice(design, numbers, step.layout), step.layout), engine)
            )

    def times(self, values: Mapping[str, Floats]) -> Floats:
        """`values` has a column of each setting. The result has their rows, and a column for each run."""
        rows = {key: np.ravel(column) for key, column in values.items()}
        return np.column_stack([choice.fastest(rows)[0] for choice in self._choices])

    def memory(self) -> Floats:
        return np.array([Scope(choice.design.definitions)[STEP_BYTES] for choice in self._choices])
