"""Measured training steps, each on a machine with its row's data sheet, and the fit of shipped constants.

`python -m measured.steps [FILE ...]` rewrites costmodel/data/compute.yaml, and the line `compute` of the
preset gb300_nvl72. Any files are further sources.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from costmodel.calibration.least_squares import Parameter
from costmodel.calibration.steps.fitting import fit_steps
from costmodel.calibration.steps.reading import read_steps
from costmodel.calibration.steps.runs import Runs
from costmodel.inputs.units import TIME, format_time
from costmodel.machines import Machine, change_machine, load_machine
from costmodel.machines.compute import COMPUTE_DATA, COMPUTE_NUMBERS
from costmodel.machines.step_errors import KINDS_OF_RUN, SHIPPED, StepErrors
from costmodel.timing.engine import CompiledEngine, Effort
from costmodel.workloads.transformer.accuracy import kind_of_run
from measured.systems import ELSEWHERE, HERE
from schedules.arrays import Floats
from schedules.network.direct import Full

RECENT = "training_2026"
LICENSED = sorted(HERE.glob("training*/*.csv"))
FILES = [*LICENSED, *(ELSEWHERE / "training").glob("ultrascale_playbook.csv")]

ULTRA = "blackwell_ultra"  # The B300 and GB300. Their library takes them for `blackwell`.
# For each chip: the preset that its runs start from, and the family whose parameters it takes.
CHIPS = {
    "ampere": ("dgx_a100", "ampere"),
    "hopper": ("dgx_h100", "hopper"),
    "blackwell": ("dgx_b200", "blackwell"),
    ULTRA: ("gb300_nvl72", ULTRA),
    "cdna3": ("mi300x", "cdna"),
    "cdna4": ("mi355x", "cdna"),
    "tpu_v5p": ("tpu_v5p", "tpu"),
    "tpu_v6e": ("tpu_v6e", "tpu"),
    "tpu_7x": ("tpu_v5p", "tpu"),
}

# Lone kernels as shares of the data sheet, and where the fit starts. docs/training-model.md has the sources.
_AMPERE, _HOPPER, _BLACKWELL = (
    {"matmul_efficiency": matmul, "attention_efficiency": attention}
    for matmul, attention in [(0.84, 0.53), (0.765, 0.54), (0.655, 0.455)]
)
KERNELS = {"ampere": _AMPERE, "hopper": _HOPPER, "blackwell": _BLACKWELL}
KERNELS |= {ULTRA: _BLACKWELL, "cdna": _HOPPER, "tpu": _AMPERE}  # None of their own were timed.

_MOST_HIDDEN = 0.9  # An overlapped collective has a first or a last piece that nothing can hide.
# For all chips. The first two are factors on `KERNELS`: what a step keeps of a lone kernel's efficiency.
COMMON = {
    "matmul_efficiency": Parameter(0.95, 0.1),
    "attention_efficiency": Parameter(0.8, 0.2),
    "memory_efficiency": Parameter(0.8, 0.15, 1),
    "fp8_efficiency": Parameter(0.85, 0.2, 1),
    "fp4_efficiency": Parameter(0.7, 0.2, 1),
    "expert_efficiency": Parameter(0.85, 0.2, 1),
    "unhidden_traffic": Parameter(0.3, 0.7, 1),
    "tp_overlap": Parameter(0.01, 1, 1),
    "tp_hidden": Parameter(0.7, 0.4, _MOST_HIDDEN),
    "ep_hidden": Parameter(0.7, 0.4, _MOST_HIDDEN),
    "replica_spread": Parameter(0.02, 0.7, 1),
    "unhidden_launches": Parameter(0.1, 0.5, 1),
    "kernel_launch": Parameter(50e-6, 0.7),
    "expert_launch": Parameter(10e-6, 0.7),
    "all_to_all_sync": Parameter(500e-6, 0.7),
    "step_overhead": Parameter(0.01, 0.7),
}
_ON_THE_HOST = ("kernel_launch", "expert_launch", "all_to_all_sync")  # XLA compiles a TPU's whole step.
# Each family's own factors on those. They may be larger where its lone kernels were not timed.
FACTORS = {
    (family, key): Parameter(1, spread)
    for family in KERNELS
    for key, spread in [
        ("matmul_efficiency", 0.1 if family in (ULTRA, "cdna", "tpu") else 0.04),
        ("attention_efficiency", 0.15),
    ]
}
_NOISE = 0.07  # Between frameworks.
_RUNS_IN_A_SOURCE = 40  # A source counts as at most so many independent runs, however many it has.
# torchtitan's H100 has HBM2e and is held to 500 W, not 700, so its nominal FLOP/s overstate it. Its runs are
# predicted from those all the same, but count for little in the fit.
_POWER_CAPPED, _ITS_WEIGHT = {"generation": "hopper", "hbm_gbps": 2400}, 0.1


def chip_of(hardware: Mapping[str, Any]) -> str:
    return ULTRA if hardware.get("gpu", "").endswith("B300") else str(hardware["generation"])


def machine_of(hardware: Mapping[str, Any]) -> Machine:
    """A preset with the row's data sheet."""
    preset = load_machine(CHIPS[chip_of(hardware)][0])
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
    """Arrays have an entry for each run. A row of values has those of `COMMON`, and then the `FACTORS`.

    Files of the same name are one source. Each run is compiled once, and the values are its settings.
    """

    def __init__(self, files: Sequence[Path]) -> None:
        runs = [(path, step) for path in files for step in read_steps(path).steps]
        self.steps = [step for _, step in runs]
        self.source = np.array([path.stem for path, _ in runs])
        self.is_recent = np.array([path.parent.name == RECENT for path, _ in runs])
        self.names = list(dict.fromkeys(self.source.tolist()))
        self.seconds = np.array([step.seconds for step in self.steps])
        self.is_power_capped = np.array(
            [_POWER_CAPPED.items() <= step.hardware.items() for step in self.steps]
        )
        self.kind = np.empty(len(runs), object)
        alike: dict[tuple[Any, ...], list[int]] = {}
        for index, step in enumerate(self.steps):
            alike.setdefault(tuple(step.hardware.items()), []).append(index)
        self.engine, self._runs = CompiledEngine(Effort("model", solves_small_jobs=False)), []
        for hardware, rows in alike.items():
            machine, steps = machine_of(dict(hardware)), [self.steps[k] for k in rows]
            self.kind[rows] = [kind_of_run(machine, step.layout) for step in steps]
            self._runs.append((rows, CHIPS[chip_of(dict(hardware))][1], Runs(steps, machine, self.engine)))

    def times(self, values: Floats | None = None) -> Floats:
        """A row for each row of values, or one for those that are shipped."""
        times = np.empty((1 if values is None else len(values), len(self.steps)))
        for rows, family, runs in self._runs:
            settings = {} if values is None else settings_on(family, values)
            times[:, rows] = runs.times({f"compute.{key}": column for key, column in settings.items()})
        return times

    def memory(self) -> Floats:
        peaks = np.empty(len(self.steps))
        for rows, _, runs in self._runs:
            peaks[rows] = runs.memory()
        return peaks

    def fitted(self) -> tuple[Floats, Floats]:
        """The values that fit all the runs, and each run's time by those that fit the other sources."""
        counts = (self.source == self.source[:, None]).sum(axis=1)
        weights = np.minimum(_RUNS_IN_A_SOURCE / counts, 1) * np.where(self.is_power_capped, _ITS_WEIGHT, 1)
        of_fits = np.array([weights * (self.source != name) for name in (*self.names, "")])
        parameters = [*COMMON.values(), *FACTORS.values()]
        values = fit_steps(self.times, parameters, self.seconds, of_fits, _NOISE)
        without_its_source = [self.names.index(name) for name in self.source]
        return values[-1], self.times(values)[without_its_source, np.arange(len(self.steps))]

    def errors_by_kind(self, times: Floats) -> dict[str, StepErrors]:
        """On the runs of 2024 to 2026."""
        chosen = {kind: self.is_recent & (self.kind == kind) for kind in KINDS_OF_RUN}
        return {kind: StepErrors.of(times[at], self.seconds[at]) for kind, at in chosen.items()}


def settings_on(family: str, values: Floats) -> dict[str, Floats]:
    """The `compute` settings for rows of fitted values."""
    settings = dict(zip(COMMON, values.T[: len(COMMON)], strict=True))
    factors = dict(zip(FACTORS, values.T[len(COMMON) :], strict=True))
    for key, of_a_lone_kernel in KERNELS[family].items():
        inherited = factors["blackwell", key] if family == ULTRA else 1
        settings[key] = np.minimum(settings[key] * of_a_lone_kernel * inherited * factors[family, key], 1)
    if family == "tpu":
        settings |= {key: 0 * settings[key] for key in _ON_THE_HOST}
    return settings


def _entries(settings: Mapping[str, Any]) -> list[str]:
    def text(key: str, value: Any) -> str:
        is_time = COMPUTE_NUMBERS[key].dimension == TIME
        return format_time(value).replace("µ", "u") if is_time else f"{value:.3g}"

    return [f"{key}: {text(key, value)}" for key, value in settings.items()]


def write(values: Floats, errors: Mapping[str, StepErrors]) -> None:
    common = _entries(settings_on("hopper", values))
    own = {
        each: [line for line in _entries(settings_on(each, values)) if line not in common] for each in KERNELS
    }
    sections = {"all": common, **{key: own[key] for key in ("ampere", "blackwell", "tpu")}}
    sections |= {"cdna3": own["cdna"], "cdna4": own["cdna"]}
    sections[SHIPPED] = [f"{kind}: {each.document}".replace("'", "") for kind, each in errors.items()]
    lines = [
        "# A machine's `compute` parameters. It takes `all`, which are Hopper's, and then its chip's own.",
        f"# `{SHIPPED}` are on the runs of 2024 to 2026, each with its source left out of the fit.",
        "# measured/steps.py writes this file. docs/training-model.md says what each parameter does.",
    ]
    for title, entries in sections.items():
        lines += [f"{title}:", *(f"  {entry}" for entry in entries)]
    COMPUTE_DATA.write_text("\n".join(lines) + "\n")

    preset = COMPUTE_DATA.parent / "machines" / f"{CHIPS[ULTRA][0]}.yaml"
    preset.write_text(re.sub("(?m)^compute: .*", f"compute: {{{', '.join(own[ULTRA])}}}", preset.read_text()))


if __name__ == "__main__":
    sources = Sources([*FILES, *map(Path, sys.argv[1:])])
    to_all, left_out = sources.fitted()
    write(to_all, sources.errors_by_kind(left_out))
