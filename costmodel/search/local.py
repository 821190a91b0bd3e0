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

from costmodel.search.landscape import FAR, Evaluated, Landscape
from costmodel.studies.ranges import sobol
from costmodel.sweeps.pareto import pareto_front
from schedules.arrays import Floats

INFEASIBLE = 1e3  # Above any scaled score.
_CAP_SLACK = 1e-8
# The most that the scaled score may still fall across the whole box, at the present slope.
_STATIONARY = 1e-4
_STARTS = 4


class _Tolerances(NamedTuple):
    """The changes in the scaled score, which are relative ones, at which each optimizer stops."""

    slsqp: float
    evolution: float


_OF_A_FORMULA = _Tolerances(1e-12, 1e-6)
# An interpolated time is off by about a percent, and has a kink at every face of its grid.
_OF_AN_ESTIMATE = _Tolerances(1e-7, 1e-3)


class Solution(NamedTuple):
    coordinates: Floats
    scores: Floats


class _Linearization(NamedTuple):
    """At one point, by coordinates. The margins of the caps come last."""

    score: float
    slope: Floats
    margins: Floats
    margin_slopes: Floats


def scan(landscape: Landscape, seed: int) -> Floats:
    """Points spread over the unit cube, after its middle and its two far corners."""
    dimensions = len(landscape.variables)
    count = 16 if landscape.is_expensive else 64 * 2 ** min(dimensions, 4)
    return _scan(dimensions, count, seed)


@lru_cache(maxsize=8)
def _scan(dimensions: int, count: int, seed: int) -> Floats:
    spread = sobol(count, dimensions, seed)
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

    def __init__(self, landscape: Landscape, listed: Mapping[str, Any], seed: int) -> None:
        starts = scan(landscape, seed)
        self.landscape, self.listed, self._seed = landscape, listed, seed
        self.points = landscape.repaired(listed, starts)
        self.evaluated = self.at(self.points)
        self.units = units_of(self.evaluated.scores)
        # SLSQP cannot take a constraint that the variables do not move.
        self.moving = np.ptp(landscape.limits(listed, landscape.numbers(starts[:16]))[0], axis=0) > 0
        self.moving |= np.ptp(self.evaluated.margins, axis=0) > 0
        self.has_cliffs = landscape.has_jumps or not self.evaluated.works.all()

    def at(self, coordinates: Floats, slopes: bool = False) -> Evaluated:
        return self.landscape.at(self.listed, self.landscape.numbers(coordinates), slopes)

    def add(self, coordinates: Floats) -> None:
        self.points = np.vstack([self.points, coordinates])
        self.evaluated = Evaluated.joined([self.evaluated, self.at(coordinates)])

    def thin(self) -> None:
        """Keep the pool's feasible front, and a few others for variety."""
        feasible = np.flatnonzero(self.evaluated.feasible)
        kept = np.union1d(feasible[pareto_front(self.evaluated.scores[feasible])], np.arange(16))
        self.points = self.points[kept]
        self.evaluated = self.evaluated.take(kept)

    def best(self, aim: int = 0, caps: Floats | None = None) -> Solution | None:
        """The least of one objective, with each other at most its cap. None if nothing is feasible."""
        if not self.evaluated.works.any():
            return None
        if not (self.evaluated.holds[:, ~self.moving].any(axis=0).all() or self.landscape.has_jumps):
            return None  # A constraint fails whatever the variables are.
        if not (self.evaluated.holds.all(axis=1).any() or self.has_cliffs):
            return None  # Newton's method has failed to reach the constraints from every point of the scan.
        descent = _Descent(self, aim, caps)
        order = np.argsort(descent.merits(self.points, self.evaluated), kind="stable")
        order = order[self.evaluated.works[order]]
        # Each algorithm has its own local minimum, and one start may stall.
        firsts = np.sort(np.unique(self.evaluated.chosen[order], return_index=True)[1])[:_STARTS]
        for index in order[firsts]:
            descent.run_slsqp(self.points[index])
        if descent.solution is None:
            for index in order[1:3]:
                descent.run_slsqp(self.points[index])
        if descent.solution is None:
            may_improve = self.has_cliffs
        else:
            may_improve = self.landscape.has_jumps or not descent.is_stationary()
        if may_improve:
            descent.run_evolution(self.points[order], self._seed)
        self.add(descent.nearest[None])
        return descent.solution

    def settled(self, solution: Solution, aim: int) -> Solution:
        """The same value of `aim`, with whatever slack the other objectives have taken up."""
        for other in np.delete(np.arange(len(solution.scores)), aim).tolist():
            descent, before = _Descent(self, other, solution.scores), solution.scores[other]
            descent.nearest = solution.coordinates
            if not descent.is_stationary():
                descent.run_slsqp(solution.coordinates, steps=15)
                if descent.solution and descent.solution.scores[other] < before - 1e-4 * abs(before):
                    solution = descent.solution
        return solution

    def nearest_miss(self) -> tuple[float, str]:
        """For a search that found nothing: how far the best point was from feasible, and why."""
        evaluated = self.evaluated
        if not evaluated.works.any():
            return np.inf, self.landscape.reason(self.listed, self.landscape.numbers(self.points[:1])[0])
        misses = evaluated.misses
        index = np.argmin(np.where(evaluated.works, misses.sum(axis=1), np.inf))
        worst = int(np.argmax(np.where(evaluated.holds[index], -1, misses[index])))
        condition = self.landscape.conditions[worst]
        miss = float(misses[index, worst]) if condition.sizes else FAR
        return miss, f"the constraint {condition.formula.title} fails"


class _Descent:
    """One aim and one set of caps. It remembers the best of all the points that any optimizer tries."""

    def __init__(self, search: Search, aim: int, caps: Floats | None) -> None:
        self._search, self._aim = search, aim
        self._tolerances = _OF_AN_ESTIMATE if search.landscape.is_expensive else _OF_A_FORMULA
        limits = np.full(len(search.units), np.inf) if caps is None else np.arcsinh(caps / search.units)
        self._capped = np.isfinite(limits) & (np.arange(len(limits)) != aim)
        self._caps = limits[self._capped]
        self._is_equation = np.append(
            search.landscape.is_equation[search.moving], np.zeros(len(self._caps), bool)
        )
        self._merit, self.nearest = np.inf, search.points[0]
        self.solution: Solution | None = None
        self._last: tuple[bytes, _Linearization] | None = None

    def merits(self, points: Floats, evaluated: Evaluated) -> Floats:
        """The scaled score of a feasible point. Any other ranks after, by how far it misses."""
        scaled = np.arcsinh(evaluated.scores / self._search.units)
        over = np.maximum(scaled[:, self._capped] - self._caps - _CAP_SLACK, 0).sum(axis=1)
        miss = np.where(evaluated.works, over + evaluated.misses.sum(axis=1), 1e9)
        merits = np.where(evaluated.feasible & (over == 0), scaled[:, self._aim], INFEASIBLE + miss)
        if merits[index := np.argmin(merits)] < self._merit:
            self._merit, self.nearest = merits[index], np.clip(points[index], 0, 1)
            self.solution = (
                Solution(self.nearest, evaluated.scores[index]) if self._merit < INFEASIBLE else None
            )
        return merits

    def run_slsqp(self, start: Floats, steps: int = 60) -> None:
        constraints = [
            {
                "type": kind,
                "fun": lambda u, rows=rows, inside=inside: -self._linearized(u).margins[rows] - inside,
                "jac": lambda u, rows=rows: -self._linearized(u).margin_slopes[rows],
            }
            for kind, rows, inside in (("eq", self._is_equation, 0), ("ineq", ~self._is_equation, 1e-11))
            if rows.any()
        ]
        with warnings.catch_warnings(action="ignore"):  # It steps a hair outside the bounds, and says so.
            result = scipy.optimize.minimize(
                lambda u: self._linearized(u)[:2],
                start,
                jac=True,
                method="SLSQP",
                bounds=[(0, 1)] * len(start),
                constraints=constraints,
                options={"maxiter": steps, "ftol": self._tolerances.slsqp},
            )
        if np.isfinite(result.x).all():
            self._try(_snapped(result.x, 1e-9))

    def is_stationary(self) -> bool:
        """The KKT test: whether the constraints and bounds that bind at the best point cancel its slope."""
        _, slope, margins, slopes = self._linearized(self.nearest)
        axes = np.eye(len(slope))
        normals = [
            slopes[self._is_equation | (margins > -1e-6)],
            -slopes[self._is_equation],
            axes[self.nearest > 1 - 1e-7],
            -axes[self.nearest < 1e-7],
            np.zeros((1, len(slope))),
        ]
        return bool(scipy.optimize.nnls(np.vstack(normals).T, -slope, maxiter=1000)[1] < _STATIONARY)

    def run_evolution(self, ranked: Floats, seed: int) -> None:
        """The population is the best point, others near it at every scale, and the best of the pool."""
        dimensions = ranked.shape[1]
        size = 8 + 4 * dimensions
        if self._search.landscape.is_expensive:  # Stay in the regions that are solved already.
            reach, from_pool = 0.05, size // 4
        else:
            reach, from_pool = 0.3, size
        lengths = np.geomspace(1e-3, reach, size)[:, None]
        steps = np.random.default_rng(seed).normal(size=(size, dimensions)) * lengths
        population = np.vstack([self.nearest, self.nearest + steps, ranked[:from_pool]])
        scipy.optimize.differential_evolution(
            lambda points: self._try(points.T),
            [(0, 1)] * dimensions,
            init=np.clip(population, 0, 1),
            recombination=0.9,
            maxiter=100 + 60 * dimensions,
            tol=0,
            atol=self._tolerances.evolution,
            rng=seed,
            polish=False,
            vectorized=True,
            updating="deferred",
        )
        self._try(_snapped(self.nearest, 1e-3))

    def _try(self, points: Floats) -> Floats:
        points = self._search.landscape.repaired(self._search.listed, points)
        return self.merits(points, self._search.at(points))

    def _linearized(self, point: Floats) -> _Linearization:
        """SLSQP asks for the score and each constraint in turn, so the last point is remembered."""
        if self._last is None or self._last[0] != point.tobytes():
            self._last = point.tobytes(), self._linearize(point)
        linearization = self._last[1]
        return linearization._replace(slope=linearization.slope.copy())

    def _linearize(self, point: Floats) -> _Linearization:
        search, points = self._search, np.nan_to_num(point[None], nan=0.5)
        evaluated = search.at(points, slopes=True)
        self.merits(points, evaluated)
        stretch, scores = search.landscape.stretch(search.landscape.numbers(points))[0], evaluated.scores[0]
        scaled = np.minimum(np.arcsinh(scores / search.units), INFEASIBLE)
        # The derivative of arcsinh(score / unit) by the score is 1 / hypot(score, unit).
        slopes = evaluated.score_slopes[0] * stretch / np.hypot(scores, search.units)[:, None]
        slopes = np.where(np.isfinite(slopes), slopes, 0.0)
        margins = np.append(evaluated.margins[0, search.moving], scaled[self._capped] - self._caps)
        margin_slopes = np.vstack([evaluated.margin_slopes[0, search.moving] * stretch, slopes[self._capped]])
        return _Linearization(float(scaled[self._aim]), slopes[self._aim], margins, margin_slopes)


def _snapped(point: Floats, within: float) -> Floats:
    """As a batch of one, with the coordinates that are this near a bound put on it."""
    return np.where(abs(point - np.rint(point)) < within, np.rint(point), point)[None]
