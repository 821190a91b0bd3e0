"""From each rank's logged calls to the operations of its communicator."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from costmodel.comms.logs.records import ROOTED, TRANSFERS, LoggedCommunicator, Member
from costmodel.inputs.dtypes import DTYPES, dtype_itemsize

_COUNTED_PER_RANK = frozenset({"all_gather", "reduce_scatter", "all_to_all", "gather", "scatter"})
_ITEMSIZES = {dtype: dtype_itemsize(dtype) for dtype in DTYPES}

_Peers = dict[int, int]  # How often a member sent to, or received from, each rank.
_Transfers = dict[int, dict[tuple[int, str], _Peers]]  # By the member's rank, then by elements and type.


class Operation(NamedTuple):
    """A collective of `size` bytes, as nccl-tests counts them. A `send_recv` goes `distance` ranks up."""

    collective: str
    size: int
    dtype: str
    root: int = 0
    distance: int = 0


def operations(communicator: LoggedCommunicator) -> dict[Operation, int]:
    """How often the communicator ran each operation.

    Every member logs a collective, so the count is that of the member who logged it most. Before NCCL 2.28
    a scatter, a gather and an all-to-all show as sends and receives. Other sends and receives differ between
    members, and those of the member who moved the most bytes are taken.
    """
    n = communicator.size
    found: Counter[Operation] = Counter()
    sends: _Transfers = {}
    receives: _Transfers = {}
    previous, has_transfers = None, False
    for rank, member in communicator.members.items():
        if not member.calls:
            continue
        if member.calls is not previous:
            found |= _collectives(member)
            previous, has_transfers = member.calls, any(call.collective in TRANSFERS for call in member.calls)
        sends[rank], receives[rank] = (
            _transfers(member, way) if has_transfers else {} for way in ("send", "recv")
        )
    if not sends:
        return {}
    fans = [("scatter", sends, receives), ("gather", receives, sends)]
    for collective, at_root, at_others, rounds in [(*fan, _fans(*fan[1:], n)) for fan in fans]:
        for (root, (elements, dtype)), times in rounds.items():
            found[Operation(collective, elements * _ITEMSIZES[dtype] * n, dtype, root)] += times
            for rank in range(n):
                _take(at_root[root][elements, dtype], rank, times)
                _take(at_others.get(rank, {}).get((elements, dtype), {}), root, times)
    sides = [(rank, way, side[rank]) for rank in sends for way, side in ((1, sends), (-1, receives))]
    rank, way, busiest = max(sides, key=lambda side: _bytes_moved(side[2], side[0]))
    return dict(sorted((found + _exchanges(busiest, rank, way, n)).items()))


def _collectives(member: Member) -> Counter[Operation]:
    found: Counter[Operation] = Counter()
    for (collective, elements, dtype, root), times in member.calls.items():
        if collective not in TRANSFERS:
            size = elements * _ITEMSIZES[dtype] * (member.size if collective in _COUNTED_PER_RANK else 1)
            found[Operation(collective, size, dtype, root if collective in ROOTED else 0)] += times
    return found


def _transfers(member: Member, direction: str) -> dict[tuple[int, str], _Peers]:
    peers: dict[tuple[int, str], _Peers] = defaultdict(dict)
    for (collective, elements, dtype, peer), times in member.calls.items():
        if collective == direction:
            peers[elements, dtype][peer] = times
    return dict(peers)


def _rounds(peers: _Peers, rank: int, n: int) -> int:
    """How often a member reached all the others."""
    # With up to three ranks, a pipeline's neighbours are everyone: only a send to itself tells.
    if n < 2 or len(peers) - (rank in peers) < n - 1 or (n <= 3 and rank not in peers):
        return 0
    return min(times for peer, times in peers.items() if peer != rank)


def _usual(peers: _Peers, rank: int, n: int) -> int:
    """How often a member dealt with a typical other, leaving aside the one that it dealt with most."""
    if n <= 3:
        return _rounds(peers, rank, n)
    counts = sorted((times for peer, times in peers.items() if peer != rank), reverse=True)
    return counts[(n + 1) // 2] if (n + 1) // 2 < len(counts) else 0


def _fans(at_root: _Transfers, at_others: _Transfers, n: int) -> dict[tuple[int, tuple[int, str]], int]:
    """How often a root reached all the others while these dealt with it alone, by root and message.

    In an uneven all-to-all, sizes also coincide by chance. So the root must stand out to most of the others.
    """
    usual = {
        (rank, message): times
        for rank, messages in at_others.items()
        for message, peers in messages.items()
        if (times := _usual(peers, rank, n))
    }
    fans = {}
    for root, messages in at_root.items():
        for message, peers in messages.items():
            if rounds := _rounds(peers, root, n):
                alone = sorted(
                    own.get(message, {}).get(root, 0) - usual.get((rank, message), 0)
                    for rank, own in at_others.items()
                    if rank != root
                )
                # In the log of the root alone, only its other direction tells a fan from an all-to-all.
                times = (
                    min(rounds, alone[len(alone) // 8]) if alone else rounds - usual.get((root, message), 0)
                )
                if times > 0:
                    fans[root, message] = times
    return fans


def _take(peers: _Peers, peer: int, times: int) -> None:
    if (left := peers.pop(peer, 0) - times) > 0:
        peers[peer] = left


def _bytes_moved(messages: dict[tuple[int, str], _Peers], rank: int) -> int:
    return sum(
        elements * _ITEMSIZES[dtype] * (sum(peers.values()) - peers.get(rank, 0))
        for (elements, dtype), peers in messages.items()
    )


def _exchanges(messages: dict[tuple[int, str], _Peers], rank: int, way: int, n: int) -> Counter[Operation]:
    """A member's sends, for a `way` of 1, or its receives, as all-to-alls and shifts."""
    found: Counter[Operation] = Counter()
    for (elements, dtype), peers in messages.items():
        size, rounds = elements * _ITEMSIZES[dtype], _rounds(peers, rank, n)
        found[Operation("all_to_all", size * n, dtype)] += rounds
        for peer, times in peers.items():
            if peer != rank:
                found[Operation("send_recv", size, dtype, distance=way * (peer - rank) % n)] += times - rounds
    return found
