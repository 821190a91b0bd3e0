"""Whether a contended schedule needs a correction, and how fine a one it can afford.

Work is the solver's own count, in units of a few nanoseconds. Errors are relative to the time. The constants
were chosen on the cases of `benchmarks/accuracy.py` and `benchmarks/hard_studies.py`.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from costmodel.timing.compiler.sampling import scattered
from costmodel.timing.contention.interpolation import FINEST, Corners, Interpolated
from costmodel.timing.contention.residuals import Residuals
from costmodel.timing.contention.solving import UNCORRECTED_ERROR, Solved, SolvedWithFewerPasses
from schedules.arrays import Floats
from schedules.errors import TooLarge

Mode = Literal["auto", "model", "exact", "rough"]
Correction = Interpolated | Solved | SolvedWithFewerPasses

# The error to expect:
_ROUGH_ERROR = 0.25  # Of bytes that are only counted round by round.
_UNSEEN_ERROR = 0.001  # Where no trial found any residual.
_BETWEEN_CORNERS_ERROR = 0.004  # What a correction may miss although two grids agree.
_SKIPPED_PASSES_ERROR = 0.005  # What leaving out passes of a loop adds to that.

MOST_WORK = 400_000_000  # For one sample: a few seconds.
_AUTO_WORK, _EXACT_WORK = 4_000_000_000, 20_000_000_000  # For one point: about ten seconds, and a minute.
MOST_DIRECTIONS = 48
# Pairs of a count of directions and an amount of work. With more directions, and no more work for a solve, it
# is cheaper to solve each point than to interpolate.
_SOLVED_AT_EACH_POINT = ((14, 2500), (36, 50_000), (MOST_DIRECTIONS, 2_000_000))
_TRIALS, _TRIAL_WORK = 48, 8_000_000  # To look for a residual in a small schedule.

_TOLERANCE = 0.001  # Two grids agree if they give times this close.
_ALWAYS_REFINE, _NEVER_REFINE = -1.0, math.inf
_SWEPT_DIRECTIONS, _SWEEP_WORK = 4, 250_000_000  # A usual sweep varies so many, and may take so much work.
_USUAL_DIRECTIONS = 7  # With more, a sweep crosses more simplices in each cell.
_WORK_A_REFINEMENT = 8
_MAX_REFINEMENT_COST = 16  # In times `_SWEEP_WORK`.


class Grid(NamedTuple):
    """Each step of `refinement` lets a sweep's grids take several times the work.

    Points whose error estimate is over `solved_above` are solved instead. Knots that are `dense_near_zero`
    suit a time that bends sharply at small ratios, as that of an all-to-all does.
    """

    refinement: int = 0
    solved_above: float = math.inf
    dense_near_zero: bool = False


class Contention(NamedTuple):
    """`error` is the relative error to expect beyond the correction's own, and 0 only if there is none."""

    correction: Correction | None = None
    error: float = 0.0


class Planner:
    """The corrections of one schedule, which share all that has been solved for any of them.

    `take_turns` says that each resource carries one class of flows at a time, and no path was dropped.
    """

    def __init__(self, residuals: Residuals, take_turns: bool) -> None:
        self._residuals, self._take_turns = residuals, take_turns
        self._trials = scattered(_TRIALS, residuals.n_directions)

    @property
    def needs_solver(self) -> bool:
        return not self._take_turns or bool(self._first_trials[0].any())

    def contention(self, mode: Mode, grid: Grid) -> Contention:
        residuals = self._residuals
        if not self.needs_solver:
            return Contention()
        if mode == "exact":
            return without_solver(mode) if residuals.skips_passes else self._solved(_EXACT_WORK, refuses=True)
        if mode == "auto":
            return self._solved(_AUTO_WORK)

        first_residuals, work_of_trials = self._first_trials
        if np.isnan(first_residuals).any():
            return Contention(error=UNCORRECTED_ERROR)
        work, n_directions = int(work_of_trials.mean()), residuals.n_directions
        is_quick = any(n_directions > many and work <= little for many, little in _SOLVED_AT_EACH_POINT)
        if is_quick and not residuals.skips_passes:
            return self._solved(_AUTO_WORK)
        if n_directions > MOST_DIRECTIONS:
            return Contention(error=UNCORRECTED_ERROR)

        error = _UNSEEN_ERROR + (_SKIPPED_PASSES_ERROR if residuals.skips_passes else 0)
        is_worth_trials = not grid.refinement and not first_residuals.any() and work * _TRIALS < _TRIAL_WORK
        if is_worth_trials and not self._has_any_residual:
            return Contention(error=error)
        work //= _WORK_A_REFINEMENT**grid.refinement
        tolerances = [_tolerance(level, work, n_directions) for level in range(2, FINEST + 1)]
        correction = Interpolated(
            self._corners[grid.dense_near_zero],
            [_ALWAYS_REFINE, *tolerances, _NEVER_REFINE],
            grid.solved_above,
        )
        return Contention(correction, error + _BETWEEN_CORNERS_ERROR)

    def _solved(self, budget: int, refuses: bool = False) -> Contention:
        if self._residuals.skips_passes:
            return Contention(SolvedWithFewerPasses(self._residuals, budget), _SKIPPED_PASSES_ERROR)
        return Contention(Solved(self._residuals.flows, budget, refuses))

    @cached_property
    def _first_trials(self) -> tuple[Floats, Floats]:
        """The residuals at two points, and the work that each took."""
        residuals, work = self._residuals.at(self._trials[:2], MOST_WORK)
        self._residuals.flows.solver.work = int(work.mean())
        return residuals, work

    @cached_property
    def _has_any_residual(self) -> bool:
        return bool(self._residuals.at(self._trials[2:], MOST_WORK)[0].any())

    @cached_property
    def _corners(self) -> dict[bool, Corners]:
        return {dense: Corners(self._residuals, 4 * MOST_WORK, dense) for dense in (False, True)}


def without_solver(mode: Mode) -> Contention:
    if mode == "exact":
        raise TooLarge("it has too many flows for the exact engine. Use the model, or fewer ranks or chunks.")
    return Contention(error=_ROUGH_ERROR if mode == "rough" else UNCORRECTED_ERROR)


def _tolerance(level: int, work: int, n_directions: int) -> float:
    """A point goes on to this level if the one before changed its time by more than this share.

    A level that needs more solves gets a looser tolerance, so that fewer points reach it.
    """
    cells = (2**level + 1) ** min(n_directions - 1, _SWEPT_DIRECTIONS)
    corners_a_cell = n_directions * max(1, n_directions / _USUAL_DIRECTIONS) ** 2
    cost = work * corners_a_cell * cells / _SWEEP_WORK
    if cost >= _MAX_REFINEMENT_COST:
        return _NEVER_REFINE
    if level == 2 and cost < 1:
        return _ALWAYS_REFINE
    return _TOLERANCE * max(cost, 1)
