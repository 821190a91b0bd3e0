"""Array types and ragged arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_BLOCK_VALUES = 2**17


class Ragged(NamedTuple):
    """Lists of integers laid end to end: list `i` is `values[starts[i]:starts[i + 1]]`."""

    starts: Ints
    values: Ints

    @classmethod
    def from_lengths(cls, lengths: Ints, values: Ints) -> Ragged:
        return cls(np.concatenate(([0], np.cumsum(lengths, dtype=np.int64))), values)

    @classmethod
    def from_owners(cls, owners: Ints, values: Ints, n_lists: int) -> Ragged:
        """Put each value in list `owners[i]`. The values of one list keep their order."""
        order = np.argsort(owners, kind="stable")
        return cls.from_lengths(np.bincount(owners, minlength=n_lists), values[order])

    @classmethod
    def concatenate(cls, parts: Sequence[Ragged]) -> Ragged:
        """The lists of all the parts, one part after another."""
        if not parts:
            return cls(np.zeros(1, np.int64), np.zeros(0, np.int64))
        lengths = np.concatenate([part.lengths for part in parts])
        return cls.from_lengths(lengths, np.concatenate([part.values for part in parts]))

    @property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    @property
    def owners(self) -> Ints:
        """For each value, the list that it is in."""
        return np.repeat(np.arange(len(self.starts) - 1), self.lengths)

    def blocks(self) -> list[slice]:
        """Ranges of lists with few values in each. Work on one range at a time stays in the CPU's cache."""
        firsts = np.searchsorted(self.starts[:-1], np.arange(0, len(self.values), _BLOCK_VALUES)).tolist()
        return [slice(*ends) for ends in pairwise([*firsts, len(self.starts) - 1]) if ends[0] < ends[1]]

    def sums(self, table: np.ndarray) -> Floats:
        """For each list, the sum of the entries of `table` that it names."""
        sums = np.zeros(len(self.starts) - 1)
        for block in self.blocks():
            starts = self.starts[block.start : block.stop + 1]
            part = Ragged(starts - starts[0], self.values[starts[0] : starts[-1]])
            sums[block] = np.bincount(part.owners, table[part.values], len(starts) - 1)
        return sums

    def at(self, index: int) -> list[int]:
        return self.values[self.starts[index] : self.starts[index + 1]].tolist()

    def take(self, indices: Ints) -> Ragged:
        lengths = self.lengths[indices]
        owners, offsets = count_up(lengths)
        return Ragged.from_lengths(lengths, self.values[self.starts[indices][owners] + offsets])


def count_up(lengths: Ints) -> tuple[Ints, Ints]:
    """`i` and `k` for every `k` below `lengths[i]`, in order."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners]


def indices_by_key(keys: Ints) -> list[Ints]:
    """For each distinct key, ascending: the indices that hold it, ascending."""
    if not len(keys):
        return []
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def divisors(n: int) -> list[int]:
    """In rising order."""
    small = [k for k in range(1, math.isqrt(n) + 1) if n % k == 0]
    return sorted({*small, *(n // k for k in small)})
