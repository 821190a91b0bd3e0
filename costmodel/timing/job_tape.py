"""A compiled job written onto a tape."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from costmodel.inputs.expressions import name
from costmodel.programs.job import Job
from costmodel.timing.compiler.corners import formula_along
from costmodel.timing.compiler.features import Term
from costmodel.timing.compiler.paths import Paths
from costmodel.timing.composing.composition import Component, Composition
from costmodel.timing.contention import Contention
from costmodel.timing.tape import interpreter as player
from costmodel.timing.tape.tape import Tape
from costmodel.timing.terms import directions, room_needed, term_value, unit_value
from schedules.arrays import Floats

SHARING = Term("sharing", "delay")  # What the correction for shared links adds, or takes away.
_Columns = Sequence[tuple[int, int]]  # For each feature, the places of its term and of its unit (or -1).


class Shared(NamedTuple):
    """A part whose time is `base` plus an input named `excess`, with an input `error` of seconds in doubt.

    `places` are what those are found from: a correction's weights and sizes, or the fluid solver's features,
    units and terms, and the base.
    """

    sharing: Contention
    base: int
    places: tuple[int, ...]
    excess: str
    error: str

    def slope(self, k: int) -> str:
        """The input that has the slope of the excess by one of `places`."""
        return f"{self.excess} by {k}"


class JobTape:
    """The attributes are places on `tape`. `time` is infinite where one of `lacks` is above zero.

    `times` are the parts'. `terms` and `titles` have the copies whose shares of the time add up to it.
    """

    def __init__(self, job: Job, whole: Composition, given: frozenset[str], tape: Tape | None = None) -> None:
        self.tape = tape = tape or Tape(job.definitions, job.ranges, given)
        self._job, self._whole, self._given = job, whole, given
        self.terms: dict[Term, list[int]] = {}
        self.titles: dict[str, list[int]] = {}
        self.shared: list[Shared] = []
        self._errors: dict[int, int] = {}
        self._floors: list[int] = []
        self.lacks: dict[str, int] = {}  # By the reason to give: the bytes that a memory is short of.
        for memory, (needed, reason) in room_needed(job, whole.room).items():
            free = name(f"{memory}.capacity") - name(f"{memory}.reserved")
            self.lacks[reason] = tape.write(needed - free)
        self.times = [self._part(place, part) for place, part in enumerate(whole.parts)]
        self._unguarded = self._composed(self.times)
        self.time = self._guarded(self._unguarded)

    @cached_property
    def floor(self) -> int:
        """A time that no correction can go below."""
        return self._floors[0] if self._whole.paths is None else self.tape.zero

    @cached_property
    def error(self) -> int:
        """The relative error to expect, or 0 where the time is nothing or infinite."""
        tape, errors, times = self.tape, dict(self._errors), self.times
        for place, part in enumerate(self._whole.parts):
            if doubt := part.compiled.sharing.doubt:
                errors[place] = tape.plus(errors.get(place), times[place], doubt)
        found = [errors[0]] if errors and self._whole.paths is None else []
        if errors and not found:
            worst = [tape.plus(errors.get(place), time) for place, time in enumerate(times)]
            found.append(tape.add(player.ABS, tape.plus(self._composed(worst), self._unguarded, -1)))
        for multiples in self._whole.doubts:
            found.append(
                reduce(partial(tape.add, player.MIN), [tape.plus(None, times[k], n) for k, n in multiples])
            )
        seconds = reduce(tape.plus, found) if found else tape.zero
        return tape.add(player.DIV, seconds, tape.add(player.MAX, self.time, tape.constant(1e-300)))

    @cached_property
    def owners(self) -> list[str]:
        return list(dict.fromkeys(term.owner for term in self.terms if term != SHARING))

    @cached_property
    def bottleneck(self) -> int:
        """The owner with the largest share, counted from 1, or 0 where the time is nothing or infinite."""
        tape, code, most = self.tape, self.tape.zero, self.tape.zero
        groups = [
            [k for term, own in self.terms.items() if term.owner == owner for k in own]
            for owner in self.owners
        ]
        for number, share in enumerate(self.shares(groups), 1):
            code = tape.add(player.MAX, code, tape.plus(None, tape.add(player.LESS, most, share), number))
            most = tape.add(player.MAX, share, most)
        return tape.add(player.MUL, code, tape.add(player.LESS, self.time, tape.constant(np.inf)))

    def shares(self, groups: Sequence[Sequence[int]]) -> tuple[int, ...]:
        """What each group of copies makes of the time."""
        return self.tape.slopes([(self.time, None)], groups)

    def gradient(self, names: Iterable[str]) -> tuple[int, ...]:
        """It takes the slopes of each excess as inputs."""
        tape, results = self.tape, list[tuple[int, int | None]]([(self.time, None)])
        weights = self.shares([[tape.extra(shared.excess)] for shared in self.shared])
        for shared, weight in zip(self.shared, weights, strict=True):
            for k, place in enumerate(shared.places):
                results.append((place, tape.add(player.MUL, weight, tape.extra(shared.slope(k)))))
        return tape.slopes(results, [[tape.named(name)] for name in names])

    def _part(self, place: int, part: Component) -> int:
        tape, job, compiled = self.tape, self._job, part.compiled
        columns = []
        for term, unit in part.features:
            if term not in self.terms:
                self.terms[term] = [tape.term(tape.write(term_value(job, term)))]
            columns.append((self.terms[term][0], tape.write(unit_value(job, unit, term)) if unit else -1))
        paths = compiled.formula
        if compiled.graph:
            paths = formula_along(compiled.graph, directions(job, part.features, self._given))
        total = partial(self._sum, columns)
        floor = tape.largest([total(row) for row in compiled.floors])
        time = self._stages(paths or compiled.paths, total)
        time = tape.add(player.MAX, time, floor) if compiled.contended else time
        self._floors.append(floor)
        if places := self._places(part, columns, time):
            shared = Shared(
                compiled.sharing, self._guarded(time), places, f"excess {place}", f"error {place}"
            )
            self.shared.append(shared)
            self.terms.setdefault(SHARING, []).append(excess := tape.term(tape.extra(shared.excess)))
            time, self._errors[place] = (
                tape.add(player.MAX, tape.plus(time, excess), floor),
                tape.extra(shared.error),
            )
        if self._whole.paths is not None:
            self.titles.setdefault(part.title, []).append(time := tape.term(time))
        return time

    def _places(self, part: Component, columns: _Columns, base: int) -> tuple[int, ...]:
        tape, job, (fluid, correction, _, is_solved) = self.tape, self._job, part.compiled.sharing
        if correction:
            sizes = [
                tape.write(job.quantities[part.quantity(quantity)].value) for quantity in correction.sizes
            ]
            return *(self._sum(columns, row) for row in correction.weights), *sizes
        if not fluid or not is_solved:
            return ()
        return (
            *(self._sum(columns, row) for row in np.eye(len(columns))),
            *(tape.write(unit_value(job, part.unit(unit))) for unit in fluid.graph.units),
            *(tape.write(term_value(job, part.term(term))) for term in fluid.graph.terms),
            base,
        )

    def _composed(self, times: Sequence[int]) -> int:
        paths, columns = self._whole.paths, [(time, -1) for time in times]
        return times[0] if paths is None else self._stages(paths, partial(self._sum, columns), columns)

    def _guarded(self, time: int) -> int:
        return reduce(partial(self.tape.add, player.GUARD), self.lacks.values(), time)

    def _stages(
        self, kept: Paths, total: Callable[[Floats], int], columns: list[tuple[int, int]] | None = None
    ) -> int:
        """Each stage is added to the `columns`, for later ones to take multiples of."""
        (starts, base, vectors), tape = kept, self.tape
        sums: dict[bytes, int] = {}
        stages: list[int] = []
        paths = list(zip(base.tolist(), vectors, strict=True))
        for start, end in zip(starts.tolist(), starts[1:].tolist(), strict=False):
            options = []
            for earlier, vector in paths[start:end]:
                if (own := sums.get(key := vector.tobytes())) is None:
                    own = sums[key] = total(vector)
                options.append(
                    own
                    if earlier < 0
                    else stages[earlier]
                    if own == tape.zero
                    else tape.plus(stages[earlier], own)
                )
            stages.append(tape.largest(options))
            if columns is not None:
                columns.append((stages[-1], -1))
        return stages[-1]

    def _sum(self, columns: _Columns, vector: Floats) -> int:
        """Terms are summed before a unit multiplies them, so that a sweep of sizes takes few instructions."""
        tape, by_unit = self.tape, dict[int, int]()
        for column in vector.nonzero()[0].tolist():
            term, unit = columns[column]
            by_unit[unit] = tape.plus(by_unit.get(unit), term, float(vector[column]))
        # Settings come early on a tape, so this order adds up latencies and delays before what varies most.
        products = [
            part if unit < 0 else tape.add(player.MUL, unit, part) for unit, part in sorted(by_unit.items())
        ]
        return reduce(tape.plus, products) if products else tape.zero
