"""Running contended designs again on another engine, since the model only estimates those."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from costmodel.jobs.job import Detail, Engine
from costmodel.sweeps.sweeper import Sweeper
from costmodel.sweeps.unconstrained import indexed
from schedules.arrays import Ints
from schedules.errors import TooLarge

if TYPE_CHECKING:
    import pandas as pd

MAX_STEPS = 100_000  # Simulated in all, by default.


def with_second_opinion(
    sweeper: Sweeper, table: pd.DataFrame, order: Ints, engine: Engine, max_steps: int
) -> pd.DataFrame:
    """Add `event_time_s` if any row is contended, and `event_note` if one of those was not simulated.

    The index of `table` holds its rows in the sweeper's study. They go in `order` while steps are left.
    """
    times, notes = np.full(len(table), np.nan), [""] * len(table)
    contended, left, steps = False, max_steps, dict[object, int]()
    for place in order.tolist():
        ((key, entries, _, _),) = sweeper.parts(table.index.to_numpy()[[place]])
        values = indexed(sweeper.values(entries), 0)
        scope, choice = sweeper.price(key, values), sweeper.choice(key)
        if not scope["contended"]:
            continue
        contended, job = True, choice.jobs[int(scope["chosen"].codes) - 1]  # Only the algorithm that won.
        try:
            if job.structure not in steps:
                steps[job.structure] = len(job.build())
            if (needed := steps[job.structure]) > max_steps:
                notes[place] = f"too large to simulate: {needed:,} steps, and the limit is {max_steps:,}"
            elif needed > left:
                notes[place] = f"not simulated: others used up the limit of {max_steps:,} steps"
            else:
                left -= needed
                numbers = {name: value for name, value in values.items() if name in job.ranges}
                times[place] = engine(job).price(numbers, Detail.TIME).time.item()
        except TooLarge as error:
            notes[place] = f"too large to simulate: {error}"
    if contended:
        table = table.copy()
        beside = table.columns.get_loc("time_s") + 1 if "time_s" in table else table.shape[1]
        table.insert(beside, "event_time_s", times)
    return table.assign(event_note=notes) if any(notes) else table
