"""Measured training steps, each on a machine with its row's data sheet, and the fit of shipped constants.

`python -m measured.steps [FILE ...]` rewrites costmodel/data/compute.yaml. Any files are further sources.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from costmodel.calibration.least_squares import Parameter
from costmodel.calibration.steps.fitting import fit_steps
from costmodel.calibration.steps.reading import MeasuredStep, read_steps
from costmodel.calibration.steps.runs import Runs
from costmodel.inputs.units import TIME, format_time
from costmodel.machines import Machine, change_machine, load_machine
from costmodel.machines.compute import COMPUTE_DATA, COMPUTE_NUMBERS
from costmodel.timing.engine import CompiledEngine, Effort
from costmodel.workloads.transformer.design import chip_family
from schedules.network.direct import Full
from measured.systems import ELSEWHERE, HERE
from schedules.arrays import Floats

LICENSED = sorted(HERE.glob("training*/*.csv"))
FILES = [*LICENSED, *(ELSEWHERE / "training").glob("ultrascale_playbook.csv")]
PRESETS = {"ampere": "dgx_a100", "hopper": "dgx_h100", "blackwell": "dgx_b200", "cdna3": "mi300x", "cdna4": "mi355x", "tpu_v5p": "tpu_v5p", "tpu_v6e": "tpu_v6e", "tpu_7x": "tpu_v5p"}

# Lone kernels as shares of the data sheet, and where the fit starts. docs/training.md has the sources.
KERNELS = {
    "matmul_efficiency": {"ampere": 0.84, "hopper": 0.765, "blackwell": 0.655},
    "attention_efficiency": {"ampere": 0.53, "hopper": 0.54, "blackwell": 0.455},
}
# For all GPUs. The first two are factors on `KERNELS`: what a whole step keeps of a lone kernel's efficiency.
COMMON = {
    "matmul_efficiency": Parameter(0.95, 0.1),
    "attention_efficiency": Parameter(0.8, 0.2),
    "memory_efficiency": Parameter(0.8, 0.15, 1),
    "unhidden_traffic": Parameter(0.3, 0.7, 1),
    "tp_overlap": Parameter(0.01, 1, 1),
    "replica_spread": Parameter(0.02, 0.7, 1),
    "unhidden_launches": Parameter(0.1, 0.5, 1),
    "kernel_launch": Parameter(50e-6, 0.7),
    "step_overhead": Parameter(0.01, 0.7),
}
FP8_EFFICIENCY = 0.73
_SPREADS = {"matmul_efficiency": 0.04, "attention_efficiency": 0.15}  # Of the factors of one generation.
_GPU_FACTORS = [(gpu, key) for gpu in ("hopper","blackwell") for key in KERNELS]  # Relative to the first GPU.
_NOISE = 0.07  # Between frameworks.
_RUNS_IN_A_SOURCE = 5  # Each source counts as so many independent runs, however many it has.


def machine_of(hardware: Mapping[str, Any]) -> Machine:
    """A preset with the row's data sheet."""
    preset = load_machine(PRESETS[hardware["generation"]])
    inner, domain = preset.levels[0], int(hardware.get("domain", 8))
    n_links = domain - 1 if isinstance(inner.topology, Full) else 1
    settings = {
        "compute_rate": hardware["tflops"] * 1e12,
        "hbm.bandwidth": hardware["hbm_gbps"] * 1e9,
        "hbm.capacity": hardware["hbm_gib"] * 2**30,
        f"{inner.name}.bandwidth": hardware["nvlink_gbps"] * 1e9 / n_links,
    }
    if "torus" not in hardware:
        nic = hardware["nic_gbps"] if "nic_gbps" in hardware else hardware["node_gbps"] / domain
        settings |= {"gpu.shape": domain, "node.rails": domain, "node.bandwidth": nic * 1e9 / 8}
    return change_machine(preset, settings)


class Sources:
    """Arrays have an entry for each run. A row of values has the common ones, then each GPU's factors."""

    def __init__(self, files: Sequence[Path]) -> None:
        runs = [(path, step) for path in files for step in read_steps(path).steps]
        self.steps = [step for _, step in runs]
        self.source = np.array([path.stem for path, _ in runs])
        self.names = list(dict.fromkeys(self.source.tolist()))
        self.seconds = np.array([step.seconds for step in self.steps])
        alike: dict[tuple[Any, ...], list[int]] = {}
        for index, step in enumerate(self.steps):
            alike.setdefault(tuple(step.hardware.items()), []).append(index)
        self.engine, self._runs = CompiledEngine(Effort("model", solves_small_jobs=False)), []
        for hardware, rows in alike.items():
            machine = machine_of(dict(hardware))
            self._runs.append((rows, chip_family(machine), Runs([self.steps[k] for k in rows], machine, self.engine)))

    def most_gpus(self, step: MeasuredStep) -> int:
        """Among the runs on the same hardware."""
        return int(max(other.layout.gpus for other in self.steps if other.hardware == step.hardware))

    def times(self, values: Floats | None = None) -> Floats:
        """A row for each row of values, or one for those that are shipped."""
        times = np.empty((1 if values is None else len(values), len(self.steps)))
        for rows, gpu, runs in self._runs:
            settings = {} if values is None else settings_on(gpu, values)
            times[:, rows] = runs.times(
                {f"compute.{key}": column[:, None] for key, column in settings.items()}
            )
        return times

    def memory(self) -> Floats:
        peaks = np.empty(len(self.steps))
        for rows, _, runs in self._runs:
            peaks[rows] = runs.memory()
        return peaks

    def fitted(self, left_out: Sequence[str | None]) -> Floats:
        """A row of values for each source to leave out."""
        counts = (self.source == self.source[:, None]).sum(axis=1)
        weights = np.array([(self.source != name) * _RUNS_IN_A_SOURCE / counts for name in left_out])
        parameters = [*COMMON.values(), *(Parameter(1, _SPREADS[key]) for _, key in _GPU_FACTORS)]
        return fit_steps(self.times, parameters, self.seconds, weights, _NOISE)


def settings_on(gpu: str, values: Floats) -> dict[str, Floats]:
    """The `compute` settings for rows of fitted values. A GPU that was not measured takes Hopper's."""
    if gpu not in PRESETS:
        gpu = "hopper"
    settings = dict(zip(COMMON, values.T[: len(COMMON)], strict=True))
    factors = dict(zip(_GPU_FACTORS, values.T[len(COMMON) :], strict=True))
    for key, of_a_lone_kernel in KERNELS.items():
        settings[key] = settings[key] * of_a_lone_kernel[gpu] * factors.get((gpu, key), 1)
    return settings


def _text(key: str, value: Any) -> str:
    return format_time(value).replace("µ", "u") if COMPUTE_NUMBERS[key].dimension == TIME else f"{value:.3g}"


def main(more: Sequence[str]) -> None:
    (values,) = Sources([*FILES, *map(Path, more)]).fitted([None])
    lines = [
        "# A machine's `compute` parameters, by its `library.gpu`. "
        "A GPU takes `all`, and then its own entries.",
        "# measured/steps.py fits them and writes this file. docs/training.md says what each does.",
    ]
    for gpu, keys in {"all": COMMON, **dict.fromkeys(PRESETS, KERNELS)}.items():
        settings = settings_on(gpu, values)
        lines += [f"{gpu}:", *(f"  {key}: {_text(key, settings[key])}" for key in keys)]
        if gpu == "all":
            lines.append(f"  fp8_efficiency: {FP8_EFFICIENCY}  # Not fitted to steps.")
    COMPUTE_DATA.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
