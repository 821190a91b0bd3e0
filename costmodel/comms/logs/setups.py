"""What a thread prints on its way to `Init COMPLETE`, in lines that name no communicator."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from costmodel.comms.logs import formats
from costmodel.comms.logs.formats import Thread
from costmodel.comms.logs.records import Member, Peer

_MAX_SETUPS = 1 << 16
_MAX_CHANNELS = 128
_MAX_PEERS = 16


class ChannelLine(NamedTuple):
    """One of three things: a ring's whole order, a rank with the next in a ring, or a connection's ends."""

    channel: int
    order: tuple[int, ...] = ()
    neighbours: tuple[int, int] | None = None
    ends: dict[Peer, None] | None = None  # As an ordered set.


@dataclass(slots=True)
class Setup:
    first_line: int
    rings: dict[int, tuple[int, ...]] = field(default_factory=dict)
    neighbours: dict[int, tuple[int, int]] = field(default_factory=dict)  # By channel: a rank, and its next.
    ends: dict[Peer, None] = field(default_factory=dict)
    n_nodes: int | None = None
    n_channels: int | None = None


class Setups:
    """The setup that each thread is in."""

    def __init__(self, counts: Counter[str]) -> None:
        self._counts = counts
        self._open: dict[Thread, Setup] = {}

    def of(self, thread: Thread, line: int) -> Setup:
        if thread not in self._open:
            if len(self._open) >= _MAX_SETUPS:  # Threads that connect late never complete an init.
                self._open = dict(list(self._open.items())[_MAX_SETUPS // 2 :])
            self._open[thread] = Setup(line)
        return self._open[thread]

    def add(self, thread: Thread, line: int, channel_lines: list[ChannelLine]) -> None:
        setup = self.of(thread, line)
        for channel, order, neighbours, ends in channel_lines:
            if neighbours:
                setup.neighbours[channel] = neighbours
            elif order:
                self._counts["ring"] += 1
                if channel == 0:
                    setup.rings.clear()
                setup.rings[channel] = order
            elif ends and len(setup.ends) < _MAX_PEERS:
                setup.ends |= ends

    def close(self, thread: Thread, line: int, member: Member) -> None:
        """Give a thread's setup to the member whose init it has completed."""
        setup = self._open.pop(thread, None) or Setup(line)
        member.lines = setup.first_line, line
        member.n_nodes, member.n_channels = setup.n_nodes, setup.n_channels
        if member.bus_id and not member.comm_id and not member.split:
            member.peers = tuple(peer for peer in setup.ends if peer.rank != member.rank)
        member.rings = setup.rings or None
        following: list[int] = []
        while (pair := setup.neighbours.get(len(following))) and pair[0] == member.rank:
            following.append(pair[1])
        member.next_ranks = tuple(following)


def read_channel(text: str) -> ChannelLine | None:
    """What a message that begins `Channel 00 :` or `Ring 00 :` says, or None for any other."""
    if not text.startswith(("Channel ", "Ring ")):
        return None
    if len(text) >= 256:  # A long ring would fill the cache.
        return _read_channel.__wrapped__(text)
    return _read_channel(text)


@lru_cache(maxsize=1 << 15)
def _read_channel(text: str) -> ChannelLine | None:
    name, _, rest = text.partition(" :")
    if not (match := formats.CHANNEL.fullmatch(name)) or (channel := int(match[1])) >= _MAX_CHANNELS:
        return None
    if match := formats.NEIGHBOURS.match(rest):
        return ChannelLine(channel, neighbours=(int(match[1]), int(match[2])))
    if match := formats.CONNECTION.match(rest):
        local = "via NET" not in match[5] and "via COLLNET" not in match[5]
        return ChannelLine(
            channel, ends={Peer(int(match[k]), match[k + 1].lower(), local): None for k in (1, 3)}
        )
    if match := formats.RING.match(rest):
        ranks = tuple(map(int, match[1].split()))
        # The dots may have cut the last number short.
        return ChannelLine(channel, order=ranks[:-1] if match[2] == "..." else ranks)
    return None
