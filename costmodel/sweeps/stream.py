"""A study's table as a stream of blocks, which tables, selections, output files and searches all read."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from costmodel.inputs.expressions import Expr, name
from costmodel.inputs.fields import read_whole
from costmodel.programs.activity import doing
from costmodel.programs.caveats import warn_of
from costmodel.studies.uncertainty import Uncertainty, read_uncertainty
from costmodel.sweeps.frames import Table, TableBlock, check_rows, joined
from costmodel.sweeps.grid import BLOCK_POINTS, Box, Boxes
from costmodel.sweeps.idle import idle_in_sample, idle_in_table, idle_ratios
from costmodel.sweeps.layout import Output, sampled_layout
from costmodel.sweeps.runners import LocalRunner, Runner, open_runner, run_one, task_size
from costmodel.sweeps.sampling import Sampled, sample_rows
from costmodel.sweeps.selection import Kept, Selection
from costmodel.sweeps.sweeper import Portion, Progress, Sweeper, axis_titles
from costmodel.sweeps.unconstrained import indexed
from schedules.arrays import Ints
from schedules.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

R = TypeVar("R")
_BOXES_PER_TASK = 16  # Enough to hide the cost of a task on a cluster, and little to lose with a worker.
_BLOCK_VALUES = 2**25  # A study with very many columns or variables has shorter blocks.
# To show progress, a grid of one structure is cut into this many blocks, of at least this many points.
_STEPS, _LEAST_STEP = 8, 2**17


@contextmanager
def open_stream(
    sweeper: Sweeper, scheduler: Any, threads: int | None, block_size: int, progress: Progress | None
) -> Iterator[Stream]:
    block_size = read_whole(block_size, "block_size")
    with open_runner(sweeper, scheduler, threads) as runner:
        yield Stream(sweeper, runner, block_size, progress)


class Stream:
    """Blocks come in the table's order, from this process or a cluster. `progress` counts each point once."""

    def __init__(
        self,
        sweeper: Sweeper,
        runner: Runner | None = None,
        block_size: int = BLOCK_POINTS,
        progress: Progress | None = None,
    ) -> None:
        self.sweeper, self.study, self.runner = sweeper, sweeper.study, runner or LocalRunner(sweeper)
        width = len(sweeper.layout) + len(self.study.numbers)
        if self.study.columns:
            width += len(self.study.metrics)
        self._most_rows = max(1, min(BLOCK_POINTS, _BLOCK_VALUES // width))
        if self._most_rows < BLOCK_POINTS:
            block_size = min(block_size, self._most_rows)
        self.block_size = task_size(self.runner, self.study.n_points, block_size)
        self.progress = progress
        self.sampled: Sampled | None = None

    @cached_property
    def uncertainty(self) -> Uncertainty | None:
        return read_uncertainty(self.study) if "uncertain" in self.study.fields else None

    @property
    def boxes(self) -> Boxes:
        n_points, is_one = self.study.n_points, len(self.sweeper.structures.designs) == 1
        step = max(n_points // _STEPS, _LEAST_STEP) if is_one and self.progress else n_points
        return Boxes(self.study.shape, min(self.block_size, step))

    @property
    def _is_compiled(self) -> bool:
        from costmodel.timing.engine import CompiledEngine

        return isinstance(self.sweeper.engine, CompiledEngine)

    def can_sample(self, n_designs: int) -> bool:
        return bool(self.uncertainty and self._is_compiled and self.uncertainty.allows(n_designs))

    def sample(self, rows: Ints | None = None, needed_for: Sequence[Expr] | None = None) -> None:
        """Work out the columns of `uncertain`, with all rows or only these as rivals. Blocks then have them.

        Too many rows are refused, unless `needed_for` is given and neither it nor the study uses the columns.
        """
        if self.uncertainty is None:
            return
        study, n_rows = self.study, self.study.n_points if rows is None else len(rows)
        formulas = (*study.metrics.values(), *study.constraints, *(study.columns or ()))
        needed = study.sampled_in([*(formula.expr for formula in formulas), *(needed_for or ())])
        if not self._is_compiled:
            if needed:
                raise InputError(
                    f"only the model samples uncertain parameters, so this engine has no {needed[0]}."
                )
            warnings.warn(
                "only the model samples uncertain parameters. These are the stated ones.", stacklevel=3
            )
        elif needed or needed_for is None or self.uncertainty.allows(n_rows):
            self.uncertainty.check_size(n_rows)
            self.sampled = self._sample(self.uncertainty, rows)
        else:
            warnings.warn(
                f"{n_rows:,} designs are too many to sample. Only rows kept by --top or --pareto get "
                "percentiles, and their win rates are among themselves.",
                stacklevel=3,
            )

    def blocks(
        self,
        then: Callable[[TableBlock], R],
        spans: Iterable[Box | Ints] | None = None,
        outputs: Sequence[Output] | None = None,
        where: Expr | None = None,
    ) -> Iterator[R]:
        """Yield `then(block)` for each block. `then` runs in the process that computes the block.

        By default the blocks cover the grid and have the table's columns. `where` keeps some rows of each.
        """
        extra = sampled_layout(self.study, self.sweeper.layout) if self.sampled and outputs is None else []
        task = partial(_block, then, outputs, extra, where)
        return self._map(task, ([span] for span in (self.boxes if spans is None else spans)))

    def chosen(self, selection: Selection) -> Kept:
        """The rows that a selection keeps, best first."""
        boxes = iter(self.boxes)
        step = 1 if self.runner.slots == 1 else task_size(self.runner, len(self.boxes), _BOXES_PER_TASK)
        batches = iter(lambda: list(itertools.islice(boxes, step)), [])
        kept = selection.merged(self._map(partial(_kept, selection), batches))
        self.progress = None
        return kept.take(selection.ranked(kept))

    def table(self, rows: Ints | None = None) -> pd.DataFrame:
        """The whole table, or some rows of it with their numbers as the index."""
        return self.gathered(rows).frame

    def gathered(self, rows: Ints | None = None) -> Table:
        span = Box(0, (range(self.study.n_points),)) if rows is None else rows
        check_rows(span.size, len(self.sweeper.layout))
        if rows is None:
            columns = joined(self.blocks(_as_it_is), self.study.shape)
        else:
            # A breakdown takes its columns from a row of each structure, and an empty table from any row.
            if self.sweeper.breakdown:
                lead = self.sweeper.structures.first_rows
            else:
                lead = np.zeros(0 if len(rows) else 1, np.int64)
            blocks = self.blocks(_as_it_is, [*self._cut(lead), *self._cut(rows)])
            columns = indexed(joined(blocks, (len(lead) + len(rows),)), np.s_[len(lead) :])
        attrs = self.sampled.attrs if self.sampled else {}
        return Table(
            TableBlock(span, columns), axis_titles(self.sweeper), attrs, list(self.runner.checks.values())
        )

    def warn(self, whole: Table | None = None) -> None:
        """Warn of caveats, and of axes that change nothing in the `whole` table, or else in a sample."""
        idle = (
            run_one(self.runner, idle_in_sample, 0) if whole is None else idle_in_table(self.sweeper, whole)
        )
        warn_of(self.runner.caveats)
        for message in (*idle, *idle_ratios(self.sweeper)):
            warnings.warn(message, stacklevel=4)

    def _sample(self, uncertainty: Uncertainty, rows: Ints | None) -> Sampled:
        progress, self.progress = self.progress, None  # Nearly all of the work is here.
        rows = None if rows is None else np.unique(rows)
        spans = None if rows is None else self._cut(rows)
        blocks = self.blocks(_feasible, spans, [Output("feasible", name("feasible"))])
        feasible = np.concatenate([np.zeros(0, bool), *blocks])
        with doing("sampling the uncertain parameters"):
            return sample_rows(
                self.runner, self.study, uncertainty, rows, feasible, self.block_size, progress
            )

    def _cut(self, rows: Ints) -> list[Ints]:
        step = task_size(self.runner, len(rows), self._most_rows)
        return [rows[start : start + step] for start in range(0, len(rows), step)]

    def _map(
        self,
        task: Callable[[Progress | None, Sweeper, list[Portion]], R],
        batches: Iterable[Sequence[Box | Ints]],
    ) -> Iterator[R]:
        """A local task reports progress after each structure, and a cluster's task when it returns."""
        is_local, sampled = isinstance(self.runner, LocalRunner), self.sampled
        items = ([Portion(s, sampled.at(s) if sampled else {}) for s in batch] for batch in batches)
        counted = partial(_counted, partial(task, self.progress if is_local else None))
        for result, n_points in self.runner.map(counted, items):
            yield result
            if self.progress and not is_local:
                self.progress(n_points)


def _counted(
    task: Callable[[Sweeper, list[Portion]], R], sweeper: Sweeper, batch: list[Portion]
) -> tuple[R, int]:
    return task(sweeper, batch), sum(portion.span.size for portion in batch)


def _block(
    then: Callable[[TableBlock], R],
    outputs: Sequence[Output] | None,
    extra: Sequence[Output],
    where: Expr | None,
    progress: Progress | None,
    sweeper: Sweeper,
    batch: list[Portion],
) -> R:
    (portion,) = batch
    if where is not None:
        holds = sweeper.columns(portion, [Output("where", where)], progress)["where"]
        indices = np.flatnonzero(np.broadcast_to(holds, portion.span.shape))
        if len(indices) < portion.span.size:
            portion = portion.take(indices)
        progress = None  # The points have been counted.
    columns = sweeper.columns(portion, outputs, progress) if portion.span.size else {}
    columns |= {output.title: portion.shaped(str(output.expr.value)) for output in extra}
    return then(TableBlock(portion.span, columns))


def _kept(selection: Selection, progress: Progress | None, sweeper: Sweeper, batch: list[Portion]) -> Kept:
    blocks = (TableBlock(s.span, sweeper.columns(s, selection.outputs, progress)) for s in batch)
    return selection.merged(map(selection.of_block, blocks))


def _as_it_is(block: TableBlock) -> TableBlock:
    return block


def _feasible(block: TableBlock) -> np.ndarray:
    return block.flat("feasible")
