"""The text that nccl-tests and rccl-tests print.

A row is `size count type [redop] [root]`, then `time algbw busbw #wrong` out of place and again in place.
It is printed in three writes, so other output can land inside it, joined to the last value with no space.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from costmodel.measurements.commands import NOT_MODELLED, EchoedCommand
from costmodel.measurements.evidence import Evidence, busbw_ratio, pieces_of, tests_with_labels
from costmodel.measurements.runs import (
    WRONG_RESULTS,
    BenchmarkRun,
    FileRuns,
    Timing,
    find_collective,
    is_dtype,
    set_group,
)

# The lines that open a run, in the order printed. One that comes out of turn opens the next run.
_OPENINGS = (
    re.compile(r"#\s*nccl-tests version"),
    re.compile(r"#\s*Collective test starting:\s*(?P<program>\w+)"),
    re.compile(r"#\s*nThreads?\b(?:.*\bagg iters:\s*(?P<calls>\d{1,9}))?"),
    re.compile(r"#\s*Using devices"),
    re.compile(
        r"#\s*Rank\s+(?P<rank>\d{1,9})\s+(?:Group\s+(?P<group>\d+)\s+)?Pid\s+\d+\s+on\s+(?P<host>\S+)\s"
    ),
    re.compile(r"#\s*(?P<places>out-of-place|in-place)\b"),
    re.compile(r"#?\s*(?P<columns>size\s+count\s+type\b.*algbw.*)", re.IGNORECASE),
)
# How far a run has got: an index into _OPENINGS, then the rows, then the footer.
_DEVICE, _PLACES, _COLUMNS, _ROWS, _FOOTER = range(4, 9)
_USUAL_COLUMNS = ["time", "algbw", "busbw", "#wrong"] * 2
_END = re.compile(
    r"#\s*(?:Out of bounds values|Errors with asterisks|Avg bus bandwidth|Collective test conc)"
)
_FAILURE = re.compile(r"Test (?:\w+ )?failure|Test timeout")
_ROW = re.compile(r"(?P<size>\d{1,30})\s+(?P<count>\d{1,30})\s+(?P<type>[A-Za-z]\S*)(?P<rest>.*)")
_CUT_OFF_ROW = re.compile(r"\d+(?:\s+\d+(?:\s+[a-z]\w*)?)?")
_VALUE = re.compile(r"-?\d+(?:\.\d*)?(?:e[+-]?\d+)?\*?|N/A|-?nan|-?inf|X+(?:\.X+)?")
# A value with other output joined to its end. -1 and 0 end there, even if a host's name adds digits.
_JOINED_VALUE = re.compile(r"-1|N/A|0(?!\.|e[+-])|\d+(?:\.\d+)?(?:e[+-]\d\d)?")
_OPERATION = re.compile(r"[a-z]+")
_DIGITS = re.compile(r"[\d\s]")
_LABEL = re.compile(r"\d+:")


@dataclass
class _Row:
    line: int
    size: int
    count: int
    dtype: str
    operation: str
    values: list[str]
    n_lines: int = 1  # More than one if other output broke it.


class NcclLog:
    """Reads lines one at a time into `file_runs`."""

    def __init__(self, file_runs: FileRuns) -> None:
        self.file_runs = file_runs
        self.run: BenchmarkRun | None = None
        self.stage = 0
        self.devices: list[tuple[int, str, str]] = []
        self.columns: list[str] = []
        self.row: _Row | None = None
        self.has_failed = False
        self.echo, self.echo_is_used = EchoedCommand(), False
        self.prefix: str | None = None  # The launcher's, on the table's latest line. None after other text.

    def note_command(self, echo: EchoedCommand) -> None:
        """Take note of a command for the next run."""
        tests = echo.tests if self.echo_is_used else echo.tests | self.echo.tests
        self.echo, self.echo_is_used = echo._replace(tests=tests), False

    def take(self, line: int, prefix: str, text: str, rows: bool) -> bool:
        """Read a line, and tell whether it is one of those that open a run. Rows count only if `rows`."""
        if text[:1] in ("#", "s", "S"):
            for stage, pattern in enumerate(_OPENINGS):
                if match := pattern.match(text):
                    self._open(line, stage, match.groupdict(""))
                    self.prefix = prefix
                    return True
        if rows and text[:1].isdigit() and self._start_row(line, prefix, text):
            self.prefix = prefix
        elif self.row and (values := _values(text.split())):
            if len(self.row.values) <= len(_USUAL_COLUMNS):  # A root makes one more.
                self.row.values += values
                self.row.n_lines += 1
        elif self.run and _END.match(text):
            self._end_row()
            self.stage = _FOOTER
            if "FAILED" in text:
                self.file_runs.note(line, "nccl-tests found wrong results in this run.")
        elif self.stage == _DEVICE and text.lstrip("# ").startswith(("...", "…")):
            self.devices.append((-1, "", ""))  # Someone shortened the list, so it no longer counts the ranks.
        elif text[:1] not in ("", "#") and "NCCL " not in text:
            self.prefix = None
        if self.run and not self.has_failed and "Test " in text and _FAILURE.search(text):
            self.has_failed = True
            self.file_runs.note(line, "the run failed here.")
        return False

    def finish(self) -> None:
        """Close the run that is open, if any."""
        self._end_row()
        if self.run:
            set_group(self.run, self.devices)
        self.run, self.stage, self.devices, self.columns, self.has_failed = None, 0, [], [], False

    def _next_run(self, line: int) -> BenchmarkRun:
        self.finish()
        run = self.file_runs.start_run(line)
        run.echoed, run.aggregated_calls = self.echo.tests, max(1, self.echo.aggregated_calls)
        run.parallel_groups = self.echo.parallel_groups
        if run.echoed and run.echoed.issubset(NOT_MODELLED):
            run.refusal = _not_modelled(f"{min(run.echoed)}_perf")
        self.echo_is_used = True
        return run

    def _open(self, line: int, stage: int, fields: dict[str, str]) -> None:
        is_next_device = stage == self.stage == _DEVICE
        if self.run is None or (stage <= self.stage and not is_next_device):
            self.run = self._next_run(line)
        self.stage = stage
        if "program" in fields:
            self.run.collective = find_collective(fields["program"])
            self.run.refusal = "" if self.run.collective else _not_modelled(fields["program"])
        elif fields.get("calls"):
            self.run.aggregated_calls = max(1, int(fields["calls"]))
        elif stage == _DEVICE:
            self.devices.append((int(fields["rank"]), fields["group"], fields["host"]))
        elif stage == _PLACES and fields["places"] == "in-place":
            self.file_runs.note(line, "the run has only in-place times, so those are used.")
        elif stage == _COLUMNS:
            self.columns = fields["columns"].lower().split()
            self.run.has_header = True
            if "cputime" in self.columns:
                self.run.refusal = "the run gives the CPU's time (-C 1), not the collective's"

    def _start_row(self, line: int, prefix: str, text: str) -> bool:
        in_table = self.stage in (_COLUMNS, _ROWS)
        match = _ROW.fullmatch(text)
        if match:
            word, rest = match["type"].lower(), match["rest"].split()
            operation = ""
            dtype = word if is_dtype(word) else _joined_dtype(word)
            if dtype != word and dtype:
                rest = []
            elif rest and _OPERATION.fullmatch(rest[0]):
                operation, *rest = rest
            values = _values(rest, may_start_joined=True)
        if not match or not dtype:
            # A number or two may be any program's output, unless they go straight on from the table.
            goes_on = self.prefix is not None and _DIGITS.sub("", prefix) == _DIGITS.sub("", self.prefix)
            is_row = (goes_on and _CUT_OFF_ROW.fullmatch(text)) or (match and len(values) >= 4)
            if in_table and is_row:
                self._end_row()
                cause = "the row is cut off" if _CUT_OFF_ROW.fullmatch(text) else "the data type is not known"
                self.file_runs.skip(line, cause)
            return bool(in_table and is_row)
        if not in_table and len(values) < len(_USUAL_COLUMNS):
            return False  # With no header above it, only a whole row is surely a row.
        if self.run is None or self.stage == _FOOTER:
            self.run = self._next_run(line)
        self._end_row()
        self.stage, self.echo = _ROWS, EchoedCommand()
        self.row = _Row(line, int(match["size"]), int(match["count"]), dtype, operation, values)
        return True

    def _end_row(self) -> None:
        row, self.row = self.row, None
        if row is None:
            return
        # After a root the fourth value is busbw, with its decimals, rather than a count of wrong elements.
        looks_rooted = len(row.values) > 3 and "." in row.values[3]
        has_root = "root" in self.columns if self.columns else looks_rooted
        values = row.values[1:] if has_root else row.values
        if len(values) < 3:
            self.file_runs.skip(row.line, "the row is cut off")
        elif row.n_lines > 1 and len(values) < 7 and self.columns.count("time") > 1:
            # The half that is left may be the in-place one.
            self.file_runs.skip(row.line, "other output broke the row, and part of it is missing")
        elif any(self._is_wrong(cell) for cell in self._error_cells(values)):
            self.file_runs.skip(row.line, WRONG_RESULTS)
        else:
            evidence = self._evidence(row, values, row.values[0] if has_root else "-1")
            self.file_runs.add(row.line, Timing(row.dtype, row.size, _number(values[0]), evidence))

    def _error_cells(self, values: list[str]) -> list[str]:
        """The row's `#wrong` or `error`, out of place and in place, as far as it goes."""
        names = self.columns[self.columns.index("time") :] if "time" in self.columns else _USUAL_COLUMNS
        return [value for name, value in zip(names, values, strict=False) if name in ("#wrong", "error")]

    def _is_wrong(self, cell: str) -> bool:
        """Old versions print the largest error, with an asterisk if it is too large."""
        return cell.endswith("*") or ("error" not in self.columns and _number(cell) >= 1)

    def _evidence(self, row: _Row, values: list[str], root: str) -> Evidence:
        if len(values) < 4:
            return Evidence()  # Its busbw may have lost digits.
        checked = [cell != "N/A" for cell in self._error_cells(values)]
        tests = tests_with_labels(
            reduces=row.operation not in ("", "none"),
            rooted=root != "-1",
            checks_in_place=checked[1] if len(checked) == 2 and checked[0] else None,
        )
        if self.columns and "root" not in self.columns and not row.operation:
            # In old versions the columns differ by test, and only alltoall_perf leaves redop empty.
            tests = frozenset({"all_to_all"}) if "redop" in self.columns else tests - {"all_to_all"}
        return Evidence(busbw_ratio(values[1], values[2]), pieces_of(row.size, row.count, row.dtype), tests)


def _not_modelled(program: str) -> str:
    return f"{program[:40]} is not a collective that is modelled"


def _values(words: list[str], may_start_joined: bool = False) -> list[str]:
    """The values at the start of `words`, up to where other output begins."""
    values = []
    for word in words:
        if _VALUE.fullmatch(word) and not re.match(r"0\d", word):
            values.append(word)
        elif not _LABEL.fullmatch(word):
            if (values or may_start_joined) and (joined := _JOINED_VALUE.match(word)):
                values.append(joined[0])
            break
    return values


def _joined_dtype(word: str) -> str:
    """The type that starts a word such as `floatnode0:91:91`, or ""."""
    if ":" not in word:
        return ""
    return next((word[:end] for end in range(min(len(word), 16), 2, -1) if is_dtype(word[:end])), "")


def _number(value: str) -> float:
    try:
        return float(value.removesuffix("*"))
    except ValueError:
        return float("nan")
