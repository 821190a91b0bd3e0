"""Predicting measured steps on one machine, for many values of its parameters at once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from costmodel.calibration.steps.reading import MeasuredStep
from costmodel.inputs.expressions import Scope, number
from costmodel.inputs.units import SIZE
from costmodel.machines import Machine
from costmodel.programs.choice import Choice
from costmodel.programs.design import start_design
from costmodel.programs.job import Engine
from costmodel.studies.results import STEP_BYTES
from costmodel.workloads.transformer.design import memory_of, ready_to_train, with_step
from costmodel.workloads.transformer.sizing import unfit
from schedules.arrays import Floats
from schedules.errors import InputError


class Runs:
    """Each run is the program that a study of it would be.

    It did run, so it is not asked to fit in memory.
    """

    def __init__(self, steps: Sequence[MeasuredStep], machine: Machine, engine: Engine) -> None:
        numbers = {f"{memory_of(machine)}.capacity": number(math.inf, SIZE)}
        gpus = max(step.layout.gpus for step in steps)
        self.design = ready_to_train(start_design({"machine": machine}, numbers), numbers, gpus)
        for step in steps:
            if reason := unfit(self.design.machine, step.layout.dtype, step.layout.gpus):
                raise InputError(f"{step.place}: {reason}.")
        self._choices = [Choice(with_step(self.design, step.layout), engine) for step in steps]

    def times(self, values: Mapping[str, Floats]) -> Floats:
        """`values` has a column of each setting. The result has their rows, and a column for each run."""
        rows = {key: np.ravel(column) for key, column in values.items()}
        return np.column_stack([choice.fastest(rows)[0] for choice in self._choices])

    def memory(self) -> Floats:
        return np.array([Scope(choice.design.definitions)[STEP_BYTES] for choice in self._choices])
