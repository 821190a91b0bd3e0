"""A square matrix in a CSV file, with or without labels on its rows and columns."""

from __future__ import annotations

import re

import numpy as np

from costmodel.inputs.csv_files import split_rows
from costmodel.inputs.csv_numbers import TableNumbers, written_number
from costmodel.inputs.pivot_tables import NO_VALUE, LabelledRows, Rows, as_pivot_table
from costmodel.inputs.rank_labels import are_ranks, rank_orders
from costmodel.inputs.text import FilePath, excerpt, read_text
from costmodel.inputs.units import NUMBER, read_quantity
from schedules.arrays import Floats
from schedules.errors import InputError, located


def read_matrix(path: FilePath) -> Floats:
    """Numbers of zero or more. Titles, `#` comments and empty rows are passed over.

    Labels are words, or the numbers from 0 or 1, and decide the order of the ranks.
    Raises `InputError` with the file, the line and the cause.
    """
    text = re.sub(r"(?m)^#.*", "", read_text(path))
    if not re.search("[,;\t|]", text):  # As `numpy.savetxt` writes it.
        text = re.sub(r"(?<=\S) +", "\t", text)
    delimiter, split = split_rows(text, str(path))
    filled = list(split)
    rows, row_labels, column_labels = as_pivot_table(filled) or _split_labels(filled)
    if not rows:
        raise InputError(f"{path} has no rows of numbers.")
    with located(str(path)):
        by_row, by_column = rank_orders(row_labels, column_labels, len(rows))
    diagonal = dict(zip(by_row, by_column, strict=True))
    numbers = TableNumbers({"a cell": {cell for _, cells in rows for cell in cells}}, delimiter, ())
    known: dict[str, float] = {}
    matrix = []
    for row, (line, cells) in enumerate(rows):
        k = diagonal[row]
        if len(cells) == k == len(rows) - 1:
            cells.append("")  # The diagonal's last cell is empty, and empty cells at a row's end are dropped.
        if len(cells) != len(rows):
            raise InputError(
                f"{path}:{line}: the row has {len(cells):,} values, but there are {len(rows):,} rows. "
                "Write a row and a column for each rank."
            )
        cells[k] = "0" if cells[k] in NO_VALUE else cells[k]
        for column, cell in enumerate(cells, 1):
            if cell not in known:
                try:
                    known[cell] = _value(cell, numbers)
                except InputError as error:
                    raise InputError(f"{path}:{line}: in column {column} of the matrix, {error}") from None
        matrix.append(np.array([known[cell] for cell in cells]))
    return np.array(matrix)[np.ix_(by_row, by_column)]


def _value(cell: str, numbers: TableNumbers) -> float:
    if text := numbers.plain(cell, "a cell"):
        has_unit = " " in text  # Such as "50 %".
        value = read_quantity(text, NUMBER, "a cell") if has_unit else float(text)
        if 0 <= value < np.inf:
            return value
    shown = f'"{excerpt(cell)}"' if cell else "empty"
    raise InputError(f"a cell is {shown}. Write a number of zero or more.")


def _has_values(cells: list[str]) -> bool:
    """Whether most of a row is numbers, which a title's is not."""
    n_numbers = sum(bool(written_number(cell)) for cell in cells)
    return 2 * n_numbers > sum(cell not in NO_VALUE for cell in cells[1:])


def _split_labels(filled: Rows) -> LabelledRows:
    """Numbers are taken for labels only where the shape, or an empty or named corner, says that they are."""
    start = next((k for k, (_, cells) in enumerate(filled) if _has_values(cells)), len(filled))
    above, rows = [cells for _, cells in filled[:start]], filled[start:]
    if not rows:
        return LabelledRows(rows, [], [])
    top, width = rows[0][1], max(len(cells) for _, cells in rows)
    has_corner = not written_number(top[0]) and _are_labels([cells[0] for _, cells in rows[1:]])
    is_first_row = has_corner and len(rows) == width - 1  # A label, and values that happen to be 0, 1, 2.
    if (has_corner and not is_first_row and are_ranks(top[1:])) or (
        len(rows) == width + 1 and are_ranks(top)
    ):
        above, rows = [top], rows[1:]
    n, row_labels = len(rows), [cells[0] for _, cells in rows]
    if _are_labels(row_labels) and (width == n + 1 or not are_ranks(row_labels)):
        rows = [(line, cells[1:]) for line, cells in rows]
    else:
        row_labels = []
    headers = [cells[-n:] for cells in above if len(cells) in (n, n + 1) and all(cells[-n:])]
    # Of a title, a header and a row of units, the header has the rows' labels, or at least no repeats.
    header = max(
        headers[::-1], key=lambda cells: (set(cells) == set(row_labels), len(set(cells))), default=[]
    )
    return LabelledRows(rows, row_labels, header if n else [])


def _are_labels(cells: list[str]) -> bool:
    return are_ranks(cells) or not any(map(written_number, cells))
