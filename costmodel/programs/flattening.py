"""A program's operations and their dependencies as one schedule.

A track is a run of lanes and channel numbers, which operations that follow one another take in turn. So a
link serves several channels only if two operations may really use it at once, or use it for other pairs.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from costmodel.programs.operations import Handover, Launch, Pause, Repeat, Run, Work
from costmodel.programs.program import Program
from schedules.arrays import Ints
from schedules.collectives import COLLECTIVES
from schedules.steps.compact import FLAT, CompactSchedule, Extent
from schedules.steps.schedule import Kind, Schedule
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
        late, cells = self.program.late, self.program.cell_of
        if (cells[move] != cells).any() or any(late.get(int(move[rank])) != d for rank, d in late.items()):
            return False
        return all(outline.is_invariant_under(move) for outline in self._outlines.values())

    def count(self, extent: Extent = FLAT) -> int:
        return self._count(extent, self._counts)

    def expand(self, extent: Extent = FLAT) -> Schedule:
        check_steps(self.count(extent))
        check_lanes(self.width)
        program, sets, runs, tracks = self.program, self._kept(extent), self._runs, self._tracks
        table, lanes = StepTable(program.network.n_ranks), self._lanes.tolist()
        blocks = {run: outline.expand(extent) for run, outline in self._outlines.items()}
        shared: dict[tuple[int, int], tuple[Ints, ...]] = {}

        def mark(on: int, track: int, phase: str) -> int:
            return table.add(Kind.WAIT, sets[on], lanes[track], table.phase(phase)).start

        for rank, delay in program.late.items():
            if rank in sets[0]:
                Work(Kind.DELAY, np.array([rank]), (delay,)).write(table, "late start")
        start, ends = (mark(0, 0, "start"), 0), list[tuple[int, int]]()
        for index, (run, track) in enumerate(zip(runs, tracks, strict=True)):
            operation = program.operations[run.operation]
            awaited = [ends[k] for k in run.after if tracks[k] != track]
            if all(runs[k].on not in (0, run.on) for k in run.after):
                awaited.append(start)
            first = mark(run.on, track, operation.title) if awaited else 0
            for row, on in awaited:
                if (run.on, on) not in shared:
                    shared[run.on, on] = np.intersect1d(sets[run.on], sets[on], return_indices=True)[1:]
                table.wait(first + shared[run.on, on][0], row + shared[run.on, on][1])
            channel = lanes[-1] + self._channels[index] if index in self._channels else lanes[track]
            table.copy(blocks[run.plain], lanes[track], channel, program.via(operation))
            ends.append((mark(run.on, track, operation.title), run.on))
        return table.expand()

    def _count(self, extent: Extent, counts: dict[Run, int]) -> int:
        marks = [2 * len(ranks) for ranks in self._kept(extent)]
        return sum(n * (self._outlines[run].count(extent) + marks[run.on]) for run, n in counts.items())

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
    def _outlines(self) -> dict[Run, CompactSchedule]:
        n_ranks, found = self.program.network.n_ranks, {}
        for run in self._counts:
            operation = self.program.operations[run.operation]
            assert not isinstance(operation, Repeat)
            if isinstance(operation, Pause):
                found[run] = operation.outline(n_ranks, self.program.sets[run.on])
            elif isinstance(operation, Handover):
                found[run] = operation.outline(n_ranks, run.sent >= 0)
            else:
                found[run] = operation.outline(n_ranks)
        return found

    @cached_property
    def _lanes(self) -> Ints:
        """The first lane of each track, and then the number of lanes."""
        widths = np.ones(max(self._tracks, default=0) + 1, np.int64)
        needed = {run: outline.width for run, outline in self._outlines.items()}
        for run, track in zip(self._runs, self._tracks, strict=True):
            widths[track] = max(widths[track], needed[run.plain])
        return np.concatenate(([0], np.cumsum(widths)))

    @cached_property
    def _tracks(self) -> list[int]:
        """Each run takes the first track of its pool whose last runs it comes after, or else a new one."""
        pools, of_pool, tracks = self._pools(), dict[Hashable, list[int]](), list[int]()
        n_tracks, last = 0, dict[tuple[int, int], int]()  # By track and cell.
        follows: list[dict[tuple[int, int], int]] = []  # For each run: the latest there that precedes it.
        for index, run in enumerate(self._runs):
            cells, known = self.program.cells(run), dict[tuple[int, int], int]()
            for earlier in run.after:
                for place, latest in follows[earlier].items():
                    if place[1] in cells and latest > known.get(place, -1):
                        known[place] = latest
            own = of_pool.setdefault(pools[run.operation], [])
            free = (t for t in own if all(known.get((t, cell)) == last.get((t, cell)) for cell in cells))
            if (track := next(free, n_tracks)) == n_tracks:
                check_lanes(n_tracks := n_tracks + 1)
                own.append(track)
            for cell in cells:
                last[track, cell] = known[track, cell] = index
            tracks.append(track)
            follows.append(known)
        return tracks

    @cached_property
    def _channels(self) -> dict[int, int]:
        """For both runs of each handover, its number. A channel joins two lanes, and keeps its order."""
        found: dict[int, int] = {}
        chains: dict[tuple[int, int], list[tuple[int, int, int]]] = {}  # Two tracks and the latest send.
        for index, run in enumerate(self._runs):
            if run.sent >= 0:
                ends = self._tracks[run.sent], self._tracks[index]
                own = chains.setdefault((self._runs[run.sent].on, run.on), [])
                k = next(
                    (k for k, chain in enumerate(own) if chain[:2] == ends and chain[2] < run.sent), len(own)
                )
                own[k : k + 1] = [(*ends, run.sent)]
                found[index] = found[run.sent] = k
        # Two pairs of sets may have a pair of ranks in common, unless no two of them overlap.
        if any(len(self.program.cells(self._runs[index])) > 1 for index in found):
            firsts = dict(zip(chains, np.cumsum([0, *map(len, chains.values())]).tolist(), strict=False))
            for index, run in ((index, self._runs[index]) for index in found if self._runs[index].sent >= 0):
                found[index] = found[run.sent] = found[index] + firsts[self._runs[run.sent].on, run.on]
        return found

    def _pools(self) -> list[Hashable]:
        """Operations that could meet on a link, or both reduce, are in one pool. So are launches."""
        crossed = [self.program.levels(operation) for operation in self.program.operations]
        for operation, levels in zip(self.program.operations, crossed, strict=True):
            if (call := getattr(operation, "call", None)) and COLLECTIVES[
                call.requests[0].collective
            ].reduces:
                levels.add(-1)
        joined = {level: level for level in range(-1, len(self.program.network.names))}
        for levels in crossed:
            merged = {joined[level] for level in levels}
            joined = {level: min(merged) if pool in merged else pool for level, pool in joined.items()}
        return [
            joined[min(levels)] if levels else "launch" if isinstance(operation, Launch | Pause) else "local"
            for operation, levels in zip(self.program.operations, crossed, strict=True)
        ]
