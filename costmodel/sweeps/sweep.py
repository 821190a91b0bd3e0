"""`sweep` and `reduce_sweep`: a study's stream as a table in memory, whole or only its chosen rows."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from costmodel.programs.job import Engine
from costmodel.studies import Study, StudySource, load_study
from costmodel.sweeps.frames import Table, check_rows
from costmodel.sweeps.grid import BLOCK_POINTS
from costmodel.sweeps.layout import ranked_layout
from costmodel.sweeps.selection import Selection, read_selection
from costmodel.sweeps.stream import open_stream
from costmodel.sweeps.sweeper import Progress, Sweeper

if TYPE_CHECKING:
    import pandas as pd


def sweep(
    study: StudySource,
    overrides: Mapping[str, Any] | None = None,
    *,
    breakdown: bool = False,
    engine: Engine | str | None = None,
    threads: int | None = None,
    block_size: int = BLOCK_POINTS,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Price every point of a study: a path, a shipped study's name or a dict. Returns a row for each.

    `overrides` fixes or sweeps settings. `breakdown` adds the parts of the time as columns. `progress` is
    called with each count of points done. Neither `threads` nor `block_size` changes a result.
    """
    study = load_study(study, overrides)
    return tabulate(study, Selection(), breakdown, engine, None, threads, block_size, progress).frame


def reduce_sweep(
    study: StudySource,
    overrides: Mapping[str, Any] | None = None,
    *,
    top: int | None = None,
    by: Any = None,
    pareto: Any = None,
    where: str | list[str] | None = None,
    breakdown: bool = False,
    engine: Engine | str | None = None,
    scheduler: Any = None,
    threads: int | None = None,
    block_size: int = BLOCK_POINTS,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Some rows of `sweep`'s table, found without building it. The index is each row's number there.

    `where` keeps the rows that meet a condition, `pareto` those on the front of some objectives (True for the
    study's), and `top` the best few, in that order. `by` says what is best: by default the objectives, or
    else the time. With `top` or `pareto`, rows come best first, ties go to the lower row, and no infeasible
    row is kept. `scheduler` is a Dask client, a scheduler's address or "local". The rest is as for `sweep`.
    """
    study = load_study(study, overrides)
    selection = read_selection(study, top, by, pareto, where)
    return tabulate(study, selection, breakdown, engine, scheduler, threads, block_size, progress).frame


def tabulate(
    study: Study,
    selection: Selection,
    breakdown: bool = False,
    engine: Engine | str | None = None,
    scheduler: Any = None,
    threads: int | None = None,
    block_size: int = BLOCK_POINTS,
    progress: Progress | None = None,
) -> Table:
    """The rows that a selection keeps. An empty one keeps all."""
    if is_whole := selection == Selection():
        check_rows(study.n_points)
    sweeper = Sweeper(study, engine, breakdown)
    sweeper.layout += ranked_layout(study, (*selection.order, *selection.pareto), sweeper.layout)
    with open_stream(sweeper, scheduler, threads, block_size, progress) as stream:
        stream.sample(needed_for=None if is_whole else selection.exprs)
        rows = None if is_whole else stream.chosen(selection).rows
        if rows is not None and stream.can_sample(len(rows)) and not stream.sampled:
            stream.sample(rows)
        table = stream.gathered(rows)
        stream.warn(table if is_whole else None)
    if not len(table):
        wanted = ["is feasible"] if selection.order else []
        if selection.where:
            wanted.append("meets the condition")
        warnings.warn(f"no row {' and '.join(wanted)}.", stacklevel=3)
    return table
