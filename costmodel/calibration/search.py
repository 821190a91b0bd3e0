"""Finding the most probable parameters: a robust fit of log times, from several starts."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dppsv

from costmodel.calibration.times import LogTimes
from schedules.arrays import Floats

SCALE = 0.04  # A row that is off by more than about this counts ever less.
_WEIGHT = 0.5  # Neighbouring rows err alike, so each is worth less than an independent one.
# The least of several times hides all but the winner from the derivatives, so it starts soft and hardens.
# Each stage has its softness, and its scale as a multiple of the last.
_STAGES = ((0.1, 8), (0.04, 2.5), (0.0, 1))
_STARTS = 3
_STEPS = 25
_LONGEST_STEP = 1.0


class Prior(NamedTuple):
    """A normal distribution cut off at `most`, with its covariance's Cholesky factor and inverse."""

    mean: Floats
    root: np.ndarray
    precision: np.ndarray
    most: Floats

    @classmethod
    def of(cls, mean: Floats, covariance: Floats, most: Floats) -> Prior:
        return cls(mean, np.linalg.cholesky(covariance), np.linalg.inv(covariance), most)


class Fit(NamedTuple):
    """The logarithms of the parameters, and for every row its log time and that one's slopes by them."""

    x: Floats
    loss: float
    logs: Floats
    slopes: Floats


class LeastSquares:
    """A fit to `targets`, which are log times, with a normal prior. A row of weight 0 has no say."""

    def __init__(
        self, times: Callable[[Floats], LogTimes], targets: Floats, weights: Floats, prior: Prior
    ) -> None:
        self._times, self._targets, self._weights = times, targets, _WEIGHT * weights
        self._mean, self._root, self._precision, self._most = prior
        self.moving = np.ones(len(self._mean), bool)

    def run(self, seed: int, most_moved: int | None = None) -> Fit:
        """Afterwards `moving` marks the parameters that were fitted. The others are at their means.

        With `most_moved`, one is fitted only if a usual change in it would show in some row.
        """
        slopes = np.abs(self._times(np.minimum(self._mean, self._most)).slopes[:, self._weights > 0])
        if most_moved:
            self.moving = slopes.max(axis=(1, 2)) * np.linalg.norm(self._root, axis=1) > SCALE
        # Where no jobs compete, the loss has few hollows to be caught in.
        starts, stages = (_STARTS, _STAGES) if slopes.shape[2] > 1 else (1, _STAGES[1:])
        draws, found = np.random.default_rng(seed).standard_normal((starts - 1, len(self._mean))), []
        for x in (self._mean, *(self._mean + 0.5 * draws @ self._root.T * self.moving)):
            for softness, wider in stages:
                fit = self.descend(np.minimum(x, self._most), softness, wider * SCALE)
                x = fit.x
            found.append(fit)
        fit = min(found, key=lambda fit: fit.loss)
        is_felt = fit.slopes[self._weights > 0].any(axis=0)
        if self._at(np.where(is_felt, fit.x, self._mean), 0.0, SCALE).loss > fit.loss:
            is_felt |= np.abs(fit.x - self._mean) > SCALE / 4  # These keep a job from winning.
        self.moving &= is_felt
        if most_moved and self.moving.sum() > most_moved:
            fit = self.descend(self._without_the_least(fit, most_moved), 0.0, SCALE)
        return self._sharpen(self._at(np.where(self.moving, fit.x, self._mean), 0.0, SCALE), SCALE)

    def _without_the_least(self, fit: Fit, kept: int) -> Floats:
        """Send parameters back to their means, each time the one for which the others can best make up."""
        x, curvature = fit.x.copy(), self._normal_equations(fit, SCALE)[0]
        while self.moving.sum() > kept:
            places = np.flatnonzero(self.moving)
            covariance = np.linalg.inv(curvature[np.ix_(places, places)])
            away = (x - self._mean)[places]
            least = np.argmin(away**2 / np.diag(covariance))
            x[places] -= covariance[least] * away[least] / covariance[least, least]
            self.moving[places[least]] = False
        return np.minimum(np.where(self.moving, x, self._mean), self._most)

    def _normal_equations(self, fit: Fit, scale: float) -> tuple[Floats, Floats]:
        """The loss's curvature and gradient."""
        errors = fit.logs - self._targets
        weighted = fit.slopes.T * (2 * self._weights / (scale**2 + errors**2))
        curvature = np.einsum("ir,rj->ij", weighted, fit.slopes) + self._precision
        return curvature, weighted @ errors + self._precision @ (fit.x - self._mean)

    def _sharpen(self, fit: Fit, scale: float) -> Fit:
        """Rows that the model follows far more closely than `scale` outweigh the prior by that much more."""
        closer = 3 * float(np.median(np.abs(fit.logs - self._targets)[self._weights > 0]))
        return self.descend(fit.x, 0.0, max(closer, scale / 40)) if closer < scale / 4 else fit

    def _at(self, x: Floats, softness: float, scale: float) -> Fit:
        priced = self._times(x)
        logs, shares = _soft_least(priced.logs, softness)
        away = x - self._mean
        loss = (
            self._weights @ np.log1p(((logs - self._targets) / scale) ** 2)
            + away @ self._precision @ away / 2
        )
        return Fit(x, float(loss), logs, (priced.slopes * shares).sum(axis=2).T)

    def descend(self, x: Floats, softness: float, scale: float) -> Fit:
        """Levenberg-Marquardt on Cauchy's loss. A parameter that presses on its limit stays there.

        SciPy's takes several times as long a step, since it factors the whole Jacobian; here the prior keeps
        the normal equations well conditioned.
        """
        fit, damping = self._at(x, softness, scale), 1.0
        for _ in range(_STEPS):
            curvature, gradient = self._normal_equations(fit, scale)
            free = self.moving & ((fit.x < self._most) | (gradient > 0))
            while free.any():
                step = np.zeros(len(x))
                step[free] = _solve(
                    curvature[np.ix_(free, free)] + damping * np.eye(free.sum()), -gradient[free]
                )
                step *= _LONGEST_STEP / max(np.abs(step).max(), _LONGEST_STEP)
                tried = self._at(np.minimum(fit.x + step, self._most), softness, scale)
                if tried.loss < fit.loss:
                    break
                if damping > 1e5:
                    return fit
                damping = 10 * max(damping, 1.0)
            else:
                return fit
            gain, fit, damping = fit.loss - tried.loss, tried, damping / 5
            if gain < 5e-4 * fit.loss:
                break
        return fit


def _solve(matrix: Floats, right: Floats) -> Floats:
    """LAPACK's packed solver starts no threads. On a busy machine the usual one's wait 100 times as long."""
    solution, failed = dppsv(len(right), matrix[np.tri(len(right), dtype=bool)], right[:, None])
    return np.zeros(len(right)) if failed else solution[:, 0]


def _soft_least(logs: Floats, softness: float) -> tuple[Floats, Floats]:
    """The least of each row, smoothed over differences of about `softness`, and each column's share in it."""
    least = logs.min(axis=1)
    if not softness:
        return least, np.eye(logs.shape[1])[logs.argmin(axis=1)]
    weights = np.exp((least[:, None] - logs) / softness)
    total = weights.sum(axis=1)
    return least - softness * np.log(total), weights / total[:, None]
