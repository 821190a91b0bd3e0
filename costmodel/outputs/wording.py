"""Counts and lists, short enough for a message."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby


def counted(number: int, noun: str) -> str:
    """`1 rank`, `1,024 ranks`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shortened(items: Iterable[object], most: int = 8, separator: str = ", ") -> str:
    """The first few items, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return separator.join(texts[:most]) + more


def runs_of(ranks: Iterable[int]) -> str:
    """Ranks as in `1, 4-7`."""
    runs = (list(run) for _, run in groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0]))
    return shortened(f"{run[0][1]}-{run[-1][1]}" if len(run) > 1 else run[0][1] for run in runs)


def missing_ranks(seen: Iterable[int], size: int) -> str:
    """The ranks below `size` that were not seen, as in `1, 4-7`. Empty if there is none."""
    gaps, first = [], 0
    for rank in [*sorted({rank for rank in seen if 0 <= rank < size}), size]:
        if rank > first:
            gaps.append(f"{first}-{rank - 1}" if rank - 1 > first else str(first))
        first = rank + 1
    return shortened(gaps)
