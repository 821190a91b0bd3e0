"""A study's best designs, and how its uncertain parameters affect them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from costmodel.explanation.point import affordable_points
from costmodel.explanation.reporting.parts import Picture, picture_of, table_of
from costmodel.explanation.reporting.thinning import evenly_spaced
from costmodel.explanation.text import Section, SectionTable
from costmodel.outputs.columns import meaning_of
from costmodel.outputs.plots import Front, plot_front
from costmodel.search import NothingFeasible, Problem, optimize, plot_designs
from costmodel.search.plots import front_of
from costmodel.search.rivals import rivals_of
from costmodel.studies import Study
from costmodel.studies.axes import Column, Numbers, SweepAxis
from costmodel.studies.results import PERCENTILES
from costmodel.studies.workloads import workload_names
from costmodel.sweeps.selection import Selection, read_selection
from costmodel.sweeps.stream import Stream
from costmodel.sweeps.sweeper import Sweeper
from costmodel.uncertainty import plot_uncertainty
from schedules.arrays import Ints

MOST_DESIGNS = 25
_MOST_EXPLAINED = 3
_MOST_SAMPLED = 2000  # In a larger grid, only the best designs are sampled.


class Best(NamedTuple):
    caption: str
    table: pd.DataFrame
    explained: list[tuple[Study, int]]  # Some of them, each as a study and a row of it.
    pictures: Sequence[Picture] = ()
    front: tuple[Front, pd.DataFrame] | None = None  # With the feasible designs to show it against.


def find_best(sweeper: Sweeper, sample: Ints) -> Best:
    """`sample` holds the rows to choose among if the whole grid would be too slow."""
    study = sweeper.study
    if "objectives" in study.fields:
        return _optimized(sweeper)
    if len(sample) == study.n_points or affordable_points(sweeper) >= study.n_points:
        return _best_of_grid(sweeper)
    entries = np.unravel_index(sample, study.shape)
    columns = tuple(column.take(entries[k]) for k, column in study.swept())
    best = _best_of_grid(Sweeper(replace(study, axes=(SweepAxis("sample", columns),)), sweeper.engine))
    caption = (
        f"The fastest of the {len(sample):,} points in the plot. The whole grid would take long, as links "
        "are shared in a large schedule. To search it all, give the study objectives, or fix some axes."
    )
    if not len(best.table):
        return best
    return best._replace(caption=caption, table=best.table.set_axis(sample[best.table.index]))


def _optimized(sweeper: Sweeper) -> Best:
    problem = Problem(sweeper.study, _with_every_axis(sweeper.study))
    problem.sweeper.engine = sweeper.engine
    try:
        table = optimize(problem)
    except NothingFeasible as error:
        return Best(f"N{str(error)[1:]}", pd.DataFrame(), [(sweeper.study, 0)])
    aims = [f"{'most' if o.maximize else 'least'} {o.title}" for o in problem.objectives]
    is_front, per = len(aims) > 1, table.attrs["per"]
    caption = f"The Pareto front of {' and '.join(aims)}" if is_front else f"The designs with the {aims[0]}"
    caption += _for_each(per)
    caption += f" ({MOST_DESIGNS} of {len(table):,})." if len(table) > MOST_DESIGNS else "."
    shown = table.iloc[evenly_spaced(len(table), MOST_DESIGNS)]
    indices = (
        evenly_spaced(len(shown), _MOST_EXPLAINED) if is_front or per else range(len(shown))[:_MOST_EXPLAINED]
    )
    explained = [(study_of_designs(problem.study, shown.iloc[[index]]), 0) for index in indices]
    if is_front:
        front, rivals = front_of(table, problem.study), rivals_of(problem)
        return Best(
            caption, shown, explained, [picture_of(plot_front(front, rivals), caption)], (front, rivals)
        )
    if len(table) > MOST_DESIGNS:  # The bars would show only the first few workloads.
        return Best(caption, shown, explained)
    return Best(caption, shown, explained, [picture_of(plot_designs(table, problem.study), caption)])


def _for_each(titles: Sequence[str]) -> str:
    return f", for each {' and '.join(titles)}" if titles else ""


def _with_every_axis(study: Study) -> dict[str, Any]:
    """Overrides that give each axis a column, so that a row of the table identifies its design."""
    if study.columns is None:
        return {}
    written, present = study.fields.get("columns"), {study.key(column.title) for column in study.columns}
    missing = [column.title for _, column in study.swept() if column.name not in present]
    if isinstance(written, Mapping):
        return {"columns": {**{title: f"`{title}`" for title in missing}, **written}}
    return {"columns": [*missing, *written]}


def study_of_designs(study: Study, designs: pd.DataFrame) -> Study:
    """The study whose rows are those of `optimize`'s table, which may lie between the grid's points.

    It has no constraints, since the search meets them only within its tolerance.
    """
    titles = {meaning_of(title, study).name: title for title in designs}
    columns: list[Column] = []
    for _, column in study.swept():
        values = designs[titles[column.name]]
        if isinstance(column, Numbers):
            columns.append(replace(column, values=values.to_numpy(float), bounds=None))
        else:
            entries = {column.shown[code]: entry for entry, code in enumerate(column.codes)}
            columns.append(column.take(np.array([entries[value] for value in values])))
    axes = (SweepAxis("designs", tuple(columns)),) if columns else ()
    return replace(study, axes=axes, constraints=())


def _best_of_grid(sweeper: Sweeper) -> Best:
    """The fastest design for each workload, or the fastest few if there is only one workload."""
    study, selection = sweeper.study, read_selection(sweeper.study, top=MOST_DESIGNS)
    work = set(workload_names(study))
    axes = [
        k for k, axis in enumerate(study.axes) if len(axis) > 1 and {c.name for c in axis.columns} <= work
    ]
    if axes:
        count = math.prod(study.shape[k] for k in axes)
        rows = _by_workload(sweeper, replace(selection, top=1), axes, evenly_spaced(count, MOST_DESIGNS))
        caption = f"The fastest design for each {' and '.join(study.axes[k].columns[0].title for k in axes)}"
        caption += f" ({MOST_DESIGNS} of {count:,})." if count > MOST_DESIGNS else "."
        explained = rows[evenly_spaced(len(rows), _MOST_EXPLAINED)][::-1]
    else:
        rows = Stream(sweeper).chosen(selection).rows
        caption = "The study has one point." if study.n_points == 1 else "The fastest designs, best first."
        explained = rows[:_MOST_EXPLAINED]
    if not len(rows):
        return Best("No design is feasible. The first is explained below.", pd.DataFrame(), [(study, 0)])
    return Best(caption, Stream(sweeper).table(rows), [(study, int(row)) for row in explained])


def _by_workload(sweeper: Sweeper, selection: Selection, axes: list[int], workloads: Ints) -> Ints:
    study, rows = sweeper.study, []
    for workload in workloads:
        fixed = dict(zip(axes, np.unravel_index(workload, [study.shape[k] for k in axes]), strict=True))
        narrowed = tuple(axis.take([fixed[k]]) if k in fixed else axis for k, axis in enumerate(study.axes))
        part = replace(study, axes=narrowed)
        for row in Stream(Sweeper(part, sweeper.engine)).chosen(selection).rows:
            entries = [fixed.get(k, entry) for k, entry in enumerate(np.unravel_index(row, part.shape))]
            rows.append(np.ravel_multi_index(entries, study.shape))
    return np.array(rows, np.int64)


def uncertainty_section(sweeper: Sweeper, best: Best) -> tuple[Section | None, list[Picture]]:
    study, table, among = sweeper.study, best.table, "the best designs"
    if "uncertain" not in study.fields or not len(table):
        return None, []
    if "effects" not in table.attrs:
        stream, rivals = Stream(sweeper), table.index.to_numpy()
        if study.n_points <= _MOST_SAMPLED:
            rivals, among = np.arange(study.n_points), "all designs"
        stream.sample(rivals)
        table = stream.table(rivals)
    winners = table.sort_values(["win_rate", "time_p50_s"], ascending=[False, True]).head(MOST_DESIGNS)
    titles = [t for t in (*table.attrs["axes"], *PERCENTILES, "win_rate", "feasible_rate") if t in table]
    tables = [table_of(winners[titles], study)]
    if effects := table.attrs["effects"]:
        rows = [
            (e["setting"], e["range"], f"{e['effect']:.1%}", f"{e['at_low']:+.1%}", f"{e['at_high']:+.1%}")
            for e in effects
        ]
        tables.append(
            SectionTable(("parameter", "range", "effect on the time", "at low", "at high"), "<<>>>", rows)
        )
    each = _for_each(table.attrs["per"])
    title = f"Every design is priced on the same samples. Wins are counted among {among}{each}."
    picture = picture_of(
        plot_uncertainty(table, study), "The spread of each design's time, and what causes it"
    )
    return Section(title, tables), [picture]
