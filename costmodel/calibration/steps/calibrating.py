"""Fitting a machine's parameters to measured training steps."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from costmodel.calibration.data_sheets import sheet_mismatches
from costmodel.calibration.document import fitted_lines, machine_yaml
from costmodel.calibration.least_squares import Parameter
from costmodel.calibration.steps.fitting import fit_steps
from costmodel.calibration.steps.reading import MeasuredStep, read_steps
from costmodel.calibration.steps.runs import Runs
from costmodel.inputs.expressions import Scope
from costmodel.inputs.fields import one_or_more, read_choice
from costmodel.inputs.text import FilePath
from costmodel.inputs.units import TIME
from costmodel.machines import Machine, load_machine
from costmodel.machines.compute import COMPUTE
from costmodel.machines.reader import MachineSource
from costmodel.machines.step_errors import STEPS, StepErrors
from costmodel.outputs.files import write_text
from costmodel.outputs.wording import counted
from costmodel.programs.job import Engine
from costmodel.timing.engine import open_engine
from costmodel.workloads.transformer.design import memory_of
from costmodel.workloads.transformer.tori import torus_level
from schedules.arrays import Floats
from schedules.network.direct import Full

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PROTOCOL = "framework"  # It holds the share of the library's rates that a training framework reaches.
# The standard deviation of each parameter's logarithm, from one training framework to the next.
_SPREADS = {
    "matmul_efficiency": 0.3,
    "attention_efficiency": 0.4,
    "memory_efficiency": 0.4,
    "fp8_efficiency": 0.2,
    "fp4_efficiency": 0.3,
    "expert_efficiency": 0.3,
    "unhidden_traffic": 0.7,
    "tp_overlap": 2.0,
    "tp_hidden": 0.5,
    "ep_hidden": 0.5,
    "replica_spread": 0.5,
    "unhidden_launches": 0.7,
    "kernel_launch": 0.5,
    "expert_launch": 0.7,
    "all_to_all_sync": 0.7,
    "step_overhead": 1.5,
}
_NOISE = 0.03  # Between runs of one framework on one machine.
_NETWORK_SPREAD = 0.5
_FOLDS = 5
_LEAST_START = 1e-9  # Zero has no logarithm.


@dataclass(frozen=True, eq=False)
class StepCalibration:
    """`rows` has each run's `parameters`, and its times `measured_s`, `before_s` and `fitted_s`.

    Its `held_out_s` is from a fit that left it out.
    """

    machine: Machine
    figures: dict[str, float]
    rows: pd.DataFrame = field(repr=False)
    notes: tuple[str, ...]

    def __str__(self) -> str:
        sizes = dict.fromkeys(f"{count / 1e9:.4g}e9" for count in self.rows.parameters.agg(["min", "max"]))
        models = f"{'models' if len(sizes) > 1 else 'a model'} of {' to '.join(sizes)} parameters"
        lines = [f"Fitted to {counted(len(self.rows), 'training step')}, of {models}:"]
        lines += fitted_lines(self.machine, self.figures)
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
    """Fit the `compute` parameters and an efficiency for each network level, or only those in `free`."""
    paths = [files] if isinstance(files, os.PathLike) else one_or_more(files, "files")
    tables, start = [read_steps(path) for path in paths], load_machine(machine)
    steps = [step for table in tables for step in table.steps]
    fitter = StepFitter(steps, start, open_engine(engine, "model"), free)
    starts = [parameter.start for parameter in fitter.parameters.values()]
    (values,) = fitter.fitted(np.ones((1, len(steps)), bool))
    before, after = fitter.times(np.array([starts, values]))
    rows = pd.DataFrame({"place": [step.place for step in steps]})
    rows["parameters"] = [step.layout.model.parameters for step in steps]
    rows = rows.assign(measured_s=fitter.measured, before_s=before, fitted_s=after)
    if held_out and len(steps) > 1:
        rows["held_out_s"] = fitter.held_out()
    settings = {key: float(f"{value:.4g}") for key, value in zip(fitter.parameters, values, strict=True)}
    about: dict[str, object] = {
        "name": name or f"{start.name}_fitted",
        "description": f"{start.name}, fitted to {counted(len(steps), 'training step')}",
    }
    earlier = {key: value for key, value in start.document.get("calibration", {}).items() if key != STEPS}
    if "held_out_s" in rows:
        earlier[STEPS] = StepErrors.of(rows.held_out_s.to_numpy(), fitter.measured).document
    about["calibration"] = earlier or None
    fitted = load_machine({"extends": fitter.runs.design.machine, **about, **settings})
    unused = [
        f"{path}: {counted(len(table.unused), 'column')} not used: {', '.join(table.unused)}."
        for path, table in zip(paths, tables, strict=True)
        if table.unused
    ]
    return StepCalibration(fitted, settings, rows, (*unused, *_mismatches(steps, start)))


class StepFitter:
    """Rows of values have a column for each of `parameters`, and rows of times one for each run."""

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
        self.parameters: dict[str, Parameter] = {}
        for written in free or spreads:
            key = read_choice(written, "free", spreads)
            most = np.inf if ranges[key].dimension == TIME else 1  # All but the times are shares.
            self.parameters[key] = Parameter(max(scope[key], _LEAST_START), spreads[key], most)

    def times(self, values: Floats) -> Floats:
        return self.runs.times({key: values[:, [k]] for k, key in enumerate(self.parameters)})

    def fitted(self, chosen: np.ndarray) -> Floats:
        """A row of values for each row of flags, which choose the runs to fit to."""
        parameters = list(self.parameters.values())
        return fit_steps(self.times, parameters, self.measured, chosen.astype(float), _NOISE)

    def held_out(self) -> Floats:
        """Each run's time from a fit that did not see it, by cross-validation."""
        runs = np.arange(len(self.measured))
        fold_of = runs % _FOLDS
        values = self.fitted(np.array([fold_of != fold for fold in np.unique(fold_of)]))
        return self.times(values)[fold_of, runs]


def _mismatches(steps: Sequence[MeasuredStep], machine: Machine) -> Iterator[str]:
    """Where the rows' data sheet is not the machine's."""
    inner, outer, memory = machine.levels[0], machine.levels[-1], memory_of(machine)
    n_links = inner.size - 1 if isinstance(inner.topology, Full) else 1
    sheet = {
        "tflops": ("compute_rate", 1e-12),
        "hbm_gbps": (f"{memory}.bandwidth", 1e-9),
        "hbm_gib": (f"{memory}.capacity", 2**-30),
        "nvlink_gbps": (f"{inner.name}.bandwidth", 1e-9 * n_links),
    }
    if torus_level(machine) != 0:
        sheet["domain"] = (f"{inner.name}.size", 1)
    if outer is not inner:
        sheet["node_gbps"] = (f"{outer.name}.bandwidth", 8e-9 * outer.rails)
        sheet["nic_gbps"] = (f"{outer.name}.bandwidth", 8e-9 * outer.rails * outer.size / machine.n_ranks)
    return sheet_mismatches(steps, machine, sheet)
