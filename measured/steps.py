"""Measured training steps, each on a machine with its row's data sheet, and the fit of the shipped figures.

`python -m measured.steps [FILE ...]` rewrites costmodel/data/compute.yaml. Any files are further sources.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from costmodel.calibration.steps.fitting import Belief, fit
from costmodel.calibration.steps.reading import MeasuredStep, read_steps
from costmodel.calibration.steps.runs import Runs
from costmodel.inputs.units import TIME, format_time
from costmodel.machines import Machine, change_machine, load_machine
from costmodel.machines.compute import COMPUTE_DATA, COMPUTE_NUMBERS
from costmodel.timing.engine import CompiledEngine
from measured.systems import ELSEWHERE, HERE
from schedules.arrays import Floats

LICENSED = sorted((HERE / "training").glob("*.csv"))
FILES = [*LICENSED, *(ELSEWHERE / "training").glob("ultrascale_playbook.csv")]
PRESETS = {"ampere": "dgx_a100", "hopper": "dgx_h100", "blackwell": "dgx_b200"}

# Lone kernels as shares of the data sheet, and where the fit starts. docs/training.md has the sources.
KERNELS = {
    "matmul_efficiency": {"ampere": 0.84, "hopper": 0.765, "blackwell": 0.655},
    "attention_efficiency": {"ampere": 0.53, "hopper": 0.54, "blackwell": 0.455},
}
COMMON = {
    "matmul_efficiency": Belief(0.95, 0.1),  # These two are what a whole step keeps of a lone kernel's share.
    "attention_efficiency": Belief(0.8, 0.2),
    "memory_efficiency": Belief(0.8, 0.15, 1),
    "unhidden_traffic": Belief(0.3, 0.7, 1),
    "tp_overlap": Belief(0.01, 1, 1),
    "replica_spread": Belief(0.02, 0.7, 1),
    "unhidden_launches": Belief(0.1, 0.5, 1),
    "kernel_launch": Belief(50e-6, 0.7),
    "step_overhead": Belief(0.01, 0.7),
}
FP8_EFFICIENCY = 0.73
_SPREADS = {"matmul_efficiency": 0.04, "attention_efficiency": 0.15}  # Of a generation's own factors.
_OWN = [(gpu, key) for gpu in list(PRESETS)[1:] for key in KERNELS]
_NOISE = 0.07  # Between frameworks.
_RUNS_IN_A_SOURCE = 5  # Each source counts as so many independent runs, however many it has.


def machine_of(hardware: Mapping[str, Any], gpus: int) -> Machine:
    settings = {
        "compute_rate": hardware["tflops"] * 1e12,
        "hbm.bandwidth": hardware["hbm_gbps"] * 1e9,
        "hbm.capacity": hardware["hbm_gib"] * 2**30,
        "gpu.bandwidth": hardware["nvlink_gbps"] * 1e9,
        "node.bandwidth": hardware["node_gbps"] * 1e9 / 8 / 8,
        "node.shape": max(2, -(-gpus // 8)),
    }
    return change_machine(load_machine(PRESETS[hardware["generation"]]), settings)


class Sources:
    """Arrays have an entry for each run. A row of figures has the common ones, then each GPU's factors."""

    def __init__(self, files: Sequence[Path]) -> None:
        found = [(path.stem, step) for path in files for step in read_steps(path)]
        self.names, self.steps = [path.stem for path in files], [step for _, step in found]
        self.source = np.array([source for source, _ in found])
        self.seconds = np.array([step.seconds for step in self.steps])
        alike: dict[tuple[Any, ...], list[int]] = {}
        for index, step in enumerate(self.steps):
            alike.setdefault(tuple(step.hardware.items()), []).append(index)
        self.engine, self._runs = CompiledEngine(), []
        for hardware, rows in alike.items():
            steps = [self.steps[k] for k in rows]
            machine = machine_of(dict(hardware), self.most_gpus(steps[0]))
            self._runs.append((rows, dict(hardware)["generation"], Runs(steps, machine, self.engine)))

    def most_gpus(self, step: MeasuredStep) -> int:
        """Among the runs on the same hardware."""
        return int(max(own.layout.gpus for own in self.steps if own.hardware == step.hardware))

    def times(self, figures: Floats | None = None) -> Floats:
        """A row for each row of figures, or one for those that are shipped."""
        found = np.empty((1 if figures is None else len(figures), len(self.steps)))
        for rows, gpu, runs in self._runs:
            own = {} if figures is None else figures_on(gpu, figures)
            found[:, rows] = runs.times({f"compute.{key}": column[:, None] for key, column in own.items()})
        return found

    def memory(self) -> Floats:
        found = np.empty(len(self.steps))
        for rows, _, runs in self._runs:
            found[rows] = runs.memory()
        return found

    def fitted(self, left_out: Sequence[str | None]) -> Floats:
        """A row of figures for each source to leave out."""
        counts = (self.source == self.source[:, None]).sum(axis=1)
        weights = np.array([(self.source != name) * _RUNS_IN_A_SOURCE / counts for name in left_out])
        beliefs = [*COMMON.values(), *(Belief(1, _SPREADS[key]) for _, key in _OWN)]
        return fit(self.times, beliefs, self.seconds, weights, _NOISE)


def figures_on(gpu: str, figures: Floats) -> dict[str, Floats]:
    """A GPU that was not measured takes Hopper's."""
    gpu, found = gpu if gpu in PRESETS else "hopper", dict(zip(COMMON, figures.T, strict=False))
    own = dict(zip(_OWN, figures.T[len(COMMON) :], strict=True))
    return found | {key: found[key] * lone[gpu] * own.get((gpu, key), 1) for key, lone in KERNELS.items()}


def main(more: Sequence[str]) -> None:
    (figures,) = Sources([*FILES, *map(Path, more)]).fitted([None])
    lines = [
        "# A machine's `compute` figures, by its `library.gpu`. A GPU takes `all`, and then its own entries.",
        "# measured/steps.py fits them and writes this file. docs/training.md says what each does.",
    ]
    for gpu, keys in {"all": COMMON, **dict.fromkeys(PRESETS, KERNELS)}.items():
        own = figures_on(gpu, figures)
        texts = {
            k: format_time(v) if COMPUTE_NUMBERS[k].dimension == TIME else f"{v:.3g}" for k, v in own.items()
        }
        lines += [f"{gpu}:", *(f"  {key}: {texts[key].replace('µ', 'u')}" for key in keys)]
        lines += [f"  fp8_efficiency: {FP8_EFFICIENCY}  # Not fitted to steps."] * (gpu == "all")
    COMPUTE_DATA.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
