"""Programs: the shipped `transformer-layer` from its file to its table, and six collectives under `auto`."""

from __future__ import annotations

import time

import costmodel
from benchmarks.timing import Row, medians, report

STUDY = "transformer-layer"
TARGET_S = 10
_SIX = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce")


def _six_collectives() -> Row:
    common = {"machine": "nvlink_cluster", "ranks": 64}
    steps = [{"collective": collective, "size": 2**24} for collective in _SIX]
    together, apart = medians(
        lambda: costmodel.sweep(common | {"program": steps}),
        lambda: [costmodel.sweep(common | step) for step in steps],
        repeats=3,
    )
    measured = f"{together / apart:.2f} times the time ({together:.1f} s)"
    return (
        "a program of six collectives under auto, against the six alone",
        measured,
        "at most 1.5",
        together < 1.5 * apart,
    )


def measure() -> list[Row]:
    six = _six_collectives()  # This also loads the kernels. The timed sweep compiles its program afresh.
    start = time.perf_counter()
    table = costmodel.sweep(STUDY)
    seconds = time.perf_counter() - start
    feasible = int(table.feasible.sum())
    return [
        six,
        (
            f"{STUDY}: {len(table):,} points, {feasible:,} feasible",
            f"{seconds:.2f} s",
            f"a million points in under {TARGET_S} s",
            len(table) >= 10**6 and seconds < TARGET_S,
        ),
    ]


if __name__ == "__main__":
    report(measure())
