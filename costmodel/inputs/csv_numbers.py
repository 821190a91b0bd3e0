"""Numbers in a table's cells, where a point or a comma may mark decimals or thousands."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from costmodel.inputs.limits import MAX_NUMBER_LENGTH
from costmodel.inputs.units import UNIT_PATTERN
from schedules.errors import InputError

# A finite number that Python reads as it stands, and that has no other reading.
PLAIN = re.compile(r"-?(?![1-9]\d{0,2}\.\d{3}$)\d{1,20}(\.\d{1,20})?(?:[eE][+-]?\d{1,2})?", re.ASCII)
_CELL = re.compile(rf"([+-]?[.,]?[0-9][0-9.,]*(?:[eE][+-]?[0-9]+)?)\s*({UNIT_PATTERN})?")
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ _'’\u00a0\u2009\u202f](?=\d{3}(?!\d))")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_TO_ASCII = str.maketrans("−０１２３４５６７８９．，", "-0123456789.,")
_OTHER = {".": ",", ",": "."}
_WITH_DECIMAL_MARK = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{other}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    )
    for mark, other in _OTHER.items()
}


class Written(NamedTuple):
    """A number as typed, its unit or "", and the decimal marks with which it can be read: one or both."""

    digits: str
    unit: str
    marks: str

    def plain(self, mark: str) -> str:
        return f"{self.digits.replace(_OTHER[mark], '').replace(',', '.')} {self.unit}".rstrip()


def written_number(cell: str) -> Written | None:
    """None unless the cell is a number, with a unit or without."""
    if match := PLAIN.fullmatch(cell):
        return Written(cell, "", "." if match[1] else ".,")
    if len(cell) > 2 * MAX_NUMBER_LENGTH:
        return None
    if not (match := _CELL.fullmatch(_SPACED_THOUSANDS.sub("", cell.translate(_TO_ASCII)))):
        return None
    marks = "".join(mark for mark, pattern in _WITH_DECIMAL_MARK.items() if pattern.fullmatch(match[1]))
    return Written(match[1], match[2] or "", marks) if marks else None


class TableNumbers:
    """Reads `1,024` and `1.024` by the rest of their table. The `whole` columns hold bytes or counts."""

    def __init__(self, rows: Sequence[Mapping[str, str]], delimiter: str, whole: Collection[str]) -> None:
        self.rows, self.delimiter, self.whole = rows, delimiter, whole

    def plain(self, cell: str, column: str) -> str | None:
        """The cell with a decimal point and no thousands separator, or None if it is no number.

        Raises `InputError` with both readings if nothing in the table tells them apart.
        """
        if not (number := written_number(cell)):
            return None
        if not _EITHER_WAY.fullmatch(number.digits):
            return number.plain(number.marks[0])
        if mark := self._decimal_mark(number, column):
            return number.plain(mark)
        separator = number.digits[-4]
        small = f"{float(number.digits.replace(',', '.')):g} {number.unit}".rstrip()
        large = number.plain(_OTHER[separator])
        raise InputError(
            f'{column} is "{cell}", which is {small} or {large}: "{separator}" may mark decimals or '
            f'thousands. Write "{large}" for the larger, or add a fourth decimal for the smaller.'
        )

    def _decimal_mark(self, number: Written, column: str) -> str:
        """For a number with one separator before three digits; "" if nothing tells."""
        separator = number.digits[-4]
        if own := self._signs[column] - {""}:
            return next(iter(own)) if len(own) == 1 else ""
        is_whole = self._is_whole(number, column)
        if self._marks == {separator}:
            return separator
        if self._marks == {_OTHER[separator]}:
            # Points beside decimal commas in other columns may as well come from another program.
            return _OTHER[separator] if is_whole or separator == "," else ""
        usual = "," if self.delimiter == ";" else "."
        if is_whole:
            return usual if separator != usual else ""
        if separator != usual:
            return ""
        if self.delimiter == ";":
            return usual if self._has_three_decimals[column] else ""
        # Whatever writes 12 without decimals would not write 1.25 with a third.
        is_padded = number.digits.endswith("0") and "" in self._signs[column]
        return usual if self.delimiter == "," or not is_padded else ""

    def _is_whole(self, number: Written, column: str) -> bool:
        return number.unit.lower() in ("b", "byte", "bytes") if number.unit else column in self.whole

    def _sign(self, number: Written, column: str) -> str | None:
        """The decimal mark that a number proves, "" if it has no separator, and else None."""
        if len(number.marks) == 1:
            return number.marks
        if not _EITHER_WAY.fullmatch(number.digits):
            return ""
        is_fraction = not number.digits.endswith("000")
        return _OTHER[number.digits[-4]] if is_fraction and self._is_whole(number, column) else None

    @cached_property
    def _numbers(self) -> dict[str, set[Written]]:
        cells = {column: {row[column] for row in self.rows} for column in self.rows[0]}
        return {column: set(filter(None, map(written_number, cells[column]))) for column in cells}

    @cached_property
    def _signs(self) -> dict[str, set[str]]:
        return {
            column: {sign for number in numbers if (sign := self._sign(number, column)) is not None}
            for column, numbers in self._numbers.items()
        }

    @cached_property
    def _has_three_decimals(self) -> dict[str, bool]:
        """Whether a column is as a spreadsheet formats it: several numbers, all alike and not all round."""
        return {
            column: len(numbers) > 1
            and not self._signs[column]
            and any(not number.digits.endswith("0") and not number.unit for number in numbers)
            for column, numbers in self._numbers.items()
        }

    @cached_property
    def _marks(self) -> set[str]:
        return set().union(*self._signs.values()) - {""}
