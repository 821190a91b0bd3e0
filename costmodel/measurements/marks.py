"""Runs whose times are not those of one call that has the machine to itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

from schedules.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# Each is a field of a run and a column of the table, is 1 for a plain run, and has a warning otherwise.
MARKS = {
    "aggregated_calls": "the run is aggregated (-m): each time is 1/{0} of a group of {0} calls launched "
    "together, not the time of one call.",
    "parallel_groups": "the run is split (NCCL_TESTS_SPLIT): {0} groups ran at once and shared the machine. "
    "ranks and nodes are those of one group.",
}


def plain_rows(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The rows that time one call of one lone group, and a note on the others.

    Raises `InputError` if that leaves none.
    """
    import pandas as pd

    notes = []
    for mark in (mark for mark in MARKS if mark in table.columns):
        marked = pd.to_numeric(table[mark], errors="coerce").fillna(1) > 1
        table = table[~marked].drop(columns=mark).reset_index(drop=True)
        if marked.any():
            notes.append(
                f"{mark} is above 1 in {marked.sum():,} of the rows. Those are left out, since they do not "
                "time one call of one lone group."
            )
    if notes and table.empty:
        raise InputError(f"No plain row is left: {notes[-1]} Run the test without -m and NCCL_TESTS_SPLIT.")
    return table, notes
