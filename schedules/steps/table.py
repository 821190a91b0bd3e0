"""Rows of steps, gathered a batch at a time and copied into a `Schedule` once."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from schedules.arrays import Ints
from schedules.errors import TooLarge
from schedules.limits import MAX_LANES, MAX_STEPS
from schedules.steps.schedule import SIZE, STEP_COLUMNS, Amount, Kind, Schedule

T = TypeVar("T")


class StepTable:
    """Knows nothing of collectives or data: algorithms use `Builder`, which writes to one of these."""

    def __init__(self, n_ranks: int) -> None:
        self.n_ranks = n_ranks
        self.n_steps = 0
        self._batches: list[tuple[int, tuple[Any, ...]]] = []
        self._waits: list[Ints] = [np.zeros((0, 2), np.int64)]
        self._amounts = {Amount(SIZE, 0, 0): 0}
        self._phases: dict[str, int] = {}
        self._memories: dict[str, int] = {}

    def amount(self, amount: Amount) -> int:
        return _place_of(amount, self._amounts)

    def amounts(self, quantity: str, cut: int, counts: ArrayLike) -> Ints | int:
        if np.ndim(counts) == 0:
            return self.amount(Amount(quantity, cut, float(counts)))  # type: ignore[arg-type]
        distinct, places = np.unique(counts, return_inverse=True)
        return np.array([self.amount(Amount(quantity, cut, float(c))) for c in distinct], np.int32)[places]

    def phase(self, name: str) -> int:
        return _place_of(name, self._phases)

    def memory(self, name: str) -> int:
        return _place_of(name, self._memories)

    def add(
        self,
        kind: Kind | Ints,
        rank: Ints,
        lane: ArrayLike,
        phase: ArrayLike,
        amount: ArrayLike = 0,
        peer: ArrayLike = 0,
        channel: ArrayLike = 0,
    ) -> range:
        """Add a step for each of `rank`, and return their rows. The arrays must not change afterwards."""
        first = self.n_steps
        self.n_steps += len(rank)
        check_steps(self.n_steps)
        self._batches.append((len(rank), (kind, rank, lane, peer, channel, amount, phase)))
        return range(first, self.n_steps)

    def wait(self, steps: ArrayLike, for_steps: ArrayLike) -> None:
        self._waits.append(np.column_stack((steps, for_steps)).astype(np.int64))

    def finish(self, **more: Any) -> Schedule:
        columns: dict[str, Any] = {
            name: np.empty(self.n_steps, dtype) for name, dtype in STEP_COLUMNS.items()
        }
        first = 0
        for count, values in self._batches:
            for column, value in zip(columns.values(), values, strict=True):
                column[first : first + count] = value
            first += count
        waits = np.concatenate(self._waits)
        return Schedule(
            self.n_ranks,
            waits=waits[np.argsort(waits[:, 0], kind="stable")],
            amounts=tuple(self._amounts),
            phases=tuple(self._phases),
            memories=tuple(self._memories),
            **columns,
            **more,
        )


def check_steps(steps: int) -> None:
    if steps > MAX_STEPS:
        raise TooLarge(
            f"the schedule has more than {MAX_STEPS:,} steps, which is the limit. "
            "Use fewer chunks, or an algorithm with fewer messages, such as hierarchical."
        )


def check_lanes(lanes: int) -> None:
    if lanes > MAX_LANES:
        raise TooLarge(f"a rank has more than {MAX_LANES:,} lanes or channel numbers, which is the limit.")


def _place_of(key: T, places: dict[T, int]) -> int:
    return places.setdefault(key, len(places))
