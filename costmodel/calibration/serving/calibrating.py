"""Fitting a machine's serving constants to measured runs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from costmodel.calibration.data_sheets import sheet_mismatches
from costmodel.calibration.document import fitted_lines, machine_yaml
from costmodel.calibration.least_squares import Parameter
from costmodel.calibration.serving.reading import MEASURED, MeasuredRun, read_runs
from costmodel.calibration.serving.runs import CONSTANTS, Runs
from costmodel.calibration.steps.fitting import fit_steps
from costmodel.inputs.fields import one_or_more, read_choice
from costmodel.inputs.text import FilePath
from costmodel.inputs.units import TIME
from costmodel.machines import Machine, load_machine
from costmodel.machines.reader import MachineSource
from costmodel.outputs.files import write_text
from costmodel.outputs.wording import counted
from costmodel.programs.job import Engine
from costmodel.timing.engine import open_engine
from costmodel.workloads.transformer.design import memory_of
from schedules.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The standard deviation of each constant's logarithm, from one serving framework to the next.
SPREADS = {
    "matmul_efficiency": 0.2,
    "fp8_efficiency": 0.15,
    "fp4_efficiency": 0.2,
    "expert_efficiency": 0.4,
    "attention_efficiency": 0.3,
    "memory_efficiency": 0.12,
    "expert_memory_efficiency": 0.25,
    "cache_efficiency": 0.3,
    "unfused_traffic": 0.4,
    "unhidden_traffic": 0.5,
    "block_latency": 0.7,
    "kernel_latency": 0.7,
    "collective_wait": 1.0,
    "kernel_launch": 0.7,
    "step_overhead": 1.0,
    "sequence_overhead": 1.2,
    "request_overhead": 1.0,
    "token_overhead": 1.0,
    "expert_imbalance": 0.7,
}
_NOISE = 0.06  # Between runs of one framework on one machine.
_WEIGHTS = np.array([0.4, 1, 1])  # Of the results. The time to the first token is the noisiest.
_FOLDS = 5
_LEAST_START = 1e-9  # Zero has no logarithm.
_STAGES = {"before": "Before the fit", "fitted": "After it", "held_out": "On runs left out of it"}


@dataclass(frozen=True, eq=False)
class ServingCalibration:
    """`rows` has one for each `result` of each run: its `measured` value, and that `before` the fit, once
    `fitted`, and `held_out` of the fit."""

    machine: Machine
    figures: dict[str, float]
    rows: pd.DataFrame = field(repr=False)
    notes: tuple[str, ...]

    def __str__(self) -> str:
        lines = [f"Fitted to {counted(self.rows.run.nunique(), 'serving run')}:"]
        lines += fitted_lines(self.machine, self.figures)
        for stage in filter(self.rows.__contains__, _STAGES):
            errors = (self.rows[stage] / self.rows.measured - 1).abs().groupby(self.rows.result, sort=False)
            medians = ", ".join(f"{error:.1%} for {key}" for key, error in errors.median().items())
            lines.append(f"{_STAGES[stage]}, the median error is {medians}.")
        return "\n".join(lines)

    def to_yaml(self) -> str:
        return machine_yaml(self.machine)

    def save(self, path: FilePath) -> None:
        write_text(path, self.to_yaml())

    def plot(self) -> Figure:
        from costmodel.deploying.pictures import plot_predictions

        stages = {"before the fit": self.rows.before, "fitted": self.rows.fitted}
        return plot_predictions({title: self.rows.assign(predicted=each) for title, each in stages.items()})


def calibrate_serving(
    files: FilePath | Sequence[FilePath],
    machine: MachineSource,
    free: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    held_out: bool = True,
    name: str | None = None,
    engine: Engine | str | None = None,
) -> ServingCalibration:
    """Fit the `compute.serving_*` constants, or only those in `free`, to tables of runs or to vLLM's results.

    `settings` are keys of a `serving` block that hold for every run, such as `tp`.
    """
    paths = [files] if isinstance(files, os.PathLike) else one_or_more(files, "files")
    runs, start = [run for path in paths for run in read_runs(path, settings)], load_machine(machine)
    fitter = ServingFitter(runs, start, open_engine(engine, "model"), free)
    (values,) = fitter.fitted(np.ones((1, len(runs)), bool))
    before, after = fitter.predicted(np.array([fitter.start, values]))
    places = np.array([run.place for run in runs])[fitter.run]
    rows = pd.DataFrame({"run": fitter.run, "place": places, "result": fitter.result})
    rows = rows.assign(measured=fitter.measured, before=before, fitted=after)
    if held_out and len(runs) > 1:
        rows["held_out"] = fitter.held_out()
    figures = {key: float(f"{value:.4g}") for key, value in zip(fitter.free, values, strict=True)}
    about = {
        "name": name or f"{start.name}_fitted",
        "description": f"{start.name}, fitted to {counted(len(runs), 'serving run')}",
    }
    fitted = load_machine({"extends": start, **about, **figures})
    return ServingCalibration(fitted, figures, rows, tuple(_mismatches(runs, start)))


class ServingFitter:
    """Rows of values have a column for each constant that is `free`.

    Rows of predictions have one for each of `measured`, which is a `result` of a `run`.
    """

    def __init__(
        self, runs: Sequence[MeasuredRun], machine: Machine, engine: Engine, free: Sequence[str] | None = None
    ) -> None:
        self._runs, self._ranges = Runs(runs, machine, engine), machine.ranges
        self.free = list(dict.fromkeys(read_choice(key, "free", CONSTANTS) for key in free or CONSTANTS))
        self._columns = [CONSTANTS.index(key) for key in self.free]
        self.start = self._runs.start[self._columns]
        self.run, self._kind = np.nonzero(np.isfinite(self._runs.measured))
        self.measured = self._runs.measured[self.run, self._kind]
        self.result = np.array(list(MEASURED))[self._kind]

    def predicted(self, values: Floats) -> Floats:
        constants = np.tile(self._runs.start, (len(values), 1))
        constants[:, self._columns] = values
        return self._runs.results(constants)[:, self.run, self._kind]

    def fitted(self, chosen: np.ndarray) -> Floats:
        """A row of values for each row of flags, which choose the runs to fit to."""
        parameters = [
            Parameter(
                max(start, _LEAST_START),
                SPREADS[key.removeprefix("compute.serving_")],
                np.inf if self._ranges[key].dimension == TIME else 1,  # All but the times are shares.
            )
            for key, start in zip(self.free, self.start, strict=True)
        ]
        weights = chosen[:, self.run] * _WEIGHTS[self._kind]
        return fit_steps(self.predicted, parameters, self.measured, weights, _NOISE)

    def held_out(self) -> Floats:
        """Each prediction from a fit that did not see its run, by cross-validation."""
        fold_of = np.arange(len(self._runs.measured)) % _FOLDS
        values = np.vstack([self.fitted((fold_of != fold)[None]) for fold in np.unique(fold_of)])
        return self.predicted(values)[fold_of[self.run], np.arange(len(self.run))]


def _mismatches(runs: Sequence[MeasuredRun], machine: Machine) -> Iterator[str]:
    """Where the rows' data sheet is not the machine's."""
    memory = memory_of(machine)
    sheet = {
        "tflops": ("compute_rate", 1e-12),
        "hbm_gbps": (f"{memory}.bandwidth", 1e-9),
        "hbm_gib": (f"{memory}.capacity", 2**-30),
    }
    return sheet_mismatches(runs, machine, sheet)
