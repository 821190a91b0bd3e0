"""Array types and ragged arrays."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]


class Ragged(NamedTuple):
    """Lists of integers laid end to end: list `i` is `values[starts[i]:starts[i + 1]]`."""

    starts: Ints
    values: Ints

    @classmethod
    def from_lengths(cls, lengths: Ints, values: Ints) -> Ragged:
        return cls(np.concatenate(([0], np.cumsum(lengths, dtype=np.int64))), values)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    @property
    def owners(self) -> Ints:
        """For each value, the list that it is in."""
        return np.repeat(np.arange(len(self.starts) - 1), self.lengths)

    def at(self, index: int) -> list[int]:
        return self.values[self.starts[index] : self.starts[index + 1]].tolist()

    def take(self, indices: Ints) -> Ragged:
        lengths = self.lengths[indices]
        owners, places = count_up(lengths)
        return Ragged.from_lengths(lengths, self.values[self.starts[indices][owners] + places])


def count_up(lengths: Ints) -> tuple[Ints, Ints]:
    """`i` and `k` for every `k` below `lengths[i]`, in order."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners]
