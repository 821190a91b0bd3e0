"""The immutable table of steps that both engines read."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from schedules.arrays import Ints, Ragged
from schedules.collectives import Request
from schedules.network.streams import Team

SIZE = "size"  # The quantity that a collective's messages are parts of.
LAUNCH = "launch_latency"
HOST = "host"  # Stands among the memories for the host, which is reached over the host link.
STEP_COLUMNS = {
    "kind": np.int8,
    "rank": np.int32,
    "lane": np.int16,
    "peer": np.int32,
    "channel": np.int16,
    "amount": np.int32,
    "phase": np.int16,
}


class Kind(IntEnum):
    SEND = 0
    RECEIVE = 1
    REDUCE = 2
    COPY = 3  # Moves data within a rank, for free.
    WAIT = 4  # Does nothing, but may wait for other steps or be waited for.
    LOAD = 5
    STORE = 6
    DELAY = 7  # Its amount is in seconds.
    COMPUTE = 8  # Its amount is in operations.


class Amount(NamedTuple):
    """A step's bytes, seconds or operations, in terms of a named quantity that is known only at a point.

    With a `cut`, the amount is `count / cut` of the quantity, rounded up to whole elements. If it
    `rounds_each_piece`, it is `count` times a piece that is rounded so. With a cut of 0 it is `count` times
    the quantity, unrounded. `via` tells apart the protocols that the operations of one program use.
    """

    quantity: str
    cut: int
    count: float  # type: ignore[assignment]
    via: int = 0
    rounds_each_piece: bool = False


@dataclass(frozen=True, eq=False)
class Data:
    """Which pieces each step reads and writes. Engines ignore this; the verifier follows it.

    A rank's pieces are numbered through three buffers of `pieces` each: its data, its output and, without
    end, its scratch. The input starts in the data buffer (a rank's own block of it, for a gather), and the
    result ends in the buffer that starts at `result`.

    A send reads. A receive writes, or else leaves the message to the next step of its lane, a reduction
    that reads nothing. Otherwise a reduction adds what it reads to what it writes, and a copy replaces it.
    An in-network step delivers to each piece the sum over the members that sent that piece.

    Any scratch pieces from `zeros_from` on start as zeros.
    """

    pieces: int
    result: int
    reads: Ragged
    writes: Ragged
    zeros_from: float = math.inf


class Claim(NamedTuple):
    """Work that holds a stream on each of some ranks, from its step in `starts` to its step in `ends`.

    The `starts` end together, once all have been reached and the stream is free on all their ranks.
    """

    stream: int
    starts: Ints
    ends: Ints


@dataclass(frozen=True, eq=False)
class Schedule:
    """A row for each step. The steps of one lane of one rank run in the order of their rows.

    A send or a receive has the other rank as its `peer`. The k-th send on a channel (sender, receiver,
    `channel`) pairs with the k-th receive. A negative `peer` names an in-network step instead: each member
    has one send and one receive with that peer, and the step starts once all have sent. A load or a store
    has its index in `memories` as its `peer`. `amount` and `phase` are indices in `amounts` and `phases`.
    Each row of `waits` is a step and another of the same rank that must end before it starts.

    The compiler expands a `CompactSchedule` only in part: the steps of some ranks, and a few passes of long
    loops. Then each of `skips` is the first row of a pass, its end, and how many like it are left out before
    it, and `teams` has all the ranks of each in-network step. The verifier and the event engine expand all.
    """

    n_ranks: int
    kind: Ints
    rank: Ints
    lane: Ints
    peer: Ints
    channel: Ints
    amount: Ints
    phase: Ints
    waits: Ints
    amounts: tuple[Amount, ...]
    phases: tuple[str, ...]
    memories: tuple[str, ...] = ()
    request: Request | None = None  # Kept while the ranks are those of one group.
    data: Data | None = field(default=None, repr=False)
    skips: tuple[tuple[int, int, int], ...] = ()
    teams: Mapping[int, Team] = field(default_factory=dict, repr=False)
    claims: tuple[Claim, ...] = field(default=(), repr=False)  # Of those that could start, the first does.
    circulates: bool = False  # Whether it passes data round a ring, as `Builder.forward` does.

    def __post_init__(self) -> None:
        for name in (*STEP_COLUMNS, "waits"):
            getattr(self, name).flags.writeable = False

    def __len__(self) -> int:
        return len(self.kind)

    @property
    def n_lanes(self) -> int:
        return int(self.lane.max(initial=0)) + 1

    @property
    def n_messages(self) -> int:
        return int(np.count_nonzero(self.kind == Kind.SEND))

    @property
    def repeats(self) -> Ints:
        """How many steps of the flat schedule's loops each row stands for."""
        repeats = np.ones(len(self), np.int32)
        for first, end, times in self.skips:
            repeats[first:end] += times
        return repeats

    def take(self, steps: Ints) -> Schedule:
        """The schedule of only these steps, in this order. Waits for the others are dropped."""
        moved = np.full(len(self), -1)
        moved[steps] = np.arange(len(steps))
        waits = moved[self.waits]
        data = self.data and replace(
            self.data, reads=self.data.reads.take(steps), writes=self.data.writes.take(steps)
        )
        columns = {name: getattr(self, name)[steps] for name in STEP_COLUMNS}
        return replace(self, waits=waits[(waits >= 0).all(axis=1)], data=data, **columns)
