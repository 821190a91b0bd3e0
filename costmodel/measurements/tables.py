"""Timings in a CSV file: this package's own table, a sweep's result, or a sheet of the user's."""

from __future__ import annotations

import re
from collections.abc import Iterable
from decimal import Decimal
from functools import cache

from costmodel.inputs.csv_files import CsvTable, column_name, parse_csv
from costmodel.inputs.dtypes import DTYPES
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import SIZE, TIME, Dimension, read_quantity, unit_factor
from costmodel.measurements.runs import LARGEST_COUNT, Findings, Timing, is_dtype, read_collective
from schedules.errors import InputError, suggest

_HEADINGS = {
    "collective": ("collective", "op", "operation"),
    "ranks": ("ranks", "n_ranks", "nranks", "num_ranks", "gpus", "num_gpus", "world_size"),
    "nodes": ("nodes", "n_nodes", "nnodes", "num_nodes"),
    "dtype": ("dtype", "type", "datatype", "data_type"),
    "inplace": ("inplace", "in_place"),
}
# The unit stands in the heading, as in `time_us`, `Time (µs)` and `size [MiB]`.
_SIZE_HEADING = re.compile(r"bytes|(?:message_|msg_)?size[_(\[]*(?P<unit>(?:[kmg]i?)?b|bytes)?[)\]]?")
_TIME_HEADING = re.compile(r"(?:avg_)?(?:time|latency|duration)[_(\[]*(?P<unit>[muµμn]?s(?:ec)?)?[)\]]?")
_NO_VALUE = re.compile(r"|-+|n/?a|nan|none|null|inf|x+|fail(?:ed)?|timeout|#n/a", re.IGNORECASE)
_WITH_UNIT = re.compile(r"[^a-z]{0,100}\d\s*[^\W\d_]+", re.IGNORECASE)


def find_headings(lines: Iterable[str]) -> tuple[str, str] | None:
    """The size column and the time column of the first line that names both."""
    for line in lines:
        names = [column_name(cell.strip(' "#')) for cell in re.split("[,;\t|]", line[:10_000])]
        sizes = [name for name in names if _SIZE_HEADING.fullmatch(name)]
        times = [name for name in names if _TIME_HEADING.fullmatch(name)]
        if sizes and times and not line.lstrip().startswith("|"):  # Not a Markdown summary above a log.
            return _best(sizes, "bytes"), _best(times, "time_us")
    return None


def read_table(text: str, file: str, size_column: str, time_column: str) -> Findings:
    """A run for each stretch of rows on the same collective and group.

    A row with no time is skipped. Any other cell that cannot be read raises `InputError`.
    """
    findings = Findings(file)
    findings.check_size(text.count("\n") - 1)
    table = parse_csv(text, file, required=(size_column, time_column))
    columns = {
        role: next((name for name in names if name in table.columns), "") for role, names in _HEADINGS.items()
    }
    size_unit = _unit_in(size_column, _SIZE_HEADING) or "B"
    time_unit = _unit_in(time_column, _TIME_HEADING)
    if not time_unit and {"algbw", "busbw"} <= set(table.columns):
        time_unit = "us"  # nccl-tests' own columns.

    group = None
    for index, (line, row) in enumerate(zip(table.lines, table.rows, strict=True)):
        if row.get(columns["inplace"], "").lower() in ("1", "true", "yes"):
            findings.skip(line, "the time is in-place")
            continue
        if _NO_VALUE.fullmatch(row[time_column]):
            findings.skip(line, "the row has no time")
            continue
        if group != (group := [row.get(columns[role], "") for role in ("collective", "ranks", "nodes")]):
            run = findings.start_run(line)
            if group[0]:
                run.collective = read_collective(group[0], f"{table.where(index)}: {columns['collective']}")
            run.ranks = _count(table, index, columns["ranks"])
            run.nodes = _count(table, index, columns["nodes"])
        size = _quantity(table, index, size_column, SIZE, size_unit)
        if size < 0 or size != size.to_integral_value():
            raise _bad_cell(table, index, size_column, "Write a whole number of bytes, from 0 up.")
        time_us = float(_quantity(table, index, time_column, TIME, time_unit) * 10**6)
        findings.add(line, Timing(_dtype(table, index, columns["dtype"]), int(size), time_us))
    return findings


def _best(names: list[str], usual: str) -> str:
    return usual if usual in names else names[0]


def _unit_in(heading: str, pattern: re.Pattern[str]) -> str:
    match = pattern.fullmatch(heading)
    return (match and match["unit"]) or ""


def _quantity(table: CsvTable, index: int, column: str, dimension: Dimension, unit: str) -> Decimal:
    """A cell in bytes or seconds. Decimal, so that 8.98 us comes back as 8.98 and not 8.980000000000002."""
    cell = table.rows[index][column]
    if _WITH_UNIT.fullmatch(cell):
        cell = cell.replace(",", ".") if table.delimiter == ";" else cell
        return Decimal(repr(read_quantity(cell, dimension, f"{table.where(index)}: {column}")))
    number = table.number(index, column)
    if not unit:
        raise _bad_cell(table, index, column, "It has no unit: name the column time_us, time_ms or time_s.")
    return Decimal(repr(number)) * _factor(unit)


@cache
def _factor(unit: str) -> Decimal:
    return Decimal(repr(unit_factor(unit)[0]))


def _count(table: CsvTable, index: int, column: str) -> int | None:
    if not table.rows[index].get(column):
        return None
    count = table.number(index, column)
    if not (1 <= count <= LARGEST_COUNT and count.is_integer()):
        raise _bad_cell(table, index, column, "Write a whole number from 1 up.")
    return int(count)


def _dtype(table: CsvTable, index: int, column: str) -> str | None:
    spelling = table.rows[index].get(column, "").lower()
    if spelling and not is_dtype(spelling):
        raise _bad_cell(table, index, column, f"It is not an element type. {suggest(spelling[:60], DTYPES)}")
    return spelling or None


def _bad_cell(table: CsvTable, index: int, column: str, advice: str) -> InputError:
    return InputError(f'{table.where(index)}: {column} is "{excerpt(table.rows[index][column])}". {advice}')
