"""Choosing the picture that fits a table. The table may hold any of the study's rows, in any order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from costmodel.inputs.units import SIZE
from costmodel.outputs.columns import Meaning, meaning_of, time_column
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
    folded: list[str]  # The axes that the picture does not show.
    meanings: dict[str, Meaning]


def plan_plot(table: pd.DataFrame, study: Study, options: Options) -> Plan:
    with located(study.fields.place("plot") if "plot" in study.fields else ""):
        return _Planner(table, study, options).plan()


class _Planner:
    def __init__(self, table: pd.DataFrame, study: Study, options: Options) -> None:
        self.table, self.study, self.options = table, study, options
        self.meanings = {title: meaning_of(title, study) for title in table.columns}
        self.shown = {k: self.columns_of(k) for k, axis in enumerate(study.axes) if len(axis) > 1}

    def plan(self) -> Plan:
        options = self.options
        y_is_axis = (
            options.y is not None
            and self.is_input(options.y)
            and self.meanings[options.y].name not in self.study.metrics
        )
        heat = options.kind == "heatmap" or (
            options.kind is None and bool(options.y and (options.value or y_is_axis))
        )
        value = self.number(options.value or (None if heat else options.y) or self.default_value())
        x, y = options.x, options.y if heat else None

        numeric = sorted(
            (titles[0] for titles in self.shown.values() if titles and self.is_scale(titles)),
            key=lambda title: (self.meanings[title].dimension != SIZE, -self.count([title])),
        )
        free = [
            title
            for title in numeric
            if not self.axes_of([title]) & self.axes_of([x, y, *(options.by or ())])
        ]
        x = x or (free.pop(0) if free and options.kind != "bars" else None)
        kind = "heatmap" if heat else options.kind or self.default_kind(x, free)
        if kind == "heatmap":
            others = [
                titles[0] for k, titles in self.shown.items() if titles and k not in self.axes_of([x, y])
            ]
            spare = list(dict.fromkeys([*free, *others]))
            x, y = x or (spare.pop(0) if spare else None), y or (spare.pop(0) if spare else None)
            if x is None or y is None or x == y:
                raise InputError(
                    "a heat map needs two axes. Name them as plot.x and plot.y, or use kind: lines."
                )
        elif kind != "bars" and x is None:
            x = next((titles[0] for titles in self.shown.values() if titles), None)
            kind = kind if x else "bars"

        most = {"heatmap": MOST_PANELS, "bars": MOST_BARS}.get(kind, MOST_SERIES)
        by = self.series(kind, [x, y], most) if options.by is None else options.by
        if options.by and kind != "bars" and self.count(by) > most:
            raise InputError(f"plot.by has {self.count(by):,} combinations, and a picture holds {most}.")
        if kind == "bars":
            x, by = None, list(dict.fromkeys([x, *by] if x else by))
        seen = self.axes_of([title for title in (x, y, *by) if title and self.is_input(title)])
        folded = [self.study.axes[k].name for k in self.shown if k not in seen]
        return Plan(kind, value, x, y, by, folded, self.meanings)

    def columns_of(self, axis: int) -> list[str]:
        """The columns that tell an axis's entries apart: its own, or else one that follows from it alone."""
        found = [t for t, meaning in self.meanings.items() if meaning.axes == {axis} and self.is_input(t)]
        found = [title for title in found if self.table[title].nunique() > 1]
        sizes = [title for title in found if self.meanings[title].name == "size"]
        own = [t for t in found if self.meanings[t].name in {c.name for c in self.study.axes[axis].columns}]
        return sizes if sizes and len(self.study.axes[axis].columns) == 1 else own or found[:1]

    def is_input(self, title: str) -> bool:
        return bool(self.meanings[title].axes) and not self.meanings[title].results

    def is_scale(self, titles: list[str]) -> bool:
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
        together = [titles for titles in self.shown.values() if x in titles]
        if not self.is_input(x) or len(self.meanings[x].axes) > 1:
            return "scatter"
        if any(
            len(titles) > 1 and self.count(titles) > min(MOST_SERIES, self.count([x])) for titles in together
        ):
            return "scatter"
        return "heatmap" if free and self.options.y is None and self.options.by is None else "lines"

    def series(self, kind: str, taken: list[str | None], most: int) -> list[str]:
        """As many of the other axes as fit, categories first. Panels are for categories only."""
        rest = [titles for k, titles in self.shown.items() if titles and k not in self.axes_of(taken)]
        by: list[str] = []
        counts: list[int] = []
        for titles in sorted(rest, key=self.is_scale):
            if kind in ("heatmap", "scatter") and self.is_scale(titles):
                continue
            if math.prod([*counts, count := self.count(titles)]) <= most or (kind == "bars" and not by):
                by, counts = [*by, *titles], [*counts, count]
        return by
