"""The audit's checks. Each compares what the ranks reported with what `Communicator` predicts."""

from __future__ import annotations

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from costmodel.comms.audit.experiment import PROBE, Experiment, ExperimentRun, Row, read_experiment
from costmodel.inputs.text import excerpt
from costmodel.outputs.wording import missing_ranks
from schedules.communicator import Communicator, parse_mapping
from schedules.errors import InputError

_EXACT_IN_FP32 = 1 << 24
_VISIBLE_DEVICES_CHECK = "GPUs follow CUDA_VISIBLE_DEVICES"


class Failure(NamedTuple):
    """Where a check failed. `rank` is None if the fault is no single rank's."""

    file: str
    rank: int | None
    problem: str

    def __str__(self) -> str:
        where = self.file if self.rank is None else f"{self.file}, rank {self.rank}"
        return f"{where}: {self.problem}"


@dataclass(frozen=True)
class Audit:
    """An experiment, each check's failures by the check's name, and remarks that fail nothing.

    `skipped` names the checks for which the run gives no column.
    """

    experiment: Experiment
    checks: dict[str, list[Failure]]
    notes: list[str]
    skipped: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not any(self.checks.values())


def audit_run(folder: str | os.PathLike[str]) -> Audit:
    """Run every check on a run folder. Raises `InputError` only if the files cannot be read."""
    experiment = read_experiment(folder)
    checks = {name: list(check(experiment)) for name, check in _CHECKS.items()}
    notes = [note for run in experiment.runs for note in _notes(run)]
    rows = [*experiment.default.rows, *experiment.remap.rows]
    if checks[_VISIBLE_DEVICES_CHECK] or any(row.has("cuda_visible_devices") for row in rows):
        return Audit(experiment, checks, notes)
    notes.append(
        "The PyTorch runs have no column cuda_visible_devices, so the GPUs are not checked against it."
    )
    return Audit(experiment, checks, notes, [_VISIBLE_DEVICES_CHECK])


def pytorch_groups(size: int) -> dict[str, list[Communicator]]:
    """The groups that the PyTorch runs make: even and odd ranks, and neighbouring pairs."""
    world = Communicator.world(size)
    return {
        "parity": list(world.split([rank % 2 for rank in range(size)]).values()),
        "pair": list(world.split([rank // 2 for rank in range(size)]).values()),
    }


def _expected_sum(group: Communicator) -> int:
    """An all-reduce's result when world rank r gives r + 1."""
    return sum(group.members) + group.size


def _expect(row: Row, **expected: int) -> Iterator[Failure]:
    """Check those of the columns that the row has."""
    for column, value in expected.items():
        if not row.has(column):
            continue
        tolerance = 1e-5 if value > _EXACT_IN_FP32 else 0
        if not row.text(column) or not math.isclose(row.number(column), value, rel_tol=tolerance):
            reported = excerpt(row.text(column)) or "empty"
            yield Failure(row.file, row.rank, f"{column} is {reported}, expected {value}")


def _every_rank(experiment: Experiment) -> Iterator[Failure]:
    for run in experiment.runs:
        for row in run.rows:
            yield from _expect(row, world_size=run.size)
            if row.rank not in run.by_rank:
                yield Failure(row.file, row.rank, f"the rank is outside a world of {run.size}")
            elif run.by_rank[row.rank] is not row:
                yield Failure(row.file, row.rank, f"the rank also has a row in {run.by_rank[row.rank].file}")
        if missing := missing_ranks(run.by_rank, run.size):
            yield Failure(run.folder, None, f"no row for rank {missing} of {run.size}")


def _correct_flags(experiment: Experiment) -> Iterator[Failure]:
    for run in experiment.runs:
        for row in run.rows:
            if row.text("correct").lower() not in ("true", "1", "yes"):
                reported = excerpt(row.text("correct")) or "empty"
                yield Failure(row.file, row.rank, f"correct is {reported}, expected true")


def _one_unique_id(experiment: Experiment) -> Iterator[Failure]:
    rows = experiment.native.rows
    usual = Counter(row.text("unique_id_hash").lower() for row in rows).most_common(1)[0][0]
    for row in rows:
        reported = row.text("unique_id_hash")
        if not reported:
            yield Failure(row.file, row.rank, "unique_id_hash is empty")
        elif usual and reported.lower() != usual:
            yield Failure(
                row.file, row.rank, f"unique_id_hash is {excerpt(reported)}, and others have {excerpt(usual)}"
            )


def _parent(experiment: Experiment) -> Iterator[Failure]:
    run = experiment.native
    world = Communicator.world(run.size)
    for rank, row in run.by_rank.items():
        yield from _expect(
            row, comm_count=world.size, comm_rank=world.rank_of(rank), comm_device=row.integer("cuda_device")
        )


def _distinct_gpus(experiment: Experiment) -> Iterator[Failure]:
    for run in experiment.runs:
        holders: dict[tuple[str, str], int] = {}
        for rank, row in run.by_rank.items():
            holder = holders.setdefault((run.host(row), row.bus_id()), rank)
            if holder != rank:
                yield Failure(
                    row.file,
                    rank,
                    f"rank {holder} and rank {rank} are both on the GPU at bus id {row.bus_id()}",
                )


def _splits(experiment: Experiment) -> Iterator[Failure]:
    run = experiment.native
    if missing := missing_ranks(run.by_rank, run.size):
        yield Failure(
            run.folder, None, f"the split cannot be predicted without the colour and key of rank {missing}"
        )
        return
    rows = list(run.by_rank.values())
    # NCCL_SPLIT_NOCOLOR is -1.
    colors = [
        row.integer("color") if row.text("color") and row.integer("color") >= 0 else None for row in rows
    ]
    keys = [None if color is None else row.integer("key") for row, color in zip(rows, colors, strict=True)]
    for group in Communicator.world(run.size).split(colors, keys).values():
        total = _expected_sum(group)
        for split_rank, member in enumerate(group.members):
            row = rows[member]
            yield from _expect(
                row,
                split_count=group.size,
                split_rank=split_rank,
                split_device=row.integer("cuda_device"),
                split_sum=total,
            )
    for row, color in zip(rows, colors, strict=True):
        if color is None and row.text("split_count") and row.integer("split_count") > 0:
            yield Failure(
                row.file, row.rank, f"split_count is {row.integer('split_count')}, but the rank has no colour"
            )


def _world_sums(experiment: Experiment) -> Iterator[Failure]:
    for run in experiment.runs:
        total = _expected_sum(Communicator.world(run.size))
        for row in run.by_rank.values():
            yield from _expect(row, world_sum=total)


def _groups(experiment: Experiment) -> Iterator[Failure]:
    for run in (experiment.default, experiment.remap):
        for kind, groups in pytorch_groups(run.size).items():
            for group in groups:
                yield from _group(run, kind, group)


def _group(run: ExperimentRun, kind: str, group: Communicator) -> Iterator[Failure]:
    members, total = "-".join(map(str, group.members)), _expected_sum(group)
    for group_rank, member in enumerate(group.members):
        if row := run.by_rank.get(member):
            reported = row.text(f"{kind}_members")
            if row.has(f"{kind}_members") and "-".join(re.findall(r"\d+", reported)) != members:
                yield Failure(
                    row.file,
                    member,
                    f"{kind}_members is {excerpt(reported) or 'empty'}, expected {excerpt(members)}",
                )
            yield from _expect(
                row,
                **{f"{kind}_group_rank": group_rank, f"{kind}_group_size": group.size, f"{kind}_sum": total},
            )


@lru_cache(maxsize=64)
def _visible(text: str) -> tuple[int, ...] | None:
    """The devices of a `CUDA_VISIBLE_DEVICES` value, or None if it lists no numbers."""
    try:
        return parse_mapping(text)
    except InputError:
        return None


def _visible_devices(experiment: Experiment) -> Iterator[Failure]:
    """A device number must lead to the same bus id in both runs, and a bus id to the same uuid."""
    by_number: dict[tuple[str, int], Row] = {}
    by_bus_id: dict[tuple[str, str], Row] = {}
    for run in (experiment.default, experiment.remap):
        on_host: Counter[str] = Counter()
        for rank, row in run.by_rank.items():
            host = run.host(row)
            ordinal = _local_rank(row, run, on_host[host])
            on_host[host] += 1
            if ordinal is not None:
                yield from _expect(row, visible_device_ordinal=ordinal)
                if row.has("cuda_visible_devices"):
                    yield from _selected_gpu(row, host, ordinal, run.size, by_number)
            if row.has("physical_uuid"):
                other = by_bus_id.setdefault((host, row.bus_id()), row)
                uuid, known = row.text("physical_uuid"), other.text("physical_uuid")
                if uuid.lower() != known.lower():
                    problem = f"physical_uuid is {excerpt(uuid)}, but that bus id has {excerpt(known)}"
                    yield Failure(row.file, rank, f"{problem} in {other.file}")


def _local_rank(row: Row, run: ExperimentRun, n_earlier_on_host: int) -> int | None:
    """As the row gives it, or else by counting, which needs every rank to have reported."""
    for column in ("local_rank", "visible_device_ordinal"):
        if row.has(column):
            return row.integer(column)
    return n_earlier_on_host if len(run.by_rank) == run.size else None


def _selected_gpu(
    row: Row, host: str, ordinal: int, size: int, first: dict[tuple[str, int], Row]
) -> Iterator[Failure]:
    listed, column = row.text("cuda_visible_devices"), "physical_pci_bus_id"
    if "GPU-" in listed or "MIG-" in listed:
        return
    devices = range(size) if listed.lower() in ("", "unset", "<unset>", "none", "all") else _visible(listed)
    if not devices or not 0 <= ordinal < len(devices):
        yield Failure(
            row.file,
            row.rank,
            f'cuda_visible_devices "{excerpt(listed)}" has no device for local rank {ordinal}',
        )
    elif (other := first.setdefault((host, devices[ordinal]), row)).bus_id() != row.bus_id():
        yield Failure(
            row.file,
            row.rank,
            f"{column} is {excerpt(row.text(column))}, but cuda_visible_devices selects device "
            f"{devices[ordinal]}, which is {excerpt(other.text(column))} in {other.file}",
        )


def _remap_changed(experiment: Experiment) -> Iterator[Failure]:
    default, remap = experiment.default, experiment.remap
    if default.size != remap.size:
        yield Failure(
            remap.folder, None, f"the world has {remap.size} ranks, and {default.size} in {default.folder}"
        )
    elif all(
        row.bus_id() == default.by_rank[r].bus_id()
        for r, row in remap.by_rank.items()
        if r in default.by_rank
    ):
        yield Failure(remap.folder, None, f"every rank is on the same GPU as in {default.folder}")


def _duplicate_diagnostic(experiment: Experiment) -> Iterator[Failure]:
    if experiment.probe is None:
        yield Failure(PROBE, None, "the file is missing")
    elif not experiment.probe.duplicate_gpu_detected:
        yield Failure(PROBE, None, 'there is no "Duplicate GPU detected" warning')


def _notes(run: ExperimentRun) -> Iterator[str]:
    """Logs are optional and may be left from an earlier launch, so they fail no check."""
    logged: dict[int | None, set[str | None]] = {}
    for member in run.scan.members:
        if member.size == run.size and member.bus_id and not member.split:
            logged.setdefault(member.rank, set()).add(member.bus_id)
    if per_host := run.assumed_ranks_per_host:
        yield f"{run.folder} names no hosts and repeats bus ids, so a host is taken to have {per_host} ranks."
    if not run.scan.counts["init_complete"]:
        yield f"{run.folder} has no log with an Init COMPLETE line."
    for rank, row in run.by_rank.items():
        if rank in logged and row.bus_id() not in logged[rank]:
            yield f"{row.file}: rank {rank} is at bus id {row.bus_id()}, but not in the logs beside it."


_CHECKS: dict[str, Callable[[Experiment], Iterator[Failure]]] = {
    "every rank reported once": _every_rank,
    "every correct flag is true": _correct_flags,
    "one unique id": _one_unique_id,
    "parent ranks, counts and devices": _parent,
    "a GPU for each rank": _distinct_gpus,
    "split ranks, counts, devices and sums": _splits,
    "world sums": _world_sums,
    "parity and pair groups": _groups,
    _VISIBLE_DEVICES_CHECK: _visible_devices,
    "the remap changed the physical mapping": _remap_changed,
    "the duplicate-GPU diagnostic appeared": _duplicate_diagnostic,
}
