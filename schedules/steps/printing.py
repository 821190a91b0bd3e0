"""Schedules, steps and pieces in words. Steps are counted from 0 in each lane of each rank."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from schedules.errors import InputError
from schedules.steps.schedule import SIZE, Amount, Data, Kind, Schedule

_PIECES_SHOWN = 8


def format_schedule(schedule: Schedule, rank: int | None = None) -> str:
    """A line for each step, lane by lane, for one rank or for all."""
    if rank is not None and not 0 <= rank < schedule.n_ranks:
        raise InputError(f"there is no rank {rank}: the schedule's ranks are 0 to {schedule.n_ranks - 1}.")
    rows = np.arange(len(schedule)) if rank is None else np.flatnonzero(schedule.rank == rank)
    lanes: dict[tuple[int, int], list[int]] = {}
    step_names: dict[int, str] = {}
    for row in rows.tolist():
        steps = lanes.setdefault((int(schedule.rank[row]), int(schedule.lane[row])), [])
        step_names[row] = f"lane {schedule.lane[row]} step {len(steps)}"
        steps.append(row)
    awaited: dict[int, list[str]] = {}
    for row, other in schedule.waits[np.isin(schedule.waits[:, 0], rows)].tolist():
        awaited.setdefault(row, []).append(step_names[other])

    lines, has_lanes = [_heading(schedule)], schedule.n_lanes > 1
    for (owner, lane), steps in sorted(lanes.items()):
        lines.append(f"rank {owner}, lane {lane}" if has_lanes else f"rank {owner}")
        phase = None
        for number, row in enumerate(steps):
            if schedule.phase[row] != phase:
                phase = schedule.phase[row]
                lines.append(f"  {schedule.phases[phase]}:")
            after = f", after {' and '.join(awaited[row])}" if row in awaited else ""
            lines.append(f"  {number:5}  {_action(schedule, row)}{after}")
    return "\n".join(lines)


def name_step(schedule: Schedule, row: int) -> str:
    """Such as `step 3`, or `step 3 of lane 1` where there are has_lanes lanes."""
    lane = schedule.lane[row]
    number = np.count_nonzero((schedule.rank[:row] == schedule.rank[row]) & (schedule.lane[:row] == lane))
    return f"step {number} of lane {lane}" if schedule.n_lanes > 1 else f"step {number}"


def name_piece(data: Data, piece: int) -> str:
    """Such as `piece 3`, `output piece 3` or `scratch piece 3`."""
    buffer = min(piece // data.pieces, 2)
    return f"{('', 'output ', 'scratch ')[buffer]}piece {piece - buffer * data.pieces}"


def name_amount(amount: Amount) -> str:
    """Such as `3/8 of size` or `0.25 x size`."""
    if amount.count == 0:
        return "nothing"
    if amount.count == max(amount.cut, 1):
        return f"all of {SIZE}" if amount.quantity == SIZE else amount.quantity
    if amount.cut:
        return f"{amount.count:.12g}/{amount.cut} of {amount.quantity}"
    return f"{amount.count:.12g} x {amount.quantity}"


def _heading(schedule: Schedule) -> str:
    what = schedule.request.collective if schedule.request else "schedule"
    pieces = f", pieces {schedule.data.pieces:,}" if schedule.data else ""
    return (
        f"{what}: ranks {schedule.n_ranks:,}, steps {len(schedule):,}, "
        f"messages {schedule.n_messages:,}{pieces}"
    )


def _action(schedule: Schedule, row: int) -> str:
    kind, peer, data = Kind(schedule.kind[row]), int(schedule.peer[row]), schedule.data
    amount = name_amount(schedule.amounts[schedule.amount[row]])
    reads = _name_pieces(data, data.reads.at(row)) if data else ""
    writes = _name_pieces(data, data.writes.at(row)) if data else ""
    into = f" into {writes}" if writes else ""
    other = "the switch" if peer < 0 else f"rank {peer}"
    if schedule.channel[row] != schedule.lane[row]:
        other += f" on channel {schedule.channel[row]}"
    match kind:
        case Kind.SEND:
            return f"send {reads} ({amount}) to {other}" if reads else f"send {amount} to {other}"
        case Kind.RECEIVE:
            return f"receive {amount} from {other}{into}"
        case Kind.REDUCE | Kind.COPY:
            unread = "it" if writes else amount  # "It" is the message that the step before received.
            return f"{kind.name.lower()} {reads or unread}{into}"
        case Kind.LOAD:
            return f"load {amount} from {schedule.memories[peer]}"
        case Kind.STORE:
            return f"store {amount} to {schedule.memories[peer]}"
        case Kind.WAIT:
            return "wait"
        case _:
            return f"{kind.name.lower()} {amount}"


def _name_pieces(data: Data, pieces: Sequence[int]) -> str:
    if len(pieces) < 2:
        return name_piece(data, pieces[0]) if pieces else ""
    names = [name_piece(data, piece).rpartition(" ") for piece in pieces[:_PIECES_SHOWN]]
    more = f" and {len(pieces) - _PIECES_SHOWN:,} more" if len(pieces) > _PIECES_SHOWN else ""
    if len({buffer for buffer, _, _ in names}) > 1:
        return ", ".join(map("".join, names)) + more
    return f"{names[0][0]}s {', '.join(number for _, _, number in names)}{more}"
