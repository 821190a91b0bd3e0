"""The first `predict` after an install, and what the quick load of numba's cache saves later."""

from __future__ import annotations

import statistics
import sys
import tempfile

from benchmarks.timing import Row, run_process

IMPORTS = [sys.executable, "-c", "import numba, pandas, pyarrow.parquet"]
_PREDICT = ["predict", "--collective", "all_reduce", "--size", "64MiB", "--machine"]
_PLAIN_LOAD = """
from costmodel.timing import lowering
from costmodel.cli.main import main
lowering.QUICK_LOADS.clear()
main()
"""


def measure() -> list[Row]:
    rows, imports = list[Row](), statistics.median(run_process(IMPORTS).seconds for _ in range(5))
    for machine, ranks in (("h100", 8), ("nvlink8", 8), ("dgx_h100", 256)):
        with tempfile.TemporaryDirectory() as cache:
            cold = run_process([sys.executable, "-m", "costmodel", *_PREDICT, machine], NUMBA_CACHE_DIR=cache)
        ratio = cold.seconds / imports
        measured = f"{ratio:.1f} times the imports ({cold.seconds:.1f} s)"
        rows.append((f"the first predict on {machine}, {ranks} ranks", measured, "under 8", ratio < 8))

    commands = [
        [sys.executable, *start, *_PREDICT, "dgx_h100"]
        for start in (["-m", "costmodel"], ["-c", _PLAIN_LOAD])
    ]
    runs = [[run_process(command).seconds for command in commands] for _ in range(6)]
    quick, plain = (statistics.median(side[1:]) for side in zip(*runs, strict=True))
    measured = f"{quick / plain:.2f} of the time ({quick:.2f} s)"
    return [
        *rows,
        ("a later one, with the quick load against numba's own", measured, "under 0.9", quick < 0.9 * plain),
    ]
