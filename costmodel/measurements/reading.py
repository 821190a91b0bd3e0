"""From files of any known kind to one table."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from statistics import median
from typing import TYPE_CHECKING

from costmodel.inputs.text import FilePath, excerpt, read_lines, read_text
from costmodel.measurements.logs import read_log
from costmodel.measurements.nccl_json import read_json
from costmodel.measurements.runs import LARGEST_COUNT, BenchmarkRun, Findings, SkippedRow, read_collective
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
    where unknown. `bytes` is nccl-tests' size, and `dtype` is spelt as in the file. `skipped` is what was
    left out, and `notes` are warnings about what was kept.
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
    """Read nccl-tests, rccl-tests and OSU output, nccl-tests' JSON and CSV files, told apart by content.

    `collective`, `ranks` and `nodes` fill in what a file does not say, and never overrule it. Raises
    `InputError` for a file of no known kind.
    """
    import pandas as pd

    given = {
        "collective": None if collective is None else read_collective(collective, "collective"),
        "ranks": _read_count(ranks, "ranks"),
        "nodes": _read_count(nodes, "nodes"),
    }
    files = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not files:
        raise InputError("No file of measurements was given.")
    rows: list[tuple[object, ...]] = []
    skipped: list[SkippedRow] = []
    notes: list[str] = []
    for path in files:
        findings = _read_file(path)
        _fill_in(findings, given)
        for run in findings.runs:
            rows += _rows(run, findings)
        skipped += sorted(findings.skipped, key=lambda row: row.line)
        notes += findings.notes
    table = pd.DataFrame(rows, columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)
    return Measurements(table, tuple(skipped), tuple(notes))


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


def _read_file(path: FilePath) -> Findings:
    # A file is streamed, since debug logs are long. A pipe can be read only once, so it is held.
    is_file = isinstance(path, str | os.PathLike) and os.path.isfile(path)
    held = None if is_file else read_text(path)

    def lines() -> Iterator[str]:
        return read_lines(path) if held is None else iter(held.split("\n"))

    def text() -> str:
        return read_text(path) if held is None else held

    file = str(path)
    top = list(islice(lines(), _TOP_LINES))
    if _JSON.match("\n".join(top)):
        return read_json(text(), file)
    headings = find_headings(top)
    # A row of a table with tabs can pass for a row of a log, but it has no log's header above it.
    if headings and not any(run.has_header and run.timings for run in read_log(top, file).runs):
        return read_table(text(), file, *headings)
    findings = read_log(lines(), file)
    if not findings.runs:
        raise InputError(
            f"{file} holds no measurements. Give the output of nccl-tests, rccl-tests or OSU, nccl-tests' "
            "JSON, or a CSV file with the columns bytes and time_us."
        )
    return findings


def _fill_in(findings: Findings, given: dict[str, str | int | None]) -> None:
    for name, value in given.items():
        if value is None:
            continue
        differing = [run for run in findings.runs if getattr(run, name) not in (None, value) and run.timings]
        if differing:
            said = getattr(differing[0], name)
            findings.note(differing[0].line, f"the file gives {name} as {said}, which is kept over {value}.")
        for run in findings.runs:
            if getattr(run, name) is None:
                setattr(run, name, value)


def _rows(run: BenchmarkRun, findings: Findings) -> list[tuple[object, ...]]:
    if not run.rows_seen:
        findings.skip(run.line, "the run has no rows: it failed or was cut off")
    if not run.timings:
        return []
    if run.ranks and run.nodes and run.nodes > run.ranks:
        raise InputError(
            f"{findings.file}:{run.line}: {run.ranks} ranks cannot span {run.nodes} nodes. "
            "ranks counts the whole group, not one node's share."
        )
    _check_bus_factor(run, findings)
    scale = (run.ranks or 1) if run.size_is_per_rank else 1
    if run.size_is_per_rank and not run.ranks:
        findings.note(
            run.line,
            f"OSU's {run.collective} size is one rank's piece, and bytes is left as that. "
            "Give the ranks (--ranks) to get the whole buffer, as in nccl-tests.",
        )
    if max(timing.size for timing in run.timings) * scale > LARGEST_COUNT:
        raise InputError(f"{findings.file}:{run.line}: the sizes are too large for {scale} ranks.")
    return [
        (run.collective, run.ranks, run.nodes, timing.dtype, timing.size * scale, timing.time_us)
        for timing in run.timings
    ]


def _check_bus_factor(run: BenchmarkRun, findings: Findings) -> None:
    """Warn if busbw over algbw, which nccl-tests derives from the collective and the ranks, fits neither."""
    factors = [timing.bus_factor for timing in run.timings if timing.bus_factor]
    if not factors or not run.collective or not run.ranks:
        return
    share = (run.ranks - 1) / run.ranks
    expected = {"all_reduce": 2 * share, "broadcast": 1, "reduce": 1, "send_recv": 1}.get(
        run.collective, share
    )
    if abs(median(factors) - expected) > 0.005:
        findings.note(
            run.line,
            f"busbw is {median(factors):.3f} times algbw, where {run.collective} on {run.ranks} ranks gives "
            f"{expected:.3f}. Check the collective and the ranks.",
        )
