"""Putting a logged job's ranks on the ranks of a machine."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import count

from costmodel.comms.logs.matching import host_order
from costmodel.comms.logs.records import LoggedCommunicator, Member
from schedules.errors import InputError

MAX_PLACED_RANKS = 1 << 22


def machine_ranks_of(communicators: list[LoggedCommunicator]) -> dict[LoggedCommunicator, tuple[int, ...]]:
    """The machine rank of every member of each communicator, seen or not. The largest must come first.

    GPUs are numbered host by host, in the order of their bus ids, so that a device mapping shows in the
    routes. If the log lacks members of the largest communicator, its rank r goes on machine rank r instead.
    """
    if (total := sum(c.size for c in communicators)) > MAX_PLACED_RANKS:
        raise InputError(
            f"The log's communicators have {total:,} members in all, and at most {MAX_PLACED_RANKS:,} "
            "can be priced. Give the logs of one run of one job."
        )
    # A member known only by its calls has no bus id, but its worker may have shown one elsewhere.
    members = [member for c in communicators for member in c.members.values()]
    best_known = {m.worker: m for m in sorted(members, key=lambda m: (m.rank is not None, m.size))}
    world = communicators[0]
    machine_ranks: dict[Hashable, int] = {}
    if not world.complete:
        machine_ranks = {best_known[member.worker].gpu: rank for rank, member in world.members.items()}
    hosts = {host: position for position, host in enumerate(world.hosts)}
    taken = set(machine_ranks.values())
    free = (number for number in count() if number not in taken)
    for member in sorted(
        best_known.values(), key=lambda m: (hosts.get(m.host, len(hosts)), *_device_order(m))
    ):
        if member.gpu not in machine_ranks:
            machine_ranks[member.gpu] = next(free)
    n_ranks = max(world.size, len(machine_ranks))
    return {
        c: _with_unseen_members(
            {rank: machine_ranks[best_known[m.worker].gpu] for rank, m in c.members.items()}, c.size, n_ranks
        )
        for c in communicators
    }


def _device_order(member: Member) -> tuple[list[str], int, int, int]:
    address = int(member.bus_id, 16) if member.bus_id else member.nvml_device or 0
    return host_order(member.host), address, member.cuda_device, member.pid


def _with_unseen_members(seen: dict[int, int], size: int, n_ranks: int) -> tuple[int, ...]:
    """Each rank's device. Unseen members go at the spacing of those `seen` if that fits, or else close by."""
    (rank, device), *others = seen.items()
    if len(set(seen.values())) < len(seen):  # Bus ids cut to 32 bits can coincide.
        seen, others = {rank: device}, []
    if len(seen) == size:
        return tuple(seen.values())
    if others:
        other_rank, other_device = others[0]
        strides = [(other_device - device) // (other_rank - rank)]
    else:
        strides = [1, n_ranks // size]
    for stride in filter(None, strides):
        spaced = tuple(device + (r - rank) * stride for r in range(size))
        is_in_machine = min(spaced) >= 0 and max(spaced) < n_ranks
        if is_in_machine and all(spaced[r] == d for r, d in seen.items()):
            return spaced
    taken = set(seen.values())
    start = max(0, min(device - rank, n_ranks - size))
    free = (number for number in count(start) if number not in taken)
    return tuple(seen[r] if r in seen else next(free) for r in range(size))
