"""A cut: bytes that must cross some links, and how wide those are."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from schedules.arrays import Floats, Ints

_ROUNDING = 1e-12


class Cut(NamedTuple):
    """`need` sizes must do what `where` says, such as "enter node 3". There is a width for each kind."""

    need: float
    widths: Floats
    where: str


def binding(cuts: Iterable[Cut]) -> list[Cut]:
    """Those that are not outdone by one other at all bandwidths. Of equal ones, the first."""
    kept = [cut for cut in cuts if cut.need > 0]
    return [kept[k] for k in narrowest(np.array([cut.widths / cut.need for cut in kept]))] if kept else []


def narrowest(rows: Floats) -> Ints:
    """The places of the rows that no other is at or below in every column."""
    left, kept = np.arange(len(rows)), []
    sums = (rows / rows.max(axis=0, initial=1e-300)).sum(axis=1)
    while len(left):
        kept.append(left[np.argmax(sums[left] <= sums[left].min() * (1 + _ROUNDING))])
        left = left[(rows[left] < rows[kept[-1]] * (1 - _ROUNDING)).any(axis=1)]
    return np.sort(np.array(kept, np.int64))
