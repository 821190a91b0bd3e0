"""What every reader returns: runs of timings, and the rows that it could not use."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from costmodel.inputs.dtypes import dtype_name
from costmodel.inputs.limits import MAX_MEASUREMENTS
from costmodel.inputs.text import excerpt
from costmodel.measurements.evidence import LARGEST_COUNT, NO_EVIDENCE, Evidence
from schedules.collectives import COLLECTIVES, ROUTED
from schedules.errors import InputError, suggest

WRONG_RESULTS = "the collective gave wrong results (#wrong is not 0)"

# A run may time several calls at once. Each key is a field of the run and a column of the table, and is 1
# for a plain run. Above 1, the user gets this warning.
CONCURRENCY = {
    "aggregated_calls": "the run is aggregated (-m): each time is 1/{0} of a group of {0} calls launched "
    "together, not the time of one call.",
    "parallel_groups": "the run is split (NCCL_TESTS_SPLIT): {0} groups ran at once and shared the machine. "
    "ranks and nodes are those of one group.",
}

_BENCHMARKED = [name for name in COLLECTIVES if name not in ROUTED]  # A run's row has no routing.
_SPELLINGS = {name.replace("_", ""): name for name in _BENCHMARKED} | {
    "bcast": "broadcast",
    "reducescatterblock": "reduce_scatter",
}


class SkippedRow(NamedTuple):
    """A row, or a run with no rows, that is not in the table. `line` counts from 1."""

    file: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason}"


class Timing(NamedTuple):
    dtype: str | None
    size: int
    time_us: float
    evidence: Evidence = NO_EVIDENCE


@dataclass
class BenchmarkRun:
    """Timings of one collective on one group. None stands for what the file does not say."""

    line: int
    collective: str | None = None
    ranks: int | None = None
    nodes: int | None = None
    echoed: frozenset[str] = frozenset()  # The tests that the text above the run names.
    aggregated_calls: int = 1
    parallel_groups: int = 1
    size_is_per_rank: bool = False
    has_header: bool = False
    timings: list[Timing] = field(default_factory=list)
    refusal: str = ""  # Why none of the run's rows can be used.
    rows_seen: int = 0

    @property
    def concurrency(self) -> tuple[int, int]:
        """In the order of `CONCURRENCY`."""
        return self.aggregated_calls, self.parallel_groups


@dataclass
class FileRuns:
    """The runs of one file, the rows that were skipped, and notes for the user."""

    file: str
    runs: list[BenchmarkRun] = field(default_factory=list)
    skipped: list[SkippedRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    entries: int = 0  # Runs, rows and notes together, for the limit.
    noted: set[str] = field(default_factory=set)

    def start_run(self, line: int) -> BenchmarkRun:
        self._count()
        self.runs.append(BenchmarkRun(line))
        return self.runs[-1]

    def add(self, line: int, timing: Timing) -> None:
        """Give a timing to the latest run, or skip it if it cannot be a measurement."""
        run = self.runs[-1]
        if run.refusal:
            self.skip(line, run.refusal)
        elif not 0 <= timing.size <= LARGEST_COUNT:
            self.skip(line, "the size is out of range")
        elif not (0 < timing.time_us < math.inf or timing.time_us == timing.size == 0):
            self.skip(line, "the time is not a number above zero")
        else:
            self._count()
            run.rows_seen += 1
            run.timings.append(timing)

    def skip(self, line: int, reason: str) -> None:
        self._count()
        if self.runs:
            self.runs[-1].rows_seen += 1
        self.skipped.append(SkippedRow(self.file, line, reason))

    def note(self, line: int, text: str) -> None:
        self._count()
        self.notes.append(f"{self.file}:{line}: {text}")

    def note_once(self, line: int, text: str) -> None:
        """A note that every run of the file might repeat is given only for the first."""
        if text not in self.noted:
            self.noted.add(text)
            self.note(line, text)

    def _count(self) -> None:
        self.entries += 1
        self.check_size(self.entries)

    def check_size(self, rows: int) -> None:
        if rows > MAX_MEASUREMENTS:
            raise InputError(
                f"{self.file} has more than {MAX_MEASUREMENTS:,} rows, the limit for measurements. Split it."
            )


def find_collective(spelling: str) -> str | None:
    """The usual name for `AllReduce`, `all-reduce` or `all_reduce_perf_mpi`, or None if it is unknown."""
    letters = re.sub(r"[\s_-]", "", spelling.lower())
    return _SPELLINGS.get(letters.removesuffix("mpi").removesuffix("perf"))


def read_collective(value: object, name: str) -> str:
    """As `find_collective`, but an unknown one raises `InputError` that starts with `name`."""
    if collective := find_collective(str(value)):
        return collective
    shown = excerpt(value)
    raise InputError(f'{name} is "{shown}", which is not a collective. {suggest(shown, _BENCHMARKED)}')


@lru_cache(maxsize=256)
def is_dtype(spelling: str) -> bool:
    try:
        dtype_name(spelling)
    except InputError:
        return False
    return True


def set_group(run: BenchmarkRun, devices: Sequence[tuple[int, str, str]]) -> None:
    """Give a run the ranks and nodes of one group, from nccl-tests' list of (rank, group, host).

    Both stay unknown if the list has gaps or its groups differ in size. If a rank is on two hosts, the lists
    of several processes are interleaved, and the nodes stay unknown.
    """
    run.parallel_groups = len({group for rank, group, _ in devices if rank >= 0}) or run.parallel_groups
    by_rank = {rank: (group, host) for rank, group, host in devices}
    if not by_rank or min(by_rank) != 0 or max(by_rank) != len(by_rank) - 1:
        return
    hosts = defaultdict(list)
    for group, host in by_rank.values():
        hosts[group].append(host)
    shapes = {(len(names), len(set(names)) if all(names) else None) for names in hosts.values()}
    if len(shapes) == 1:
        run.ranks, nodes = shapes.pop()
        run.nodes = nodes if len(set(devices)) == len(by_rank) else None
