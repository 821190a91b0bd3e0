"""The error of expert exchanges and of the low-latency all-reduce, with each source left out of the fit."""

from __future__ import annotations

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import costmodel
from benchmarks.timing import Row, report
from costmodel.calibration.holdout import Error
from costmodel.outputs.figures import new_figure, save_figure, time_axis
from measured.fit_frameworks import EXCHANGE_STARTS, SHOT_STARTS, Runs, Starts
from measured.framework_runs import exchanges, small_all_reduces

TARGET = 0.20
EXCHANGES, ALL_REDUCES = "dispatch and combine", "small all-reduces"


def predict() -> dict[str, pd.DataFrame]:
    return {
        EXCHANGES: _left_out(exchanges(), EXCHANGE_STARTS),
        ALL_REDUCES: _left_out(small_all_reduces(), SHOT_STARTS),
    }


def _left_out(table: pd.DataFrame, starts: Starts) -> pd.DataFrame:
    """With `predicted_us` from constants fitted to the other sources, and `shipped_us` from those shipped."""
    runs, predicted = Runs(table), np.empty(len(table))
    for source in table["source"].unique():
        is_left_out = (table["source"] == source).to_numpy()
        predicted[is_left_out] = runs.seconds(runs.fit(starts, source))[is_left_out]
    return table.assign(predicted_us=predicted * 1e6, shipped_us=runs.seconds({}) * 1e6)


def measure(predictions: dict[str, pd.DataFrame] | None = None) -> list[Row]:
    rows = []
    for title, table in (predictions or predict()).items():
        for source, runs in [*table.groupby("source"), (f"all {title}", table)]:
            left_out, shipped = (
                Error.of(runs[key], runs["time_us"]) for key in ("predicted_us", "shipped_us")
            )
            assert left_out is not None and shipped is not None
            figures = f"{left_out}; median {shipped.median:.1%} as shipped"
            against = (f"{TARGET:.0%}", left_out.median <= TARGET) if title == EXCHANGES else ("none", True)
            rows.append((f"{source}, {len(runs):,} runs", figures, *against))
    return rows + [_against_all_to_all(nodes) for nodes in (32, 256)]


def _against_all_to_all(nodes: int) -> Row:
    """A dispatch has two algorithms to compile and solve, and NCCL's all-to-all one."""
    seconds = []
    for collective in ("all_to_all", "dispatch"):
        start = time.process_time()
        costmodel.sweep(
            {"machine": "dgx_h100", "node.shape": nodes, "collective": collective, "size": "4 MB"}
        )
        seconds.append(time.process_time() - start)
    ratio = f"{seconds[1] / seconds[0]:.1f} times an all-to-all's CPU time"
    return f"pricing a dispatch on {8 * nodes:,} ranks", ratio, "none", True


def draw(predictions: dict[str, pd.DataFrame]) -> Figure:
    figure = new_figure(13, 7.5)
    figure.suptitle("From the data sheet, each source left out of the fit. The band is 20% either way.")
    sources = [source for table in predictions.values() for source in table.groupby("source")]
    for k, (source, table) in enumerate(sources, 1):
        axes = figure.add_subplot(2, 3, k)
        ends = np.array([0.7, 1.4]) * table["time_us"].quantile([0, 1]) * 1e-6
        axes.fill_between(ends, (1 - TARGET) * ends, (1 + TARGET) * ends, color="0.85", linewidth=0)
        for (collective, protocol), rows in table.groupby(["collective", "protocol"]):
            times = rows["time_us"] * 1e-6, rows["predicted_us"] * 1e-6
            axes.scatter(*times, s=7, label=f"{collective}, {protocol}")
        axes.set(title=source, xlabel="measured", ylabel="predicted")
        axes.legend(fontsize="small", frameon=False)
        for axis in (axes.xaxis, axes.yaxis):
            time_axis(axis, log=True)
            axis.set_major_locator(LogLocator(numticks=6))
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, help="draw predicted against measured in this file")
    options = parser.parse_args()
    predictions = predict()
    if options.plot:
        save_figure(draw(predictions), options.plot)
    report(measure(predictions), 38)


if __name__ == "__main__":
    main()
