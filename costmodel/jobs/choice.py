"""Pricing a design: point by point, the fastest of its jobs that is feasible."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from costmodel.inputs.expressions import LabelColumn, Labels
from costmodel.jobs.caveats import BORROWED, SKIPPED, UNCORRECTED, Caveat
from costmodel.jobs.design import Design
from costmodel.jobs.job import Detail, Engine, Job, Priced, Pricer
from schedules.errors import NotApplicable, TooLarge


class Choice:
    """A design's jobs, prepared by an engine. `skipped` names those that `auto` found too large."""

    def __init__(self, design: Design, engine: Engine) -> None:
        self.design, self.reason = design, design.reason
        self.jobs: list[Job] = []
        self.pricers: list[Pricer] = []
        skipped = list(design.skipped)
        is_auto = design.labels.get("algorithm") == "auto"
        for job in design.jobs:
            try:
                self.pricers.append(engine(job))
                self.jobs.append(job)
            except NotApplicable as error:
                self.reason = str(error)
            except TooLarge:
                if not is_auto:
                    raise
                skipped.append(job.algorithm)
                self.reason = "every algorithm is too large"
        self.skipped = tuple(dict.fromkeys(skipped))

    @property
    def caveats(self) -> tuple[Caveat, ...]:
        jobs = zip(self.jobs, self.pricers, strict=True)
        rough = [job.algorithm for job, pricer in jobs if getattr(pricer, "uncorrected", False)]
        borrowing = [self.design.labels["algorithm"] if self.design.collective else "the program"]
        found = {
            SKIPPED: self.skipped,
            UNCORRECTED: rough,
            BORROWED: borrowing * (self.design.borrows and bool(self.jobs)),
        }
        return tuple((sentence, name) for sentence, names in found.items() for name in names)

    def price(self, values: Mapping[str, Any], detail: Detail) -> tuple[Priced, np.ndarray]:
        """Also gives the place in `jobs` of each point's winner, or -1 where there is none."""
        if len(self.jobs) == 1:
            priced = self.pricers[0].price(values, detail)
            return priced, -np.isinf(priced.time).view(np.int8)
        time, winner = self.fastest(values)
        contended, parts = np.zeros(time.shape, bool), dict[str, np.ndarray]()
        reason, bottleneck = LabelColumn(time.shape), LabelColumn(time.shape)
        if not self.jobs:
            reason.put(..., Labels.of(self.reason))
        for place in np.unique(winner).tolist() if self.jobs else ():
            won = winner == place
            if (
                place >= 0
                and not detail
                and (known := getattr(self.pricers[place], "contended", None)) is not None
            ):
                contended[won] = known
                continue
            priced = self.pricers[max(place, 0)].price(_at(values, won), detail)
            contended[won] = priced.contended & (place >= 0)
            reason.put(won, priced.reason)
            bottleneck.put(won, priced.bottleneck or Labels.of(""))
            for part, share in (priced.parts or {}).items():
                parts.setdefault(part, np.where(winner < 0, np.nan, 0.0))[won] = share
        return Priced(time, contended, reason.labels, bottleneck.labels, parts), winner

    def fastest(self, values: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """The least time at each point, and the first job that gives it."""
        shape = np.broadcast_shapes(*map(np.shape, values.values()))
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


def _at(values: Mapping[str, Any], chosen: np.ndarray) -> dict[str, Any]:
    return {name: np.broadcast_to(v, chosen.shape)[chosen] if np.ndim(v) else v for name, v in values.items()}
