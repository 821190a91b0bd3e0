"""Pricing one compiled job: times, what they are made of, and their derivatives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Expr, Labels
from costmodel.jobs.job import Detail, Job, Priced, joined
from costmodel.model.compiler.correction import UNKNOWN
from costmodel.model.composing.composition import Composition
from costmodel.model.excess import find_excess
from costmodel.model.job_tape import SHARING, JobTape
from costmodel.model.kernels.points import Points
from costmodel.model.terms import balanced, part_of, unit_value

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
        """Whether a time takes more than a formula."""
        return any(part.compiled.correction or part.compiled.sharing.is_solved for part in self.whole.parts)

    @property
    def uncorrected(self) -> bool:
        return any(part.compiled.sharing.doubt == UNKNOWN for part in self.whole.parts)

    @property
    def usage(self) -> dict[str, Expr]:
        """In the whole machine: "LEVEL.bytes", "MEMORY.bytes", "reduce.bytes" and "compute.operations"."""
        found: dict[str, list[Expr]] = {}
        for part, count in zip(self.whole.parts, self.whole.counts, strict=True):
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
            return tape.tape.play(find_excess(tape, points, bar).points, (tape.time,))[0, ...]
        time = np.empty(points.shape)
        for index, part in points.halves():
            time[index] = self.time(part, None if bar is None else bar[index])
        return time

    def time_below(self, values: Mapping[str, Any], bar: np.ndarray) -> np.ndarray:
        return self.time(Points(values), bar)

    def rough(self, values: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """The time without its correction, and a floor that it keeps with it."""
        tape = self.tape(values)
        played = tape.tape.play(Points(values), (tape.time, tape.floor))
        return played[0, ...], played[1, ...]

    def price(self, values: Mapping[str, Any], detail: Detail) -> Priced:
        points, tape = Points(values), self.tape(values)
        if detail and self._is_too_much(tape, points):
            return joined(
                points.shape, [(index, self.price(p.values, detail)) for index, p in points.halves()]
            )
        error: Any = 0.0
        if detail and self.contended:
            points = find_excess(tape, points).points
            played = tape.tape.play(points, (tape.time, tape.error))
            time = played[0, ...]
            error = np.divide(played[1], time, out=np.zeros(time.shape), where=(time > 0) & (time < np.inf))
        else:
            time = self.time(points)
        infeasible, reason = np.isinf(time), Labels.of("")
        if infeasible.any():
            lacking = tape.tape.play(points, tuple(tape.lacks.values())) > 0
            codes = np.where(infeasible, lacking.argmax(axis=0) + 1, 0)
            reason = Labels(codes.astype(np.int16), ("", *tape.lacks))
        if not detail:
            return Priced(time, self.contended, reason)

        groups: dict[str, list[int]] = {}
        for term, places in tape.terms.items():
            if detail == Detail.BREAKDOWN or term != SHARING:
                groups.setdefault(part_of(term) if detail == Detail.BREAKDOWN else term.owner, []).extend(
                    places
                )
        titles = tape.titles if detail == Detail.BREAKDOWN and "" not in tape.titles else {}
        rows = tape.tape.play_back(points, (tape.time,), None, [*groups.values(), *titles.values()])
        shares = dict(zip(groups, rows, strict=False))
        bottleneck = _largest_owner(tape, shares, detail, ~infeasible & (time > 0))
        if detail < Detail.BREAKDOWN:
            return Priced(time, self.contended, reason, bottleneck, None, error)
        parts, operations = (
            {key: np.where(infeasible, np.nan, share) for key, share in zip(keys, own, strict=False)}
            for keys, own in ((groups, rows), (titles, rows[len(groups) :]))
        )
        return Priced(time, self.contended, reason, bottleneck, parts, error, operations or None)

    def gradient(self, points: Points) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The time, and its derivative by each of the points' settings."""
        tape = self.tape(points.values)
        excess = find_excess(tape, points, with_slopes=True)
        time = tape.tape.play(excess.points, (tape.time,))[0, ...]
        wanted = [[tape.tape.named(name)] for name in points.values]
        extras = [[tape.tape.extra(shared.excess)] for shared in tape.shared]
        slopes = tape.tape.play_back(excess.points, (tape.time,), None, wanted + extras)
        found = slopes[: len(wanted)]
        if extras:
            places = tuple(place for shared in tape.shared for place in shared.places)
            seeds = np.concatenate(
                [own * by for own, by in zip(excess.slopes, slopes[len(wanted) :], strict=True)]
            )
            found += tape.tape.play_back(points, places, seeds, wanted)
        if tape.lacks:
            found[:, np.isinf(time)] = np.nan
        return time, {name: found[k, ...] for k, name in enumerate(points.values)}

    def _is_too_much(self, tape: JobTape, points: Points) -> bool:
        return (
            points.size > 1 and points.size * sum(len(s.places) + 4 for s in tape.shared) > _CORRECTED_AT_ONCE
        )


def _largest_owner(
    tape: JobTape, shares: dict[str, np.ndarray], detail: Detail, has_one: np.ndarray
) -> Labels:
    by_owner = shares
    if detail == Detail.BREAKDOWN:
        by_owner = {}
        for owner, part in dict.fromkeys(
            (term.owner, part_of(term)) for term in tape.terms if term != SHARING
        ):
            by_owner[owner] = by_owner.get(owner, 0) + shares[part]
    codes, most = np.zeros(has_one.shape, np.int16), np.zeros(has_one.shape)
    for code, share in enumerate(by_owner.values(), 1):
        np.maximum(codes, (share > most) * np.int16(code), out=codes)
        np.maximum(most, share, out=most)
    return Labels(codes * has_one, ("", *by_owner))
