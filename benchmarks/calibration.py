"""The error of calibrated machines on measurements that their fits did not see, and the time for one fit.

Timings that state no licence are read from the folder `--more`, and their systems are left out without it.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path

import pandas as pd

from benchmarks.timing import Row, report
from costmodel.calibration import calibrate
from costmodel.calibration.holdout import RANKS, SIZES, Error
from costmodel.calibration.rows import price, usable_rows
from costmodel.timing.engine import CompiledEngine
from measured.systems import ELSEWHERE, data_sheet, timings

MOST_SECONDS = 60
_NODE = {SIZES: 0.04, RANKS: 0.07}
# The targets for the median error. On Polaris each rank count is a node count.
SYSTEMS = {
    "a100_sxm": _NODE,
    "h100_sxm": _NODE,
    "b200_sxm": _NODE,
    "gb200_nvl72": {RANKS: 0.05},
    "h100_cluster": {},
    "polaris_a100": {RANKS: 0.13},
}
SCALED_UP = ("polaris_a100", "abci_a100")
FEW_NODES, MANY_NODES, SCALED_UP_ERROR = 4, 256, 0.12


def measure(more: Path = ELSEWHERE, seed: int = 0, systems: list[str] | None = None) -> list[Row]:
    rows = []
    for name, table in timings(more).items():
        if name in (systems or [name]):
            if name in SYSTEMS:
                rows += _held_out(name, table, seed)
            if name in SCALED_UP:
                rows += _scaled_up(name, table, seed)
    return rows


def _held_out(name: str, table: pd.DataFrame, seed: int) -> list[Row]:
    started, rows = time.process_time(), []
    result = calibrate(table, data_sheet(name, table["nodes"].max()), seed=seed)
    seconds = time.process_time() - started
    for scheme, (error, plain) in result.held_out.items():
        target = SYSTEMS[name].get(scheme)
        measured, met = f"{error}; interpolation: {plain}", target is None or error.median <= target
        rows.append((f"{name}, {scheme}", measured, f"median {target:.0%}" if target else "none", met))
    what = f"{name}, the fit with all its held-out fits"
    return [*rows, (what, f"{seconds:.1f} CPU s", f"{MOST_SECONDS} s", seconds <= MOST_SECONDS)]


def _scaled_up(name: str, table: pd.DataFrame, seed: int) -> list[Row]:
    few, engine = table["nodes"] <= FEW_NODES, CompiledEngine()
    fitted = calibrate(table[few], data_sheet(name, table["nodes"].max()), held_out=False, seed=seed).machine
    larger = usable_rows(table[~few & (table["nodes"] <= MANY_NODES)], fitted, None, engine)
    predicted = larger.table.assign(predicted_us=price(larger.cases(fitted, {}, engine), {}) * 1e6)
    what = f"{name}, from {FEW_NODES} nodes or fewer"
    error = Error.of(predicted["predicted_us"], predicted["time_us"])
    assert error is not None
    rows = [(what, str(error), f"median {SCALED_UP_ERROR:.0%}", error.median <= SCALED_UP_ERROR)]
    for collective, part in predicted.groupby("collective"):
        rows.append(
            (f"{what}, {collective}", str(Error.of(part["predicted_us"], part["time_us"])), "none", True)
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--more", type=Path, default=ELSEWHERE, help="a folder of further timings")
    parser.add_argument("--seed", type=int, default=0)
    names = sorted({*SYSTEMS, *SCALED_UP})
    parser.add_argument("--system", action="append", choices=names, help="only this one; may be repeated")
    options = parser.parse_args()
    report(measure(options.more, options.seed, options.system), 50)


if __name__ == "__main__":
    main()
