"""Operations and their dependencies as one schedule.

A track is a run of lanes and channel numbers, which operations that follow one another take in turn. So a
link serves several channels, and the program is contended, only if two operations may really use it at once.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from costmodel.jobs.job import Transport
from costmodel.programs.operations import CollectiveOperation, Launch, Operation, Reshard, Work
from schedules.arrays import Ints
from schedules.errors import TooLarge
from schedules.network import Network
from schedules.steps.schedule import Amount, Kind, Schedule
from schedules.steps.table import StepTable, check_lanes, check_steps

_MAX_PHASES = 2**15 - 1


class Run(NamedTuple):
    """One run of an operation, by its place, and the earlier runs that it waits for on each rank."""

    operation: int
    after: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """`ranks` are those of the network that take part. `late` delays the start of some of them."""

    network: Network
    ranks: Ints
    operations: Sequence[Operation]
    runs: tuple[Run, ...]
    late: Mapping[int, Amount] = field(default_factory=dict)

    @property
    def key(self) -> Hashable:
        operations = tuple((operation.key, self._via(operation)) for operation in self.operations)
        return "program", self.ranks.tobytes(), operations, self.runs, tuple(self.late.items())

    @cached_property
    def transports(self) -> tuple[Transport | None, ...]:
        return tuple(dict.fromkeys(map(_transport, self.operations))) or (None,)

    def schedule(self) -> Schedule:
        ranks, table = self.ranks, StepTable(self.network.n_ranks)
        blocks = [self._block(operation) for operation in self.operations]
        check_steps(sum(len(blocks[run.operation]) + 2 * len(ranks) for run in self.runs))
        tracks = self._tracks()
        widths = np.ones(max(tracks, default=0) + 1, np.int64)
        needed = [max(block.n_lanes, int(block.channel.max(initial=0)) + 1) for block in blocks]
        for run, track in zip(self.runs, tracks, strict=True):
            widths[track] = max(widths[track], needed[run.operation])
        check_lanes(int(widths.sum()))
        lanes = (np.cumsum(widths) - widths).tolist()

        def mark(track: int, phase: str) -> range:
            return table.add(Kind.WAIT, ranks, lanes[track], table.phase(phase))

        for rank, delay in self.late.items():
            if rank in ranks:
                Work(Kind.DELAY, np.array([rank]), (delay,)).write(table, "late start")
        start, ends = mark(0, "start"), list[range]()
        for run, track in zip(self.runs, tracks, strict=True):
            title = self.operations[run.operation].title
            awaited = [ends[k] for k in run.after if tracks[k] != track] if run.after else [start]
            if awaited:
                first = mark(track, title)
                for rows in awaited:
                    table.wait(first, rows)
            _copy(blocks[run.operation], table, lanes[track])
            ends.append(mark(track, title))
        return table.finish()

    def _block(self, operation: Operation) -> Schedule:
        table = StepTable(self.network.n_ranks)
        operation.write(table)
        block = table.finish()
        return replace(block, amounts=tuple(a._replace(via=self._via(operation)) for a in block.amounts))

    def _via(self, operation: Operation) -> int:
        return self.transports.index(_transport(operation))

    def _tracks(self) -> list[int]:
        """Each run takes the first track of its pool whose last run it comes after, or else a new one."""
        pools = self._pools()
        of_pool: dict[Hashable, list[int]] = {}
        tracks: list[int] = []
        last: list[int] = []
        follows: list[dict[int, int]] = []  # For each run and track, the latest run there that precedes it.
        for index, run in enumerate(self.runs):
            known: dict[int, int] = {}
            for earlier in run.after:
                for track, latest in follows[earlier].items():
                    known[track] = max(known.get(track, -1), latest)
            own = of_pool.setdefault(pools[run.operation], [])
            track = next((track for track in own if known.get(track) == last[track]), len(last))
            if track == len(last):
                check_lanes(track + 1)
                own.append(track)
                last.append(index)
            last[track] = known[track] = index
            tracks.append(track)
            follows.append(known)
        return tracks

    def _pools(self) -> list[Hashable]:
        """Operations that could meet on a link are in one pool, and so are launches, and host transfers."""
        crossed = [
            self._levels(op) if isinstance(op, CollectiveOperation | Reshard) else set()
            for op in self.operations
        ]
        joined = {level: level for level in range(len(self.network.names))}
        for levels in crossed:
            merged = {joined[level] for level in levels}
            joined = {level: min(merged) if pool in merged else pool for level, pool in joined.items()}
        return [
            joined[min(levels)] if levels else "launch" if isinstance(operation, Launch) else "local"
            for operation, levels in zip(self.operations, crossed, strict=True)
        ]

    def _levels(self, operation: CollectiveOperation | Reshard) -> set[int]:
        (src, dst), position = operation.pairs, self.network.position
        return {k for k in range(len(self.network.names)) if (position(src, k) != position(dst, k)).any()}


def _transport(operation: Operation) -> Transport | None:
    return operation.transport if isinstance(operation, CollectiveOperation | Reshard) else None


def _copy(block: Schedule, table: StepTable, lane: int) -> None:
    if not len(block):
        return
    amounts = np.array([table.amount(amount) for amount in block.amounts], np.int32)
    phases = np.array([table.phase(phase) for phase in block.phases])
    if phases.max() > _MAX_PHASES:
        raise TooLarge(f"the program has more than {_MAX_PHASES:,} named phases. Write it with repeat.")
    # An in-network step is named after a row of its own, so its name moves with it.
    peer = np.where(block.peer < 0, block.peer - table.n_steps, block.peer)
    if block.memories:
        accesses = (block.kind == Kind.LOAD) | (block.kind == Kind.STORE)
        peer[accesses] = np.array([table.memory(name) for name in block.memories])[peer[accesses]]
    rows = table.add(
        block.kind,
        block.rank,
        block.lane + lane,
        phases.astype(np.int16)[block.phase],
        amounts[block.amount],
        peer,
        block.channel + lane,
    )
    table.wait(*(block.waits + rows.start).T)
