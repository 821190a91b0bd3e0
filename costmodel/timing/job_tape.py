"""A compiled job written onto a tape.

Every `int` that stands for a value here is the index of an instruction.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from costmodel.inputs.expressions import name
from costmodel.programs.job import Job
from costmodel.timing.compiler.corners import formula_along
from costmodel.timing.compiler.features import Term
from costmodel.timing.compiler.paths import Paths
from costmodel.timing.composing.composition import Component, Composition
from costmodel.timing.contention.planning import Correction
from costmodel.timing.contention.solving import Solved
from costmodel.timing.tape import interpreter as op
from costmodel.timing.tape.tape import Tape
from costmodel.timing.terms import directions, memory_needed, term_value, unit_value
from schedules.arrays import Floats

SHARING = Term("sharing", "delay")  # What the correction for shared links adds, or takes away.
_NO_UNIT = -1
_Columns = Sequence[tuple[int, int]]  # For each feature: its term, and its unit or _NO_UNIT.


class Corrected(NamedTuple):
    """A part whose time is `counted` plus a residual that is found outside the tape.

    The `correction` finds it from the `arguments`. It comes back as an input, with its error and its slopes.
    """

    part: int
    correction: Correction
    counted: int
    arguments: tuple[int, ...]

    @property
    def residual(self) -> str:
        return f"residual {self.part}"

    @property
    def error(self) -> str:
        return f"error {self.part}"

    def slope(self, argument: int) -> str:
        return f"residual {self.part} by {argument}"


class JobTape:
    """`time` is infinite where one of the `shortfalls` of memory, which are by their reasons, is above zero.

    `part_times` are those of the parts. `terms` has copies of values, whose shares of the time add up to it.
    """

    def __init__(self, job: Job, whole: Composition, given: frozenset[str], tape: Tape | None = None) -> None:
        self.tape = tape = tape or Tape(job.definitions, job.ranges, given)
        self._job, self._whole, self._given = job, whole, given
        self.terms: dict[Term, list[int]] = {}
        self.corrected: list[Corrected] = []
        self.measures: dict[Hashable, int] = {}  # Further results that a caller has written, by its own keys.
        self._columns: list[_Columns] = []
        self._floors: list[int] = []
        self.shortfalls = {
            reason: tape.write(needed - (name(f"{memory}.capacity") - name(f"{memory}.reserved")))
            for memory, (needed, reason) in memory_needed(job, whole.slots).items()
        }
        self.part_times = [self._part_time(index, part) for index, part in enumerate(whole.parts)]
        self._time_if_it_fits = self._composed(self.part_times)
        self.time = self._infinite_unless_it_fits(self._time_if_it_fits)

    @cached_property
    def floor(self) -> int:
        """A time that no correction can go below."""
        return self._floors[0] if self._whole.paths is None else self.tape.zero

    @cached_property
    def error(self) -> int:
        """The relative error to expect, or 0 where the time is nothing or infinite."""
        tape, times = self.tape, self.part_times
        of_part = {corrected.part: tape.extra(corrected.error) for corrected in self.corrected}
        for index, part in enumerate(self._whole.parts):
            if share := part.compiled.contention.error:
                of_part[index] = tape.plus(of_part.get(index), times[index], share)
            if (rows := part.compiled.hash_errors) is not None:
                between_seeds = tape.largest([self._sum(self._columns[index], row) for row in rows])
                of_part[index] = tape.plus(of_part.get(index), between_seeds)

        seconds = []
        if of_part and self._whole.paths is None:
            seconds.append(of_part[0])
        elif of_part:  # What the time would gain if every part took longer by its error.
            longer = self._composed([tape.plus(of_part.get(index), time) for index, time in enumerate(times)])
            seconds.append(tape.add(op.ABS, tape.plus(longer, self._time_if_it_fits, -1)))
        for multiples in self._whole.errors:
            seconds.append(
                reduce(partial(tape.add, op.MIN), [tape.plus(None, times[k], n) for k, n in multiples])
            )
        return tape.ratio(tape.total(seconds), self.time)

    @cached_property
    def owners(self) -> list[str]:
        return list(dict.fromkeys(term.owner for term in self.terms if term != SHARING))

    @cached_property
    def bottleneck(self) -> int:
        """The owner with the largest share, counted from 1, or 0 where the time is nothing or infinite."""
        tape, code, largest = self.tape, self.tape.zero, self.tape.zero
        by_owner = [
            [copy for term, copies in self.terms.items() if term.owner == owner for copy in copies]
            for owner in self.owners
        ]
        for number, share in enumerate(self.shares(by_owner), 1):
            code = tape.add(op.MAX, code, tape.plus(None, tape.add(op.LESS, largest, share), number))
            largest = tape.add(op.MAX, share, largest)
        return tape.add(op.MUL, code, tape.add(op.LESS, self.time, tape.constant(np.inf)))

    def largest_of(self, vectors: Iterable[Floats]) -> int:
        """Of some multiples of the first part's features."""
        return self.tape.largest([self._sum(self._columns[0], vector) for vector in vectors])

    def shares(self, groups: Sequence[Sequence[int]]) -> tuple[int, ...]:
        """What each group of copies makes of the time."""
        return self.tape.slopes([(self.time, None)], groups)

    def gradient(
        self, names: Iterable[str], results: Sequence[tuple[int, int | None]] = ()
    ) -> tuple[int, ...]:
        """Of the time, or of a weighted sum of `results`. It takes the slopes of each residual as inputs."""
        tape, results = self.tape, list(results or [(self.time, None)])
        weights = tape.slopes(results, [[tape.extra(corrected.residual)] for corrected in self.corrected])
        for corrected, weight in zip(self.corrected, weights, strict=True):
            for k, argument in enumerate(corrected.arguments):
                results.append((argument, tape.add(op.MUL, weight, tape.extra(corrected.slope(k)))))
        return tape.slopes(results, [[tape.named(name)] for name in names])

    def _part_time(self, index: int, part: Component) -> int:
        tape, job, compiled = self.tape, self._job, part.compiled
        columns = []
        for term, unit in part.features:
            if term not in self.terms:
                self.terms[term] = [tape.term(tape.write(term_value(job, term)))]
            columns.append(
                (self.terms[term][0], tape.write(unit_value(job, unit, term)) if unit else _NO_UNIT)
            )
        self._columns.append(columns)

        paths = compiled.formula
        if compiled.graph:
            paths = formula_along(compiled.graph, directions(job, part.features, self._given))
        floor = tape.largest([self._sum(columns, row) for row in compiled.floors])
        self._floors.append(floor)
        time = self._longest(paths or compiled.paths, partial(self._sum, columns))
        if compiled.contended:
            time = tape.add(op.MAX, time, floor)

        if correction := compiled.contention.correction:
            arguments = self._arguments_of_residual(correction, part, columns, time)
            corrected = Corrected(index, correction, self._infinite_unless_it_fits(time), arguments)
            self.corrected.append(corrected)
            residual = tape.term(tape.extra(corrected.residual))
            self.terms.setdefault(SHARING, []).append(residual)
            time = tape.add(op.MAX, tape.plus(time, residual), floor)
        # A copy, so that `shares` gives the part's seconds on the critical path and not its slope.
        return time if self._whole.paths is None else tape.term(time)

    def _arguments_of_residual(
        self, correction: Correction, part: Component, columns: _Columns, counted: int
    ) -> tuple[int, ...]:
        tape, job = self.tape, self._job
        if not isinstance(correction, Solved):
            weights, sizes = correction.residuals.weights, correction.residuals.sizes
            values = [tape.write(job.quantities[part.quantity(size)].value) for size in sizes]
            return *(self._sum(columns, row) for row in weights), *values
        flows = correction.flows
        return (
            *(self._sum(columns, row) for row in np.eye(len(columns))),
            *(tape.write(unit_value(job, part.unit(unit))) for unit in flows.units),
            *(tape.write(term_value(job, part.term(term))) for term in flows.terms),
            counted,
        )

    def _composed(self, part_times: Sequence[int]) -> int:
        if self._whole.paths is None:
            return part_times[0]
        return self._longest(self._whole.paths, partial(self._sum, [(time, _NO_UNIT) for time in part_times]))

    def _infinite_unless_it_fits(self, time: int) -> int:
        return reduce(partial(self.tape.add, op.GUARD), self.shortfalls.values(), time)

    def _longest(self, paths: Paths, write_sum: Callable[[Floats], int]) -> int:
        tape, sums, stages = self.tape, dict[bytes, int](), list[int]()
        starts, rows = paths.starts.tolist(), list(zip(paths.base.tolist(), paths.vectors, strict=True))
        for start, end in pairwise(starts):
            options = []
            for earlier, vector in rows[start:end]:
                if (key := vector.tobytes()) not in sums:
                    sums[key] = write_sum(vector)
                if earlier < 0:
                    options.append(sums[key])
                elif sums[key] == tape.zero:
                    options.append(stages[earlier])
                else:
                    options.append(tape.plus(stages[earlier], sums[key]))
            stages.append(tape.largest(options))
        return stages[-1]

    def _sum(self, columns: _Columns, vector: Floats) -> int:
        """Terms are summed before a unit multiplies them, so that a sweep of sizes takes few instructions."""
        tape, by_unit = self.tape, dict[int, int]()
        for column in vector.nonzero()[0].tolist():
            term, unit = columns[column]
            by_unit[unit] = tape.plus(by_unit.get(unit), term, float(vector[column]))
        # Settings come early on a tape, so this order adds up latencies and delays before what varies most.
        ordered = sorted(by_unit.items())
        return tape.total(
            [terms if unit == _NO_UNIT else tape.add(op.MUL, unit, terms) for unit, terms in ordered]
        )
