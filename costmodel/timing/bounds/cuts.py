"""A cut: the bytes that must cross a set of links, and the capacity of those links."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from schedules.arrays import Floats, Ints

_ROUNDING = 1e-12


class Cut(NamedTuple):
    """`need` times the collective's size must cross it. `where` describes it, such as "enter node 3".

    Its capacity is `widths @ bandwidths`, with an entry for each kind of link.
    """

    need: float
    widths: Floats
    where: str


def binding(cuts: Iterable[Cut]) -> list[Cut]:
    """Drop each cut that another is at least as tight as at all bandwidths. Of equal cuts, keep the first."""
    kept = [cut for cut in cuts if cut.need > 0]
    return [kept[k] for k in narrowest(np.array([cut.widths / cut.need for cut in kept]))] if kept else []


def narrowest(rows: Floats) -> Ints:
    """The indices of the Pareto-minimal rows."""
    left, kept = np.arange(len(rows)), []
    sums = (rows / rows.max(axis=0, initial=1e-300)).sum(axis=1)
    while len(left):
        kept.append(left[np.argmax(sums[left] <= sums[left].min() * (1 + _ROUNDING))])
        left = left[(rows[left] < rows[kept[-1]] * (1 - _ROUNDING)).any(axis=1)]
    return np.sort(np.array(kept, np.int64))
