"""CSV files as people and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, pairwise
from operator import itemgetter
from typing import NamedTuple

from costmodel.inputs.csv_numbers import PLAIN, TableNumbers, written_number
from costmodel.inputs.cut_numbers import NUMBER_WITH_COMMAS
from costmodel.inputs.limits import MAX_CSV_CELLS
from costmodel.inputs.text import FilePath, excerpt, read_text
from schedules.errors import InputError

_DELIMITERS = ",;\t|"
_SAMPLE_LENGTH = 2**12
_SAMPLE_ROWS = 100
_END = "\uffff"  # Added as a last line. If it ends up inside a cell, that cell's quote was never closed.


@dataclass(frozen=True)
class CsvTable:
    """The rows below a header. Every row has every column, as trimmed text; `lines` count from 1.

    `comments` are the lines that start with `#` and might have been rows. The `whole` columns are known to
    hold bytes or counts, so that `1,024` there is no fraction.
    """

    path: str
    columns: list[str]
    rows: list[dict[str, str]]
    lines: list[int]
    delimiter: str
    comments: list[int]
    whole: Collection[str] = ()

    def where(self, row_index: int) -> str:
        """The location of a row, such as `times.csv:14`."""
        return f"{self.path}:{self.lines[row_index]}"

    def plain(self, row_index: int, column: str) -> str | None:
        """A number and any unit as Python writes them, such as "1200.5 GB/s". None for any other cell.

        Raises `InputError` with file, line, column and both readings for a number that has two.
        """
        if column not in self.rows[row_index]:
            raise InputError(f'{self.path} has no column "{column}".')
        try:
            return self._numbers.plain(self.rows[row_index][column], column)
        except InputError as error:
            raise InputError(f"{self.where(row_index)}: {error}") from None

    def number(self, row_index: int, column: str) -> float:
        """As `plain`, for a cell that must be a finite number with no unit."""
        if PLAIN.fullmatch(cell := self.rows[row_index].get(column, "")):
            return float(cell)
        text = self.plain(row_index, column)
        value = float(text) if text and " " not in text else math.nan
        if math.isfinite(value):
            return value
        shown = f'"{excerpt(cell)}"' if cell else "empty"
        problem = ", which is too large." if math.isinf(value) else ". Write a number."
        raise InputError(f"{self.where(row_index)}: {column} is {shown}{problem}")

    @cached_property
    def _numbers(self) -> TableNumbers:
        cells = {column: map(itemgetter(column), self.rows) for column in self.columns}
        return TableNumbers(cells, self.delimiter, self.whole)


def read_csv(
    path: FilePath, required: Iterable[str] = (), takes_labels: Callable[[str], bool] | None = None
) -> CsvTable:
    """Read a table separated by commas, semicolons, tabs or bars.

    Titles above the header, empty rows, repeated headers and unnamed columns are passed over, and so are `#`
    comments, with a warning for those that might be rows. Where the first column `takes_labels`, `# 1` may be
    one. Raises `InputError` if a `required` column is missing or a row does not fit the header.
    """
    table = parse_csv(read_text(path), str(path), required, takes_labels)
    if table.comments:
        more = f", like {len(table.comments) - 1:,} more" if len(table.comments) > 1 else ""
        message = (
            f'{path}:{table.comments[0]}: the row starts with "#", so it is left out as a comment{more}.'
        )
        warnings.warn(message, stacklevel=2)
    return table


def parse_csv(
    text: str, name: str, required: Iterable[str] = (), takes_labels: Callable[[str], bool] | None = None
) -> CsvTable:
    """As `read_csv`, for text that messages call `name`. The caller reports the `comments`."""
    wanted = [column_name(column) for column in required]
    delimiter = _delimiter(text)
    header = _find_header(text, delimiter, wanted)
    if header is None:
        raise InputError(f"{name} has no header row. Its first row should name the columns.")
    names = header.names
    columns = [column for column in names if column]
    _check_separated(names, delimiter, f"{name}:{header.line}")
    _check_columns(columns, wanted, f"{name}:{header.line}")
    if len(names) == 1:
        delimiter = "\t"  # One column has nothing to separate, so its commas belong to its numbers.
    _check_cells(max(text.count("\n") * len(names), text.count(delimiter)), name)

    table = CsvTable(name, columns, [], [], delimiter, [])
    may_have_labels = takes_labels is not None and takes_labels(names[0])
    has_labels = may_have_labels and not _starts_with_numbers(text, table, header)
    for line, cells in _rows(text, delimiter, name, after=header.line):
        if cells[0].startswith("#") and _is_comment(cells, len(names), has_labels):
            could_be_a_row = min(2, len(names)) <= len(cells) <= len(names)
            if could_be_a_row and _names(cells) != names:
                table.comments.append(line)
            continue
        if not table.rows and len(names) > 1:
            _check_separated(cells, delimiter, f"{name}:{line}")
        if len(cells) > len(names):
            hint = " Quote any value that holds a comma." if delimiter == "," else ""
            raise InputError(
                f"{name}:{line}: the row has {len(cells)} values, but the header on line {header.line} "
                f"names {len(names)}.{hint}"
            )
        if column_name(cells[-1].lstrip("#")) == names[-1] and _names(cells) == names:
            continue  # A repeated header. One cell is compared first, for speed.
        cells += [""] * (len(names) - len(cells))
        table.rows.append({column: cell for column, cell in zip(names, cells, strict=True) if column})
        table.lines.append(line)
    if delimiter == "," and re.search(r"(?m),[ \r]*$", text):
        _check_cut_numbers(text, table, header)
    return table


def split_rows(text: str, name: str) -> tuple[str, Iterator[tuple[int, list[str]]]]:
    """For a file with no header: its delimiter, and the line and the cells of each row that is not empty."""
    delimiter = _delimiter(text)
    _check_cells(text.count(delimiter) + text.count("\n"), name)
    return delimiter, _rows(text, delimiter, name)


def column_name(heading: str) -> str:
    """A heading in lower case, trimmed, with underscores for inner spaces."""
    return "_".join(heading.lower().split())


class _Header(NamedTuple):
    line: int
    names: list[str]


class _Score(NamedTuple):
    """The evidence that a row is the header. Scores compare as tuples, so the strongest comes first."""

    wanted: int  # How many of the required columns it names.
    only_words: bool
    rows_fit: bool  # Most rows below it have several cells, and no more than it has.
    no_comment: bool
    width: int
    no_gap: bool  # A row is a title if an empty line, a row of words and then numbers follow it.
    earliness: int

    def is_certain(self, wanted: int) -> bool:
        return self.wanted == wanted and self.only_words and self.rows_fit and self.no_comment and self.no_gap


def _check_cells(count: int, name: str) -> None:
    if count > MAX_CSV_CELLS:
        raise InputError(f"{name} has more than {MAX_CSV_CELLS:,} cells, the limit for a table. Split it.")


def _delimiter(text: str) -> str:
    from clevercsv import Sniffer

    dialect = Sniffer().sniff(text[:_SAMPLE_LENGTH], delimiters=_DELIMITERS)
    return (dialect and dialect.delimiter) or ","


def _names(cells: list[str]) -> list[str]:
    return [column_name(cell.lstrip("#")) for cell in cells]


def _is_comment(cells: list[str], width: int, has_labels: bool) -> bool:
    """Of a row that starts with "#". `#3,5` is data, and so is `# 3,5` where it fits a table of labels."""
    if len(cells) == 1:
        return True
    if not cells[0].startswith("# "):
        return False
    return not (has_labels and len(cells) <= width and any(map(written_number, cells[1:])))


def _starts_with_numbers(text: str, table: CsvTable, header: _Header) -> bool:
    rows = islice(_rows(text, table.delimiter, table.path, after=header.line), _SAMPLE_ROWS)
    firsts = [cells[0] for _, cells in rows if not cells[0].startswith("#")]
    return bool(firsts) and all(map(written_number, firsts))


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
            if cells:
                yield line, cells
            line = after + reader.line_num + 1
    except csv.Error:
        raise InputError(f"{name}:{line}: a value is too long. Is a closing quote missing?") from None


def _find_header(text: str, delimiter: str, wanted: list[str]) -> _Header | None:
    """The row that best explains those below it. Titles and comments may stand above it."""
    best, best_score = None, None
    sample: list[tuple[int, list[str]]] = []
    with suppress(InputError):  # Reported when the rows are read.
        for row in islice(_rows(text[: 2**20].rstrip("\n"), delimiter), _SAMPLE_ROWS):
            sample.append(row)
    has_numbers = [any(map(written_number, cells)) for _, cells in sample]
    for index, (line, cells) in enumerate(sample):
        is_title = has_numbers[index + 1 : index + 3] == [False, True] and sample[index + 1][0] > line + 1
        names = _names(cells)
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
            best, best_score = _Header(line, names), score
        if score.is_certain(len(wanted)) and max(below, default=0) <= len(names):
            break  # Rows of words further down are data.
    return best


def _check_separated(cells: list[str], delimiter: str, location: str) -> None:
    """A header that stays in one piece would be taken for a title, a label or one long name."""
    if len(cells) == 1 and (others := set(_DELIMITERS.replace(delimiter, "")) & set(cells[0])):
        raise InputError(
            f"{location}: this line is separated by {min(others)!r}, "
            f"but the file seems to be by {delimiter!r}. "
            "Take out titles and comments, and quote any value that holds another separator."
        )


def _check_cut_numbers(text: str, table: CsvTable, header: _Header) -> None:
    """In `4,000,` the thousands fill a column that was meant to be empty, and only a spare comma shows it."""
    lines = io.StringIO(text, newline="").readlines()

    def cells_on(line: int) -> list[str]:
        return next(csv.reader([lines[line - 1]], skipinitialspace=True))

    width = len(cells_on(header.line))
    wide = [line for line in table.lines if len(cells_on(line)) > width]
    all_end_in_a_comma = len(wide) == len(table.lines)  # As some programs write them.
    for line in wide:
        for pair in map(",".join, pairwise(cells_on(line))):
            number = re.match(r"[1-9]\d{0,2},\d{3}(?!\d)", pair)
            if (
                number
                and number[0] in lines[line - 1]
                and (NUMBER_WITH_COMMAS.match(pair) or not all_end_in_a_comma)
            ):
                raise InputError(
                    f"{table.path}:{line}: the row has more commas than the header, so {number[0]} may be "
                    "one number or two. Write it with no comma, or take out the comma at the row's end."
                )


def _check_columns(columns: list[str], wanted: list[str], location: str) -> None:
    if repeated := [column for column, count in Counter(columns).items() if count > 1]:
        raise InputError(
            f'{location}: the header names "{excerpt(repeated[0])}" twice. Rename or remove one.'
        )
    if missing := [column for column in wanted if column not in columns]:
        raise InputError(
            f"{location}: the header has no column {', '.join(missing)}. "
            f"It has: {excerpt(', '.join(columns), 200)}."
        )
