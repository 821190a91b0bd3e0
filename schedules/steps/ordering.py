"""What each step depends on, and an order of rows in which every step follows all of that."""

from __future__ import annotations

import heapq

import numpy as np

from schedules.arrays import Ints, Ragged
from schedules.errors import InputError
from schedules.steps.printing import name_step
from schedules.steps.schedule import Kind, Schedule

_WAITS_SHOWN = 8


class StepError(InputError):
    """A fault in a schedule. `row` is the step at fault, if one is."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


def in_order(schedule: Schedule) -> Schedule:
    """The same schedule with every step after all that it depends on, and otherwise in the same order.

    Raises `InputError` for a send or a receive without its other half, and for a cycle of waits.
    """
    rows = running_order(schedule, pair_messages(schedule))
    return schedule if (rows == np.arange(len(rows))).all() else schedule.take(rows)


def number_lanes(schedule: Schedule) -> Ints:
    """For each step, a number that only the steps of its own rank and lane share."""
    return schedule.rank.astype(np.int64) * schedule.n_lanes + schedule.lane


def previous_in_lane(schedule: Schedule) -> Ints:
    """For each step, the row of the one before it in its lane, or -1."""
    lanes = number_lanes(schedule)
    order = np.argsort(lanes, kind="stable")
    previous = np.full(len(schedule), -1)
    previous[order[1:]] = np.where(lanes[order[1:]] == lanes[order[:-1]], order[:-1], -1)
    return previous


def by_channel(schedule: Schedule, kind: Kind) -> tuple[Ints, Ints]:
    """The sends or the receives between ranks, channel by channel, and a number for each one's channel."""
    rows = np.flatnonzero((schedule.kind == kind) & (schedule.peer >= 0))
    src, dst = (schedule.rank, schedule.peer) if kind == Kind.SEND else (schedule.peer, schedule.rank)
    channels = (src[rows].astype(np.int64) * schedule.n_ranks + dst[rows]) << 16 | schedule.channel[rows]
    order = np.argsort(channels, kind="stable")
    return rows[order], channels[order]


def pair_messages(schedule: Schedule) -> Ints:
    """For each send and receive, the row of the send; in an in-network step, of the last one. Else -1."""
    (sends, sent), (receives, received) = by_channel(schedule, Kind.SEND), by_channel(schedule, Kind.RECEIVE)
    if not np.array_equal(sent, received):
        shared = min(len(sent), len(received))
        first = int(np.argmax(np.append(sent[:shared] != received[:shared], True)))  # Where the two differ.
        is_send = first == len(received) or (first < len(sent) and sent[first] < received[first])
        raise _unmatched(schedule, int(sends[first] if is_send else receives[first]))
    messages = np.full(len(schedule), -1)
    messages[sends] = messages[receives] = sends

    streams: dict[int, tuple[list[int], list[int]]] = {}
    for row in np.flatnonzero((schedule.peer < 0) & (schedule.kind <= Kind.RECEIVE)).tolist():
        streams.setdefault(int(schedule.peer[row]), ([], []))[schedule.kind[row]].append(row)
    for ups, downs in streams.values():
        if lone := set(schedule.rank[ups].tolist()) ^ set(schedule.rank[downs].tolist()):
            raise _unmatched(schedule, next(row for row in ups + downs if schedule.rank[row] in lone))
        messages[ups + downs] = ups[-1]
    return messages


def running_order(schedule: Schedule, messages: Ints) -> Ints:
    """The rows in a topological order, by Kahn's algorithm: always the lowest row that is ready."""
    n, rows = len(schedule), np.arange(len(schedule))
    receives = np.flatnonzero(schedule.kind == Kind.RECEIVE)
    if (messages[receives] < receives).all() and (schedule.waits[:, 1] < schedule.waits[:, 0]).all():
        return rows

    # A message is a node of its own, below 0 so that it is taken at once, between its sends and receives.
    previous, sends = previous_in_lane(schedule), np.flatnonzero(schedule.kind == Kind.SEND)
    later = np.concatenate((rows[previous >= 0], schedule.waits[:, 0], receives, messages[sends] - n))
    earlier = np.concatenate((previous[previous >= 0], schedule.waits[:, 1], messages[receives] - n, sends))
    starts, followers = (part.tolist() for part in Ragged.from_owners(earlier + n, later, 2 * n))
    blockers = np.bincount(later + n, minlength=2 * n)
    ready, blocked, order = np.flatnonzero(blockers[n:] == 0).tolist(), blockers.tolist(), []
    while ready:
        node = heapq.heappop(ready)
        if node >= 0:
            order.append(node)
        for follower in followers[starts[node + n] : starts[node + n + 1]]:
            blocked[follower + n] -= 1
            if not blocked[follower + n]:
                heapq.heappush(ready, follower)
    if len(order) < n:
        stuck = np.array(blocked)[earlier + n] > 0
        # Of a node's several blockers the first is kept, which is the step before it in its lane.
        blocker = dict(zip(later[stuck][::-1].tolist(), earlier[stuck][::-1].tolist(), strict=True))
        raise _deadlock(schedule, blocker, previous)
    return np.array(order)


def _unmatched(schedule: Schedule, row: int) -> StepError:
    peer = "the switch" if schedule.peer[row] < 0 else f"rank {schedule.peer[row]}"
    channel = f" on channel {schedule.channel[row]}" if schedule.channel.any() else ""
    start = f"The schedule cannot finish: rank {schedule.rank[row]}"
    if schedule.kind[row] == Kind.SEND:
        message = f"{start} sends to {peer}{channel} at {name_step(schedule, row)}, and no receive matches."
    else:
        message = f"{start} receives from {peer}{channel} at {name_step(schedule, row)}, and no send matches."
    return StepError(message, row)


def _deadlock(schedule: Schedule, blocker: dict[int, int], previous: Ints) -> StepError:
    """Follow each stuck step to its `blocker` until that closes a cycle, and name the waits on it."""
    node = min(row for row in blocker if row >= 0)
    path: dict[int, int] = {}
    while node not in path:
        path[node] = len(path)
        node = blocker[node]
    cycle = [row for row in list(path)[path[node] :] if row >= 0]
    waiting = [row for row in cycle if blocker[row] < 0 or blocker[row] != previous[row]]
    clauses = []
    for row, awaited in list(zip(waiting, waiting[1:] + waiting[:1], strict=True))[:_WAITS_SHOWN]:
        whom = f"rank {schedule.rank[awaited]}" if blocker[row] < 0 else f"its lane {schedule.lane[awaited]}"
        clauses.append(f"waits at {name_step(schedule, row)} for {whom}")
    more = f", and so on round a cycle of {len(waiting):,} waits" if len(waiting) > _WAITS_SHOWN else ""
    first = schedule.rank[waiting[0]]
    return StepError(
        f"The schedule cannot finish: rank {first} {', which '.join(clauses)}{more}.", waiting[0]
    )
