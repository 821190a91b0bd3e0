"""How long plans take, how near their search comes to an exhaustive one, and a sweep under one layout."""

from __future__ import annotations

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import yaml

import costmodel
from benchmarks.timing import Row, design_space_seconds, run_process

_FAT_TREE = {"name": "node", "topology": "fat_tree", "shape": "2x192x8", "oversubscription": [1, 7]}
_THREE_TIERS = {"extends": "dgx_h100", "levels": [_FAT_TREE | {"spine": "shared"}]}
_NO_LIBRARY = {
    "levels": [
        {"name": "gpu", "topology": "switch", "shape": 8, "bandwidth": "450 GB/s", "latency": "100 ns"},
        {"name": "node", "topology": "switch", "shape": 128, "bandwidth": "50 GB/s", "latency": "500 ns"}
        | {"rails": 8},
    ],
    "memories": {"hbm": {"bandwidth": "3350 GB/s", "capacity": "80 GiB"}},
    "compute_rate": "989 TFLOP/s",
}
# The model, the machine, the GPUs, seq and the batch. Then the limit, in seconds or in times `design-space`.
PLANS: dict[str, tuple[tuple[str, Any, int, int, int], float, str]] = {
    "Llama 405B on 16,384 H100": (("llama3-405b", "dgx_h100", 16384, 8192, 2048), 15, "s"),
    "DeepSeek-V3 on 2,048 H100": (("deepseek-v3", "dgx_h100", 2048, 4096, 15360), 20, "s"),
    "Llama 405B on 16,384, in three tiers": (("llama3-405b", _THREE_TIERS, 16384, 8192, 2048), 15, "times"),
    "DeepSeek-V3 on 256, in NVL72 racks": (("deepseek-v3", "nvl72_racks", 256, 4096, 2048), 15, "times"),
    "Llama 70B on 1,024, with no library": (("llama3-70b", _NO_LIBRARY, 1024, 8192, 1024), 15, "times"),
}
SEARCHES = (
    ("llama3-8b", "dgx_a100", 32, 8192, 64, {"node.bandwidth": "50 Gb/s"}),
    ("llama3-70b", "dgx_h100", 128, 2048, 256, {}),
)


def measure() -> list[Row]:
    costmodel.plan("gpt2", "dgx_h100", 64, 1024, 64)  # So that the kernels' JIT is not timed.
    return [*_whole_commands(), _hardware_sweep(), *map(_against_exhaustive, SEARCHES)]


def _whole_commands() -> list[Row]:
    plain, rows = design_space_seconds(), []
    for what, ((model, machine, *counts), limit, unit) in PLANS.items():
        with tempfile.TemporaryDirectory() as folder:
            if not isinstance(machine, str):
                (path := Path(folder, "machine.yaml")).write_text(yaml.safe_dump(machine))
                machine = str(path)
            command = [
                sys.executable,
                "-m",
                "costmodel",
                "plan",
                model,
                "-m",
                machine,
                "-o",
                f"{folder}/plan.csv",
            ]
            for option, count in zip(("--gpus", "--seq", "--global-batch"), counts, strict=True):
                command += [option, str(count)]
            run = run_process(command)
        times = run.seconds / plain
        measured = f"{run.seconds:.1f} s, {times:.1f} times design-space, {run.peak_mib:,.0f} MiB"
        is_met = (run.seconds if unit == "s" else times) <= limit and run.peak_mib <= 1024
        rows.append((f"a plan of {what}", measured, f"{limit} {unit}, 1 GiB", is_met))
    return rows


def _hardware_sweep() -> Row:
    training = {
        "model": "llama3-405b",
        "seq": 8192,
        "global_batch": 2048,
        "tp": 8,
        "pp": 16,
        "dp": 64,
        "cp": 2,
    }
    training |= {"interleave": 8, "zero": 1, "sequence_parallel": True}
    axes = {"node.bandwidth": np.linspace(10e9, 200e9, 100), "gpu.bandwidth": np.linspace(2e11, 2e12, 100)}
    axes["compute_rate"] = np.linspace(5e14, 3e15, 100)
    start = time.perf_counter()
    n_points = len(costmodel.sweep({"machine": "dgx_h100", "training": training, "sweep": axes}))
    seconds = time.perf_counter() - start
    return (
        f"{n_points:,} hardware points under one layout of Llama 405B",
        f"{seconds:.1f} s",
        "10 s",
        seconds <= 10,
    )


def _against_exhaustive(job: tuple[Any, ...]) -> Row:
    searched, whole = costmodel.plan(*job), costmodel.plan(*job, exhaustive=True)
    gap = searched.table.time_s.min() / whole.table.time_s.min() - 1
    measured = f"{gap:.1%} slower, from {searched.n_layouts:,} of {whole.n_layouts:,} layouts"
    return (
        f"the search's fastest of {job[0]} on {job[2]}, against an exhaustive plan's",
        measured,
        "1%",
        gap <= 0.01,
    )
