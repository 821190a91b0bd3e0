"""A schedule as lanes and channels: all that a simulation needs and that no numeric setting changes."""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from costmodel.machines.machine import Memory
from costmodel.programs.job import Job
from schedules.arrays import Ragged
from schedules.errors import InputError, TooLarge
from schedules.network.ecmp import pools_of, real_hops
from schedules.network.streams import stream_of
from schedules.steps.schedule import HOST, Claim, Kind

MAX_STEPS = 5_000_000


class Message(NamedTuple):
    """The steps at its two ends: one of each, or one for each member of an in-network step."""

    sends: tuple[int, ...]
    receives: tuple[int, ...]


class Channel(NamedTuple):
    """Messages that drain one after another. An in-network step is a channel with one message."""

    messages: list[Message]
    links: list[int]
    in_network: bool
    paths: tuple[list[int], ...] = ()  # An in-network step on routers waits for the slowest of these.


class RealLink(NamedTuple):
    """One of the `n_pooled` links that make up a link of the machine. Only ECMP tells them apart."""

    link: int
    index: int = 0  # type: ignore[assignment]
    n_pooled: int = 1


class LinkKind(NamedTuple):
    level: int
    entry: int  # The link's index in its level's `links`, or -1.
    tier: int
    width: float


class Layout:
    """Steps are rows of the job's schedule. Raises `TooLarge` for one that would take too long."""

    def __init__(self, job: Job) -> None:
        self.job = job
        compact, most = job.compact_schedule(), min(MAX_STEPS, job.most_steps)
        if compact.count() > most:
            raise TooLarge(
                f"{job.algorithm} has about {compact.count():,} steps here, and the event engine simulates "
                f"at most {most:,}. Use fewer ranks or chunks, or the model."
            )
        self.schedule = schedule = compact.expand()
        self.kind: list[int] = schedule.kind.tolist()
        self.rank: list[int] = schedule.rank.tolist()
        self.lane: list[int] = schedule.lane.tolist()
        self.peer: list[int] = schedule.peer.tolist()
        self.amount: list[int] = schedule.amount.tolist()

        self.lanes: dict[tuple[int, int], list[int]] = defaultdict(list)
        for step, key in enumerate(zip(self.rank, self.lane, strict=True)):
            self.lanes[key].append(step)
        self.waits: dict[int, list[int]] = {}
        for step, other in schedule.waits.tolist():
            self.waits.setdefault(step, []).append(other)
        self.claims = [
            Claim(stream, starts.tolist(), ends.tolist()) for stream, starts, ends in schedule.claims
        ]
        self.channels = self._channels()
        self.send_of = {r: m.sends[0] for c in self.channels for m in c.messages for r in m.receives}

    @cached_property
    def link_kinds(self) -> dict[int, LinkKind]:
        """Every link that some channel crosses."""
        links = sorted({link for channel in self.channels for link in channel.links})
        columns = self.job.machine.network.classify(np.array(links, np.int64))
        return dict(zip(links, map(LinkKind, *(column.tolist() for column in columns)), strict=True))

    @cached_property
    def real_links(self) -> list[dict[RealLink, float]]:
        """For each channel: the share of its messages' bytes that each real link carries."""
        if not self.job.hashed_levels or not self.channels:
            return [dict.fromkeys(map(RealLink, channel.links), 1.0) for channel in self.channels]
        links = np.array([link for channel in self.channels for link in channel.links], np.int64)
        routes = Ragged.from_lengths(np.array([len(c.links) for c in self.channels]), np.arange(len(links)))
        firsts = [channel.messages[0].sends[0] for channel in self.channels]
        src, peer = self.schedule.rank[firsts], self.schedule.peer[firsts]
        pools = pools_of(self.job.machine.network, self.job.hashed_levels, links)
        hop, index, share = real_hops(pools, routes, src, np.where(peer < 0, src, peer))
        real = map(RealLink, links[hop].tolist(), index.tolist(), (pools.n_links * pools.rails)[hop].tolist())
        shares: list[dict[RealLink, float]] = [{} for _ in self.channels]
        for channel, link, part in zip(routes.owners[hop].tolist(), real, share.tolist(), strict=True):
            shares[channel][link] = part
        return shares

    @cached_property
    def reducing_in_several_lanes(self) -> set[int]:
        lanes = [key for key, steps in self.lanes.items() if any(self.kind[s] == Kind.REDUCE for s in steps)]
        return {rank for rank, count in Counter(rank for rank, _ in lanes).items() if count > 1}

    @cached_property
    def contended(self) -> bool:
        """Whether a link is shared or hashed, a shared memory is used, or lanes share a host or adder."""
        machine = self.job.machine
        if self.job.shares_reduction and self.reducing_in_several_lanes:
            return True
        if max(Counter(link for c in self.channels for link in c.links).values(), default=0) > 1:
            return True
        links = np.array(list(self.link_kinds), np.int64)
        if (pools_of(machine.network, self.job.hashed_levels, links).n_links > 1).any():
            return True
        if self.channels and self.job.buffer_kind and machine.memories[self.job.buffer_kind].shared:
            return True
        host_users = defaultdict(set)
        for step, kind in enumerate(self.kind):
            if kind in (Kind.LOAD, Kind.STORE):
                memory = self.memory_of(step)
                if memory.name == HOST:
                    host_users[self.copy_of(memory, step), kind].add((self.rank[step], self.lane[step]))
                elif memory.shared:
                    return True
        return any(len(users) > 1 for users in host_users.values())

    def memory_of(self, step: int) -> Memory:
        """The memory of a load or a store."""
        machine, name = self.job.machine, self.schedule.memories[self.peer[step]]
        return machine.host if name == HOST and machine.host else machine.memories[name]

    def copy_of(self, memory: Memory, step: int) -> int:
        """Which copy of a memory a step's rank uses."""
        return self.rank[step] // self.job.machine.ranks_sharing(memory)

    def _channels(self) -> list[Channel]:
        pairs: dict[tuple[int, int, int], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        streams: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for step, number in enumerate(self.schedule.channel.tolist()):
            kind, rank, peer = self.kind[step], self.rank[step], self.peer[step]
            if kind == Kind.SEND:
                (streams[peer] if peer < 0 else pairs[rank, peer, number])[0].append(step)
            elif kind == Kind.RECEIVE:
                (streams[peer] if peer < 0 else pairs[peer, rank, number])[1].append(step)

        network, channels = self.job.machine.network, []
        ends = np.array(list(pairs), np.int64).reshape(-1, 3)
        routes = network.routes(ends[:, 0], ends[:, 1])
        starts, links = routes.starts.tolist(), routes.values.tolist()
        for index, ((sender, receiver, number), (sends, receives)) in enumerate(pairs.items()):
            if len(sends) != len(receives):
                raise InputError(
                    f"The schedule cannot finish: on channel {number} from rank {sender} to rank {receiver}, "
                    f"the sends number {len(sends)} and the receives {len(receives)}."
                )
            messages = [Message((send,), (receive,)) for send, receive in zip(sends, receives, strict=True)]
            channels.append(Channel(messages, links[starts[index] : starts[index + 1]], False))
        for peer, (sends, receives) in streams.items():
            members = sorted(self.rank[step] for step in sends)
            if members != sorted(self.rank[step] for step in receives):
                raise InputError(
                    "The schedule cannot finish: each member of an in-network step must send and receive."
                )
            held, paths = stream_of(network, self.schedule.teams[peer])
            listed = tuple(map(paths.at, range(len(paths.lengths)))) if paths else ()
            channels.append(Channel([Message(tuple(sends), tuple(receives))], held.tolist(), True, listed))
        return channels
