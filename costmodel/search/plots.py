"""The picture of what `optimize` found."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from costmodel.outputs.columns import meaning_of
from costmodel.outputs.readable import design_names, value_text
from costmodel.programs.job import Engine
from costmodel.search.problem import Problem
from costmodel.search.rivals import MOST_RIVALS, rivals_of
from costmodel.studies import Study, StudySource, load_study
from costmodel.sweeps.excerpts import feasible_table, random_rows, stream_for
from costmodel.sweeps.layout import Output
from costmodel.sweeps.selection import Selection
from costmodel.sweeps.sweeper import Sweeper, axis_titles
from schedules.arrays import Ints
from schedules.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from costmodel.outputs.plots import Front

_MOST_ROWS = 30
_LOG_SPAN = 50


def plot_designs(table: pd.DataFrame, study: StudySource | Problem) -> Figure:
    """For a table from `optimize`: the best designs as bars, or the front for each pair of objectives.

    A front is drawn over designs that it beat, which are priced for the purpose. A `Problem` in place of the
    study spares compiling them again.
    """
    from costmodel.outputs.plots import plot_front

    if not table.attrs.get("objectives") or not len(table):
        raise InputError("plot_designs takes the table that optimize returns. For a sweep, use plot_sweep.")
    loaded = study.study if isinstance(study, Problem) else load_study(study, to_search=True)
    if len(table.attrs["objectives"]) == 1:
        return _ranking(table, loaded)
    rivals = rivals_of(study if isinstance(study, Problem) else Problem(loaded))
    front = front_of(table, loaded)
    # If `optimize` had overrides that the study lacks, the study's designs may not be comparable.
    is_comparable = {*front.objectives, *front.axes} <= set(rivals.columns)
    return plot_front(front, rivals if is_comparable else table.head(0))


def plot_selected_front(
    study: Study, selection: Selection, rows: Ints, engine: Engine | str | None
) -> Figure:
    """The `rows` that a sweep kept as its Pareto front, over some that it did not."""
    from costmodel.outputs.plots import Front, plot_front

    sweeper = Sweeper(study, engine)
    titles = {str(output.expr): output.title for output in reversed(sweeper.layout)}
    missing = [aim for aim in selection.pareto if str(aim.expr) not in titles]
    sweeper.layout += [Output(aim.title, aim.expr) for aim in missing]
    objectives = {
        titles.get(str(aim.expr), aim.title): "maximize" if aim.maximize else "minimize"
        for aim in selection.pareto
    }
    front = Front(stream_for(sweeper, rows).table(rows), study, objectives, axis_titles(sweeper))
    rivals = feasible_table(sweeper, random_rows(study.n_points, MOST_RIVALS), selection.where)
    return plot_front(front, rivals)


def front_of(table: pd.DataFrame, study: Study) -> Front:
    """From the table that `optimize` gives for several objectives."""
    from costmodel.outputs.plots import Front

    return Front(table, study, table.attrs["objectives"], table.attrs["axes"], table.attrs["per"])


def _ranking(table: pd.DataFrame, study: Study) -> Figure:
    from costmodel.outputs.figures import new_figure, unit_axis

    (title,), shown = table.attrs["objectives"], table.head(_MOST_ROWS)
    per, values, rows = table.attrs["per"], shown[title].to_numpy(float), np.arange(len(shown))
    names, units = design_names(shown, study, table.attrs["axes"]), meaning_of(title, study).units
    is_best = ~shown.duplicated(per).to_numpy() if per else rows == 0
    figure = new_figure(10, 1.9 + sum(0.24 + 0.16 * name.count("\n") + 0.1 for name in names))
    axes = figure.subplots()
    axes.barh(rows, values, 0.65, color=np.where(is_best, "C0", "#a9c8e2"))
    ends = values
    if title == "time_s" and "time_p5_s" in shown:
        low, high = shown["time_p5_s"].to_numpy(), shown["time_p95_s"].to_numpy()
        axes.hlines(rows, low, high, color="0.15", label="5th to 95th percentile")
        ends = np.where(np.isfinite(high), np.maximum(ends, high), ends)
    if title == "time_s" and "event_time_s" in shown and shown["event_time_s"].notna().any():
        axes.plot(shown["event_time_s"], rows, "D", color="C1", label="event engine")
        ends = np.fmax(ends, shown["event_time_s"].to_numpy())
    for row, value, end in zip(rows, values, ends, strict=True):
        wins = f", wins {shown['win_rate'].iloc[row]:.0%}" if "win_rate" in shown else ""
        text = value_text(value, units) + wins
        axes.annotate(text, (max(end, 0), row), (7, 0), textcoords="offset points", va="center", fontsize=9)
    unit_axis(axes.xaxis, units, _spans_far(values))
    axes.margins(x=0.3 if "win_rate" in shown else 0.17)
    axes.set_yticks(rows, names, fontsize=8)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlabel(front_of(table, study).label(title))
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower right", ncols=2, fontsize=9, frameon=False)
    heading = f"{study.name}: the best designs"
    if per:
        heading += f" for each {', '.join(per)}"
    if len(table) > len(shown):
        heading += f" (the first {len(shown)} of {len(table):,})"
    figure.suptitle(heading)
    return figure


def _spans_far(values: np.ndarray) -> bool:
    return bool(values.min() > 0 and values.max() >= _LOG_SPAN * values.min())
