"""A job's log as JSON and as text."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from costmodel.comms.logs.calls import Operation, operations
from costmodel.comms.logs.job import JobLog
from costmodel.comms.logs.mismatches import Mismatch
from costmodel.comms.logs.records import ROOTED, LoggedCommunicator, Member
from costmodel.comms.logs.workload import Price
from costmodel.inputs.units import format_size, format_time
from costmodel.outputs.escape import terminal_text
from costmodel.outputs.readable import aligned
from costmodel.outputs.wording import counted, shortened


def log_json(log: JobLog, price: Price | None = None) -> dict[str, Any]:
    """Everything that was read, as plain data. What the log does not tell is None."""
    scan = log.scan
    ranked = [member for member in scan.members if member.rank is not None]
    data = {
        "nccl_versions": _versions(log),
        "hosts": len({member.host for member in scan.members}),
        "distinct_gpus": len({member.gpu for member in ranked}),
        "bus_ids": sorted({member.bus_id for member in ranked if member.bus_id}),
        "comm_ids": len({member.comm_id for member in ranked if member.comm_id}),
        "init_complete_lines": scan.counts["init_complete"],
        "init_complete_parsed": scan.counts["init_parsed"],
        **{
            f"{kind}_lines": scan.counts[kind] for kind in ("ring", "trees", "init_timings", "coll", "tuning")
        },
        "mismatches": [_mismatch(mismatch) for mismatch in log.mismatches],
        "by_size": _by_size(log),
        "communicators": [_communicator(communicator) for communicator in log.communicators],
        "splits": [
            {
                "communicator": c.name,
                "parent": c.parent and c.parent.name,
                "color": c.first.split.color,
                "size": c.size,
            }
            for c in log.communicators
            if c.first.split
        ],
        "duplicate_gpu_detected": scan.duplicate_gpu_detected,
        "duplicates": [{"ranks": list(d.ranks), "bus_id": d.bus_id, "host": d.host} for d in scan.duplicates],
        "tuning": [
            {"collective": collective, "algorithm": algorithm, "protocol": protocol, "calls": calls}
            for (collective, algorithm, protocol), calls in sorted(scan.tuning.items())
        ],
        "notes": log.notes + (price.notes if price else []),
    }
    if price:
        data["price"] = {
            "machine": price.machine,
            "costs": [cost._asdict() | {"total_s": _finite(cost.total_s)} for cost in price.costs],
            "busiest_rank_s": _finite(price.busiest_rank_s),
        }
    return data


def log_text(log: JobLog, price: Price | None = None) -> str:
    """Tables for a terminal. Long lists are shortened; `log_json` has them whole."""
    hosts = {member.host for member in log.scan.members}
    title = (
        f"{log.scan.library} {', '.join(_versions(log)) or 'of unknown version'}: "
        f"{counted(len(log.communicators), 'communicator')} on {counted(len(hosts), 'host')}"
    )
    tuning = [(*choice, calls) for choice, calls in sorted(log.scan.tuning.items())]
    duplicates = [
        (f"{d.ranks[0]} and {d.ranks[1]}", d.host or "unknown", d.bus_id) for d in log.scan.duplicates
    ]
    sections = [
        [title],
        _mismatch_lines(log.mismatches),
        _table("Communicators", "name, size, seen, matched by, hosts, devices", _communicator_rows(log)),
        _table("Splits", "name, parent, color, parent ranks, keys", _split_rows(log)),
        _table("Rings", "name, channels, order", _ring_rows(log)),
        _table("Duplicate GPUs", "ranks, host, bus id", duplicates),
        _table("NCCL's choices", "collective, algorithm, protocol, calls", tuning),
        _price_lines(price) if price else _table("Calls", "name, collective, calls, bytes", _call_rows(log)),
    ]
    if notes := log.notes + (price.notes if price else []):
        sections.append(["What the log cannot tell", *(f"- {note}" for note in notes)])
    return "\n\n".join("\n".join(map(terminal_text, lines)) for lines in sections if lines) + "\n"


def _versions(log: JobLog) -> list[str]:
    return sorted(log.scan.versions, key=lambda version: [int(part) for part in version.split(".")])


def _finite(seconds: float) -> float | None:
    return seconds if math.isfinite(seconds) else None


def _mismatch(mismatch: Mismatch) -> dict[str, Any]:
    return {
        "communicator": mismatch.communicator.name,
        "op_count": mismatch.sides[0].op_count,
        "calls": [
            {
                "ranks": [member.rank for member in side.members],
                "processes": [f"{member.host}:{member.pid}" for member in side.members],
                "collective": side.kind.collective,
                "count": side.elements,
                "dtype": side.kind.dtype,
                "reduction": side.kind.reduction,
                "root": side.kind.root if side.kind.is_rooted else None,
                "op_count": side.op_count,
            }
            for side in mismatch.sides
        ],
        "text": str(mismatch),
    }


def _mismatch_lines(mismatches: list[Mismatch]) -> list[str]:
    lines = []
    for name, same in groupby(mismatches, lambda mismatch: mismatch.communicator.name):
        listed = [f"- {mismatch}" for mismatch in same]
        lines += (
            listed if len(listed) <= 4 else [*listed[:3], f"- {name} has {len(listed) - 3} more in the JSON."]
        )
    return ["Mismatches: ranks disagree on a call, which hangs a job", *lines] if lines else []


def _by_size(log: JobLog) -> dict[str, Any]:
    sized: dict[int, list[LoggedCommunicator]] = defaultdict(list)
    for communicator in log.communicators:
        if communicator.matched_by != "calls":
            sized[communicator.size].append(communicator)
    return {
        str(size): {
            "member_lines": log.scan.inits_by_size[size],
            "communicators": len(same),
            "ranks_seen": sorted({rank for communicator in same for rank in communicator.members}),
            "all_members_seen": all(communicator.complete for communicator in same),
        }
        for size, same in sized.items()
    }


def _communicator(communicator: LoggedCommunicator) -> dict[str, Any]:
    members = communicator.members.values()
    return {
        "name": communicator.name,
        "size": communicator.size,
        "complete": communicator.complete,
        "matched_by": communicator.matched_by,
        "comm_id": communicator.first.comm_id,
        "parent": communicator.parent and communicator.parent.name,
        "color": communicator.first.split and communicator.first.split.color,
        "hosts": communicator.hosts,
        "n_nodes": next((member.n_nodes for member in members if member.n_nodes), None),
        "n_channels": next((member.n_channels for member in members if member.n_channels), None),
        "members": [_member(member) for member in members],
        "rings": [
            {"order": list(r.order), "channels": list(r.channels), "cut": r.cut} for r in communicator.rings
        ],
        "calls": [_operation(operation, calls) for operation, calls in operations(communicator).items()],
    }


def _operation(operation: Operation, calls: int) -> dict[str, Any]:
    collective, size, dtype, root, distance = operation
    data = {"collective": collective, "size": size, "dtype": dtype, "calls": calls}
    if collective in ROOTED:
        data["root"] = root
    elif distance:
        data["distance"] = distance
    return data


def _member(member: Member) -> dict[str, Any]:
    data = {
        "rank": member.rank,
        "host": member.host,
        "pid": member.pid,
        "cuda_device": member.cuda_device,
        "nvml_device": member.nvml_device,
        "bus_id": member.bus_id,
        "init_s": member.init_s,
        "ended": member.ended,
    }
    if member.split:
        data |= {"parent_rank": _parent_rank(member), "key": member.split.key}
    return data


def _parent_rank(member: Member) -> int | None:
    return member.split.parent.rank if member.split and member.split.parent else None


def _communicator_rows(log: JobLog) -> Iterator[Sequence[object]]:
    for c in log.communicators:
        devices = dict.fromkeys(m.bus_id or f"cuda:{m.cuda_device}" for m in c.members.values())
        yield c.name, c.size, len(c.members), c.matched_by, shortened(c.hosts, 2), shortened(devices, 8, " ")


def _split_rows(log: JobLog) -> Iterator[Sequence[object]]:
    for c in log.communicators:
        if c.first.split:
            ranks = ("?" if (rank := _parent_rank(m)) is None else rank for m in c.members.values())
            keys = (m.split.key for m in c.members.values() if m.split)
            parent = c.parent.name if c.parent else "unknown"
            yield c.name, parent, c.first.split.color, shortened(ranks, 8, " "), shortened(keys, 8, " ")


def _ring_rows(log: JobLog) -> Iterator[Sequence[object]]:
    by_rings: dict[object, list[LoggedCommunicator]] = defaultdict(list)
    for communicator in log.communicators:
        if communicator.size > 1:
            by_rings[communicator.rings].append(communicator)
    for same in by_rings.values():
        names = shortened((communicator.name for communicator in same), 3)
        for ring in same[0].rings:
            order = shortened(ring.order, 32, " ") + (" ..." if ring.cut else "")
            yield names, shortened(ring.channels, 8, " "), order
            names = ""


def _call_rows(log: JobLog) -> Iterator[Sequence[object]]:
    for communicator in log.communicators:
        totals: dict[str, tuple[int, int]] = {}
        for operation, calls in operations(communicator).items():
            count, size = totals.get(operation.collective, (0, 0))
            totals[operation.collective] = count + calls, size + calls * operation.size
        for collective, (count, size) in totals.items():
            yield communicator.name, collective, count, format_size(size)


def _price_lines(price: Price) -> list[str]:
    def time(seconds: float) -> str:
        return format_time(seconds) if math.isfinite(seconds) else "infeasible"

    rows = [
        (
            c.communicator,
            c.ranks,
            c.collective,
            c.calls,
            format_size(c.bytes),
            f"{time(c.total_s)} {c.reason}",
        )
        for c in price.costs
    ]
    table = _table(f"Calls on {price.machine}", "name, size, collective, calls, bytes, time", rows)
    return [*table, f"Busiest rank, with no calls overlapping: {time(price.busiest_rank_s)}"]


def _table(
    title: str, header: str, rows: Iterator[Sequence[object]] | Sequence[Sequence[object]]
) -> list[str]:
    """Aligned lines, or none if there is no row. Lines never wrap, so that they can be searched."""
    cells = [header.split(", "), *rows]
    return [title, *aligned(cells).splitlines()] if len(cells) > 1 else []
