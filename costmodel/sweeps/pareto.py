"""The rows that no other row beats in every objective."""

from __future__ import annotations

import numpy as np

from schedules.arrays import Floats, Ints

_SAMPLE = 1024  # The front of this many random rows filters the rest before any sorting.
_PIVOTS = 24
_DIRECT = 2**16  # Pairs of rows that are quicker to compare all at once than to split further.


def pareto_front(values: Floats) -> Ints:
    """The indices, ascending, of the rows of `values[n, k]` that no row dominates. Smaller is better.

    A row dominates another if it is nowhere larger and somewhere smaller, so equal rows are all kept. A row
    with NaN is never on the front.
    """
    values = np.asarray(values, np.float64)
    if values.ndim != 2 or not values.shape[1]:
        raise ValueError(f"values has shape {values.shape}, not (rows, objectives).")
    columns = values.T
    indices = np.flatnonzero(~np.isnan(columns).any(axis=0))
    if len(indices) < len(values):
        columns = columns[:, indices]
    if not len(indices):
        return indices
    if len(columns) == 1:
        return indices[columns[0] == columns[0].min()]
    if len(indices) > 8 * _SAMPLE:
        sample = columns[:, np.random.default_rng(0).integers(len(indices), size=_SAMPLE)]
        kept = not_dominated(columns, sample[:, _front(sample)])
        indices, columns = indices[kept], columns[:, kept]
    return indices[_front(columns)]


def not_dominated(columns: Floats, rivals: Floats) -> Ints:
    """A quick filter: the indices in `columns[k, n]` not dominated by a few of the front `rivals[k, m]`."""
    indices = np.arange(columns.shape[1])
    if not rivals.shape[1]:
        return indices
    ranks = rivals.argsort(axis=1).argsort(axis=1).max(axis=0)
    spread = np.argsort(ranks, kind="stable")[:: -(-len(ranks) // _PIVOTS)]  # Good all-rounders first.
    columns, alive = np.ascontiguousarray(columns), np.ones(len(indices), bool)
    for rival in rivals.T[spread]:
        better, worse = columns[0] < rival[0], columns[0] > rival[0]
        for column, value in zip(columns[1:], rival[1:], strict=True):
            better |= column < value
            worse |= column > value
        alive &= better | ~worse
        if 3 * np.count_nonzero(alive) < len(alive):  # Copying costs as much as several passes.
            kept = np.flatnonzero(alive)
            indices, columns, alive = indices[kept], columns.take(kept, axis=1), alive[kept]
    return indices[alive]


def _front(columns: Floats) -> Ints:
    order = np.lexsort(columns[::-1])
    ordered = columns[:, order]
    is_new = np.concatenate([[True], (ordered[:, 1:] != ordered[:, :-1]).any(axis=0)])
    # Among distinct rows in this order, one is beaten just when an earlier one is no larger in the rest.
    rest = ordered[1:, is_new]
    survives = np.zeros(rest.shape[1], bool)
    survives[_unbeaten(rest)] = True
    return np.sort(order[survives[np.cumsum(is_new) - 1]])


def _unbeaten(columns: Floats) -> Ints:
    """The points that no earlier point equals or beats in every column, by Kung's divide and conquer."""
    count = columns.shape[1]
    if len(columns) == 1:
        best_so_far = np.minimum.accumulate(columns[0])
        return np.flatnonzero(np.concatenate([[True], columns[0, 1:] < best_so_far[:-1]]))
    if count * count <= _DIRECT:
        return np.flatnonzero(~np.triu(_no_worse(columns, columns), 1).any(axis=0))
    first, second = _unbeaten(columns[:, : count // 2]), _unbeaten(columns[:, count // 2 :]) + count // 2
    return np.concatenate([first, second[~_covered(columns[:, first], columns[:, second])]])


def _covered(rivals: Floats, columns: Floats) -> np.ndarray:
    """For each point, whether some rival is no larger in every column."""
    if rivals.shape[1] * columns.shape[1] <= _DIRECT:
        return np.asarray(_no_worse(rivals, columns).any(axis=0))
    if len(columns) == 2:
        order = np.argsort(rivals[0])
        reach = np.searchsorted(rivals[0, order], columns[0], side="right")
        return (reach > 0) & (np.minimum.accumulate(rivals[1, order])[reach - 1] <= columns[1])
    # Split on the first column, rivals before their equals. Low rivals need not compare it with high points.
    low = np.zeros(rivals.shape[1] + columns.shape[1], bool)
    low[np.argsort(np.concatenate([rivals[0], columns[0]]), kind="stable")[: len(low) // 2]] = True
    low_rivals, low = low[: rivals.shape[1]], low[rivals.shape[1] :]
    covered = np.empty(len(low), bool)
    covered[low] = _covered(rivals[:, low_rivals], columns[:, low])
    covered[~low] = _covered(rivals[1:, low_rivals], columns[1:, ~low])
    covered[~low] |= _covered(rivals[:, ~low_rivals], columns[:, ~low])
    return covered


def _no_worse(rivals: Floats, columns: Floats) -> np.ndarray:
    pairs = rivals[0][:, None] <= columns[0]
    for rival, column in zip(rivals[1:], columns[1:], strict=True):
        pairs &= rival[:, None] <= column
    return pairs
