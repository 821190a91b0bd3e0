"""The main job: LRAB on sip6, against NumPy, the event engine and Python's own start."""

from __future__ import annotations

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import costmodel
from benchmarks.timing import Row, medians, run_process
from costmodel.jobs.job import Detail
from validation.engine import EventEngine
from validation.points import design_of

LRAB = {"collective": "all_reduce", "algorithm": "lrab", "over": ["cube", "sip"]}
POINTS = 10**7


def scattered(n: int) -> dict[str, np.ndarray]:
    uniform = np.random.default_rng(0).uniform
    return {
        "size": uniform(256, 2**21, n),
        "cube.bandwidth": uniform(32e9, 512e9, n),
        "sip.bandwidth": uniform(32e9, 512e9, n),
        "cube.latency": uniform(10e-9, 100e-9, n),
        "sip.latency": uniform(100e-9, 1000e-9, n),
    }


def in_numpy(point: dict[str, np.ndarray], fixed: dict[str, float]) -> np.ndarray:
    """The model's formula, with what is constant folded: 8 cube hops, 3 SIP hops and 9 reductions."""
    size = 2 * np.ceil(point["size"] / 2)
    per_byte = 24 / fixed["tcm.slot_bandwidth"] + 9 / fixed["reduce_bandwidth"] + 2 / fixed["hbm.bandwidth"]
    per_byte = per_byte + 8 / point["cube.bandwidth"] + 3 / point["sip.bandwidth"]
    time = 2 * fixed["hbm.latency"] + 8 * point["cube.latency"] + 3 * point["sip.latency"] + size * per_byte
    return np.where(7 * size <= fixed["tcm.capacity"] - fixed["tcm.reserved"], time, np.inf)


def measure() -> list[Row]:
    return _evaluate() + _whole_process()


def _evaluate() -> list[Row]:
    model = costmodel.compile("sip6", **LRAB)
    large = costmodel.compile("sip6", {"sip.shape": "16x16"}, **LRAB)
    grid = {
        "size": np.geomspace(256, 2**21, 1000)[None, :],
        "sip.bandwidth": np.linspace(32e9, 512e9, 10_000)[:, None],
    }
    turned = {name: values.T.copy() for name, values in grid.items()}
    point, few, fixed = scattered(POINTS), scattered(64), model.defaults
    np.testing.assert_allclose(model.evaluate(point), in_numpy(point, fixed), rtol=1e-12)
    oracle = EventEngine(design_of({"machine": "sip6", "size": 1, **LRAB}).jobs[0])

    fill, *on_grid = medians(
        lambda: np.full(POINTS, 1.0), lambda: model.evaluate(grid), lambda: model.evaluate(turned)
    )
    ours, on_large, numpy, simulated = medians(
        lambda: model.evaluate(point),
        lambda: large.evaluate(point),
        lambda: in_numpy(point, fixed),
        lambda: oracle.price(few, Detail.TIME),
        repeats=7,
    )
    (call,) = medians(lambda: model.evaluate(few), repeats=2000)
    grid_ratio, speedup = fill / max(on_grid), simulated / 64 / (ours / POINTS)
    return [
        (
            "a grid of 1e7 points, the slower way round",
            f"{grid_ratio:.2f} of np.full's rate ({POINTS / max(on_grid):.2g} points/s)",
            "at least 1/3",
            grid_ratio >= 1 / 3,
        ),
        (
            "1e7 scattered points, five settings",
            f"{numpy / ours:.1f} times as fast as NumPy ({POINTS / ours:.2g} points/s)",
            "at least 1.5",
            numpy / ours >= 1.5,
        ),
        (
            "a scattered point against the event engine",
            f"{speedup:,.0f} times faster ({simulated / 64 * 1e3:.1f} ms a simulation)",
            "at least 1,000,000",
            speedup >= 1e6,
        ),
        (
            "a point on 16x16 SIPs against 3x2",
            f"{on_large / ours:.2f} times the cost",
            "at most 1.5",
            on_large <= 1.5 * ours,
        ),
        ("one call on 64 points", f"{call * 1e6:.0f} us", "at most 100 us", call <= 100e-6),
    ]


def _whole_process() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        sweep = [
            sys.executable,
            "-m",
            "costmodel",
            "sweep",
            "design-space",
            "-o",
            str(Path(folder, "out.parquet")),
        ]
        imports = [sys.executable, "-c", "import numba, pandas, pyarrow.parquet"]
        cold = run_process(sweep, NUMBA_CACHE_DIR=folder)
        runs = [(run_process(sweep, NUMBA_CACHE_DIR=folder), run_process(imports)) for _ in range(7)]
    warm, start = (statistics.median(run.seconds for run in side) for side in zip(*runs, strict=True))
    peak = max(run.peak_mib for run, _ in runs)
    return [
        (
            "design-space to Parquet, whole process",
            f"{warm / start:.2f} times the imports ({warm:.2f} s)",
            "at most 3",
            warm <= 3 * start,
        ),
        ("its peak memory", f"{peak:.0f} MiB", "under 1 GiB", peak < 1024),
        (
            "the same on a cold JIT cache",
            f"{cold.seconds / start:.0f} times the imports ({cold.seconds:.0f} s)",
            "none",
            True,
        ),
    ]
