"""A plan and some rows, compiled once and then fitted to any part of the rows."""

from __future__ import annotations

import numpy as np

from costmodel.calibration.holdout import folds
from costmodel.calibration.plan import FitPlan
from costmodel.calibration.rows import Rows
from costmodel.calibration.search import LeastSquares, Prior
from costmodel.calibration.times import Times
from costmodel.jobs.job import Engine
from schedules.arrays import Floats


class Fitter:
    """`active` marks the plan's parameters that some job of some row uses."""

    def __init__(self, plan: FitPlan, rows: Rows, engine: Engine, seed: int) -> None:
        self._table, self._seed = rows.table, seed
        self._times = Times(rows.cases(plan.machine(), plan.numbers(), engine), plan.variables)
        self._targets = np.log(rows.table["time_us"].to_numpy() * 1e-6)
        self._mean, self._covariance = plan.prior()
        self.active = np.isin(plan.variables, self._times.variables)
        self._most = np.array([parameter.most for parameter in plan.parameters])
        covariance = self._covariance[np.ix_(self.active, self.active)]
        self._prior = Prior.of(self._mean[self.active], covariance, np.log(self._most[self.active]))

    def fit(self) -> Floats:
        """Every parameter, from all the rows. One that no row uses follows those that it is tied to."""
        if not self.active.any():
            return np.exp(self._mean)
        x, _ = self._search(np.ones(len(self._targets), bool))
        ties = self._covariance[:, self.active]
        logs = self._mean + ties @ np.linalg.solve(ties[self.active], x - self._mean[self.active])
        return np.minimum(np.exp(logs), self._most)

    def held_out(self, scheme: str) -> Floats:
        """Microseconds for each row, from a fresh fit that did not see it; NaN where there is none."""
        predicted = np.full(len(self._targets), np.nan)
        for held in folds(self._table, scheme) if self.active.any() else ():
            predicted[held] = np.exp(self._search(~held)[1][held]) * 1e6
        return predicted

    def slopes(self, values: Floats) -> Floats:
        """The derivative of each row's log time by the logarithm of each parameter."""
        slopes = np.zeros((len(self._targets), len(values)))
        if self.active.any():
            priced = self._times(np.log(values[self.active]))
            winners = np.eye(priced.logs.shape[1])[priced.logs.argmin(axis=1)]
            slopes[:, self.active] = priced.slopes(winners).toarray()
        return slopes

    def _search(self, used: np.ndarray) -> tuple[Floats, Floats]:
        return LeastSquares(self._times, self._targets, used, self._prior).run(self._seed)
