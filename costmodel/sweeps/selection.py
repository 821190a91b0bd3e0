"""Choosing rows of a table that is never built: only their numbers and their objectives are kept."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from costmodel.inputs.expressions import Expr, call, name
from costmodel.inputs.fields import one_or_more, read_whole
from costmodel.inputs.limits import MAX_TABLE_ROWS
from costmodel.inputs.text import excerpt
from costmodel.studies import Study
from costmodel.studies.names import read_condition, resolved
from costmodel.studies.objectives import Objective, read_objectives
from costmodel.studies.workloads import Workloads, by_workload
from costmodel.sweeps.frames import TableBlock
from costmodel.sweeps.grid import rows_of
from costmodel.sweeps.layout import Output
from costmodel.sweeps.pareto import pareto_front
from schedules.arrays import Floats, Ints
from schedules.errors import InputError

_SAMPLE = 4096  # Rows sampled from a block to find a cut-off for the rest.


class Kept(NamedTuple):
    rows: Ints
    keys: Floats  # Shape (the selection's keys, rows). Smaller is better.

    def take(self, indices: Ints) -> Kept:
        return Kept(self.rows[indices], self.keys.take(indices, axis=1))


@dataclass(frozen=True)
class Selection:
    """Of the rows that meet `where`, those on the front of `pareto`; and of those, the `top` by `order`."""

    where: Expr | None = None
    pareto: tuple[Objective, ...] = ()
    order: tuple[Objective, ...] = ()  # Later ones break the ties of earlier ones.
    top: int | None = None
    workloads: Workloads | None = None  # If given, rows are selected separately for each workload.

    @cached_property
    def _objectives(self) -> list[Objective]:
        return list(dict.fromkeys((*self.order, *self.pareto)))

    @cached_property
    def exprs(self) -> list[Expr]:
        """The keys, which are the objectives with less as better; then the conditions."""
        keys = [-1 * o.expr if o.maximize else o.expr for o in self._objectives]
        conditions = [] if self.where is None else [self.where]
        if keys:
            conditions.append(name("feasible"))
        conditions += [call("==", key, key) for key in keys if key != name("time_s")]  # NaN never wins.
        return [*keys, *conditions]

    @property
    def outputs(self) -> list[Output]:
        return [Output(str(k), expr) for k, expr in enumerate(self.exprs)]

    def of_block(self, block: TableBlock) -> Kept:
        """The rows of a block of `outputs` that may be among those chosen from the whole table."""
        box, keys = block.span, self._objectives
        columns = [block.flat(output.title) for output in self.outputs]
        passes = np.ones(box.size, bool)
        for holds in columns[len(keys) :]:
            passes &= holds.astype(bool, copy=False)
        columns = columns[: len(keys)]
        if self.top and not self.pareto and not self.workloads:
            self._apply_cutoff(columns, passes, self.top)
        indices = np.flatnonzero(passes)
        values = np.empty((len(keys), len(indices)))
        for line, column in zip(values, columns, strict=True):
            line[:] = column if len(indices) == box.size else column[indices]
        return self._thinned(Kept(rows_of(box, indices), values))

    def merged(self, parts: Iterable[Kept]) -> Kept:
        """The same for the blocks of `parts` together, which come in row order."""
        held: list[Kept] = []
        waiting = 0
        for part in parts:
            if part.rows.size or not held:
                held.append(part)
            waiting += len(part.rows)
            # Thinning only when the rows have doubled keeps the work in proportion to them.
            if waiting > len(held[0].rows):
                held, waiting = [self._joined(held)], 0
        return self._joined(held)

    def ranked(self, kept: Kept) -> Ints:
        """The indices of the chosen rows, by workload and best first. Ties go to the earlier row."""
        if not self.order:
            return np.arange(len(kept.rows))
        indices = self._front(kept) if self.pareto else np.arange(len(kept.rows))
        groups = self._groups(kept)[indices]
        order = np.lexsort((*kept.keys[: len(self.order), indices][::-1], groups))
        standing = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
        return indices[order[standing < (self.top or len(order))]]

    def _joined(self, parts: list[Kept]) -> Kept:
        rows, keys = zip(*parts, strict=True)
        kept = self._thinned(Kept(np.concatenate(rows), np.concatenate(keys, axis=1)))
        if len(kept.rows) > MAX_TABLE_ROWS:
            if self.pareto:
                advice = "Rows that tie are all kept: fix the axes that no objective needs."
            else:
                advice = "Narrow --where, add --top, or stream them to a folder with -o FOLDER/."
            raise InputError(f"more than {MAX_TABLE_ROWS:,} rows are chosen, the limit for a table. {advice}")
        return kept

    def _thinned(self, kept: Kept) -> Kept:
        if self.pareto:
            return kept.take(self._front(kept))
        if not self.top or len(kept.rows) <= self.top:
            return kept
        if not self.workloads:  # This spares sorting them all.
            cutoff = np.partition(kept.keys[0], self.top - 1)[self.top - 1]
            kept = kept.take(np.flatnonzero(kept.keys[0] <= cutoff))
        return kept.take(np.sort(self.ranked(kept)))

    def _front(self, kept: Kept) -> Ints:
        values = kept.keys[[self._objectives.index(objective) for objective in self.pareto]].T
        if not self.workloads or not len(values):
            return pareto_front(values)
        fronts = [group[pareto_front(values[group])] for group in by_workload(self._groups(kept))]
        return np.sort(np.concatenate(fronts))

    def _groups(self, kept: Kept) -> Ints:
        return self.workloads.of(kept.rows) if self.workloads else np.zeros(len(kept.rows), np.int64)

    @staticmethod
    def _apply_cutoff(columns: list[Floats], passes: np.ndarray, top: int) -> None:
        """Clear `passes` where `top` rows of a sample are better, so that few rows are copied and sorted."""
        sample = np.arange(0, len(passes), (len(passes) // max(_SAMPLE, 16 * top)) | 1)
        sample = sample[passes[sample]]
        if len(sample) < top:
            return
        first = columns[0]
        last = sample[np.argsort(first[sample], kind="stable")[top - 1]]
        ties_end = last + 1 if len(columns) == 1 else len(passes)
        passes[:ties_end] &= first[:ties_end] <= first[last]
        passes[ties_end:] &= first[ties_end:] < first[last]


def read_selection(
    study: Study, top: Any = None, by: Any = None, pareto: Any = None, where: Any = None
) -> Selection:
    """`pareto` is objectives, or True for the study's. `by` defaults to those, or else to the time."""
    objectives = study.fields.get("objectives")
    if pareto is True and objectives is None:
        raise InputError(
            "--pareto needs objectives. Name them, as in --pareto time_s,cost, or give the study objectives."
        )
    front: tuple[Objective, ...] = ()
    if pareto is not None and pareto is not False:
        front = read_objectives(objectives if pareto is True else pareto, study)
    if by is not None and top is None and not front:
        raise InputError("--by orders the rows of --top or --pareto. Add one, such as --top 10.")
    if by is not None:
        order = read_objectives(by, study)
    elif top is not None and not front:
        order = read_objectives(objectives or "time_s", study)
    else:
        order = front
    count = None if top is None else read_whole(top, "--top", 1, MAX_TABLE_ROWS)
    return Selection(_read_where(where, study), front, order, count)


def _read_where(value: Any, study: Study) -> Expr | None:
    """One condition or several, all of which must hold."""
    together = None
    for text in () if value is None else one_or_more(value, "--where"):
        try:
            condition = resolved(read_condition(text), "it", study)
        except InputError as error:
            raise InputError(f'--where "{excerpt(text)}": {error}') from None
        together = condition if together is None else call("and", together, condition)
    return together
