"""How far measured training steps have been from their predictions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from costmodel.inputs.fields import Fields, read_whole
from costmodel.inputs.units import NUMBER, read_quantity
from costmodel.inputs.yaml_files import load_yaml
from costmodel.machines.compute import COMPUTE_DATA
from costmodel.machines.machine import Machine
from schedules.arrays import Floats

STEPS = "steps"  # The key of a fitted machine's `calibration`.
SHIPPED = "errors"  # The key of compute.yaml, with an entry for each of `KINDS_OF_RUN`.
KINDS_OF_RUN = {
    "dense": "dense models on GPUs",
    "experts": "models with experts inside an NVLink domain",
    "experts_across": "models with experts across NVLink domains",
    "tpu": "models on TPUs",
}


class StepErrors(NamedTuple):
    """Relative errors of the time, on runs that were left out of the fit."""

    runs: int
    median: float
    p90: float

    @classmethod
    def of(cls, predicted: Floats, measured: Floats) -> StepErrors:
        median, p90 = np.percentile(np.abs(predicted / measured - 1), [50, 90]).tolist()
        return cls(len(measured), median, p90)

    @classmethod
    def read(cls, value: object) -> StepErrors:
        fields = Fields(value, f"calibration.{STEPS}", cls._fields)

        def share(key: str) -> float:
            return fields.required(key, lambda written: read_quantity(written, NUMBER, key))

        return cls(
            fields.required("runs", lambda runs: read_whole(runs, "runs")), share("median"), share("p90")
        )

    @property
    def document(self) -> dict[str, object]:
        return {"runs": self.runs, "median": f"{self.median:.1%}", "p90": f"{self.p90:.1%}"}

    def __str__(self) -> str:
        return f"{self.median:.1%} off at the median, and {self.p90:.1%} at the 90th percentile"


def shipped_errors(kind: str) -> StepErrors:
    return StepErrors.read(load_yaml(COMPUTE_DATA)[SHIPPED][kind])


def fitted_errors(machine: Machine) -> StepErrors | None:
    """Those of a machine that was fitted to steps."""
    calibration = Fields(machine.document.get("calibration", {}), "calibration")
    return calibration.optional(STEPS, StepErrors.read)
