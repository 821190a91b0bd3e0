"""From files of any known kind to one table."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from costmodel.inputs.text import FilePath, excerpt, read_lines, read_text
from costmodel.measurements.evidence import LARGEST_COUNT
from costmodel.measurements.identify import Options, identify
from costmodel.measurements.logs import read_log
from costmodel.measurements.nccl_json import read_json
from costmodel.measurements.rccl_reports import is_rccl_json, read_rccl_json, with_nodes_heading
from costmodel.measurements.runs import CONCURRENCY, BenchmarkRun, FileRuns, SkippedRow, read_collective
from costmodel.measurements.tables import find_headings, read_table
from schedules.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = {
    "collective": "string", "ranks": "Int64", "nodes": "Int64", "dtype": "string", "bytes": "int64",
    "time_us": "float64",
}  # fmt: skip
_TOP_LINES = 100
_JSON = re.compile(r'\s*\{\s*["}]')


@dataclass(frozen=True, eq=False)
class Measurements:
    """Timings, and what their reader should know of them.

    `table` has `collective, ranks, nodes, dtype, bytes, time_us`, in the files' order; the first four are NA
    where unknown. `bytes` is nccl-tests' size, and `dtype` is spelt as in the file. `aggregated_calls` and
    `parallel_groups` follow only if some run has more than one. `skipped` is what was left out, and `notes`
    are warnings about what was kept.
    """

    table: pd.DataFrame
    skipped: tuple[SkippedRow, ...]
    notes: tuple[str, ...]


def read_measurements(
    paths: FilePath | Iterable[FilePath],
    collective: str | None = None,
    ranks: int | None = None,
    nodes: int | None = None,
) -> Measurements:
    """Read nccl-tests, rccl-tests and OSU output, their JSON, and CSV files, told apart by content.

    `collective` is for the runs that do not name theirs. `ranks` and `nodes` also overrule a file, with a
    note, unless its runs differ in them or had one rank. Raises `InputError` for a file of no known kind.
    """
    import pandas as pd

    options = Options(
        None if collective is None else read_collective(collective, "collective"),
        _read_count(ranks, "ranks"),
        _read_count(nodes, "nodes"),
    )
    files = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not files:
        raise InputError("No file of measurements was given.")
    rows: list[tuple[object, ...]] = []
    skipped: list[SkippedRow] = []
    notes: list[str] = []
    for path in files:
        file_runs = _read_file(path)
        identify(file_runs, options)
        _skip_empty_runs(file_runs)
        for run in file_runs.runs:
            rows += _rows(run, file_runs)
        skipped += sorted(file_runs.skipped, key=lambda row: row.line)
        notes += file_runs.notes
    types = _COLUMNS | dict.fromkeys(CONCURRENCY, "int64")
    table = pd.DataFrame(rows, columns=list(types), dtype=object).astype(types)
    table = table.drop(columns=[column for column in CONCURRENCY if (table[column] <= 1).all()])
    return Measurements(table, tuple(skipped), tuple(notes))


def plain_rows(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The rows that time one call of one lone group, and a note on the others.

    Raises `InputError` if that leaves none.
    """
    import pandas as pd

    notes = []
    for column in [column for column in CONCURRENCY if column in table.columns]:
        concurrent = pd.to_numeric(table[column], errors="coerce").fillna(1) > 1
        table = table[~concurrent].drop(columns=column).reset_index(drop=True)
        if concurrent.any():
            notes.append(
                f"{column} is above 1 in {concurrent.sum():,} of the rows. Those are left out, since they "
                "do not time one call of one lone group."
            )
    if notes and table.empty:
        raise InputError(f"No plain row is left: {notes[-1]} Run the test without -m and NCCL_TESTS_SPLIT.")
    return table, notes


def _read_count(value: object, name: str) -> int | None:
    if value is None:
        return None
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or not 0 < int(value) < LARGEST_COUNT
    ):
        raise InputError(f"{name} is {excerpt(value)}. Write a whole number from 1 up.")
    return int(value)


def _read_file(path: FilePath) -> FileRuns:
    # A file is streamed, since debug logs are long. A pipe can be read only once, so it is held.
    is_file = isinstance(path, str | os.PathLike) and os.path.isfile(path)
    held = None if is_file else read_text(path)

    def lines() -> Iterator[str]:
        return read_lines(path) if held is None else iter(held.split("\n"))

    def text() -> str:
        return read_text(path) if held is None else held

    file = str(path)
    top = list(islice(lines(), _TOP_LINES))
    if is_rccl_json("\n".join(top)):
        return read_rccl_json(text(), file)
    if _JSON.match("\n".join(top)):
        return read_json(text(), file)
    headings = find_headings(top)
    # A row of a table with tabs can pass for a row of a log, but it has no log's header above it.
    if headings and not any(run.has_header and run.timings for run in read_log(top, file).runs):
        return read_table(with_nodes_heading(text(), file), file, *headings)
    file_runs = read_log(lines(), file)
    if not file_runs.runs:
        raise InputError(
            f"{file} holds no measurements. Give the output of nccl-tests, rccl-tests or OSU, nccl-tests' "
            "JSON, or a CSV file with the columns bytes and time_us."
        )
    return file_runs


def _skip_empty_runs(file_runs: FileRuns) -> None:
    """Without MPI each process prints a header, so those above a run of one rank have not failed."""
    above_one_rank_run, empty = False, []
    for run in reversed(file_runs.runs):
        if run.rows_seen:
            above_one_rank_run = run.ranks == 1
        elif not above_one_rank_run:
            empty.append(run.line)
    for line in empty:
        file_runs.skip(line, "the run has no rows: it failed or was cut off")


def _rows(run: BenchmarkRun, file_runs: FileRuns) -> list[tuple[object, ...]]:
    if not run.timings:
        return []
    if run.ranks and run.nodes and run.nodes > run.ranks:
        raise InputError(
            f"{file_runs.file}:{run.line}: {run.ranks} ranks cannot span {run.nodes} nodes. "
            "ranks counts the whole group, not one node's share."
        )
    scale = (run.ranks or 1) if run.size_is_per_rank else 1
    if run.size_is_per_rank and not run.ranks:
        file_runs.note(
            run.line,
            f"OSU's {run.collective} size is one rank's piece, and bytes is left as that. "
            "Give the ranks (--ranks) to get the whole buffer, as in nccl-tests.",
        )
    if max(timing.size for timing in run.timings) * scale > LARGEST_COUNT:
        raise InputError(f"{file_runs.file}:{run.line}: the sizes are too large for {scale} ranks.")
    for value, warning in zip(run.concurrency, CONCURRENCY.values(), strict=True):
        if value > 1:
            file_runs.note_once(run.line, warning.format(value))
    group = run.collective, run.ranks, run.nodes
    return [(*group, row.dtype, row.size * scale, row.time_us, *run.concurrency) for row in run.timings]
