"""What the order of some runs allows: where it can be cut, and which runs may overlap."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from costmodel.programs.operations import Run


def series(runs: Sequence[Run]) -> list[tuple[int, int]]:
    """Cut the runs wherever all before the cut precede all after it. Gives each piece's first and end."""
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
    """Pairs of runs that may use the same level or memory at once, with the cell and what they use."""
    last: dict[tuple[int, str], int] = {}
    follows: list[dict[tuple[int, str], int]] = []
    for index, run in enumerate(runs):
        of_run, known = cells(run), dict[tuple[int, str], int]()
        for earlier in run.after:
            for key, latest in follows[earlier].items():
                if key[0] in of_run and latest > known.get(key, -1):
                    known[key] = latest
        for key in ((cell, used) for used in uses(run.plain) for cell in of_run):
            if key in last and known.get(key) != last[key]:
                yield runs[last[key]].plain, run.plain, *key
            last[key] = known[key] = index
        follows.append(known)
