"""Checks of what is sure to happen before what, through lanes, waits and messages."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple, TypeVar

import numpy as np

from schedules.arrays import Ints
from schedules.checking.walk import RECEIVE, REDUCE, SEND, Walk, name_ranks
from schedules.steps.ordering import StepError
from schedules.steps.printing import name_piece

_MAX_CLOCK_ENTRIES = 2**27  # The most that all clocks together may hold. Wider clocks are taken in parts.

T = TypeVar("T")

_READS, _ADDS, _WRITES = "reads", "adds to", "writes"
_CLASHES = {_READS: (_ADDS, _WRITES), _ADDS: (_READS, _WRITES), _WRITES: (_READS, _ADDS, _WRITES)}


class Conflict(NamedTuple):
    """Two steps in different lanes of a rank, whose order changes what a piece holds or gives."""

    earlier: int
    later: int
    piece: int
    earlier_use: str
    later_use: str


def check_barrier(walk: Walk) -> None:
    """No rank may end before every other has started."""
    in_lane: dict[int, int] = defaultdict(int)  # Each of these holds a bit for every rank heard from.
    in_message: dict[int, int] = defaultdict(int)
    at_step: dict[int, int] = {}
    on_rank = [1 << rank for rank in range(walk.schedule.n_ranks)]
    for row in walk.order:
        heard = in_lane[walk.lane[row]] | 1 << walk.rank[row]
        for other in walk.awaits.get(row, ()):
            heard |= at_step[other]
        if walk.kind[row] == SEND:
            in_message[walk.message[row]] |= heard
        elif walk.kind[row] == RECEIVE:
            heard |= _delivered(walk, row, in_message)
        if row in walk.awaited:
            at_step[row] = heard
        in_lane[walk.lane[row]] = heard
        on_rank[walk.rank[row]] |= heard
    everyone = (1 << len(on_rank)) - 1
    for rank, heard in enumerate(on_rank):
        if heard != everyone:
            raise StepError(
                f"Rank {rank} leaves the barrier without hearing from {name_ranks(everyone ^ heard)}."
            )


def check_races(walk: Walk) -> None:
    """Two lanes may use a piece in either order only if both read it or both add to it."""
    if walk.schedule.n_lanes == 1:
        return
    conflicts = _conflicts(walk)
    # Waits settle nearly all conflicts, and a clock for those needs only the lanes of one rank.
    conflicts = _unordered(walk, conflicts, walk.schedule.lane.tolist(), through_messages=False)
    for conflict in _unordered(walk, conflicts, walk.lane, through_messages=True):
        raise walk.fault(
            conflict.later,
            f"it {conflict.later_use} {name_piece(walk.data, conflict.piece)}, which "
            f"{walk.step(conflict.earlier)} {conflict.earlier_use}, and neither waits for the other.",
        )


def _conflicts(walk: Walk) -> list[Conflict]:
    # For each piece of each rank: the last step of each lane and use, since the piece was last written.
    users: dict[tuple[int, int], dict[tuple[int, str], int]] = defaultdict(dict)
    conflicts: dict[tuple[int, int], Conflict] = {}
    for row in walk.order:
        rank, lane = walk.rank[row], walk.lane[row]
        change = _ADDS if walk.kind[row] == REDUCE else _WRITES
        for use, pieces in ((_READS, walk.reads(row)), (change, walk.writes(row))):
            for piece in pieces:
                last = users[rank, piece]
                for (other_lane, other_use), other in last.items():
                    if other_lane != lane and other_use in _CLASHES[use] and (other, row) not in conflicts:
                        conflicts[other, row] = Conflict(other, row, piece, other_use, use)
                if use == _WRITES:
                    last.clear()
                last[lane, use] = row
    return list(conflicts.values())


def _unordered(
    walk: Walk, conflicts: list[Conflict], names: list[int], through_messages: bool
) -> list[Conflict]:
    """The conflicts whose later step need not come later. `names` tells the lanes of the steps apart."""
    watched = sorted({names[conflict.earlier] for conflict in conflicts})
    n_clocks = len(set(walk.lane)) + len(walk.awaited)
    if through_messages:
        n_clocks += walk.schedule.n_messages
    width = max(1, _MAX_CLOCK_ENTRIES // n_clocks)
    unordered = []
    for first in range(0, len(watched), width):
        columns = {name: column for column, name in enumerate(watched[first : first + width])}
        unordered += _run_clocks(walk, conflicts, [columns.get(name, -1) for name in names], through_messages)
    return unordered


def _run_clocks(
    walk: Walk, conflicts: list[Conflict], column: list[int], through_messages: bool
) -> list[Conflict]:
    """A lane's vector clock holds, in the column of each watched lane, the last row known to have ended."""
    due: dict[int, list[Conflict]] = defaultdict(list)
    for conflict in conflicts:
        if column[conflict.earlier] >= 0:
            due[conflict.later].append(conflict)
    width = max(column) + 2  # Lanes that are not watched write to a spare last column.
    clocks: dict[int, Ints] = defaultdict(lambda: np.full(width, -1, np.int32))
    at_step: dict[int, Ints] = {}
    in_message: dict[int, Ints] = {}
    unordered = []
    for row in walk.order:
        clock, message = clocks[walk.lane[row]], walk.message[row]
        for other in walk.awaits.get(row, ()):
            np.maximum(clock, at_step[other], out=clock)
        clock[column[row]] = row
        if through_messages and walk.kind[row] == SEND:
            in_message[message] = np.maximum(clock, in_message.get(message, clock))
        elif through_messages and walk.kind[row] == RECEIVE:
            np.maximum(clock, _delivered(walk, row, in_message), out=clock)
        if row in walk.awaited:
            at_step[row] = clock.copy()
        if row in due:
            unordered += [c for c in due[row] if clock[column[c.earlier]] < c.earlier]
    return unordered


def _delivered(walk: Walk, receive: int, in_message: dict[int, T]) -> T:
    """What a receive's message carries. It is then dropped, unless it is in-network, with many receivers."""
    message = walk.message[receive]
    return in_message[message] if walk.peer[receive] < 0 else in_message.pop(message)
