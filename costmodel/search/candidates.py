"""Going through every structure and listed value of a problem, and keeping the designs that may be best."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from costmodel.inputs.expressions import call, name
from costmodel.programs.activity import doing
from costmodel.search.fronts import anchors, front
from costmodel.search.landscape import FAR
from costmodel.search.local import Search, Solution
from costmodel.search.problem import Problem
from costmodel.studies.workloads import Workloads, by_workload
from costmodel.sweeps.frames import TableBlock
from costmodel.sweeps.layout import Output
from costmodel.sweeps.selection import Kept, Selection
from costmodel.sweeps.stream import Stream
from costmodel.sweeps.sweeper import Progress
from schedules.arrays import Floats, Ints
from schedules.errors import InputError

MAX_SEARCHES = 20_000  # Combinations of listed values, each with a continuous search of its own.


class Finalists(NamedTuple):
    """Feasible designs: their rows among the listed values, continuous values, scores and workloads."""

    rows: Ints
    numbers: Floats
    scores: Floats
    workloads: Ints

    @property
    def positions(self) -> Ints:
        """For designs in order, the position of each in its workload's ranking, from 0."""
        return np.arange(len(self.rows)) - np.searchsorted(self.workloads, self.workloads)

    def take(self, indices: np.ndarray) -> Finalists:
        return Finalists(*(array[indices] for array in self))


class ListedGrid:
    """A problem's listed values form a grid, in which each continuous variable is an axis of length 1."""

    def __init__(self, problem: Problem, per: Sequence[str], progress: Progress | None) -> None:
        self.problem, self._progress = problem, progress or (lambda _: None)
        axes = [
            axis.take([0]) if k in problem.continuous else axis for k, axis in enumerate(problem.study.axes)
        ]
        listed = replace(problem.study, axes=tuple(axes))
        self.shape, self.size, self.workloads = listed.shape, listed.n_points, Workloads(listed, per)
        self._reasons: Counter[str] = Counter()
        self._nearest = math.inf, ""
        self.stream = Stream(problem.sweeper, progress=progress)

    def entries(self, rows: Ints) -> Ints:
        if not self.shape:
            return np.zeros((len(rows), 0), int)
        return np.stack(np.unravel_index(rows, self.shape), axis=1)

    def selection(self, count: int) -> Selection:
        """So many of each workload, or with several objectives its whole front."""
        aims, workloads = self.problem.objectives, self.workloads if self.workloads.count > 1 else None
        finite = reduce(partial(call, "and"), (call("<", call("abs", aim.expr), math.inf) for aim in aims))
        if len(aims) > 1:
            return Selection(finite, aims, aims, None, workloads)
        return Selection(finite, (), aims, count, workloads)

    def run(self, count: int, front_points: int, seed: int) -> Finalists:
        """The model's `selection`, by workload and best first."""
        selection = self.selection(count)
        if self.problem.continuous:
            kept, numbers = self._searched(front_points, seed)
            order = selection.ranked(kept)
            kept, numbers = kept.take(order), numbers[order]
        else:
            kept = self.stream.chosen(selection)
            numbers = np.zeros((len(kept.rows), 0))
            if len(np.unique(self.workloads.of(kept.rows))) < self.workloads.count:
                assert selection.where is not None
                left_out = call("not", call("and", name("feasible"), selection.where))
                counts = self.stream.blocks(
                    _reasons, outputs=[Output("reason", name("reason"))], where=left_out
                )
                self._reasons = sum(counts, Counter())
        return Finalists(kept.rows, numbers, kept.keys.T, self.workloads.of(kept.rows))

    def rule_out(self, reasons: Iterable[str]) -> None:
        """Count further designs as infeasible."""
        self._reasons.update(reasons)

    def why_not(self) -> str:
        """The commonest reasons why designs were infeasible."""
        reasons = [
            reason + (f" ({count:,} of {self.size:,})" if self.size > 1 else "")
            for reason, count in self._reasons.most_common(4)
        ]
        miss, reason = self._nearest
        nearest = f" At best, {reason} by {100 * miss:.3g}%." if 0 < miss < FAR else ""
        return f"{'; '.join(reasons)}.{nearest}"

    def _searched(self, front_points: int, seed: int) -> tuple[Kept, Floats]:
        problem = self.problem
        if self.size > MAX_SEARCHES:
            raise InputError(
                f"the listed values make {self.size:,} combinations, each with a search of its own. The "
                f"limit is {MAX_SEARCHES:,}. Write numeric axes as {{from, to}}, with no step or factor."
            )
        rows, numbers, scores = [], [], []
        for workload in by_workload(self.workloads.of(np.arange(self.size))):
            for row, search, solution in self._best_of(workload.tolist(), front_points, seed):
                rows.append(row)
                numbers.append(search.landscape.numbers(solution.coordinates[None])[0])
                scores.append(solution.scores)
        kept = Kept(np.array(rows, np.int64), np.reshape(scores, (-1, len(problem.objectives))).T)
        return kept, np.reshape(numbers, (-1, len(problem.continuous)))

    def _best_of(
        self, rows: list[int], front_points: int, seed: int
    ) -> Iterator[tuple[int, Search, Solution]]:
        """For one workload: each row's optimum, or with several objectives the rows' joint front."""
        feasible_rows, searches = list[int](), list[tuple[Search, list[Solution]]]()
        for row in rows:
            search, optima = self._search(row, seed)
            if not optima:
                miss, reason = search.nearest_miss()
                self._reasons[reason] += 1
                self._nearest = min(self._nearest, (miss, reason))
            elif len(self.problem.objectives) == 1:
                yield row, search, optima[0]
            else:
                feasible_rows.append(row)
                searches.append((search, optima))
            self._progress(1)
        if searches:
            for index, solution in front(searches, front_points):
                yield feasible_rows[index], searches[index][0], solution

    def _search(self, row: int, seed: int) -> tuple[Search, list[Solution]]:
        sweeper, entries = self.problem.sweeper, list(self.entries(np.array([row]))[0])
        key = self.problem.key_of(entries)
        with doing("searching", sweeper.structures.name(key)):
            search = Search(self.problem.landscape(key), sweeper.values(entries), seed)
            return search, anchors(search)


def _reasons(block: TableBlock) -> Counter[str]:
    counts = Counter[str]()
    if block.span.size:
        for code, count in enumerate(np.bincount(block.flat("reason")).tolist()):
            if count:
                counts[block.columns["reason"].names[code] or "an objective is not a finite number"] += count
    return counts
