"""Predicting measured runs on one machine, for many values of its constants at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple, cast

import numpy as np

from costmodel.calibration.serving.reading import MEASURED, MeasuredRun
from costmodel.inputs.expressions import Scope, name, number
from costmodel.inputs.expressions.folding import Code, Folded, folded
from costmodel.machines import Machine
from costmodel.machines.compute import COMPUTE, SERVING_CONSTANTS
from costmodel.programs.design import start_design
from costmodel.programs.job import Engine
from costmodel.timing.graphs.mix import MixModel, MixScope
from costmodel.workloads.transformer.serving.design import serving_design
from schedules.arrays import Floats
from schedules.errors import InputError, located

CONSTANTS = tuple(f"{COMPUTE}.{key}" for key in SERVING_CONSTANTS)


class _Alike(NamedTuple):
    """Some runs, by their indices, whose formulas differ only in their numbers."""

    rows: list[int]
    function: Folded


class Runs:
    """Each run is the deployment that a study of it would be. It did run, so it need not fit in memory.

    Collectives keep the times that they have at the machine's own constants, `start`. Those of a closed loop
    on joint workers do not depend on the constants, and the others hardly do.
    """

    def __init__(self, runs: Sequence[MeasuredRun], machine: Machine, engine: Engine) -> None:
        by_design = defaultdict[Hashable, list[int]](list)
        for index, run in enumerate(runs):
            by_design[tuple(run.settings.items()), tuple(run.numbers)].append(index)
        by_code = defaultdict[Code, list[_Alike]](list)
        for rows in by_design.values():
            with located(runs[rows[0]].place):
                model = _model_of(runs[rows[0]], machine, engine)
                function = _function_of(model, [runs[row] for row in rows])
            by_code[function.code].append(_Alike(rows, function))
        self.start = np.array([Scope(model.job.definitions)[key] for key in CONSTANTS])
        self.measured = np.array([[run.results.get(key, np.nan) for key in MEASURED] for run in runs])
        self._alike = [_joined(each) for each in by_code.values()]

    def results(self, values: Floats) -> Floats:
        """For rows of values of `CONSTANTS`, an array of rows by runs by the results in `MEASURED`."""
        results = np.empty((len(values), *self.measured.shape))
        for rows, function in self._alike:
            for index, result in enumerate(function(*values.T[:, :, None])[-len(MEASURED) :]):
                results[:, rows, index] = result
        return results


def _model_of(run: MeasuredRun, machine: Machine, engine: Engine) -> MixModel:
    numbers = {key: number(value) for key, value in run.numbers.items()}
    design = serving_design(start_design({"machine": machine, **run.settings}, numbers), numbers)
    if not design.jobs:
        raise InputError(f"{design.reason}.")
    return cast(MixModel, engine(design.jobs[0]))


def _function_of(model: MixModel, runs: Sequence[MeasuredRun]) -> Folded:
    values = {key: np.array([run.numbers[key] for run in runs]) for key in runs[0].numbers}
    scope = MixScope(model, values).with_blocks()
    for priced, _ in scope.priced.values():
        if np.isinf(priced.time).any():
            raise InputError(f"the machine cannot run it: {max(priced.reason.names, key=len)}.")
    values |= {key: scope[key] for key in model.options_by_name}
    values["is median"] = np.array([run.is_median for run in runs], float)
    reported = {f"reported {key}": name(key) for key in MEASURED}
    reported["reported ttft_s"] -= name("is median") * name("ttft_s.burst")
    return folded(
        [*model.job.blocks, *reported], Scope({**model.job.definitions, **reported}, values), CONSTANTS
    )


def _joined(parts: Sequence[_Alike]) -> _Alike:
    counts, constants = [len(part.rows) for part in parts], []
    for of_each in zip(*(part.function.constants for part in parts), strict=True):
        if all(isinstance(value, float) and value == of_each[0] for value in of_each):
            constants.append(of_each[0])
        else:
            constants.append(np.concatenate([np.full(*pair) for pair in zip(counts, of_each, strict=True)]))
    return _Alike([row for part in parts for row in part.rows], Folded(parts[0].function.code, constants))
