"""CSV files as people and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from costmodel.inputs.limits import MAX_CSV_CELLS
from costmodel.inputs.text import FilePath, excerpt, read_text
from schedules.errors import InputError

_DELIMITERS = "\t;|,"  # At a tie the first wins: commas also turn up in numbers and titles.
_SAMPLE_ROWS = 100
_END = "\uffff"  # A last line of our own: an open quote swallows it, along with the rows above it.
_NUMERIC = re.compile(r"[+\-−]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ _'’\u00a0\u2009\u202f](?=\d{3}(?!\d))")
_PLAIN = re.compile(r"-?[0-9]{1,20}(\.[0-9]+)?")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_WITH_DECIMAL_MARK = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{other}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class CsvTable:
    """The rows below a header. Every row has every column, as trimmed text; `lines` count from 1."""

    path: str
    columns: list[str]
    rows: list[dict[str, str]]
    lines: list[int]
    delimiter: str

    def where(self, row_index: int) -> str:
        """The place of a row, such as `times.csv:14`."""
        return f"{self.path}:{self.lines[row_index]}"

    def number(self, row_index: int, column: str) -> float:
        """A cell as a finite number. Decimal commas and thousands separators are read.

        `1,024` and `1.024` follow the file's other numbers. Raises `InputError` with file, line and column.
        """
        if column not in self.rows[row_index]:
            raise InputError(f'{self.path} has no column "{column}".')
        cell = self.rows[row_index][column]
        if _PLAIN.fullmatch(cell) and not _EITHER_WAY.fullmatch(cell):
            return float(cell)
        text = _SPACED_THOUSANDS.sub("", cell).replace("−", "-")
        place = f"{self.where(row_index)}: {column}"
        marks = _decimal_marks(text)
        if not marks:
            found = f'"{excerpt(cell)}"' if cell else "empty"
            raise InputError(f"{place} is {found}. Write a number.")
        mark = marks[0]
        if either := _EITHER_WAY.fullmatch(text):
            mark = self._mark_for(either[1], column)
            if not mark:
                raise InputError(
                    f'{place} is "{cell}", where "{either[1]}" may mark decimals or thousands. '
                    "Write numbers with one decimal mark and no thousands separator."
                )
        value = float(text.replace("," if mark == "." else ".", "").replace(",", "."))
        if not math.isfinite(value):
            raise InputError(f'{place} is "{excerpt(cell)}", which is too large.')
        return value

    def _mark_for(self, separator: str, column: str) -> str:
        """The decimal mark for a number such as `1,024` that holds `separator`, or "" if nothing tells."""
        own = self._marks_seen[column]
        seen = own or set().union(*self._marks_seen.values())
        if len(seen) == 1:
            # Points beside decimal commas in other columns may as well come from another program.
            return "" if separator == "." and seen == {","} and not own else next(iter(seen))
        return separator if separator == "." or (self.delimiter != "," and not seen) else ""

    @cached_property
    def _marks_seen(self) -> dict[str, set[str]]:
        """For each column, the decimal marks of its numbers that can be read in only one way."""
        cells = {column: {row[column] for row in self.rows} for column in self.columns}
        return {column: set(map(_decimal_marks, cells[column])) & {".", ","} for column in self.columns}


def read_csv(path: FilePath, required: Iterable[str] = ()) -> CsvTable:
    """Read a table separated by commas, semicolons, tabs or bars.

    Titles above the header, empty rows, `#` comments, repeated headers and unnamed columns are passed over.
    Raises `InputError` if a `required` column is missing or a row does not fit the header.
    """
    return parse_csv(read_text(path), str(path), required)


def parse_csv(text: str, name: str, required: Iterable[str] = ()) -> CsvTable:
    """As `read_csv`, for text that messages call `name`."""
    wanted = [column_name(column) for column in required]
    header = _find_header(text, wanted)
    if header is None:
        raise InputError(f"{name} has no header row. Its first row should name the columns.")
    names = header.names
    columns = [column for column in names if column]
    _check_columns(columns, wanted, f"{name}:{header.line}")
    if max(text.count("\n") * len(names), text.count(header.delimiter)) > MAX_CSV_CELLS:
        raise InputError(f"{name} has more than {MAX_CSV_CELLS:,} cells, the limit for a table. Split it.")

    rows, lines = [], []
    for line, cells in _rows(text, header.delimiter, name, after=header.line):
        if len(cells) > len(names):
            hint = " Quote any value that holds a comma." if header.delimiter == "," else ""
            raise InputError(
                f"{name}:{line}: the row has {len(cells)} values, but the header on line {header.line} "
                f"names {len(names)}.{hint}"
            )
        if column_name(cells[-1]) == names[-1] and [column_name(cell) for cell in cells] == names:
            continue
        cells += [""] * (len(names) - len(cells))
        rows.append({column: cell for column, cell in zip(names, cells, strict=True) if column})
        lines.append(line)
    return CsvTable(name, columns, rows, lines, header.delimiter)


def column_name(heading: str) -> str:
    """A heading in lower case, trimmed, with underscores for inner spaces."""
    return "_".join(heading.lower().split())


class _Header(NamedTuple):
    line: int
    names: list[str]
    delimiter: str


class _Score(NamedTuple):
    """The signs that a row is the header, the weightiest first."""

    wanted: int
    only_words: bool
    rows_fit: bool
    no_comment: bool
    width: int
    no_gap: bool  # A gap, a row of words and then numbers is how a title looks.
    earliness: int

    def is_certain(self, wanted: int) -> bool:
        return self.wanted == wanted and self.only_words and self.rows_fit and self.no_comment and self.no_gap


def _decimal_marks(text: str) -> str:
    """The decimal marks with which `text` is a number: none, one or both."""
    return "".join(mark for mark, pattern in _WITH_DECIMAL_MARK.items() if pattern.fullmatch(text))


def _rows(text: str, delimiter: str, name: str = "", after: int = 0) -> Iterator[tuple[int, list[str]]]:
    """The first line and the cells of each row that holds anything, without its trailing empty cells."""
    source = islice(io.StringIO(text, newline=""), after, None)
    reader = csv.reader(chain(source, [_END]), delimiter=delimiter, skipinitialspace=True)
    line = after + 1
    try:
        for row in reader:
            if row == [_END]:
                return
            if row and row[-1].endswith(_END):
                raise InputError(f"{name}:{line}: a quote opens here and never closes.")
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            # Above the data "#" may start the header; below it, "#3" may be a name.
            if cells and not (after and cells[0].startswith("# " if len(cells) > 1 else "#")):
                yield line, cells
            line = after + reader.line_num + 1
    except csv.Error:
        raise InputError(f"{name}:{line}: a value is too long. Is a closing quote missing?") from None


def _find_header(text: str, wanted: list[str]) -> _Header | None:
    """The row and delimiter that best explain the top of the file."""
    best, best_score = None, None
    top = text[: 2**20].rstrip("\n")
    for delimiter in _DELIMITERS:
        sample: list[tuple[int, list[str]]] = []
        with suppress(InputError):  # Reported later, if this is the right delimiter.
            for row in islice(_rows(top, delimiter), _SAMPLE_ROWS):
                sample.append(row)
        has_numbers = [any(map(_NUMERIC.fullmatch, cells)) for _, cells in sample]
        for index, (line, cells) in enumerate(sample):
            is_title = has_numbers[index + 1 : index + 3] == [False, True] and sample[index + 1][0] > line + 1
            names = [column_name(cell.lstrip("#")) for cell in cells]
            filled = sum(map(bool, names))
            below = [len(row) for _, row in sample[index + 1 :] if not row[0].startswith("#")]
            fitting = sum(1 < width <= len(names) for width in below)
            score = _Score(
                wanted=len(set(wanted) & set(names)),
                only_words=not has_numbers[index],
                rows_fit=fitting > len(below) / 2 or (index == 0 and not below and filled > 1),
                no_comment=not cells[0].lower().startswith(("#", "sep=")),
                width=filled if fitting else 0,
                no_gap=not is_title,
                earliness=-line,
            )
            if filled and (best_score is None or score > best_score):
                best, best_score = _Header(line, names, delimiter), score
            if score.is_certain(len(wanted)) and max(below, default=0) <= len(names):
                break  # Rows of words further down are data.
    return best


def _check_columns(columns: list[str], wanted: list[str], place: str) -> None:
    if repeated := [column for column, count in Counter(columns).items() if count > 1]:
        raise InputError(f'{place}: the header names "{excerpt(repeated[0])}" twice. Rename or remove one.')
    if missing := [column for column in wanted if column not in columns]:
        raise InputError(
            f"{place}: the header has no column {', '.join(missing)}. "
            f"It has: {excerpt(', '.join(columns), 200)}."
        )
