"""Going through every structure and listed value of a problem, and keeping the designs that may be best."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from costmodel.inputs.expressions import name
from costmodel.search.fronts import anchors, front
from costmodel.search.landscape import FAR
from costmodel.search.local import Found, Search
from costmodel.search.problem import Problem
from costmodel.studies.workloads import Workloads
from costmodel.sweeps.grid import Boxes
from costmodel.sweeps.layout import Output
from costmodel.sweeps.pareto import pareto_front
from costmodel.sweeps.sweeper import Progress
from schedules.arrays import Floats, Ints
from schedules.errors import InputError

MAX_SEARCHES = 20_000  # Combinations of listed values, each with a continuous search of its own.


class Candidates(NamedTuple):
    """Feasible designs: their rows among the listed values, continuous values, scores and workloads."""

    rows: Ints
    numbers: Floats
    scores: Floats
    workloads: Ints

    def take(self, places: np.ndarray) -> Candidates:
        return Candidates(*(array[places] for array in self))

    def joined(self, other: Candidates) -> Candidates:
        return Candidates._make(map(np.concatenate, zip(self, other, strict=True)))

    def best(self, count: int) -> Candidates:
        """By workload and best first: so many of each, or with several objectives its whole front."""
        if self.scores.shape[1] > 1:
            kept = [own[pareto_front(self.scores[own])] for own in by_workload(self.workloads)]
            self, count = self.take(np.concatenate([self.rows[:0], *kept])), len(self.rows)
        elif len(self.rows) > count and not np.ptp(self.workloads):  # This spares sorting a whole block.
            self = self.take(self.scores[:, 0] <= np.partition(self.scores[:, 0], count)[count])
        ordered = self.take(np.lexsort((self.rows, *self.scores.T[::-1], self.workloads)))
        return ordered.take(ordered.places < count)

    @property
    def places(self) -> Ints:
        """Of designs in order, the place of each within its workload."""
        return np.arange(len(self.rows)) - np.searchsorted(self.workloads, self.workloads)


def by_workload(workloads: Ints) -> list[Ints]:
    order = np.argsort(workloads, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(workloads[order])) + 1) if len(order) else []


class ListedGrid:
    """A problem's listed values form a grid, in which each continuous variable is an axis of length 1."""

    def __init__(self, problem: Problem, per: Sequence[str], progress: Progress | None) -> None:
        self.problem, self._progress = problem, progress or (lambda _: None)
        axes = [
            axis.take([0]) if k in problem.continuous else axis for k, axis in enumerate(problem.study.axes)
        ]
        listed = replace(problem.study, axes=tuple(axes))
        self.shape, self.size, self._workloads = listed.shape, listed.n_points, Workloads(listed, per)
        self.all_workloads: set[int] = set()
        self._reasons: Counter[str] = Counter()
        self._nearest = math.inf, ""
        none = np.zeros(0, np.int64)
        self._none = Candidates(
            none, np.zeros((0, len(problem.continuous))), np.zeros((0, len(problem.objectives))), none
        )

    def entries(self, rows: Ints) -> Ints:
        return (
            np.stack(np.unravel_index(rows, self.shape), axis=1)
            if self.shape
            else np.zeros((len(rows), 0), int)
        )

    def run(self, count: int, front_points: int, seed: int) -> Candidates:
        return (self._searched(front_points, seed) if self.problem.continuous else self._listed(count)).best(
            count
        )

    def why_not(self) -> str:
        """The commonest reasons why designs were infeasible."""
        reasons = [
            reason + (f" ({count:,} of {self.size:,})" if self.size > 1 else "")
            for reason, count in self._reasons.most_common(4)
        ]
        miss, reason = self._nearest
        nearest = f" At best, {reason} by {100 * miss:.3g}%." if 0 < miss < FAR else ""
        return f"{'; '.join(reasons)}.{nearest}"

    def _listed(self, count: int) -> Candidates:
        problem, kept = self.problem, self._none
        outputs = [Output(str(k), objective.expr) for k, objective in enumerate(problem.objectives)]
        for box in Boxes(self.shape):
            results = [Output(title, name(title)) for title in ("feasible", "reason")]
            block = problem.sweeper.block(box, [*outputs, *results], self._progress)
            columns = [np.broadcast_to(block[output.title], box.shape).ravel() for output in outputs]
            scores, rows = np.stack(columns, axis=1) * problem.signs, box.start + np.arange(box.size)
            feasible = np.broadcast_to(block["feasible"], box.shape).ravel() & np.isfinite(scores).all(axis=1)
            workloads = self._workloads.of(rows)
            self.all_workloads.update(workloads[np.flatnonzero(np.diff(workloads, prepend=-1))].tolist())
            codes = np.broadcast_to(block["reason"].codes, box.shape).ravel()[~feasible]
            for reason, number in zip(block["reason"].names, np.bincount(codes).tolist(), strict=False):
                self._reasons += Counter({reason or "an objective is not a finite number": number})
            found = Candidates(rows, np.zeros((len(rows), 0)), scores, workloads).take(feasible)
            kept = kept.joined(found.best(count)).best(count)
        return kept

    def _searched(self, front_points: int, seed: int) -> Candidates:
        problem, kept = self.problem, list[tuple[int, Floats, Floats]]()
        if self.size > MAX_SEARCHES:
            raise InputError(
                f"the listed values make {self.size:,} combinations, each with a search of its own. The "
                f"limit is {MAX_SEARCHES:,}. Write numeric axes as {{from, to}}, with no step or factor."
            )
        workloads = self._workloads.of(np.arange(self.size))
        self.all_workloads.update(workloads.tolist())
        for own in by_workload(workloads):
            rows, searches = list[int](), list[tuple[Search, list[Found]]]()
            for row in own.tolist():
                entries = np.unravel_index(row, self.shape)
                key = tuple(
                    int(kinds[e]) for kinds, e in zip(problem.sweeper.structures.kinds, entries, strict=True)
                )
                listed = problem.sweeper.values(entries)
                search = Search(problem.landscape(key), listed, seed)
                if not (found := anchors(search)):
                    miss = search.nearest_miss()
                    self._reasons[miss[1]] += 1
                    self._nearest = min(self._nearest, miss)
                elif len(problem.objectives) == 1:
                    kept.append(_kept(row, search, found[0]))
                else:
                    rows.append(row)
                    searches.append((search, found))
                self._progress(1)
            for place, point in front(searches, front_points) if searches else ():
                kept.append(_kept(rows[place], searches[place][0], point))
        if not kept:
            return self._none
        found_rows, numbers, scores = map(np.array, zip(*kept, strict=True))
        return Candidates(found_rows, numbers, scores, workloads[found_rows])


def _kept(row: int, search: Search, found: Found) -> tuple[int, Floats, Floats]:
    return row, search.land.numbers(found.coordinates[None])[0], found.scores
