"""A program's operations and their dependencies as one schedule.

A track is a run of lanes and channel numbers, which operations that follow one another take in turn. So a
link serves several channels only if two operations may really use it at once, or use it for other pairs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from costmodel.programs.operations import CollectiveOperation, Delay, Kernel, Launch, Repeat, Run, Send, Work
from costmodel.programs.pipeline import Pipeline
from costmodel.programs.program import Operation, Program, levels_crossed
from costmodel.programs.task_graph import TaskGraph
from schedules.arrays import Ints
from schedules.steps.compact import FLAT, CompactSchedule, Extent
from schedules.steps.schedule import Claim, Kind, Schedule
from schedules.steps.table import StepTable, check_lanes, check_steps


@dataclass(frozen=True, eq=False)
class Sequenced:
    """The `CompactSchedule` of a program."""

    program: Program

    @cached_property
    def width(self) -> int:
        return int(self._lanes[-1]) + len(set(self._channels.values()))

    @property
    def repetition(self) -> float:
        """Its steps, over those that it would have if each operation ran once."""
        return self.count() / max(1, self._count(FLAT, dict.fromkeys(self._counts, 1)))

    @property
    def reach(self) -> int:
        return 1 + int(self.program.ranks.max())

    def is_invariant_under(self, move: Ints) -> bool:
        if self.program.has_streams:
            return False
        late, cells = self.program.late, self.program.cell_of
        if (cells[move] != cells).any() or any(late.get(int(move[rank])) != d for rank, d in late.items()):
            return False
        return all(schedule.is_invariant_under(move) for schedule in self._schedules.values())

    def crosses(self, position: Ints) -> bool:
        return any(schedule.crosses(position) for schedule in self._schedules.values())

    def count(self, extent: Extent = FLAT) -> int:
        return self._count(extent, self._counts)

    def expand(self, extent: Extent = FLAT) -> Schedule:
        check_steps(self.count(extent))
        check_lanes(self.width)
        program, sets, runs, tracks = self.program, self._kept(extent), self._runs, self._tracks
        table, lanes = StepTable(program.network.n_ranks), self._lanes.tolist()
        blocks = {run: schedule.expand(extent) for run, schedule in self._schedules.items()}
        shared: dict[tuple[int, int], tuple[Ints, ...]] = {}

        def mark(on: int, track: int, phase: str) -> int:
            return table.add(Kind.WAIT, sets[on], lanes[track], table.phase(phase)).start

        for rank, delay in program.late.items():
            if rank in sets[0]:
                Work(Kind.DELAY, np.array([rank]), (delay,)).write(table, "late start")
        start, ends = (mark(0, 0, "start"), 0), list[tuple[int, int]]()
        claims: list[tuple[int, Claim]] = []  # With their priorities.
        for index, (run, track) in enumerate(zip(runs, tracks, strict=True)):
            operation = program.operations[run.operation]
            awaited = [ends[k] for k in run.after if tracks[k] != track]
            if all(runs[k].on not in (0, run.on) for k in run.after):
                awaited.append(start)
            first = mark(run.on, track, operation.title) if awaited or run.stream >= 0 else 0
            for row, on in awaited:
                if (run.on, on) not in shared:
                    shared[run.on, on] = np.intersect1d(sets[run.on], sets[on], return_indices=True)[1:]
                table.wait(first + shared[run.on, on][0], row + shared[run.on, on][1])
            channel = lanes[-1] + self._channels[index] if index in self._channels else lanes[track]
            table.copy(blocks[run.plain], lanes[track], channel, program.via(operation))
            ends.append((mark(run.on, track, operation.title), run.on))
            if run.stream >= 0:
                for members in _starting_together(operation, sets[run.on]):
                    claims.append((run.priority, Claim(run.stream, first + members, ends[-1][0] + members)))
        claims.sort(key=lambda entry: entry[0])
        return table.expand(claims=tuple(claim for _, claim in claims))

    def _count(self, extent: Extent, counts: dict[Run, int]) -> int:
        marks = [2 * len(ranks) for ranks in self._kept(extent)]
        return sum(n * (self._schedules[run].count(extent) + marks[run.on]) for run, n in counts.items())

    def _kept(self, extent: Extent) -> list[Ints]:
        sets = self.program.sets
        return list(sets) if extent.ranks is None else [ranks[np.isin(ranks, extent.ranks)] for ranks in sets]

    @cached_property
    def _counts(self) -> dict[Run, int]:
        return self.program.counts(self.program.runs)

    @cached_property
    def _runs(self) -> list[Run]:
        return self.program.written_out(self.program.runs)

    @cached_property
    def _schedules(self) -> dict[Run, CompactSchedule]:
        n_ranks, schedules = self.program.network.n_ranks, {}
        for run in self._counts:
            operation = self.program.operations[run.operation]
            assert not isinstance(operation, Repeat | Kernel | Pipeline | TaskGraph)
            if isinstance(operation, Delay):
                schedules[run] = operation.compact_schedule(n_ranks, self.program.sets[run.on])
            elif isinstance(operation, Send):
                schedules[run] = operation.compact_schedule(n_ranks, run.sent >= 0)
            else:
                schedules[run] = operation.compact_schedule(n_ranks)
        return schedules

    @cached_property
    def _lanes(self) -> Ints:
        """The first lane of each track, and then the number of lanes."""
        widths = np.ones(max(self._tracks, default=0) + 1, np.int64)
        needed = {run: schedule.width for run, schedule in self._schedules.items()}
        for run, track in zip(self._runs, self._tracks, strict=True):
            widths[track] = max(widths[track], needed[run.plain])
        return np.concatenate(([0], np.cumsum(widths)))

    @cached_property
    def _tracks(self) -> list[int]:
        """Each run takes the first track of its pool whose last runs it comes after, or else a new one."""
        pools, tracks, pool_of_track = self._pools(), list[int](), list[Hashable]()
        last: dict[tuple[int, int], int] = {}  # By track and cell: the latest run there.
        follows: list[dict[tuple[int, int], int]] = []  # For each run: the latest there that precedes it.
        of_pool, used = defaultdict[Hashable, set[int]](set), defaultdict[Hashable, set[int]](set)
        for index, run in enumerate(self._runs):
            pool, cells, known = pools[run.operation], self.program.cells(run), dict[tuple[int, int], int]()
            for earlier in run.after:
                for key, latest in follows[earlier].items():
                    if key[1] in cells and latest > known.get(key, -1):
                        known[key] = latest
            # On any one of its cells, a free track either has a run that this one follows, or has none.
            candidates = {track for track, _ in known if pool_of_track[track] == pool}
            if len(taken := used[pool, min(cells)]) < len(of_pool[pool]):
                candidates |= of_pool[pool] - taken
            free = (
                t for t in sorted(candidates) if all(known.get((t, c)) == last.get((t, c)) for c in cells)
            )
            if (track := next(free, len(pool_of_track))) == len(pool_of_track):
                check_lanes(track + 1)
                pool_of_track.append(pool)
                of_pool[pool].add(track)
            for cell in cells:
                last[track, cell] = known[track, cell] = index
                used[pool, cell].add(track)
            tracks.append(track)
            follows.append(known)
        return tracks

    @cached_property
    def _channels(self) -> dict[int, int]:
        """For both runs of each send, its number. A channel joins two lanes, and keeps its order."""
        numbers: dict[int, int] = {}
        chains: dict[tuple[int, int], list[tuple[int, int, int]]] = {}  # Two tracks and the latest send.
        for index, run in enumerate(self._runs):
            if run.sent >= 0:
                ends = self._tracks[run.sent], self._tracks[index]
                of_pair = chains.setdefault((self._runs[run.sent].on, run.on), [])
                k = next(
                    (k for k, chain in enumerate(of_pair) if chain[:2] == ends and chain[2] < run.sent),
                    len(of_pair),
                )
                of_pair[k : k + 1] = [(*ends, run.sent)]
                numbers[index] = numbers[run.sent] = k
        # Two pairs of sets may have a pair of ranks in common, unless no two of them overlap.
        if any(len(self.program.cells(self._runs[index])) > 1 for index in numbers):
            firsts = dict(zip(chains, np.cumsum([0, *map(len, chains.values())]).tolist(), strict=False))
            for index, run in (
                (index, self._runs[index]) for index in numbers if self._runs[index].sent >= 0
            ):
                numbers[index] = numbers[run.sent] = numbers[index] + firsts[self._runs[run.sent].on, run.on]
        return numbers

    def _pools(self) -> list[Hashable]:
        """Operations that could meet on a link, or both reduce, are in one pool. So are launches."""
        crossed = [
            set(levels_crossed(self.program.network, operation)) for operation in self.program.operations
        ]
        for operation, levels in zip(self.program.operations, crossed, strict=True):
            if isinstance(operation, CollectiveOperation) and operation.reduces:
                levels.add(-1)
        joined = {level: level for level in range(-1, len(self.program.network.names))}
        for levels in crossed:
            merged = {joined[level] for level in levels}
            joined = {level: min(merged) if pool in merged else pool for level, pool in joined.items()}
        return [
            joined[min(levels)] if levels else "launch" if isinstance(operation, Launch | Delay) else "local"
            for operation, levels in zip(self.program.operations, crossed, strict=True)
        ]


def _starting_together(operation: Operation, ranks: Ints) -> list[Ints]:
    """Indices into the `ranks` of a run: each group of a collective, and otherwise each rank on its own."""
    if isinstance(operation, CollectiveOperation):
        return [np.flatnonzero(np.isin(ranks, group)) for group in operation.groups]
    return list(np.arange(len(ranks))[:, None])
