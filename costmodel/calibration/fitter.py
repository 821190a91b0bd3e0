"""A plan and some rows, compiled once and then fitted to any part of the rows."""

from __future__ import annotations

import numpy as np

from costmodel.calibration.holdout import folds
from costmodel.calibration.plan import FitPlan
from costmodel.calibration.rows import Rows
from costmodel.calibration.search import Fit, LeastSquares
from costmodel.calibration.times import Times
from costmodel.jobs.job import Engine
from schedules.arrays import Floats


class Fitter:
    def __init__(self, plan: FitPlan, rows: Rows, engine: Engine, seed: int = 0) -> None:
        self.plan, self.table, self._seed = plan, rows.table, seed
        self.times = Times(rows.cases(plan.machine(), plan.numbers(), engine), plan.variables)
        self.targets = np.log(rows.table["time_us"].to_numpy() * 1e-6)

    def fit(self, used: np.ndarray | None = None) -> Fit:
        """From the rows that `used` marks, or from all."""
        weights = np.ones(len(self.targets)) if used is None else used.astype(float)
        return LeastSquares(self.times, self.targets, weights, self.plan.prior()).run(self._seed)

    def held_out(self, scheme: str) -> Floats:
        """Microseconds for each row, from a fresh fit that did not see it; NaN where there is none."""
        predicted = np.full(len(self.targets), np.nan)
        for held in folds(self.table, scheme):
            predicted[held] = np.exp(self.fit(~held).logs[held]) * 1e6
        return predicted
