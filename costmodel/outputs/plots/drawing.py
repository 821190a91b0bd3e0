"""Drawing a sweep's table as lines, a heat map, bars or a scatter."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from costmodel.inputs.units import SIZE
from costmodel.outputs.columns import column_label, time_column
from costmodel.outputs.figures import new_figure, plain_legend, unit_axis
from costmodel.outputs.plots.options import read_options
from costmodel.outputs.plots.plan import MOST_BARS, plan_plot
from costmodel.outputs.readable import value_text
from costmodel.studies import Study, StudySource, load_study

_LOG_SPAN = 50  # Values that span this factor or more get a log scale.
_MOST_MARKERS = 40
_MOST_TICKS = 7
_MOST_CELLS = 1000  # Along one side of a heat map; neighbouring values past that share a cell.
_MOST_DOTS = 20_000


def plot_sweep(table: pd.DataFrame, study: StudySource) -> Figure:
    """The picture of a table that `sweep` gave for `study`, or of some of its rows.

    One numeric axis gives a line for each category, two a heat map, and none bars. The study's `plot` block
    changes that. A note under the picture names what it leaves out: further axes, and infeasible points.
    """
    return _Drawing(table.reset_index(drop=True), load_study(study)).draw()


class _Drawing:
    def __init__(self, table: pd.DataFrame, study: Study) -> None:
        self.study, self.options = study, read_options(study, list(table.columns))
        self.plan = plan_plot(table, study, self.options)
        self.table, self.summary = table, self.options.summary or "median"
        usable = np.isfinite(table[self.plan.value].astype(float))
        time = time_column(list(table.columns), study)
        if "feasible" in table:
            feasible = table["feasible"].astype(bool)
        else:
            feasible = table[time] < np.inf if time else usable
        self.values = table[self.plan.value].astype(float).where(usable & feasible)
        self.notes: list[str] = []
        for count, why in (
            ((~feasible).sum(), "are infeasible"),
            ((feasible & ~usable).sum(), "have no finite value"),
        ):
            if count:
                self.notes.append(f"{count:,} of {len(table):,} points {why} and left out.")

    def draw(self) -> Figure:
        if self.values.isna().all():
            figure = new_figure()
            axes = figure.subplots()
            axes.set_axis_off()
            axes.text(0.5, 0.5, "No feasible point to draw", ha="center", transform=axes.transAxes)
        else:
            figure = {
                "lines": self.lines,
                "heatmap": self.heatmap,
                "bars": self.bars,
                "scatter": self.scatter,
            }[self.plan.kind]()
        width = figure.get_figwidth()
        title = self.study.name if self.options.title is None else self.options.title
        figure.suptitle(textwrap.fill(title, int(width * 10)))
        if self.notes:
            figure.supxlabel(textwrap.fill(" ".join(self.notes), int(width * 14)), fontsize=9, color="0.3")
        return figure

    def lines(self) -> Figure:
        figure = new_figure()
        axes, x = figure.subplots(), self.positions(self.plan.x)
        lines, names, is_summarized = [], [], False
        for k, (name, values) in enumerate(self.series()):
            groups = values.groupby(x[values.index])
            middle = groups.agg(self.summary)
            style: dict[str, Any] = {
                "color": self.color(name, k),
                "linestyle": "-" if k < 10 else "--",
                "markersize": 5,
            }
            marker = "os^Dv"[k % 5] if middle.count() <= _MOST_MARKERS else None
            lines += axes.plot(middle.index, middle.to_numpy(), marker=marker, **style)
            names.append(name if middle.count() else f"{name} (infeasible)")
            if len(middle) < len(values):
                is_summarized = True
                axes.fill_between(
                    middle.index, groups.min(), groups.max(), color=style["color"], alpha=0.15, lw=0
                )
        if is_summarized:
            self.note_summary("line", ", and its band runs from the least to the greatest")
        self.finish(axes, lines, names)
        return figure

    def scatter(self) -> Figure:
        figure = new_figure()
        axes, x = figure.subplots(), self.positions(self.plan.x)
        dots, names, many = [], [], len(self.table) > _MOST_DOTS
        for k, (name, values) in enumerate(self.series()):
            style: dict[str, Any] = {
                "markersize": 1 if many else 4,
                "alpha": 0.7,
                "rasterized": many,
                "color": self.color(name, k),
            }
            dots += axes.plot(x[values.index], values, "o" if k < 10 else "^", **style)
            names.append(name)
        if self.plan.hidden_axes or len(self.study.axes) == 1:
            self.notes.insert(0, "Each dot is one point of the sweep.")
        self.finish(axes, dots, names)
        return figure

    def bars(self) -> Figure:
        groups = self.grouped(self.values)
        heights = groups.agg(self.summary)
        if len(heights) < len(self.values):
            self.note_summary("bar")
        if len(heights) > MOST_BARS:
            self.notes.append(f"Only the {MOST_BARS} lowest of {len(heights):,} bars are drawn.")
            heights = heights.sort_values().head(MOST_BARS)
        names = [self.name(key) or self.study.name for key in heights.index]
        figure = new_figure(8, 1.8 + 0.3 * len(heights))
        axes, units = figure.subplots(), self.plan.meanings[self.plan.value].units
        axes.barh(range(len(names)), heights.fillna(0), color=[self.color(name, 0) for name in names])
        log = self.is_log(heights, self.options.y_scale)
        unit_axis(axes.xaxis, units, log)
        for k, height in enumerate(heights):
            missing = math.isnan(height)
            axes.annotate(
                "infeasible" if missing else value_text(height, units),
                (0 if missing else height, k),
                xycoords=axes.get_yaxis_transform() if missing else "data",
                xytext=(4, 0),
                textcoords="offset points",
                va="center",
            )
        axes.set_yticks(range(len(names)), [textwrap.shorten(name, 50) for name in names])
        axes.set_ylim(len(names) - 0.4, -0.6)
        axes.margins(x=0.15)
        axes.set_xlabel(self.label(self.plan.value, self.options.value_label or self.options.y_label))
        axes.set_ylabel(self.options.x_label or ", ".join(self.plan.by))
        return figure

    def heatmap(self) -> Figure:
        plan, options = self.plan, self.options
        (columns, x_names), (rows, y_names) = self.cells(plan.x), self.cells(plan.y)
        grids: list[tuple[str, np.ndarray]] = []
        is_summarized = False
        for name, values in self.series():
            cells = values.groupby(rows[values.index] * len(x_names) + columns[values.index]).agg(
                self.summary
            )
            flat = np.full(len(y_names) * len(x_names), np.nan)
            flat[cells.index] = cells
            grids.append((name, flat.reshape(len(y_names), -1)))
            is_summarized |= len(cells) < len(values)
        if is_summarized:
            self.note_summary("cell")
        everything = pd.Series(np.concatenate([grid.ravel() for _, grid in grids]))
        if everything.isna().any():
            kept = "" if len(self.table) == self.study.n_points else " among the rows kept"
            self.notes.append(f"Grey cells have no feasible point{kept}.")
        log = self.is_log(everything, None)
        norm = (LogNorm if log else Normalize)(everything.min(), everything.max())
        across = len(grids) if len(grids) <= 3 else math.ceil(len(grids) / 2)
        down = math.ceil(len(grids) / across)
        figure = new_figure(max(8, 2 + 3.4 * across), 1.5 + 3.5 * down)
        panels = [figure.add_subplot(down, across, k + 1) for k in range(len(grids))]
        colors = colormaps["viridis"].with_extremes(bad="0.85")
        for k, (axes, (name, grid)) in enumerate(zip(panels, grids, strict=True)):
            image = axes.imshow(grid, colors, norm, aspect="auto", origin="lower", interpolation="nearest")
            for axis, names in ((axes.xaxis, x_names), (axes.yaxis, y_names)):
                ticks = range(0, len(names), max(1, math.ceil((len(names) - 1) / (_MOST_TICKS + 1))))
                axis.set_ticks(ticks, [names[tick] for tick in ticks])
            axes.tick_params("x", labelrotation=45 if across > 1 else 0)
            axes.tick_params("y", labelleft=k % across == 0)
            axes.set_title(name, fontsize=10)
            axes.set_xlabel(self.label(plan.x, options.x_label))
            axes.set_ylabel("" if k % across else self.label(plan.y, options.y_label))
        bar = figure.colorbar(image, ax=panels, label=self.label(plan.value, options.value_label))
        unit_axis(bar.ax.yaxis, plan.meanings[plan.value].units, log)
        return figure

    def finish(self, axes: Axes, marks: list[Any], names: list[str]) -> None:
        plan, options = self.plan, self.options
        assert plan.x is not None
        self.scale(axes.xaxis, plan.x, options.x_scale)
        log = self.is_log(self.values, options.y_scale)
        unit_axis(axes.yaxis, plan.meanings[plan.value].units, log)
        if not log and self.values.min() >= 0:
            axes.set_ylim(0, 1.05 * self.values.max() or 1)
        axes.set_xlabel(self.label(plan.x, options.x_label))
        axes.set_ylabel(self.label(plan.value, options.y_label or options.value_label))
        axes.grid(alpha=0.3)
        if plan.by:
            beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": 8}
            crowded = len(names) > 6 or plan.kind == "scatter"
            named = {textwrap.fill(name, 50): mark for name, mark in zip(names, marks, strict=True)}
            title = textwrap.fill(", ".join(plan.by), 30)
            plain_legend(axes, named, title=title, **(beside if crowded else {}))

    def scale(self, axis: Axis, title: str, scale: str | None) -> None:
        column, units = self.table[title], self.plan.meanings[title].units
        if column.dtype.kind not in "fiu":
            names = self.cells(title)[1]
            axis.set_ticks(range(len(names)), names)
            return
        values = np.unique(column[np.isfinite(column)])
        is_geometric = (
            len(values) > 2 and values[0] > 0 and np.allclose(np.diff(np.log(values), 2), 0, atol=0.02)
        )
        wants_log = units.dimension == SIZE or (is_geometric and values[-1] >= 4 * values[0])
        log = self.is_log(pd.Series(values), scale or ("log" if wants_log else None))
        gaps = np.diff(np.log(values) if log else values)
        spaced = 1 < len(values) <= _MOST_TICKS and gaps.min() > gaps.sum() / 10
        unit_axis(axis, units, log, values.tolist() if spaced else ())
        if n_infinite := int(np.isinf(column).sum()):
            self.notes.append(f"{n_infinite:,} points with an infinite {title} are off the axis.")

    def series(self) -> Iterator[tuple[str, pd.Series]]:
        for key, values in self.grouped(self.values):
            yield self.name(key), values

    def grouped(self, values: pd.Series) -> Any:
        keys = [self.table[title] for title in self.plan.by] or [np.zeros(len(values), int)]
        return values.groupby(keys, observed=True, sort=False, dropna=False)

    def name(self, key: Any) -> str:
        parts = zip(self.plan.by, key if isinstance(key, tuple) else (key,), strict=False)
        return ", ".join(
            value_text(part, self.plan.meanings[title].units) or "default" for title, part in parts
        )

    def color(self, name: str, k: int) -> str:
        colors = self.options.colors or {}
        names = (name.lower(), *name.lower().split(", "))
        return next((colors[name] for name in names if name in colors), f"C{k % 10}")

    def positions(self, title: str | None) -> pd.Series:
        column = self.table[title]
        return column if column.dtype.kind in "fiu" else pd.Series(self.cells(title)[0])

    def cells(self, title: str | None) -> tuple[np.ndarray, list[str]]:
        """Each row's index among a column's distinct values, and the name of each of those."""
        assert title is not None
        codes, values = pd.factorize(
            self.table[title], sort=self.table[title].dtype.kind in "fiu", use_na_sentinel=False
        )
        stride = math.ceil(len(values) / _MOST_CELLS)
        return codes // stride, [value_text(v, self.plan.meanings[title].units) for v in values[::stride]]

    def is_log(self, values: pd.Series, scale: str | None) -> bool:
        wanted = scale == "log" or (scale is None and values.max() >= _LOG_SPAN * values.min())
        return bool(wanted and values.min() > 0)

    def label(self, title: str | None, given: str | None) -> str:
        if given is not None:
            return given
        return column_label(str(title))

    def note_summary(self, mark: str, more: str = "") -> None:
        over = (
            f"over {', '.join(self.plan.hidden_axes)}"
            if self.plan.hidden_axes
            else "of the points that share it"
        )
        word = {"min": "least", "max": "greatest"}.get(self.summary, self.summary)
        self.notes.insert(0, f"Each {mark} is the {word} {over}{more}.")
