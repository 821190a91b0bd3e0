"""Whether time and memory grow faster than the job: each job at a large size, and at ten times that."""

from __future__ import annotations

import json
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import costmodel
from benchmarks.scale import cluster
from benchmarks.timing import Row, run_process

SLACK = 1.5  # The larger job no longer fits the processor's caches.
_LRAB = {"machine": "sip6", "collective": "all_reduce", "algorithm": "lrab", "over": ["cube", "sip"]}


def _rows(scale: int, folder: Path) -> Callable[[], object]:
    sizes = {"from": 256, "to": 2**20, "points": 1000}
    bandwidths = {"from": 32e9, "to": 512e9, "points": 1000 * scale}
    return lambda: costmodel.sweep({**_LRAB, "sweep": {"sip.bandwidth": bandwidths, "size": sizes}})


def _structures(scale: int, folder: Path) -> Callable[[], object]:
    groups = [list(range(first, first + 8)) for first in range(0, 8 * 50 * scale, 8)]
    study = {"machine": cluster("switch", 512), "collective": "all_reduce", "algorithm": "ring", "size": 1e6}
    return lambda: costmodel.sweep({**study, "sweep": {"members": groups}})


def _steps(scale: int, folder: Path) -> Callable[[], object]:
    machine = cluster("switch", round(40 * scale**0.5))  # A ring's steps go with the square of its ranks.
    return lambda: costmodel.compile(machine, collective="all_reduce", algorithm="ring")


def _chunks(scale: int, folder: Path) -> Callable[[], object]:
    return lambda: costmodel.compile(
        "sip6", collective="all_reduce", algorithm="lrab", over=["cube", "sip"], chunks=50 * scale
    ).evaluate()


def _study_file(scale: int, folder: Path) -> Callable[[], object]:
    entries = "".join(f"    - {{size: {k + 1} KiB, sip.latency: {k} ns}}\n" for k in range(2000 * scale))
    path = folder / "study.yaml"
    path.write_text(
        "".join(f"{key}: {value}\n" for key, value in _LRAB.items()) + "sweep:\n  cases:\n" + entries
    )
    return lambda: costmodel.sweep(path)


def _points_file(scale: int, folder: Path) -> Callable[[], object]:
    path = folder / "points.csv"
    path.write_text("size,sip.bandwidth\n" + "".join(f"{k + 1},{1e9 + k}\n" for k in range(20_000 * scale)))
    return lambda: costmodel.sweep({**_LRAB, "points": str(path)})


JOBS = {
    "a table of 1e6 rows": _rows,
    "50 structures": _structures,
    "a ring of 200,000 messages": _steps,
    "LRAB in 50 chunks": _chunks,
    "a study file of 2,000 entries": _study_file,
    "a CSV of 20,000 points": _points_file,
}


def measure() -> list[Row]:
    rows = []
    for name in JOBS:
        small, large = json.loads(run_process([sys.executable, "-m", "benchmarks.growth", name]).output)
        slower, larger = (b / a for a, b in zip(small, large, strict=True))
        measured = f"{slower:.1f} times the time, {larger:.1f} times the memory"
        rows.append(
            (f"ten times {name}", measured, f"at most {10 * SLACK:g}", max(slower, larger) <= 10 * SLACK)
        )
    return rows


def _cost(job: Callable[[], object]) -> tuple[float, float]:
    """Seconds, and the most bytes that Python and NumPy had allocated."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds), peak


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps([_cost(JOBS[sys.argv[1]](scale, Path(scratch))) for scale in (1, 10)]))
