"""From each rank's logged calls to the operations of its communicator."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from costmodel.comms.logs.records import LoggedCommunicator, Member
from costmodel.inputs.dtypes import dtype_itemsize

ROOTED = frozenset({"broadcast", "reduce", "gather", "scatter"})

_COUNTED_PER_RANK = frozenset({"all_gather", "reduce_scatter", "all_to_all", "gather", "scatter"})


class Operation(NamedTuple):
    """A collective of `size` bytes, as nccl-tests counts them. A `send_recv` goes `distance` ranks up."""

    collective: str
    size: int
    dtype: str
    root: int = 0
    distance: int = 0


def operations(communicator: LoggedCommunicator) -> dict[Operation, int]:
    """How often the communicator ran each operation.

    Every member logs a collective, so the count is that of the member who logged it most. Sends and
    receives differ between members, and those of the member who moved the most bytes are taken.
    """
    collectives: Counter[Operation] = Counter()
    transfers = []
    for rank, member in communicator.members.items():
        collectives |= _collectives(member)
        transfers += [_transfers(member, rank, "send"), _transfers(member, rank, "recv")]
    busiest = max(
        transfers, key=lambda found: sum(_bytes_moved(o, communicator.size) * n for o, n in found.items())
    )
    return dict(sorted((collectives + busiest).items()))


def _bytes_moved(operation: Operation, n_ranks: int) -> int:
    return operation.size if operation.distance else operation.size // n_ranks * (n_ranks - 1)


def _collectives(member: Member) -> Counter[Operation]:
    found: Counter[Operation] = Counter()
    for (collective, elements, dtype, root), times in member.calls.items():
        if collective not in ("send", "recv"):
            size = elements * dtype_itemsize(dtype) * (member.size if collective in _COUNTED_PER_RANK else 1)
            found[Operation(collective, size, dtype, root if collective in ROOTED else 0)] += times
    return found


def _transfers(member: Member, rank: int, direction: str) -> Counter[Operation]:
    """A member's sends or receives. Before NCCL 2.28 an all-to-all shows as an equal one for every rank."""
    peers: dict[tuple[int, str], dict[int, int]] = defaultdict(dict)
    for (collective, elements, dtype, peer), times in member.calls.items():
        if collective == direction:
            distance = (peer - rank if direction == "send" else rank - peer) % member.size
            peers[elements * dtype_itemsize(dtype), dtype][distance] = times
    found: Counter[Operation] = Counter()
    for (size, dtype), distances in peers.items():
        others = {distance: times for distance, times in distances.items() if distance}
        # With up to three ranks, a pipeline's neighbours are everyone: only a send to itself tells.
        to_all = others and len(others) == member.size - 1 and (member.size > 3 or 0 in distances)
        rounds = min(others.values()) if to_all else 0
        found[Operation("all_to_all", size * member.size, dtype)] += rounds
        for distance, times in others.items():
            found[Operation("send_recv", size, dtype, distance=distance)] += times - rounds
    return +found
