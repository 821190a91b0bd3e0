"""Pictures of serving: the front of a search, and predictions against measurements."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from costmodel.deploying.loads import Targets
from costmodel.inputs.units import format_time
from costmodel.outputs.figures import new_figure, plain_legend, time_axis

_TITLES = {
    "tpot_s": "time for each later token",
    "ttft_s": "time to the first token",
    "tokens_per_s": "output tokens a second",
}
_BAND = 0.2


def plot_front(front: pd.DataFrame, ranked: pd.DataFrame, targets: Targets) -> Figure:
    """The first of `ranked` is marked."""
    figure = new_figure()
    axes = figure.subplots()
    for is_separate, rows in front.groupby("is_separate"):
        label, colour = ("separate prefill", "C1") if is_separate else ("joint prefill", "C0")
        axes.plot(
            rows.tokens_per_s_per_user,
            rows.tokens_per_s_per_gpu,
            ".-",
            color=colour,
            markersize=4,
            label=label,
        )
    best = ranked.iloc[0]
    label = "the best" if best.ttft_s <= targets.ttft and best.tpot_s <= targets.tpot else "the nearest miss"
    axes.plot(best.tokens_per_s_per_user, best.tokens_per_s_per_gpu, "k*", markersize=13, label=label)
    if targets.tpot < math.inf:
        axes.axvline(
            1 / targets.tpot, color="0.5", linestyle="--", label=f"{format_time(targets.tpot)} a token"
        )
    if targets.ttft < math.inf and (front.ttft_s <= targets.ttft).all():
        axes.set_title(f"With the first token within {format_time(targets.ttft)}")
    axes.set(xlabel="tokens a second for each user", ylabel="tokens a second for each GPU", xlim=0, ylim=0)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    return figure


def plot_predictions(series: Mapping[str, pd.DataFrame]) -> Figure:
    """A panel for each `result` of the tables, with its `predicted` values against those `measured`."""
    every = pd.concat(series.values())
    results = [key for key in _TITLES if (every.result == key).any()]
    figure, marks = new_figure(4.2 * len(results) + 1.8, 4.4), {}
    for key, axes in zip(results, figure.subplots(1, len(results), squeeze=False)[0], strict=True):
        for index, (title, table) in enumerate(series.items()):
            rows, size = table[table.result == key], 6 if len(every) > 500 else 20
            marks[title] = axes.scatter(
                rows.measured, rows.predicted, size, f"C{index}", alpha=0.6, linewidths=0
            )
        values = every[every.result == key][["measured", "predicted"]].to_numpy()
        ends = np.array([0.8 * values.min(), 1.25 * values.max()])
        band = axes.fill_between(ends, (1 - _BAND) * ends, (1 + _BAND) * ends, color="0.85", zorder=0)
        axes.set(title=_TITLES[key], xlabel="measured", ylabel="predicted", xscale="log", yscale="log")
        axes.tick_params(axis="x", labelrotation=45)
        if key != "tokens_per_s":
            time_axis(axes.xaxis, log=True)
            time_axis(axes.yaxis, log=True)
    marks = {**marks, f"within {_BAND:.0%}": band}
    plain_legend(figure, marks, loc="outside right center", frameon=False, markerscale=2)
    return figure
