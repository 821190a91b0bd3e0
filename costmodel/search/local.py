"""Finding the best values of the continuous variables, for one choice of everything else.

A Sobol scan finds starts, and SLSQP descends from them on exact gradients. Where it ends at a point that the
first-order conditions do not vouch for (the kink of a max, the edge of what fits in a memory, a step in a
cost), differential evolution carries on from there. Only a point that was seen to be feasible is returned.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy  # It loads `optimize` on first use, which a search over listed values never comes to.

from costmodel.search.landscape import FAR, Heights, Landscape
from costmodel.studies.ranges import sobol
from costmodel.sweeps.pareto import pareto_front
from schedules.arrays import Floats

INFEASIBLE = 1e3  # Above any scaled score.
_CAP_SLACK = 1e-8
_STATIONARY = (
    1e-4  # The most that the scaled score may still fall across the whole box, at the present slope.
)
_STARTS = 4


class Found(NamedTuple):
    coordinates: Floats
    scores: Floats


def scan(land: Landscape, seed: int) -> Floats:
    """Points spread over the unit cube, after its middle and its two far corners."""
    return _scan(len(land.variables), 4 if land.is_costly else 6 + min(len(land.variables), 4), seed)


@lru_cache(maxsize=8)
def _scan(dimensions: int, power: int, seed: int) -> Floats:
    spread = sobol(2**power, dimensions, seed)
    return np.vstack([np.outer([0.5, 0, 1], np.ones(dimensions)), spread])


def units_of(scores: Floats) -> Floats:
    """For each objective, the unit in which `arcsinh` of it has slopes near 1.

    Where it keeps one sign, that makes a logarithm of it, and so every change a relative one.
    """
    finite = scores[np.isfinite(scores).all(axis=1)]
    if not len(finite):
        return np.ones(scores.shape[1])
    one_sign = (finite > 0).all(axis=0) | (finite < 0).all(axis=0)
    units = np.where(one_sign, abs(finite).min(axis=0), np.median(abs(finite), axis=0)) / 100
    return np.where(units > 0, units, np.maximum(abs(finite).max(axis=0), 1e-300))


class Search:
    """Keeps a pool of the points worth starting from, which each search adds to."""

    def __init__(self, land: Landscape, listed: Mapping[str, Any], seed: int) -> None:
        starts = scan(land, seed)
        self.land, self.listed, self._seed = land, listed, seed
        self.points = land.repaired(listed, starts)
        self.heights = self.at(self.points)
        self.units = units_of(self.heights.scores)
        # SLSQP cannot take a constraint that the variables do not move.
        self.moving = np.ptp(land.limits(listed, land.numbers(starts[:16]))[0], axis=0) > 0
        self.moving |= np.ptp(self.heights.margins, axis=0) > 0
        self.has_cliffs = land.has_jumps or not self.heights.works.all()

    def at(self, coordinates: Floats, slopes: bool = False) -> Heights:
        return self.land.at(self.listed, self.land.numbers(coordinates), slopes)

    def add(self, coordinates: Floats) -> None:
        self.points = np.vstack([self.points, coordinates])
        self.heights = Heights(*map(np.concatenate, zip(self.heights, self.at(coordinates), strict=True)))

    def thin(self) -> None:
        """Keep the pool's feasible front, and a few others for variety."""
        feasible = np.flatnonzero(self.heights.feasible)
        kept = np.union1d(feasible[pareto_front(self.heights.scores[feasible])], np.arange(16))
        self.points = self.points[kept]
        self.heights = Heights(*(array[kept] if len(array) else array for array in self.heights))

    def best(self, aim: int = 0, caps: Floats | None = None) -> Found | None:
        """The least of one objective, with each other at most its cap. None if nothing is feasible."""
        if not self.heights.works.any():
            return None
        if not (self.heights.holds[:, ~self.moving].any(axis=0).all() or self.land.has_jumps):
            return None  # A constraint fails whatever the variables are.
        if not (self.heights.holds.all(axis=1).any() or self.has_cliffs):
            return None  # Newton's method has failed to reach the constraints from every point of the scan.
        descent = _Descent(self, aim, caps)
        order = np.argsort(descent.merits(self.points, self.heights), kind="stable")
        order = order[self.heights.works[order]]
        # Each algorithm has a valley of its own, and one start may stall.
        firsts = np.sort(np.unique(self.heights.chosen[order], return_index=True)[1])[:_STARTS]
        for place in order[firsts]:
            descent.slide(self.points[place])
        for place in order[1:3] if descent.found is None else ():
            descent.slide(self.points[place])
        if descent.found is None:
            in_doubt = self.has_cliffs
        else:
            in_doubt = self.land.has_jumps or not descent.is_stationary()
        if in_doubt:
            descent.evolve(self.points[order], self._seed)
        self.add(descent.nearest[None])
        return descent.found

    def settled(self, found: Found, aim: int) -> Found:
        """The same value of `aim`, with whatever slack the other objectives have taken up."""
        for other in np.delete(np.arange(len(found.scores)), aim).tolist():
            descent, before = _Descent(self, other, found.scores), found.scores[other]
            descent.nearest = found.coordinates
            if not descent.is_stationary():
                descent.slide(found.coordinates, steps=15)
                if descent.found and descent.found.scores[other] < before - 1e-4 * abs(before):
                    found = descent.found
        return found

    def nearest_miss(self) -> tuple[float, str]:
        """For a search that found nothing: how far the best point was from feasible, and why."""
        heights = self.heights
        if not heights.works.any():
            return np.inf, self.land.reason(self.listed, self.land.numbers(self.points[:1])[0])
        misses = abs(heights.margins) * ~heights.holds
        place = np.argmin(np.where(heights.works, misses.sum(axis=1), np.inf))
        worst = int(np.argmax(np.where(heights.holds[place], -1, misses[place])))
        condition = self.land.conditions[worst]
        miss = float(misses[place, worst]) if condition.sizes else FAR
        return miss, f"the constraint {condition.formula.title} fails"


class _Descent:
    """One aim and one set of caps. It remembers the best of all the points that any optimizer tries."""

    def __init__(self, search: Search, aim: int, caps: Floats | None) -> None:
        self._search, self._aim = search, aim
        limits = np.full(len(search.units), np.inf) if caps is None else np.arcsinh(caps / search.units)
        self._capped = np.isfinite(limits) & (np.arange(len(limits)) != aim)
        self._caps = limits[self._capped]
        self._is_equation = np.append(search.land.is_equation[search.moving], np.zeros(len(self._caps), bool))
        self._merit, self.nearest = np.inf, search.points[0]
        self.found: Found | None = None
        self._last: tuple[bytes, tuple[float, Floats, Floats, Floats]] | None = None

    def merits(self, points: Floats, heights: Heights) -> Floats:
        """The scaled score of a feasible point. Any other ranks after, by how far it misses."""
        scaled = np.arcsinh(heights.scores / self._search.units)
        over = np.maximum(scaled[:, self._capped] - self._caps - _CAP_SLACK, 0).sum(axis=1)
        miss = np.where(heights.works, over + (abs(heights.margins) * ~heights.holds).sum(axis=1), 1e9)
        merits = np.where(heights.feasible & (over == 0), scaled[:, self._aim], INFEASIBLE + miss)
        if merits[place := np.argmin(merits)] < self._merit:
            self._merit, self.nearest = merits[place], np.clip(points[place], 0, 1)
            self.found = Found(self.nearest, heights.scores[place]) if self._merit < INFEASIBLE else None
        return merits

    def slide(self, start: Floats, steps: int = 60) -> None:
        constraints = [
            {
                "type": kind,
                "fun": lambda u, rows=rows, inside=inside: -self._local(u)[2][rows] - inside,
                "jac": lambda u, rows=rows: -self._local(u)[3][rows],
            }
            for kind, rows, inside in (("eq", self._is_equation, 0), ("ineq", ~self._is_equation, 1e-11))
            if rows.any()
        ]
        with warnings.catch_warnings(action="ignore"):  # It steps a hair outside the bounds, and says so.
            result = scipy.optimize.minimize(
                lambda u: self._local(u)[:2],
                start,
                jac=True,
                method="SLSQP",
                bounds=[(0, 1)] * len(start),
                constraints=constraints,
                options={"maxiter": steps, "ftol": 1e-12},
            )
        if np.isfinite(result.x).all():
            self._try(_snapped(result.x, 1e-9))

    def is_stationary(self) -> bool:
        """Whether the constraints and bounds that bind at the best point cancel the score's slope."""
        _, slope, margins, slopes = self._local(self.nearest)
        axes = np.eye(len(slope))
        pushes = [
            slopes[self._is_equation | (margins > -1e-6)],
            -slopes[self._is_equation],
            axes[self.nearest > 1 - 1e-7],
            -axes[self.nearest < 1e-7],
            np.zeros((1, len(slope))),
        ]
        return bool(scipy.optimize.nnls(np.vstack(pushes).T, -slope, maxiter=1000)[1] < _STATIONARY)

    def evolve(self, ranked: Floats, seed: int) -> None:
        """The population is the best point, others near it at every scale, and the best of the pool."""
        dimensions = ranked.shape[1]
        size, reach = 8 + 4 * dimensions, 0.05 if self._search.land.is_costly else 0.3
        steps = (
            np.random.default_rng(seed).normal(size=(size, dimensions))
            * np.geomspace(1e-3, reach, size)[:, None]
        )
        scipy.optimize.differential_evolution(
            lambda points: self._try(points.T),
            [(0, 1)] * dimensions,
            init=np.clip(
                np.vstack(
                    [
                        self.nearest,
                        self.nearest + steps,
                        ranked[: size // 4 if self._search.land.is_costly else size],
                    ]
                ),
                0,
                1,
            ),
            recombination=0.9,
            maxiter=100 + 60 * dimensions,
            tol=0,
            atol=1e-6,
            rng=seed,
            polish=False,
            vectorized=True,
            updating="deferred",
        )
        self._try(
            np.where(abs(self.nearest - np.rint(self.nearest)) < 1e-3, np.rint(self.nearest), self.nearest)[
                None
            ]
        )

    def _try(self, points: Floats) -> Floats:
        points = self._search.land.repaired(self._search.listed, points)
        return self.merits(points, self._search.at(points))

    def _local(self, point: Floats) -> tuple[float, Floats, Floats, Floats]:
        """The scaled score and its slope; then the margins, with the caps' last, and theirs."""
        if self._last is None or self._last[0] != point.tobytes():
            search, points = self._search, np.nan_to_num(point[None], nan=0.5)
            heights = search.at(points, slopes=True)
            self.merits(points, heights)
            stretch, scores = search.land.stretch(search.land.numbers(points))[0], heights.scores[0]
            scaled = np.minimum(np.arcsinh(scores / search.units), INFEASIBLE)
            slopes = heights.score_slopes[0] * stretch / np.hypot(scores, search.units)[:, None]
            slopes = np.where(np.isfinite(slopes), slopes, 0.0)
            margins = np.append(heights.margins[0, search.moving], scaled[self._capped] - self._caps)
            margin_slopes = np.vstack(
                [heights.margin_slopes[0, search.moving] * stretch, slopes[self._capped]]
            )
            self._last = (
                point.tobytes(),
                (float(scaled[self._aim]), slopes[self._aim], margins, margin_slopes),
            )
        score, slope, margins, margin_slopes = self._last[1]
        return score, slope.copy(), margins, margin_slopes


def _snapped(point: Floats, within: float) -> Floats:
    """As a batch of one, with the coordinates that are this near a bound put on it."""
    return np.where(abs(point - np.rint(point)) < within, np.rint(point), point)[None]
