"""Pricing a design: point by point, the fastest of its jobs that is feasible."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Labels, Scope, evaluate
from costmodel.programs.caveats import (
    BORROWED,
    NOTE,
    SKIPPED,
    UNCORRECTED,
    UNSHARED,
    Caveat,
    unshared_memories,
)
from costmodel.programs.design import Design
from costmodel.programs.job import Detail, Engine, Job, Priced, Pricer, joined
from schedules.errors import NotApplicable, TooLarge

Values = Mapping[str, Any]


class Choice:
    """A design's jobs, each prepared by an engine once some point may need it.

    Each operation of a program takes the option that is fastest on its own. `jobs` then holds the
    combinations that points have needed so far.
    """

    def __init__(self, design: Design, engine: Engine) -> None:
        self.design, self._engine = design, engine
        self.options = [
            Choice(replace(design, jobs=jobs, options=(), skipped=(), borrowed=()), engine)
            for jobs in design.options
        ]
        self.jobs: list[Job] = []
        self.prepared: dict[int, Pricer] = {}  # By the place in `jobs`.
        self._failures: dict[Job, Exception] = {}
        self._bounds: dict[int, Any] = {}
        self._combinations: dict[tuple[int, ...], Job] = {}
        self._by_estimates = any(job.estimate is not None for job in design.jobs)
        for job in design.jobs:
            place, least = len(self.jobs), getattr(engine, "bound", None) if len(design.jobs) > 1 else None
            if not self._by_estimates:
                if least and (bound := self._tried(least, job)):
                    self._bounds[place] = bound
                elif pricer := self._tried(engine, job):
                    self.prepared[place] = pricer
            self.jobs += [job] * (job not in self._failures)
        plain = {k: p for k, p in self.prepared.items() if not getattr(p, "is_corrected", True)}
        self._contest = engine.contest(plain) if plain and hasattr(engine, "contest") else None
        self._others = sorted(self.prepared.keys() - (plain.keys() if self._contest else set()))

    @property
    def pricers(self) -> list[Pricer]:
        """Those of all the jobs, which are now prepared."""
        return [pricer for place in range(len(self.jobs)) if (pricer := self.pricer(place))]

    @property
    def reason(self) -> str:
        """Why nothing can run, if that is so."""
        for error in self._failures.values():
            if isinstance(error, TooLarge):
                return "every algorithm is too large"
        own = [
            *(str(error) for error in self._failures.values()),
            *(o.reason for o in self.options if o.is_void),
        ]
        return own[-1] if own else self.design.reason

    @property
    def is_void(self) -> bool:
        if self.options:
            return any(option.is_void for option in self.options)
        return all(job in self._failures for job in self.jobs)

    @property
    def skipped(self) -> tuple[str, ...]:
        """The algorithms that `auto` found too large."""
        own = [job.algorithm for job, error in list(self._failures.items()) if isinstance(error, TooLarge)]
        return tuple(
            dict.fromkeys([*self.design.skipped, *own, *(n for o in self.options for n in o.skipped)])
        )

    @property
    def caveats(self) -> tuple[Caveat, ...]:
        pairs = list(self.prepared.items())
        found = {
            SKIPPED: self.skipped,
            UNCORRECTED: [
                self.jobs[k].algorithm for k, pricer in pairs if getattr(pricer, "uncorrected", False)
            ],
            BORROWED: self.design.borrowed * bool(pairs),
            NOTE: self.design.notes,
            UNSHARED: list(unshared_memories(self.design, self.jobs)),
        }
        return tuple((sentence, name) for sentence, names in found.items() for name in names)

    def pricer(self, place: int) -> Pricer | None:
        if place not in self.prepared and (pricer := self._tried(self._engine, self.jobs[place])):
            self.prepared.setdefault(place, pricer)
        return self.prepared.get(place)

    def price(self, values: Values, detail: Detail) -> tuple[Priced, np.ndarray]:
        """Also gives the place in `jobs` of each point's winner, or -1 where there is none."""
        if len(self.jobs) == 1 and not self.options and (only := self.pricer(0)):
            priced = only.price(values, detail)
            return priced, -np.isinf(priced.time).view(np.int8)
        time, winner = self.fastest(values)
        pieces = []
        for place in (
            np.flatnonzero(np.bincount(winner.ravel() + len(self.jobs) + 1)) - len(self.jobs) - 1
        ).tolist():
            won = winner == place
            pricer = self.prepared.get(place if place >= 0 else ~place) or self._any_pricer()
            if pricer is None:
                priced = Priced(time[won], False, Labels.of(self.reason))
            elif place >= 0 and not detail and (known := getattr(pricer, "contended", None)) is not None:
                priced = Priced(time[won], known, Labels.of(""))
            elif won.all():
                priced, won = pricer.price(values, detail), ...
            else:
                priced = pricer.price(_at(values, won), detail)
            pieces.append((won, priced._replace(contended=priced.contended & (place >= 0))))
        return joined(time.shape, pieces)._replace(time=time), winner.clip(min=-1)

    def fastest(self, values: Values, with_winner: bool = True) -> tuple[np.ndarray, Any]:
        """The time at each point, and the first job that gives it; where none can, ~ one that says why."""
        if self._contest and not self._others and not self._bounds:
            return self._contest.fastest(values, with_winner)
        race = _Race(values, self._contest and self._contest.fastest(values, True))
        if self.options:
            self._combined(race)
        elif self._by_estimates:
            self._estimated(race)
        else:
            self._enter(race, self._others)
            for place, bound in sorted(self._bounds.items(), key=lambda item: item[1].n_steps):
                could_win = self._tried(lambda _: bound(values, race.best), self.jobs[place])  # noqa: B023
                if could_win is not None and could_win.any() and self.pricer(place):
                    self._enter(race, [place], could_win)
        return race.best, race.winner

    def _any_pricer(self) -> Pricer | None:
        """To say why no job is feasible."""
        return next(filter(None, map(self.pricer, [*self.prepared, *self._bounds])), None)

    def _tried(self, use: Callable[[Job], Any], job: Job) -> Any:
        try:
            return None if job in self._failures else use(job)
        except (NotApplicable, TooLarge) as error:
            if isinstance(error, TooLarge) and (
                self.design.labels.get("algorithm") != "auto" or self.options
            ):
                raise
            self._failures[job] = type(error)(str(error))
            return None

    def _enter(self, race: _Race, places: list[int], among: np.ndarray | bool = True) -> None:
        """Jobs that need a correction come last, first where they look fastest, then where they could win."""
        pricers: dict[int, Any] = {place: self.prepared[place] for place in places}
        rough = {k: p.rough(race.values) for k, p in pricers.items() if getattr(p, "is_corrected", False)}
        for place in sorted(pricers.keys() - rough.keys()):
            race.enter(place, ..., pricers[place].price(race.values, Detail.TIME).time)
        least = np.minimum.reduce([time for time, _ in rough.values()]) if rough else np.inf
        for is_leading in (True, False):
            for place, (time, floor) in rough.items():
                could_win = (floor <= race.best) & (time < np.inf) & among
                if (own := np.asarray(could_win & ((time == least) == is_leading))).any():
                    race.enter(place, own, pricers[place].time_below(_at(race.values, own), race.best[own]))

    def _estimated(self, race: _Race) -> None:
        """The feasible job with the least estimate. One that has none comes last."""
        scope, shape = Scope(self.design.definitions, race.values), race.best.shape
        estimates = [np.inf if job.estimate is None else evaluate(job.estimate, scope) for job in self.jobs]
        for places in np.argsort(np.broadcast_arrays(*estimates), axis=0, kind="stable"):
            if not (lacking := np.isinf(race.best)).any():
                break
            for place in np.unique(places).tolist():
                if (own := np.asarray(lacking & np.broadcast_to(places == place, shape))).any():
                    self._price_alone(race, place, own)

    def _combined(self, race: _Race) -> None:
        assert self.design.combine is not None
        picks = [option.fastest(race.values)[1].ravel() for option in self.options]
        if self.is_void:
            return
        kinds, first = np.zeros(race.best.size, np.int64), np.zeros(1, np.int64)
        for pick in filter(np.ptp, picks):
            _, first, kinds = np.unique((kinds << 17) + pick, return_index=True, return_inverse=True)
        for kind, point in enumerate(first.tolist()):
            own = [(o, int(pick[point])) for o, pick in zip(self.options, picks, strict=True)]
            key = tuple(o.design.jobs.index(o.jobs[k if k >= 0 else min(o.prepared)]) for o, k in own)
            if (
                key not in self._combinations
                and self._combinations.setdefault(key, job := self.design.combine(key)) is job
            ):
                self.jobs.append(job)
            self._price_alone(
                race, self.jobs.index(self._combinations[key]), (kinds == kind).reshape(race.best.shape)
            )

    def _price_alone(self, race: _Race, place: int, own: np.ndarray) -> None:
        if pricer := self.pricer(place):
            index: Any = ... if own.all() else own
            time = pricer.price(race.values if index is ... else _at(race.values, own), Detail.TIME).time
            race.best[index], race.winner[index] = time, np.where(np.isinf(time), ~place, place)


class _Race:
    """The best time so far at each point, and whose it is."""

    def __init__(self, values: Values, so_far: tuple[np.ndarray, np.ndarray] | None) -> None:
        self.values, shape = values, np.broadcast_shapes(*map(np.shape, values.values()))
        self.best, self.winner = so_far or (np.full(shape, np.inf), np.full(shape, -1, np.int16))

    def enter(self, place: int, index: Any, time: np.ndarray) -> None:
        best, winner = self.best[index], self.winner[index]
        wins = (time < best) | ((time == best) & (place < winner))
        np.copyto(best, time, where=wins)
        np.copyto(winner, place, where=wins)
        if index is not ...:
            self.best[index], self.winner[index] = best, winner


def _at(values: Values, chosen: np.ndarray) -> dict[str, Any]:
    return {name: np.broadcast_to(v, chosen.shape)[chosen] if np.ndim(v) else v for name, v in values.items()}
