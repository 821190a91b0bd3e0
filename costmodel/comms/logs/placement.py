"""Putting a logged job's ranks on the ranks of a machine."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import count

from costmodel.comms.logs.matching import host_order
from costmodel.comms.logs.records import LoggedCommunicator, Member
from schedules.errors import InputError

MAX_PLACED_RANKS = 1 << 22


def place(communicators: list[LoggedCommunicator]) -> dict[LoggedCommunicator, tuple[int, ...]]:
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
    best = {m.worker: m for m in sorted(members, key=lambda m: (m.rank is not None, m.size))}
    world = communicators[0]
    numbers: dict[Hashable, int] = {}
    if not world.complete:
        numbers = {best[member.worker].gpu: rank for rank, member in world.members.items()}
    hosts = {host: position for position, host in enumerate(world.hosts)}
    taken = set(numbers.values())
    free = (number for number in count() if number not in taken)
    for member in sorted(best.values(), key=lambda m: (hosts.get(m.host, len(hosts)), *_slot(m))):
        if member.gpu not in numbers:
            numbers[member.gpu] = next(free)
    n_ranks = max(world.size, len(numbers))
    return {
        c: _filled({rank: numbers[best[m.worker].gpu] for rank, m in c.members.items()}, c.size, n_ranks)
        for c in communicators
    }


def _slot(member: Member) -> tuple[list[str], int, int, int]:
    address = int(member.bus_id, 16) if member.bus_id else member.nvml_device or 0
    return host_order(member.host), address, member.cuda_device, member.pid


def _filled(seen: dict[int, int], size: int, n_ranks: int) -> tuple[int, ...]:
    """Assume places for unseen members: at the spacing of those seen if that fits, or else close by."""
    (rank, device), *others = seen.items()
    if len(set(seen.values())) < len(seen):  # Bus ids cut to 32 bits can coincide.
        seen, others = {rank: device}, []
    if len(seen) == size:
        return tuple(seen.values())
    steps = [(others[0][1] - device) // (others[0][0] - rank)] if others else [1, n_ranks // size]
    for step in steps:
        spaced = tuple(device + (r - rank) * step for r in range(size))
        if (
            step
            and min(spaced) >= 0
            and max(spaced) < n_ranks
            and all(spaced[r] == d for r, d in seen.items())
        ):
            return spaced
    taken = set(seen.values())
    start = max(0, min(device - rank, n_ranks - size))
    free = (number for number in count(start) if number not in taken)
    return tuple(seen[r] if r in seen else next(free) for r in range(size))
