"""A program: operations, the sets of ranks that they run on, and their order."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from costmodel.programs.job import Transport
from costmodel.programs.operations import Handover, Operation, Repeat, Run, Sending
from schedules.arrays import Ints
from schedules.errors import TooLarge
from schedules.network import Network
from schedules.steps.schedule import Amount

MAX_WRITTEN_RUNS = 2_000_000
Cells = frozenset[int]


@dataclass(frozen=True, eq=False)
class Program:
    """`sets` are arrays of the network's ranks, and the first has all that take part.

    A cell is the ranks that are in just the same sets. `late` delays the start of some ranks. Unless it
    `joins`, the model never compiles operations together, so that each has a time of its own.
    """

    network: Network
    sets: Sequence[Ints]
    operations: Sequence[Operation]
    runs: tuple[Run, ...]
    late: Mapping[int, Amount] = field(default_factory=dict)
    joins: bool = True

    @property
    def ranks(self) -> Ints:
        return self.sets[0]

    @cached_property
    def key(self) -> Hashable:
        operations = tuple((op.key, self.via(op)) for op in self.operations)
        sets = tuple(ranks.tobytes() for ranks in self.sets)
        return "program", sets, operations, self.runs, tuple(self.late.items()), self.joins

    @cached_property
    def transports(self) -> tuple[Transport | None, ...]:
        return tuple(dict.fromkeys(map(_transport, self.operations))) or (None,)

    def of_one(self, operation: Operation, on: int = 0) -> Program:
        """One operation, which is no block, on its own."""
        if isinstance(operation, Handover):
            sets = [np.concatenate(operation.pairs), *operation.pairs]
            return Program(self.network, sets, [operation], (Run(0, (), 1), Run(0, (), 2, 0)))
        return Program(self.network, [self.sets[on]], [operation], (Run(0, ()),))

    def via(self, operation: Operation) -> int:
        return self.transports.index(_transport(operation))

    @cached_property
    def cell_of(self) -> Ints:
        """For each rank of the network, its cell, or -1."""
        cells = np.full(self.network.n_ranks, -1)
        cells[self.ranks] = 0
        for ranks in self.sets[1:]:
            cells[ranks] += cells.max() + 1
            cells[self.ranks] = np.unique(cells[self.ranks], return_inverse=True)[1]
        return cells

    def cells(self, run: Run) -> Cells:
        return self._cells_of_blocks.get(run.operation) or self._cells_of_sets[run.on]

    def n_ranks(self, cells: Cells) -> int:
        return int(self._cell_sizes[list(cells)].sum())

    def levels(self, operation: Operation) -> set[int]:
        """Those that its messages cross."""
        if not isinstance(operation, Sending):
            return set()
        (src, dst), position = operation.pairs, self.network.position
        return {k for k in range(len(self.network.names)) if (position(src, k) != position(dst, k)).any()}

    def counts(self, runs: Iterable[Run]) -> dict[Run, int]:
        """How often each operation other than a block runs, by its plain run."""
        found: dict[Run, int] = {}
        for run in runs:
            if isinstance(block := self.operations[run.operation], Repeat):
                for inner, count in self._counts_of(run.operation).items():
                    found[inner] = found.get(inner, 0) + count * block.times
            else:
                found[run.plain] = found.get(run.plain, 0) + 1
        return found

    def written_out(self, runs: Sequence[Run], kept: Iterable[int] = ()) -> list[Run]:
        """The runs with every pass of every block in place, except for the blocks `kept`."""
        kept, written = set(kept), list[Run]()

        def write(
            runs: Sequence[Run], start: tuple[int, ...], firsts: Iterable[int]
        ) -> list[tuple[int, ...]]:
            ends: list[tuple[int, ...]] = []
            for index, (operation, awaited, on, sent) in enumerate(runs):
                after = tuple(end for k in awaited for end in ends[k]) + (start if index in firsts else ())
                block = self.operations[operation]
                if isinstance(block, Repeat) and operation not in kept:
                    own_firsts, lasts = self._edges(operation)
                    for left in range(block.times, 0, -1):
                        before, inner = len(written), write(block.runs, after, own_firsts)
                        after = tuple(end for k in lasts for end in inner[k])
                        _check_runs(before + left * (len(written) - before))
                    ends.append(after)
                else:
                    ends.append((len(written),))
                    written.append(Run(operation, after, on, ends[sent][0] if sent >= 0 else -1))
            return ends

        write(runs, (), ())
        return written

    @cached_property
    def _cell_sizes(self) -> Ints:
        return np.bincount(self.cell_of[self.ranks])

    @cached_property
    def _cells_of_sets(self) -> list[Cells]:
        return [frozenset(np.flatnonzero(np.bincount(self.cell_of[ranks])).tolist()) for ranks in self.sets]

    @cached_property
    def _cells_of_blocks(self) -> dict[int, Cells]:
        found: dict[int, Cells] = {}
        for place, block in enumerate(self.operations):
            if isinstance(block, Repeat):
                each = (found.get(run.operation) or self._cells_of_sets[run.on] for run in block.runs)
                found[place] = frozenset().union(*each)
        return found

    @cached_property
    def _known(self) -> tuple[dict[int, dict[Run, int]], dict[int, tuple[set[int], list[int]]]]:
        return {}, {}

    def _counts_of(self, place: int) -> dict[Run, int]:
        block, known = self.operations[place], self._known[0]
        assert isinstance(block, Repeat)
        return known.get(place) or known.setdefault(place, self.counts(block.runs))

    def _edges(self, place: int) -> tuple[set[int], list[int]]:
        """The runs of a block that are first on some rank, and those that are last on some."""
        block, known = self.operations[place], self._known[1]
        assert isinstance(block, Repeat)
        if place not in known:
            cells = [self.cells(run) for run in block.runs]
            waiting, followed = list(cells), list(cells)
            for index, run in enumerate(block.runs):
                for earlier in run.after:
                    waiting[index] -= cells[earlier]
                    followed[earlier] -= cells[index]
            known[place] = (
                {k for k, left in enumerate(waiting) if left},
                [k for k, c in enumerate(followed) if c],
            )
        return known[place]


def _transport(operation: Operation) -> Transport | None:
    return operation.transport if isinstance(operation, Sending) else None


def _check_runs(runs: int) -> None:
    if runs > MAX_WRITTEN_RUNS:
        raise TooLarge(
            f"with its repeats written out it has more than {MAX_WRITTEN_RUNS:,} steps, which is the limit."
        )
