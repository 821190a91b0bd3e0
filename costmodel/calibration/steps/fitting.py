"""Fitting parameters to measured step times, for several subsets of the runs at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import block_diag

from costmodel.calibration.least_squares import (
    Loss,
    Parameter,
    Prior,
    Residuals,
    log_times_and_slopes,
    robust_fit,
)
from schedules.arrays import Floats

_DIFFERENCE_STEP = 0.01
# A first pass with the loss's scale this many times as large lets every run count, however far off it starts.
_WIDENING = 4
_FIRST_TOLERANCE = 0.03  # That pass only has to come near.


def fit_steps(
    predict: Callable[[Floats], Floats],
    parameters: Sequence[Parameter],
    measured: Floats,
    weights: Floats,
    noise: float,
) -> Floats:
    """A row of parameter values for each row of `weights`, which says how much each run counts in that fit.

    `predict` takes rows of values and gives a row of seconds for each. `noise` is the relative error to
    expect of a run. A call of `predict` costs about the same for any number of rows, so the fits are stacked
    into one block-diagonal problem, and each step of it makes one call. The parameters may have no ties.
    """
    n_fits, n_parameters = len(weights), len(parameters)

    def times(points: Floats) -> Floats:
        return predict(points.reshape(-1, n_parameters)).reshape(len(points), n_fits, len(measured))

    def residuals(x: Floats) -> Residuals:
        logs, slopes = log_times_and_slopes(times, x.reshape(n_fits, n_parameters), _DIFFERENCE_STEP)
        return Residuals((logs - np.log(measured)).ravel(), block_diag(*slopes.transpose(1, 2, 0)))

    prior = Prior([*parameters] * n_fits)
    # The weights grow with the scale's square, so that small errors weigh the same against the prior.
    wide = Loss(residuals, weights.ravel() * _WIDENING**2, noise * _WIDENING, prior)
    x = robust_fit(wide, prior.mean, tolerance=_FIRST_TOLERANCE).x
    x = robust_fit(Loss(residuals, weights.ravel(), noise, prior), x).x
    return np.exp(x).reshape(n_fits, n_parameters)
