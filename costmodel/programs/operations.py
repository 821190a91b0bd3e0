"""The operations that a program is made of. Each writes its own steps, from lane 0 and back to it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from costmodel.jobs.collective import Call
from costmodel.jobs.job import Transport
from schedules.algorithm import Algorithm
from schedules.arrays import Ints
from schedules.steps.placing import Frame
from schedules.steps.schedule import LAUNCH, Amount, Kind
from schedules.steps.table import StepTable, check_steps


class Work(NamedTuple):
    """A step for each of some ranks. `which` has the place of each one's amount, if they differ."""

    kind: Kind
    ranks: Ints
    amounts: tuple[Amount, ...]
    which: Ints | None = None
    memory: str | None = None

    @property
    def key(self) -> Hashable:
        which = None if self.which is None else self.which.tobytes()
        return self.kind, self.ranks.tobytes(), self.amounts, which, self.memory

    def places(self, table: StepTable) -> Ints | int:
        places = [table.amount(amount) for amount in self.amounts]
        return places[0] if self.which is None else np.array(places, np.int32)[self.which]

    def write(self, table: StepTable, phase: str, lane: int = 0) -> None:
        peer = table.memory(self.memory) if self.memory else 0
        table.add(self.kind, self.ranks, lane, table.phase(phase), self.places(table), peer)


def launching(ranks: Ints) -> Work:
    return Work(Kind.DELAY, ranks, (Amount(LAUNCH, 0, 1),))


@dataclass(frozen=True, eq=False)
class Transfer:
    """A write or a read: the host link and a memory, one after the other."""

    title: str
    work: Sequence[Work]

    @property
    def key(self) -> Hashable:
        return self.title, *(work.key for work in self.work)

    def write(self, table: StepTable) -> None:
        for work in self.work:
            work.write(table, self.title)


@dataclass(frozen=True, eq=False)
class Launch:
    """A kernel, whose arithmetic and memory traffic run side by side."""

    title: str
    arithmetic: Work
    traffic: Sequence[Work]

    @property
    def key(self) -> Hashable:
        return self.title, self.arithmetic.key, *(work.key for work in self.traffic)

    def write(self, table: StepTable) -> None:
        ranks = self.arithmetic.ranks

        def mark(lane: int) -> range:
            return table.add(Kind.WAIT, ranks, lane, table.phase(self.title))

        launching(ranks).write(table, self.title)
        launched = mark(0)
        self.arithmetic.write(table, self.title)
        if self.traffic:
            table.wait(mark(1), launched)
            for work in self.traffic:
                work.write(table, self.title, 1)
            moved = mark(1)
            table.wait(mark(0), moved)


@dataclass(frozen=True, eq=False)
class CollectiveOperation:
    """It cannot be written before it has one of its candidates' `algorithm` and `transport`."""

    title: str
    call: Call
    algorithm: Algorithm | None
    quantity: str
    memory: str | None
    transport: Transport | None = None

    @property
    def key(self) -> Hashable:
        return self.title, self.call.key, self.call.dtype, self.algorithm, self.quantity, self.memory

    @property
    def pairs(self) -> tuple[Ints, Ints]:
        """Pairs of ranks that, between them, cross every level that its messages can."""
        groups = self.call.groups.values()
        firsts = [members[:, 0].repeat(members.shape[1]) for members in groups]
        return np.concatenate(firsts), np.concatenate([members.ravel() for members in groups])

    def write(self, table: StepTable) -> None:
        assert self.algorithm is not None
        frame = Frame(self.memory, quantity=self.quantity, prefix=f"{self.title}: ")
        self.call.write(table, self.algorithm, frame)


@dataclass(frozen=True, eq=False)
class Reshard:
    """Each rank loads what leaves it, exchanges messages, and stores what came.

    `sends` has a message for each pair, to the rank in `receivers`, in the round in `rounds`. A rank sends
    its messages of a round, and then receives those of that round. Each goes as `chunks` equal parts.
    """

    title: str
    before: Sequence[Work]
    sends: Work
    receivers: Ints
    rounds: Ints
    chunks: int
    after: Sequence[Work]
    transport: Transport | None = None

    @property
    def key(self) -> Hashable:
        work = (part.key for part in (*self.before, self.sends, *self.after))
        return self.title, self.receivers.tobytes(), self.rounds.tobytes(), self.chunks, *work

    @property
    def pairs(self) -> tuple[Ints, Ints]:
        return self.sends.ranks, self.receivers

    def write(self, table: StepTable) -> None:
        for work in self.before:
            work.write(table, self.title)
        check_steps(2 * len(self.receivers) * self.chunks)
        if len(self.receivers):
            parts = tuple(amount._replace(count=amount.count / self.chunks) for amount in self.sends.amounts)
            amounts = np.broadcast_to(self.sends._replace(amounts=parts).places(table), len(self.receivers))
            order, phase = np.argsort(self.rounds, kind="stable"), table.phase(self.title)
            for batch in np.split(order, np.flatnonzero(np.diff(self.rounds[order])) + 1):
                chosen = np.tile(batch, self.chunks)
                senders, receivers = self.sends.ranks[chosen], self.receivers[chosen]
                table.add(Kind.SEND, senders, 0, phase, amounts[chosen], receivers)
                table.add(Kind.RECEIVE, receivers, 0, phase, amounts[chosen], senders)
        for work in self.after:
            work.write(table, self.title)


Operation = Transfer | Launch | CollectiveOperation | Reshard
