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
    into: Ints | None = None  # For each of the values of `pieces`, if it is stored as another piece.
    adds: bool = False

    def backwards(self, name: str, adds: bool) -> Stage:
        """The same messages the other way, last first."""
        pieces = self.pieces.take(np.arange(len(self.src))[::-1])
        return Stage(name, self.dst[::-1], self.src[::-1], pieces, adds=adds)


def bundled(rounds: Ints, channel: Ints) -> tuple[Ints, Ragged]:
    """The transfers of one round on one channel make a message: the channel of each, and its transfers."""
    keys = rounds.astype(np.int64) * (int(channel.max()) + 1) + channel
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1))
    return channel[order[starts[:-1]]], Ragged(starts, order)


def schedule_of(request: Request, cut: int, stages: Sequence[Stage], follow_data: bool) -> Schedule:
    """The stages' messages, on a buffer of `cut` pieces.

    A message that is to be added lands in scratch pieces, and lane 0 adds it from there. So a rank's lanes
    never compete for reductions.
    """
    n, table = request.group.size, StepTable(request.group.size, request)
    src = np.concatenate([stage.src for stage in stages])
    dst = np.concatenate([stage.dst for stage in stages])
    adds = np.concatenate([np.full(len(stage.src), stage.adds) for stage in stages])
    phase = np.concatenate([np.full(len(stage.src), table.phase(stage.name)) for stage in stages])
    # For each piece of each message: what is read, where it lands, and where it ends.
    sent = Ragged.concatenate([stage.pieces for stage in stages])
    stored = np.concatenate([stage.pieces.values if stage.into is None else stage.into for stage in stages])
    landed, message_of_piece = stored.copy(), sent.owners
    is_added = adds[message_of_piece]
    landed[is_added] = 2 * cut + count_earlier_equals(dst[message_of_piece[is_added]])

    # A message is a send, a receive and perhaps a reduction, and a copy is one step.
    is_copy = src == dst
    message, part = count_up(np.where(is_copy, 1, np.where(adds, 3, 2)))
    kind = np.where(is_copy[message], Kind.COPY, np.array([Kind.SEND, Kind.RECEIVE, Kind.REDUCE])[part])
    rank = np.where(part == 0, src[message], dst[message])
    has_peer = kind <= Kind.RECEIVE
    peer = np.where(has_peer, src[message] + dst[message] - rank, 0)
    channel_ends, end_of_step = np.unique(((rank * 2 + part) * n + peer)[has_peer], return_inverse=True)
    lane = np.zeros(len(kind), np.int64)
    lane[has_peer] = 1 + count_earlier_equals(channel_ends // (2 * n))[end_of_step]
    check_lanes(int(lane.max()) + 1)
    table.add(kind, rank, lane, phase[message], table.amounts(SIZE, cut, sent.lengths[message]), peer)

    def pieces_of(has_pieces: np.ndarray, in_reduction: Ints, otherwise: Ints) -> Ragged:
        lengths = np.where(has_pieces, sent.lengths[message], 0)
        step, k = count_up(lengths)
        piece = sent.starts[message[step]] + k
        is_reduction = kind[step] == Kind.REDUCE
        return Ragged.from_lengths(lengths, np.where(is_reduction, in_reduction[piece], otherwise[piece]))

    reads = pieces_of(kind != Kind.RECEIVE, in_reduction=landed, otherwise=sent.values)
    writes = pieces_of(kind != Kind.SEND, in_reduction=stored, otherwise=landed)
    table.wait(*_without_implied(rank, lane, *_data_hazards(rank, lane, reads, writes)))
    result = 0 if COLLECTIVES[request.collective].in_place else cut
    return table.expand(data=Data(cut, result, reads, writes) if follow_data else None)


def count_earlier_equals(keys: Ints) -> Ints:
    """For each key, how many equal ones come before it."""
    order, counts = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts


def _data_hazards(rank: Ints, lane: Ints, reads: Ragged, writes: Ragged) -> tuple[Ints, Ints]:
    """Pairs of a later and an earlier step, in different lanes of a rank, that must keep their order.

    A step waits for the last to write its pieces, and a write also for those that read them since.
    """
    # Sort all the accesses by the piece of the rank that they touch, and then by step.
    step, piece = np.concatenate((reads.owners, writes.owners)), np.concatenate((reads.values, writes.values))
    cell = piece * (int(rank.max()) + 1) + rank[step]
    order = np.argsort(cell * len(rank) + step, kind="stable")
    step, cell, is_write = step[order], cell[order], order >= len(reads.values)
    write_accesses = np.flatnonzero(is_write)
    n_writes_before: Ints = np.cumsum(is_write) - is_write
    after_a_write = np.flatnonzero(n_writes_before > 0)
    reads_before_a_write = np.flatnonzero(~is_write & (n_writes_before < len(write_accesses)))
    later = np.concatenate((after_a_write, write_accesses[n_writes_before[reads_before_a_write]]))
    earlier = np.concatenate((write_accesses[n_writes_before[after_a_write] - 1], reads_before_a_write))
    is_hazard = (cell[later] == cell[earlier]) & (lane[step[later]] != lane[step[earlier]])
    return step[later[is_hazard]], step[earlier[is_hazard]]


def _without_implied(rank: Ints, lane: Ints, later: Ints, earlier: Ints) -> tuple[Ints, Ints]:
    """Drop a wait if its lane has already waited for the same step of the other lane, or for one after it."""
    n_steps, n_lanes = len(rank), int(lane.max()) + 1
    lanes = (rank[later] * n_lanes + lane[later]) * n_lanes + lane[earlier]
    lane_pair = np.unique(lanes, return_inverse=True)[1]
    order = np.lexsort((-earlier, lane_pair * n_steps + later))
    furthest_awaited = np.maximum.accumulate((lane_pair * n_steps + earlier)[order])
    kept = order[np.diff(furthest_awaited, prepend=-1) > 0]
    return later[kept], earlier[kept]
