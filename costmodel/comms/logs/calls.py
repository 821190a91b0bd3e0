"""From each rank's logged calls to the operations of its communicator."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from costmodel.comms.logs.records import ROOTED, TRANSFERS, LoggedCommunicator, Member
from costmodel.inputs.dtypes import DTYPES, dtype_itemsize

_COUNTED_PER_RANK = frozenset({"all_gather", "reduce_scatter", "all_to_all", "gather", "scatter"})
_ITEMSIZES = {dtype: dtype_itemsize(dtype) for dtype in DTYPES}

_Message = tuple[int, str]  # Its elements and their type.
_Peers = dict[int, int]  # How often a member sent a message to, or received it from, each rank.
_Transfers = dict[int, dict[_Message, _Peers]]  # By the member's rank.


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
    counts: Counter[Operation] = Counter()
    sends: _Transfers = {}
    receives: _Transfers = {}
    previous_calls, has_transfers = None, False
    for rank, member in communicator.members.items():
        if not member.calls:
            continue
        if member.calls is not previous_calls:  # Members that agree share one tally.
            counts |= _collectives(member)
            previous_calls = member.calls
            has_transfers = any(call.collective in TRANSFERS for call in member.calls)
        sends[rank] = _transfers(member, "send") if has_transfers else {}
        receives[rank] = _transfers(member, "recv") if has_transfers else {}
    if not sends:
        return {}
    counts += _take_scatters_and_gathers(sends, receives, communicator.size)
    counts += _exchanges_of_busiest(sends, receives, communicator.size)
    return dict(sorted(counts.items()))


def _collectives(member: Member) -> Counter[Operation]:
    counts: Counter[Operation] = Counter()
    for (collective, elements, dtype, root), times in member.calls.items():
        if collective not in TRANSFERS:
            size = elements * _ITEMSIZES[dtype] * (member.size if collective in _COUNTED_PER_RANK else 1)
            counts[Operation(collective, size, dtype, root if collective in ROOTED else 0)] += times
    return counts


def _transfers(member: Member, direction: str) -> dict[_Message, _Peers]:
    peers: dict[_Message, _Peers] = defaultdict(dict)
    for (collective, elements, dtype, peer), times in member.calls.items():
        if collective == direction:
            peers[elements, dtype][peer] = times
    return dict(peers)


def _take_scatters_and_gathers(sends: _Transfers, receives: _Transfers, n: int) -> Counter[Operation]:
    """Count them, and remove their messages from `sends` and `receives`."""
    scatters, gathers = _rooted_rounds(sends, receives, n), _rooted_rounds(receives, sends, n)
    counts: Counter[Operation] = Counter()
    for collective, rounds, at_root, at_others in (
        ("scatter", scatters, sends, receives),
        ("gather", gathers, receives, sends),
    ):
        for (root, message), times in rounds.items():
            elements, dtype = message
            counts[Operation(collective, elements * _ITEMSIZES[dtype] * n, dtype, root)] += times
            for rank in range(n):
                _subtract(at_root[root][message], rank, times)
                _subtract(at_others.get(rank, {}).get(message, {}), root, times)
    return counts


def _rooted_rounds(at_root: _Transfers, at_others: _Transfers, n: int) -> dict[tuple[int, _Message], int]:
    """How often a root reached all the others while these dealt with it alone, by root and message.

    In an uneven all-to-all, sizes also coincide by chance. So seven eighths of the others must have dealt
    with the root that much more often than with a typical peer.
    """
    typical = {
        (rank, message): times
        for rank, messages in at_others.items()
        for message, peers in messages.items()
        if (times := _typical_count(peers, rank, n))
    }
    rounds = {}
    for root, messages in at_root.items():
        for message, peers in messages.items():
            if not (full_rounds := _full_rounds(peers, root, n)):
                continue
            surpluses = sorted(
                transfers.get(message, {}).get(root, 0) - typical.get((rank, message), 0)
                for rank, transfers in at_others.items()
                if rank != root
            )
            if surpluses:
                times = min(full_rounds, surpluses[len(surpluses) // 8])
            else:  # In the log of the root alone, only its other direction rules out an all-to-all.
                times = full_rounds - typical.get((root, message), 0)
            if times > 0:
                rounds[root, message] = times
    return rounds


def _full_rounds(peers: _Peers, rank: int, n: int) -> int:
    """How often a member reached all the others."""
    n_others = len(peers) - 1 if rank in peers else len(peers)
    if n < 2 or n_others < n - 1:
        return 0
    if (
        n <= 3 and rank not in peers
    ):  # A pipeline's neighbours are then everyone. Only a send to itself tells.
        return 0
    return min(times for peer, times in peers.items() if peer != rank)


def _typical_count(peers: _Peers, rank: int, n: int) -> int:
    """How often a member dealt with its median peer, leaving aside the one that it dealt with most."""
    if n <= 3:
        return _full_rounds(peers, rank, n)
    counts = sorted((times for peer, times in peers.items() if peer != rank), reverse=True)
    median = (n + 1) // 2
    return counts[median] if median < len(counts) else 0


def _subtract(peers: _Peers, peer: int, times: int) -> None:
    if (left := peers.pop(peer, 0) - times) > 0:
        peers[peer] = left


def _exchanges_of_busiest(sends: _Transfers, receives: _Transfers, n: int) -> Counter[Operation]:
    """The sends or the receives of the member that moved the most bytes, as all-to-alls and shifts."""
    candidates = [
        (side[rank], rank, direction) for rank in sends for side, direction in ((sends, 1), (receives, -1))
    ]
    messages, rank, direction = max(candidates, key=lambda candidate: _bytes_moved(*candidate[:2]))
    counts: Counter[Operation] = Counter()
    for (elements, dtype), peers in messages.items():
        size, all_to_alls = elements * _ITEMSIZES[dtype], _full_rounds(peers, rank, n)
        counts[Operation("all_to_all", size * n, dtype)] += all_to_alls
        for peer, times in peers.items():
            if peer != rank:
                distance = direction * (peer - rank) % n
                counts[Operation("send_recv", size, dtype, distance=distance)] += times - all_to_alls
    return counts


def _bytes_moved(messages: dict[_Message, _Peers], rank: int) -> int:
    return sum(
        elements * _ITEMSIZES[dtype] * (sum(peers.values()) - peers.get(rank, 0))
        for (elements, dtype), peers in messages.items()
    )
