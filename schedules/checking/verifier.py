"""The verifier: a schedule that passes does its collective, whatever the sizes and the timing."""

from __future__ import annotations

import numpy as np

from schedules.checking.causality import check_barrier, check_races
from schedules.checking.contributions import check_contributions
from schedules.checking.walk import Walk
from schedules.steps.ordering import StepError, by_channel, previous_in_lane
from schedules.steps.printing import name_amount
from schedules.steps.schedule import Kind, Schedule


class VerificationError(StepError):
    """A schedule does not do its collective. The message names the rank, step and piece at fault."""

    schedule: Schedule | None = None  # The wrong schedule, for printing.


def verify(schedule: Schedule) -> None:
    """Raise `VerificationError` unless the schedule, built with `follow_data`, is right.

    Every send has a receive of its size, each channel has one lane at either end, nothing deadlocks, no two
    lanes race on a piece, no piece is read before it is set, and every contribution reaches every result
    exactly once. In a barrier, every rank must hear from every other.
    """
    try:
        walk = Walk(schedule)
        _check_channels(walk)
        if walk.request.collective == "barrier":
            check_barrier(walk)
        else:
            _check_sizes(walk)
            check_races(walk)
            check_contributions(walk)
    except StepError as error:
        failure = VerificationError(str(error), error.row)
        failure.schedule = schedule
        raise failure from None


def _check_channels(walk: Walk) -> None:
    schedule = walk.schedule
    for kind, verb in ((Kind.SEND, "sends to"), (Kind.RECEIVE, "receives from")):
        rows, channels = by_channel(schedule, kind)
        lanes = schedule.lane[rows]
        for at in np.flatnonzero((channels[1:] == channels[:-1]) & (lanes[1:] != lanes[:-1])):
            row = int(rows[at + 1])
            raise walk.fault(
                row,
                f"it {verb} rank {walk.peer[row]} on channel {schedule.channel[row]}, as lane {lanes[at]} "
                "does too. Give each lane a channel of its own.",
            )


def _check_sizes(walk: Walk) -> None:
    schedule = walk.schedule
    kind, reads, writes = schedule.kind, walk.data.reads.lengths, walk.data.writes.lengths
    previous = previous_in_lane(schedule)
    after_bare_receive = (previous >= 0) & ((kind == Kind.RECEIVE) & (writes == 0))[previous]
    adds_message = (kind == Kind.REDUCE) & (reads == 0) & after_bare_receive
    taken = writes.copy()
    taken[previous[adds_message]] = writes[adds_message]

    for row in np.flatnonzero(np.isin(kind, (Kind.REDUCE, Kind.COPY)) & ~adds_message & (reads != writes)):
        raise walk.fault(int(row), f"it reads {_pieces(reads[row])} and writes {writes[row]}.")
    receives = np.flatnonzero((kind == Kind.RECEIVE) & (schedule.peer >= 0))
    sends = np.array(walk.message, np.int64)[receives]
    differ = (reads[sends] != taken[receives]) | (schedule.amount[sends] != schedule.amount[receives])
    for send, row in zip(sends[differ].tolist(), receives[differ].tolist(), strict=True):
        expected, sent = _pieces(taken[row]), _pieces(reads[send])
        if expected == sent:
            expected, sent = (name_amount(schedule.amounts[schedule.amount[r]]) for r in (row, send))
        raise walk.fault(
            row, f"it receives {expected}, but rank {walk.rank[send]} sends {sent} at {walk.step(send)}."
        )


def _pieces(count: int) -> str:
    return "1 piece" if count == 1 else f"{count:,} pieces"
