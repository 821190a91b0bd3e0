"""The picture of what `optimize` found."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from costmodel.inputs.units import SIZE
from costmodel.outputs.readable import value_text
from costmodel.studies import Study, StudySource, load_study
from costmodel.uncertainty.labels import design_names, dimension_in
from schedules.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MOST_ROWS = 30
_MOST_SERIES = 10
_MOST_PANELS = 6
_MOST_LABELLED = 16


def plot_designs(table: pd.DataFrame, study: StudySource) -> Figure:
    """For a table from `optimize`: the best designs as bars, or the front for each pair of objectives."""
    if not table.attrs.get("objectives") or not len(table):
        raise InputError("plot_designs takes the table that optimize returns. For a sweep, use plot_sweep.")
    study = load_study(study, to_search=True)
    return (_front if len(table.attrs["objectives"]) > 1 else _ranking)(table, study)


def _ranking(table: pd.DataFrame, study: Study) -> Figure:
    from costmodel.outputs.figures import new_figure, unit_axis

    ((title, direction),), shown = table.attrs["objectives"].items(), table.head(_MOST_ROWS)
    per, values, rows = table.attrs["per"], shown[title].to_numpy(float), np.arange(len(shown))
    names, dimension = design_names(shown, study, table.attrs["axes"]), dimension_in(title, study)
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
        text = value_text(value, dimension) + wins
        axes.annotate(text, (max(end, 0), row), (7, 0), textcoords="offset points", va="center", fontsize=9)
    unit_axis(axes.xaxis, dimension, _spans_far(values))
    axes.margins(x=0.3 if "win_rate" in shown else 0.17)
    axes.set_yticks(rows, names, fontsize=8)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlabel(_label(title, direction))
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower right", ncols=2, fontsize=9, frameon=False)
    heading = f"{study.name}: the best designs"
    if per:
        heading += f" for each {', '.join(per)}"
    if len(table) > len(shown):
        heading += f" (the first {len(shown)} of {len(table):,})"
    figure.suptitle(heading)
    return figure


def _front(table: pd.DataFrame, study: Study) -> Figure:
    from costmodel.outputs.figures import new_figure, unit_axis

    objectives = table.attrs["objectives"]
    pairs = list(itertools.combinations(objectives, 2))[:_MOST_PANELS]
    across = min(len(pairs), 3)
    down = -(-len(pairs) // across)
    figure = new_figure(max(8, 4.2 * across), 1.5 + 3.9 * down)
    by = _series(table)
    names = np.array(design_names(table, study, by))
    unnamed = [title for title in table.attrs["axes"] if title not in (*by, *table.attrs["searched"])]
    along = [title for title in unnamed if len(set(zip(names, table[title], strict=True))) > len(set(names))]
    per = table.attrs["per"]
    fronts = [rows for _, rows in table.groupby(per, observed=True)] if per else [table]
    for k, (y, x) in enumerate(pairs):
        axes = figure.add_subplot(down, across, k + 1)
        marks: dict[str, Any] = {}
        if len(objectives) == 2:
            for front in fronts:
                line = front.sort_values([x, y])[[x, y]].to_numpy(float)
                axes.plot(*line.T, color="0.55", linewidth=1.2, zorder=1)
        for name, marker in zip(dict.fromkeys(names), itertools.cycle("os^Dv")):
            (marks[name],) = axes.plot(table[x][names == name], table[y][names == name], marker, markersize=5)
        if len(objectives) == 2 and len(table) <= _MOST_LABELLED and along:
            for label, at_x, at_y in zip(design_names(table, study, along), table[x], table[y], strict=True):
                axes.annotate(
                    label, (at_x, at_y), (5, 4), textcoords="offset points", fontsize=7, color="0.3"
                )
            axes.margins(0.2, 0.1)
        if y == "time_s" and "time_p5_s" in table:
            spans = table[x], table["time_p5_s"], table["time_p95_s"]
            marks["5th to 95th percentile"] = axes.vlines(*spans, color="0.6", linewidth=1, zorder=1)
        if "time_s" in (x, y) and "event_time_s" in table and table["event_time_s"].notna().any():
            simulated = (table["event_time_s" if title == "time_s" else title] for title in (x, y))
            (marks["event engine"],) = axes.plot(*simulated, "x", color="0.1", markersize=4)
        for axis, title in ((axes.xaxis, x), (axes.yaxis, y)):
            dimension = dimension_in(title, study)
            unit_axis(
                axis, dimension, _spans_far(table[title].to_numpy(float), 4 if dimension == SIZE else 20)
            )
            axis.set_label_text(_label(title, objectives[title]))
        axes.grid(alpha=0.3)
        if not k and (by or len(marks) > 1):
            legend = axes.legend(marks.values(), ["-"] * len(marks), fontsize=8)
            for text, name in zip(legend.get_texts(), marks, strict=True):
                text.set_text(name or "model")  # Given to `legend`, a name that starts with _ is dropped.
    figure.suptitle(f"{study.name}: the Pareto front")
    return figure


def _series(table: pd.DataFrame) -> list[str]:
    """As many of the listed axes as a legend can tell apart. Numbers along one front make no series."""
    listed = [title for title in table.attrs["axes"] if title not in table.attrs["searched"]]
    listed = [title for title in listed if table[title].dtype.kind not in "fiu"]
    by: list[str] = []
    for title in dict.fromkeys([*table.attrs["per"], *listed, *({"chosen"} & set(table))]):
        if table[title].nunique() > 1 and len(table.drop_duplicates([*by, title])) <= _MOST_SERIES:
            by.append(title)
    return by


def _spans_far(values: np.ndarray, factor: float = 50) -> bool:
    return bool(values.min() > 0 and values.max() >= factor * values.min())


def _label(title: str, direction: str) -> str:
    better = "more" if direction == "maximize" else "less"
    return f"{ {'time_s': 'time', 'energy_J': 'energy'}.get(title, title) } ({better} is better)"
