"""Finding the fastest layouts of a job, without compiling the tens of thousands of arrangements that it has.

The search prices every split if there are few, and otherwise some from all over the space. It then takes the
leading splits in turn, and prices their neighbours and the other values of their options, until the leaders
have no unpriced neighbour. A leader is among the fastest at some point of the study, either of all layouts or
of those that Megatron-LM runs. While nothing fits, the leaders are those that need the least memory.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from costmodel.layouts import megatron
from costmodel.layouts.space import Arrangement, Space, Split
from schedules.arrays import Floats
from schedules.errors import InputError

# `python -m benchmarks.planning` compares the search that these give with an exhaustive one.
_FEW_SPLITS = 32
_N_LEADERS = 3
_BAD_MOVE = 0.05  # As a share of the leader's time.
_BEHIND = 0.1  # A split that is slower than the fastest by more than this share is no leader.
# Past so many layouts, or so many GPUs in all their arrangements, only the very fastest is a leader.
_MANY_LAYOUTS, _MANY_GPUS = 15_000, 100_000
MAX_EXHAUSTIVE = 1000  # Arrangements. They stay compiled, and 1,200 in racks took over 5 GiB.


class Prices(NamedTuple):
    """Each has a row for each point of the study, and a column for each layout."""

    time: Floats  # Infinite where it cannot run.
    memory: Floats


class Searched(NamedTuple):
    """The layouts in the order in which they were priced."""

    layouts: pd.DataFrame
    prices: Prices


def search(space: Space, price: Callable[[pd.DataFrame], Prices], exhaustive: bool = False) -> Searched:
    """`price` is called with one batch of layouts after another."""
    state = _Search(space, price)
    if exhaustive:
        state.visit(_every_arrangement(space))
        return state.result()

    starts = space.splits if len(space.splits) <= _FEW_SPLITS else space.starts()
    state.visit(each for split in starts for each in space.every_arrangement(split, space.given))
    if not state.has_layouts:  # The keys that are given rule out those splits.
        state.visit(each for split in space.splits for each in space.every_arrangement(split, space.given))
    expanded: set[Arrangement] = set()
    while leader := next((each for each in state.leaders() if each not in expanded), None):
        expanded.add(leader)
        moved = (space.arrangement(split, like=leader) for split in space.neighbours(leader.split))
        state.try_moves(leader, [*moved, *space.variants(leader)])
    return state.result()


def _every_arrangement(space: Space) -> list[Arrangement]:
    every = (each for split in space.splits for each in space.every_arrangement(split))
    if len(arrangements := list(islice(every, MAX_EXHAUSTIVE + 1))) > MAX_EXHAUSTIVE:
        raise InputError(
            f"an exhaustive plan would compile more than {MAX_EXHAUSTIVE:,} programs, which is the limit. "
            "Fix some keys, such as tp, schedule and order, or let the plan search."
        )
    return arrangements


class _Search:
    def __init__(self, space: Space, price: Callable[[pd.DataFrame], Prices]) -> None:
        self._space, self._price = space, price
        self._seen: set[Arrangement] = set()
        self._batches: list[tuple[pd.DataFrame, Prices]] = []
        # Of each arrangement that has layouts: its best time in each contest, and its least memory. There
        # are two contests at each point, for all layouts and for those that Megatron-LM runs.
        self._times: dict[Arrangement, Floats] = {}
        self._memory: dict[Arrangement, float] = {}
        self._bad_moves: set[Hashable] = set()

    @property
    def has_layouts(self) -> bool:
        return bool(self._batches)

    def visit(self, arrangements: Iterable[Arrangement]) -> None:
        new = [each for each in dict.fromkeys(arrangements) if each not in self._seen]
        self._seen.update(new)
        if not new or (layouts := self._space.layouts(new)).empty:
            return
        prices = self._price(layouts)
        self._batches.append((layouts, prices))
        is_launchable = megatron.can_run(self._space.job, layouts)
        contests = np.concatenate((np.where(is_launchable, prices.time, np.inf), prices.time))
        for k, rows in layouts.groupby(level=0).indices.items():
            self._times[new[k]] = contests[:, rows].min(axis=1)
            self._memory[new[k]] = prices.memory[:, rows].min()

    def try_moves(self, leader: Arrangement, others: Iterable[Arrangement]) -> None:
        """A change that made one leader far slower is not tried on the next."""
        moves = {other: move for other in others if (move := _move(leader, other)) not in self._bad_moves}
        self.visit(moves)
        for other in moves.keys() & self._times.keys():
            before, after = (np.split(self._times[each], 2)[1] for each in (leader, other))  # Of all layouts.
            if np.isfinite(after).all() and (after > before * (1 + _BAD_MOVE)).all():
                self._bad_moves.add(moves[other])

    def leaders(self) -> Iterator[Arrangement]:
        """The first of each contest, then the second of each, and so on."""
        if not self.has_layouts:
            return
        arrangements, times = list(self._times), np.array(list(self._times.values()))
        contests = [scores for scores in times.T if np.isfinite(scores).any()]
        rankings = [_best_of_each_split(arrangements, scores) for scores in contests or [self._least_memory]]
        n_layouts = sum(len(layouts) for layouts, _ in self._batches)
        has_patience = n_layouts < _MANY_LAYOUTS and len(arrangements) * self._space.gpus < _MANY_GPUS
        for place in range(_N_LEADERS if has_patience else 1):
            yield from (ranking[place] for ranking in rankings if place < len(ranking))

    def result(self) -> Searched:
        if not self.has_layouts:
            return Searched(pd.DataFrame(), Prices(np.empty((0, 0)), np.empty((0, 0))))
        layouts, prices = zip(*self._batches, strict=True)
        joined = Prices(*(np.concatenate(parts, axis=1) for parts in zip(*prices, strict=True)))
        return Searched(pd.concat(layouts, ignore_index=True), joined)

    @property
    def _least_memory(self) -> Floats:
        return np.array(list(self._memory.values()))


def _move(before: Arrangement, after: Arrangement) -> Hashable:
    """What changes, and from what to what. dp, and the options of a new split, only follow from that."""
    if before.split == after.split:
        changes = zip(Arrangement._fields, before, after, strict=True)
    else:
        changes = zip(Split._fields, before.split, after.split, strict=True)
    return tuple((key, old, new) for key, old, new in changes if old != new and key != "dp")


def _best_of_each_split(arrangements: list[Arrangement], scores: Floats) -> list[Arrangement]:
    """Of the splits that are not far behind, the best first."""
    best: dict[Split, Arrangement] = {}
    for k in np.argsort(scores, kind="stable"):
        if scores[k] <= scores.min() * (1 + _BEHIND):
            best.setdefault(arrangements[k].split, arrangements[k])
    return list(best.values())
