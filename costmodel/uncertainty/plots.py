"""The picture of uncertain settings: each design's spread of times, and each setting's effect."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from costmodel.outputs.readable import design_names
from costmodel.studies import Study, StudySource, load_study
from costmodel.studies.results import PERCENTILES
from schedules.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_DESIGNS = 24
_MOST_SETTINGS = 15


def plot_uncertainty(table: pd.DataFrame, study: StudySource) -> Figure:
    """For a table that `sweep` or `optimize` gave for a study with `uncertain`."""
    from costmodel.outputs.figures import new_figure

    if "effects" not in table.attrs or "win_rate" not in table:
        raise InputError(
            "the table has no uncertain settings. Give the study an uncertain block, and run it again."
        )
    study, effects = load_study(study, to_search=True), table.attrs["effects"][:_MOST_SETTINGS]
    feasible = table[np.isfinite(table["time_p5_s"])].reset_index(drop=True)
    shown = feasible.sort_values(["win_rate", "time_p50_s"], ascending=[False, True]).head(_MOST_DESIGNS)
    shown = shown.sort_values([*(title for title in table.attrs["per"] if title in table), "time_p50_s"])
    names = design_names(shown, study, table.attrs["axes"])
    heights = [0.8 + sum(0.27 + 0.15 * name.count("\n") for name in names), 0.8 + 0.3 * len(effects)]
    figure = new_figure(10, 1 + sum(heights))
    above, below = figure.subplots(2, height_ratios=heights)
    _spreads(above, shown, names, study)
    title = "Designs" if len(shown) else "No design is feasible"
    if len(shown) < len(feasible):
        title += f" (the {len(shown)} of {len(feasible):,} that win most)"
    above.set_title(title, fontsize=10)
    _effects(below, effects)
    figure.suptitle(f"{study.name}: uncertain settings")
    return figure


def _spreads(axes: Axes, shown: pd.DataFrame, names: list[str], study: Study) -> None:
    from costmodel.outputs.figures import time_axis

    rows, times = np.arange(len(shown)), shown[list(PERCENTILES)].to_numpy()
    finite = times[np.isfinite(times)]
    # A bar reaches the edge if the design cannot work in over 5% of the samples.
    edge = 1.05 * finite.max(initial=0)
    colors = np.where(shown["win_rate"] > 0, "C0", "0.65")
    axes.hlines(rows, times[:, 0], np.minimum(times[:, 2], edge), colors=list(colors), linewidth=5)
    axes.plot(times[:, 1], rows, "|", color="0.1", markersize=11, markeredgewidth=2)
    if (endless := np.isinf(times[:, 2])).any():
        axes.plot(np.full(endless.sum(), edge), rows[endless], ">", color="C3")
    time_axis(axes.xaxis, bool(finite.size and 0 < 8 * finite.min() < finite.max()))
    axes.set_yticks(rows, [name or study.name for name in names], fontsize=8)
    axes.set_ylim(max(len(rows), 1) - 0.4, -0.6)
    axes.secondary_yaxis("right").set_yticks(
        rows, [f"wins {rate:.0%}" for rate in shown["win_rate"]], fontsize=8
    )
    axes.set_xlabel("time: 5th, 50th and 95th percentile")
    axes.grid(axis="x", alpha=0.3)


def _effects(axes: Axes, effects: list[dict]) -> None:
    from matplotlib.ticker import PercentFormatter

    rows = np.arange(len(effects))
    changes = np.array([[effect["at_low"], effect["at_high"]] for effect in effects]).reshape(-1, 2)
    edge = 1.2 * abs(changes[np.isfinite(changes)]).max(initial=0) or 1
    for column, label, color in ((0, "at its low end", "C0"), (1, "at its high end", "C1")):
        axes.barh(rows, np.clip(changes[:, column], -edge, edge), 0.6, color=color, label=label)
    for row in rows[np.isinf(changes).any(axis=1)]:
        axes.text(edge, row, "infeasible ", ha="right", va="center", fontsize=8, color="white")
    axes.axvline(0, color="0.2", linewidth=0.8)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_yticks(rows, [f"{effect['setting']} {effect['range']}" for effect in effects], fontsize=8)
    axes.set(xlim=(-edge, edge), ylim=(max(len(rows), 1) - 0.4, -0.6))
    axes.set_xlabel("change in time from mid-range, averaged over designs")
    axes.set_title("Settings, ranked by effect", fontsize=10)
    if effects:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, frameon=False)
