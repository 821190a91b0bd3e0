"""A schedule as an MSCCL file, which reads back as one that takes the same time.

A thread block has one peer each way, so a lane with more becomes several blocks that take turns. A message is
one run of chunks, so scattered pieces are first copied together, which is free.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple
from xml.sax.saxutils import quoteattr

import numpy as np

from schedules.collectives import COLLECTIVES
from schedules.custom.msccl_xml import Location
from schedules.errors import InputError
from schedules.steps.schedule import Kind, Schedule

_NOWHERE = Location("i", -1)
_NO_DEPENDENCY = (-1, -1)


def to_msccl(schedule: Schedule, name: str = "schedule", comment: str = "") -> str:
    """The XML text, for a schedule from `build`. Raises `InputError` for what MSCCL has no way to say."""
    request, data = schedule.request, schedule.data
    if request is None or data is None:
        raise InputError(
            "the schedule does not say which pieces its steps move. Make it with schedules.build."
        )
    if request.collective == "barrier" or request.traffic is not None:
        raise InputError(f"MSCCL has no {'traffic matrix' if request.traffic else 'barrier'}.")
    if (schedule.peer < 0).any():
        raise InputError(f"{name} has in-network steps, and MSCCL has none. Choose another algorithm.")
    if any(amount.count and not amount.cut for amount in schedule.amounts):
        raise InputError(f"{name} gives messages a fraction of the size, and MSCCL's are whole chunks.")
    root = f' root="{request.root}"' if COLLECTIVES[request.collective].rooted else ""
    lines = []
    if comment:
        lines.append(f"<!-- {' '.join(comment.replace('--', '- -').split())} -->")
    lines.append(
        f'<algo name={quoteattr(name)} proto="Simple" nchannels="{schedule.channel.max(initial=0) + 1}" '
        f'nchunksperloop="{data.pieces}" ngpus="{schedule.n_ranks}" coll="{_coll(request.collective)}" '
        f'inplace="{int(not data.result)}" outofplace="{int(bool(data.result))}" '
        f'minBytes="0" maxBytes="0"{root}>'
    )
    order = np.argsort(schedule.rank, kind="stable")
    ends = np.searchsorted(schedule.rank[order], np.arange(1, schedule.n_ranks))
    for rank, rows in enumerate(np.split(order, ends)):
        lines += _Gpu(schedule, rank, rows.tolist()).lines()
    return "\n".join([*lines, "</algo>", ""])


def _coll(collective: str) -> str:
    return collective if collective == "reduce_scatter" else collective.replace("_", "")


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


class _Instruction(NamedTuple):
    """A step of the file."""

    type: str
    src: Location
    dst: Location
    chunks: int
    dependency: tuple[int, int]  # A thread block and a step of it.


@dataclass
class _Block:
    peers: _Peers
    steps: list[_Instruction] = field(default_factory=list)


class _Gpu:
    """One rank's thread blocks."""

    def __init__(self, schedule: Schedule, rank: int, rows: list[int]) -> None:
        assert schedule.request is not None and schedule.data is not None
        collective = COLLECTIVES[schedule.request.collective]
        self.rank, self.data = rank, schedule.data
        self.block_pieces = schedule.data.pieces // schedule.n_ranks
        self.holdings = {"i": collective.input, "o": collective.result}
        self.blocks: list[_Block] = []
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
        awaited = {step.dependency for block in self.blocks for step in block.steps}
        for index, block in enumerate(self.blocks):
            yield ' <tb id="{}" send="{}" recv="{}" chan="{}">'.format(index, *block.peers)
            for number, (kind, src, dst, count, (depid, deps)) in enumerate(block.steps):
                yield (
                    f'  <step s="{number}" type="{kind}" srcbuf="{src.buffer}" srcoff="{src.offset}" '
                    f'dstbuf="{dst.buffer}" dstoff="{dst.offset}" cnt="{count}" depid="{depid}" '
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
        """A step has only one dependency, so each further one takes a step that does nothing."""
        index = self._block_numbers.setdefault((lane, peers), len(self.blocks))
        if index == len(self.blocks):
            self.blocks.append(_Block(peers))
        dependencies = [(block, step) for block, step in self._frontier[lane].items() if block != index]
        *others, last = dependencies or [_NO_DEPENDENCY]
        steps = self.blocks[index].steps
        steps += [_Instruction("nop", _NOWHERE, _NOWHERE, 0, other) for other in others]
        steps.append(_Instruction(kind, src, dst, count, last))
        self._frontier[lane] = {index: len(steps) - 1}


def _single_block(rows: list[_Row]) -> _Peers | None:
    """The peers of the one thread block that can hold a whole lane, if one can."""
    send_peers = {row.peer for row in rows if row.kind == Kind.SEND}
    recv_peers = {row.peer for row in rows if row.kind == Kind.RECEIVE}
    channels = {row.channel for row in rows if row.kind in (Kind.SEND, Kind.RECEIVE)}
    if max(len(send_peers), len(recv_peers), len(channels)) > 1:
        return None
    return _Peers(min(send_peers, default=-1), min(recv_peers, default=-1), min(channels, default=0))


def _is_contiguous(locations: list[Location]) -> bool:
    return len(_runs(locations, locations)) <= 1


def _runs(sources: list[Location], targets: list[Location]) -> list[tuple[int, int]]:
    """The start and the length of each stretch that is consecutive on both sides."""

    def continues(k: int) -> bool:
        return all(side[k] == (side[k - 1].buffer, side[k - 1].offset + 1) for side in (sources, targets))

    starts = [k for k in range(len(sources)) if k == 0 or not continues(k)]
    return [(start, end - start) for start, end in zip(starts, [*starts[1:], len(sources)], strict=False)]
