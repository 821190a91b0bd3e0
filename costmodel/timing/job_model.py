"""Pricing one compiled job: times, what they are made of, and their derivatives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Expr, Labels
from costmodel.programs.job import Detail, Job, Priced, joined
from costmodel.timing.composing.composition import Composition
from costmodel.timing.contention import UNKNOWN
from costmodel.timing.excess import with_excess
from costmodel.timing.job_tape import JobTape
from costmodel.timing.tape import interpreter as player
from costmodel.timing.tape.points import Points
from costmodel.timing.tape.tape import Tape
from costmodel.timing.terms import balanced, part_of, unit_value

_MOST_SAVED = 0.5  # Of a rough time, by its correction. A job that needs more to win is not corrected.
_CORRECTED_AT_ONCE = 2**24  # Values that a correction holds for all the points. Larger calls go in parts.


class JobModel:
    """The `Pricer` of the compiled engine."""

    def __init__(self, job: Job, whole: Composition) -> None:
        self.job, self.whole, self.contended = job, whole, whole.contended
        self._defined = frozenset(name for name, value in job.definitions.items() if value.op != "number")
        self._has_formula = all(part.compiled.formula for part in whole.parts)
        self._tapes: dict[frozenset[str], JobTape] = {}

    @property
    def is_corrected(self) -> bool:
        return any(part.compiled.is_corrected for part in self.whole.parts)

    @property
    def uncorrected(self) -> bool:
        return any(part.compiled.sharing.doubt == UNKNOWN for part in self.whole.parts)

    @property
    def usage(self) -> dict[str, Expr]:
        """In the whole machine: "LEVEL.bytes", "MEMORY.bytes", "reduce.bytes" and "compute.operations"."""
        found: dict[str, list[Expr]] = {}
        counts = np.multiply(self.whole.counts, self.whole.copies or 1).tolist()
        for part, count in zip(self.whole.parts, counts, strict=True):
            for key, units in part.compiled.usage.items() if count else ():
                found.setdefault(key, []).extend(
                    count * n * unit_value(self.job, part.unit(u)) for u, n in units.items()
                )
        return {key: balanced("+", amounts) for key, amounts in found.items()}

    def tape(self, given: Iterable[str] = ()) -> JobTape:
        """The tape for points that give these names.

        One formula serves all, except that a value cuts a setting loose from an expression that defines it.
        A job with no formula for every point usually has one for those that vary only what is given.
        """
        key = self._defined.intersection(given) if self._has_formula else frozenset(given)
        if key not in self._tapes:
            self._tapes[key] = JobTape(self.job, self.whole, key)
        return self._tapes[key]

    def time(self, points: Points, bar: np.ndarray | None = None) -> np.ndarray:
        """Where the time is clearly above `bar`, it may be rough."""
        tape = self.tape(points.values)
        if not tape.shared:
            return tape.tape.play(points, (tape.time,))[0, ...]
        if not self._is_too_much(tape, points):
            return tape.tape.play(with_excess(tape, points, bar), (tape.time,))[0, ...]
        time = np.empty(points.shape)
        for index, part in points.halves():
            time[index] = self.time(part, None if bar is None else bar[index])
        return time

    def times_of_parts(self, values: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The seconds of one run of each part, by its title."""
        tape = self.tape(values)
        times = tape.tape.play(with_excess(tape, Points(values)), tuple(tape.times))
        return {part.title: time for part, time in zip(self.whole.parts, times, strict=True)}

    def time_below(self, values: Mapping[str, Any], bar: np.ndarray) -> np.ndarray:
        return self.time(Points(values), bar)

    def rough(self, values: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """The time without its correction, and the least that it may be with it."""
        tape = self.tape(values)
        played = tape.tape.play(Points(values), (tape.time, tape.floor))
        return played[0, ...], np.maximum(played[1, ...], _MOST_SAVED * played[0, ...])

    def price(self, values: Mapping[str, Any], detail: Detail) -> Priced:
        points, tape = Points(values), self.tape(values)
        if detail and self._is_too_much(tape, points):
            return joined(
                points.shape, [(index, self.price(p.values, detail)) for index, p in points.halves()]
            )
        if not detail:
            time = self.time(points)
            return Priced(time, self.contended, _reason(tape, points, time))
        groups: dict[str, list[int]] = {}
        for term, places in tape.terms.items() if detail == Detail.BREAKDOWN else ():
            groups.setdefault(part_of(term), []).extend(places)
        titles = tape.titles if groups and "" not in tape.titles else {}
        shares = tape.shares([*groups.values(), *titles.values()]) if groups else ()
        results = tape.time, tape.bottleneck, *[tape.error] * self.contended, *shares
        played = tape.tape.play(with_excess(tape, points), results)
        time, error = played[0, ...], played[2, ...] if self.contended else 0.0
        bottleneck = Labels(played[1, ...].astype(np.int16), ("", *tape.owners))
        priced = Priced(time, self.contended, _reason(tape, points, time), bottleneck, None, error)
        if detail < Detail.BREAKDOWN:
            return priced
        rows = np.where(np.isinf(time), np.nan, played[len(results) - len(shares) :])
        parts = {key: rows[k, ...] for k, key in enumerate(groups)}
        operations = {key: rows[k, ...] for k, key in enumerate(titles, len(groups))}
        return priced._replace(parts=parts, operations=operations or None)

    def gradient(self, points: Points) -> dict[str, np.ndarray]:
        """The time's derivative by each of the points' settings."""
        tape = self.tape(points.values)
        results = *tape.gradient(points.values), *[tape.time] * bool(tape.lacks)
        found = tape.tape.play(with_excess(tape, points, slopes=True), results)
        if tape.lacks and (infeasible := np.isinf(found[-1])).any():
            found[:, infeasible] = np.nan
        return {name: found[k, ...] for k, name in enumerate(points.values)}

    def _is_too_much(self, tape: JobTape, points: Points) -> bool:
        return (
            points.size > 1 and points.size * sum(len(s.places) + 4 for s in tape.shared) > _CORRECTED_AT_ONCE
        )


def _reason(tape: JobTape, points: Points, time: np.ndarray) -> Labels:
    if not tape.lacks or not (infeasible := np.isinf(time)).any():
        return Labels.of("")
    lacking = tape.tape.play(points, tuple(tape.lacks.values())) > 0
    return Labels(np.where(infeasible, lacking.argmax(axis=0) + 1, 0).astype(np.int16), ("", *tape.lacks))


class Contest:
    """The least time of some models of one design that need no correction, found in one pass."""

    def __init__(self, models: Mapping[int, JobModel]) -> None:
        self._models = models
        self._tapes: dict[frozenset[str], tuple[Tape, int, int]] = {}

    def fastest(self, values: Mapping[str, Any], with_winner: bool) -> tuple[np.ndarray, np.ndarray | None]:
        """The time, and the key of the first model that gives it, or -1 where none is feasible."""
        if (given := frozenset(values)) not in self._tapes:
            self._tapes[given] = self._written(given)
        tape, time, winner = self._tapes[given]
        played = tape.play(Points(values), (time, winner)[: 1 + with_winner])
        return played[0, ...], played[1, ...].astype(np.int16) if with_winner else None

    def _written(self, given: frozenset[str]) -> tuple[Tape, int, int]:
        job = next(iter(self._models.values())).job
        tape = Tape(job.definitions, job.ranges, given)
        best, winner = tape.constant(np.inf), tape.zero
        for key, model in sorted(self._models.items()):
            time = JobTape(model.job, model.whole, given, tape).time
            winner = tape.add(player.MAX, winner, tape.plus(None, tape.add(player.LESS, time, best), key + 1))
            best = tape.add(player.MIN, best, time)
        return tape, best, tape.plus(winner, tape.constant(1), -1)
