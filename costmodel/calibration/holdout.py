"""Error on rows that a fit did not see, and what plain interpolation makes of the same rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from schedules.arrays import Floats

SIZES, RANKS = "every other size", "one rank count at a time"
_CURVE = ["collective", "dtype", "ranks", "nodes"]
_MOST_FOLDS = 6  # With more rank counts than this, several that are far apart are held out together.


class Error(NamedTuple):
    """The median and the 90th percentile of |predicted / measured - 1|, over so many rows."""

    median: float
    p90: float
    rows: int

    @classmethod
    def of(cls, predicted: Floats, measured: Floats) -> Error | None:
        """Rows that are predicted as NaN do not count. None if that is all of them."""
        errors = np.abs(np.asarray(predicted) / np.asarray(measured) - 1)
        errors = errors[~np.isnan(errors)]
        if not len(errors):
            return None
        return cls(float(np.median(errors)), float(np.percentile(errors, 90)), len(errors))

    def __str__(self) -> str:
        return f"median {self.median:.1%}, 90th percentile {self.p90:.1%}"


def folds(table: pd.DataFrame, scheme: str) -> list[np.ndarray]:
    """Which rows each fit leaves out. Each row is left out once, or none if no rows would remain."""
    if scheme == SIZES:
        fold = (table.groupby(_CURVE)["bytes"].rank(method="dense").to_numpy(int) - 1) % 2
    else:
        fold = np.unique(table["ranks"], return_inverse=True)[1] % _MOST_FOLDS
    return [fold == k for k in range(fold.max() + 1)] if fold.any() else []


def interpolate(table: pd.DataFrame, scheme: str) -> Floats:
    """Microseconds for each row, by straight lines on log-log axes through its fold's other rows.

    Beyond the last two the line goes on. A row with no others to go by is NaN.
    """
    predicted = np.full(len(table), np.nan)
    logs = table.assign(
        size=np.log(table["bytes"].clip(lower=1)), n=np.log(table["ranks"]), time=np.log(table["time_us"])
    )
    interpolated = _over_sizes if scheme == SIZES else _over_ranks
    for held in folds(table, scheme):
        for rows, times in interpolated(logs, held):
            predicted[rows] = np.exp(times)
    return predicted


def _over_sizes(logs: pd.DataFrame, held: np.ndarray) -> Iterator[tuple[pd.Index, Floats]]:
    for _, curve in logs.groupby(_CURVE):
        wanted, known = curve[held[curve.index]], curve[~held[curve.index]]
        yield wanted.index, _line(known["size"], known["time"], wanted["size"])


def _over_ranks(logs: pd.DataFrame, held: np.ndarray) -> Iterator[tuple[pd.Index, Floats]]:
    """Sizes differ a little between rank counts, so each curve is first read at the wanted size."""
    for _, curves in logs.groupby(["collective", "dtype"]):
        wanted, known = curves[held[curves.index]], curves[~held[curves.index]]
        read = {n: _line(c["size"], c["time"], wanted["size"]) for n, c in known.groupby("n")}
        times = [_line(list(read), [r[k] for r in read.values()], [n])[0] for k, n in enumerate(wanted["n"])]
        yield wanted.index, np.array(times)


def _line(x: object, y: object, at: object) -> Floats:
    """The piecewise linear function through the mean `y` at each `x`, continued past its ends."""
    knots, knot_of = np.unique(np.asarray(x, float), return_inverse=True)
    heights = np.bincount(knot_of, np.asarray(y, float)) / np.bincount(knot_of)
    wanted = np.asarray(at, float)
    if len(knots) < 2:
        return np.full(len(wanted), heights[0] if len(knots) else np.nan)
    piece = np.searchsorted(knots, wanted).clip(1, len(knots) - 1) - 1
    return heights[piece] + (wanted - knots[piece]) * np.diff(heights)[piece] / np.diff(knots)[piece]
