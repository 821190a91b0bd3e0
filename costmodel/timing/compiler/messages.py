"""Pairing each send with its receive, and finding each message's round."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from costmodel.timing.compiler.numbering import number_keys
from costmodel.timing.jit import kernel
from schedules.arrays import Ints
from schedules.network.streams import Team, is_on_routers
from schedules.network.symmetry import Symmetry
from schedules.steps.schedule import Kind, Schedule

SEND, RECEIVE = int(Kind.SEND), int(Kind.RECEIVE)
Array = np.ndarray


class NotCompact(Exception):
    """The steps of a class of ranks, or the passes of a loop, cannot stand for the rest."""


class Messages(NamedTuple):
    """Each member of an in-network step has a channel of its own, to itself, with one message.

    A channel stands for all that the symmetry takes to it, and its `src` is the first of its class.
    """

    of_step: Ints  # For a send or a receive, its message; for another step, the round that it comes after.
    channel: Ints
    amount: Ints
    round: Ints  # The most messages on any chain that ends with this one.
    behind: Ints  # The message whose slot this one takes, or -1.
    repeats: Ints  # How many passes of a loop it stands for.
    # For each channel:
    src: Ints
    dst: Ints
    leader: Ints  # The first channel of the same in-network step, or else -1.
    teams: dict[int, Team]  # By such a first channel.


def match_messages(schedule: Schedule, slots: int | None, symmetry: Symmetry) -> Messages:
    """Raises `NotCompact` unless each step comes after all that it depends on."""
    s, rows = schedule, np.flatnonzero(schedule.kind <= RECEIVE)
    is_send, rank, peer = s.kind[rows] == SEND, s.rank[rows], s.peer[rows]
    src, dst = np.where(is_send | (peer < 0), rank, peer), np.where(is_send, peer, rank)
    if symmetry.generators:
        src, dst = symmetry.first(src), symmetry.seen_from(src, dst)
    keys = np.where(peer < 0, 1 << 39 | -peer.astype(np.int64), dst.astype(np.int64) << 16 | s.channel[rows])
    of_step = np.zeros(len(s), np.int32)
    of_step[rows], first = number_keys(src.astype(np.int64) << 40 | keys)
    del keys

    src, dst, names = src[first], dst[first], peer[first]
    streams, leader = np.flatnonzero(names < 0), np.full(len(first), -1, np.int32)
    stream, first_member = number_keys(names[streams])
    leader[streams], dst[streams] = streams[first_member][stream], src[streams]
    teams = {c: s.teams[int(names[c])] for c in streams[first_member].tolist()}
    if symmetry.generators and teams:
        _check_teams(list(teams.values()), symmetry)

    table = np.empty((6, np.count_nonzero(is_send)), np.int32)
    step_round = np.zeros(len(s) if len(s.waits) else 0, np.int32)
    lane_round = np.zeros((s.n_ranks, s.n_lanes), np.int32)
    state = np.full((len(first), 5), -1, np.int32)
    args = s.kind, s.rank, s.lane, s.amount, s.waits, leader, slots or 0
    if not _pair(*args, of_step, table, step_round, lane_round, state):
        raise NotCompact
    repeats = s.repeats[rows[is_send]]
    return Messages(of_step, *table[:4].copy(), repeats, src, dst, leader, teams)  # type: ignore[call-arg]


def _check_teams(teams: list[Team], symmetry: Symmetry) -> None:
    """The ranks that are written out must stand for each team, and a tree of routers follows no symmetry."""
    ranks = np.concatenate([team.ranks for team in teams])
    of_team = np.repeat(np.arange(len(teams)) << 32, [len(team.ranks) for team in teams])
    if not np.isin(of_team + symmetry.first(ranks), of_team + ranks).all():
        raise NotCompact
    network = symmetry.network
    has_routers = any(topology.forwards for topology in network.topologies)
    if has_routers and any(is_on_routers(network, team) for team in teams):
        raise NotCompact


@kernel(lambda kind, *_: 15 * len(kind))
def _pair(
    kind: Array, rank: Array, lane: Array, amount: Array, waits: Array, leader: Array, slots: int,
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
        c = of_step[i]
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
