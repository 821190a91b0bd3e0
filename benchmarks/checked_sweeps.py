"""Million-point sweeps of random contended studies by the default engine, each against the exact one."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import costmodel
from benchmarks.timing import Row
from costmodel.studies import load_study
from costmodel.sweeps.stream import Stream
from costmodel.sweeps.sweeper import Sweeper
from validation import contended_cases

N_STUDIES, RANKS, JUDGED_ROWS = 24, (16, 128), 400
P95, WORST, COVERED = 0.03, 0.15, 0.9
ERRATIC = 0.005  # The 95th percentile of the exact engine's own error estimate.
_ROUNDING = 1e-8


class Judged(NamedTuple):
    p95: float
    worst: float
    covered: float
    median_estimate: float
    is_erratic: bool
    seconds: float


def as_a_million(case: dict[str, Any]) -> dict[str, Any]:
    """The size is swept, and the bandwidth and latency of the innermost and the outermost level."""
    names = list(dict.fromkeys(case["machine"]["levels"][k]["name"] for k in (0, -1)))
    axes = {"size": np.geomspace(2**10, 2**30, 100)}
    for name in names:
        n_values = 10 if len(names) > 1 else 100
        axes[f"{name}.bandwidth"] = np.geomspace(10e9, 500e9, n_values)
        axes[f"{name}.latency"] = np.geomspace(50e-9, 5e-6, n_values)
    fixed = {key: value for key, value in case.items() if key != "size"}
    return fixed | {"sweep": axes, "columns": ["time_s", "error_estimate"]}


def judge(study: dict[str, Any]) -> Judged:
    """On rows that are drawn apart from the sweep's own samples."""
    start = time.perf_counter()
    table = costmodel.sweep(study)
    seconds = time.perf_counter() - start
    rows = np.sort(np.random.default_rng(12345).choice(len(table), JUDGED_ROWS, replace=False))
    exact = Stream(Sweeper(load_study(study), "exact")).table(rows)
    errors = np.abs(table.time_s.to_numpy()[rows] / exact.time_s.to_numpy() - 1)
    estimates = table.error_estimate.to_numpy()[rows]
    return Judged(
        p95=float(np.quantile(errors, 0.95)),
        worst=float(errors.max()),
        covered=float(np.mean(errors <= estimates + _ROUNDING)),
        median_estimate=float(np.median(estimates)),
        is_erratic=bool(np.quantile(exact.error_estimate, 0.95) > ERRATIC),
        seconds=seconds,
    )


def rows_of(cases: list[dict[str, Any]]) -> Iterator[Row]:
    for case in cases:
        with warnings.catch_warnings(action="ignore"):
            each = judge(as_a_million(case))
        shape = " of ".join(
            f"{level['topology']} {level['shape']}" for level in case["machine"]["levels"][::-1]
        )
        title = (
            f"{case['collective']} by {case['algorithm']} on {shape}{', erratic' if each.is_erratic else ''}"
        )
        measured = (
            f"95th percentile {each.p95:.2%}, worst {each.worst:.1%}, "
            f"{each.covered:.0%} within the estimate, whose median is {each.median_estimate:.2%}; "
            f"{each.seconds:.1f} s"
        )
        is_close = each.is_erratic or (each.p95 <= P95 and each.worst <= WORST)
        is_honest = each.covered >= COVERED and each.median_estimate <= 2 * each.p95 + _ROUNDING
        yield title, measured, "3%, 15%, 90%, and twice the 95th percentile", is_close and is_honest


def measure() -> list[Row]:
    return list(rows_of(contended_cases(N_STUDIES, seed=1, ranks=RANKS)))
