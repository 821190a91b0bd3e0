"""Fitting a machine's figures to measured training steps."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from costmodel.calibration.steps.fitting import Belief, fit
from costmodel.calibration.steps.reading import MeasuredStep, read_steps
from costmodel.calibration.steps.runs import Runs
from costmodel.inputs.expressions import Scope
from costmodel.inputs.fields import one_or_more, read_choice
from costmodel.inputs.units import TIME, format_time
from costmodel.machines import Machine, load_machine
from costmodel.machines.compute import COMPUTE
from costmodel.machines.reader import MachineSource
from costmodel.outputs.files import write_text
from costmodel.outputs.wording import counted
from costmodel.programs.job import Engine
from costmodel.timing.engine import open_engine
from costmodel.workloads.transformer.step import memory_of
from schedules.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FilePath = str | os.PathLike[str]
PROTOCOL = "framework"  # It holds the share of the library's rates that a training framework reaches.
# The logarithm of the factor by which each figure may well differ between two training frameworks.
_SPREADS = {
    "matmul_efficiency": 0.3,
    "attention_efficiency": 0.4,
    "memory_efficiency": 0.4,
    "fp8_efficiency": 0.2,
    "unhidden_traffic": 0.7,
    "tp_overlap": 2.0,
    "replica_spread": 0.5,
    "unhidden_launches": 0.7,
    "kernel_launch": 0.5,
    "step_overhead": 1.5,
}
_NOISE = 0.03  # Between runs of one framework on one machine.
_NETWORK_SPREAD, _FOLDS, _LEAST = 0.5, 5, 1e-9


@dataclass(frozen=True, eq=False)
class StepCalibration:
    """`rows` has each run's `measured_s`, and its time `before_s`, `fitted_s` and, left out, `held_out_s`."""

    machine: Machine
    figures: dict[str, float]
    rows: pd.DataFrame = field(repr=False)
    notes: tuple[str, ...]

    def __str__(self) -> str:
        lines = [f"Fitted to {counted(len(self.rows), 'training step')}:"]
        lines += [f"  {key}: {_text(self.machine, key, value)}" for key, value in self.figures.items()]
        titles = {
            "before_s": "Before the fit",
            "fitted_s": "After it",
            "held_out_s": "On runs left out of it",
        }
        for column in filter(self.rows.__contains__, titles):
            error = (self.rows[column] / self.rows.measured_s - 1).abs()
            lines.append(
                f"{titles[column]}: {error.median():.1%} off at the median, {error.max():.1%} at worst."
            )
        return "\n".join(lines)

    def to_yaml(self) -> str:
        from costmodel.calibration.document import machine_yaml

        return machine_yaml(self.machine)

    def save(self, path: FilePath) -> None:
        write_text(path, self.to_yaml())

    def plot(self) -> Figure:
        from costmodel.planning.pictures import plot_accuracy

        series = {"before the fit": self.rows.before_s, "fitted": self.rows.fitted_s}
        return plot_accuracy({title: (self.rows.measured_s, times) for title, times in series.items()})


def calibrate_steps(
    files: FilePath | Sequence[FilePath],
    machine: MachineSource,
    free: Sequence[str] | None = None,
    *,
    held_out: bool = True,
    name: str | None = None,
    engine: Engine | str | None = None,
) -> StepCalibration:
    """Fit the `compute` figures, and an efficiency for each level of the network, or only those in `free`."""
    paths = [files] if isinstance(files, os.PathLike) else one_or_more(files, "files")
    steps, start = [step for path in paths for step in read_steps(path)], load_machine(machine)
    fitter = StepFitter(steps, start, open_engine(engine), free)
    folds = np.arange(len(steps)) % _FOLDS
    left_out = np.unique(folds) if held_out and len(steps) > 1 else folds[:0]
    found = fitter.fitted(np.array([folds != k for k in (-1, *left_out)]))
    before = np.array([belief.value for belief in fitter.beliefs.values()])
    times = fitter.times(np.vstack((before, found)))
    rows = pd.DataFrame({"place": [step.place for step in steps], "measured_s": fitter.measured})
    rows = rows.assign(before_s=times[0], fitted_s=times[1])
    if len(left_out):
        rows["held_out_s"] = times[2 + folds, np.arange(len(steps))]
    figures = {key: float(f"{value:.4g}") for key, value in zip(fitter.beliefs, found[0], strict=True)}
    about = {
        "name": name or f"{start.name}_fitted",
        "description": f"{start.name}, fitted to {counted(len(steps), 'training step')}",
    }
    fitted = load_machine({"extends": fitter.runs.design.machine, **about, **figures})
    return StepCalibration(fitted, figures, rows, tuple(_mismatches(steps, start)))


class StepFitter:
    """Rows of figures have a column for each of `beliefs`."""

    def __init__(
        self,
        steps: Sequence[MeasuredStep],
        machine: Machine,
        engine: Engine,
        free: Sequence[str] | None = None,
    ) -> None:
        spreads = {f"{COMPUTE}.{key}": spread for key, spread in _SPREADS.items()}
        if machine.library or set(machine.protocols) <= {PROTOCOL}:
            machine = load_machine({"extends": machine, "name": machine.name, "protocols": {PROTOCOL: {}}})
            spreads |= {f"{PROTOCOL}.{level.name}.efficiency": _NETWORK_SPREAD for level in machine.levels}
        self.runs, self.measured = Runs(steps, machine, engine), np.array([step.seconds for step in steps])
        scope, ranges = Scope(self.runs.design.definitions), machine.ranges
        self.beliefs = {
            key: Belief(max(scope[key], _LEAST), spreads[key], np.inf if ranges[key].dimension == TIME else 1)
            for key in dict.fromkeys(read_choice(key, "free", spreads) for key in free or spreads)
        }

    def times(self, figures: Floats) -> Floats:
        return self.runs.times({key: figures[:, [k]] for k, key in enumerate(self.beliefs)})

    def fitted(self, chosen: np.ndarray) -> Floats:
        """A row of figures for each row of flags, which choose the runs to fit to."""
        return fit(self.times, list(self.beliefs.values()), self.measured, chosen.astype(float), _NOISE)


def _text(machine: Machine, key: str, value: float) -> str:
    return format_time(value) if machine.ranges[key].dimension == TIME else f"{value:.3g}"


def _mismatches(steps: Sequence[MeasuredStep], machine: Machine) -> Iterator[str]:
    """Where the rows' data sheet is not the machine's."""
    inner, outer = machine.levels[0], machine.levels[-1]
    sheet = {
        "tflops": ("compute_rate", 1e-12),
        "hbm_gbps": (f"{memory_of(machine)}.bandwidth", 1e-9),
        "nvlink_gbps": (f"{inner.name}.bandwidth", 1e-9),
        "node_gbps": (f"{outer.name}.bandwidth", 8e-9 * outer.rails),
    }
    for column, (setting, scale) in sheet.items():
        own = machine[setting] * scale if setting in machine.definitions else np.nan
        if others := [step for step in steps if abs(step.hardware.get(column, own) / own - 1) > 0.02]:
            yield (
                f"{others[0].place}: {column} is {others[0].hardware[column]:g}, but {setting} makes it "
                f"{own:g} on {machine.name}. That is used for {counted(len(others), 'such run')}."
            )
