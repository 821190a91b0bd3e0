"""Which fitted settings the measurements do not decide."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from costmodel.calibration.search import SCALE
from schedules.arrays import Floats

_LOOSE = np.log(1.5)  # A setting is pinned if its standard error is less than this factor.
_LEAST_NOISE = 0.01  # Repeated runs differ by about this much, however well a model fits one of them.
_UNKNOWN_ERROR = 5.0  # The standard error given to a logarithm of which nothing is known.
_CORRELATED = 0.5  # Two loose settings with a larger correlation are reported together.
_SIGMA_PER_MEDIAN = 1.5  # A normal error's standard deviation over its median size.


class Unpinned(NamedTuple):
    """Settings that could be half as large again without the measurements showing it.

    Those in `alone` have too little effect on any row. Those in a group of `together` have an effect, but a
    change in one can be made up by the others.
    """

    alone: tuple[str, ...]
    together: tuple[tuple[str, ...], ...]


def find_unpinned(names: Sequence[str], slopes: Floats, errors: Floats) -> Unpinned:
    """`slopes` are of log times by log settings, and `errors` the fit's, in log time. No prior counts."""
    noise = max(_SIGMA_PER_MEDIAN * float(np.median(np.abs(errors))), _LEAST_NOISE)
    weights = 1 / (1 + (errors / (2 * max(noise, SCALE))) ** 2)  # Outliers pin nothing down.
    # The diagonal of the Fisher information gives a setting's standard error with all the others held fixed.
    # Its inverse, the covariance, gives it with the others free.
    information = (slopes.T * weights) @ slopes / noise**2
    has_effect = np.diag(information) > _LOOSE**-2
    alone = tuple(compress(names, ~has_effect))
    effective = list(compress(names, has_effect))
    covariance = np.linalg.inv(
        information[np.ix_(has_effect, has_effect)] + np.eye(len(effective)) / _UNKNOWN_ERROR**2
    )
    standard_errors = np.sqrt(np.diag(covariance))
    correlation = np.abs(covariance) / np.outer(standard_errors, standard_errors)
    np.fill_diagonal(correlation, 0)
    loose = standard_errors > _LOOSE
    linked = (correlation > _CORRELATED) & np.outer(loose, loose)
    for k in np.flatnonzero(loose & ~linked.any(axis=1)):
        linked[k, correlation[k].argmax()] = True
    _, group_of = connected_components(linked, directed=False)
    groups = dict.fromkeys(group_of[loose].tolist())
    return Unpinned(alone, tuple(tuple(compress(effective, group_of == group)) for group in groups))
