"""Numbering the distinct values of long arrays, in order of first appearance and without sorting."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from costmodel.timing.jit import kernel
from schedules.arrays import Ints


def number_keys(keys: np.ndarray) -> tuple[Ints, Ints]:
    """The number of each key, and for each number the index at which it first appears."""
    keys = np.require(keys.view(np.int64) if keys.dtype == np.float64 else keys, np.int64, ["C", "W"])
    numbers, distinct = np.empty(len(keys), np.int32), np.empty((len(keys), 2), np.int64)
    enough = 2 << len(keys).bit_length()
    size = min(2**15, 2 * enough)
    while (count := _number(keys, np.zeros(size, np.int32), numbers, distinct)) < 0:
        size = min(16 * size, enough)
    return numbers, distinct[:count, 1].copy()


def number_rows(columns: Iterable[np.ndarray]) -> tuple[Ints, Ints]:
    """The same for the rows that some columns make."""
    numbers = first = None
    for column in columns:
        combined, first = number_keys(column)
        if numbers is not None:
            combined, first = number_keys(numbers.astype(np.int64) << 32 | combined)
        numbers = combined
    assert numbers is not None and first is not None
    return numbers, first


@kernel(lambda keys, *_: 4 * len(keys))
def _number(keys: np.ndarray, table: np.ndarray, numbers: np.ndarray, distinct: np.ndarray) -> int:
    """Returns the count of distinct keys, or -1 once the hash table is half full.

    `distinct` has each one and its first index, and the table one more than its row there.
    """
    mask, count = len(table) - 1, 0
    for i in range(len(keys)):
        key = keys[i]
        slot = ((key ^ key >> 31) * 0x2545F4914F6CDD1D >> 32) & mask
        while table[slot] and distinct[table[slot] - 1, 0] != key:
            slot = (slot + 1) & mask
        if not table[slot]:
            if 2 * count > mask:
                return -1
            distinct[count, 0], distinct[count, 1], table[slot] = key, i, count + 1
            count += 1
        numbers[i] = table[slot] - 1
    return count
