"""A schedule as an MSCCL file, which reads back as one that takes the same time.

A thread block has one peer each way, so a lane with more becomes several blocks that take turns. A message is
one run of chunks, so scattered pieces are first copied together, which is free.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from xml.sax.saxutils import quoteattr

import numpy as np

from schedules.collectives import COLLECTIVES
from schedules.custom.msccl_xml import Place
from schedules.errors import InputError
from schedules.steps.schedule import Kind, Schedule

_Step = tuple[int, int]  # A thread block and a step of it.
_Ends = tuple[int, int, int]  # A block's send peer, receive peer and channel.
_NOWHERE = Place("i", -1)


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
    root = f' root="{request.root}"' * COLLECTIVES[request.collective].rooted
    lines = [f"<!-- {' '.join(comment.replace('--', '- -').split())} -->"] * bool(comment)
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


@dataclass
class _Block:
    ends: _Ends
    steps: list[tuple[str, Place, Place, int, _Step]] = field(default_factory=list)


class _Gpu:
    """One rank's thread blocks. `_ahead` has, for each lane, the steps that its next one must follow."""

    def __init__(self, schedule: Schedule, rank: int, rows: list[int]) -> None:
        assert schedule.request is not None and schedule.data is not None
        self.rank, self.data, self.block = rank, schedule.data, schedule.data.pieces // schedule.n_ranks
        self.holdings = dict(zip("io", COLLECTIVES[schedule.request.collective][:2], strict=True))
        columns = (schedule.kind, schedule.lane, schedule.peer, schedule.channel)
        steps = list(zip(rows, *(column[rows].tolist() for column in columns), strict=True))
        reads, writes = ({row: side.at(row) for row in rows} for side in (self.data.reads, self.data.writes))
        pieces = {piece for side in (reads, writes) for listed in side.values() for piece in listed}
        spare = [piece for piece in sorted(pieces) if self._declared(piece) is None]
        self._scratch, self.n_scratch = {piece: k for k, piece in enumerate(spare)}, len(spare)
        self._staging: dict[int, tuple[int, int]] = {}  # For each lane: where its room starts, and its size.
        self.blocks: list[_Block] = []
        self._numbers: dict[tuple[int, _Ends], int] = {}
        self._ahead: dict[int, dict[int, int]] = defaultdict(dict)

        by_lane = defaultdict(list)
        for step in steps:
            by_lane[step[2]].append(step)
        whole = {lane: _one_block(own) for lane, own in by_lane.items()}
        following = {a[0]: b for own in by_lane.values() for a, b in pairwise(own)}
        first, last = np.searchsorted(schedule.waits[:, 0], np.add([[0], [1]], rows)).tolist()
        ended: dict[int, dict[int, int]] = {}
        for (row, kind, lane, peer, channel), low, high in zip(steps, first, last, strict=True):
            for awaited in schedule.waits[low:high, 1].tolist():
                for block, number in ended[awaited].items():
                    self._ahead[lane][block] = max(number, self._ahead[lane].get(block, 0))
            local = whole[lane] or (-1, -1, 0)
            if kind == Kind.SEND:
                self._send(lane, whole[lane] or (peer, -1, channel), reads[row])
            elif kind == Kind.RECEIVE:
                after, then, *_ = following.get(row, (row, Kind.WAIT))
                adds = then == Kind.REDUCE and not (writes[row] or reads[after])
                self._receive(
                    lane, whole[lane] or (-1, peer, channel), local, writes[after if adds else row], adds
                )
            elif reads[row]:
                sources, targets = ([*map(self._place, side[row])] for side in (reads, writes))
                if kind == Kind.COPY and set(sources) & set(targets):  # All are read before any is written.
                    room = self._room(lane, len(sources))
                    self._move(lane, local, "cpy", sources, room)
                    sources = room
                self._move(lane, local, "cpy" if kind == Kind.COPY else "re", sources, targets)
            ended[row] = dict(self._ahead[lane])

    def lines(self) -> Iterator[str]:
        sizes = {b: self.block if held == "block" else self.data.pieces for b, held in self.holdings.items()}
        chunks = " ".join(f'{b}_chunks="{size}"' for b, size in (*sizes.items(), ("s", self.n_scratch)))
        yield f'<gpu id="{self.rank}" {chunks}>'
        awaited = {step[-1] for block in self.blocks for step in block.steps}
        for index, block in enumerate(self.blocks):
            yield ' <tb id="{}" send="{}" recv="{}" chan="{}">'.format(index, *block.ends)
            for number, (kind, src, dst, count, (depid, deps)) in enumerate(block.steps):
                yield (
                    f'  <step s="{number}" type="{kind}" srcbuf="{src.buffer}" srcoff="{src.offset}" '
                    f'dstbuf="{dst.buffer}" dstoff="{dst.offset}" cnt="{count}" depid="{depid}" '
                    f'deps="{deps}" hasdep="{int((index, number) in awaited)}"/>'
                )
            yield " </tb>"
        yield "</gpu>"

    def _declared(self, piece: int) -> Place | None:
        """Where the input or the output has a piece. Any other goes to scratch."""
        buffer, offset = divmod(piece, self.data.pieces)
        if not self.data.result:
            return None if buffer else Place("o" if self.holdings["i"] == "block" else "i", offset)
        if buffer > 1:
            return None
        if self.holdings["io"[buffer]] != "block":
            return Place("io"[buffer], offset)
        return Place("io"[buffer], offset % self.block) if offset // self.block == self.rank else None

    def _place(self, piece: int) -> Place:
        return self._declared(piece) or Place("s", self._scratch[piece])

    def _room(self, lane: int, count: int) -> list[Place]:
        if lane not in self._staging or self._staging[lane][1] < count:
            self._staging[lane] = self.n_scratch, count
            self.n_scratch += count
        return [Place("s", self._staging[lane][0] + k) for k in range(count)]

    def _send(self, lane: int, ends: _Ends, pieces: list[int]) -> None:
        places = [*map(self._place, pieces)]
        if len(_runs(places, places)) > 1:
            self._move(lane, ends, "cpy", places, room := self._room(lane, len(places)))
            places = room
        start = places[0] if places else Place("i", 0)
        self._add(lane, ends, "s", start, start, len(places))

    def _receive(self, lane: int, ends: _Ends, local: _Ends, pieces: list[int], adds: bool) -> None:
        """A lane's additions all stay in its `local` block, or else they would seem to run side by side."""
        places = [*map(self._place, pieces)]
        is_staged = len(_runs(places, places)) > 1 or (adds and ends != local)
        landing = self._room(lane, len(places)) if is_staged else places
        start = landing[0] if landing else Place("i", 0)
        self._add(lane, ends, "rrc" if adds and not is_staged else "r", start, start, len(places))
        if is_staged:
            self._move(lane, local if adds else ends, "re" if adds else "cpy", landing, places)

    def _move(self, lane: int, ends: _Ends, kind: str, sources: list[Place], targets: list[Place]) -> None:
        for first, count in _runs(sources, targets):
            self._add(lane, ends, kind, sources[first], targets[first], count)

    def _add(self, lane: int, ends: _Ends, kind: str, src: Place, dst: Place, count: int) -> None:
        """A step waits for one other, so further waits are steps that do nothing."""
        index = self._numbers.setdefault((lane, ends), len(self.blocks))
        self.blocks += [_Block(ends)] * (index == len(self.blocks))
        *others, last = [step for step in self._ahead[lane].items() if step[0] != index] or [(-1, -1)]
        steps = self.blocks[index].steps
        steps += [("nop", _NOWHERE, _NOWHERE, 0, other) for other in others]
        steps.append((kind, src, dst, count, last))
        self._ahead[lane] = {index: len(steps) - 1}


def _one_block(steps: list[tuple[int, int, int, int, int]]) -> _Ends | None:
    """The ends of the block that can hold a whole lane, if one can."""
    sends, receives = ({step[3:] for step in steps if step[1] == k} for k in (Kind.SEND, Kind.RECEIVE))
    channels = {channel for _, channel in sends | receives}
    if max(len(sends), len(receives), len(channels)) > 1:
        return None
    return min(sends, default=(-1,))[0], min(receives, default=(-1,))[0], min(channels, default=0)


def _runs(sources: list[Place], targets: list[Place]) -> list[tuple[int, int]]:
    """The start and the length of each stretch that is consecutive on both sides."""
    starts = [
        k
        for k in range(len(sources))
        if not k
        or any(side[k] != (side[k - 1].buffer, side[k - 1].offset + 1) for side in (sources, targets))
    ]
    return [(start, end - start) for start, end in zip(starts, [*starts[1:], len(sources)], strict=False)]
