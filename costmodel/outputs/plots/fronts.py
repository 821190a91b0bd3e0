"""Drawing a Pareto front, with the names of its designs and the designs that it beat."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Annotation

from costmodel.inputs.units import SIZE
from costmodel.outputs.columns import column_label, meaning_of, naming_columns
from costmodel.outputs.figures import new_figure, plain_legend, unit_axis
from costmodel.outputs.plots.options import Options, labels_of, read_options
from costmodel.outputs.readable import aligned, design_names, value_text
from costmodel.studies import Study
from schedules.arrays import Flags, Ints

_MOST_SERIES = 10
_MOST_PANELS = 6
_MOST_NAMED = 12
_LONGEST_BESIDE = 24  # Characters. Designs with longer names are numbered, and listed under the picture.
_LOG_SPAN, _LOG_SPAN_OF_SIZES = 20, 4
_REACH = 2  # Beaten designs are drawn up to this many lengths of the front behind it.
_LINE_HEIGHT, _CHARACTER_WIDTH = 0.16, 0.068  # Of the list of numbered designs, in inches.
_NAME_GAP = 10  # Pixels between a name and the edge of the axes.


@dataclass(frozen=True, eq=False)
class Front:
    """`objectives` maps columns to "minimize" or "maximize". `axes` are the columns that make up a design.

    Each workload, which is one combination of the columns `per`, has a front of its own.
    """

    table: pd.DataFrame
    study: Study
    objectives: Mapping[str, str]
    axes: Sequence[str]
    per: Sequence[str] = ()

    def beaten(self, rivals: pd.DataFrame) -> pd.DataFrame:
        """Those of some feasible designs that a design of the front dominates."""
        signs = [-1 if direction == "maximize" else 1 for direction in self.objectives.values()]
        titles, per = list(self.objectives), list(self.per)
        theirs, workloads = rivals[titles].to_numpy(float) * signs, rivals[per].to_numpy(object)
        is_beaten: Flags = np.zeros(len(rivals), bool)
        ours = self.table[titles].to_numpy(float) * signs
        for scores, workload in zip(ours, self.table[per].to_numpy(object), strict=True):
            dominates = (scores <= theirs).all(axis=1) & (scores < theirs).any(axis=1)
            is_beaten |= dominates & (workloads == workload).all(axis=1)
        # The front's own designs may be among them, with times from another engine.
        if axes := list(self.axes):
            is_beaten &= ~pd.MultiIndex.from_frame(rivals[axes]).isin(
                pd.MultiIndex.from_frame(self.table[axes])
            )
        return rivals[is_beaten & np.isfinite(theirs).all(axis=1)]

    def nearby(self, beaten: pd.DataFrame) -> pd.DataFrame:
        """Without designs so far behind that the front would shrink to a corner, unless all of them are."""
        titles = list(self.objectives)
        ours, theirs = self.table[titles].to_numpy(float), beaten[titles].to_numpy(float)
        reach = np.maximum(_REACH * np.ptp(ours, axis=0), abs(ours).max(axis=0) / 2)
        is_near = ((theirs >= ours.min(axis=0) - reach) & (theirs <= ours.max(axis=0) + reach)).all(axis=1)
        return beaten[is_near] if is_near.any() else beaten

    @cached_property
    def options(self) -> Options:
        """The study's `plot` block, which may name columns that the front's table lacks."""
        results = [result.title for result in self.study.results.values()]
        return read_options(self.study, [*results, *self.table.columns])

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The objectives to draw against each other, as (x, y). The `plot` block may turn a pair round."""
        pairs = itertools.combinations(self.objectives, 2)
        return [(a, b) if a == self.options.x or b == self.options.y else (b, a) for a, b in pairs]

    def label(self, title: str) -> str:
        better = "more" if self.objectives[title] == "maximize" else "less"
        name = labels_of(self.options).get(title, column_label(title))
        return f"{name} ({better} is better)"

    def is_log(self, title: str, values: pd.Series) -> bool:
        scales = {self.options.x: self.options.x_scale, self.options.y: self.options.y_scale}
        span = _LOG_SPAN_OF_SIZES if meaning_of(title, self.study).dimension == SIZE else _LOG_SPAN
        scale = scales.get(title) or ("log" if values.max() >= span * values.min() else "linear")
        return bool(scale == "log" and values.min() > 0)


def plot_front(front: Front, rivals: pd.DataFrame) -> Figure:
    """A panel for each pair of objectives. Of the feasible `rivals`, those that the front beats are grey."""
    return _FrontDrawing(front, front.beaten(rivals)).draw()


def _widen_to_hold_names(axes: Axes) -> None:
    """Move the right and top limits out until each name is inside. A name keeps its size in pixels."""
    corner, size, stretch = axes.bbox.min, np.array(axes.bbox.size), np.ones(2)
    for name in axes.findobj(Annotation):
        point = axes.transData.transform(name.xy)
        needed = name.get_window_extent().max - point + _NAME_GAP
        stretch = np.maximum(stretch, (point - corner) / np.maximum(size - needed, size / 4))
    right, top = axes.transData.inverted().transform(corner + size * stretch)
    axes.set_xlim(right=right)
    axes.set_ylim(top=top)


class _FrontDrawing:
    def __init__(self, front: Front, beaten: pd.DataFrame) -> None:
        self.front, self.beaten, self.study = front, front.nearby(beaten), front.study
        self.n_further = len(beaten) - len(self.beaten)
        self.table = table = front.table.reset_index(drop=True)
        varying = [t for t in naming_columns(table, self.study, front.axes) if table[t].nunique() > 1]
        self.by = self._series(varying)
        self.along = [title for title in varying if title not in self.by]
        self.named = self._rows_to_name()
        names = design_names(table.iloc[self.named], self.study, self.along)
        self.is_numbered = any(len(name) > _LONGEST_BESIDE for name in names)
        self.names = [str(k + 1) for k in range(len(names))] if self.is_numbered else names

    def draw(self) -> Figure:
        pairs = self.front.pairs[:_MOST_PANELS]
        across = min(len(pairs), 3)
        down = -(-len(pairs) // across)
        key = self._key().splitlines() if self.is_numbered else []
        width = max(8, 4.2 * across, *(0.5 + _CHARACTER_WIDTH * len(line) for line in key))
        figure = new_figure(width, 1.5 + 3.9 * down + _LINE_HEIGHT * len(key))
        for k, (x, y) in enumerate(pairs):
            axes = figure.add_subplot(down, across, k + 1)
            marks = self._draw_designs(axes, x, y) | self._draw_second_opinions(axes, x, y)
            self._draw_names(axes, x, y)
            self._draw_axes(axes, x, y)
            if not k and (self.by or len(marks) > 1):
                plain_legend(axes, marks, fontsize=8)
        if key:
            figure.supxlabel("\n".join(key), family="monospace", fontsize=8, multialignment="left")
        figure.suptitle(self.front.options.title or f"{self.study.name}: the Pareto front")
        figure.draw_without_rendering()  # A text has no size until the figure is laid out.
        for axes in figure.axes:
            _widen_to_hold_names(axes)
        return figure

    def _series(self, varying: list[str]) -> list[str]:
        """As many columns as a legend can tell apart. Numbers along one front make no series."""
        table, by = self.table, list[str]()
        texts = [title for title in varying if table[title].dtype.kind not in "fiu"]
        for title in dict.fromkeys([*self.front.per, *texts, *({"chosen"} & set(table))]):
            if table[title].nunique() > 1 and len(table.drop_duplicates([*by, title])) <= _MOST_SERIES:
                by.append(title)
        return by

    def _rows_to_name(self) -> Ints:
        """From left to right. Of a long front, only some that are evenly spaced along it."""
        order = np.argsort(self.table[self.front.pairs[0][0]].to_numpy(), kind="stable")
        count = min(len(order), _MOST_NAMED) if self.along else 0
        return order[np.linspace(0, len(order) - 1, count).round().astype(int)]

    def _key(self) -> str:
        """The table of the numbered designs."""
        rows = self.table.iloc[self.named]
        titles = list(dict.fromkeys([*self.along, *self.front.objectives]))
        columns = [
            [title, *(value_text(v, meaning_of(title, self.study).units) for v in rows[title].tolist())]
            for title in titles
        ]
        return aligned(list(zip(["", *self.names], *columns, strict=True)), range(len(titles) + 1))

    def _draw_designs(self, axes: Axes, x: str, y: str) -> dict[str, Any]:
        table, per, marks = self.table, list(self.front.per), dict[str, Any]()
        if len(self.front.objectives) == 2:
            for rows in [rows for _, rows in table.groupby(per, observed=True)] if per else [table]:
                line = rows.sort_values([x, y])[[x, y]].to_numpy(float)
                axes.plot(*line.T, color="0.45", linewidth=1.2, zorder=2)
        series, colors = np.array(design_names(table, self.study, self.by)), self.front.options.colors or {}
        for name, marker in zip(dict.fromkeys(series.tolist()), itertools.cycle("os^Dv")):
            rows = table[series == name]
            color = next((c for key, c in colors.items() if f" {name.lower()}".endswith(f" {key}")), None)
            (marks[name or "the front"],) = axes.plot(
                rows[x], rows[y], marker, markersize=6, color=color, zorder=3
            )
        if len(self.beaten):
            dots = axes.scatter(self.beaten[x], self.beaten[y], 14, "0.72", linewidths=0, zorder=1)
            further = f", {self.n_further:,} further out" if self.n_further else ""
            marks[f"designs that it beat ({len(self.beaten):,} drawn{further})"] = dots
        return marks

    def _draw_second_opinions(self, axes: Axes, x: str, y: str) -> dict[str, Any]:
        table, marks = self.table, dict[str, Any]()
        if "time_s" in (x, y) and "time_p5_s" in table:
            draw, other = (axes.vlines, x) if y == "time_s" else (axes.hlines, y)
            marks["5th to 95th percentile"] = draw(
                table[other], table["time_p5_s"], table["time_p95_s"], color="0.6", linewidth=1, zorder=1
            )
        if "time_s" in (x, y) and "event_time_s" in table and table["event_time_s"].notna().any():
            simulated = (table["event_time_s" if title == "time_s" else title] for title in (x, y))
            (marks["event engine"],) = axes.plot(*simulated, "x", color="0.1", markersize=4, zorder=4)
        return marks

    def _draw_names(self, axes: Axes, x: str, y: str) -> None:
        """Designs that tie share one text. Numbers go on the side of the front that has no other dots."""
        names_at: dict[tuple[float, float], list[str]] = {}
        for name, point in zip(self.names, self.table[[x, y]].to_numpy(float)[self.named], strict=True):
            names_at.setdefault(tuple(point), []).append(name)
        is_left, is_below = (self.is_numbered and self.front.objectives[t] == "minimize" for t in (x, y))
        for point, names in names_at.items():
            axes.annotate(
                (", " if self.is_numbered else "\n").join(names),
                point,
                (-4 if is_left else 5, -4 if is_below else 4),
                textcoords="offset points",
                ha="right" if is_left else "left",
                va="top" if is_below else "bottom",
                fontsize=8,
            )
        axes.margins(0.07, 0.08)

    def _draw_axes(self, axes: Axes, x: str, y: str) -> None:
        for axis, title in ((axes.xaxis, x), (axes.yaxis, y)):
            values = pd.Series(np.concatenate([self.table[title], self.beaten[title]]))
            unit_axis(axis, meaning_of(title, self.study).units, self.front.is_log(title, values))
            axis.set_label_text(self.front.label(title))
        axes.grid(alpha=0.3)
