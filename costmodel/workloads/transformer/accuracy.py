"""What measured runs say about a step's predicted time."""

from __future__ import annotations

from costmodel.machines import Machine
from costmodel.machines.step_errors import KINDS_OF_RUN, fitted_errors, shipped_errors
from costmodel.workloads.transformer.design import TPU, chip_family
from costmodel.workloads.transformer.layout import JobLayout


def kind_of_run(machine: Machine, layout: JobLayout) -> str:
    """One of `KINDS_OF_RUN`."""
    if chip_family(machine) == TPU:
        return "tpu"
    if layout.model.experts == 1:
        return "dense"
    return "experts_across" if layout.ep * layout.expert_tp > machine.levels[0].size else "experts"


def against_real_runs(machine: Machine, layout: JobLayout) -> str:
    """How far predictions have been from the runs that are most like this one."""
    if errors := fitted_errors(machine):
        return (
            f"Against real runs: the {errors.runs:,} steps that this machine was fitted to were {errors}, "
            "when each was left out of the fit. Other software or models may be further off."
        )
    kind = kind_of_run(machine, layout)
    errors = shipped_errors(kind)
    return (
        f"Against real runs: {errors.runs:,} measured steps of {KINDS_OF_RUN[kind]} were {errors}, "
        "when predicted from the data sheet with their source left out of the fit. "
        "costmodel calibrate fits a machine to your own runs."
    )
