"""Pricing a design: point by point, the fastest of its jobs that is feasible."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from costmodel.inputs.expressions import LabelColumn, Labels, Scope, evaluate
from costmodel.jobs.caveats import BORROWED, SKIPPED, UNCORRECTED, UNSHARED, Caveat, unshared_memories
from costmodel.jobs.design import Design
from costmodel.jobs.job import Detail, Engine, Job, Priced, Pricer
from schedules.errors import NotApplicable, TooLarge


class Choice:
    """A design's jobs, prepared by an engine. `skipped` names those that `auto` found too large.

    Each operation of a program takes the option that is fastest on its own. `jobs` then holds the
    combinations that points have needed so far.
    """

    def __init__(self, design: Design, engine: Engine) -> None:
        self.design, self.reason, self._engine = design, design.reason, engine
        self._prepared: dict[Hashable, tuple[Job, Pricer]] = {}
        self.options = [
            Choice(replace(design, jobs=jobs, options=(), skipped=(), borrowed=()), engine)
            for jobs in design.options
        ]
        self._skipped = list(design.skipped)
        for place, job in enumerate(design.jobs):
            self._prepare(place, job)
        for option in self.options:
            self.reason = self.reason if option.jobs else option.reason

    @property
    def jobs(self) -> list[Job]:
        return [job for job, _ in list(self._prepared.values())]

    @property
    def pricers(self) -> list[Pricer]:
        return [pricer for _, pricer in list(self._prepared.values())]

    @property
    def skipped(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self._skipped, *(name for o in self.options for name in o.skipped)]))

    @property
    def caveats(self) -> tuple[Caveat, ...]:
        pairs = list(self._prepared.values())
        found = {
            SKIPPED: self.skipped,
            UNCORRECTED: [job.algorithm for job, pricer in pairs if getattr(pricer, "uncorrected", False)],
            BORROWED: self.design.borrowed * bool(pairs),
            UNSHARED: list(unshared_memories(self.design, self.jobs)),
        }
        return tuple((sentence, name) for sentence, names in found.items() for name in names)

    def _prepare(self, key: Hashable, job: Job) -> None:
        try:
            self._prepared.setdefault(key, (job, self._engine(job)))
        except NotApplicable as error:
            self.reason = str(error)
        except TooLarge:
            if self.design.labels.get("algorithm") != "auto" or self.options:
                raise
            self._skipped.append(job.algorithm)
            self.reason = "every algorithm is too large"

    def price(self, values: Mapping[str, Any], detail: Detail) -> tuple[Priced, np.ndarray]:
        """Also gives the place in `jobs` of each point's winner, or -1 where there is none."""
        if len(self._prepared) == 1 and not self.options:
            priced = self.pricers[0].price(values, detail)
            return priced, -np.isinf(priced.time).view(np.int8)
        time, winner = self.fastest(values)
        pricers = self.pricers
        contended, parts = np.zeros(time.shape, bool), dict[str, np.ndarray]()
        reason, bottleneck = LabelColumn(time.shape), LabelColumn(time.shape)
        if not pricers:
            reason.put(..., Labels.of(self.reason))
        for place in np.unique(winner).tolist() if pricers else ():
            won = winner == place
            if (
                place >= 0
                and not detail
                and (known := getattr(pricers[place], "contended", None)) is not None
            ):
                contended[won] = known
                continue
            priced = pricers[place if place >= 0 else ~place].price(_at(values, won), detail)
            contended[won] = priced.contended & (place >= 0)
            reason.put(won, priced.reason)
            bottleneck.put(won, priced.bottleneck or Labels.of(""))
            for part, share in (priced.parts or {}).items():
                parts.setdefault(part, np.where(winner < 0, np.nan, 0.0))[won] = share
        return Priced(time, contended, reason.labels, bottleneck.labels, parts), winner.clip(min=-1)

    def fastest(self, values: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """The time at each point, and the first job that gives it; where none can, ~ one that says why."""
        shape = np.broadcast_shapes(*map(np.shape, values.values()))
        if self.options:
            return self._combined(values, shape)
        if any(job.estimate is not None for job in self.jobs):
            return self._by_estimate(values, shape)
        best, winner = np.full(shape, np.inf), np.full(shape, -1, np.int16)
        # A job that is slow to price comes last, and is priced only where a lower bound says it could win.
        bounds = [getattr(pricer, "cheap_bound", None) for pricer in self.pricers]
        for place in sorted(range(len(bounds)), key=lambda place: bounds[place] is not None):
            pricer, bound = self.pricers[place], bounds[place]
            if bound is None or (could_win := bound(values) <= best).all():
                time = pricer.price(values, Detail.TIME).time
            else:
                time = np.full(shape, np.inf)
                time[could_win] = (
                    pricer.price(_at(values, could_win), Detail.TIME).time if could_win.any() else 0
                )
            wins = (time < best) | ((time == best) & (place < winner))
            np.copyto(best, time, where=wins)
            np.copyto(winner, place, where=wins)
        return best, winner

    def _by_estimate(
        self, values: Mapping[str, Any], shape: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The feasible job with the least estimate. One that has none comes last."""
        scope = Scope(self.design.definitions, values)
        estimates = [np.inf if job.estimate is None else evaluate(job.estimate, scope) for job in self.jobs]
        order = np.argsort([np.broadcast_to(e, shape) for e in estimates], axis=0, kind="stable")
        time, winner = np.full(shape, np.inf), np.full(shape, -1, np.int16)
        for places in order:
            for place in np.unique(places[np.isinf(time)]).tolist():
                own = np.asarray(np.isinf(time) & (places == place))
                time[own], winner[own] = self.pricers[place].price(_at(values, own), Detail.TIME).time, place
        return time, np.where(np.isinf(time), -1, winner)

    def _combined(self, values: Mapping[str, Any], shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        time, winner = np.full(shape, np.inf), np.full(shape, -1, np.int32)
        if not all(option.jobs for option in self.options):
            return time, winner
        assert self.design.combine is not None
        picks = [np.maximum(option.fastest(values)[1], 0).ravel() for option in self.options]
        kinds, first = np.zeros(time.size, np.int64), np.zeros(0, np.int64)
        for pick in picks:
            _, first, kinds = np.unique(kinds << 16 | pick, return_index=True, return_inverse=True)
        for kind, point in enumerate(first.tolist()):
            key = tuple(list(o._prepared)[pick[point]] for o, pick in zip(self.options, picks, strict=True))
            if key not in self._prepared:
                self._prepare(key, self.design.combine(cast(tuple[int, ...], key)))
            if key in self._prepared:
                own, place = (kinds == kind).reshape(shape), list(self._prepared).index(key)
                found = self._prepared[key][1].price(_at(values, own), Detail.TIME).time
                time[own], winner[own] = found, np.where(np.isinf(found), ~place, place)
        return time, winner


def _at(values: Mapping[str, Any], chosen: np.ndarray) -> dict[str, Any]:
    return {name: np.broadcast_to(v, chosen.shape)[chosen] if np.ndim(v) else v for name, v in values.items()}
