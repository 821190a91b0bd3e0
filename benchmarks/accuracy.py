"""The model's error against the event engine where links are shared: `python -m benchmarks.accuracy`."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.timing import Row
from costmodel.programs.job import Detail
from costmodel.timing.engine import CompiledEngine
from costmodel.timing.threads import using_threads
from validation import EventEngine, contended_cases
from validation.points import design_of

CASES = {(4, 32): 270, (64, 128): 80, (129, 256): 55, (257, 512): 32, (513, 1024): 27}
P95, WORST, COVERED, TYPICAL_ESTIMATE = 0.02, 0.1, 0.9, 0.02
SAME, SHARE_OF_SAME = 1e-6, 0.97  # Of the exact engine, on 64 to 512 ranks.


class Case(NamedTuple):
    """Each engine's time over the event engine's, less one."""

    study: dict
    model: float
    estimate: float
    rough: float
    exact: float
    exact_estimate: float
    speedup: float  # Of the exact engine, for one point on one thread.


def compare(study: dict) -> Case:
    job = design_of(study).jobs[0]
    event = EventEngine(job)
    model, rough, exact = (CompiledEngine(mode)(job) for mode in ("model", "rough", "exact"))
    start = time.process_time()
    truth = float(event.price({}, Detail.TIME).time)
    event_seconds = time.process_time() - start
    with using_threads(1):
        priced = [engine.price({}, Detail.BOTTLENECK) for engine in (model, rough, exact)]
        sizes = np.full(4 if event_seconds > 1 else 64, float(study["size"]))
        start = time.process_time()
        exact.price({"size": sizes}, Detail.TIME)
    speedup = event_seconds / ((time.process_time() - start) / len(sizes))
    errors = [float(result.time) / truth - 1 for result in priced]
    estimates = [float(result.error_estimate) for result in priced]
    return Case(study, errors[0], estimates[0], errors[1], errors[2], estimates[2], speedup)


def run(seed: int = 0, share: float = 1) -> dict[tuple[int, int], list[Case]]:
    with multiprocessing.Pool() as pool:
        drawn = pool.starmap(
            contended_cases, [(max(1, round(share * n)), seed, ranks) for ranks, n in CASES.items()], 1
        )
        return {ranks: pool.map(compare, studies, 1) for ranks, studies in zip(CASES, drawn, strict=True)}


def measure() -> list[Row]:
    return list(summary(run()))


def summary(by_ranks: dict[tuple[int, int], list[Case]]) -> Iterator[Row]:
    large = [case for (least, _), cases in by_ranks.items() if least >= 64 for case in cases]
    for ranks, cases in (*by_ranks.items(), ((64, 1024), large)):
        median, p95, worst = np.percentile([abs(case.model) for case in cases], [50, 95, 100])
        measured = f"median {median:.2%}, 95th percentile {p95:.2%}, worst {worst:.2%}"
        target = f"{P95:.0%} and {WORST:.0%}" if cases is large else "none"
        is_met = cases is not large or (p95 <= P95 and worst <= WORST)
        yield "{} cases on {} to {:,} ranks".format(len(cases), *ranks), measured, target, is_met

    every = [case for cases in by_ranks.values() for case in cases]
    model, estimate, rough, exact, exact_estimate, speedup = np.abs([case[1:] for case in every]).T
    covered, typical = np.mean(model <= estimate + 1e-9), np.median(estimate)
    yield "errors within error_estimate", f"{covered:.1%}", f"at least {COVERED:.0%}", covered >= COVERED
    yield "its median", f"{typical:.2%}", f"under {TYPICAL_ESTIMATE:.0%}", typical < TYPICAL_ESTIMATE
    yield (
        "the rough engine",
        "95th percentile {:.1%}, worst {:.1%}".format(*np.percentile(rough, [95, 100])),
        "none",
        True,
    )
    differing = exact[exact > SAME]
    measured = (
        f"{len(every) - len(differing)} of {len(every)} within {SAME:g}; the worst is {exact.max():.2g} off"
    )
    yield "the exact engine", measured, "all but erratic ones", len(differing) <= 0.05 * len(every)
    middle = [
        case for (least, most), cases in by_ranks.items() if least >= 64 and most <= 512 for case in cases
    ]
    if middle:
        share = np.mean([abs(case.exact) <= SAME for case in middle])
        yield "on 64 to 512 ranks", f"{share:.1%}", f"at least {SHARE_OF_SAME:.0%}", share >= SHARE_OF_SAME
    n_stated = np.count_nonzero(exact_estimate[exact > SAME])
    yield (
        "those that differ and state an error",
        f"{n_stated} of {len(differing)}",
        "all",
        n_stated == len(differing),
    )
    least, median = np.percentile(speedup, [5, 50])
    measured = f"{median:,.0f} times faster at the median, {least:,.0f} at the 5th percentile"
    yield "its speed against the event engine", measured, "at least 100", median >= 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="of the usual number of cases")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--worst", type=int, default=0, help="also print the studies of this many worst cases"
    )
    options = parser.parse_args()
    by_ranks = run(options.seed, options.share)
    rows = list(summary(by_ranks))
    for what, measured, target, met in rows:
        print(f"{what}: {measured}  target: {target}{'' if met else '  MISSED'}")
    every = [case for cases in by_ranks.values() for case in cases]
    for case in sorted(every, key=lambda case: -abs(case.model))[: options.worst]:
        print(f"{case.model:+.2%}, exact {case.exact:+.1e}: {json.dumps(case.study)}")
    raise SystemExit(not all(met for *_, met in rows))


if __name__ == "__main__":
    main()
