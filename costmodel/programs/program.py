"""A program: operations, the sets of ranks that they run on, and their order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from costmodel.programs.operations import (
    Communication,
    Delay,
    Kernel,
    Launch,
    Repeat,
    Run,
    Send,
    Transfer,
    Transport,
    each_once,
)
from costmodel.programs.pipeline import Pipeline
from costmodel.programs.task_graph import TaskGraph
from schedules.arrays import Ints
from schedules.errors import TooLarge
from schedules.network import Network
from schedules.steps.schedule import Amount

MAX_WRITTEN_RUNS = 2_000_000
Operation = Kernel | Delay | Transfer | Launch | Communication | Repeat | Pipeline | TaskGraph
Cells = frozenset[int]


@dataclass(frozen=True, eq=False)
class Program:
    """`sets` are arrays of the network's ranks, and the first has all that take part.

    A cell is the ranks that are in just the same sets. `late` delays the start of some ranks.

    A `Pipeline` or a `TaskGraph` is a program's only run, and is its `graph`. Such a program has no steps
    until it is unrolled, and the members from `key` on are for programs that have.
    """

    network: Network
    sets: Sequence[Ints]
    operations: Sequence[Operation]
    runs: tuple[Run, ...]
    late: Mapping[int, Amount] = field(default_factory=dict)

    @property
    def ranks(self) -> Ints:
        return self.sets[0]

    @classmethod
    def of_graph(
        cls,
        network: Network,
        sets: Sequence[Ints],
        operations: Sequence[Operation],
        graph: Pipeline | TaskGraph,
    ) -> Program:
        return cls(network, sets, [*operations, graph], (Run(len(operations), ()),))

    @property
    def graph(self) -> Pipeline | TaskGraph | None:
        last = self.operations[-1] if self.operations else None
        return last if isinstance(last, Pipeline | TaskGraph) else None

    @cached_property
    def key(self) -> Hashable:
        operations = tuple((key_of(op), self.via(op)) for op in self.operations)
        sets = tuple(ranks.tobytes() for ranks in self.sets)
        return "program", sets, operations, self.runs, tuple(self.late.items())

    @cached_property
    def has_streams(self) -> bool:
        """Whether the order of some runs is decided as they become ready."""
        return any(run.stream >= 0 for run in self.runs)

    @cached_property
    def transports(self) -> tuple[Transport | None, ...]:
        return tuple(dict.fromkeys(map(_transport, self.operations))) or (None,)

    def of_one(self, operation: Operation, on: int = 0) -> Program:
        """One operation, which is no block, on its own."""
        if isinstance(operation, Send):
            ends = [*map(each_once, operation.pairs)]
            sets = [np.concatenate(ends), *ends]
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

    def counts(self, runs: Iterable[Run]) -> dict[Run, int]:
        """How often each operation other than a block runs, by its plain run."""
        counts = Counter[Run]()
        for run in runs:
            if isinstance(block := self.operations[run.operation], Repeat):
                counts.update({inner: n * block.times for inner, n in self._counts_of(run.operation).items()})
            else:
                counts[run.plain] += 1
        return counts

    def written_out(self, runs: Sequence[Run], kept: Iterable[int] = ()) -> list[Run]:
        """The runs with every pass of every block in index, except for the blocks `kept`."""
        kept, written = set(kept), list[Run]()

        def write(
            runs: Sequence[Run], start: tuple[int, ...], firsts: Iterable[int]
        ) -> list[tuple[int, ...]]:
            ends: list[tuple[int, ...]] = []
            for index, run in enumerate(runs):
                after = tuple(end for k in run.after for end in ends[k]) + (start if index in firsts else ())
                block = self.operations[run.operation]
                if isinstance(block, Repeat) and run.operation not in kept:
                    first_runs, last_runs = self._edges(run.operation)
                    for left in range(block.times, 0, -1):
                        before, inner = len(written), write(block.runs, after, first_runs)
                        after = tuple(end for k in last_runs for end in inner[k])
                        _check_runs(before + left * (len(written) - before))
                    ends.append(after)
                else:
                    ends.append((len(written),))
                    written.append(run._replace(after=after, sent=ends[run.sent][0] if run.sent >= 0 else -1))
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
        cells: dict[int, Cells] = {}
        for index, block in enumerate(self.operations):
            if isinstance(block, Repeat):
                each = (cells.get(run.operation) or self._cells_of_sets[run.on] for run in block.runs)
                cells[index] = frozenset().union(*each)
        return cells

    @cached_property
    def _known(self) -> tuple[dict[int, dict[Run, int]], dict[int, tuple[set[int], list[int]]]]:
        return {}, {}

    def _counts_of(self, index: int) -> dict[Run, int]:
        block, known = self.operations[index], self._known[0]
        assert isinstance(block, Repeat)
        return known.get(index) or known.setdefault(index, self.counts(block.runs))

    def _edges(self, index: int) -> tuple[set[int], list[int]]:
        """The runs of a block that are first on some rank, and those that are last on some."""
        block, known = self.operations[index], self._known[1]
        assert isinstance(block, Repeat)
        if index not in known:
            cells = [self.cells(run) for run in block.runs]
            waiting, followed = list(cells), list(cells)
            for index, run in enumerate(block.runs):
                for earlier in run.after:
                    waiting[index] -= cells[earlier]
                    followed[earlier] -= cells[index]
            known[index] = (
                {k for k, left in enumerate(waiting) if left},
                [k for k, c in enumerate(followed) if c],
            )
        return known[index]


def levels_crossed(network: Network, operation: Operation) -> list[int]:
    """By its messages."""
    if not isinstance(operation, Communication):
        return []
    (src, dst), position = operation.pairs, network.position
    return [k for k in range(len(network.names)) if (position(src, k) != position(dst, k)).any()]


def key_of(operation: Operation) -> Hashable:
    """Equal for operations that have the same steps."""
    return operation if isinstance(operation, Kernel | Pipeline | TaskGraph) else operation.key


def _transport(operation: Operation) -> Transport | None:
    return operation.transport if isinstance(operation, Communication) else None


def _check_runs(runs: int) -> None:
    if runs > MAX_WRITTEN_RUNS:
        raise TooLarge(
            f"with its repeats written out it has more than {MAX_WRITTEN_RUNS:,} steps, which is the limit."
        )
