"""A table of points: a CSV file, a DataFrame or a mapping of columns."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from costmodel.inputs.csv_files import read_csv
from costmodel.inputs.fields import Fields
from schedules.errors import InputError

_DIGITS_AND_MARKS = re.compile(r"[+-]?\d+[.,]\d+")
_DECIMAL_COMMA = re.compile(r"([+-]?\d+),(\d{1,2}|\d{4,}|(?<=\b0,)\d{3})(\s*[^\W\d].*)")  # Before a unit.


class PointTable(NamedTuple):
    columns: Fields
    places: Sequence[str] = ()  # Of each row, if it is from a file.


def read_points(source: Any, folder: Path | None) -> PointTable:
    if isinstance(source, str | os.PathLike):
        path = os.path.join(folder or "", source)
        csv = read_csv(path)
        if not csv.rows:
            raise InputError(f"{path} has a header and no rows. Give it a row for each point.")
        columns = {name: [_cell(csv, row, name) for row in range(len(csv.rows))] for name in csv.columns}
        return PointTable(Fields(columns, "points"), [f"{path}:{line}" for line in csv.lines])
    if hasattr(source, "columns"):
        source = {name: _frame_column(source[name]) for name in source.columns}
    return PointTable(Fields(source, "points"))


def _cell(csv: Any, row: int, column: str) -> Any:
    text = csv.rows[row][column].strip()
    try:
        value = csv.number(row, column)
    except InputError:
        if _DIGITS_AND_MARKS.fullmatch(text):  # A number that can be read in two ways is not a label.
            raise
        match = _DECIMAL_COMMA.fullmatch(text)
        return f"{match[1]}.{match[2]}{match[3]}" if match else text or None
    return int(value) if value.is_integer() else value


def _frame_column(column: Any) -> Any:
    """A DataFrame's column, with None for each gap."""
    return column.astype(object).where(column.notna(), None).tolist() if column.hasnans else column.to_numpy()
