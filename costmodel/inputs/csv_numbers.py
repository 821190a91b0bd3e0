"""Numbers in a table's cells, where a point or a comma may mark decimals or thousands.

Most numbers have one reading: `12,5`, `0.125`, `1,048,576`. Only one separator before exactly three digits,
as in `1,250`, has two. Such a number is read by the table's decimal mark, or refused if that is not known.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from costmodel.inputs.limits import MAX_NUMBER_LENGTH
from costmodel.inputs.units import UNIT_PATTERN
from schedules.errors import InputError

# A finite number that Python reads as it stands, and that has no other reading.
PLAIN = re.compile(r"-?(?![1-9]\d{0,2}\.\d{3}$)\d{1,20}(\.\d{1,20})?(?:[eE][+-]?\d{1,2})?", re.ASCII)
_CELL = re.compile(rf"([+-]?[.,]?[0-9][0-9.,]*(?:[eE][+-]?[0-9]+)?)\s*({UNIT_PATTERN})?")
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ _'’\u00a0\u2009\u202f](?=\d{3}(?!\d))")
_TWO_READINGS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_TO_ASCII = str.maketrans("−０１２３４５６７８９．，", "-0123456789.,")
_OTHER = {".": ",", ",": "."}
_WITH_DECIMAL_MARK = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{other}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    )
    for mark, other in _OTHER.items()
}


class WrittenNumber(NamedTuple):
    """A number as typed, its unit or "", and the decimal marks with which it can be read: one or both."""

    digits: str
    unit: str
    marks: str

    @property
    def ambiguous_separator(self) -> str:
        """The "," of `1,250` or the "." of `1.250`. Empty for a number with one reading."""
        return self.digits[-4] if _TWO_READINGS.fullmatch(self.digits) else ""

    def plain(self, decimal_mark: str) -> str:
        return f"{self.digits.replace(_OTHER[decimal_mark], '').replace(',', '.')} {self.unit}".rstrip()


def written_number(cell: str) -> WrittenNumber | None:
    """None unless the cell is a number, with a unit or without."""
    if match := PLAIN.fullmatch(cell):
        return WrittenNumber(cell, "", "." if match[1] else ".,")
    if len(cell) > 2 * MAX_NUMBER_LENGTH:
        return None
    if not (match := _CELL.fullmatch(_SPACED_THOUSANDS.sub("", cell.translate(_TO_ASCII)))):
        return None
    marks = "".join(mark for mark, pattern in _WITH_DECIMAL_MARK.items() if pattern.fullmatch(match[1]))
    return WrittenNumber(match[1], match[2] or "", marks) if marks else None


class TableNumbers:
    """Reads the numbers of one table, given each column's cells. The `whole` columns hold bytes or counts."""

    def __init__(self, columns: Mapping[str, Iterable[str]], delimiter: str, whole: Collection[str]) -> None:
        self.columns, self.delimiter, self.whole = columns, delimiter, whole

    def plain(self, cell: str, column: str) -> str | None:
        """The cell with a decimal point and no thousands separator, or None if it is no number.

        Raises `InputError` with both readings if nothing in the table tells them apart.
        """
        if not (number := written_number(cell)):
            return None
        if not (separator := number.ambiguous_separator):
            return number.plain(number.marks[0])
        if mark := self._decimal_mark(number, column):
            return number.plain(mark)
        small = f"{float(number.digits.replace(',', '.')):g} {number.unit}".rstrip()
        large = number.plain(_OTHER[separator])
        raise InputError(
            f'{column} is "{cell}", which is {small} or {large}: "{separator}" may mark decimals or '
            f'thousands. Write "{large}" for the larger, or add a fourth decimal for the smaller.'
        )

    def _decimal_mark(self, number: WrittenNumber, column: str) -> str:
        """The mark that the column shows, or else the table, or else the delimiter. "" if none does."""
        separator, is_whole = number.ambiguous_separator, self._is_whole(number, column)
        if marks := self._marks_shown[column]:
            return min(marks) if len(marks) == 1 else ""
        marks = set().union(*self._marks_shown.values())
        if marks == {","} and separator == "." and not is_whole:
            return ""  # A spreadsheet with decimal commas leaves a program's `1.250 ms` as it is.
        if len(marks) == 1:
            return min(marks)
        # The delimiter is only a hint, so it counts only where it gives the reading that the column suggests.
        usual = "," if self.delimiter == ";" else "."
        if is_whole:
            return usual if separator != usual else ""
        return usual if separator == usual and self._looks_like_decimals[column] else ""

    def _is_whole(self, number: WrittenNumber, column: str) -> bool:
        return number.unit.lower() in ("b", "byte", "bytes") if number.unit else column in self.whole

    def _mark_shown(self, number: WrittenNumber, column: str) -> str:
        """The decimal mark that one number proves, or "". 4,096 bytes proves a point; 4,000 may be four."""
        if len(number.marks) == 1:
            return number.marks
        if number.ambiguous_separator and self._is_whole(number, column) and number.digits[-3:] != "000":
            return _OTHER[number.ambiguous_separator]
        return ""

    @cached_property
    def _numbers(self) -> dict[str, set[WrittenNumber]]:
        return {
            name: set(filter(None, map(written_number, set(cells)))) for name, cells in self.columns.items()
        }

    @cached_property
    def _marks_shown(self) -> dict[str, set[str]]:
        return {
            column: {self._mark_shown(number, column) for number in numbers} - {""}
            for column, numbers in self._numbers.items()
        }

    @cached_property
    def _looks_like_decimals(self) -> dict[str, bool]:
        return {
            name: _looks_like_decimals(numbers, self.delimiter) for name, numbers in self._numbers.items()
        }


def _looks_like_decimals(numbers: Collection[WrittenNumber], delimiter: str) -> bool:
    """Whether a column reads as a program or a spreadsheet prints three decimals, not as typed thousands."""
    if delimiter == ",":
        return True
    if not all(number.ambiguous_separator for number in numbers):
        return False  # Such as `1.250` under `12`.
    is_typed = len(numbers) == 1 or all(number.unit or number.digits.endswith("0") for number in numbers)
    return not (delimiter == ";" and is_typed)
