"""Pairing each send with its receive, and finding each message's round."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from costmodel.model.compiler.numbering import number_keys
from costmodel.model.kernels.jit import kernel
from schedules.arrays import Ints
from schedules.steps.schedule import Kind, Schedule

SEND, RECEIVE = int(Kind.SEND), int(Kind.RECEIVE)
Array = np.ndarray


class Messages(NamedTuple):
    """Each member of an in-network step has a channel of its own, to itself, with one message."""

    of_step: Ints  # For a send or a receive, its message; for another step, the round that it comes after.
    channel: Ints
    amount: Ints
    round: Ints  # The most messages on any chain that ends with this one.
    behind: Ints  # The message whose slot this one takes, or -1.
    # For each channel:
    src: Ints
    dst: Ints
    leader: Ints  # The first channel of the same in-network step, or else -1.


def match_messages(schedule: Schedule, slots: int | None) -> Messages:
    """The steps must be in order, as `Algorithm.build` leaves them."""
    s = schedule
    keys = np.empty(len(s), np.int64)
    n_messages = _channel_keys(s.kind, s.rank, s.peer, s.channel, keys)
    of_step, first = number_keys(keys)
    # The other steps share one key. Its number is dropped, to leave the channels' without a gap.
    other = np.flatnonzero(keys[first] < 0)
    gap = int(other[0]) if len(other) else len(first)
    first = np.delete(first, other)
    del keys

    src, dst = s.rank[first], s.peer[first]
    streams = np.flatnonzero(dst < 0)
    leader = np.full(len(first), -1, np.int32)
    stream, first_member = number_keys(dst[streams])
    leader[streams], dst[streams] = streams[first_member][stream], src[streams]

    table = np.empty((6, n_messages), np.int32)
    step_round = np.zeros(len(s) if len(s.waits) else 0, np.int32)
    lane_round = np.zeros((s.n_ranks, s.n_lanes), np.int32)
    state = np.full((len(first), 5), -1, np.int32)
    args = s.kind, s.rank, s.lane, s.amount, s.waits, leader, gap, slots or 0
    if not _pair(*args, of_step, table, step_round, lane_round, state):
        raise ValueError("The schedule's steps are out of order: a receive comes before its send.")
    return Messages(of_step, *table[:4].copy(), src, dst, leader)  # type: ignore[call-arg]


@kernel
def _channel_keys(kind: Array, rank: Array, peer: Array, channel: Array, keys: Array) -> int:
    sends = 0
    for i in range(len(kind)):
        src, dst = np.int64(rank[i]), np.int64(peer[i])
        sends += kind[i] == SEND
        if kind[i] > RECEIVE:
            keys[i] = -1
        elif dst < 0:
            keys[i] = src << 40 | 1 << 39 | -dst
        else:
            keys[i] = (src << 40 | dst << 16 if kind[i] == SEND else dst << 40 | src << 16) | channel[i]
    return sends


@kernel
def _pair(
    kind: Array, rank: Array, lane: Array, amount: Array, waits: Array, leader: Array, gap: int, slots: int,
    of_step: Array, table: Array, step_round: Array, lane_round: Array, state: Array,
) -> bool:  # fmt: skip
    channel_of, amount_of, round_of, behind, following, read_round = (
        table[0], table[1], table[2], table[3], table[4], table[5],
    )  # fmt: skip
    # A channel's state: its first message, its last sent, its last received, how many it has sent less one,
    # and the latest round of a send to its in-network step.
    count = wait = 0
    for i in range(len(kind)):
        now = lane_round[rank[i], lane[i]]
        while wait < len(waits) and waits[wait, 0] == i:
            now = max(now, step_round[waits[wait, 1]])
            wait += 1
        c = of_step[i] - (of_step[i] > gap)
        if kind[i] == SEND:
            m, previous = count, state[c, 1]
            count += 1
            channel_of[m], amount_of[m], round_of[m], behind[m], following[m] = c, amount[i], now, -1, -1
            state[c, 1] = m
            state[c, 3] += 1
            if previous < 0:
                state[c, 0] = m
            else:
                following[previous] = m
                if slots and state[c, 3] >= slots:
                    behind[m] = state[c, 0] if state[c, 3] == slots else following[behind[previous]]
            if leader[c] >= 0:
                state[leader[c], 4] = max(state[leader[c], 4], now)
            of_step[i] = m
        elif kind[i] == RECEIVE:
            previous = state[c, 2]
            m = state[c, 0] if previous < 0 else following[previous]
            if m < 0:
                return False
            start = state[leader[c], 4] if leader[c] >= 0 else round_of[m]
            if previous >= 0:
                start = max(start, round_of[previous])
            if behind[m] >= 0:
                start = max(start, read_round[behind[m]])
            now = max(now, start + 1)
            state[c, 2], round_of[m], read_round[m], of_step[i] = m, start + 1, now, m
        else:
            of_step[i] = now
        lane_round[rank[i], lane[i]] = now
        if len(waits):
            step_round[i] = now
    return True
