"""Which fitted settings the measurements do not decide."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from costmodel.calibration.search import SCALE
from schedules.arrays import Floats

_LOOSE = np.log(1.5)  # A setting is pinned if its standard error is less than this factor.
_LEAST_NOISE = 0.01  # Repeated runs differ by about this much, however well a model fits one of them.
_ANYTHING = 5.0  # The standard error given to a logarithm of which nothing is known.
_RELATED = 0.5


class Unpinned(NamedTuple):
    """Settings that could be half as large again without the measurements showing it.

    Those in `alone` have too little effect on any row. Those in a group of `together` have an effect, but a
    change in one can be made up by the others.
    """

    alone: tuple[str, ...]
    together: tuple[tuple[str, ...], ...]


def find_unpinned(names: Sequence[str], slopes: Floats, errors: Floats) -> Unpinned:
    """`slopes` are of log times by log settings, and `errors` the fit's, in log time. No prior counts."""
    noise = max(1.5 * float(np.median(np.abs(errors))), _LEAST_NOISE)
    weights = 1 / (1 + (errors / (2 * max(noise, SCALE))) ** 2)
    information = (slopes.T * weights) @ slopes / noise**2
    has_effect = np.diag(information) > _LOOSE**-2
    felt = np.flatnonzero(has_effect)
    covariance = np.linalg.inv(information[np.ix_(felt, felt)] + np.eye(len(felt)) / _ANYTHING**2)
    spread = np.sqrt(np.diag(covariance))
    related = np.abs(covariance) / np.outer(spread, spread)
    np.fill_diagonal(related, 0)
    loose = spread > _LOOSE
    linked = (related > _RELATED) & np.outer(loose, loose)
    for k in np.flatnonzero(loose & ~linked.any(axis=1)):
        linked[k, related[k].argmax()] = True
    _, group = connected_components(linked, directed=False)
    together = tuple(tuple(names[k] for k in felt[group == g]) for g in dict.fromkeys(group[loose].tolist()))
    return Unpinned(tuple(names[k] for k in np.flatnonzero(~has_effect).tolist()), together)
