"""Whether a contended schedule needs a correction, and how fine a one it can afford.

Work is the solver's own count, in units of a few nanoseconds. Errors are relative to the time. The constants
were chosen on the cases of `benchmarks/accuracy.py` and `benchmarks/hard_studies.py`.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from costmodel.timing.compiler.sampling import scattered
from costmodel.timing.contention.flow_classes import FlowClasses
from costmodel.timing.contention.interpolation import FINEST, Correction
from costmodel.timing.contention.residuals import Residuals
from schedules.errors import TooLarge

Mode = Literal["model", "exact", "rough"]

# The error to expect:
_ROUGH_ERROR = 0.25  # Of bytes that are only counted round by round.
UNCORRECTED_ERROR = 0.5  # The same, in a schedule that is too large for the solver.
_UNSEEN_ERROR = 0.001  # Where no trial found any residual.
_BETWEEN_CORNERS = 0.004  # What a correction may miss although two grids agree.
_OF_SKIPPED_PASSES = 0.005  # What leaving out passes of a loop adds to that.

MOST_WORK = 400_000_000  # For one sample: a few seconds.
MOST_DIRECTIONS = 48
# Pairs of a count of directions and an amount of work. With more directions, and no more work for a solve, it
# is cheaper to solve each point than to interpolate.
_SOLVED_AT_EACH_POINT = ((14, 2500), (36, 50_000), (MOST_DIRECTIONS, 2_000_000))
_TRIALS, _TRIAL_WORK = 48, 8_000_000  # To look for a residual in a small schedule.

_TOLERANCE = 0.001  # Two grids agree if they give times this close.
_ALWAYS_REFINE, _NEVER_REFINE = -1.0, math.inf
_SWEPT_DIRECTIONS, _SWEEP_WORK = 4, 250_000_000  # A usual sweep varies so many, and may take so much work.
_USUAL_DIRECTIONS = 7  # With more, a sweep crosses more simplices in each cell.
_MAX_REFINEMENT_COST = 16  # In times `_SWEEP_WORK`.


class Contention(NamedTuple):
    """`error` is the relative error to expect beyond the correction's own, and 0 only if there is none."""

    flows: FlowClasses | None = None
    correction: Correction | None = None
    error: float = 0.0
    solves_each_point: bool = False


def without_solver(mode: Mode) -> Contention:
    if mode == "exact":
        raise TooLarge("it has too many flows for the exact engine. Use the model, or fewer ranks or chunks.")
    return Contention(error=_ROUGH_ERROR if mode == "rough" else UNCORRECTED_ERROR)


def plan_correction(residuals: Residuals, take_turns: bool, mode: Mode) -> Contention:
    """`take_turns` says that each resource carries one class of flows at a time, and no path was dropped."""
    flows, n_directions = residuals.flows, residuals.n_directions
    trials = scattered(_TRIALS, n_directions)
    if take_turns and not residuals.at(trials[:2], MOST_WORK)[0].any():
        return Contention()
    solved = Contention(flows, solves_each_point=True)
    if mode == "exact":
        return without_solver(mode) if residuals.skips_passes else solved

    first_residuals, work_of_trials = residuals.at(trials[:2], MOST_WORK)
    if np.isnan(first_residuals).any():
        return Contention(flows, error=UNCORRECTED_ERROR)
    work = flows.solver.work = int(work_of_trials.mean())
    is_quick = any(n_directions > many and work <= little for many, little in _SOLVED_AT_EACH_POINT)
    if is_quick and not residuals.skips_passes:
        return solved
    if n_directions > MOST_DIRECTIONS:
        return Contention(flows, error=UNCORRECTED_ERROR)

    error = _UNSEEN_ERROR + (_OF_SKIPPED_PASSES if residuals.skips_passes else 0)
    is_worth_trials = not first_residuals.any() and work * _TRIALS < _TRIAL_WORK
    if is_worth_trials and not residuals.at(trials[2:], MOST_WORK)[0].any():
        return Contention(flows, error=error)
    tolerances = [_ALWAYS_REFINE, *(_tolerance(level, work, n_directions) for level in range(2, FINEST + 1))]
    correction = Correction(residuals, [*tolerances, _NEVER_REFINE], 4 * MOST_WORK)
    return Contention(flows, correction, error + _BETWEEN_CORNERS)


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
