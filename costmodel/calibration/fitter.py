"""A plan and some rows, compiled once and then fitted to any part of the rows."""

from __future__ import annotations

import numpy as np
import pandas as pd

from costmodel.calibration.holdout import folds
from costmodel.calibration.plan import FitPlan
from costmodel.calibration.rows import Rows
from costmodel.calibration.search import Fit, LeastSquares
from costmodel.calibration.times import Times
from costmodel.programs.job import Engine
from schedules.arrays import Floats

_BACK_TO_BACK = 0.1


def weights_of(table: pd.DataFrame) -> Floats:
    """A benchmark's root starts the next broadcast before the last has arrived, so these count for less."""
    overlaps = table["collective"].isin(("broadcast", "reduce")).to_numpy()
    return np.where(overlaps & ~overlaps.all(), _BACK_TO_BACK, 1.0)


class Fitter:
    def __init__(self, plan: FitPlan, rows: Rows, engine: Engine, seed: int = 0) -> None:
        self.plan, self.table, self._seed = plan, rows.table, seed
        self.times = Times(rows.cases(plan.machine(), plan.numbers(), engine), plan.variables)
        self.targets = np.log(rows.table["time_us"].to_numpy() * 1e-6)

    def fit(self, used: np.ndarray | None = None) -> tuple[Fit, np.ndarray]:
        """From the rows that `used` marks, or from all. Also gives which parameters it moved."""
        weights = weights_of(self.table) * (1 if used is None else used)
        search = LeastSquares(self.times, self.targets, weights, self.plan.prior())
        return search.run(self._seed, self.plan.most_moved), search.moving

    def held_out(self, scheme: str) -> Floats:
        """Microseconds for each row, from a fresh fit that did not see it; NaN where there is none."""
        predicted = np.full(len(self.targets), np.nan)
        for held in folds(self.table, scheme):
            predicted[held] = np.exp(self.fit(~held)[0].logs[held]) * 1e6
        return predicted
