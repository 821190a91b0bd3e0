"""Running contended designs again on other engines, since the model only estimates those."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from costmodel.programs.activity import doing
from costmodel.programs.job import Detail, Engine, Job
from costmodel.sweeps.pricing import Results
from costmodel.sweeps.sweeper import Sweeper
from costmodel.sweeps.unconstrained import indexed
from costmodel.timing.engine import open_engine
from schedules.arrays import Floats, Ints
from schedules.errors import TooLarge

if TYPE_CHECKING:
    import pandas as pd

MAX_STEPS = 100_000  # Simulated in all, by default.
_EXACT_FACTOR = 10  # The exact engine is faster, so it takes a design with this many times those steps.


def with_exact_times(sweeper: Sweeper, table: pd.DataFrame, max_steps: int) -> pd.DataFrame:
    """Add `exact_time_s`, by the fluid solver, if any row's time is an estimate.

    The index of `table` holds its rows in the sweeper's study.
    """
    engine, times, any_estimated = open_engine("exact"), np.full(len(table), np.nan), False
    for index, job, numbers, scope in _winners(sweeper, table, np.arange(len(table)), Detail.BOTTLENECK):
        times[index] = scope["time_s"]
        if scope["error_estimate"] != 0:
            any_estimated, times[index] = True, np.nan
            with suppress(TooLarge), doing("checking the winners"):
                limited = replace(job, most_steps=min(job.most_steps, _EXACT_FACTOR * max_steps))
                priced = engine(limited).price(numbers, Detail.BOTTLENECK)
                times[index] = np.nan if np.any(priced.error_estimate) else priced.time.item()
    return _beside_the_time(sweeper, table, "exact_time_s", times) if any_estimated else table


def with_second_opinion(
    sweeper: Sweeper, table: pd.DataFrame, order: Ints, engine: Engine, max_steps: int
) -> pd.DataFrame:
    """Add `event_time_s` if any row is contended, and `event_note` if one of those was not simulated.

    The rows go in `order` while steps are left.
    """
    times, notes = np.full(len(table), np.nan), [""] * len(table)
    contended, left, steps = False, max_steps, dict[object, int]()
    for index, job, numbers, scope in _winners(sweeper, table, order, Detail.TIME):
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
            notes[index] = f"too large to simulate: {error}"
    if contended:
        table = _beside_the_time(sweeper, table, "event_time_s", times)
    if any(notes) and "event_note" not in sweeper.study.shadowed:
        table = table.assign(event_note=notes)
    return table


def _winners(
    sweeper: Sweeper, table: pd.DataFrame, order: Ints, detail: Detail
) -> Iterator[tuple[int, Job, dict[str, Any], Results]]:
    """For each row: its index, the job that won there, what that is given, and the model's results."""
    for index in order.tolist():
        ((key, entries, _, _),) = sweeper.parts(table.index.to_numpy()[[index]])
        scope = sweeper.price(key, indexed(sweeper.values(entries), 0), detail)
        outcome = scope.outcome
        yield index, outcome.choice.jobs[int(outcome.winner)], dict(outcome.numbers), scope


def _beside_the_time(sweeper: Sweeper, table: pd.DataFrame, title: str, times: Floats) -> pd.DataFrame:
    if title not in sweeper.study.shadowed and title not in table:
        table = table.copy()
        table.insert(
            table.columns.get_loc("time_s") + 1 if "time_s" in table else table.shape[1], title, times
        )
    return table
