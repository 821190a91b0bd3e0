"""Pricing one compiled job: times, what they are made of, and their derivatives."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from costmodel.inputs.expressions import Labels
from costmodel.jobs.job import Detail, Job, Priced
from costmodel.model.compiler.compiled import Compiled, compile_job, structure_of
from costmodel.model.job_tape import JobTape
from costmodel.model.kernels.points import Points
from costmodel.model.terms import directions, part_of
from schedules.errors import NotApplicable, TooLarge

SHARING = "sharing"  # The part of a breakdown that the correction for shared links adds, or takes away.
_CORRECTED_AT_ONCE = (
    2**21
)  # A correction holds some twenty arrays of the points, so larger calls go in parts.


class _Corrected(NamedTuple):
    time: np.ndarray
    excess: np.ndarray  # Zero where the floor decides.
    on_floor: np.ndarray
    slopes: np.ndarray | None


class JobModel:
    """The `Pricer` of the compiled engine."""

    def __init__(self, job: Job, compiled: Compiled) -> None:
        self.job, self.compiled = job, compiled
        self._defined = frozenset(name for name, value in job.definitions.items() if value.op != "number")
        self._tapes: dict[frozenset[str], JobTape] = {}
        self._floor_tapes: dict[frozenset[str], JobTape] = {}

    def tape(self, given: Iterable[str] = ()) -> JobTape:
        """The tape for points that give these names.

        One formula serves all, except that a value cuts a setting loose from an expression that defines it.
        A job with no formula for every point usually has one for those that vary only what is given.
        """
        compiled = self.compiled
        key = self._defined.intersection(given) if compiled.formula else frozenset(given)
        if key not in self._tapes:
            paths = compiled.formula
            if compiled.finder:
                paths = compiled.finder.formula_along(directions(self.job, compiled.features, key))
            self._tapes[key] = JobTape(self.job, compiled, key, paths or compiled.paths)
        return self._tapes[key]

    def time(self, points: Points) -> np.ndarray:
        if self.compiled.correction is None:
            tape = self.tape(points.values)
            return tape.tape.play(points, (tape.time,))[0, ...]
        if points.size <= _CORRECTED_AT_ONCE:
            return self._corrected(points).time
        time = np.empty(points.shape)
        for index, part in points.halves():
            time[index] = self.time(part)
        return time

    @property
    def contended(self) -> bool:
        return self.compiled.contended

    @property
    def uncorrected(self) -> bool:
        return self.compiled.uncorrected

    @property
    def cheap_bound(self) -> Callable[[Mapping[str, Any]], np.ndarray] | None:
        """A lower bound on the time, where that is much quicker to find than the time itself."""
        is_slow = self.compiled.correction or (self.contended and self.compiled.finder)
        return self._floor if is_slow else None

    def _floor(self, values: Mapping[str, Any]) -> np.ndarray:
        key = self._defined.intersection(values)
        if key not in self._floor_tapes:
            self._floor_tapes[key] = JobTape(self.job, self.compiled, key, None)
        tape = self._floor_tapes[key]
        return tape.tape.play(Points(values), (tape.floor,))[0, ...]

    def price(self, values: Mapping[str, Any], detail: Detail) -> Priced:
        points, tape = Points(values), self.tape(values)
        corrected = self._corrected(points) if self.compiled.correction and detail else None
        time = corrected.time if corrected else self.time(points)
        infeasible, reason = np.isinf(time), Labels.of("")
        if infeasible.any():
            lacking = tape.tape.play(points, tuple(tape.lacks.values())) > 0
            reason = Labels(
                np.where(infeasible, lacking.argmax(axis=0) + 1, 0).astype(np.int16), ("", *tape.lacks)
            )
        if not detail:
            return Priced(time, self.contended, reason)

        groups: dict[str, list[int]] = {}
        for term, place in tape.terms.items():
            groups.setdefault(part_of(term) if detail == Detail.BREAKDOWN else term.owner, []).append(place)
        results: tuple[int, ...] = (tape.time,)
        seeds = None
        if corrected:
            results, seeds = (
                (tape.counted, tape.floor),
                np.array([~corrected.on_floor, corrected.on_floor], float),
            )
        shares = dict(
            zip(groups, tape.tape.play_back(points, results, seeds, list(groups.values())), strict=True)
        )
        bottleneck = _largest_owner(tape, shares, detail, ~infeasible & (time > 0))
        if detail < Detail.BREAKDOWN:
            return Priced(time, self.contended, reason, bottleneck)
        shares |= {SHARING: corrected.excess} if corrected else {}
        parts = {part: np.where(infeasible, np.nan, share) for part, share in shares.items()}
        return Priced(time, self.contended, reason, bottleneck, parts)

    def gradient(self, points: Points) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The time, and its derivative by each of the points' settings."""
        tape = self.tape(points.values)
        results: tuple[int, ...] = (tape.time,)
        if self.compiled.correction is None:
            time, seeds = self.time(points), None
        else:
            time, _, on_floor, slopes = self._corrected(points, with_slopes=True)
            results = (tape.counted, tape.floor, *tape.places)
            seeds = np.concatenate((np.array([~on_floor, on_floor], float), slopes * ~on_floor))
        wanted = [[tape.tape.named(name)] for name in points.values]
        derivatives = tape.tape.play_back(points, results, seeds, wanted)
        return time, {
            name: np.where(np.isinf(time), np.nan, d)
            for name, d in zip(points.values, derivatives, strict=True)
        }

    def _corrected(self, points: Points, with_slopes: bool = False) -> _Corrected:
        tape, correction = self.tape(points.values), self.compiled.correction
        assert correction is not None
        played = tape.tape.play(points, (tape.time, tape.counted, tape.floor, *tape.places))
        (guarded, counted, floor), places = played[:3], played[3:].reshape(len(tape.places), points.size)
        infeasible = np.isinf(guarded)
        places[:, infeasible.ravel()] = 0  # No probe is run for a point that cannot work.
        slopes = np.empty(places.shape) if with_slopes else None
        excess = correction.excess(places, slopes).reshape(points.shape)
        on_floor = np.asarray(counted + excess < floor)
        time = np.where(infeasible, np.inf, np.maximum(counted + excess, floor))
        shaped = None if slopes is None else slopes.reshape(len(places), *points.shape)
        return _Corrected(time, np.where(on_floor, 0.0, excess), on_floor, shaped)


def _largest_owner(
    tape: JobTape, shares: dict[str, np.ndarray], detail: Detail, has_one: np.ndarray
) -> Labels:
    by_owner = shares
    if detail == Detail.BREAKDOWN:
        by_owner = {}
        for owner, part in dict.fromkeys((term.owner, part_of(term)) for term in tape.terms):
            by_owner[owner] = by_owner.get(owner, 0) + shares[part]
    codes, most = np.zeros(has_one.shape, np.int16), np.zeros(has_one.shape)
    for code, share in enumerate(by_owner.values(), 1):
        np.maximum(codes, (share > most) * np.int16(code), out=codes)
        np.maximum(most, share, out=most)
    return Labels(codes * has_one, ("", *by_owner))


class CompiledEngine:
    """The `Engine` that compiles. It keeps what it has compiled, so each structure is compiled once."""

    def __init__(self) -> None:
        self._compiled: dict[Hashable, Compiled | NotApplicable | TooLarge] = {}

    @property
    def n_compiled(self) -> int:
        return len(self._compiled)

    def __call__(self, job: Job) -> JobModel:
        key = structure_of(job)
        if key not in self._compiled:
            try:
                self._compiled[key] = compile_job(job)
            except (NotApplicable, TooLarge) as error:
                self._compiled[key] = type(error)(
                    str(error)
                )  # Without the traceback, which holds the schedule.
        compiled = self._compiled[key]
        if isinstance(compiled, Exception):
            raise type(compiled)(str(compiled))
        return JobModel(job, compiled)
