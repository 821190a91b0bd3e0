"""`reduce_sweep`: the chosen rows of a table of any size."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from costmodel.inputs.fields import read_whole
from costmodel.jobs.caveats import warn_of
from costmodel.jobs.job import Engine
from costmodel.studies import Study, StudySource, load_study
from costmodel.sweeps.blocks import first_row, rows_block
from costmodel.sweeps.grid import BLOCK_POINTS, Boxes
from costmodel.sweeps.idle import idle_axis_warnings
from costmodel.sweeps.runners import Runner, once, open_runner, share
from costmodel.sweeps.selection import Kept, Selection, read_selection
from costmodel.sweeps.sweeper import Progress, Sweeper, axis_titles
from costmodel.sweeps.table import check_rows, to_frame

if TYPE_CHECKING:
    import pandas as pd

_BOXES_A_TASK = 16  # Enough to hide the cost of a task, and little to lose with a worker.


def reduce_sweep(
    study: StudySource,
    overrides: Mapping[str, Any] | None = None,
    *,
    top: int | None = None,
    by: Any = None,
    pareto: Any = None,
    where: str | list[str] | None = None,
    breakdown: bool = False,
    engine: Engine | None = None,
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
    selection, block_size = (
        read_selection(study, top, by, pareto, where),
        read_whole(block_size, "block_size"),
    )
    if selection == Selection():
        check_rows(study.n_points)
    sweeper = Sweeper(study, engine, breakdown)
    warn_if_uncertain(study)
    with open_runner(sweeper, scheduler, threads) as runner:
        boxes = Boxes(study.shape, share(runner, study.n_points, block_size))
        rows = selection.ranked(selection.merged(_kept(runner, selection, boxes, progress)))
        step = share(runner, len(rows), BLOCK_POINTS)
        batches = (rows[start : start + step] for start in range(0, max(len(rows), 1), step))
        blocks = runner.map(partial(rows_block, once(runner, first_row, None)), batches)
        table = to_frame(blocks, len(rows), axis_titles(sweeper)).set_axis(rows)
        warn_of_sweep(runner)
    if not len(rows):
        wanted = ["is feasible"] * bool(selection.order) + ["meets the condition"] * bool(selection.where)
        warnings.warn(f"no row {' and '.join(wanted)}.", stacklevel=2)
    return table


def warn_if_uncertain(study: Study) -> None:
    """A win rate needs all of a design's rivals, and a block holds only some."""
    if "uncertain" in study.fields:
        warnings.warn(
            "a reduced, streamed or distributed sweep does not sample the uncertain figures, and uses the "
            "stated ones. For percentiles and win rates of the best designs, use costmodel optimize.",
            stacklevel=3,
        )


def warn_of_sweep(runner: Runner) -> None:
    """The warnings that `sweep` gives."""
    idle = once(runner, idle_axis_warnings, 0)
    warn_of(runner.caveats)
    for message in idle:
        warnings.warn(message, stacklevel=3)


def _kept(runner: Runner, selection: Selection, boxes: Boxes, progress: Progress | None) -> Iterator[Kept]:
    step = 1 if runner.slots == 1 else share(runner, len(boxes), _BOXES_A_TASK)
    spans = (range(start, min(start + step, len(boxes))) for start in range(0, len(boxes), step))
    for kept, n_points in runner.map(partial(_reduce_span, selection, boxes), spans):
        if progress:
            progress(n_points)
        yield kept


def _reduce_span(selection: Selection, boxes: Boxes, sweeper: Sweeper, span: range) -> tuple[Kept, int]:
    kept = selection.merged(selection.of_box(sweeper, boxes[index]) for index in span)
    return kept, sum(boxes[index].size for index in span)
