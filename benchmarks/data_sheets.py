"""The error of machines written from data sheets, with each system left out of the fit of the parameters.

Timings that state no licence are read from the folder `--more`, and their systems are left out without it.
"""

from __future__ import annotations

import argparse
import math
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.timing import Row, report
from costmodel.calibration.holdout import Error
from costmodel.calibration.rows import price, usable_rows
from costmodel.machines import load_machine
from costmodel.outputs.figures import new_figure, save_figure, time_axis
from costmodel.timing.engine import CompiledEngine
from measured.fit_library import JointFit
from measured.systems import ELSEWHERE, HERE, data_sheet, timings

LARGE = 64 * 2**20
MEDIAN_LARGE, MEDIAN_ALL, WORST_LARGE = 0.12, 0.25, 0.30


def predict(more: Path = ELSEWHERE) -> dict[str, pd.DataFrame]:
    """Each system's timings, with `predicted_us` from parameters that were fitted to the others."""
    tables, engine = timings(more), CompiledEngine()
    joint = JointFit(tables, engine)
    predictions = {}
    for name, table in tables.items():
        machine = load_machine(data_sheet(name, table["nodes"].max()))
        rows = usable_rows(table, machine, None, engine)
        parameters = joint.settings(joint.fit(name), name)
        predictions[name] = rows.table.assign(
            predicted_us=price(rows.cases(machine, {}, engine), parameters) * 1e6
        )
    return predictions


def measure(predictions: dict[str, pd.DataFrame] | None = None) -> list[Row]:
    rows, large, whole = [], [], []
    for name, table in (predictions or predict()).items():
        big, every = (
            Error.of(t["predicted_us"], t["time_us"]) for t in (table[table["bytes"] >= LARGE], table)
        )
        assert every is not None
        whole.append(every.median)
        rows.append((f"{name}, all sizes", str(every), "none", True))
        if big:
            large.append(big.median)
            rows.append(
                (f"{name}, from 64 MiB", str(big), f"median {WORST_LARGE:.0%}", big.median <= WORST_LARGE)
            )
    for what, medians, target in (("from 64 MiB", large, MEDIAN_LARGE), ("all sizes", whole, MEDIAN_ALL)):
        median = float(np.median(medians))
        rows.append((f"the median system, {what}", f"{median:.1%}", f"{target:.0%}", median <= target))
    return rows


def draw(predictions: dict[str, pd.DataFrame]) -> Figure:
    """Only the timings that the project may carry."""
    predictions = {name: table for name, table in predictions.items() if (HERE / f"{name}.csv").exists()}
    down = math.ceil(len(predictions) / 5)
    figure = new_figure(15, 2.9 * down + 0.8)
    figure.suptitle("From the data sheet alone, each system left out of the fit. The band is 25% either way.")
    collectives = sorted({name for table in predictions.values() for name in table["collective"]})
    marks = {}
    for k, (name, table) in enumerate(predictions.items(), 1):
        axes = figure.add_subplot(down, 5, k)
        ends = np.array([0.7, 1.4]) * table["time_us"].quantile([0, 1]) * 1e-6
        axes.fill_between(ends, 0.75 * ends, 1.25 * ends, color="0.85", linewidth=0)
        for collective, rows in table.groupby("collective"):
            times = rows["time_us"] * 1e-6, rows["predicted_us"] * 1e-6
            marks[collective] = axes.scatter(*times, s=7, color=f"C{collectives.index(collective)}")
        axes.set(title=name, xlabel="measured", ylabel="predicted")
        for axis in (axes.xaxis, axes.yaxis):
            time_axis(axis, log=True)
            axis.set_major_locator(LogLocator(numticks=5))
        axes.tick_params(labelsize="small")
    figure.legend(marks.values(), marks, loc="outside lower center", ncols=len(marks), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--more", type=Path, default=ELSEWHERE, help="a folder of further timings")
    parser.add_argument("--plot", type=Path, help="draw predicted against measured in this file")
    options = parser.parse_args()
    predictions = predict(options.more)
    if options.plot:
        save_figure(draw(predictions), options.plot)
    report(measure(predictions), 34)


if __name__ == "__main__":
    main()
