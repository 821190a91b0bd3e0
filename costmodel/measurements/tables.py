"""Timings in a CSV file: this package's own table, a sweep's result, or a sheet of the user's."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from functools import cache

from costmodel.inputs.csv_files import CsvTable, column_name, parse_csv
from costmodel.inputs.dtypes import DTYPES
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import SIZE, TIME, Dimension, read_quantity, unit_factor
from costmodel.measurements.evidence import (
    LARGEST_COUNT,
    NO_EVIDENCE,
    Evidence,
    busbw_ratio,
    pieces_of,
    tests_with_labels,
)
from costmodel.measurements.runs import (
    CONCURRENCY,
    WRONG_RESULTS,
    BenchmarkRun,
    FileRuns,
    Timing,
    is_dtype,
    read_collective,
)
from schedules.errors import InputError, suggest

_HEADINGS = {
    "collective": ("collective", "op", "operation"),
    "ranks": ("ranks", "n_ranks", "nranks", "num_ranks", "gpus", "num_gpus", "world_size"),
    "nodes": ("nodes", "n_nodes", "nnodes", "num_nodes"),
    "gpus_per_rank": ("gpusperrank", "gpus_per_rank"),
    "dtype": ("dtype", "type", "datatype", "data_type"),
    "inplace": ("inplace", "in_place"),
    "wrong": ("wrong", "nwrong"),
} | {column: (column,) for column in CONCURRENCY}
_COUNTS = ("ranks", "nodes", "gpus_per_rank", *CONCURRENCY)
# The unit stands in the heading, as in `time_us`, `Time (µs)`, `time in seconds` and `size [MiB]`.
_UNIT = r"(?:_in_|[_(\[/]*)(?P<unit>{})?_?[)\]]?"
_SIZE_HEADING = re.compile(
    r"(?:n|num_|message_|msg_)?bytes|(?:message_?|msg_?|buffer_|data_)?size"
    + _UNIT.format("(?:[kmg]i?)?b|(?:kilo|mega|giga|kibi|mebi|gibi)?bytes?")
)
_TIME_HEADING = re.compile(
    r"(?:(?:avg\.?|average|mean|median|elapsed)_)?(?:time|latency|duration)"
    + _UNIT.format("[muµμn]?s(?:ecs?)?|(?:milli|micro|nano)?seconds?")
)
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


def read_table(text: str, file: str, size_column: str, time_column: str) -> FileRuns:
    """A run for each stretch of rows on the same collective and group."""
    file_runs = FileRuns(file)
    file_runs.check_size(text.count("\n") - 1)
    known = {size_column, time_column}.union(*_HEADINGS.values())
    table = parse_csv(text, file, (size_column, time_column), takes_labels=lambda name: name not in known)
    if '""' in text:  # rccl-tests puts a space before a quote, so a spreadsheet saves the quotes as text.
        table = replace(
            table, rows=[{key: cell.strip('"') for key, cell in row.items()} for row in table.rows]
        )
    add_rows(file_runs, table, size_column, time_column)
    return file_runs


def add_rows(file_runs: FileRuns, table: CsvTable, size_column: str, time_column: str) -> None:
    """A row with no time, or with wrong results, is skipped. Any other bad cell raises `InputError`."""
    columns = {
        role: next((name for name in names if name in table.columns), "") for role, names in _HEADINGS.items()
    }
    size_unit = _unit_in(size_column, _SIZE_HEADING) or "B"
    time_unit = _unit_in(time_column, _TIME_HEADING)
    is_nccl_tests = {"algbw", "busbw"} <= set(table.columns)
    if not time_unit and is_nccl_tests:
        time_unit = "us"
    counts = [columns[role] for role in _COUNTS]
    whole = [*counts, "count"]
    if _factor(size_unit) == 1:
        whole.append(size_column)
    table = replace(table, whole=whole)
    for line in table.comments:
        file_runs.skip(line, 'the row starts with "#", so it is a comment')

    wrong = _wrong_rows(table, columns, size_column)
    run_columns, run_cells = [columns["collective"], *counts], None
    for index, (line, row) in enumerate(zip(table.lines, table.rows, strict=True)):
        if _is_in_place(row, columns):
            file_runs.skip(line, "the time is in-place")
        elif _NO_VALUE.fullmatch(row[time_column]):
            file_runs.skip(line, "the row has no time")
        elif index in wrong:
            file_runs.skip(line, WRONG_RESULTS)
        else:
            cells = [row.get(column, "") for column in run_columns]
            if cells != run_cells:
                run_cells = cells
                _describe(file_runs.start_run(line), table, index, columns)
            size = _quantity(table, index, size_column, SIZE, size_unit)
            if size < 0 or size != size.to_integral_value():
                raise _bad_cell(table, index, size_column, "Write a whole number of bytes, from 0 up.")
            time_us = float(_quantity(table, index, time_column, TIME, time_unit) * 10**6)
            dtype = _dtype(table, index, columns["dtype"])
            evidence = _evidence(table, index, int(size), dtype) if is_nccl_tests else NO_EVIDENCE
            file_runs.add(line, Timing(dtype, int(size), time_us, evidence))


def _describe(run: BenchmarkRun, table: CsvTable, index: int, columns: dict[str, str]) -> None:
    if collective := table.rows[index].get(columns["collective"]):
        run.collective = read_collective(collective, f"{table.where(index)}: {columns['collective']}")
    run.ranks, run.nodes, gpus, calls, groups = (_count(table, index, columns[role]) for role in _COUNTS)
    run.aggregated_calls, run.parallel_groups = calls or 1, groups or 1
    if gpus and columns["ranks"] == "ranks":
        # rccl-tests counts processes as ranks, and works out its nodes without looking at the hosts.
        run.ranks, run.nodes = run.ranks and min(run.ranks * gpus, LARGEST_COUNT), None


def _is_in_place(row: dict[str, str], columns: dict[str, str]) -> bool:
    return row.get(columns["inplace"], "").lower() in ("1", "true", "yes")


def _wrong_rows(table: CsvTable, columns: dict[str, str], size_column: str) -> set[int]:
    """The rows with wrong results. A wrong in-place row also spoils the out-of-place row above it."""
    wrong = set()
    for index, row in enumerate(table.rows if columns["wrong"] else ()):
        if not _NO_VALUE.fullmatch(row[columns["wrong"]]) and table.number(index, columns["wrong"]) > 0:
            is_twin = (
                index
                and _is_in_place(row, columns)
                and table.rows[index - 1][size_column] == row[size_column]
            )
            wrong |= {index, index - 1} if is_twin else {index}
    return wrong


def _evidence(table: CsvTable, index: int, size: int, dtype: str | None) -> Evidence:
    """From nccl-tests' other columns. They only check the row, so one that cannot be read stops nothing."""
    row = table.rows[index]
    try:
        ratio = busbw_ratio(table.plain(index, "algbw") or "", table.plain(index, "busbw") or "")
        pieces = pieces_of(size, table.number(index, "count"), dtype) if "count" in row else None
    except InputError:
        return NO_EVIDENCE
    operation, root = row.get("redop", "").lower(), row.get("root")
    reduces = operation != "none" if operation else None
    rooted = root != "-1" if root else None
    return Evidence(ratio, pieces, tests_with_labels(reduces, rooted))


def _best(names: list[str], usual: str) -> str:
    return usual if usual in names else names[0]


def _unit_in(heading: str, pattern: re.Pattern[str]) -> str:
    match = pattern.fullmatch(heading)
    return (match and match["unit"]) or ""


def _quantity(table: CsvTable, index: int, column: str, dimension: Dimension, unit: str) -> Decimal:
    """A cell in bytes or seconds. Decimal, so that 8.98 us comes back as 8.98 and not 8.980000000000002."""
    cell = table.rows[index][column]
    if _WITH_UNIT.fullmatch(cell):
        cell = table.plain(index, column) or cell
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
