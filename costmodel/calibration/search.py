"""Fitting collectives, where a row's time is the least over competing jobs and few parameters should move."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from costmodel.calibration.least_squares import Fit, Loss, Prior, Residuals, robust_fit
from schedules.arrays import Floats

SCALE = 0.04  # Of Cauchy's loss: a row that is off by more than about 4% counts as an outlier.
_STARTS = 3
_START_SPREAD = 0.5  # Of the random starts, in standard deviations of the prior.


class _Stage(NamedTuple):
    softness: float
    scale: float


# A minimum has no slope by the parameters of the jobs that lose. So the first stages smooth it, and also
# tolerate larger errors.
_STAGES = (_Stage(0.1, 8 * SCALE), _Stage(0.04, 2.5 * SCALE), _Stage(0.0, SCALE))


class JobErrors(NamedTuple):
    """`errors[row, job]` is log(predicted / measured), or infinity where the job cannot run.

    `slopes[k, row, job]` is its derivative by log parameter k.
    """

    errors: Floats
    slopes: Floats

    def of_fastest(self, softness: float = 0.0) -> Residuals:
        """Each row's minimum over its jobs, smoothed over differences of about `softness` in log time."""
        errors = self.errors.min(axis=1)
        if softness:
            weights = np.exp((errors[:, None] - self.errors) / softness)
            total = weights.sum(axis=1)
            errors, shares = errors - softness * np.log(total), weights / total[:, None]
        else:
            shares = np.eye(self.errors.shape[1])[self.errors.argmin(axis=1)]
        return Residuals(errors, (self.slopes * shares).sum(axis=2).T)


class ParameterSearch:
    """After `run`, `free` marks the parameters that were fitted. The others are at the prior's mean."""

    def __init__(self, job_errors: Callable[[Floats], JobErrors], weights: Floats, prior: Prior) -> None:
        self._job_errors, self._weights, self._prior = job_errors, weights, prior
        self._used = weights > 0
        self._loss = self._loss_at(_STAGES[-1])
        self.free = np.ones(len(prior.mean), bool)

    def run(self, seed: int, max_free: int | None = None, second_start: Floats | None = None) -> Fit:
        """With `max_free`, only the parameters that do most for the rows are fitted.

        The search starts from the prior's mean, and from `second_start` if there is one.
        """
        prior = self._prior
        starts = [prior.mean] if second_start is None else [prior.mean, second_start]
        at_starts = [self._job_errors(np.minimum(x, prior.most)).slopes[:, self._used] for x in starts]
        slopes = np.abs(at_starts).max(axis=0)
        if max_free:
            standard_deviations = np.linalg.norm(prior.cholesky, axis=1)
            self.free = slopes.max(axis=(1, 2)) * standard_deviations > SCALE
        fit = self._best_of_starts(starts, seed, jobs_compete=slopes.shape[2] > 1)
        self.free &= self._has_effect(fit)
        if max_free and self.free.sum() > max_free:
            fit = robust_fit(self._loss, self._pruned(fit, max_free), self.free)
        return self._sharpened(self._loss.at(np.where(self.free, fit.x, prior.mean)))

    def _loss_at(self, stage: _Stage) -> Loss:
        return Loss(partial(self._residuals, stage.softness), self._weights, stage.scale, self._prior)

    def _residuals(self, softness: float, x: Floats) -> Residuals:
        return self._job_errors(x).of_fastest(softness)

    def _best_of_starts(self, starts: list[Floats], seed: int, jobs_compete: bool) -> Fit:
        """With one job for each row the loss has few local minima, so it needs no random starts."""
        prior = self._prior
        starts = [np.where(self.free, x, prior.mean) for x in starts]
        stages = _STAGES if jobs_compete else _STAGES[1:]
        if jobs_compete:
            draws = np.random.default_rng(seed).standard_normal((_STARTS - 1, len(prior.mean)))
            starts += list(prior.mean + _START_SPREAD * draws @ prior.cholesky.T * self.free)
        fits = []
        for x in starts:
            for stage in stages:
                fit = robust_fit(self._loss_at(stage), x, self.free)
                x = fit.x
            fits.append(fit)
        return min(fits, key=lambda fit: fit.loss)

    def _has_effect(self, fit: Fit) -> np.ndarray:
        """A parameter with no slope still has an effect if it has moved to keep some job from winning."""
        has_slope = np.count_nonzero(fit.slopes[self._used], axis=0) > 0
        if self._loss.at(np.where(has_slope, fit.x, self._prior.mean)).loss <= fit.loss:
            return has_slope
        return has_slope | (np.abs(fit.x - self._prior.mean) > SCALE / 4)

    def _pruned(self, fit: Fit, max_free: int) -> Floats:
        """Backward elimination, on a quadratic model of the loss.

        With C the inverse of the curvature, putting parameter k back by d and refitting the others moves them
        by -d C[k] / C[k, k], and adds d^2 / (2 C[k, k]) to the loss. The cheapest goes first.
        """
        x, mean, curvature = fit.x.copy(), self._prior.mean, self._loss.curvature(fit)
        while self.free.sum() > max_free:
            free = np.flatnonzero(self.free)
            covariance = np.linalg.inv(curvature[np.ix_(free, free)])
            moves = (x - mean)[free]
            cheapest = np.argmin(moves**2 / np.diag(covariance))
            x[free] -= covariance[cheapest] * moves[cheapest] / covariance[cheapest, cheapest]
            self.free[free[cheapest]] = False
        return np.where(self.free, x, mean)

    def _sharpened(self, fit: Fit) -> Fit:
        """If the errors are far below `SCALE`, fit again at their size, so that the prior biases it less."""
        scale = 3 * float(np.median(np.abs(fit.errors[self._used])))
        if scale >= SCALE / 4:
            return fit
        return robust_fit(self._loss._replace(scale=max(scale, SCALE / 40)), fit.x, self.free)
