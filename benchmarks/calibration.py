"""The error of calibrated machines on measurements that their fits did not see, and the time for one fit.

Polaris's timings may not be carried here: give their path, or that row is left out.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path

from costmodel.calibration import calibrate
from costmodel.calibration.holdout import RANKS, SIZES

ROOT = Path(__file__).resolve().parents[1]
POLARIS = ROOT.parent / "shared" / "measured" / "polaris_a100.csv"
MOST_SECONDS = 60

_NODE = {SIZES: 0.04, RANKS: 0.07}
# By machine: its timings, and the targets for the median error. On Polaris each rank count is a node count.
SYSTEMS = {
    "a100": ("a100_sxm.csv", _NODE),
    "h100": ("h100_sxm.csv", _NODE),
    "b200": ("b200_sxm.csv", _NODE),
    "gb200_nvl72": ("gb200_nvl72.csv", {RANKS: 0.05}),
    "h100_cluster": ("h100_cluster.csv", {}),
    "polaris": (POLARIS.name, {RANKS: 0.13}),
}


def measure(
    polaris: Path = POLARIS, seed: int = 0, systems: tuple[str, ...] = tuple(SYSTEMS)
) -> list[tuple[str, str, str, bool]]:
    rows = []
    for name in systems:
        file, targets = SYSTEMS[name]
        path = polaris if name == "polaris" else ROOT / "measured" / file
        if path == POLARIS and not path.exists():
            continue
        started = time.perf_counter()
        result = calibrate(path, ROOT / "measured" / "machines" / f"{name}.yaml", seed=seed)
        seconds = time.perf_counter() - started
        for scheme, (error, plain) in result.held_out.items():
            target = targets.get(scheme)
            found = f"{error}; interpolation: {plain}"
            met = target is None or error.median <= target
            rows.append((f"{name}, {scheme}", found, f"median {target:.0%}" if target else "none", met))
        what = f"{name}, the fit with all its held-out fits"
        rows.append((what, f"{seconds:.1f} s", f"{MOST_SECONDS} s", seconds <= MOST_SECONDS))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--polaris", type=Path, default=POLARIS, help="the CSV file of Polaris's timings")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--system", action="append", choices=SYSTEMS, help="only this one; may be repeated")
    options = parser.parse_args()
    rows = measure(options.polaris, options.seed, tuple(options.system or SYSTEMS))
    for what, measured, target, met in rows:
        print(f"{what:50} {measured}  target: {target}{'' if met else '  MISSED'}")
    raise SystemExit(not all(met for *_, met in rows))


if __name__ == "__main__":
    main()
