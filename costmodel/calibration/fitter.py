"""A plan and some measured rows, compiled once and then fitted to any part of the rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from costmodel.calibration.holdout import folds
from costmodel.calibration.least_squares import Fit, log_times_and_slopes
from costmodel.calibration.plan import FitPlan
from costmodel.calibration.rows import Case, Rows
from costmodel.calibration.search import SCALE, JobErrors, ParameterSearch
from costmodel.programs.job import Detail, Engine, Pricer
from schedules.arrays import Floats, Ints

# A benchmark's root starts the next broadcast before the last has arrived, which the model does not describe.
_OVERLAPPING_COLLECTIVES = ("broadcast", "reduce")
_OVERLAPPING_WEIGHT = 0.1
_SHORTEST_TIME = 1e-15  # Stands for a time of zero, which has no logarithm.
_DIFFERENCE_STEP = 1e-6


class _Candidate(NamedTuple):
    """A job, the rows for which it competes, and its column in `JobErrors`."""

    pricer: Pricer
    rows: Ints
    sizes: Floats
    column: int


class Fitter:
    def __init__(self, plan: FitPlan, rows: Rows, engine: Engine, seed: int = 0) -> None:
        self._plan, self._table, self._seed = plan, rows.table, seed
        self.weights = _weights(rows.table)
        self._measured = np.log(rows.table["time_us"].to_numpy() * 1e-6)
        cases = rows.cases(plan.machine(), plan.definitions(), engine)
        self._candidates = [candidate for case in cases for candidate in _candidates(case)]

    def fit(self, used: np.ndarray | None = None) -> tuple[Fit, np.ndarray]:
        """Fit the rows that `used` marks, or all. Also gives which parameters were fitted."""
        weights = self.weights if used is None else np.where(used, self.weights, 0)
        search = ParameterSearch(self.job_errors, weights, self._plan.prior())
        return search.run(self._seed, self._plan.max_free, self._plan.second_start()), search.free

    def held_out(self, scheme: str) -> Floats:
        """Microseconds for each row, from a fresh fit that did not see it; NaN where there is none."""
        errors = np.full(len(self._table), np.nan)
        for held in folds(self._table, scheme):
            fit, _ = self.fit(~held)
            errors[held] = fit.errors[held]
        return np.exp(self._measured + errors) * 1e6

    def data_loss(self, times_us: Floats) -> float:
        """The loss of these times for the rows, without the prior's part."""
        errors = np.log(np.maximum(times_us * 1e-6, _SHORTEST_TIME)) - self._measured
        return float(self.weights @ np.log1p((errors / SCALE) ** 2)) / 2

    def job_errors(self, x: Floats) -> JobErrors:
        """At the logarithms of the plan's parameters."""
        logs, slopes = log_times_and_slopes(self._times, x, _DIFFERENCE_STEP)
        return JobErrors(logs - self._measured[:, None], slopes)

    def _times(self, points: Floats) -> Floats:
        """Seconds by point, row and job, for points that are rows of parameter values."""
        values = dict(zip(self._plan.variables, points.T[:, :, None], strict=True))
        n_columns = 1 + max(candidate.column for candidate in self._candidates)
        times = np.full((len(points), len(self._table), n_columns), np.inf)
        for pricer, rows, sizes, column in self._candidates:
            times[:, rows, column] = pricer.price({**values, "size": sizes}, Detail.TIME).time
        return np.maximum(times, _SHORTEST_TIME)


def _weights(table: pd.DataFrame) -> Floats:
    overlaps = table["collective"].isin(_OVERLAPPING_COLLECTIVES).to_numpy()
    if overlaps.all():
        return np.ones(len(table))
    return np.where(overlaps, _OVERLAPPING_WEIGHT, 1.0)


def _candidates(case: Case) -> Iterator[_Candidate]:
    """Where the library's choice is settled, each row has one job, and they all share column 0."""
    for job in range(len(case.choice.jobs)):
        if case.chosen is None:
            competes, column = np.ones(len(case.rows), bool), job
        else:
            competes, column = case.chosen == job, 0
        if competes.any() and (pricer := case.choice.pricer(job)):
            yield _Candidate(pricer, case.rows[competes], case.sizes[competes], column)
