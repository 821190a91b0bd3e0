"""Which rank each row and column of a labelled matrix stands for."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from costmodel.inputs.text import excerpt
from schedules.errors import InputError

_NUMBER = re.compile(r"[0-9]{1,18}")


def rank_orders(rows: Sequence[str], columns: Sequence[str], n: int) -> tuple[list[int], list[int]]:
    """The row of each of `n` ranks, and its column. A side that has no labels is in the order of the other.

    Labels that differ only in their numbers go by those, so that `gpu10` follows `gpu9`. Any others keep
    the order of the rows. Raises `InputError` if numbered labels repeat, or differ between the two sides.
    """
    rows, columns = (
        [label.strip().casefold() for label in side] for side in (rows or columns, columns or rows)
    )
    if not rows:
        return list(range(n)), list(range(n))
    by_row, by_column = _in_order(rows, "rows"), _in_order(columns, "columns")
    if set(rows) == set(columns) and len(set(rows)) == n:
        column_of = {label: k for k, label in enumerate(columns)}
        return by_row, [column_of[rows[k]] for k in by_row]
    lone = []
    if _are_numbered(rows) and _are_numbered(columns):  # Such as "from 3" and "to 3".
        of_columns = set(map(_numbers, columns))
        lone = [label for label in rows if _numbers(label) not in of_columns]
    elif set(rows) & set(columns):
        lone = sorted(set(rows) - set(columns))
    if lone:
        raise InputError(
            f'the row "{excerpt(lone[0])}" has no column. Write a row and a column for each rank.'
        )
    return by_row, by_column


def are_ranks(labels: Sequence[str]) -> bool:
    """Whether the labels are 0, 1, 2, ... or 1, 2, 3, ..., in any order."""
    return any(set(labels) == {str(k + first) for k in range(len(labels))} for first in (0, 1))


def _in_order(labels: list[str], side: str) -> list[int]:
    label, count = Counter(labels).most_common(1)[0]
    if count > 1 and _are_numbered(labels):
        raise InputError(f'{count:,} {side} have the label "{excerpt(label)}". Give each rank its own.')
    runs = groupby(range(len(labels)), lambda k: _words(labels[k]))
    return [k for _, run in runs for k in sorted(run, key=lambda k: _numbers(labels[k]))]


def _are_numbered(labels: list[str]) -> bool:
    return len(set(map(_words, labels))) == 1 and bool(_numbers(labels[0]))


def _words(label: str) -> tuple[str, ...]:
    return tuple(_NUMBER.split(label))


def _numbers(label: str) -> tuple[int, ...]:
    return tuple(map(int, _NUMBER.findall(label)))
