"""How long the shipped study `transformer-layer` takes, from reading its file to the finished table."""

from __future__ import annotations

import time

import costmodel

STUDY = "transformer-layer"
TARGET_S = 10


def measure() -> list[tuple[str, str, str, bool]]:
    # One point first, so that the kernels' JIT is not timed. The timed sweep compiles its program afresh.
    costmodel.sweep({"machine": "nvlink8", "collective": "all_reduce", "size": 1024})
    start = time.perf_counter()
    table = costmodel.sweep(STUDY)
    seconds = time.perf_counter() - start
    feasible = int(table.feasible.sum())
    return [
        (
            f"{STUDY}: {len(table):,} points, {feasible:,} feasible",
            f"{seconds:.2f} s",
            f"a million points in under {TARGET_S} s",
            len(table) >= 10**6 and seconds < TARGET_S,
        )
    ]


def main() -> None:
    rows = measure()
    for what, measured, target, met in rows:
        print(f"{what}: {measured}  target: {target}{'' if met else '  MISSED'}")
    raise SystemExit(not all(met for *_, met in rows))


if __name__ == "__main__":
    main()
