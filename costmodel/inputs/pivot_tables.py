"""A matrix as a pivot table saves it: the same labels on both sides, empty cells for zero, and totals."""

from __future__ import annotations

import re
from typing import NamedTuple

from costmodel.inputs.csv_numbers import written_number
from costmodel.inputs.rank_labels import are_ranks

Rows = list[tuple[int, list[str]]]  # Each row's line and its cells.
NO_VALUE = ("", "-", "x", "X")  # As the diagonal is often written.
_TOTAL = re.compile(r"all|sum|(?:grand )?totals?", re.IGNORECASE)


class LabelledRows(NamedTuple):
    """The rows of values. A side with no labels has an empty list."""

    rows: Rows
    row_labels: list[str]
    column_labels: list[str]


def as_pivot_table(filled: Rows) -> LabelledRows | None:
    """None unless some row is a header that has the labels of all the rows below it."""
    if filled and _TOTAL.fullmatch(filled[-1][1][0]):
        filled = filled[:-1]
    for k, (_, (corner, *labels)) in enumerate(filled):
        if written_number(corner):
            return None
        has_totals = bool(labels and _TOTAL.fullmatch(labels[-1]))
        if has_totals:
            labels.pop()
        n, below = len(labels), filled[k + 1 :]
        if len(below) == n + 1 and len(below[0][1]) == 1:  # pandas gives the name of the index a row.
            below = below[1:]
        labels = [label.casefold() for label in labels]
        row_labels = [cells[0].casefold() for _, cells in below]
        if n < 2 or len(set(labels)) < n or sorted(row_labels) != sorted(labels):
            continue
        if (
            corner in NO_VALUE
            and not has_totals
            and all(map(written_number, labels))
            and not are_ranks(labels)
        ):
            return None  # A symmetric matrix with no labels has the same numbers on both sides too.
        rows = [
            (line, cells[1:-1] if has_totals and len(cells) == n + 2 else cells[1:]) for line, cells in below
        ]
        if _is_sparse(rows, row_labels, labels):
            rows = [
                (line, [cell or "0" for cell in cells] + ["0"] * (n - len(cells))) for line, cells in rows
            ]
        return LabelledRows(rows, row_labels, labels)
    return None


def _is_sparse(rows: Rows, row_labels: list[str], column_labels: list[str]) -> bool:
    """Whether a cell off the diagonal is empty. If none is, a short row is a mistake, not a run of zeros."""
    return any(
        not cell and column != row
        for row, (_, cells) in zip(row_labels, rows, strict=True)
        for column, cell in zip(column_labels, cells, strict=False)
    )
