"""A schedule that was written for a whole grid, on a group that lacks some of the grid's ranks.

A neighbour, the *host*, runs each missing rank's steps in lanes of its own, on a buffer of zeros in its
scratch. A message between a host and its guest crosses no link. Where each rank has a block, the missing
ranks' blocks are padding: they are as large as any other, and travel with them.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from schedules.arrays import Ints, Ragged, count_up
from schedules.collectives import COLLECTIVES, TRANSPOSING, Request
from schedules.network.streams import Team
from schedules.steps.compact import FLAT, Extent
from schedules.steps.schedule import Amount, Data, Kind, Schedule
from schedules.steps.table import StepTable, check_lanes


class HostedSteps:
    """`steps` are those of the whole grid, whose ranks are positions here. `request` is the group's."""

    def __init__(self, steps: StepTable, request: Request) -> None:
        assert request.group.filled is not None and not steps.teams
        self._steps, self.request = steps, request
        self.n_ranks = self.reach = request.group.size
        self.teams: dict[int, Team] = {}
        filled = request.group.filled
        holes, hosts = np.array(filled.holes), np.array(filled.hosts)
        self._positions, self._rank = filled.positions, filled.players
        self._seat = np.zeros(steps.n_ranks, np.int16)  # 0 for a rank's own, and from 1 on for its guests.
        self._seat[holes[np.argsort(hosts, kind="stable")]] = 1 + count_up(np.bincount(hosts))[1]
        self._n_seats = int(self._seat.max()) + 1
        self._has_blocks = COLLECTIVES[request.collective].has_blocks or request.collective in TRANSPOSING
        check_lanes(self.width)

    @cached_property
    def n_lanes(self) -> int:
        return self._steps.n_lanes * self._n_seats

    @cached_property
    def width(self) -> int:
        """Each pair of seats has its own channel numbers."""
        return self._steps.width * self._n_seats**2

    def is_invariant_under(self, move: Ints) -> bool:
        position_at = np.full((self.n_ranks, self._n_seats), -1)
        position_at[self._rank, self._seat] = np.arange(len(self._rank))
        moved = position_at[move[self._rank], self._seat]
        return bool(moved.min() >= 0) and self._steps.is_invariant_under(moved)

    def crosses(self, position: Ints) -> bool:
        return self._steps.crosses(position[self._rank])

    def count(self, extent: Extent = FLAT) -> int:
        return self._steps.count(self._of_positions(extent))

    def expand(self, extent: Extent = FLAT) -> Schedule:
        return self.hosted(self._steps.expand(self._of_positions(extent)))

    def hosted(self, whole: Schedule) -> Schedule:
        """Some or all of the whole grid's steps, on the group's ranks."""
        seat, peer_seat = self._seat[whole.rank], self._seat[whole.peer]
        is_send = whole.kind == Kind.SEND
        seats = np.where(is_send, seat * self._n_seats + peer_seat, peer_seat * self._n_seats + seat)
        return replace(
            whole,
            n_ranks=self.n_ranks,
            rank=self._rank[whole.rank],
            lane=whole.lane + seat * self._steps.n_lanes,
            peer=np.where(whole.kind <= Kind.RECEIVE, self._rank[whole.peer], whole.peer),
            channel=whole.channel + seats * self._steps.width,
            amounts=tuple(map(self._amount, whole.amounts)),
            request=self.request,
            data=whole.data and self._data(whole.data, seat),
        )

    def _of_positions(self, extent: Extent) -> Extent:
        if extent.ranks is None:
            return extent
        return extent._replace(ranks=np.flatnonzero(np.isin(self._rank, extent.ranks)))

    def _amount(self, amount: Amount) -> Amount:
        return amount._replace(cut=self._without_padding(amount.cut))

    def _without_padding(self, pieces: int) -> int:
        return pieces // self._steps.n_ranks * self.n_ranks if self._has_blocks else pieces

    def _data(self, data: Data, seat: Ints) -> Data:
        """After a rank's own three buffers come the padding and its guests' buffers, which start as zeros."""
        span = 1 + max(
            2 * data.pieces, *(int(side.values.max(initial=0)) for side in (data.reads, data.writes))
        )
        real = np.arange(data.pieces)
        if self._has_blocks:
            real = real.reshape(self._steps.n_ranks, -1)[self._positions].ravel()
        own = np.concatenate((real, data.pieces + real, np.arange(2 * data.pieces, span)))
        number = len(own) + np.arange(self._n_seats * span).reshape(self._n_seats, span)
        number[0, own] = np.arange(len(own))
        reads, writes = (
            Ragged(side.starts, number[seat[side.owners], side.values]) for side in (data.reads, data.writes)
        )
        return Data(len(real), len(real) if data.result else 0, reads, writes, zeros_from=len(own))
