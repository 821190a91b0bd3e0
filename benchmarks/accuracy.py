"""The model's error against the event engine where links are shared: `python -m benchmarks.accuracy`."""

from __future__ import annotations

import argparse
import json
from collections import defaultdict

import numpy as np

import costmodel
from validation import contended_cases, simulate

CASES = 600
MEDIAN, P95, P95_EACH = 0.005, 0.05, 0.08


def errors(cases: list[dict]) -> np.ndarray:
    """The model's time over the event engine's, less one, for each study."""
    return np.array([costmodel.sweep(c)["time_s"].item() / simulate(c)["time_s"].item() - 1 for c in cases])


def measure(n: int = CASES, seed: int = 0) -> list[tuple[str, str, str, bool]]:
    cases = contended_cases(n, seed)
    return summarize(cases, errors(cases))


def summarize(cases: list[dict], signed: np.ndarray) -> list[tuple[str, str, str, bool]]:
    def row(what: str, found: float, target: float) -> tuple[str, str, str, bool]:
        return f"shared links: {what}", f"{found:.2%}", f"at most {target:.1%}", bool(found <= target)

    sizes, by_algorithm = np.abs(signed), defaultdict(list)
    for case, size in zip(cases, sizes, strict=True):
        by_algorithm[case["algorithm"]].append(size)
    worst = int(np.argmax(sizes))
    which = f"case {worst}, {cases[worst]['algorithm']} {cases[worst]['collective']}"
    return [
        row(f"median error of {len(cases)} cases", np.median(sizes), MEDIAN),
        row("95th percentile", np.percentile(sizes, 95), P95),
        ("shared links: worst", f"{signed[worst]:+.2%} ({which})", "none", True),
        *(
            row(f"95th percentile, {name}", np.percentile(found, 95), P95_EACH)
            for name, found in by_algorithm.items()
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=CASES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--worst", type=int, default=0, help="also print the studies of this many worst cases"
    )
    options = parser.parse_args()
    cases = contended_cases(options.cases, options.seed)
    signed = errors(cases)
    rows = summarize(cases, signed)
    for what, measured, target, met in rows:
        print(f"{what:52} {measured:>8}  target: {target}{'' if met else '  MISSED'}")
    for index in np.argsort(-np.abs(signed))[: options.worst]:
        print(f"case {index}: {signed[index]:+.2%} {json.dumps(cases[index])}")
    raise SystemExit(not all(met for *_, met in rows))


if __name__ == "__main__":
    main()
