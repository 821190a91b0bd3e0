"""A schedule as an MSCCL file that the runtimes can load.

A thread block has one peer each way, so a lane with more becomes several blocks that take turns. A message is
one run of chunks, so scattered pieces are first copied together, which is free. Such a file reads back as a
schedule that takes the same time.

A lane that is too long for one thread block goes on in another. A connection belongs to one thread block at
each end, so its later messages move to a new channel. They then no longer queue behind the earlier ones, and
the time may change.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple
from xml.sax.saxutils import escape

import numpy as np

from schedules.collectives import COLLECTIVES, ROUTED
from schedules.custom.msccl_limits import (
    DEFAULT_MAX_STEPS,
    MAX_CHILDREN,
    MAX_COUNT,
    MAX_ELEMENTS,
    NO_LIMITS,
    DoesNotLoad,
    check_gpu,
    runtime_name,
)
from schedules.custom.msccl_xml import RECEIVING, SENDING, Block, Location, Step
from schedules.errors import InputError
from schedules.steps.pieces import whole_number
from schedules.steps.schedule import Kind, Schedule

_NOWHERE = Location("i", -1)
_MAX_NAME = 63  # Characters. The runtimes read an attribute into a short buffer.


def to_msccl(
    schedule: Schedule, name: str = "schedule", comment: str = "", max_steps: int = DEFAULT_MAX_STEPS
) -> str:
    """The XML text, for a schedule from `build`. Raises `InputError` for what MSCCL has no way to say.

    A thread block gets at most `max_steps`, and a schedule beyond the runtimes' other limits is refused.
    With a `max_steps` of 0, no limit applies.
    """
    return MscclLayout(schedule, name, max_steps).text(comment)


class MscclLayout:
    """A schedule's steps in thread blocks. `is_split` says whether a lane or a message had to be cut up.

    Raises `DoesNotLoad` if they are beyond the runtimes' limits even so.
    """

    def __init__(self, schedule: Schedule, name: str, max_steps: int) -> None:
        if reason := why_inexpressible(schedule, name):
            raise InputError(reason)
        self.schedule, self.name = schedule, name
        max_steps = whole_number(max_steps, "max_steps", NO_LIMITS, MAX_CHILDREN)
        messages = np.bincount(schedule.rank[schedule.kind <= Kind.RECEIVE], minlength=1)
        if max_steps != NO_LIMITS and messages.max() > MAX_ELEMENTS:  # Not worth laying out.
            raise DoesNotLoad(
                f"GPU {messages.argmax()} has {messages.max():,} sends and receives, and the runtimes read "
                f"{MAX_ELEMENTS:,} XML elements"
            )
        order = np.argsort(schedule.rank, kind="stable")
        rows = np.split(order, np.searchsorted(schedule.rank[order], np.arange(1, schedule.n_ranks)))
        # Only a layout tells how many steps a message takes, so start again if a GPU needs a finer split.
        self._gpus: list[_Gpu] = []
        split: _Split | None = None
        while (rank := len(self._gpus)) < schedule.n_ranks:
            gpu = _Gpu(schedule, rank, rows[rank].tolist(), split)
            if finer := _finer_split(gpu, split, max_steps, int(schedule.channel.max(initial=0)) + 1):
                self._gpus, split = [], finer
            else:
                check_gpu(rank, gpu.blocks, schedule.n_ranks, max_steps)
                self._gpus.append(gpu)
        self.is_split = split is not None

    @property
    def n_blocks(self) -> int:
        """The most thread blocks of any GPU."""
        return max(len(gpu.blocks) for gpu in self._gpus)

    @property
    def n_channels(self) -> int:
        return max((block.channel + 1 for gpu in self._gpus for block in gpu.blocks.values()), default=1)

    def text(self, comment: str = "") -> str:
        request, data = self.schedule.request, self.schedule.data
        assert request is not None and data is not None
        root = f' root="{request.root}"' if COLLECTIVES[request.collective].rooted else ""
        name = escape(self.name[-_MAX_NAME:], {'"': "&quot;"})
        lines = []
        if comment:
            lines.append(f"<!-- {' '.join(comment.replace('--', '- -').split())} -->")
        lines.append(
            f'<algo name="{name}" proto="Simple" nchannels="{self.n_channels}" '
            f'nchunksperloop="{data.pieces}" ngpus="{len(self._gpus)}" '
            f'coll="{runtime_name(request.collective)}" inplace="{int(not data.result)}" '
            f'outofplace="{int(bool(data.result))}" minBytes="0" maxBytes="0"{root}>'
        )
        for gpu in self._gpus:
            lines += gpu.lines()
        return "\n".join([*lines, "</algo>", ""])


def why_inexpressible(schedule: Schedule, name: str) -> str:
    """What the schedule has that MSCCL has no way to say. Empty if there is nothing."""
    request = schedule.request
    if request is None or schedule.data is None:
        return "the schedule does not say which pieces its steps move. Make it with schedules.build."
    if request.collective in ("barrier", *ROUTED) or request.traffic is not None:
        return f"MSCCL has no {'traffic matrix' if request.traffic else request.collective}."
    if (schedule.peer < 0).any():
        return f"{name} has in-network steps, and MSCCL has none. Choose another algorithm."
    if schedule.data.zeros_from < math.inf:
        return (
            f"{name} has neighbours run the steps of the grid's missing ranks on buffers of zeros, and MSCCL "
            "has none. Choose another algorithm, such as synthesized."
        )
    if any(amount.count and not amount.cut for amount in schedule.amounts):
        return f"{name} gives messages a fraction of the size, and MSCCL's are whole chunks."
    return ""


class _Split(NamedTuple):
    """A connection moves on by `n_channels`, those of the schedule, after every `per_channel` messages."""

    max_steps: int
    per_channel: int
    n_channels: int


def _finer_split(gpu: _Gpu, split: _Split | None, max_steps: int, n_channels: int) -> _Split | None:
    """The next split to try. None if the GPU needs no finer one, or there is none."""
    longest = max((len(block.steps) for block in gpu.blocks.values()), default=0)
    if max_steps == NO_LIMITS or (longest <= max_steps and gpu.largest_count <= MAX_COUNT):
        return None
    if split is None:
        return _Split(max_steps, max_steps, n_channels)
    if split.per_channel == 1:
        return None
    return split._replace(per_channel=max(1, split.per_channel * max_steps // longest))


class _Peers(NamedTuple):
    """What a thread block is connected to. -1 is no peer."""

    send: int = -1
    recv: int = -1
    channel: int = 0


class _Row(NamedTuple):
    """A step of the schedule."""

    number: int
    kind: int
    lane: int
    peer: int
    channel: int


class _Gpu:
    """One rank's thread blocks."""

    def __init__(self, schedule: Schedule, rank: int, rows: list[int], split: _Split | None) -> None:
        assert schedule.request is not None and schedule.data is not None
        collective = COLLECTIVES[schedule.request.collective]
        self.rank, self.data, self._split = rank, schedule.data, split
        self.block_pieces = schedule.data.pieces // schedule.n_ranks
        self.holdings = {"i": collective.input, "o": collective.result}
        self.blocks: dict[int, Block] = {}
        self.largest_count = 0
        self._n_messages = Counter[tuple[bool, int, int]]()  # By whether they are sent, peer and channel.
        self._block_numbers: dict[tuple[int, _Peers], int] = {}  # By lane and peers.
        # For each lane: the last step of each thread block that the lane's next step must follow.
        self._frontier: dict[int, dict[int, int]] = defaultdict(dict)
        self._staging: dict[int, tuple[int, int]] = {}  # For each lane: its scratch area's start and size.

        self._reads = {row: self.data.reads.at(row) for row in rows}
        self._writes = {row: self.data.writes.at(row) for row in rows}
        used = {piece for side in (self._reads, self._writes) for pieces in side.values() for piece in pieces}
        in_scratch = [piece for piece in sorted(used) if self._in_buffers(piece) is None]
        self._scratch_offsets = {piece: offset for offset, piece in enumerate(in_scratch)}
        self.n_scratch = len(in_scratch)
        self._translate(schedule, rows)

    def lines(self) -> Iterator[str]:
        i_chunks, o_chunks = (
            self.block_pieces if holding == "block" else self.data.pieces
            for holding in self.holdings.values()
        )
        sizes = f'i_chunks="{i_chunks}" o_chunks="{o_chunks}" s_chunks="{self.n_scratch}"'
        yield f'<gpu id="{self.rank}" {sizes}>'
        awaited = {step.awaits for block in self.blocks.values() for step in block.steps.values()}
        for index, block in self.blocks.items():
            yield f' <tb id="{index}" send="{block.send}" recv="{block.recv}" chan="{block.channel}">'
            for number, step in block.steps.items():
                src, dst, (depid, deps) = step.src or _NOWHERE, step.dst or _NOWHERE, step.awaits or (-1, -1)
                yield (
                    f'  <step s="{number}" type="{step.type}" srcbuf="{src.buffer}" srcoff="{src.offset}" '
                    f'dstbuf="{dst.buffer}" dstoff="{dst.offset}" cnt="{step.chunks}" depid="{depid}" '
                    f'deps="{deps}" hasdep="{int((index, number) in awaited)}"/>'
                )
            yield " </tb>"
        yield "</gpu>"

    def _translate(self, schedule: Schedule, numbers: list[int]) -> None:
        columns = (schedule.kind, schedule.lane, schedule.peer, schedule.channel)
        rows = list(map(_Row, numbers, *(column[numbers].tolist() for column in columns)))
        by_lane = defaultdict(list)
        for row in rows:
            by_lane[row.lane].append(row)
        lane_peers = {lane: _single_block(lane_rows) for lane, lane_rows in by_lane.items()}
        next_in_lane = {a.number: b for lane_rows in by_lane.values() for a, b in pairwise(lane_rows)}
        first_wait, end_wait = np.searchsorted(schedule.waits[:, 0], np.add([[0], [1]], numbers)).tolist()
        frontier_after: dict[int, dict[int, int]] = {}
        for row, first, end in zip(rows, first_wait, end_wait, strict=True):
            frontier = self._frontier[row.lane]
            for awaited in schedule.waits[first:end, 1].tolist():
                for block, step in frontier_after[awaited].items():
                    frontier[block] = max(step, frontier.get(block, 0))
            if row.kind == Kind.SEND:
                self._send(row, lane_peers[row.lane])
            elif row.kind == Kind.RECEIVE:
                self._receive(row, lane_peers[row.lane], next_in_lane.get(row.number))
            elif self._reads[row.number]:
                self._copy_or_reduce(row, lane_peers[row.lane])
            frontier_after[row.number] = dict(self._frontier[row.lane])

    def _send(self, row: _Row, lane_peers: _Peers | None) -> None:
        peers = lane_peers or _Peers(send=row.peer, channel=row.channel)
        sources = self._locations(self._reads[row.number])
        if not _is_contiguous(sources):
            sources = self._staged(row.lane, peers, sources)
        start = sources[0] if sources else Location("i", 0)
        self._add(row.lane, peers, "s", start, start, len(sources))

    def _receive(self, row: _Row, lane_peers: _Peers | None, following: _Row | None) -> None:
        """A lane's reductions all stay in one thread block, or else they would seem to run side by side."""
        peers, local = lane_peers or _Peers(recv=row.peer, channel=row.channel), lane_peers or _Peers()
        pieces, adds = self._writes[row.number], False
        if following and following.kind == Kind.REDUCE and not pieces and not self._reads[following.number]:
            pieces, adds = self._writes[following.number], True
        targets = self._locations(pieces)
        if _is_contiguous(targets) and (not adds or peers == local):
            start = targets[0] if targets else Location("i", 0)
            self._add(row.lane, peers, "rrc" if adds else "r", start, start, len(targets))
            return
        landing = self._staging_area(row.lane, len(targets))
        start = landing[0] if landing else Location("i", 0)
        self._add(row.lane, peers, "r", start, start, len(targets))
        if adds:
            self._move(row.lane, local, "re", landing, targets)
        else:
            self._move(row.lane, peers, "cpy", landing, targets)

    def _copy_or_reduce(self, row: _Row, lane_peers: _Peers | None) -> None:
        peers = lane_peers or _Peers()
        sources, targets = self._locations(self._reads[row.number]), self._locations(self._writes[row.number])
        if row.kind == Kind.COPY and set(sources) & set(targets):  # All are read before any is written.
            sources = self._staged(row.lane, peers, sources)
        self._move(row.lane, peers, "cpy" if row.kind == Kind.COPY else "re", sources, targets)

    def _in_buffers(self, piece: int) -> Location | None:
        """Where the input or the output has a piece. Any other goes to scratch."""
        number, offset = divmod(piece, self.data.pieces)
        if not self.data.result:  # In place: the data buffer is whichever of the two is whole.
            whole = "o" if self.holdings["i"] == "block" else "i"
            return Location(whole, offset) if number == 0 else None
        if number > 1:
            return None
        buffer = "io"[number]
        if self.holdings[buffer] != "block":
            return Location(buffer, offset)
        owner, offset = divmod(offset, self.block_pieces)
        return Location(buffer, offset) if owner == self.rank else None

    def _locations(self, pieces: list[int]) -> list[Location]:
        return [self._in_buffers(piece) or Location("s", self._scratch_offsets[piece]) for piece in pieces]

    def _staging_area(self, lane: int, count: int) -> list[Location]:
        """Consecutive scratch chunks that only this lane uses."""
        if lane not in self._staging or self._staging[lane][1] < count:
            self._staging[lane] = self.n_scratch, count
            self.n_scratch += count
        return [Location("s", self._staging[lane][0] + k) for k in range(count)]

    def _staged(self, lane: int, peers: _Peers, sources: list[Location]) -> list[Location]:
        """Copy chunks to the lane's staging area, and return where they now are."""
        area = self._staging_area(lane, len(sources))
        self._move(lane, peers, "cpy", sources, area)
        return area

    def _move(
        self, lane: int, peers: _Peers, kind: str, sources: list[Location], targets: list[Location]
    ) -> None:
        for first, count in _runs(sources, targets):
            self._add(lane, peers, kind, sources[first], targets[first], count)

    def _add(self, lane: int, peers: _Peers, kind: str, src: Location, dst: Location, count: int) -> None:
        if self._split is None:
            self._append(lane, peers, kind, src, dst, count)
            return
        for done in range(0, max(count, 1), MAX_COUNT):
            part_src, part_dst = (Location(side.buffer, side.offset + done) for side in (src, dst))
            part_peers = self._peers_in_split(lane, peers, kind, self._split)
            self._append(lane, part_peers, kind, part_src, part_dst, min(MAX_COUNT, count - done))

    def _peers_in_split(self, lane: int, peers: _Peers, kind: str, split: _Split) -> _Peers:
        """Both ends of a connection count its messages, so they change channel at the same one."""
        if kind in SENDING or kind in RECEIVING:
            connection = (kind in SENDING, peers.send if kind in SENDING else peers.recv, peers.channel)
            turn = self._n_messages[connection] // split.per_channel
            self._n_messages[connection] += 1
            return peers._replace(channel=peers.channel + turn * split.n_channels)
        # Local steps have thread blocks of their own, which need no connection and so can end anywhere.
        if (index := self._block_numbers.get((lane, _Peers()))) is not None:
            n_steps = max(1, len(self._frontier[lane].keys() - {index}))
            if len(self.blocks[index].steps) + n_steps > split.max_steps:
                del self._block_numbers[lane, _Peers()]
        return _Peers()

    def _append(self, lane: int, peers: _Peers, kind: str, src: Location, dst: Location, count: int) -> None:
        """A step has only one dependency, so each further one takes a step that does nothing."""
        index = self._block_numbers.setdefault((lane, peers), len(self.blocks))
        block = self.blocks.get(index) or Block(-1, -1, peers.channel, {})
        # A thread block names only the peers that it uses, or else it would wait for them to connect.
        if kind in SENDING:
            block = block._replace(send=peers.send)
        elif kind in RECEIVING:
            block = block._replace(recv=peers.recv)
        self.blocks[index], steps = block, block.steps
        dependencies = [(other, step) for other, step in self._frontier[lane].items() if other != index]
        for dependency in dependencies[:-1]:
            steps[len(steps)] = Step(0, "nop", None, None, 0, dependency, False)
        steps[len(steps)] = Step(0, kind, src, dst, count, dependencies[-1] if dependencies else None, False)
        self._frontier[lane] = {index: len(steps) - 1}
        self.largest_count = max(self.largest_count, count)


def _single_block(rows: list[_Row]) -> _Peers | None:
    """The peers of the one thread block that can hold a whole lane, if one can."""
    send_peers = {row.peer for row in rows if row.kind == Kind.SEND}
    recv_peers = {row.peer for row in rows if row.kind == Kind.RECEIVE}
    channels = {row.channel for row in rows if row.kind in (Kind.SEND, Kind.RECEIVE)}
    if max(len(send_peers), len(recv_peers), len(channels)) > 1:
        return None
    return _Peers(min(send_peers, default=-1), min(recv_peers, default=-1), min(channels, default=0))


def _is_contiguous(locations: list[Location]) -> bool:
    return len(locations) <= 1 or len(_runs(locations, locations)) == 1


def _runs(sources: list[Location], targets: list[Location]) -> list[tuple[int, int]]:
    """The start and the length of each stretch that is consecutive on both sides."""

    def continues(k: int) -> bool:
        return all(side[k] == (side[k - 1].buffer, side[k - 1].offset + 1) for side in (sources, targets))

    starts = [k for k in range(len(sources)) if k == 0 or not continues(k)]
    return [(start, end - start) for start, end in zip(starts, [*starts[1:], len(sources)], strict=False)]
