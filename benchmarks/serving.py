"""The speed of searching and sweeping deployments, and the policies against the simulator of requests."""

from __future__ import annotations

import json
import statistics
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.timing import Process, Row, report, run_process
from validation.serving.cases import LOADS, POLICIES, errors_on_cases
from validation.serving.comparing import BOUNDS

TRAFFIC = "--input 4000 --output 500 --ttft 2s --tpot 30ms"
MILLION = {
    "machine": "dgx_h100",
    "serving": {"model": "llama3-70b", "input_tokens": 4000, "output_tokens": 500, "tp": 8},
    "sweep": {
        "serving.concurrency": {"from": 1, "to": 400, "points": 100},
        "hbm.bandwidth": {"from": "2 TB/s", "to": "12 TB/s", "points": 25},
        "compute_rate": {"from": "500 TFLOP/s", "to": "4000 TFLOP/s", "points": 20},
        "gpu.bandwidth": {"from": "200 GB/s", "to": "1800 GB/s", "points": 20},
    },
}
SEEDS = range(1000, 1030)  # No formula was adjusted to these cases.
# With fewer, the noise of the simulator itself is much of the difference.
REQUESTS = {"closed": 400, "open": 1500}


def speed() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        (study := Path(folder, "million.yaml")).write_text(json.dumps(MILLION))

        def run(*words: str) -> Process:
            return run_process([sys.executable, "-m", "costmodel", *words, "-o", f"{folder}/out.parquet"])

        cases = {
            "search of Llama 70B on 32 GPUs": (
                f"serve llama3-70b -m dgx_h100 --gpus 32 {TRAFFIC}".split(),
                4,
            ),
            "search of DeepSeek-V3 on four NVL72 racks": (
                f"serve deepseek-v3 -m nvl72_racks --gpus 288 {TRAFFIC}".split(),
                10,
            ),
            "a million points": (["sweep", str(study)], 5),
        }
        rows = []
        for what, (words, most) in cases.items():
            pairs = [(run(*words), run("sweep", "design-space")) for _ in range(3)]
            ratio = statistics.median(case.seconds / plain.seconds for case, plain in pairs)
            peak = max(case.peak_mib for case, _ in pairs)
            measured = f"{ratio:.1f} times design-space, {peak:.0f} MiB"
            rows.append((what, measured, f"{most} times, 1 GiB", ratio <= most and peak <= 1024))
    return rows


def agreement() -> list[Row]:
    by_kind = {
        f"{policy}, {load} loop": errors_on_cases(policy, load, SEEDS, REQUESTS[load]).abs()
        for policy in POLICIES
        for load in LOADS
    }
    rows = []
    for kind, errors in by_kind.items():
        text = ", ".join(f"{key} {errors[key].quantile(0.95):.1%}" for key in BOUNDS)
        rows.append((f"{kind}, at the 95th percentile", text, "none", True))
    for key, errors in pd.concat(by_kind.values()).items():
        p95, bound = errors.quantile(0.95), BOUNDS.get(str(key))
        measured = f"median {errors.median():.1%}, 95th percentile {p95:.1%}, worst {errors.max():.1%}"
        rows.append(
            (
                f"{len(errors)} cases: {key}",
                measured,
                f"{bound:.0%}" if bound else "none",
                p95 <= (bound or p95),
            )
        )
    return rows


def measure() -> list[Row]:
    return speed() + agreement()


if __name__ == "__main__":
    report(measure())
