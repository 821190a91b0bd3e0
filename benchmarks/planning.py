"""The speed of a plan for Llama 405B on 16,384 GPUs, and of sweeping the hardware under one layout."""

from __future__ import annotations

import sys
import tempfile
import time

import numpy as np

import costmodel
from benchmarks.timing import Row, run_process
from costmodel.timing.engine import CompiledEngine

JOB = "llama3-405b", "dgx_h100", 16384, 8192, 2048
CALCULON = 280  # Layouts a second on one core.


def measure() -> list[Row]:
    costmodel.plan("gpt2", "dgx_h100", 64, 1024, 64)  # So that the kernels' JIT is not timed.
    options = zip(("--machine", "--gpus", "--seq", "--global-batch"), map(str, JOB[1:]), strict=True)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "costmodel", "plan", JOB[0], "-o", f"{folder}/plan.csv"]
        process = run_process([*command, *(word for option in options for word in option)])

    engine = CompiledEngine()
    start = time.perf_counter()
    plan = costmodel.plan(*JOB, engine=engine)
    cold = time.perf_counter() - start
    start = time.perf_counter()
    costmodel.plan(*JOB, engine=engine)
    warm = time.perf_counter() - start

    axes = {"node.bandwidth": np.linspace(10e9, 200e9, 100), "gpu.bandwidth": np.linspace(2e11, 2e12, 100)}
    axes["compute_rate"] = np.linspace(5e14, 3e15, 100)
    start = time.perf_counter()
    points = len(costmodel.sweep(plan.study() | {"sweep": axes}))
    swept = time.perf_counter() - start

    def rate(seconds: float) -> tuple[str, str, bool]:
        times = plan.n_layouts / seconds / CALCULON
        return (
            f"{plan.n_layouts / seconds:,.0f} a second, {times:.0f} times Calculon's",
            "100 times",
            times >= 100,
        )

    what = f"plan of {plan.n_layouts:,} layouts, of which {len(plan.table):,} fit"
    return [
        (f"{what}: the whole command", f"{process.seconds:.1f} s", "15 s", process.seconds <= 15),
        ("its peak memory", f"{process.peak_mib:.0f} MiB", "1 GiB", process.peak_mib <= 1024),
        ("layouts, with compiling the collectives", *rate(cold)),
        ("layouts, with an engine that has compiled them", *rate(warm)),
        (f"{points:,} hardware points of the best layout", f"{swept:.1f} s", "10 s", swept <= 10),
    ]
