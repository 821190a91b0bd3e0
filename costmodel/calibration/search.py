"""Finding the most probable parameters: a robust fit of log times, from several starts."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dppsv

from costmodel.calibration.times import LogTimes, Times
from schedules.arrays import Floats

SCALE = 0.04  # A row that is off by more than about this counts ever less.
_WEIGHT = 0.5  # Neighbouring rows err alike, so each is worth less than an independent one.
# The least of several times hides all but the winner from the derivatives, so it starts soft and hardens.
# Each stage has its softness and its scale.
_STAGES = ((0.1, 0.3), (0.04, 0.1), (0.01, SCALE), (0.0, SCALE))
_STARTS = 6
_STEPS = 25
_LONGEST_STEP = 1.0
_WALL = 1e4  # The precision beyond a parameter's greatest value.
_CORRECTIONS = 3
_SAME = 0.005  # If the first three starts end this close together, there is no need for more.


class Prior(NamedTuple):
    """A normal distribution, with its covariance as a Cholesky factor and as an inverse.

    Above `most` it falls away steeply.
    """

    mean: Floats
    root: np.ndarray
    precision: np.ndarray
    most: Floats

    @classmethod
    def of(cls, mean: Floats, covariance: Floats, most: Floats) -> Prior:
        return cls(mean, np.linalg.cholesky(covariance), np.linalg.inv(covariance), most)


class LeastSquares:
    """A fit to the rows in `used`, with a normal prior. `targets` are log times."""

    def __init__(self, times: Times, targets: Floats, used: np.ndarray, prior: Prior) -> None:
        self._times, self._measured, self._targets, self._used = times, targets, targets, used
        self._mean, self._root, self._precision, self._most = prior

    def run(self, seed: int) -> tuple[Floats, Floats]:
        """The logarithms of the parameters, and the exact log time that they give for every row."""
        draws = np.random.default_rng(seed).standard_normal((_STARTS - 1, len(self._mean)))
        starts = [self._mean, *(self._mean + 0.7 * draws @ self._root.T)]
        found = []
        for k, x in enumerate(starts):
            x = np.minimum(x, self._most)
            for softness, scale in _STAGES[k % 2 :]:  # Soft stages draw the starts together, so vary them.
                x, loss = self._descend(x, softness, scale)
            found.append((loss, k, x))
            if k == 2 and np.ptp([x for *_, x in found], axis=0).max() < _SAME:
                break
        x = self._sharpen(self._combine([x for *_, x in sorted(found)], min(found)[0]))
        return (x, self._times(x).logs.min(axis=1)) if self._times.is_exact else self._correct(x)

    def _combine(self, fits: list[Floats], loss: float) -> Floats:
        """Collectives have mostly their own parameters, so take each one's from its best start."""
        errors = np.array([self._state(x, 0.0, SCALE).errors for x in fits])
        misfit = np.log1p((errors / SCALE) ** 2) * self._used
        best = fits[0]
        for rows, own in self._times.parts:
            if other := int(misfit[:, rows].sum(axis=1).argmin()):
                x, mixed = self._descend(np.where(own, fits[other], best), 0.0, SCALE)
                best, loss = (x, mixed) if mixed < loss else (best, loss)
        return best

    def _sharpen(self, x: Floats) -> Floats:
        """Rows that the model follows far more closely than `SCALE` outweigh the prior by that much more."""
        scale = 3 * float(np.median(np.abs(self._state(x, 0.0, SCALE).errors[self._used])))
        return self._descend(x, 0.0, max(scale, SCALE / 40))[0] if scale < SCALE / 4 else x

    def _correct(self, x: Floats) -> tuple[Floats, Floats]:
        """Shift the targets by what the correction for shared links adds, and fit again."""
        found = []
        for k in range(_CORRECTIONS + 1):
            exact = self._times.exact(x)
            targets = self._measured - (exact - self._times(x).logs.min(axis=1))
            moved, self._targets = np.abs(targets - self._targets)[self._used].max(), targets
            found.append((self._state(x, 0.0, SCALE).loss, k, x, exact))
            if moved < 1e-3 or k == _CORRECTIONS:
                break
            x = self._descend(self._descend(x, 0.0, 3 * SCALE)[0], 0.0, SCALE)[0]
        return min(found)[2:]

    def _state(self, x: Floats, softness: float, scale: float) -> _State:
        priced = self._times(x)
        logs, shares = _soft_least(priced.logs, softness)
        errors, away = logs - self._targets, x - self._mean
        pull = (self._precision * away).sum(axis=1)
        loss = _WEIGHT * np.log1p((errors[self._used] / scale) ** 2).sum() + away @ pull / 2
        over = np.maximum(x - self._most, 0)
        loss, pull = loss + _WALL * (over @ over) / 2, pull + _WALL * over
        return _State(x, float(loss), errors, pull, shares, priced)

    def _descend(self, x: Floats, softness: float, scale: float) -> tuple[Floats, float]:
        """Levenberg-Marquardt on Cauchy's loss.

        SciPy's takes several times as long a step, since it factors the whole Jacobian; here the prior keeps
        the normal equations well conditioned.
        """
        state, damping = self._state(x, softness, scale), 1.0
        for _ in range(_STEPS):
            slopes = state.priced.slopes(state.shares)
            weighted = slopes.T * (self._used * 2 * _WEIGHT / (scale**2 + state.errors**2))
            curvature = (weighted @ slopes).toarray() + self._precision
            curvature += np.diag(_WALL * (state.x > self._most))
            gradient = weighted @ state.errors + state.pull
            while True:
                step = _solve(curvature + damping * np.eye(len(x)), -gradient)
                step *= _LONGEST_STEP / max(np.abs(step).max(), _LONGEST_STEP)
                ceiling = np.maximum(state.x, self._most + 1e-3)  # A step ends just inside the wall.
                tried = self._state(np.minimum(state.x + step, ceiling), softness, scale)
                if tried.loss < state.loss:
                    break
                if damping > 1e5:
                    return state.x, state.loss
                damping = 10 * max(damping, 1.0)
            gain, state, damping = state.loss - tried.loss, tried, damping / 5
            if gain < 3e-4 * state.loss:
                break
        return state.x, state.loss


class _State(NamedTuple):
    x: Floats
    loss: float
    errors: Floats
    pull: Floats  # The prior's part of the gradient.
    shares: Floats
    priced: LogTimes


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
    return least - softness * np.log(total), np.where(weights > 1e-6, weights / total[:, None], 0.0)
