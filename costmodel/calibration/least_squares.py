"""The robust fit behind every calibration: of collectives, of training steps and of the shipped constants.

Parameters and times are positive, so the fit works on their logarithms. With `x` the log parameters and
`error = log(predicted / measured)` for each measurement, it minimizes

    loss(x) = 1/2 sum(weight * log(1 + (error / scale)^2)) + 1/2 (x - mean)' covariance^-1 (x - mean)

The first term is Cauchy's loss, under which an error far above `scale` has little influence. The second is a
normal prior, which decides whatever the measurements do not.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from schedules.arrays import Floats

_MAX_EVALUATIONS = 40
# At 5e-4, fits to the training steps in measured/ ended up to 1% above their least loss.
_TOLERANCE = 1e-4


class Parameter(NamedTuple):
    """A positive number, at most `most`, whose logarithm is expected to lie near that of `start`.

    The logarithm's deviation is a sum of normal parts: an independent one with standard deviation `spread`,
    and one for each of `ties`, which all the parameters with that tie share.
    """

    start: float
    spread: float
    most: float = math.inf
    ties: Mapping[Hashable, float] = {}


class Prior:
    """The normal distribution of some parameters' logarithms, cut off at `most`."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.mean = np.log([parameter.start for parameter in parameters])
        self.most = np.log([parameter.most for parameter in parameters])
        covariance = np.diag([parameter.spread**2 for parameter in parameters])
        for tie in dict.fromkeys(tie for parameter in parameters for tie in parameter.ties):
            shared = np.array([parameter.ties.get(tie, 0.0) for parameter in parameters])
            covariance = covariance + np.outer(shared, shared)
        self.cholesky = np.linalg.cholesky(covariance)
        self.whitening = np.linalg.inv(self.cholesky)  # Turns `x - mean` into independent standard normals.


class Residuals(NamedTuple):
    """`errors[i]` is log(predicted / measured), and `slopes[i, k]` its derivative by log parameter k."""

    errors: Floats
    slopes: Floats


class Fit(NamedTuple):
    """The log parameters `x`, with the loss and the residuals there."""

    x: Floats
    loss: float
    errors: Floats
    slopes: Floats


class Loss(NamedTuple):
    """The function at the top of this file. A measurement of weight 0 is ignored."""

    residuals: Callable[[Floats], Residuals]
    weights: Floats
    scale: float
    prior: Prior

    def at(self, x: Floats) -> Fit:
        errors, slopes = self.residuals(x)
        deviations = self.prior.whitening @ (x - self.prior.mean)
        total = self.weights @ np.log1p((errors / self.scale) ** 2) + deviations @ deviations
        return Fit(x, float(total) / 2, errors, slopes)

    def curvature(self, fit: Fit) -> Floats:
        """The Gauss-Newton approximation of the Hessian."""
        weighted = fit.slopes.T * (self.weights / (self.scale**2 + fit.errors**2))
        return weighted @ fit.slopes + self.prior.whitening.T @ self.prior.whitening


def robust_fit(
    loss: Loss, start: Floats, free: np.ndarray | None = None, tolerance: float = _TOLERANCE
) -> Fit:
    """The local minimum of `loss` that is reached from `start`, moving only the parameters that `free` marks.

    It ends when a step lowers the loss by less than the share `tolerance`. `loss.residuals` is called once
    for each point that is tried.
    """
    prior, used = loss.prior, loss.weights > 0
    start = np.minimum(start, prior.most)
    free = np.ones(len(start), bool) if free is None else free
    weights, n_used = loss.weights[used], used.sum()
    tried: dict[bytes, Fit] = {}

    # scipy takes its first trust region from the size of its variable, which the units of `x` would decide.
    # So its variable `y` is `x`, shifted to start at 1.
    def fit_at(y: Floats) -> Fit:
        if y.tobytes() not in tried:
            x = start.copy()
            x[free] += y - 1
            tried[y.tobytes()] = loss.at(np.minimum(x, prior.most))
        return tried[y.tobytes()]

    def residuals(y: Floats) -> Floats:
        fit = fit_at(y)
        return np.concatenate([fit.errors[used] / loss.scale, prior.whitening @ (fit.x - prior.mean)])

    def jacobian(y: Floats) -> Floats:
        return np.vstack([fit_at(y).slopes[used] / loss.scale, prior.whitening])[:, free]

    def rho(squares: Floats) -> Floats:
        """Each residual's loss and its two derivatives: Cauchy's for a measurement, a square for the prior.

        The second derivative is left at 0, which gives iteratively reweighted least squares. With the true
        one, which is negative, scipy would take no curvature from any error above `scale`.
        """
        terms = np.stack([squares, np.ones_like(squares), np.zeros_like(squares)])
        terms[0, :n_used] = weights * np.log1p(squares[:n_used])
        terms[1, :n_used] = weights / (1 + squares[:n_used])
        return terms

    if not free.any():
        return loss.at(start)
    solve = partial(
        least_squares,
        residuals,
        np.ones(free.sum()),
        jacobian,
        bounds=(-np.inf, (prior.most - start)[free] + 1),
        loss=rho,
        ftol=tolerance,
        max_nfev=_MAX_EVALUATIONS,
    )
    try:
        return fit_at(solve().x)
    except np.linalg.LinAlgError:
        # LAPACK's SVD can fail where many singular values are equal. LSMR takes no SVD.
        return fit_at(solve(tr_solver="lsmr").x)


def log_times_and_slopes(times: Callable[[Floats], Floats], x: Floats, step: float) -> tuple[Floats, Floats]:
    """The log times at the log parameters `x`, and their backward differences, from one call of `times`.

    The parameters lie along the last axis of `x`. `times` is given their values with a new first axis (the
    point itself, then a `step` down each parameter), and keeps that axis. The slopes' first axis is the
    parameter. Stepping down keeps an efficiency of 1 in range.
    """
    steps = step * np.eye(x.shape[-1] + 1)[:, 1:]
    logs = np.log(times(np.exp([x - down for down in steps])))
    with np.errstate(invalid="ignore"):  # An infinite time has no slope.
        return logs[0], np.nan_to_num((logs[0] - logs[1:]) / step)
