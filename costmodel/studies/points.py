"""A table of points: a CSV file, a DataFrame or a mapping of columns."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from costmodel.inputs.csv_files import CsvTable, read_csv
from costmodel.inputs.csv_numbers import PLAIN, written_number
from costmodel.inputs.fields import Fields, read_list
from costmodel.inputs.units import BANDWIDTH, RATE, SIZE, TIME, parse_quantity
from costmodel.inputs.yaml_files import Listed, Located
from costmodel.machines.numbers import A_CAPACITY, MACHINE_NUMBERS, Range
from costmodel.studies.settings import STRUCTURAL, Settings, is_count, takes_list
from costmodel.studies.work import WORK_NUMBERS, DataFrame
from schedules.errors import InputError

_POINT_BEFORE_THREE = re.compile(r"([1-9]\d{0,2}\.\d{3})(?: ?B)?")
_LEADING_ZERO = re.compile(r"0\d+")
# For each dimension: a range of bare numbers that no hardware has, the unit that they are read in, and the
# unit that was more likely meant.
_UNLIKELY = {
    BANDWIDTH: (0, 1e5, "B/s", "GB/s"),
    RATE: (0, 1e5, "FLOP/s", "TFLOP/s"),
    TIME: (0.1, float("inf"), "s", "us"),
}
_UNLIKELY_CAPACITY = (0, 1024, "B", "GB")


class Label(str):
    """Text that is never taken for a number."""


class PointTable(NamedTuple):
    """`columns` hold a file's cells as typed, since only the settings tell numbers from labels."""

    columns: Fields
    places: Sequence[str] = ()  # Of each row, if it is from a file.
    csv: CsvTable | None = None

    def read(self, settings: Settings) -> dict[str, Any]:
        """Each column's values. Warns of a file's bare numbers that seem to have lost their unit."""
        given = {key: self.columns.get(key) for key in self.columns.written}
        if self.csv is None:
            return given
        csv = replace(self.csv, whole=[key for key in given if _is_whole(key, settings.range_of(key))])
        for key, cells in given.items():
            holds_lists = key in settings and takes_list(key) and any("," in (cell or "") for cell in cells)
            if key not in settings and not all(map(_is_variable, set(cells) - {None})):
                given[key] = [Label(cell) if cell else None for cell in cells]
            elif not holds_lists:
                given[key] = [_value(csv, row, key) for row in range(len(cells))]
                _warn_if_unlikely(key, given[key], settings.range_of(key), self.places)
        return given


def read_points(source: Any, folder: Path | None) -> PointTable:
    if isinstance(source, str | os.PathLike):
        path = os.path.join(folder or "", source)
        csv = read_csv(path, takes_labels=_takes_labels)
        if not csv.rows:
            raise InputError(f"{path} has a header and no rows. Give it a row for each point.")
        columns = {name: [row[name] or None for row in csv.rows] for name in csv.columns}
        return PointTable(Fields(columns, "points"), [f"{path}:{line}" for line in csv.lines], csv)
    if isinstance(source, DataFrame):
        source = {name: _frame_column(source[name]) for name in source.columns}
    return PointTable(Fields(source, "points"))


def linked_column(rows: Sequence[Fields], name: str) -> Listed:
    """One name's value in each entry of a linked axis."""
    texts = [_as_typed(row.mapping).get(row.written.get(name)) for row in rows]
    return Listed([row.get(name) for row in rows], {k: text for k, text in enumerate(texts) if text})


def with_labels(values: Any, name: str) -> list[Any]:
    """The entries of a list that is not a setting's. If one is text, all are labels, and stay as typed."""
    entries = read_list(values, name)
    if not any(map(_is_text, {entry for entry in entries if isinstance(entry, str)})):
        return entries
    typed = _as_typed(values)
    return [
        Label(typed.get(k, entry)) if isinstance(entry, str | int | float) else entry
        for k, entry in enumerate(entries)
    ]


def check_whole_as_typed(fields: Fields, key: str, settings: Settings) -> None:
    """Bytes and counts have no decimals, so whoever types `4.000` for one may mean thousands."""
    if fields.bare or key not in settings or not _is_whole(key, settings.range_of(key)):
        return
    value = fields.get(key)
    texts = [_as_typed(fields.mapping).get(fields.written.get(key), value)]
    if isinstance(value, list):
        texts += [_as_typed(value).get(index, part) for index, part in enumerate(value)]
    elif isinstance(value, dict):  # A range, whose factor may have decimals.
        texts += [_as_typed(value).get(name, part) for name, part in value.items() if name != "factor"]
    for text in texts:
        if isinstance(text, float | str) and (match := _POINT_BEFORE_THREE.fullmatch(str(text))):
            raise InputError(
                f'{key} is "{text}", which is {float(match[1]):g} or {match[1].replace(".", "")}: '
                '"." may mark decimals or thousands. Write the one that you mean as a whole number.'
            )


def _as_typed(container: object) -> Mapping[Any, str]:
    """By key or index, the text of the numbers in a YAML file that would print otherwise, such as `007`."""
    return container.typed if isinstance(container, Located | Listed) else {}


def _is_text(value: str) -> bool:
    try:
        return isinstance(value, Label) or parse_quantity(value) is None
    except InputError:
        return True  # Such as "4x". If an expression needs it as a number, that is refused there.


def _is_variable(cell: str) -> bool:
    return not _LEADING_ZERO.fullmatch(cell) and bool(written_number(cell) or not _is_text(cell))


def _takes_labels(column: str) -> bool:
    return "." not in column and column not in (*STRUCTURAL, *WORK_NUMBERS, *MACHINE_NUMBERS)


def _is_whole(key: str, allowed: Range | None) -> bool:
    return is_count(key) or key in WORK_NUMBERS or (allowed is not None and allowed.dimension == SIZE)


def _value(csv: CsvTable, row: int, column: str) -> Any:
    if PLAIN.fullmatch(cell := csv.rows[row][column]):
        value = float(cell)
    elif (text := csv.plain(row, column)) is None or " " in text:
        return text or cell or None
    else:
        value = csv.number(row, column)
    return int(value) if value.is_integer() else value


def _warn_if_unlikely(key: str, values: list[Any], allowed: Range | None, places: Sequence[str]) -> None:
    if allowed is None:
        return
    unlikely = _UNLIKELY_CAPACITY if allowed == A_CAPACITY else _UNLIKELY.get(allowed.dimension)
    if not unlikely:
        return
    low, high, unit, likelier = unlikely
    for value, place in zip(values, places, strict=True):
        if isinstance(value, int | float) and low < value < high:
            warnings.warn(
                f"{place}: {key} has no unit, so it is read as {value:g} {unit}, which is unlikely to be "
                f'meant. Write the unit, as in "{value:g} {likelier}".',
                stacklevel=2,
            )
            return


def _frame_column(column: Any) -> Any:
    """A DataFrame's column, with None for each gap."""
    return column.astype(object).where(column.notna(), None).tolist() if column.hasnans else column.to_numpy()
