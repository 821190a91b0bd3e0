"""Compiling at datacentre scale, many structures at once, and SimGrid where it is installed."""

from __future__ import annotations

import itertools
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import costmodel
from benchmarks.timing import Row, medians, run_process

SYSTEM_PYTHON = "/usr/bin/python3"  # Where Debian's python3-simgrid installs.
POINTS = 4_000_000


def cluster(topology: str, shape: str | int) -> dict:
    levels = [
        {"name": "gpu", "topology": "switch", "shape": 8, "bandwidth": "450 GB/s", "latency": "500 ns"},
        {"name": "node", "topology": topology, "shape": shape, "bandwidth": "50 GB/s", "latency": "2 us"},
    ]
    return {"levels": levels, "reduce_bandwidth": "1500 GB/s", "launch_latency": "5 us"}


def measure() -> list[Row]:
    _compiled(cluster("torus", "4x4x4"), "hierarchical")  # Warms the JIT cache.
    rows = []
    for what, machine, algorithm, most in (
        ("a flat ring of 1,024 ranks, 8 a node", cluster("switch", 128), "ring", 3),
        ("hierarchical on 16,384 ranks", cluster("torus", "16x16x8"), "hierarchical", 5),
        ("hierarchical on 131,072 ranks", cluster("torus", "32x32x16"), "hierarchical", 30),
    ):
        process = run_process([sys.executable, "-m", "benchmarks.scale", json.dumps([machine, algorithm])])
        seconds, ratio = json.loads(process.output)
        met = seconds <= most and process.peak_mib <= 4096
        rows.append(
            (f"compiling {what}", f"{seconds:.2f} s, {process.peak_mib:,.0f} MiB", f"{most} s, 4 GiB", met)
        )
        if algorithm == "hierarchical":
            rows.append(
                (
                    "a point of it against a 4x4x4 torus",
                    f"{ratio:.2f} times the cost",
                    "at most 3",
                    ratio <= 3,
                )
            )
    return [*rows, _many_structures(), _against_simgrid()]


def _compiled(machine: dict, algorithm: str) -> costmodel.Model:
    model = costmodel.compile(machine, collective="all_reduce", algorithm=algorithm)
    model.evaluate()
    return model


def _points(*bandwidths: str) -> dict[str, np.ndarray]:
    uniform = np.random.default_rng(0).uniform
    return {"size": uniform(1e3, 1e9, POINTS), **{name: uniform(25e9, 900e9, POINTS) for name in bandwidths}}


def _compile_and_price(machine: dict, algorithm: str) -> tuple[float, float]:
    small = _compiled(cluster("torus", "4x4x4"), "hierarchical")
    start = time.perf_counter()
    model = _compiled(machine, algorithm)
    seconds = time.perf_counter() - start
    points = _points("gpu.bandwidth", "node.bandwidth")
    large_cost, small_cost = medians(lambda: model.evaluate(points), lambda: small.evaluate(points))
    return seconds, large_cost / small_cost


def _many_structures() -> Row:
    study = {
        "machine": cluster("switch", 32),
        "sweep": {
            "algorithm": ["ring", "hierarchical"],
            "node.shape": list(range(8, 33)),
            "work": [
                {"collective": collective, "gpu.shape": gpus}
                for collective, gpus in itertools.product(("all_reduce", "all_gather"), (4, 8))
            ],
            "node.bandwidth": {"from": "25 GB/s", "to": "400 GB/s", "points": 50},
            "size": {"from": "1 KiB", "to": "1 GiB", "points": 100, "scale": "log"},
        },
    }
    start = time.perf_counter()
    table = costmodel.sweep(study)
    seconds = time.perf_counter() - start
    assert len(table) == 10**6 and table.feasible.all() and not table.contended.any()
    return (
        "a million points over 200 structures of 32 to 256 ranks",
        f"{seconds:.1f} s",
        "10 s",
        seconds <= 10,
    )


def _against_simgrid() -> Row:
    what = "a point of a 64-rank ring against SimGrid"
    if (
        not Path(SYSTEM_PYTHON).exists()
        or subprocess.run([SYSTEM_PYTHON, "-c", "import simgrid"], capture_output=True).returncode
    ):
        return what, "not measured, since python3-simgrid is not installed", "none", True
    n, size, bandwidth, latency = 64, 2**26, 50e9, 1e-6
    command = [
        SYSTEM_PYTHON,
        str(Path(__file__).with_name("simgrid_ring.py")),
        json.dumps([n, size, bandwidth, latency]),
    ]
    runs = [json.loads(run_process(command).output) for _ in range(5)]
    model = _compiled(
        {
            "levels": [
                {"name": "net", "topology": "ring", "shape": n, "bandwidth": bandwidth, "latency": latency}
            ]
        },
        "ring",
    )
    np.testing.assert_allclose(model.evaluate({"size": size}), runs[0]["time_s"], rtol=1e-5)
    points = _points("net.bandwidth")
    theirs, (ours,) = (
        statistics.median(run["seconds"] for run in runs),
        medians(lambda: model.evaluate(points)),
    )
    speedup = theirs / (ours / POINTS)
    return (
        what,
        f"{speedup:,.0f} times faster ({theirs * 1e3:.0f} ms a simulation)",
        "at least 1,000,000",
        speedup >= 1e6,
    )


if __name__ == "__main__":
    print(json.dumps(_compile_and_price(*json.loads(sys.argv[1]))))
