"""The main job: LRAB on sip6, against NumPy, the event engine and Python's own start."""

from __future__ import annotations

import math
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

import costmodel
from benchmarks.timing import Row, medians, run_process
from costmodel.programs.job import Detail
from costmodel.timing.tape import excerpt
from costmodel.timing.threads import using_threads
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


def _grid(columns: int) -> dict[str, np.ndarray]:
    return {
        "size": np.geomspace(256, 2**21, columns),
        "sip.bandwidth": np.linspace(32e9, 512e9, POINTS // columns)[:, None],
    }


def _on_one_thread(function: Callable[[], object]) -> Callable[[], object]:
    return using_threads(1)(function)


def _interpreted(function: Callable[[], object]) -> Callable[[], object]:
    return patch.object(excerpt, "FUSED_AFTER", math.inf)(function)


def _grids(model: costmodel.Model) -> Iterator[Row]:
    for columns, least in ((10_000, 0.75), (100, 0.75), (10, 0.5)):
        grid = _grid(columns)
        transposed = {
            "size": np.geomspace(256, 2**21, POINTS // columns)[:, None],
            "sip.bandwidth": np.linspace(32e9, 512e9, columns),
        }
        both = [partial(model.evaluate, axes) for axes in (grid, transposed)]
        fill, *times = medians(lambda: np.full(POINTS, 1.0), *map(_on_one_thread, both), *both)
        one, every = fill / max(times[:2]), fill / max(times[2:])
        measured = f"{one:.2f} of np.full's rate on one thread, {every:.2f} on all cores"
        yield (
            f"1e7 points in rows of {columns:,}, the slower way round",
            measured,
            f"at least {least}",
            one >= least,
        )


def _fusing(model: costmodel.Model) -> Iterator[Row]:
    ring = {"levels": [{"name": "sip", "topology": "full", "shape": 8, "bandwidth": 5e10, "latency": 1e-6}]}
    auto, grid = costmodel.compile(ring, collective="all_reduce", chunks=1), _grid(100)
    for what, function in (
        ("auto", partial(auto.evaluate, grid)),
        ("a gradient", partial(model.gradient, grid)),
    ):
        fused, interpreted = medians(
            _on_one_thread(function), _on_one_thread(_interpreted(function)), repeats=5
        )
        yield (
            f"{what}, fused against interpreted",
            f"{interpreted / fused:.1f} times as fast",
            "more than 1",
            fused < interpreted,
        )


def _evaluate() -> list[Row]:
    model = costmodel.compile("sip6", **LRAB)
    large = costmodel.compile("sip6", {"sip.shape": "16x16"}, **LRAB)
    point, few, fixed = scattered(POINTS), scattered(64), model.defaults
    np.testing.assert_allclose(model.evaluate(point), in_numpy(point, fixed), rtol=1e-12)
    oracle = EventEngine(design_of({"machine": "sip6", "size": 1, **LRAB}).jobs[0])
    ours, on_large, on_all, numpy, simulated = medians(
        _on_one_thread(lambda: model.evaluate(point)),
        _on_one_thread(lambda: large.evaluate(point)),
        lambda: model.evaluate(point),
        lambda: in_numpy(point, fixed),
        lambda: oracle.price(few, Detail.TIME),
        repeats=7,
    )
    (call,) = medians(lambda: model.evaluate(few), repeats=2000)
    speedup = simulated / 64 / (ours / POINTS)
    return [
        *_grids(model),
        (
            "1e7 scattered points, five settings",
            f"{numpy / ours:.1f} times as fast as NumPy on one thread ({POINTS / ours:.2g} points/s), "
            f"{numpy / on_all:.1f} on all cores",
            "at least 2",
            numpy / ours >= 2,
        ),
        *_fusing(model),
        (
            "a scattered point against the event engine, on one thread",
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
        output = str(Path(folder, "out.parquet"))
        sweep = [sys.executable, "-m", "costmodel", "sweep", "design-space", "-o", output]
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
