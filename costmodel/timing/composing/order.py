"""What the order of some runs allows: where it can be cut, and which runs may overlap."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from costmodel.programs.operations import Run


def series(runs: Sequence[Run]) -> list[tuple[int, int]]:
    """The first and the end of each of the most pieces such that all of one comes before all of the next."""
    n = len(runs)
    followed = np.full(n, n)  # By which run first.
    for index in range(n - 1, -1, -1):
        followed[list(runs[index].after)] = index
    n_last = np.arange(n + 1) - np.cumsum(np.bincount(followed + 1, minlength=n + 2))[: n + 1]
    spoiled = np.zeros(n + 2, np.int64)
    for index, run in enumerate(runs):
        cut = max(run.after, default=-1) + 1
        awaits_all = sum(followed[k] >= cut for k in set(run.after)) == n_last[cut]
        spoiled[cut + awaits_all] += 1
        spoiled[index + 1] -= 1
    cuts = [0, *(np.flatnonzero(np.cumsum(spoiled)[1:n] == 0) + 1).tolist(), n]
    return list(pairwise(cuts)) if n else []


def overlaps(
    runs: Sequence[Run], cells: Callable[[Run], frozenset[int]], uses: Callable[[Run], Iterable[str]]
) -> Iterator[tuple[Run, Run, int, str]]:
    """Each run that may start in a cell while the last one there to use the same thing goes on."""
    last: dict[tuple[int, str], int] = {}
    follows: list[dict[tuple[int, str], int]] = []
    for index, run in enumerate(runs):
        own, known = cells(run), dict[tuple[int, str], int]()
        for earlier in run.after:
            for place, latest in follows[earlier].items():
                if place[0] in own and latest > known.get(place, -1):
                    known[place] = latest
        for place in ((cell, used) for used in uses(run.plain) for cell in own):
            if place in last and known.get(place) != last[place]:
                yield runs[last[place]].plain, run.plain, *place
            last[place] = known[place] = index
        follows.append(known)
