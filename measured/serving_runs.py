"""Measured serving runs, each on a machine with its row's data sheet, and the fit of the shipped constants.

`python -m measured.serving_runs` rewrites costmodel/data/serving.yaml.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from costmodel.calibration.least_squares import Parameter
from costmodel.calibration.serving.reading import MEASURED, read_runs
from costmodel.calibration.serving.runs import Runs
from costmodel.calibration.steps.fitting import fit_steps
from costmodel.inputs.units import TIME, format_time
from costmodel.machines import Machine, change_machine, load_machine
from costmodel.machines.compute import SERVING_CONSTANTS, SERVING_DATA
from costmodel.timing.engine import CompiledEngine
from measured.systems import ELSEWHERE, HERE
from schedules.arrays import Floats

LICENSED = sorted((HERE / "serving").glob("*.csv"))
FILES = sorted((ELSEWHERE / "serving").glob("*.csv")) or LICENSED
PRESETS = {
    "ampere": "dgx_a100",
    "hopper": "dgx_h100",
    "blackwell": "dgx_b200",
    "cdna3": "mi300x",
    "cdna4": "mi355x",
}
KIN = {"trtllm_0_9_sweep": "trtllm_overview"}  # These share runs, so they are left out of a fit together.

# For all GPUs: what is expected, and how firmly. The efficiencies stay near those of lone kernels (see
# steps.py), as whole runs hardly tell them apart. Spreads were chosen by the errors on left-out sources.
COMMON = {
    "matmul_efficiency": Parameter(0.75, 0.06, 1),
    "fp8_efficiency": Parameter(0.8, 0.1, 1),
    "fp4_efficiency": Parameter(0.6, 0.15, 1),
    "expert_efficiency": Parameter(0.7, 0.25, 1),
    "attention_efficiency": Parameter(0.5, 0.15, 1),
    "memory_efficiency": Parameter(0.85, 0.05, 1),
    "expert_memory_efficiency": Parameter(0.8, 0.25, 1),
    "cache_efficiency": Parameter(0.85, 0.1, 1),
    "unfused_traffic": Parameter(0.6, 0.3, 1),
    "unhidden_traffic": Parameter(0.376, 0.3, 1),
    "block_latency": Parameter(15e-6, 0.5),
    "kernel_latency": Parameter(1.5e-6, 0.4),
    "collective_wait": Parameter(3e-6, 0.7),
    "kernel_launch": Parameter(25e-6, 0.3),
    "step_overhead": Parameter(300e-6, 0.7),
    "sequence_overhead": Parameter(10e-6, 0.7),
    "request_overhead": Parameter(0.01, 0.3),
    "token_overhead": Parameter(2e-6, 0.7),
    "expert_imbalance": Parameter(0.08, 0.3, 1),
}
assert [f"serving_{key}" for key in COMMON] == list(SERVING_CONSTANTS)
# The constants that each generation has a factor on, with the spread of that factor.
BY_GPU = {
    "matmul_efficiency": 0.05,
    "expert_efficiency": 0.25,
    "attention_efficiency": 0.1,
    "block_latency": 0.5,
}
_FACTORS = [(gpu, key) for gpu in PRESETS for key in BY_GPU]
# Frameworks differ most in their fixed times. So that a slow one does not pass for slow hardware, each in a
# source has a factor on this constant. It is not shipped, and is 1 for a source that is left out.
_BY_FRAMEWORK, _FRAMEWORK_SPREAD = list(COMMON).index("block_latency"), 0.7
_NOISE = 0.06  # Between runs of one framework.
# Each source counts as so many independent measurements, however many it has, and a very small one as fewer.
_IN_A_SOURCE, _SMALL_SOURCE = 10, 40
_WEIGHTS = np.array([0.25, 1, 1])  # Of the results. The time to the first token is the noisiest.


def machine_of(hardware: Mapping[str, Any]) -> Machine:
    machine = load_machine("nvl72_racks" if hardware["domain"] == 72 else PRESETS[hardware["generation"]])
    links = 7 if hardware["generation"].startswith("cdna") else 1  # AMD's GPUs have one to each other.
    settings = {
        "compute_rate": hardware["tflops"] * 1e12,
        "hbm.bandwidth": hardware["hbm_gbps"] * 1e9,
        "hbm.capacity": hardware["hbm_gib"] * 2**30,
        "gpu.bandwidth": hardware["nvlink_gbps"] * 1e9 / links,
    }
    return change_machine(machine, settings)


class Sources:
    """`table` has a row for each result of each run. Values are the common ones, then the factors."""

    def __init__(self, files: Sequence[Path]) -> None:
        by_file = {path.stem: read_runs(path) for path in files}
        self.runs = [run for runs in by_file.values() for run in runs]
        about = pd.DataFrame([run.hardware for run in self.runs])
        about["source"] = [source for source, runs in by_file.items() for _ in runs]
        about["framework_index"] = about.groupby(["source", "framework"]).ngroup()
        self.about, self.engine, self._groups = about, CompiledEngine(), []
        measured = np.empty((len(about), len(MEASURED)))
        for rows in about.groupby(["gpu", "framework_index"]).indices.values():
            runs = [self.runs[row] for row in rows]
            on_one_gpu = Runs(runs, machine_of(runs[0].hardware), self.engine)
            self._groups.append(
                (rows, runs[0].hardware["generation"], about.framework_index[rows[0]], on_one_gpu)
            )
            measured[rows] = on_one_gpu.measured
        self._is_measured = np.isfinite(measured)
        run, kind = np.nonzero(self._is_measured)
        self.table = about.iloc[run].assign(
            result=np.array(list(MEASURED))[kind], measured=measured[run, kind]
        )
        in_source = about.source.map(about.source.value_counts()).clip(_SMALL_SOURCE).to_numpy()
        self._weights = _IN_A_SOURCE * _WEIGHTS[kind] / (in_source * self._is_measured.sum(axis=1))[run]

    def predicted(self, values: Floats | None = None) -> Floats:
        """A row for each row of values, or one for those that are shipped."""
        results = np.empty((1 if values is None else len(values), *self._is_measured.shape))
        for rows, gpu, framework, runs in self._groups:
            constants = runs.start[None]
            if values is not None:
                constants = constants_on(gpu, values)
                constants[:, _BY_FRAMEWORK] *= values[:, len(COMMON) + len(_FACTORS) + framework]
            distinct, index = np.unique(constants, axis=0, return_inverse=True)
            results[:, rows] = runs.results(distinct)[index.ravel()]
        return results[:, self._is_measured]

    def fitted(self, left_out: Sequence[str] = ()) -> Floats:
        """One row of values."""
        weights = self._weights * ~self.table.source.isin(left_out).to_numpy()
        parameters = [*COMMON.values(), *(Parameter(1, BY_GPU[key]) for _, key in _FACTORS)]
        parameters += [Parameter(1, _FRAMEWORK_SPREAD)] * self.about.framework_index.nunique()
        return fit_steps(self.predicted, parameters, self.table.measured.to_numpy(), weights[None], _NOISE)

    def held_out(self) -> pd.DataFrame:
        """The table, with each source `predicted` by a fit that did not see it."""
        predicted, folds = np.empty(len(self.table)), self.table.source.replace(KIN).to_numpy()
        for fold in np.unique(folds):
            left_out = folds == fold
            predicted[left_out] = self.predicted(self.fitted(list(self.table.source[left_out].unique())))[
                0, left_out
            ]
        return self.table.assign(predicted=predicted)


def constants_on(gpu: str, values: Floats) -> Floats:
    constants = values[:, : len(COMMON)].copy()
    for index, (each, key) in enumerate(_FACTORS, len(COMMON)):
        if each == gpu:
            constants[:, list(COMMON).index(key)] *= values[:, index]
    return constants


def main() -> None:
    values = Sources(FILES).fitted()
    lines = [
        "# A machine's `compute` constants for serving, by its `library.gpu`. They override `all`.",
        "# measured/serving_runs.py fits them and writes this file. docs/serving.md says what each does.",
    ]
    for gpu, keys in {"all": COMMON, **dict.fromkeys(PRESETS, BY_GPU)}.items():
        lines.append(f"{gpu}:")
        for key, value in zip(COMMON, constants_on(gpu, values)[0], strict=True):
            is_time = SERVING_CONSTANTS[f"serving_{key}"].dimension == TIME
            text = format_time(float(f"{value:.3g}")).replace("µ", "u") if is_time else f"{value:.3g}"
            lines += [f"  serving_{key}: {text}"] if key in keys else []
    SERVING_DATA.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
