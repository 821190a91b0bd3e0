"""A vectorized analytical cost model of collective communication."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from schedules.errors import InputError

if TYPE_CHECKING:
    from costmodel.calibration import Calibration, calibrate
    from costmodel.calibration.serving.calibrating import ServingCalibration, calibrate_serving
    from costmodel.calibration.steps.calibrating import StepCalibration, calibrate_steps
    from costmodel.deploying.serving import ServingPlan, serve
    from costmodel.explanation import Explanation, explain
    from costmodel.explanation.reporting import report
    from costmodel.export import Synthesized, synthesize
    from costmodel.importing import import_machine
    from costmodel.machines import load_machine
    from costmodel.measurements import read_measurements
    from costmodel.model import Model, compile
    from costmodel.outputs.datasets import to_dataset
    from costmodel.outputs.plots import plot_sweep
    from costmodel.outputs.stream_sweep import stream_sweep
    from costmodel.planning.pictures import plot_step
    from costmodel.planning.planning import TrainingPlan, plan
    from costmodel.search import NothingFeasible, Problem, optimize
    from costmodel.sweeps.sweep import reduce_sweep, sweep
    from costmodel.tuning import Tuning, tuner
    from schedules.communicator import Communicator

__all__ = [
    "Calibration", "Communicator", "Explanation", "InputError", "Model", "NothingFeasible", "Problem",
    "ServingCalibration", "ServingPlan", "StepCalibration", "Synthesized", "TrainingPlan", "Tuning",
    "calibrate", "calibrate_serving", "calibrate_steps", "compile", "explain", "import_machine",
    "load_machine", "optimize", "plan", "plot_step", "plot_sweep", "read_measurements", "reduce_sweep",
    "report", "serve", "stream_sweep", "sweep", "synthesize", "to_dataset", "tuner",
]  # fmt: skip

# Each name is imported when it is first used, so that `costmodel --help` starts at once.
_HOMES = {
    "costmodel.calibration": ("Calibration", "calibrate"),
    "costmodel.explanation": ("Explanation", "explain"),
    "costmodel.export": ("Synthesized", "synthesize"),
    "costmodel.importing": ("import_machine",),
    "costmodel.machines": ("load_machine",),
    "costmodel.measurements": ("read_measurements",),
    "costmodel.model": ("Model", "compile"),
    "costmodel.outputs.datasets": ("to_dataset",),
    "costmodel.outputs.plots": ("plot_sweep",),
    "costmodel.explanation.reporting": ("report",),
    "costmodel.search": ("NothingFeasible", "Problem", "optimize"),
    "costmodel.outputs.stream_sweep": ("stream_sweep",),
    "costmodel.sweeps.sweep": ("reduce_sweep", "sweep"),
    "costmodel.calibration.steps.calibrating": ("StepCalibration", "calibrate_steps"),
    "costmodel.calibration.serving.calibrating": ("ServingCalibration", "calibrate_serving"),
    "costmodel.deploying.serving": ("ServingPlan", "serve"),
    "costmodel.planning.pictures": ("plot_step",),
    "costmodel.planning.planning": ("TrainingPlan", "plan"),
    "costmodel.tuning": ("Tuning", "tuner"),
    "schedules.communicator": ("Communicator",),
}
_PUBLIC_PACKAGES = ("commands", "comms", "placement", "schema", "search", "types", "uncertainty")


def __getattr__(name: str) -> Any:
    if name in _PUBLIC_PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(home), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
