"""Pricing one compiled job: times, what they are made of, and their derivatives."""

from __future__ import annotations

import sys
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, cast

import numpy as np

from costmodel.inputs.expressions import Expr, Labels, Scope, balanced, evaluate, number
from costmodel.programs.choice import Choice
from costmodel.programs.job import Detail, Job, Priced, Pricer, Values, joined
from costmodel.timing.composing.composition import Composition
from costmodel.timing.contention.residuals import Request
from costmodel.timing.contention.solving import UNCORRECTED_ERROR
from costmodel.timing.job_tape import JobTape
from costmodel.timing.tape import interpreter as op
from costmodel.timing.tape.points import Points
from costmodel.timing.tape.tape import Tape
from costmodel.timing.terms import part_of, unit_value

# A correction is taken to leave at least this share of a rough time. A job that could not win even then is
# not corrected.
_LEAST_LEFT = 0.5
_ANY_DEPTH = "least at any depth"
_CORRECTED_AT_ONCE = 2**24  # Values that a correction holds for all the points. Larger calls go in parts.


class CompiledPricer(Pricer):
    """What the compiled engine's pricers can do beyond any other."""

    corrected_steps = 0  # Those that the solver may have to run for each point.
    results: tuple[str, ...] = ()  # The names of those that `price` gives beside the time.

    @abstractmethod
    def gradient(self, points: Points) -> dict[str, np.ndarray]:
        """The time's derivative by each of the points' settings."""

    @abstractmethod
    def usage(self, key: str) -> Expr:
        """The bytes or operations that `used` gives, as an expression in the job's settings."""

    @abstractmethod
    def as_formula(self) -> JobModel:
        """The same time as a formula in the job's features, at least at the job's own numbers."""

    def time(self, points: Points) -> np.ndarray:
        return self.price(points.values, Detail.TIME).time

    def used(self, key: str, values: Values) -> Any:
        return evaluate(self.usage(key), Scope(self.job.definitions, values))


class JobModel(CompiledPricer):
    """A job whose time is one tape: a collective, or a program of plain runs."""

    def __init__(self, job: Job, whole: Composition) -> None:
        self.job, self.whole, self.contended = job, whole, whole.contended
        compiled = [part.compiled for part in whole.parts]
        self.is_corrected = any(part.is_corrected for part in compiled)
        self.corrected_steps = sum(part.n_steps for part in compiled if part.is_corrected)
        self.is_composed = bool(whole.errors)
        self.is_formula = not self.is_corrected
        self.is_uncorrected = any(part.contention.error == UNCORRECTED_ERROR for part in compiled)
        self._has_one_formula = all(part.formula for part in compiled)
        self._derived = frozenset(name for name, value in job.definitions.items() if value.op != "number")
        self._tapes: dict[frozenset[str], JobTape] = {}

    def as_formula(self) -> JobModel:
        return self

    def usage(self, key: str) -> Expr:
        return self._usage.get(key, number(0))

    @cached_property
    def _usage(self) -> dict[str, Expr]:
        amounts: dict[str, list[Expr]] = {}
        for part, count in zip(self.whole.parts, self.whole.counts, strict=True):
            for key, units in part.usage.items() if count else ():
                sizes = (count * n * unit_value(self.job, part.unit(unit)) for unit, n in units.items())
                amounts.setdefault(key, []).extend(sizes)
        return {key: balanced("+", sizes) for key, sizes in amounts.items()}

    def tape(self, given: Iterable[str] = ()) -> JobTape:
        """The tape for points that give these names.

        One formula serves all, except that a value cuts a setting loose from an expression that defines it.
        A job with no formula for every point usually has one for those that vary only what is given.
        """
        key = self._derived.intersection(given) if self._has_one_formula else frozenset(given)
        if key not in self._tapes:
            self._tapes[key] = JobTape(self.job, self.whole, key)
        return self._tapes[key]

    def time(self, points: Points, bar: np.ndarray | None = None) -> np.ndarray:
        """Where the time is clearly above `bar`, it may be rough."""
        tape = self.tape(points.values)
        if points.size <= (most := _most_points(tape)):
            return tape.tape.play(with_residuals(tape, points, bar), (tape.time,))[0, ...]
        time = np.empty(points.shape)
        for index, part in points.in_parts(most):
            time[index] = self.time(part, None if bar is None else bar[index])
        return time

    def time_below(self, values: Values, bar: np.ndarray) -> np.ndarray:
        return self.time(Points(values), bar)

    def rough(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        tape = self.tape(values)
        played = tape.tape.play(Points(values), (tape.time, tape.floor))
        return played[0, ...], np.maximum(played[1, ...], _LEAST_LEFT * played[0, ...])

    def least_at_any_depth(self, values: Values) -> np.ndarray:
        """More chunks take no bytes off the busiest link, and no latency off the longest path."""
        tape, compiled = self.tape(values), self.whole.parts[0].compiled
        if _ANY_DEPTH not in tape.measures:
            has_no_bytes = [
                feature.term.is_latency and feature.term.kind != "ramp" for feature in compiled.features
            ]
            latencies = [compiled.formula.vectors * has_no_bytes] if compiled.formula else []
            tape.measures[_ANY_DEPTH] = tape.largest_of(
                [row for rows in (*compiled.loads.values(), *latencies) for row in rows]
            )
        return tape.tape.play(Points(values), (tape.measures[_ANY_DEPTH],))[0, ...]

    def price(self, values: Values, detail: Detail) -> Priced:
        points, tape = Points(values), self.tape(values)
        if detail == Detail.TIME:
            time = self.time(points)
            return Priced(time, self.contended, reason_at(tape, points, time))
        if points.size > (most := _most_points(tape)):
            return joined(
                points.shape, [(at, self.price(part.values, detail)) for at, part in points.in_parts(most)]
            )

        parts = copies_by_part(tape) if detail == Detail.BREAKDOWN else {}
        shares = tape.shares(list(parts.values())) if parts else ()
        results = (tape.time, tape.bottleneck, tape.error) if self.contended else (tape.time, tape.bottleneck)
        played = tape.tape.play(with_residuals(tape, points, with_errors=True), (*results, *shares))

        time, error = played[0, ...], played[2, ...] if self.contended else 0.0
        bottleneck = Labels(played[1, ...].astype(np.int16), ("", *tape.owners))
        priced = Priced(time, self.contended, reason_at(tape, points, time), bottleneck, None, error)
        if detail < Detail.BREAKDOWN:
            return priced
        seconds = np.where(np.isinf(time), np.nan, played[len(results) :])
        return priced._replace(parts={part: seconds[k, ...] for k, part in enumerate(parts)})

    def gradient(self, points: Points) -> dict[str, np.ndarray]:
        tape = self.tape(points.values)
        slopes = tape.gradient(points.values)
        results = (*slopes, tape.time) if tape.shortfalls else slopes
        played = tape.tape.play(with_residuals(tape, points, with_slopes=True), results)
        if tape.shortfalls and (infeasible := np.isinf(played[-1])).any():
            played[:, infeasible] = np.nan
        return {name: played[k, ...] for k, name in enumerate(points.values)}


def winners_gradient(choice: Choice, points: Points) -> dict[str, np.ndarray]:
    """At each point, the gradient of the job that wins there."""
    winner = np.broadcast_to(choice.fastest(points.values)[1], points.shape)
    slopes = {name: np.full(points.shape, np.nan) for name in points.values}
    for index in np.unique(winner[winner >= 0]):
        won, pricer = winner == index, cast(CompiledPricer, choice.prepared[index])
        chosen = Points({name: np.broadcast_to(a, points.shape)[won] for name, a in points.values.items()})
        for name, slope in pricer.gradient(chosen).items():
            slopes[name][won] = slope
    return slopes


def bottleneck_of(parts: Mapping[str, np.ndarray], shape: tuple[int, ...]) -> Labels:
    """At each point, the level, memory or other owner whose parts of a breakdown are the largest."""
    zeros = np.zeros(shape)
    by_owner = {"": zeros}
    for part in parts.keys() - {"sharing"}:
        owner = part.removesuffix(".bandwidth").removesuffix(".latency")
        by_owner[owner] = by_owner.get(owner, zeros) + parts[part]
    owners = sorted(by_owner)
    return Labels(np.argmax([by_owner[owner] for owner in owners], axis=0).astype(np.int16), tuple(owners))


def _most_points(tape: JobTape) -> int:
    """In one call."""
    values_a_point = sum(len(corrected.arguments) + 4 for corrected in tape.corrected)
    return max(1, _CORRECTED_AT_ONCE // values_a_point) if values_a_point else sys.maxsize


def copies_by_part(tape: JobTape) -> dict[str, list[int]]:
    """For each part of a breakdown, the instructions from `Tape.term` whose shares of the time make it up."""
    copies: dict[str, list[int]] = {}
    for term, of_term in tape.terms.items():
        copies.setdefault(part_of(term), []).extend(of_term)
    return copies


def reason_at(tape: JobTape, points: Points, time: np.ndarray) -> Labels:
    if not tape.shortfalls or not (infeasible := np.isinf(time)).any():
        return Labels.of("")
    is_short = tape.tape.play(points, tuple(tape.shortfalls.values())) > 0
    return Labels(
        np.where(infeasible, is_short.argmax(axis=0) + 1, 0).astype(np.int16), ("", *tape.shortfalls)
    )


def with_residuals(
    tape: JobTape,
    points: Points,
    bar: np.ndarray | None = None,
    with_errors: bool = False,
    with_slopes: bool = False,
) -> Points:
    """The points, with what shared links add to each corrected part as further inputs."""
    if not tape.corrected or not points.size:
        return points
    values = dict(points.values)
    bar = np.full(points.size, np.inf) if bar is None or len(tape.corrected) > 1 else np.ravel(bar)
    for corrected in tape.corrected:
        played = tape.tape.play(points, (corrected.counted, *corrected.arguments)).reshape(-1, points.size)
        slopes = np.zeros(played[1:].shape) if with_slopes else None
        residual, error = corrected.correction.at(Request(played[1:], played[0], bar, with_errors, slopes))
        values[corrected.residual] = residual.reshape(points.shape)
        values[corrected.error] = error.reshape(points.shape)
        for k, slope in enumerate(() if slopes is None else slopes):
            values[corrected.slope(k)] = slope.reshape(points.shape)
    return Points(values)


class FormulaContest:
    """The least time of some models of one design that need no correction, found in one pass."""

    def __init__(self, models: Mapping[int, JobModel]) -> None:
        self._models = models
        self._tapes: dict[frozenset[str], tuple[Tape, int, int]] = {}

    def fastest(self, values: Values, with_winner: bool) -> tuple[np.ndarray, np.ndarray | None]:
        if (given := frozenset(values)) not in self._tapes:
            self._tapes[given] = self._written(given)
        tape, time, winner = self._tapes[given]
        played = tape.play(Points(values), (time, winner) if with_winner else (time,))
        return played[0, ...], played[1, ...].astype(np.int16) if with_winner else None

    def _written(self, given: frozenset[str]) -> tuple[Tape, int, int]:
        job = next(iter(self._models.values())).job
        tape = Tape(job.definitions, job.ranges, given)
        best, winner_from_1 = tape.constant(np.inf), tape.zero
        for key, model in sorted(self._models.items()):
            time = JobTape(model.job, model.whole, given, tape).time
            if_faster = tape.plus(None, tape.add(op.LESS, time, best), key + 1)
            winner_from_1, best = tape.add(op.MAX, winner_from_1, if_faster), tape.add(op.MIN, best, time)
        return tape, best, tape.plus(winner_from_1, tape.constant(1), -1)
