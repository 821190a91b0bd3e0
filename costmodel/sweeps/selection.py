"""Choosing rows of a table that is never built: only their numbers and their objectives are kept."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from costmodel.inputs.expressions import Expr, call, name
from costmodel.inputs.fields import one_or_more, read_whole
from costmodel.inputs.limits import MAX_TABLE_ROWS
from costmodel.inputs.text import excerpt
from costmodel.studies import Study
from costmodel.studies.names import read_condition, resolved
from costmodel.studies.objectives import Objective, read_objectives
from costmodel.sweeps.grid import Box
from costmodel.sweeps.layout import Output
from costmodel.sweeps.pareto import pareto_front
from costmodel.sweeps.sweeper import Sweeper
from schedules.arrays import Floats, Ints
from schedules.errors import InputError

_SAMPLE = 4096  # Rows of a block whose best set a bar for the rest.


class Kept(NamedTuple):
    rows: Ints  # Ascending.
    keys: Floats  # A line for each of the selection's keys, a place for each row. Smaller is better.

    def take(self, places: Ints) -> Kept:
        return Kept(self.rows[places], self.keys.take(places, axis=1))


@dataclass(frozen=True)
class Selection:
    """Of the rows that meet `where`, those on the front of `pareto`; and of those, the `top` by `order`."""

    where: Expr | None = None
    pareto: tuple[Objective, ...] = ()
    order: tuple[Objective, ...] = ()  # Later ones break the ties of earlier ones.
    top: int | None = None

    def of_box(self, sweeper: Sweeper, box: Box) -> Kept:
        """The rows of a box that may be among those chosen from the whole table."""
        keys = [-1 * o.expr if o.maximize else o.expr for o in dict.fromkeys((*self.order, *self.pareto))]
        conditions = [self.where] * (self.where is not None) + [name("feasible")] * bool(keys)
        conditions += [call("==", key, key) for key in keys if key != name("time_s")]  # NaN never wins.
        outputs = [Output(str(k), expr) for k, expr in enumerate((*keys, *conditions)) if expr is not None]
        found = sweeper.block(box, outputs)
        columns = [np.broadcast_to(found[output.title], box.shape).reshape(-1) for output in outputs]
        passes = np.ones(box.size, bool)
        for holds in columns[len(keys) :]:
            passes &= holds.astype(bool, copy=False)
        columns = columns[: len(keys)]
        if self.top and not self.pareto:
            self._raise_bar(columns, passes, self.top)
        places = np.flatnonzero(passes)
        values = np.empty((len(keys), len(places)))
        for line, column in zip(values, columns, strict=True):
            line[:] = column if len(places) == box.size else column[places]
        return self._thinned(Kept(places + box.start, values))

    def merged(self, parts: Iterable[Kept]) -> Kept:
        """The same for the boxes of `parts` together, which come in row order."""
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
        """The chosen rows, best first. Ties go to the lower row."""
        return kept.rows[self._best_first(kept.keys)[: self.top]] if self.order else kept.rows

    def _joined(self, parts: list[Kept]) -> Kept:
        rows, keys = zip(*parts, strict=True)
        kept = self._thinned(Kept(np.concatenate(rows), np.concatenate(keys, axis=1)))
        if len(kept.rows) > MAX_TABLE_ROWS:
            advice = "Narrow --where, add --top, or stream them to a folder with -o FOLDER/."
            raise InputError(
                f"more than {MAX_TABLE_ROWS:,} rows are chosen, the limit for a table. "
                + (
                    "Rows that tie are all kept: fix the axes that no objective needs."
                    if self.pareto
                    else advice
                )
            )
        return kept

    def _thinned(self, kept: Kept) -> Kept:
        if self.pareto:
            objectives = list(dict.fromkeys((*self.order, *self.pareto)))
            return kept.take(pareto_front(kept.keys[[objectives.index(o) for o in self.pareto]].T))
        if self.top and len(kept.rows) > self.top:
            bar = np.partition(kept.keys[0], self.top - 1)[self.top - 1]
            kept = kept.take(np.flatnonzero(kept.keys[0] <= bar))
            return kept.take(np.sort(self._best_first(kept.keys)[: self.top]))
        return kept

    def _best_first(self, keys: Floats) -> Ints:
        return np.lexsort(keys[: len(self.order)][::-1])

    @staticmethod
    def _raise_bar(columns: list[Floats], passes: np.ndarray, top: int) -> None:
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
    own = study.fields.get("objectives")
    if pareto is True and own is None:
        raise InputError(
            "--pareto needs objectives. Name them, as in --pareto time_s,cost, or give the study objectives."
        )
    front = (
        () if pareto is None or pareto is False else read_objectives(own if pareto is True else pareto, study)
    )
    if by is not None and top is None and not front:
        raise InputError("--by orders the rows of --top or --pareto. Add one, such as --top 10.")
    order = front
    if by is not None or (top is not None and not front):
        order = read_objectives(by if by is not None else own or "time_s", study)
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
