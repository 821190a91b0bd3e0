"""Composing a program that gives the formula of its own longest path."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from costmodel.programs.operations import Pause
from costmodel.programs.summary import Summary
from costmodel.timing.compiler.paths import Paths
from costmodel.timing.composing.composition import Composition
from costmodel.timing.composing.parts import Parts

_Multiples = tuple[tuple[int, float], ...]


@dataclass(frozen=True, eq=False)
class _Sum:
    """Multiples of the `n_parts` parts and then of the `stages`, to which each maximum adds one."""

    multiples: dict[int, float]
    n_parts: int
    stages: dict[tuple[_Multiples, ...], int]
    __array_ufunc__ = None

    def __add__(self, other: _Sum | float) -> _Sum:
        own = dict(self.multiples)
        for column, times in other.multiples.items() if isinstance(other, _Sum) else ():
            own[column] = own.get(column, 0) + times
        return self._of(own)

    def __mul__(self, factor: float) -> _Sum:
        return self._of({column: times * float(factor) for column, times in self.multiples.items()})

    def __sub__(self, other: _Sum | float) -> _Sum:
        return self + other * -1

    def __rsub__(self, other: float) -> _Sum:
        return self * -1

    __radd__, __rmul__ = __add__, __mul__

    def larger(self, other: _Sum | float) -> _Sum:
        """No part and no stage is below zero. The only plain number in a time is zero."""
        other = other if isinstance(other, _Sum) else self * 0
        lead = (self - other).multiples.values()
        if all(times > 0 for times in lead) or all(times < 0 for times in lead):
            return self if sum(lead) >= 0 else other
        options = tuple(tuple(sorted(own.multiples.items())) for own in (self, other))
        return self._of({self.stages.setdefault(options, self.n_parts + len(self.stages)): 1.0})

    def _of(self, multiples: dict[int, float]) -> _Sum:
        return _Sum({k: times for k, times in multiples.items() if times}, self.n_parts, self.stages)


def summed(summary: Summary, parts: Parts) -> Composition:
    """The vectors of its paths have a column for each part, and then one for each stage."""
    operations, stages = summary.parts.operations, dict[tuple[_Multiples, ...], int]()
    places = [
        parts.delay(op.title, "compute", op.amount.quantity)
        if isinstance(op, Pause)
        else parts.operation(run)
        for op, run in zip(operations, summary.parts.runs, strict=True)
    ]
    time = summary.time([_Sum({place: 1.0}, len(places), stages) for place in places])
    options = [*(option for stage in stages for option in stage), tuple(time.multiples.items())]
    vectors = np.zeros((len(options), len(places) + len(stages)))
    for row, option in enumerate(options):
        for column, times in option:
            vectors[row, column] = times
    paths = Paths(np.append(np.arange(0, len(options), 2), len(options)), np.full(len(options), -1), vectors)
    doubts = [[(place, summary.doubt * count)] for place, count in zip(places, summary.counts, strict=True)]
    return Composition(parts.found, summary.counts, parts.room(places), paths, doubts, summary.copies)
