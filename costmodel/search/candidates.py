"""Going through every structure and listed value of a problem, and keeping the designs that may be best."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from costmodel.inputs.expressions import call, name
from costmodel.programs.activity import doing
from costmodel.search.fronts import anchors, front
from costmodel.search.landscape import FAR
from costmodel.search.local import Found, Search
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
    def places(self) -> Ints:
        """Of designs in order, the place of each within its workload."""
        return np.arange(len(self.rows)) - np.searchsorted(self.workloads, self.workloads)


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
        return (
            np.stack(np.unravel_index(rows, self.shape), axis=1)
            if self.shape
            else np.zeros((len(rows), 0), int)
        )

    def run(self, count: int, front_points: int, seed: int) -> Finalists:
        """By workload and best first: so many of each, or with several objectives its whole front."""
        aims, workloads = self.problem.objectives, self.workloads if self.workloads.count > 1 else None
        finite = reduce(partial(call, "and"), (call("<", call("abs", aim.expr), math.inf) for aim in aims))
        selection = Selection(finite, aims if aims[1:] else (), aims, None if aims[1:] else count, workloads)
        if self.problem.continuous:
            kept, numbers = self._searched(front_points, seed)
            places = selection.ranked(kept)
            kept, numbers = kept.take(places), numbers[places]
        else:
            kept = self.stream.chosen(selection)
            numbers = np.zeros((len(kept.rows), 0))
            if len(np.unique(self.workloads.of(kept.rows))) < self.workloads.count:
                left_out = call("not", call("and", name("feasible"), finite))
                found = self.stream.blocks(
                    _reasons, outputs=[Output("reason", name("reason"))], where=left_out
                )
                self._reasons = sum(found, Counter())
        return Finalists(kept.rows, numbers, kept.keys.T, self.workloads.of(kept.rows))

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
        problem, kept = self.problem, list[tuple[int, Floats, Floats]]()
        if self.size > MAX_SEARCHES:
            raise InputError(
                f"the listed values make {self.size:,} combinations, each with a search of its own. The "
                f"limit is {MAX_SEARCHES:,}. Write numeric axes as {{from, to}}, with no step or factor."
            )
        workloads = self.workloads.of(np.arange(self.size))
        for own in by_workload(workloads):
            rows, searches = list[int](), list[tuple[Search, list[Found]]]()
            for row in own.tolist():
                entries = np.unravel_index(row, self.shape)
                key = tuple(
                    int(kinds[e]) for kinds, e in zip(problem.sweeper.structures.kinds, entries, strict=True)
                )
                listed = problem.sweeper.values(entries)
                with doing("searching", problem.sweeper.structures.name(key)):
                    found = anchors(search := Search(problem.landscape(key), listed, seed))
                if not found:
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
        numbers = np.reshape([own for _, own, _ in kept], (-1, len(problem.continuous)))
        scores = np.reshape([own for _, _, own in kept], (-1, len(problem.objectives)))
        return Kept(np.array([row for row, _, _ in kept], np.int64), scores.T), numbers


def _reasons(block: TableBlock) -> Counter[str]:
    counts = Counter[str]()
    for code, count in enumerate(np.bincount(block.flat("reason")).tolist() if block.span.size else ()):
        counts += Counter(
            {block.columns["reason"].names[code] or "an objective is not a finite number": count}
        )
    return counts


def _kept(row: int, search: Search, found: Found) -> tuple[int, Floats, Floats]:
    return row, search.land.numbers(found.coordinates[None])[0], found.scores
