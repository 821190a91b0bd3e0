"""Thinning a grid to a smaller one, so that every position of a page's sliders still has its row."""

from __future__ import annotations

import math

import numpy as np

from costmodel.studies import Study
from costmodel.studies.axes import Numbers
from schedules.arrays import Ints

_MOST_ENTRIES = 10_000  # Of one axis. A browser is slow to draw more.
_LEAST_NUMBERS = 3  # A numeric axis keeps this many values for as long as another axis can give some up.


def evenly_spaced(count: int, most: int) -> Ints:
    """At most `most` evenly spaced indices, from 0 to `count - 1`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def thinned_entries(study: Study, most_rows: int) -> list[Ints]:
    """The entries to keep of each axis, with at most `most_rows` combinations.

    The longest numeric axis gives up values first, since a reader can guess what lies between two numbers,
    but not what a missing algorithm would have done.
    """
    counts = [min(length, _MOST_ENTRIES) for length in study.shape]
    numeric = [k for k, axis in enumerate(study.axes) if all(isinstance(c, Numbers) for c in axis.columns)]
    while math.prod(counts) > most_rows:
        long_numeric = [k for k in numeric if counts[k] > _LEAST_NUMBERS]
        counts[max(long_numeric or range(len(counts)), key=counts.__getitem__)] -= 1
    return [evenly_spaced(length, count) for length, count in zip(study.shape, counts, strict=True)]


def rows_at(study: Study, entries: list[Ints]) -> Ints:
    """The numbers of the rows at every combination of some entries, in the table's order."""
    return np.ravel_multi_index(np.ix_(*entries), study.shape).ravel()


def thinning_text(study: Study, entries: list[Ints]) -> str:
    """What was left out, or nothing."""
    cuts = [
        f"{len(kept):,} of the {len(axis):,} values of {axis.name}"
        for axis, kept in zip(study.axes, entries, strict=True)
        if len(kept) < len(axis)
    ]
    if not cuts:
        return ""
    return (
        f"The grid was thinned from {study.n_points:,} points to {math.prod(map(len, entries)):,}. "
        f"It keeps {', '.join(cuts)}, evenly spaced along each list. "
        "Nothing is averaged: each point is a row of the study's table."
    )
