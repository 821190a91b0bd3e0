"""The text that the OSU micro-benchmarks print."""

from __future__ import annotations

import re

from costmodel.measurements.runs import BenchmarkRun, FileRuns, Timing, find_collective, is_dtype

_TITLE = re.compile(r"#\s*OSU \S+ (.*?) ?Test\b")
_NOT_THE_NAME = re.compile(r"Non-blocking|Persistent|Personalized Exchange|Latency", re.IGNORECASE)
_DATATYPE = re.compile(r"#\s*Datatype:\s*MPI_(\w+)")
_COLUMN = re.compile(r"size|[a-z][a-z0-9. ]{0,30}\([^()]{0,9}\)")
_TIME_COLUMNS = ("avg latency(us)", "latency(us)", "latency (us)", "pure comm.(us)")
_NUMBER = re.compile(r"\d+\.\d+(?:e[+-]?\d+)?")
# OSU gives the size of one rank's piece for these, where nccl-tests gives the whole buffer.
_SIZED_PER_RANK = ("all_gather", "all_to_all", "gather", "scatter")


class OsuLog:
    """Reads lines one at a time into `file_runs`."""

    def __init__(self, file_runs: FileRuns) -> None:
        self.file_runs = file_runs
        self.run: BenchmarkRun | None = None
        self.dtype: str | None = None
        self.columns: list[str] = []

    @property
    def is_open(self) -> bool:
        return self.run is not None

    @staticmethod
    def is_title(text: str) -> bool:
        return bool(_TITLE.match(text))

    def start(self, line: int, title: str) -> None:
        """Open a run at a line for which `is_title` holds."""
        self.run, self.dtype, self.columns = self.file_runs.start_run(line), None, []
        self.run.collective = find_collective(_NOT_THE_NAME.sub("", _TITLE.findall(title)[0]))
        self.run.size_is_per_rank = self.run.collective in _SIZED_PER_RANK
        if not self.run.collective:
            self.run.refusal = "this OSU test does not time a collective that is modelled"

    def finish(self) -> None:
        self.run = None

    def take(self, line: int, text: str) -> None:
        if self.run is None:
            return
        if datatype := _DATATYPE.match(text):
            self.dtype = datatype[1].lower() if is_dtype(datatype[1]) else None
        elif text.startswith("#") and "(" in text and re.match(r"#\s*(Size|Avg|Overall)", text):
            self.columns = _COLUMN.findall(text.lower())
            self.run.has_header = True
        elif self.columns and text[:1].isdigit():
            self._row(line, text.replace(",", " ").split(), self.run)

    def _row(self, line: int, words: list[str], run: BenchmarkRun) -> None:
        has_size = self.columns[0] == "size"  # A barrier has none.
        if not (re.fullmatch(r"\d{1,30}", words[0]) if has_size else _NUMBER.fullmatch(words[0])):
            return
        if len(words) > 1 and words[1].isalpha() and len(words) > len(self.columns) + 1:
            return  # A sentence that starts with a number.
        column = next((self.columns.index(name) for name in _TIME_COLUMNS if name in self.columns), None)
        if run.refusal or column is None:
            self.file_runs.skip(line, run.refusal or "the run has no column of latencies in microseconds")
        elif len(words) <= column or not re.fullmatch(r"\d+\.\d\d+", words[column]):
            self.file_runs.skip(line, "the row is cut off, or its time is not a number")
        elif "Fail" in words:
            self.file_runs.skip(line, "the collective gave wrong results (validation failed)")
        else:
            self.file_runs.add(
                line, Timing(self.dtype, int(words[0]) if has_size else 0, float(words[column]))
            )
