"""Choosing the picture that fits a table. The table may hold any of the study's rows, in any order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from costmodel.inputs.units import SIZE
from costmodel.outputs.columns import Meaning, meaning_of, naming_columns, time_column
from costmodel.outputs.plots.options import Options
from costmodel.studies import Study
from schedules.errors import InputError, located

MOST_SERIES = 20
MOST_PANELS = 6
MOST_BARS = 120


class Plan(NamedTuple):
    """`value` is drawn against `x`, and in a heat map against `y` too, for each combination of `by`."""

    kind: str
    value: str
    x: str | None
    y: str | None
    by: list[str]
    hidden_axes: list[str]  # The axes that the picture does not show.
    meanings: dict[str, Meaning]


def plan_plot(table: pd.DataFrame, study: Study, options: Options) -> Plan:
    with located(study.fields.place("plot") if "plot" in study.fields else ""):
        return _Planner(table, study, options).plan()


class _Planner:
    def __init__(self, table: pd.DataFrame, study: Study, options: Options) -> None:
        self.table, self.study, self.options = table, study, options
        self.meanings = {title: meaning_of(title, study) for title in table.columns}
        self.axis_columns = {k: self.columns_of(k) for k, axis in enumerate(study.axes) if len(axis) > 1}

    def plan(self) -> Plan:
        options, is_heatmap = self.options, self.asks_for_heatmap()
        # `plot.y` is a heat map's second axis. In any other picture, it is the value that is drawn.
        y, named_value = (options.y, options.value) if is_heatmap else (None, options.value or options.y)
        value = self.number(named_value or self.default_value())
        x, free = options.x, self.numeric_axes(without=[options.x, y, *(options.by or ())])
        if x is None and free and options.kind != "bars":
            x = free.pop(0)
        kind = "heatmap" if is_heatmap else options.kind or self.default_kind(x, free)
        if kind == "heatmap":
            x, y = self.heatmap_axes(x, y, free)
        elif kind != "bars" and x is None:
            x = next((titles[0] for titles in self.axis_columns.values() if titles), None)
            kind = kind if x else "bars"

        most = {"heatmap": MOST_PANELS, "bars": MOST_BARS}.get(kind, MOST_SERIES)
        by = self.series(kind, [x, y], most) if options.by is None else options.by
        if options.by and kind != "bars" and self.count(by) > most:
            raise InputError(f"plot.by has {self.count(by):,} combinations, and a picture holds {most}.")
        if kind == "bars":
            x, by = None, list(dict.fromkeys([x, *by] if x else by))
        seen = self.axes_of([title for title in (x, y, *by) if title and self.is_input(title)])
        hidden_axes = [self.study.axes[k].name for k in self.axis_columns if k not in seen]
        return Plan(kind, value, x, y, by, hidden_axes, self.meanings)

    def asks_for_heatmap(self) -> bool:
        kind, y = self.options.kind, self.options.y
        if kind is not None or y is None:
            return kind == "heatmap"
        y_is_axis = self.is_input(y) and self.meanings[y].name not in self.study.metrics
        return y_is_axis or self.options.value is not None

    def numeric_axes(self, without: Sequence[str | None]) -> list[str]:
        """A column for each numeric axis: sizes first, then those with the most values."""
        numeric = [
            titles[0] for titles in self.axis_columns.values() if titles and self.is_numeric_axis(titles)
        ]
        numeric.sort(key=lambda title: (self.meanings[title].dimension != SIZE, -self.count([title])))
        return [title for title in numeric if not self.axes_of([title]) & self.axes_of(without)]

    def heatmap_axes(self, x: str | None, y: str | None, free: list[str]) -> tuple[str, str]:
        """Fill in whichever is missing, from the `free` numeric axes and then from any other."""
        taken = self.axes_of([x, y])
        others = [titles[0] for k, titles in self.axis_columns.items() if titles and k not in taken]
        spare = iter(dict.fromkeys([*free, *others]))
        x, y = x or next(spare, None), y or next(spare, None)
        if x is None or y is None or x == y:
            raise InputError("a heat map needs two axes. Name them as plot.x and plot.y, or use kind: lines.")
        return x, y

    def columns_of(self, axis: int) -> list[str]:
        """The columns that tell an axis's entries apart: those swept, or else one that follows from them."""
        swept = [column.name for column in self.study.axes[axis].columns]
        varying = [
            title
            for title, meaning in self.meanings.items()
            if meaning.axes == {axis} and self.is_input(title) and self.table[title].nunique() > 1
        ]
        sizes = [title for title in varying if self.meanings[title].name == "size"]
        if sizes and len(swept) == 1:
            return sizes
        return [title for title in varying if self.meanings[title].name in swept] or varying[:1]

    def is_input(self, title: str) -> bool:
        return bool(self.meanings[title].axes) and not self.meanings[title].results

    def is_numeric_axis(self, titles: list[str]) -> bool:
        """Whether an axis with these columns goes along a scale, not into a series for each entry."""
        return all(map(self.is_number, titles)) or (
            self.is_number(titles[0]) and self.count(titles) > MOST_SERIES
        )

    def is_number(self, title: str) -> bool:
        return self.table[title].dtype.kind in "fiu"

    def number(self, title: str) -> str:
        if not self.is_number(title):
            raise InputError(f"{title} is not a number, so it cannot be plotted. Name another as plot.y.")
        return title

    def axes_of(self, titles: Sequence[str | None]) -> set[int]:
        return {k for title in titles if title and self.is_input(title) for k in self.meanings[title].axes}

    def count(self, titles: list[str]) -> int:
        return self.table.groupby(titles, observed=True).ngroups if titles else 1

    def default_value(self) -> str:
        numbers = [title for title in self.table.columns if self.is_number(title)]
        if not numbers:
            raise InputError("the table has no column of numbers to plot. Add time_s to columns.")
        results = [title for title in numbers if self.meanings[title].results]
        return time_column(numbers, self.study) or (results[0] if results else numbers[-1])

    def default_kind(self, x: str | None, free: list[str]) -> str:
        if x is None or not self.is_number(x):
            return "bars"
        together = [titles for titles in self.axis_columns.values() if x in titles]
        if not self.is_input(x) or len(self.meanings[x].axes) > 1:
            return "scatter"
        if any(
            len(titles) > 1 and self.count(titles) > min(MOST_SERIES, self.count([x])) for titles in together
        ):
            return "scatter"
        return "heatmap" if free and self.options.y is None and self.options.by is None else "lines"

    def series(self, kind: str, taken: list[str | None], most: int) -> list[str]:
        """As many of the other axes as fit, categories first. Panels are for categories only."""
        rest = [titles for k, titles in self.axis_columns.items() if titles and k not in self.axes_of(taken)]
        by: list[str] = []
        n_series = 1
        for titles in sorted(rest, key=self.is_numeric_axis):
            if kind in ("heatmap", "scatter") and self.is_numeric_axis(titles):
                continue
            with_axis = n_series * self.count(titles)
            if with_axis <= most or (kind == "bars" and not by):
                by, n_series = [*by, *naming_columns(self.table, self.study, titles)], with_axis
        return by
