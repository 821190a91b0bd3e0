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


def _with_a_slow_link(machine: dict) -> dict:
    machine["levels"][-1]["links"] = [{"from": 5, "to": "switch", "bandwidth": "10 GB/s"}]
    return machine


def measure() -> list[Row]:
    ring, direct = {"algorithm": "ring"}, {"algorithm": "direct", "collective": "all_to_all"}
    rows: list[Row] = []
    for what, machine, settings, most in (
        ("a flat ring on 32,768 ranks", cluster("switch", 4096), ring, 1),
        ("the same on a fat tree", cluster("fat_tree", "32x128"), ring, 1),
        ("hierarchical on 1,048,576 ranks", cluster("torus", "64x64x32"), {"algorithm": "hierarchical"}, 2),
        ("direct all-to-all on 4,096 ranks", cluster("switch", 512), direct, 3),
        ("the same on a fat tree", cluster("fat_tree", "32x16"), direct, 3),
        ("a ring on 4,096 ranks with a slow link", _with_a_slow_link(cluster("switch", 512)), ring, 5),
        ("the same with a late rank", cluster("switch", 512), ring | {"late": {"43": "5 ms"}}, 5),
    ):
        process = run_process([sys.executable, "-m", "benchmarks.scale", json.dumps([machine, settings])])
        seconds = float(process.output)
        met = seconds <= most and process.peak_mib <= 1024
        rows.append(
            (f"compiling {what}", f"{seconds:.2f} s, {process.peak_mib:,.0f} MiB", f"{most} s, 1 GiB", met)
        )
    _warm()
    return [*rows, _a_large_point(), _changing_structures(), _many_structures(), _against_simgrid()]


def _compiled(machine: dict | str, settings: dict) -> costmodel.Model:
    model = costmodel.compile(machine, {"collective": "all_reduce", **settings})
    model.evaluate()
    return model


def _warm() -> None:
    """Load the kernels."""
    for algorithm in ("ring", "pairwise"):
        _compiled(cluster("ring", 9), {"algorithm": algorithm})


def _points(*bandwidths: str) -> dict[str, np.ndarray]:
    uniform = np.random.default_rng(0).uniform
    return {"size": uniform(1e3, 1e9, POINTS), **{name: uniform(25e9, 900e9, POINTS) for name in bandwidths}}


def _a_large_point() -> Row:
    large, small = (
        _compiled(cluster("torus", s), {"algorithm": "hierarchical"}) for s in ("32x32x16", "4x4x4")
    )
    points = _points("gpu.bandwidth", "node.bandwidth")
    large_cost, small_cost = medians(lambda: large.evaluate(points), lambda: small.evaluate(points))
    ratio = large_cost / small_cost
    return "a point on 131,072 ranks against 512", f"{ratio:.2f} times the cost", "at most 3", ratio <= 3


def _changing_structures() -> Row:
    """Every evaluation is of a structure that has not been seen."""
    sweep = {"cube.shape": ["4x4", "8x2", "2x8", "16x1"], "sip.shape": ["3x2", "2x3", "6x1"]}
    sweep |= {"cube.rails": [1, 2, 4, 8], "buffer_kind": ["tcm", "sram"]}  # type: ignore[dict-item]
    study = {"machine": "sip6", "collective": "all_reduce", "algorithm": "hierarchical", "size": "1 MiB"}
    start = time.perf_counter()
    rate = len(costmodel.sweep(study | {"sweep": sweep})) / (time.perf_counter() - start)
    return "new structures of sip6's 768 ranks", f"{rate:.0f} a second", "at least 30", rate >= 30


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
    level = {"name": "net", "topology": "ring", "shape": n, "bandwidth": bandwidth, "latency": latency}
    model = _compiled({"levels": [level]}, {"algorithm": "ring"})
    np.testing.assert_allclose(model.evaluate({"size": size}), runs[0]["time_s"], rtol=1e-5)
    points = _points("net.bandwidth")
    theirs = statistics.median(run["seconds"] for run in runs)
    (ours,) = medians(lambda: model.evaluate(points))
    speedup = theirs / (ours / POINTS)
    return (
        what,
        f"{speedup:,.0f} times faster ({theirs * 1e3:.0f} ms a simulation)",
        "at least 1,000,000",
        speedup >= 1e6,
    )


if __name__ == "__main__":
    _warm()
    start = time.perf_counter()
    _compiled(*json.loads(sys.argv[1]))
    print(time.perf_counter() - start)
