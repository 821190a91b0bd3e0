"""Reading a study's `plot` block."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from matplotlib.colors import is_color_like

from costmodel.inputs.fields import Fields, one_or_more, read_choice, read_name
from costmodel.inputs.text import excerpt
from costmodel.outputs.columns import SIZE_TWINS, meaning_of
from costmodel.outputs.figures import check_figure_path
from costmodel.studies import Study
from costmodel.sweeps.layout import standard_layout
from schedules.errors import InputError, located, suggest

CHOICES = {
    "kind": ("lines", "heatmap", "bars", "scatter"),
    "x_scale": ("linear", "log"),
    "y_scale": ("linear", "log"),
    "summary": ("median", "min", "max"),
}


class Options(NamedTuple):
    """None leaves a choice to the plan. Columns go by their titles in the table."""

    kind: str | None
    x: str | None
    y: str | None
    value: str | None  # What a heat map's colours show.
    by: list[str] | None  # A line, a bar or a panel for each combination of these.
    x_scale: str | None
    y_scale: str | None
    summary: str | None  # Of the points that fall on one mark.
    title: str | None
    x_label: str | None
    y_label: str | None
    value_label: str | None
    colors: Mapping[str, str] | None  # By a series' name in lower case.


def check_plot(study: Study, path: str | os.PathLike[str]) -> None:
    """Refuse a bad name for the picture, or a mistake in the `plot` block, before the sweep runs."""
    check_figure_path(path)
    titles = [output.title for output in standard_layout(study, ())]
    # Only the designs and the flags tell which of the results will be columns.
    read_options(study, [*titles, *(result.title for result in study.results.values())])


def read_options(study: Study, titles: Sequence[str]) -> Options:
    known = {(meaning_of(title, study).name or title).lower(): title for title in titles}
    known |= {title.lower(): title for title in titles}
    for name, twin in SIZE_TWINS.items():  # --set may have swapped one for the other.
        if name in known:
            known.setdefault(twin, known[name])

    def column(value: Any, key: str) -> str:
        if (name := read_name(value, f"plot.{key}")) not in known:
            raise InputError(
                f'plot.{key} is "{excerpt(value)}", which is not a column. {suggest(name, titles)}'
            )
        return known[name]

    def read(key: str, value: Any) -> Any:
        if key in CHOICES:
            return read_choice(value, f"plot.{key}", CHOICES[key])
        if key in ("x", "y", "value"):
            return column(value, key)
        if key == "by":
            return [column(entry, key) for entry in one_or_more(value, "plot.by")]
        if key == "colors":
            colors = Fields(value, "plot.colors")
            return {name: colors.required(name, _color) for name in colors.written}
        if isinstance(value, list | Mapping):
            raise InputError(f'plot.{key} is "{excerpt(value)}". Write text, in quotes.')
        return str(value)

    with located(study.fields.place("plot")):
        fields = Fields(study.fields.get("plot") if "plot" in study.fields else {}, "plot", Options._fields)
        return Options(*(fields.optional(key, partial(read, key)) for key in Options._fields))


def labels_of(options: Options) -> dict[str, str]:
    """The study's own words for the columns that its `plot` block draws, by their titles."""
    labels = [
        (options.value or options.y or "time_s", options.value_label),
        (options.x, options.x_label),
        (options.y or options.value or "time_s", options.y_label),
    ]
    return {title: label for title, label in labels if title and label}


def _color(value: Any) -> str:
    if not isinstance(value, str) or not is_color_like(value):
        raise InputError(
            f'"{excerpt(value)}" is not a colour. Write a name such as red, or "#1f77b4" in quotes.'
        )
    return value
