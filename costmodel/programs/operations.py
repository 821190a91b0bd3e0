"""The operations that a program is made of.

An operation that has an `compact_schedule` method can write its own steps. They start and end in lane 0.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from costmodel.inputs.expressions import Expr
from costmodel.inputs.expressions.arithmetic import Value
from costmodel.programs.collective import Call
from schedules.algorithm import Algorithm
from schedules.arrays import Ints
from schedules.collectives import COLLECTIVES
from schedules.steps.compact import CompactSchedule
from schedules.steps.placing import Frame
from schedules.steps.schedule import LAUNCH, Amount, Kind
from schedules.steps.table import StepTable, check_steps


class Quantity(NamedTuple):
    """What the name in an `Amount` stands for, and the bytes in one element, for cutting it into pieces."""

    value: Expr
    itemsize: int = 1


class Transport(NamedTuple):
    """A protocol as one operation has it. `parameters` has keys such as `efficiency` and `gpu.latency`.

    Its times add to the machine's, and its efficiencies multiply. What it leaves out changes nothing.
    """

    protocol: str
    parameters: tuple[tuple[str, Expr], ...]


class Work(NamedTuple):
    """A step for each of some ranks. `which` has the index of each one's amount, if they differ."""

    kind: Kind
    ranks: Ints
    amounts: tuple[Amount, ...]
    which: Ints | None = None
    memory: str | None = None

    @property
    def key(self) -> Hashable:
        which = None if self.which is None else self.which.tobytes()
        return self.kind, self.ranks.tobytes(), self.amounts, which, self.memory

    def take(self, chosen: np.ndarray) -> Work:
        return self._replace(
            ranks=self.ranks[chosen], which=None if self.which is None else self.which[chosen]
        )

    def among(self, ranks: Ints) -> Work:
        return self.take(np.isin(self.ranks, ranks))

    def amounts_in(self, table: StepTable) -> Ints | int:
        indices = [table.amount(amount) for amount in self.amounts]
        return indices[0] if self.which is None else np.array(indices, np.int32)[self.which]

    def write(self, table: StepTable, phase: str, lane: int = 0) -> None:
        peer, ranks = table.memory(self.memory) if self.memory else 0, table.turns.interned(self.ranks)
        table.add(self.kind, ranks, lane, table.phase(phase), self.amounts_in(table), peer)


def launching(ranks: Ints) -> Work:
    return Work(Kind.DELAY, ranks, (Amount(LAUNCH, 0, 1),))


def each_once(ranks: Ints) -> Ints:
    """In their order."""
    return ranks[np.sort(np.unique(ranks, return_index=True)[1])]


def _in_turn(n_ranks: int, title: str, steps: Sequence[Work]) -> StepTable:
    table = StepTable(n_ranks)
    for work in steps:
        work.write(table, title)
    return table


@dataclass(frozen=True, eq=False)
class Kernel:
    """Work on each rank of its run, which the program's roofline turns into a time.

    `flops` and `bytes` are numbers or expressions. `kind` says which of the roofline's rates applies.
    """

    title: str
    flops: Value
    bytes: Value
    kind: str = "matmul"

    def scaled(self, share: Value, title: str | None = None) -> Kernel:
        """A share of its work, which takes that share of its time."""
        flops, traffic = (0 if amount == 0 else amount * share for amount in (self.flops, self.bytes))
        return Kernel(title or self.title, flops, traffic, self.kind)


@dataclass(frozen=True, eq=False)
class Delay:
    """A time that is known, in seconds, for each rank of its run. It counts as computing."""

    title: str
    amount: Amount

    @property
    def key(self) -> Hashable:
        return self.title, self.amount

    def compact_schedule(self, n_ranks: int, ranks: Ints) -> CompactSchedule:
        return _in_turn(n_ranks, self.title, [Work(Kind.DELAY, ranks, (self.amount,))])


@dataclass(frozen=True, eq=False)
class Transfer:
    """A write or a read: the host link and a memory, one after the other."""

    title: str
    work: Sequence[Work]

    @cached_property
    def key(self) -> Hashable:
        return self.title, *(work.key for work in self.work)

    def among(self, ranks: Ints) -> Transfer:
        return replace(self, work=[work.among(ranks) for work in self.work])

    def compact_schedule(self, n_ranks: int) -> CompactSchedule:
        return _in_turn(n_ranks, self.title, self.work)


@dataclass(frozen=True, eq=False)
class Launch:
    """A kernel on tensors. Its loads and stores are steps, so that they share a memory with other work."""

    title: str
    arithmetic: Work
    traffic: Sequence[Work]

    @cached_property
    def key(self) -> Hashable:
        return self.title, self.arithmetic.key, *(work.key for work in self.traffic)

    def among(self, ranks: Ints) -> Launch:
        return Launch(self.title, self.arithmetic.among(ranks), [work.among(ranks) for work in self.traffic])

    def compact_schedule(self, n_ranks: int) -> CompactSchedule:
        table = _in_turn(n_ranks, self.title, [launching(self.arithmetic.ranks)])
        ranks = table.turns.interned(self.arithmetic.ranks)

        def mark(lane: int) -> range:
            return table.add(Kind.WAIT, ranks, lane, table.phase(self.title))

        launched = mark(0)
        self.arithmetic.write(table, self.title)
        if self.traffic:
            table.wait(mark(1), launched)
            for work in self.traffic:
                work.write(table, self.title, 1)
            moved = mark(1)
            table.wait(mark(0), moved)
        return table


@dataclass(frozen=True, eq=False)
class CollectiveOperation:
    """`quantity` names its size. It has no steps until an `algorithm` and a `transport` are chosen for it."""

    title: str
    call: Call
    algorithm: Algorithm | None
    quantity: str
    memory: str | None
    transport: Transport | None = None

    @property
    def key(self) -> Hashable:
        call = self.call
        how = call.tries_depths, call.protocol, self.algorithm
        return self.title, call.key, call.dtype, *how, self.quantity, self.memory

    @property
    def pairs(self) -> tuple[Ints, Ints]:
        """Pairs of ranks that, between them, cross every level that its messages can."""
        groups = self.call.groups.values()
        firsts = [members[:, 0].repeat(members.shape[1]) for members in groups]
        return np.concatenate(firsts), np.concatenate([members.ravel() for members in groups])

    @property
    def reduces(self) -> bool:
        return COLLECTIVES[self.call.requests[0].collective].reduces

    @cached_property
    def groups(self) -> list[Ints]:
        return [group for members in self.call.groups.values() for group in members]

    def compact_schedule(self, n_ranks: int) -> CompactSchedule:
        assert self.algorithm is not None
        frame = Frame(self.memory, quantity=self.quantity, prefix=f"{self.title}: ")
        return self.call.compact_schedule(self.algorithm, frame)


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

    @cached_property
    def key(self) -> Hashable:
        work = (part.key for part in (*self.before, self.sends, *self.after))
        return self.title, self.receivers.tobytes(), self.rounds.tobytes(), self.chunks, *work

    @property
    def pairs(self) -> tuple[Ints, Ints]:
        return self.sends.ranks, self.receivers

    def among(self, ranks: Ints) -> Reshard:
        """No message may pass between these ranks and others."""
        kept = np.isin(self.receivers, ranks)
        before, after = ([work.among(ranks) for work in some] for some in (self.before, self.after))
        sends, receivers, rounds = self.sends.take(kept), self.receivers[kept], self.rounds[kept]
        return replace(self, before=before, sends=sends, receivers=receivers, rounds=rounds, after=after)

    def compact_schedule(self, n_ranks: int) -> CompactSchedule:
        table = _in_turn(n_ranks, self.title, self.before)
        check_steps(2 * len(self.receivers) * self.chunks)
        if len(self.receivers):
            parts = tuple(amount._replace(count=amount.count / self.chunks) for amount in self.sends.amounts)
            amounts = np.broadcast_to(
                self.sends._replace(amounts=parts).amounts_in(table), len(self.receivers)
            )
            order, phase = np.argsort(self.rounds, kind="stable"), table.phase(self.title)
            for batch in np.split(order, np.flatnonzero(np.diff(self.rounds[order])) + 1):
                chosen = np.tile(batch, self.chunks)
                senders, receivers = self.sends.ranks[chosen], self.receivers[chosen]
                table.add(Kind.SEND, senders, 0, phase, amounts[chosen], receivers)
                table.add(Kind.RECEIVE, receivers, 0, phase, amounts[chosen], senders)
        for work in self.after:
            work.write(table, self.title)
        return table


@dataclass(frozen=True, eq=False)
class Send:
    """One message from each of `senders` to the rank at the same index of `receivers`. No rank is in both,
    but one may be in either several times.

    It takes two runs. Each starts with a launch. The senders load and send, and go on without waiting. The
    receivers wait for the message, and store it.
    """

    title: str
    senders: Ints
    receivers: Ints
    quantity: str
    memory: str | None
    transport: Transport | None = None

    @staticmethod
    def paired(senders: Ints, receivers: Ints) -> tuple[Ints, Ints]:
        """The ends of the fewest equal messages that take a sharded buffer from one group to another."""
        count = math.lcm(len(senders), len(receivers))
        return senders.repeat(count // len(senders)), receivers.repeat(count // len(receivers))

    @cached_property
    def key(self) -> Hashable:
        return self.title, self.senders.tobytes(), self.receivers.tobytes(), self.quantity, self.memory

    @property
    def pairs(self) -> tuple[Ints, Ints]:
        return self.senders, self.receivers

    def compact_schedule(self, n_ranks: int, receiving: bool) -> CompactSchedule:
        ranks, peers = self.pairs[:: -1 if receiving else 1]
        table, amount = (
            _in_turn(n_ranks, self.title, [launching(each_once(ranks))]),
            Amount(self.quantity, 1, 1),
        )
        access = Work(Kind.STORE if receiving else Kind.LOAD, ranks, (amount,), memory=self.memory)
        if self.memory and not receiving:
            access.write(table, self.title)
        kind = Kind.RECEIVE if receiving else Kind.SEND
        table.add(kind, ranks, 0, table.phase(self.title), table.amount(amount), peers)
        if self.memory and receiving:
            access.write(table, self.title)
        return table


class Run(NamedTuple):
    """One run of an operation, on one of the program's sets of ranks. Both are named by their index.

    Each rank waits for those of the earlier runs `after` that it is in.
    """

    operation: int
    after: tuple[int, ...]
    on: int = 0
    sent: int = -1  # For the receiving run of a `Send`: the earlier, sending one.
    stream: int = -1  # If it queues for one of its ranks' streams, as the tasks of a `TaskGraph` may.
    priority: int = 0  # Of the runs that are ready for a stream, the one with the least goes first.

    @property
    def plain(self) -> Run:
        """The same for all runs of one operation on one set, or of one end of a send."""
        return Run(self.operation, (), self.on, min(self.sent, 0))


def excerpt(runs: Sequence[Run], first: int, end: int | None = None) -> tuple[Run, ...]:
    """Some runs on their own."""
    return tuple(
        run._replace(after=tuple(k - first for k in run.after if k >= first), sent=max(run.sent - first, -1))
        for run in runs[first:end]
    )


@dataclass(frozen=True, eq=False)
class Repeat:
    """Runs of earlier operations, one or more `times` over. A rank starts a pass when it has ended the last.

    It runs on the ranks of its runs, whatever set its own run names. Within a pipeline `times` may be an
    expression, and may come to 0.
    """

    title: str
    runs: tuple[Run, ...]
    times: Value = 1

    @property
    def key(self) -> Hashable:
        return self.title, self.runs, self.times

    @cached_property
    def last_runs(self) -> list[int]:
        """Those that no other waits for."""
        return sorted(set(range(len(self.runs))).difference(*(run.after for run in self.runs)))


Communication = CollectiveOperation | Reshard | Send
