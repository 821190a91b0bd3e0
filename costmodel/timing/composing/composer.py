"""Cutting a program into parts, and putting their times together.

The time of an operation on its own holds within a program if all its ranks start it together, and nothing
overlaps it on a link or a memory. So times are added, and multiplied for a repeat, until ranks leave an
operation at different times or two operations meet. Those are compiled together.

Where that would be too large, each operation waits for its last rank and has its links to itself, except that
no link carries more than it can. The error estimate then covers the difference.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from costmodel.programs.flattening import Sequenced
from costmodel.programs.operations import Communication, Delay, Repeat, Run, Send, excerpt
from costmodel.programs.program import Cells, Program
from costmodel.timing.compiler.paths import Paths, drop_covered, formula_of, stages_of
from costmodel.timing.compiler.sampling import reach_of, sampled_paths
from costmodel.timing.composing.account import Account
from costmodel.timing.composing.composition import Composition
from costmodel.timing.composing.order import overlaps, series
from costmodel.timing.composing.parts import Parts
from costmodel.timing.composing.sums import Cost, OperationGraph, cost_of, vectors_of
from schedules.errors import TooLarge

JOINT_STEPS = 200_000  # That are compiled together, unless that is little more than the operations alone.
_LITTLE_REPETITION = 3
_JOINT_RUNS = 1000  # The same limit, on the runs written out.
# Of a long repeat, so many passes are compiled together, and half as many. The rest follow the trend.
_PASSES = (8, 2)
_OF_A_TREND, _OF_SKEW = 0.004, 0.5  # The shares of those times that may be wrong.
_MOST_PARTS_IN_A_FORMULA = 64


class _Timed(NamedTuple):
    cost: Cost
    account: Account


_Piece = _Timed | Sequence[Run]


class Composer:
    """With `trends`, a method may settle for following the trend of a long repeat."""

    def __init__(self, program: Program, parts: Parts) -> None:
        self._program, self._parts = program, parts
        self._timed, self._uses = cache(self._time), cache(self._used_by)
        self._joins_cells = cache(self._crosses_cells)

    def compose(self) -> Composition:
        program, parts, graph = self._program, self._parts, OperationGraph()
        is_one_cell = len(program.sets) == 1 and not program.late
        whole = self._joint(program) if not is_one_cell else None
        end, account = self._follow(graph, [whole] if whole else self._pieces(program.runs, True), True)
        totals = account.totals
        if (
            account.is_exact
            and list(totals.values()) == [1]
            and (only := parts.components[min(totals)]).source
        ):
            return Composition([only], [1], only.slots)

        floors, errors = account.allowances(parts)
        timed, width = graph.ending(end, len(parts.components)), len(parts.components)
        starts, base, vectors = (width <= _MOST_PARTS_IN_A_FORMULA and formula_of(timed)) or stages_of(timed)
        rows = drop_covered(vectors_of(floors, width))
        starts[-1], vectors = starts[-1] + len(rows), np.concatenate((vectors, rows))
        used = sorted(
            {*np.flatnonzero(vectors.any(axis=0)).tolist(), *totals, *(k for d in errors for k, _ in d)}
        )
        return Composition(
            [parts.components[k] for k in used],
            [totals[k] for k in used],
            parts.slots(used),
            Paths(starts, np.append(base, np.full(len(rows), -1)), vectors[:, used]),
            [[(used.index(k), times) for k, times in error] for error in errors],
        )

    def _pieces(self, runs: Sequence[Run], is_last: bool) -> list[_Piece]:
        """Pieces that follow one another, each compiled together or else left as runs."""
        program, pieces, may_join_the_rest = self._program, list[_Piece](), is_last
        if program.late or len(set(map(program.cells, runs))) > 1:
            return [runs]
        for first, end in series(runs):
            piece, is_end = excerpt(runs, first, end), is_last and end == len(runs)
            accounts = [self._timed(run.plain, False).account for run in piece]
            followed = {k for run in piece for k in run.after} if is_end else range(len(piece))
            composes = all(a.is_exact for a in accounts) and all(accounts[k].is_even for k in followed)
            if composes and not (len(piece) > 1 and any(overlaps(piece, program.cells, self._uses))):
                pieces.append(piece)
                continue
            joint = self._joint(replace(program, runs=piece)) if len(piece) > 1 or is_end else None
            if may_join_the_rest and not is_end and not (joint and joint.account.is_even):
                if rest := self._joint(replace(program, runs=excerpt(runs, first))):
                    return [*pieces, rest]
                may_join_the_rest = False
            pieces.append(joint or piece)
        return pieces

    def _follow(self, graph: OperationGraph, pieces: Sequence[_Piece], trends: bool) -> tuple[int, Account]:
        """The node at which some pieces have ended."""
        now, whole = 0, Account()
        for piece in pieces:
            if isinstance(piece, _Timed):
                now, account = graph.plus(now, piece.cost), piece.account
            else:
                now, account = self._walk(graph, piece, now, trends)
            whole.add(account)
            whole.is_exact, whole.is_even = whole.is_exact and whole.is_even, account.is_even
        return now, whole

    def _walk(
        self, graph: OperationGraph, runs: Sequence[Run], start: int, trends: bool
    ) -> tuple[int, Account]:
        """Each cell has a node of its own for the end of each run."""
        program, parts = self._program, self._parts
        blocks = (k for k, operation in enumerate(program.operations) if isinstance(operation, Repeat))
        starts = self._late(graph) if runs is program.runs else {}
        runs = program.written_out(runs, [k for k in blocks if not self._joins_cells(k)])
        whole = Account(is_exact=len(set(map(program.cells, runs))) < 2 and not starts)
        ends, sent, arrived, uneven = list[dict[int, int]](), dict[int, int](), dict[int, int](), set[int]()
        for index, run in enumerate(runs):
            cells, (cost, account) = program.cells(run), self._timed(run.plain, trends)
            ready = {
                c: graph.later([starts.get(c, start), *(ends[k].get(c, 0) for k in run.after)]) for c in cells
            }
            is_send = isinstance(program.operations[run.operation], Send)
            if len(cells) > 1 and not is_send and self._joins_cells(run.operation):
                ready = dict.fromkeys(cells, graph.later(ready.values()))
            ends.append({cell: graph.plus(node, cost) for cell, node in ready.items()})
            if run.sent >= 0:
                part, before = parts.operation(run), arrived.get(run.operation)
                holds = tuple(
                    ((parts.load(part, owner), 1.0),) for owner in parts.components[part].compiled.owners
                )
                queued = 0 if before is None else graph.plus(before, holds)
                arrived[run.operation] = graph.later([graph.plus(sent[run.sent], cost_of(part)), queued])
                ends[-1] = {
                    cell: graph.later([node, arrived[run.operation]]) for cell, node in ends[-1].items()
                }
            elif is_send:
                sent[index] = graph.later(ready.values())
            whole.is_exact &= uneven.isdisjoint(run.after)
            if not account.is_even:
                uneven.add(index)
        for plain, times in Counter(run.plain for run in runs).items():
            whole.add(self._timed(plain, trends).account, times)
        for *pair, cell, used in set(overlaps(runs, program.cells, self._uses)):
            users = (
                [k for k in self._timed(run, trends).account.totals if used in parts.owners(k)]
                for run in pair
            )
            whole.overlaps |= {(a, b, cell, used) for a, b in itertools.product(*users)}
            whole.is_exact = False
        whole.is_even = not uneven
        return graph.later([start, *(node for of_run in ends for node in of_run.values())]), whole

    def _late(self, graph: OperationGraph) -> dict[int, int]:
        nodes: dict[int, list[int]] = {}
        for rank, delay in self._program.late.items():
            cost = cost_of(self._parts.delay("late start", "late", delay.quantity), delay.count)
            nodes.setdefault(int(self._program.cell_of[rank]), []).append(graph.plus(0, cost))
        return {cell: graph.later(delays) for cell, delays in nodes.items()}

    def _time(self, run: Run, trends: bool) -> _Timed:
        operation, cells = self._program.operations[run.operation], self._program.cells(run)
        if isinstance(operation, Repeat):
            return self._repeat(run, operation, trends)
        if isinstance(operation, Delay):
            part = self._parts.delay(operation.title, "compute", operation.amount.quantity)
            count = operation.amount.count
            return _Timed(cost_of(part, count), Account(Counter({(part, cells): count})))
        whole = self._once(self._parts.operation(run), cells)
        if not isinstance(operation, Send):
            return whole
        account = Account(Counter() if run.sent >= 0 else whole.account.counts, is_exact=False)
        return _Timed(cost_of(self._parts.end(run)), account)

    def _once(self, part: int, cells: Cells) -> _Timed:
        compiled, n_ranks = self._parts.components[part].compiled, self._program.n_ranks(cells)
        skew = 1 - (1 - compiled.skew) * compiled.n_busy / n_ranks if compiled.n_busy else 0
        return _Timed(
            cost_of(part), Account(Counter({(part, cells): 1}), {part: _OF_SKEW * skew}, is_even=not skew)
        )

    def _repeat(self, run: Run, block: Repeat, trends: bool) -> _Timed:
        pieces = self._pieces(block.runs, False)
        end, body = self._follow(graph := OperationGraph(), pieces, False)
        if trends and not (body.is_exact and body.is_even):
            if trend := self._trend(run, block):
                return trend
            end, body = self._follow(graph := OperationGraph(), pieces, True)
        whole = graph.ending(end, len(self._parts.components))
        formula = formula_of(whole)
        account = Account(
            is_exact=formula is not None and (body.is_even or block.times == 1), is_even=body.is_even
        )
        account.add(body, block.times)
        rows = block.times * (formula or sampled_paths(whole, reach_of(whole))).vectors
        return _Timed(
            tuple(tuple((k, row[k]) for k in np.flatnonzero(row).tolist()) for row in rows), account
        )

    def _trend(self, run: Run, block: Repeat) -> _Timed | None:
        def first(passes: int) -> _Timed | None:
            operations = [*self._program.operations, replace(block, times=passes)]
            runs = (run._replace(operation=len(operations) - 1),)
            return self._joint(
                replace(self._program, operations=operations, runs=runs, late={}), is_a_trend=True
            )

        for passes in _PASSES:
            if block.times > passes and (long := first(passes)) and (short := first(passes // 2)):
                ((a, cells),), ((b, _),) = long.account.counts, short.account.counts
                more = (block.times - passes) / (passes // 2)
                counts = Counter({(a, cells): 1 + more, (b, cells): -more})
                return _Timed(
                    (((a, 1 + more), (b, -more)),), Account(counts, {a: _OF_A_TREND}, is_exact=False)
                )
        return None

    def _joint(self, source: Program, is_a_trend: bool = False) -> _Timed | None:
        """Some runs compiled together, or None if they are too large."""
        counts, cells = source.counts(source.runs), frozenset().union(*map(source.cells, source.runs))
        try:
            repeats = is_a_trend or Sequenced(source).repetition > _LITTLE_REPETITION
            if repeats and sum(counts.values()) > _JOINT_RUNS:
                return None
            with suppress(TooLarge):
                return self._once(self._parts.joint(source, JOINT_STEPS), cells)
            if repeats:
                return None
            # Together they may have far less symmetry than each has alone.
            alone = {k for run in counts for k in self._timed(run, False).account.totals}
            n_steps = sum(self._parts.components[k].compiled.n_steps for k in alone)
            return self._once(self._parts.joint(source, _LITTLE_REPETITION**2 * n_steps), cells)
        except TooLarge:
            return None

    def _used_by(self, run: Run) -> list[str]:
        return sorted(set().union(*map(self._parts.owners, self._timed(run, False).account.totals)))

    def _crosses_cells(self, index: int) -> bool:
        """Whether a message of an operation passes between cells, or a block runs on several."""
        program, operation = self._program, self._program.operations[index]
        if isinstance(operation, Repeat):
            return len(program.cells(Run(index, ()))) > 1
        return isinstance(operation, Communication) and bool(
            np.diff(program.cell_of[np.array(operation.pairs)], axis=0).any()
        )
