"""The engine `auto`: a structure's points are solved exactly if that is affordable, and else checked.

Every decision rests on a seeded sample of the structure's own points, and on a count of the solver's work. So
neither the clock, the threads nor the order of blocks changes a result.

1. A few points are solved. If all would fit in the budget at that rate, all are solved.
2. Otherwise the points are interpolated, and a sample is solved too. If the two disagree, the points with
   the largest error estimates are solved, as many as can be afforded. Failing that, finer grids are tried.
3. The errors of a sample that took no part in that choice calibrate `error_estimate`.

Work is in the solver's units, of about 3 ns.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from costmodel.programs.choice import Choice
from costmodel.programs.design import Design
from costmodel.programs.job import Detail, Values
from costmodel.timing.contention.planning import Grid
from costmodel.timing.contention.solving import counting_work
from costmodel.timing.engine import AUTO_STEPS, DEEP_STEPS, CompiledEngine, Effort
from schedules.arrays import Floats

SOLVING_WORK = 3e9  # For a structure: about ten CPU seconds. Those of a large study share it.
LARGE_STUDY = 100_000  # Points.
_DEEP_STEPS_OF_A_STUDY = 50_000_000  # Solves times steps, which take about 0.2 us each.
# Interpolating along one swept number takes about so many solves, and each further one multiplies them. With
# 10,000 sizes, a broadcast of 262,000 steps took 12 CPU seconds.
_SOLVES_ALONG_ONE_NUMBER, _SOLVES_A_FURTHER_NUMBER = 128, 3
_UNSEEN_WORK = 300_000  # For a point, where the first few needed no solver and others may.
_FIRST_POINTS = 4
_CHECKING_WORK = 3e8  # For a study.
_LEAST_CHECKED, _MOST_CHECKED = 64, 512  # Points. A structure has at most one in `_CHECKED_SHARE` checked.
_CHECKED_SHARE = 16

# A grid is good enough if the sample's errors are within these, at the 95th percentile and at worst.
_GOOD_P95, _GOOD_WORST = 0.028, 0.1
_THRESHOLDS = (0.02, 0.04, 0.08, 0.16, 0.32)  # Error estimates above which points may be solved.
_REFINING_WORK = 3  # For those points, in times the budget. Accuracy comes before speed.
_CLEARLY_BETTER = 0.5  # A finer grid that is still not good enough must leave less than this of the misfit.
_SOLVES_OF_A_DENSE_GRID = 100_000  # It is tried only if so many solves can be afforded.
_ERRATIC = 0.02  # Solved times that are this uncertain are not worth a finer grid.
_COVERED = 0.96  # The share of the sample that the calibrated estimate covers, so that 90% of all points are.
_LEAST_ESTIMATE = 1e-9


class Demand(NamedTuple):
    """What a study asks of one structure. `sample(count, seed)` draws some of its points."""

    n_points: int
    sample: Callable[[int, int], Values]
    n_structures: int
    study_points: int
    n_numbers: int  # The settings and variables that differ from point to point.


class Check(NamedTuple):
    """The relative errors that were measured on `n_points`, and the calibration that follows from them."""

    n_points: int
    p95: float
    worst: float
    scale: float
    offset: float
    least: float  # The error of the solved times themselves.

    def calibrated(self, estimate: Any) -> Any:
        """An estimate of 0 stays, as such a time is exact."""
        return np.where(estimate > 0, np.maximum(self.scale * (estimate + self.offset), self.least), 0.0)


def checked_choice(design: Design, engine: CompiledEngine, demand: Demand) -> tuple[Choice, Check | None]:
    """`engine` is `auto`. There is a check only if the points are interpolated."""
    solving = engine.with_effort(_shared_out(engine.effort, design, demand))
    solved = Choice(design, solving)
    if demand.n_points <= _FIRST_POINTS or solved.needs_no_solver:
        return solved, None

    budget = SOLVING_WORK / (demand.n_structures if demand.study_points > LARGE_STUDY else 1)
    first = _Sample(solved, demand.sample(_FIRST_POINTS, 0), Detail.BOTTLENECK)
    if demand.n_points * (first.work or _UNSEEN_WORK) <= budget:
        return solved, None

    def interpolated(grid: Grid) -> Choice:
        effort = solving.effort._replace(mode="model", grid=grid, whole_steps=0, solves_small_jobs=False)
        return Choice(design, engine.with_effort(effort))

    if any(pricer.is_composed for pricer in solved.prepared.values()):  # There is no truth to check against.
        return interpolated(Grid()), None
    sample = _affordable_sample(solved, demand)
    solving_error = float(np.median(first.priced.error_estimate))
    best = usual = interpolated(Grid())
    if solving_error < _ERRATIC:
        n_solves = _REFINING_WORK * budget / max(sample.work, 1)
        best = _refined(usual, interpolated, sample, n_solves, demand.n_points)
    if best is not usual:  # The sample chose it, and so would flatter it.
        sample = _Sample(solved, demand.sample(sample.n_points, 1))
    check = sample.check(best, max(solving_error, _LEAST_ESTIMATE))
    if check and any(level.hashing for level in design.machine.levels):
        # The sample says nothing of the spread between seeds, so no estimate may shrink.
        check = check._replace(scale=max(1.0, check.scale), offset=0.0, least=0.0)
    return best, check


def _shared_out(effort: Effort, design: Design, demand: Demand) -> Effort:
    """Compiling a program whole takes seconds, as does pricing a deep pipeline, so a study shares those."""
    whole_steps = AUTO_STEPS // math.ceil(demand.n_structures / 2)
    n_grids = demand.n_structures * max(1, len(design.options))
    solves_a_grid = _SOLVES_ALONG_ONE_NUMBER * _SOLVES_A_FURTHER_NUMBER ** max(0, demand.n_numbers - 1)
    n_solves = min(demand.study_points, n_grids * solves_a_grid)
    deep_steps = max(DEEP_STEPS, _DEEP_STEPS_OF_A_STUDY // n_solves)
    return effort._replace(whole_steps=whole_steps, deep_steps=deep_steps)


def _affordable_sample(solved: Choice, demand: Demand) -> _Sample:
    """A small one shows the solver's work. It is replaced if one of over twice its size is affordable."""
    most = max(_FIRST_POINTS, demand.n_points // _CHECKED_SHARE)
    small = _Sample(solved, demand.sample(min(_LEAST_CHECKED, most), 0))
    affordable = _CHECKING_WORK / demand.n_structures / max(small.work, 1)
    n_points = int(min(most, _MOST_CHECKED, affordable))
    return _Sample(solved, demand.sample(n_points, 0)) if n_points > 2 * small.n_points else small


def _refined(
    usual: Choice, interpolated: Callable[[Grid], Choice], sample: _Sample, n_solves: float, n_points: int
) -> Choice:
    """The first of ever costlier grids that is good enough. It may take `n_solves` for its `n_points`."""
    best, misfit = usual, sample.misfit(usual)
    if misfit <= 1:
        return best
    threshold = sample.threshold(usual, n_solves / n_points)
    if threshold < math.inf:
        partly_solved = interpolated(Grid(solved_above=threshold))
        if (its_misfit := sample.misfit(partly_solved)) < misfit:
            best, misfit = partly_solved, its_misfit
        else:  # The points with large estimates are not the ones that are off.
            threshold = math.inf
    finer_grids = [Grid(refinement=1, solved_above=threshold)]
    if n_solves >= _SOLVES_OF_A_DENSE_GRID:
        finer_grids.append(Grid(refinement=2, dense_near_zero=True))
    for grid in finer_grids:
        if misfit <= 1:
            break
        finer = interpolated(grid)
        if (its_misfit := sample.misfit(finer)) < max(1, _CLEARLY_BETTER * misfit):
            best, misfit = finer, its_misfit
    return best


class _Sample:
    """Some points, with their solved times. `work` is the solver's for each."""

    def __init__(self, solved: Choice, values: Values, detail: Detail = Detail.TIME) -> None:
        with counting_work() as counted:
            self.priced = solved.price(values, detail)[0]
        self._values, self.n_points = values, self.priced.time.size
        self.work = sum(counted) / self.n_points

    def misfit(self, choice: Choice) -> float:
        """At most 1 if its times are good enough."""
        errors, _ = self._errors(choice)
        return max(np.quantile(errors, 0.95) / _GOOD_P95, errors.max() / _GOOD_WORST) if len(errors) else 0.0

    def threshold(self, choice: Choice, share: float) -> float:
        """The least error estimate that no more than this share of the points is over."""
        _, estimates = self._errors(choice)
        n_over = {threshold: np.count_nonzero(estimates > threshold) for threshold in _THRESHOLDS}
        return min((t for t, n in n_over.items() if n + 1 <= share * self.n_points), default=math.inf)

    def check(self, choice: Choice, least: float) -> Check | None:
        """Split conformal prediction: the estimate is scaled so that it would have covered the sample.

        The median estimate is added to each first. That keeps a small one from deciding the scale.
        """
        errors, estimates = self._errors(choice)
        if not len(errors):
            return None
        offset = float(np.median(estimates))
        scale = float(np.quantile(errors / (estimates + offset), _COVERED, method="higher"))
        if len(errors) < _LEAST_CHECKED // 2:  # Too few to show that the usual estimate is too large.
            scale, offset = max(1.0, float((errors / estimates).max())), 0.0
        return Check(len(errors), float(np.quantile(errors, 0.95)), float(errors.max()), scale, offset, least)

    def _errors(self, choice: Choice) -> tuple[Floats, Floats]:
        """The true and the estimated error of each point that is not known to be exact."""
        priced = choice.price(self._values, Detail.BOTTLENECK)[0]
        time, estimate, truth = np.broadcast_arrays(priced.time, priced.error_estimate, self.priced.time)
        estimated = (estimate > 0) & np.isfinite(truth) & (truth > 0)
        return np.abs(time[estimated] / truth[estimated] - 1), estimate[estimated]
