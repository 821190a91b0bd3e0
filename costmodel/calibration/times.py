"""The time of every job that competes for each measured row, and its derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from costmodel.calibration.rows import Case
from costmodel.programs.job import Detail
from schedules.arrays import Floats

_INSTANT = 1e-15  # Stands for no time at all, which has no logarithm.
_STEP = 1e-6


class LogTimes(NamedTuple):
    """`logs[row, job]` is a log time, or infinity. `slopes[k, row, job]` is its derivative by parameter k."""

    logs: Floats
    slopes: Floats


class Times:
    """Parameters are given by their logarithms, in the order of `variables`."""

    def __init__(self, cases: Sequence[Case], variables: Sequence[str]) -> None:
        self._variables = variables
        self._cells = [
            (pricer, case.rows[own], case.sizes[own], 0 if case.picks is not None else place)
            for case in cases
            for place in range(len(case.choice.jobs))
            if (own := np.ones(len(case.rows), bool) if case.picks is None else case.picks == place).any()
            and (pricer := case.choice.pricer(place))
        ]
        self._shape = sum(len(case.rows) for case in cases), 1 + max(cell[-1] for cell in self._cells)

    def __call__(self, x: Floats) -> LogTimes:
        """One call of each job prices the point and, beside it, a small step down each parameter."""
        points = np.exp(x[:, None] - _STEP * np.eye(len(x) + 1)[1:])
        values = dict(zip(self._variables, points[:, :, None], strict=True))
        times = np.full((len(x) + 1, *self._shape), np.inf)
        for pricer, rows, sizes, column in self._cells:
            times[:, rows, column] = pricer.price({**values, "size": sizes}, Detail.TIME).time
        logs = np.log(np.maximum(times, _INSTANT))
        with np.errstate(invalid="ignore"):
            return LogTimes(logs[0], np.nan_to_num((logs[0] - logs[1:]) / _STEP))
