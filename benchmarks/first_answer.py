"""The first `predict` after an install, and a later one."""

from __future__ import annotations

import statistics
import sys
import tempfile

from benchmarks.timing import Row, run_process

IMPORTS = [sys.executable, "-c", "import numba, pandas, pyarrow.parquet"]
_PREDICT = ["predict", "--collective", "all_reduce", "--size", "64MiB", "--machine"]


def measure() -> list[Row]:
    rows, imports = list[Row](), statistics.median(run_process(IMPORTS).seconds for _ in range(5))
    for machine, ranks in (("h100", 8), ("nvlink8", 8), ("dgx_h100", 256)):
        with tempfile.TemporaryDirectory() as cache:
            cold = run_process([sys.executable, "-m", "costmodel", *_PREDICT, machine], NUMBA_CACHE_DIR=cache)
        ratio = cold.seconds / imports
        measured = f"{ratio:.1f} times the imports ({cold.seconds:.1f} s)"
        rows.append((f"the first predict on {machine}, {ranks} ranks", measured, "under 8", ratio < 8))

    later = [
        run_process([sys.executable, "-m", "costmodel", *_PREDICT, "dgx_h100"]).seconds for _ in range(6)
    ]
    seconds = statistics.median(later[1:])
    return [
        *rows,
        ("a later one", f"{seconds / imports:.1f} times the imports ({seconds:.1f} s)", "none", True),
    ]
