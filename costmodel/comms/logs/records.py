"""What a log tells about ranks and communicators."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

Gpu = tuple[str, str]
Evidence = Literal["commId", "split", "order", "connections", "guess", "calls"]

ROOTED = frozenset({"broadcast", "reduce", "gather", "scatter"})
TRANSFERS = frozenset({"send", "recv"})


class CallKind(NamedTuple):
    """All of a call but its count. `reduction` is None, and `root` is 0, where the call has none."""

    collective: str
    dtype: str
    reduction: str | None
    root: int

    @property
    def is_rooted(self) -> bool:
        return self.collective in ROOTED


class LoggedCall(NamedTuple):
    """A call as NCCL logs it. `root` is the peer of a send or a receive."""

    collective: str
    elements: int
    dtype: str
    root: int


class LoggedSplit(NamedTuple):
    """How a rank left its parent. `parent` is None if the parent's init is not in the log."""

    parent: Member | None
    number: int | None
    color: int
    key: int


class RingOrder(NamedTuple):
    """A ring order and the channels that use it. NCCL prints only the start of a long one."""

    order: tuple[int, ...]
    channels: tuple[int, ...]
    cut: bool


class Peer(NamedTuple):
    """A rank that another connected to, and whether the transport shows that they share a host."""

    rank: int
    bus_id: str
    local: bool


class Duplicate(NamedTuple):
    """Two ranks, the lower first, that NCCL found on one GPU."""

    ranks: tuple[int, int]
    bus_id: str
    host: str | None


@dataclass(eq=False, slots=True)
class Member:
    """One process's handle on a communicator. `rank` is None if only its calls were logged."""

    host: str
    pid: int
    cuda_device: int
    size: int
    rank: int | None = None
    nvml_device: int | None = None
    bus_id: str | None = None
    comm_id: str | None = None
    split: LoggedSplit | None = None
    grown: bool = False  # Whether `ncclCommGrow` made it. A rank that joins has no `grown_from`.
    grown_from: Member | None = None
    lines: tuple[int, int] = (0, 0)  # The first and last message of its init, counted over all files.
    rings: dict[int, tuple[int, ...]] | None = None  # By channel, on the rank that printed them.
    next_ranks: tuple[int, ...] = ()  # The rank after it in the ring of each channel.
    peers: tuple[Peer, ...] = ()
    n_nodes: int | None = None
    n_channels: int | None = None
    init_s: float | None = None
    ended: str | None = None
    calls: Mapping[LoggedCall, int] = field(default_factory=dict)  # Members that agree may share one.

    @property
    def worker(self) -> tuple[str, int, int]:
        """The process and its device: the same in all the communicators of one world rank."""
        return self.host, self.pid, self.cuda_device

    @property
    def gpu(self) -> Gpu:
        """The host, and the best name that the log has for the device on it."""
        if self.bus_id is not None:
            return self.host, self.bus_id
        if self.nvml_device is not None:
            return self.host, f"nvml{self.nvml_device}"
        return self.host, f"pid{self.pid}/{self.cuda_device}"


@dataclass(eq=False)
class LoggedCommunicator:
    """The members that were seen of one communicator, by rank, and what showed that they belong together."""

    members: dict[int, Member]
    matched_by: Evidence
    name: str = ""
    parent: LoggedCommunicator | None = None

    @property
    def first(self) -> Member:
        """Any one member, for what all of them share."""
        return next(iter(self.members.values()))

    @property
    def size(self) -> int:
        return self.first.size

    @property
    def complete(self) -> bool:
        return len(self.members) == self.size

    @property
    def hosts(self) -> list[str]:
        """In the order of their lowest ranks."""
        return list(dict.fromkeys(member.host for member in self.members.values()))

    @cached_property
    def rings(self) -> tuple[RingOrder, ...]:
        """As rank 0 printed them. Where that is cut or missing, as each rank's neighbours give them."""
        printed = next((member.rings for member in self.members.values() if member.rings), {})
        orders = {channel: order[: self.size] for channel, order in printed.items()}
        n_channels = len(self.first.next_ranks) if self.complete else 0
        for channel in range(n_channels):
            start = orders.get(channel, ())
            if (
                len(start) < self.size
                and (order := self._ring_from_neighbours(channel))
                and order[: len(start)] == start
            ):
                orders[channel] = order
        channels: dict[tuple[int, ...], list[int]] = {}
        for channel, order in sorted(orders.items()):
            channels.setdefault(order, []).append(channel)
        return tuple(
            RingOrder(order, tuple(same), len(order) < self.size) for order, same in channels.items()
        )

    def _ring_from_neighbours(self, channel: int) -> tuple[int, ...]:
        """The ring that leads from rank 0 through every member and back, or none."""
        following = {r: m.next_ranks[channel] for r, m in self.members.items() if channel < len(m.next_ranks)}
        order, rank = [], 0
        while rank in following:
            order.append(rank)
            rank = following.pop(rank)
        return tuple(order) if rank == 0 and len(order) == self.size else ()


@dataclass
class Scan:
    """All that is kept from one pass over some logs."""

    members: list[Member] = field(default_factory=list)
    library: str = "NCCL"
    versions: set[str] = field(default_factory=set)
    duplicates: list[Duplicate] = field(default_factory=list)
    unnamed_duplicate: bool = False
    unfinished: list[Member] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)  # Lines, by kind.
    inits_by_size: Counter[int] = field(default_factory=Counter)
    tuning: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # Collective, algorithm, protocol.
    size_bits: int | None = None  # The significant bits kept of each call's size, if sizes were rounded.

    @property
    def duplicate_gpu_detected(self) -> bool:
        return bool(self.duplicates) or self.unnamed_duplicate
