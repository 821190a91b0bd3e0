"""Running contended designs again on other engines, since the model only estimates those."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from costmodel.programs.activity import doing
from costmodel.programs.job import Detail, Engine, Job
from costmodel.search.verifying import EXACT_FACTOR, is_solvable
from costmodel.sweeps.pricing import Results
from costmodel.sweeps.stream import Stream
from costmodel.sweeps.sweeper import Sweeper
from costmodel.sweeps.unconstrained import indexed
from schedules.arrays import Floats, Ints
from schedules.errors import TooLarge

if TYPE_CHECKING:
    import pandas as pd

MAX_STEPS = 100_000  # Simulated in all, by default.
PAST_ANY_LIMIT = "too large to simulate at all"  # Starts the note of a design that no `max_steps` admits.


def exact_table(
    model: Stream, exact: Stream, table: pd.DataFrame, max_steps: int
) -> tuple[pd.DataFrame, list[Sweeper]]:
    """Some rows of the `model`'s table, with the `exact` engine's in place of those that are estimates.

    The streams have the same rows, which the index of `table` holds. If any is an estimate, `exact_time_s` is
    added, and is NaN where the design is too large. A row that proves infeasible is left out. Also gives the
    sweeper that priced each row.
    """
    import pandas as pd

    rows, most_steps = table.index.to_numpy(), EXACT_FACTOR * max_steps
    is_estimate = np.zeros(len(rows), bool)
    is_solved, is_feasible, times = is_estimate.copy(), ~is_estimate, np.full(len(rows), np.nan)
    for index, row in enumerate(rows.tolist()):
        job, _, scope = _winner(model.sweeper, row, Detail.BOTTLENECK)
        is_estimate[index] = scope["error_estimate"] != 0
        if not is_estimate[index]:
            times[index] = scope.outcome.unconstrained_time
            continue
        with suppress(TooLarge), doing("checking the winners"):
            if is_solvable(job, exact.sweeper.engine, most_steps):
                times[index] = _winner(exact.sweeper, row, Detail.TIME)[2]["time_s"]
                is_solved[index], is_feasible[index] = True, np.isfinite(times[index])

    if is_solved.any():
        exact.sampled, attrs = model.sampled, table.attrs
        labels = dict.fromkeys(table.select_dtypes("category"), "category")
        parts = table[~is_solved], exact.table(rows[is_solved])
        table = pd.concat([part for part in parts if len(part)]).loc[rows].astype(labels)
        table.attrs = attrs
    if is_estimate.any():
        table = _beside_the_time(model.sweeper, table, "exact_time_s", times)
    return table[is_feasible], [(exact if solved else model).sweeper for solved in is_solved[is_feasible]]


def with_second_opinion(
    sweepers: Sequence[Sweeper], table: pd.DataFrame, order: Ints, engine: Engine, max_steps: int
) -> pd.DataFrame:
    """Add `event_time_s` if any row is contended, and `event_note` if one of those was not simulated.

    The rows go in `order` while steps are left. Each runs the job that its sweeper chose.
    """
    times, notes = np.full(len(table), np.nan), [""] * len(table)
    contended, left, steps = False, max_steps, dict[object, int]()
    for index in order.tolist():
        sweeper = sweepers[index]
        job, numbers, scope = _winner(sweeper, table.index[index], Detail.TIME)
        if not scope["contended"]:
            continue
        contended = True
        try:
            if job.structure not in steps:
                steps[job.structure] = job.compact_schedule().count()
            if (needed := steps[job.structure]) > max_steps:
                notes[index] = f"too large to simulate: {needed:,} steps, and the limit is {max_steps:,}"
            elif needed > left:
                notes[index] = f"not simulated: others used up the limit of {max_steps:,} steps"
            else:
                left -= needed
                with doing("simulating the winners"):
                    times[index] = engine(job).price(numbers, Detail.TIME).time.item()
        except TooLarge as error:
            notes[index] = f"{PAST_ANY_LIMIT}: {error}"
    if contended:
        table = _beside_the_time(sweeper, table, "event_time_s", times)
    if any(notes) and "event_note" not in sweeper.study.shadowed:
        table = table.assign(event_note=notes)
    return table


def _winner(sweeper: Sweeper, row: int, detail: Detail) -> tuple[Job, dict[str, Any], Results]:
    """The job that won in a row, what that is given, and the results."""
    ((key, entries, _, _),) = sweeper.parts(np.array([row]))
    scope = sweeper.price(key, indexed(sweeper.values(entries), 0), detail)
    outcome = scope.outcome
    return outcome.choice.jobs[int(outcome.winner)], dict(outcome.numbers), scope


def _beside_the_time(sweeper: Sweeper, table: pd.DataFrame, title: str, times: Floats) -> pd.DataFrame:
    if title not in sweeper.study.shadowed and title not in table:
        table = table.copy()
        table.insert(
            table.columns.get_loc("time_s") + 1 if "time_s" in table else table.shape[1], title, times
        )
    return table
