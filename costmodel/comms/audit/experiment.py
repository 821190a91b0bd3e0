"""The files of a communicator experiment: a native run, two PyTorch runs and a duplicate-GPU probe."""

from __future__ import annotations

import math
import os
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from costmodel.comms.logs.records import Scan
from costmodel.comms.logs.scanner import scan_logs
from costmodel.inputs.csv_files import CsvTable, read_csv
from costmodel.inputs.text import excerpt
from schedules.errors import InputError

MAX_RANKS = 1 << 20
PROBE = "raw/duplicate.stdout"

# What the results need. Other columns are checked where they are given.
_NATIVE_COLUMNS = (
    "global_rank", "cuda_device", "pci_bus_id", "unique_id_hash", "comm_count", "comm_rank", "comm_device",
    "color", "key", "split_count", "split_rank", "split_device", "world_sum", "split_sum", "init_ms",
    "correct",
)  # fmt: skip
_PYTORCH_COLUMNS = (
    "rank", "physical_pci_bus_id", "parity_group_size", "parity_sum", "pair_group_size", "pair_sum",
    "world_sum", "correct",
)  # fmt: skip
_BUS_ID = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})\.([0-9a-f])")


@dataclass(frozen=True)
class Row:
    """What one rank reported. `file` is relative to the run's folder."""

    file: str
    table: CsvTable
    position: int
    rank_column: str

    @cached_property
    def rank(self) -> int:
        return self.integer(self.rank_column)

    def has(self, column: str) -> bool:
        return column in self.table.columns

    def text(self, column: str) -> str:
        """A cell as it is spelt, or "" if there is no such column."""
        return self.table.rows[self.position].get(column, "")

    def number(self, column: str) -> float:
        """A cell as a number. NaN and infinity pass, since a faulty sum may well be either."""
        if re.fullmatch(r"[+-]?(nan|inf)", self.text(column), re.IGNORECASE | re.ASCII):
            return float(self.text(column))
        return self.table.number(self.position, column)

    def integer(self, column: str) -> int:
        value = self.table.number(self.position, column)
        if not value.is_integer():
            raise self._unreadable(column, "a whole number")
        return int(value)

    def bus_id(self) -> str:
        """The GPU's PCI address as NCCL prints it: `0000:3B:00.0` and `00000000:3b:00.0` are `3b000`."""
        column = "pci_bus_id" if self.rank_column == "global_rank" else "physical_pci_bus_id"
        match = _BUS_ID.fullmatch(self.text(column).lower())
        if not match:
            raise self._unreadable(column, "a PCI address such as 0000:3B:00.0")
        domain, bus, device, function = (int(part, 16) for part in match.groups("0"))
        return f"{domain << 20 | bus << 12 | device << 4 | function:x}"

    def _unreadable(self, column: str, wanted: str) -> InputError:
        return InputError(
            f'{self.table.where(self.position)}: {column} is "{excerpt(self.text(column))}". Write {wanted}.'
        )


@dataclass(frozen=True)
class ExperimentRun:
    """One launch: its rows in rank order, the size of its world, and its NCCL logs."""

    name: str
    rows: list[Row]
    size: int
    scan: Scan

    @property
    def folder(self) -> str:
        return f"raw/{self.name}"

    @cached_property
    def by_rank(self) -> dict[int, Row]:
        """The first row of each rank that lies within the world."""
        ranks: dict[int, Row] = {}
        for row in self.rows:
            if 0 <= row.rank < self.size:
                ranks.setdefault(row.rank, row)
        return ranks

    def host(self, row: Row) -> str:
        """A name for the rank's host. The CSVs have none, but the local rank, logs or bus ids show it."""
        if row.text("local_rank"):
            return str(row.rank - row.integer("local_rank"))
        if self.assumed_ranks_per_host:
            return str(row.rank - row.rank % self.assumed_ranks_per_host)
        return self._logged_hosts.get(row.rank) or next(iter(self._logged_hosts.values()), "")

    @cached_property
    def assumed_ranks_per_host(self) -> int | None:
        """A guess, where nothing names the hosts and each run of so many ranks repeats the same bus ids."""
        if len(self._logged_hosts) == self.size or any(row.text("local_rank") for row in self.rows):
            return None
        n_ids = len({row.bus_id() for row in self.by_rank.values()})
        if not 1 < n_ids < len(self.by_rank) or self.size % n_ids:
            return None
        host_and_bus_ids = {(rank // n_ids, row.bus_id()) for rank, row in self.by_rank.items()}
        return n_ids if len(host_and_bus_ids) == len(self.by_rank) else None

    @cached_property
    def _logged_hosts(self) -> dict[int | None, str]:
        return {m.rank: m.host for m in reversed(self.scan.members) if m.size == self.size and not m.split}


@dataclass(frozen=True)
class Experiment:
    """`probe` is None if the duplicate-GPU probe left no file."""

    native: ExperimentRun
    default: ExperimentRun
    remap: ExperimentRun
    probe: Scan | None

    @property
    def runs(self) -> tuple[ExperimentRun, ExperimentRun, ExperimentRun]:
        return self.native, self.default, self.remap


def read_experiment(folder: str | os.PathLike[str]) -> Experiment:
    """Read a run folder. Raises `InputError` if one of its three runs has no rank rows."""
    root = Path(folder)
    if not os.path.isdir(root):
        raise InputError(f"{root} is not a folder. Name the folder that holds raw/native.")
    native = _read_run(root, "native", _NATIVE_COLUMNS)
    return Experiment(
        native,
        _read_run(root, "pytorch_default", _PYTORCH_COLUMNS, native.size),
        _read_run(root, "pytorch_remap", _PYTORCH_COLUMNS, native.size),
        scan_logs([root / PROBE]) if os.path.exists(root / PROBE) else None,
    )


def _read_run(
    root: Path, name: str, columns: tuple[str, ...], native_size: int | None = None
) -> ExperimentRun:
    folder = root / "raw" / name
    rows = []
    for path in sorted(folder.glob("rank*.csv")):
        # A rank that died leaves an empty file. That is a finding of the audit, not bad input.
        if not os.path.isfile(path) or os.path.getsize(path):
            table = read_csv(path, columns)
            rows += [Row(f"raw/{name}/{path.name}", table, i, columns[0]) for i in range(len(table.rows))]
    if not rows:
        raise InputError(
            f"{folder} has no rank rows. A run folder holds rank*.csv files under raw/native, "
            "raw/pytorch_default and raw/pytorch_remap. To read NCCL logs, name the files."
        )
    rows.sort(key=lambda row: row.rank)
    size = _world_size(rows, native_size)
    if not 1 <= size <= MAX_RANKS:
        raise InputError(f"{folder}: the world size is {excerpt(size)}. A run has 1 to {MAX_RANKS:,} ranks.")
    return ExperimentRun(name, rows, size, scan_logs(sorted(folder.glob("*.log"))))


def _world_size(rows: list[Row], native_size: int | None) -> int:
    """What most rows give as `world_size`. Without that column, `comm_count` if `world_sum` bears it out.

    The highest rank is the last resort, since it would hide that the last rank never reported.
    """

    def commonest(claims: list[int]) -> int:
        counts = Counter(claims)
        return max(counts, key=lambda claim: (counts[claim], claim == len(rows)))

    if given := [row.integer("world_size") for row in rows if row.has("world_size")]:
        return commonest(given)
    counted = native_size or commonest([row.integer("comm_count") for row in rows])
    sums = [row.number("world_sum") for row in rows if row.text("world_sum")]
    summed = [math.isqrt(2 * int(total)) for total in sums if 1 <= total < math.inf]  # 1 + 2 + ... + n.
    return counted if summed and commonest(summed) == counted else rows[-1].rank + 1
