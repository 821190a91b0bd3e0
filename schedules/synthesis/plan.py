"""From a list of messages to a schedule, with a lane for each end of each channel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from schedules.arrays import Ints, Ragged, count_up
from schedules.collectives import COLLECTIVES, Request
from schedules.steps.schedule import SIZE, Data, Kind, Schedule
from schedules.steps.table import StepTable, check_lanes


class Stage(NamedTuple):
    """Messages, each after those that bring what it sends. One from a rank to itself is a copy."""

    name: str
    src: Ints
    dst: Ints
    pieces: Ragged
    into: Ints | None = None  # For each of the values of `pieces`, if it does not keep its place.
    adds: bool = False

    def backwards(self, name: str, adds: bool) -> Stage:
        """The same messages the other way, last first."""
        pieces = self.pieces.take(np.arange(len(self.src))[::-1])
        return Stage(name, self.dst[::-1], self.src[::-1], pieces, adds=adds)


def bundled(turn: Ints, channel: Ints) -> tuple[Ints, Ragged]:
    """The transfers of one turn on one channel make a message: the channel of each, and its transfers."""
    keys = turn.astype(np.int64) * (int(channel.max()) + 1) + channel
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1))
    return channel[order[starts[:-1]]], Ragged(starts, order)


def schedule_of(request: Request, cut: int, stages: Sequence[Stage], follow_data: bool) -> Schedule:
    """A rank adds in lane 0 alone, from scratch pieces, so that its lanes never compete for reductions."""
    n, table = request.group.size, StepTable(request.group.size, request)
    src, dst = (np.concatenate([getattr(stage, end) for stage in stages]) for end in ("src", "dst"))
    adds = np.concatenate([np.full(len(stage.src), stage.adds) for stage in stages])
    phase = np.concatenate([np.full(len(stage.src), table.phase(stage.name)) for stage in stages])
    sent = Ragged.from_lengths(
        np.concatenate([stage.pieces.lengths for stage in stages]),
        np.concatenate([stage.pieces.values for stage in stages]),
    )
    stored = np.concatenate([stage.pieces.values if stage.into is None else stage.into for stage in stages])
    landed, owners = stored.copy(), sent.owners
    landed[adds[owners]] = 2 * cut + places_among(dst[owners[adds[owners]]])

    # A message is a send, a receive and perhaps a reduction, and a copy is one step.
    local = src == dst
    message, part = count_up(np.where(local, 1, 2 + adds))
    kind = np.where(local[message], Kind.COPY, np.array([Kind.SEND, Kind.RECEIVE, Kind.REDUCE])[part])
    rank, peer = np.where(part, dst[message], src[message]), np.where(part, src[message], dst[message])
    travels, lane = kind <= Kind.RECEIVE, np.zeros(len(kind), np.int64)
    ends, end = np.unique(((rank * 2 + part) * n + peer)[travels], return_inverse=True)
    lane[travels] = 1 + places_among(ends // (2 * n))[end]
    check_lanes(int(lane.max()) + 1)
    table.add(
        kind, rank, lane, phase[message], table.amounts(SIZE, cut, sent.lengths[message]), peer * travels
    )

    def side(steps: np.ndarray, unless_added: Ints, if_added: Ints) -> Ragged:
        lengths = sent.lengths[message] * steps
        step, k = count_up(lengths)
        at = sent.starts[message[step]] + k
        return Ragged.from_lengths(lengths, np.where(part[step] == 2, if_added[at], unless_added[at]))

    reads, writes = side(kind != Kind.RECEIVE, sent.values, landed), side(kind != Kind.SEND, landed, stored)
    table.wait(*_waits(rank, lane, reads, writes))
    result = 0 if COLLECTIVES[request.collective].in_place else cut
    return table.expand(data=Data(cut, result, reads, writes) if follow_data else None)


def places_among(keys: Ints) -> Ints:
    """For each key, how many equal ones come before it."""
    order, places = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    places[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return places


def _waits(rank: Ints, lane: Ints, reads: Ragged, writes: Ragged) -> tuple[Ints, Ints]:
    """A step waits for the last to write its pieces, and a write also for those that read them since."""
    step, piece = np.concatenate((reads.owners, writes.owners)), np.concatenate((reads.values, writes.values))
    cell = piece * (int(rank.max()) + 1) + rank[step]
    order = np.argsort(cell * len(rank) + step, kind="stable")
    step, cell, is_write = step[order], cell[order], order >= len(reads.values)
    written, uses = np.flatnonzero(is_write), np.arange(len(step))
    following: Ints = np.cumsum(is_write) - is_write  # Of the writes, the first not before each use.
    after, before = following > 0, ~is_write & (following < len(written))
    later = np.concatenate((uses[after], written[following[before]]))
    earlier = np.concatenate((written[following[after] - 1], uses[before]))
    needed = (cell[later] == cell[earlier]) & (lane[step[later]] != lane[step[earlier]])
    later, earlier = step[later[needed]], step[earlier[needed]]

    # Between two lanes, a wait adds nothing to one for a later step that came before it.
    width = int(lane.max()) + 1
    pair = np.unique((rank[later] * width + lane[later]) * width + lane[earlier], return_inverse=True)[1]
    order = np.lexsort((-earlier, pair * len(rank) + later))
    known = np.maximum.accumulate((pair * len(rank) + earlier)[order])
    kept = order[np.diff(known, prepend=-1) > 0]
    return later[kept], earlier[kept]
