"""Fitting positive figures to measured times, for several choices of runs at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from schedules.arrays import Floats

_ROUNDS, _NUDGE = 10, 0.01
_STRIDES = np.array([0, 0.1, 0.3, 0.6, 1, 2])


class Belief(NamedTuple):
    """A figure's value before the fit, the log of the factor by which it may well differ, and its most."""

    value: float
    spread: float
    most: float = np.inf


def fit(
    predict: Callable[[Floats], Floats],
    beliefs: list[Belief],
    measured: Floats,
    weights: Floats,
    noise: float,
) -> Floats:
    """A row of figures for each row of `weights`, which says how much each run counts.

    `predict` takes rows of figures and gives rows of times. The fit is Gauss and Newton's, on logarithms,
    with Cauchy's loss: a run that is off by much more than the share `noise` counts for ever less. The
    beliefs decide whatever the runs do not. All fits share each call of `predict`, whose
    cost hardly grows with the rows.
    """
    values, spread, most = np.array(beliefs).T
    start, top, eye = np.log(values), np.log(most), np.eye(len(beliefs))

    def errors(logs: Floats) -> Floats:
        times = predict(np.exp(logs.reshape(-1, len(beliefs))))
        return np.asarray(np.log(times / measured).reshape(*logs.shape[:-1], -1) / noise)

    now = np.tile(start, (len(weights), 1))
    for done in range(_ROUNDS):
        near = errors(now[:, None] - _NUDGE * np.vstack((0 * start, eye)))
        error, slopes = near[:, 0], (near[:, :1] - near[:, 1:]) / _NUDGE
        width = max(1, 16 / 2**done)  # At first every run counts, however far off it is.
        counted = slopes * (weights / (1 + error**2 / width))[:, None]
        pull = np.einsum("fkr,fr->fk", counted, error) + (now - start) / spread**2
        is_held = (now >= top) & (pull < 0)
        curvature = counted @ slopes.swapaxes(1, 2) + eye * (1 / spread**2 + 1e12 * is_held)[:, None]
        move = -np.linalg.solve(curvature, pull[..., None])[..., 0].clip(-1, 1)
        tried = np.minimum(now[:, None] + _STRIDES[:, None] * move[:, None], top)
        loss = (weights[:, None] * width * np.log1p(errors(tried) ** 2 / width)).sum(axis=2)
        now = tried[
            np.arange(len(now)), (loss + (((tried - start) / spread) ** 2).sum(axis=2)).argmin(axis=1)
        ]
    return np.asarray(np.exp(now))
