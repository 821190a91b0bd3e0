"""The top 10 of 1e8 and of 1e9 grid points, as whole commands. An argument gives other powers of ten."""

from __future__ import annotations

import csv
import io
import sys
import tempfile
from pathlib import Path

import numpy as np

import costmodel
from benchmarks.timing import Process, Row, run_process

SECONDS, PEAK_MIB = 30, 1024
# Every block beats all those before it, so none can be skipped.
STUDY = """
machine: sip6
collective: all_reduce
algorithm: lrab
over: [cube, sip]
sweep:
  sip.bandwidth: {{from: 32 GB/s, to: 512 GB/s, points: {outer}}}
  cube.bandwidth: {{from: 32 GB/s, to: 512 GB/s, points: 100}}
  sip.latency: {{from: 1000 ns, to: 100 ns, points: 100}}
  size: {{from: 1 MiB, to: 64 KiB, points: 100}}
"""


def top_ten(power: int) -> Process:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "grid.yaml")
        path.write_text(STUDY.format(outer=10 ** (power - 6)))
        process = run_process([sys.executable, "-m", "costmodel", "sweep", str(path), "--top", "10"])
    times = [float(row["time_s"]) for row in csv.DictReader(io.StringIO(process.output))]
    np.testing.assert_allclose(times, _best_times(10 ** (power - 6)), rtol=1e-12)
    return process


def _best_times(outer: int) -> np.ndarray:
    """The time falls along every axis, so the ten best are among the last ten entries of each."""
    model = costmodel.compile("sip6", collective="all_reduce", algorithm="lrab", over=["cube", "sip"])
    axes = {
        "sip.bandwidth": np.linspace(32e9, 512e9, outer),
        "cube.bandwidth": np.linspace(32e9, 512e9, 100),
        "sip.latency": np.linspace(1e-6, 1e-7, 100),
        "size": np.rint(np.linspace(2**20, 2**16, 100)),
    }
    corner = dict(zip(axes, np.ix_(*(values[-10:] for values in axes.values())), strict=True))
    return np.sort(model.evaluate(corner), axis=None)[:10]


def measure(small: int = 8, large: int = 9) -> list[Row]:
    top_ten(7)  # Fills numba's cache.
    few, many = top_ten(small), top_ten(large)
    growth, slower, larger = 10 ** (large - small), many.seconds / few.seconds, many.peak_mib / few.peak_mib
    what = f"Top 10 of 1e{large} grid points"
    return [
        (f"Top 10 of 1e{small} grid points", f"{few.seconds:.1f} s, {few.peak_mib:.0f} MiB", "none", True),
        (f"{what}, time", f"{many.seconds:.1f} s", f"{SECONDS} s", many.seconds <= SECONDS),
        (f"{what}, peak memory", f"{many.peak_mib:.0f} MiB", f"{PEAK_MIB} MiB", many.peak_mib <= PEAK_MIB),
        (
            f"Time for {growth} times the points",
            f"{slower:.1f} times",
            f"at most {1.2 * growth:g}",
            slower <= 1.2 * growth,
        ),
        (f"Memory for {growth} times the points", f"{larger:.2f} times", "at most 1.1", larger <= 1.1),
    ]


if __name__ == "__main__":
    print(*measure(*map(int, sys.argv[1:])), sep="\n")
