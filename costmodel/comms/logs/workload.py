"""A job's calls as a study, and their price on a machine."""

from __future__ import annotations

import math
import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from costmodel.comms.logs.calls import Operation, operations
from costmodel.comms.logs.job import CALLS_ADVICE, JobLog
from costmodel.comms.logs.placement import machine_ranks_of
from costmodel.comms.logs.records import ROOTED
from costmodel.inputs.formats import FORMAT
from costmodel.inputs.yaml_files import dump_yaml
from costmodel.outputs.files import write_text
from costmodel.outputs.wording import shortened
from schedules.errors import InputError

_MAX_NAMES = 6


@dataclass
class ConcurrentSet:
    """Communicators that make the same calls on different devices, and so are taken to run at once."""

    operations: dict[Operation, int]
    names: list[str] = field(default_factory=list)
    groups: list[tuple[int, ...]] = field(default_factory=list)
    devices: set[int] = field(default_factory=set)

    @property
    def label(self) -> str:
        """`c0`, `c1+c3`, `c1..c8` for a run of names, or `c1+c3+c5 and 9 more`."""
        first, last = int(self.names[0][1:]), int(self.names[-1][1:])
        if len(self.names) > 2 and last - first + 1 == len(self.names):
            return f"{self.names[0]}..{self.names[-1]}"
        if len(self.names) > _MAX_NAMES:
            return f"{'+'.join(self.names[:3])} and {len(self.names) - 3:,} more"
        return "+".join(self.names)


class Cost(NamedTuple):
    """A `ConcurrentSet`'s calls of one collective. If one cannot run, `total_s` is infinite."""

    communicator: str
    ranks: int
    collective: str
    calls: int
    bytes: int
    total_s: float
    reason: str


class Price(NamedTuple):
    """A job's communication on a machine. `busiest_rank_s` is the largest sum of one rank's calls."""

    machine: str
    costs: list[Cost]
    busiest_rank_s: float
    notes: list[str]


def job_study(log: JobLog, machine: str | dict[str, Any] | None = None) -> dict[str, Any]:
    """A study with a row for each distinct call of the job, and the time of all such calls as `total_s`.

    Without a machine it gets one of the job's shape, with assumed links. Raises `InputError` if the log has
    no call that moves data.
    """
    concurrent_sets = _concurrent_sets(log)
    return _study(concurrent_sets, machine or _stand_in_machine(log, _ranks_needed(concurrent_sets)))


def save_study(log: JobLog, path: Path, machine: str | None = None) -> None:
    """Write `job_study` as YAML. A machine file is named relative to the study, which is how it is read."""
    if machine and os.path.isfile(machine):
        machine = os.path.relpath(os.path.realpath(machine), os.path.dirname(os.path.realpath(path)))
    write_text(path, dump_yaml(job_study(log, machine)))


def price_job(log: JobLog, machine: str) -> Price:
    """Price the job's calls on a preset or a machine file, each with the fastest built-in algorithm."""
    from costmodel.machines import load_machine
    from costmodel.sweeps.sweep import sweep

    concurrent_sets = _concurrent_sets(log)
    target = load_machine(machine)
    if (needed := _ranks_needed(concurrent_sets)) > target.n_ranks:
        raise InputError(
            f"The job needs {needed:,} ranks, and {machine} has {target.n_ranks:,}. Give a larger machine."
        )
    table = sweep(_study(concurrent_sets, machine))
    results = zip(table["total_s"], table["reason"], strict=True)
    costs: list[Cost] = []
    time_by_device: dict[int, float] = {}
    for concurrent in concurrent_sets:
        set_costs = _costs(concurrent, [next(results) for _ in concurrent.operations])
        costs += set_costs
        total = sum(cost.total_s for cost in set_costs)
        for device in concurrent.devices:
            time_by_device[device] = time_by_device.get(device, 0.0) + total
    inner, world, per_host = target.levels[0], log.communicators[0], _gpus_per_host(log)
    notes = []
    if len(world.hosts) > 1 and world.complete and per_host != inner.size:
        notes.append(
            f'The job had {per_host} GPUs a host, and the level "{inner.name}" holds {inner.size}. '
            "Ranks fill the machine in order, so their neighbours change."
        )
    if "extrapolated" in table and (beyond := shortened(table["collective"][table["extrapolated"]].unique())):
        notes.append(f"Some calls lie outside the range that {machine} was calibrated on: {beyond}.")
    if assumed := shortened(c.name for c in log.communicators if not c.complete and c.first.calls):
        notes.append(f"The locations of the members that are not in the log are assumed: {assumed}.")
    return Price(machine, costs, max(time_by_device.values()), notes)


def _gpus_per_host(log: JobLog) -> int:
    return max(Counter(member.host for member in log.communicators[0].members.values()).values())


def _stand_in_machine(log: JobLog, n_ranks: int) -> dict[str, Any]:
    """A machine of the job's shape, with assumed links, for a study that was given none."""
    per_host = _gpus_per_host(log)
    levels = [
        {"name": "gpu", "topology": "switch", "shape": per_host, "bandwidth": "300 GB/s", "latency": "1 us"},
        {
            "name": "node",
            "topology": "switch",
            "shape": -(-n_ranks // per_host),
            "bandwidth": "25 GB/s",
            "latency": "2 us",
        },
    ]
    return {"name": "assumed", "levels": [level for level in levels if level["shape"] != 1]}


def _concurrent_sets(log: JobLog) -> list[ConcurrentSet]:
    if not log.scan.counts["coll"]:
        raise InputError(f"The log records no collective call, so there is nothing to price. {CALLS_ADVICE}")
    concurrent_sets: list[ConcurrentSet] = []
    by_work: dict[tuple[object, ...], list[ConcurrentSet]] = {}
    devices_of = machine_ranks_of(log.communicators) if log.communicators else {}
    for communicator, devices in devices_of.items():
        work = {operation: calls for operation, calls in operations(communicator).items() if operation.size}
        if not work or communicator.size == 1:
            continue
        candidates = by_work.setdefault((communicator.size, *work.items()), [])
        concurrent = next(
            (concurrent for concurrent in candidates if concurrent.devices.isdisjoint(devices)), None
        )
        if concurrent is None:
            concurrent = ConcurrentSet(work)
            candidates.append(concurrent)
            concurrent_sets.append(concurrent)
        concurrent.names.append(communicator.name)
        concurrent.groups.append(devices)
        concurrent.devices.update(devices)
    if not concurrent_sets:
        raise InputError(
            "The log has no readable call that moves data between ranks, so there is nothing to price."
        )
    return concurrent_sets


def _ranks_needed(concurrent_sets: list[ConcurrentSet]) -> int:
    return 1 + max(max(concurrent.devices) for concurrent in concurrent_sets)


def _study(concurrent_sets: list[ConcurrentSet], machine: str | dict[str, Any]) -> dict[str, Any]:
    rows = []
    for concurrent in concurrent_sets:
        members = {
            d: _members(concurrent, d) for d in {operation.distance for operation in concurrent.operations}
        }
        label = concurrent.label
        for operation, calls in concurrent.operations.items():
            row = {
                "communicator": label,
                "collective": operation.collective,
                "size": operation.size,
                "dtype": operation.dtype,
                "calls": calls,
                "members": members[operation.distance],
            }
            rows.append(row | {"root": operation.root} if operation.collective in ROOTED else row)
    return {
        "format": FORMAT,
        "machine": machine,
        "sweep": {"call": rows},
        "metrics": {"total_s": "calls * time_s"},
    }


def _members(concurrent: ConcurrentSet, distance: int) -> list[list[int]]:
    """The set's groups, cut into cycles in which the next member is `distance` ranks up."""
    size = len(concurrent.groups[0])
    step = distance or 1
    n_cycles = math.gcd(step, size)
    return [
        [group[(start + i * step) % size] for i in range(size // n_cycles)]
        for group in concurrent.groups
        for start in range(n_cycles)
    ]


def _costs(concurrent: ConcurrentSet, results: list[tuple[float, str]]) -> list[Cost]:
    costs: dict[str, Cost] = {}
    empty = Cost(concurrent.label, len(concurrent.groups[0]), "", 0, 0, 0.0, "")
    for (operation, calls), (total_s, reason) in zip(concurrent.operations.items(), results, strict=True):
        cost = costs.get(operation.collective, empty)
        costs[operation.collective] = cost._replace(
            collective=operation.collective,
            calls=cost.calls + calls,
            bytes=cost.bytes + calls * operation.size,
            total_s=cost.total_s + float(total_s),
            reason=cost.reason if math.isfinite(total_s) else str(reason),
        )
    return list(costs.values())
