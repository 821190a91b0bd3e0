"""The data of the plot that a reader explores: a grid of rows, its sliders, and the view that opens first."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from matplotlib.colors import to_hex

from costmodel.explanation.reporting.page_table import PageTable, packed_numbers
from costmodel.explanation.reporting.thinning import rows_at, thinned_entries, thinning_text
from costmodel.outputs.columns import meaning_of, naming_columns
from costmodel.outputs.plots.options import Options, labels_of, read_options
from costmodel.outputs.plots.plan import Plan, plan_plot
from costmodel.studies.workloads import objectives_of, workload_names
from costmodel.sweeps.sweeper import Sweeper
from schedules.arrays import Ints

MOST_ROWS = 100_000  # About what fits a page, and quick for a browser to unpack.
_THROUGHPUTS = ("algbw_", "busbw_", "tokens_per_s", "mfu", "goodput")  # Results of which more is better.
_SPARE = 0.9  # Of the rows that should just fit, the share to try next.


def grid_view(sweeper: Sweeper, most_rows: int, most_bytes: int) -> dict[str, Any]:
    """At most `most_rows` rows of a study that has axes, and fewer if their JSON would be too long."""
    most_rows = min(most_rows, MOST_ROWS)
    while True:
        view = _view(sweeper, thinned_entries(sweeper.study, most_rows))
        size = len(json.dumps(view))
        if size <= most_bytes or most_rows == 1:
            return view
        most_rows = max(1, int(_SPARE * view["nRows"] * most_bytes / size))


def _view(sweeper: Sweeper, entries: list[Ints]) -> dict[str, Any]:
    study = sweeper.study
    rows = rows_at(study, entries)
    table = PageTable.priced(sweeper, rows)
    options = read_options(study, [*(result.title for result in study.results.values()), *table.frame])
    plan = _plan(table, options)
    work, settings = set(workload_names(study)), {}
    for k, (axis, kept) in enumerate(zip(study.axes, entries, strict=True)):
        if len(kept) > 1:
            titles = _setting_titles(table, k, len(kept), plan)
            settings[k] = {
                "title": titles[0] if len(titles) == 1 else axis.name,
                "length": len(kept),
                "columns": list(map(table.index, titles)),
                "isWorkload": any(column.name in work for column in axis.columns),
            }
    objectives = {table.titles[str(o.expr)]: o.maximize for o in objectives_of(study)}
    throughputs = [title for title in table.frame if meaning_of(title, study).name.startswith(_THROUGHPUTS)]
    aims = dict.fromkeys(throughputs, True) | objectives
    return {
        "table": table.packed(labels_of(options._replace(x=plan.x, y=plan.y or plan.value))),
        "nRows": len(rows),
        "rowNumbers": packed_numbers(rows),
        "settings": list(settings.values()),
        "maximized": [table.index(title) for title, maximize in aims.items() if maximize],
        "colors": [(series, to_hex(color)) for series, color in (options.colors or {}).items()],
        "first": _first_view(table, plan, options, list(settings), objectives),
        "thinning": thinning_text(study, entries),
    }


def _plan(table: PageTable, options: Options) -> Plan:
    """The study's own picture. Its series are left to the page, which can show any number of them in turn."""
    plan = plan_plot(table.frame, table.study, options._replace(by=options.by and []))
    return plan._replace(by=options.by or plan.by)


def _setting_titles(table: PageTable, axis: int, length: int, plan: Plan) -> list[str]:
    """The columns that name an axis's entries: the one that the study plots, a label, or all that vary."""
    for title in (plan.x, plan.y):
        if title and _axis_of(title, table) == axis and table.frame[title].nunique() == length:
            return [title]
    titles = [table.title_of(column.name) for column in table.study.axes[axis].columns]
    varying = [title for title in titles if table.frame[title].nunique() > 1]
    return naming_columns(table.frame, table.study, varying or titles)


def _axis_of(title: str | None, table: PageTable) -> int | None:
    """The one axis that decides a column's value, if there is one."""
    meaning = meaning_of(title, table.study) if title else None
    return min(meaning.axes) if meaning and len(meaning.axes) == 1 and not meaning.results else None


def _first_view(
    table: PageTable, plan: Plan, options: Options, axes: list[int], objectives: Mapping[str, bool]
) -> dict[str, Any]:
    """`x` and `by` count among the sliders, whose `axes` are given. `value` and `against` are columns."""
    # Lines are easier to read values from, so the page opens with a heat map only if the study asks for one.
    is_heatmap = plan.kind == "heatmap" and bool(options.kind or options.y) and len(axes) > 1
    titles = (plan.x, plan.y) if is_heatmap else (plan.x, *plan.by, plan.y)
    planned = [_axis_of(title, table) for title in titles]
    order = [axes.index(axis) for axis in dict.fromkeys([*planned, *axes]) if axis in axes]
    is_scatter = plan.kind == "scatter" and plan.x and table.frame[plan.x].dtype.kind in "fiu"
    value = plan.value
    if not options.y and not options.value and "objectives" in table.study.fields:
        value = next((title for title in objectives if meaning_of(title, table.study).results), value)
    against = plan.x if is_scatter else next((title for title in objectives if title != value), None)
    return {
        "kind": "heatmap" if is_heatmap else "tradeoff" if is_scatter else "lines",
        "x": order[0] if order else None,
        "by": order[1] if len(order) > 1 else None,
        "value": table.index(value),
        "against": table.index(against) if against else None,
        "xScale": options.x_scale,
        "yScale": None if plan.kind == "heatmap" else options.y_scale,
    }
