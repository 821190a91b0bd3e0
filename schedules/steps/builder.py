"""The builder that algorithms write their steps to."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from schedules.arrays import Ints, Ragged, count_up
from schedules.collectives import COLLECTIVES, Request
from schedules.errors import InputError, TooLarge
from schedules.limits import MAX_LANES, MAX_TRACKED_PIECES
from schedules.steps.schedule import SIZE, Data, Kind, Schedule
from schedules.steps.table import StepTable


class Span(NamedTuple):
    """`count` pieces, `stride` apart, from `start`; each may be an array, with a value for each rank.

    In the data and output buffers a span goes round from the last piece to the first.
    """

    start: Any
    count: Any = 1  # type: ignore[assignment]
    stride: Any = 1


Pieces = Span | ArrayLike | range
_Steps = tuple[Kind, Ints, Ints, Any, Any]  # Their kind, ranks and peers, and the pieces read and written.


class Builder:
    """Collects the steps of one collective on ranks 0 to `n` - 1.

    Wherever a rank is asked for, an array of ranks writes one step for each, far faster than a loop.
    Pieces are a `Span`, or numbers: for one rank, a piece or a list; for an array of ranks, one piece for
    all, a piece for each, or a row for each. Pieces 0 to `pieces` - 1 are the data buffer, which holds the
    input and, except in `all_to_all` and `send_recv`, the result; `output + k` and `scratch + k` are pieces
    of the other two. Where each rank has a block, rank r's is the r-th n-th of the pieces.

    Methods that add steps return their rows, which `wait` takes.
    """

    def __init__(self, request: Request, follow_data: bool = False) -> None:
        self.request = request
        self.collective = request.collective
        self.n = request.group.size
        self.ranks = np.arange(self.n)
        self.axes = request.group.axes
        self.root = request.root
        self.chunks = request.chunks
        self.pieces = 1
        self.result_in_output = not COLLECTIVES[request.collective].in_place
        self._table = StepTable(self.n)
        self._phase = self._table.phase(request.collective)
        self._lane = 0
        self._data: list[tuple[Ragged, Ragged]] | None = [] if follow_data else None
        self._pieces_named = 0

    @property
    def output(self) -> int:
        return self.pieces

    @property
    def scratch(self) -> int:
        return 2 * self.pieces

    def cut(self, pieces: int) -> None:
        """Cut the buffer into equal pieces: once, before any step."""
        if self._table.n_steps:
            raise InputError("cut() comes before the first step: a buffer is cut once.")
        self.pieces = _whole(pieces, "the number of pieces", 1, 2**40)

    def phase(self, name: str, lane: int | None = None, after: int | Iterable[int] = ()) -> None:
        """Name the steps that follow, and choose the lane that they go to.

        On each rank they wait for all that is so far written to the lane, or lanes, `after`.
        """
        self._phase = self._table.phase(str(name))
        self._lane = self._lane_of(lane)
        for other in after if isinstance(after, Iterable) else [after]:
            if other != self._lane:
                self.wait(self.ranks, self.wait(self.ranks, lane=other))

    def send(
        self,
        src: ArrayLike,
        dst: ArrayLike,
        pieces: Pieces,
        *,
        lane: int | None = None,
        channel: int | None = None,
        fraction: ArrayLike | None = None,
    ) -> range:
        """Send without blocking. `channel` is the lane's number by default.

        With `fraction`, the message weighs that much of the size, unrounded, whatever its pieces.
        """
        src, dst = self._pairs(src, dst)
        return self._add(Kind.SEND, src, lane, _spans(pieces, len(src)), None, dst, channel, fraction)

    def receive(
        self,
        dst: ArrayLike,
        src: ArrayLike,
        into: Pieces,
        *,
        reduce: bool = False,
        lane: int | None = None,
        channel: int | None = None,
        fraction: ArrayLike | None = None,
    ) -> range:
        """Wait for the channel's next message, and store it in `into`, or with `reduce` add it."""
        dst, src = self._pairs(dst, src)
        return self._receive(dst, src, _spans(into, len(dst)), reduce, lane, channel, fraction)

    def transfer(
        self,
        src: ArrayLike,
        dst: ArrayLike,
        pieces: Pieces,
        into: Pieces | None = None,
        *,
        reduce: bool = False,
        lane: int | None = None,
        fraction: ArrayLike | None = None,
    ) -> range:
        """All the sends, and then all the receives. The pieces keep their places unless `into` is given."""
        src, dst = self._pairs(src, dst)
        sent = _spans(pieces, len(src))
        self._add(Kind.SEND, src, lane, sent, None, dst, None, fraction)
        stored = sent if into is None else _spans(into, len(dst))
        return self._receive(dst, src, stored, reduce, lane, None, fraction)

    def relay(
        self, src: ArrayLike, dst: ArrayLike, pieces: Pieces, *, reduce: bool = False, lane: int | None = None
    ) -> range:
        """One transfer after another, so that a rank can pass on what it received earlier in the call."""
        src, dst = self._pairs(src, dst)
        spans = _spans(pieces, len(src))
        steps = [(Kind.SEND, src, dst, spans, None), *_arrival(dst, src, spans, reduce)]
        return self._add_in_turn(steps, self._amount(_count(spans)), lane, None)

    def reduce(self, rank: ArrayLike, pieces: Pieces, into: Pieces, *, lane: int | None = None) -> range:
        """Add some of a rank's pieces to others."""
        rank = self._ranks(rank)
        return self._add(Kind.REDUCE, rank, lane, _spans(pieces, len(rank)), _spans(into, len(rank)))

    def copy(self, rank: ArrayLike, pieces: Pieces, into: Pieces, *, lane: int | None = None) -> range:
        """Copy some of a rank's pieces over others, which takes no time."""
        rank = self._ranks(rank)
        return self._add(Kind.COPY, rank, lane, _spans(pieces, len(rank)), _spans(into, len(rank)))

    def wait(self, rank: ArrayLike, steps: ArrayLike | None = None, *, lane: int | None = None) -> range:
        """Hold a lane of each rank until a step of that rank has ended. Without `steps`, only mark a place."""
        rows = self._add(Kind.WAIT, self._ranks(rank), lane, None, None)
        if steps is not None:
            awaited = _integers(steps, "steps").ravel()
            if len(awaited) != len(rows) or (awaited < 0).any():
                raise InputError("wait() takes one step for each rank, as another method returned them.")
            self._table.wait(np.arange(rows.start, rows.stop), awaited)
        return rows

    def stream(self, pieces: Pieces, into: Pieces) -> range:
        """One in-network step of all ranks, which streams the whole buffer.

        Each rank gives `pieces`, and takes `into` from the sums that the switch makes piece by piece.
        """
        peer, whole = -1 - self._table.n_steps, self._amount(self.pieces)
        self._add(Kind.SEND, self.ranks, None, _spans(pieces, self.n), None, peer, amount=whole)
        return self._add(Kind.RECEIVE, self.ranks, None, None, _spans(into, self.n), peer, amount=whole)

    def finish(self) -> Schedule:
        data = None
        if self._data is not None:
            reads, writes = (_joined([pair[side] for pair in self._data]) for side in (0, 1))
            data = Data(self.pieces, self.output if self.result_in_output else 0, reads, writes)
        schedule = self._table.finish(request=self.request, data=data)
        waiting, awaited = schedule.waits.T
        if (awaited >= len(schedule)).any() or (schedule.rank[waiting] != schedule.rank[awaited]).any():
            raise InputError(
                "wait() was given a step of another rank. Ranks wait for each other by messages."
            )
        return schedule

    def _receive(
        self,
        dst: Ints,
        src: Ints,
        into: Any,
        reduce: bool,
        lane: int | None,
        channel: int | None,
        fraction: Any,
    ) -> range:
        if not reduce:
            return self._add(Kind.RECEIVE, dst, lane, None, into, src, channel, fraction)
        amount = self._amount(_count(into), fraction)
        if len(dst) > 1 and np.bincount(dst).max() > 1:
            # A rank that receives several messages adds each before it takes the next.
            return self._add_in_turn(_arrival(dst, src, into, reduce), amount, lane, channel)
        self._add(Kind.RECEIVE, dst, lane, None, None, src, channel, amount=amount)
        return self._add(Kind.REDUCE, dst, lane, None, into, amount=amount)

    def _add_in_turn(self, steps: list[_Steps], amount: Any, lane: int | None, channel: int | None) -> range:
        """Add the first of each of `steps`, then the second of each, and so on. Returns the last's rows."""
        kinds, ranks, peers, reads, writes = zip(*steps, strict=True)
        n, width, lane = len(ranks[0]), len(steps), self._lane_of(lane)
        rows = self._table.add(
            np.tile(np.array(kinds, np.int8), n),
            np.column_stack(ranks).ravel(),
            lane,
            self._phase,
            np.repeat(amount, width) if np.size(amount) > 1 else amount,
            np.column_stack(peers).ravel(),
            lane if channel is None else _whole(channel, "a channel", 0, MAX_LANES),
        )
        if self._data is not None:
            order = np.arange(n * width).reshape(width, n).T.ravel()
            read, written = (_joined([self._listed(p, n) for p in side]) for side in (reads, writes))
            self._data.append((read.take(order), written.take(order)))
        return rows[width - 1 :: width]

    def _add(
        self,
        kind: Kind,
        rank: Ints,
        lane: int | None,
        reads: Any,
        writes: Any,
        peer: ArrayLike = 0,
        channel: int | None = None,
        fraction: Any = None,
        amount: Any = None,
    ) -> range:
        lane = self._lane_of(lane)
        if amount is None:
            amount = (
                0 if kind == Kind.WAIT else self._amount(_count(writes if reads is None else reads), fraction)
            )
        number = lane if channel is None else _whole(channel, "a channel", 0, MAX_LANES)
        rows = self._table.add(kind, rank, lane, self._phase, amount, peer, number)
        if self._data is not None:
            self._data.append((self._listed(reads, len(rank)), self._listed(writes, len(rank))))
        return rows

    def _amount(self, count: Any, fraction: Any = None) -> Ints | int:
        if self.collective == "barrier":
            return 0
        if fraction is None:
            return self._table.amounts(SIZE, self.pieces, count)
        if not np.all((np.asarray(fraction, float) >= 0) & np.isfinite(fraction)):
            raise InputError("a fraction is negative or not finite.")
        return self._table.amounts(SIZE, 0, fraction)

    def _listed(self, pieces: Any, n: int) -> Ragged:
        """Every piece that each of `n` steps names."""
        lengths = np.broadcast_to(0 if pieces is None else _count(pieces), n)
        self._pieces_named += int(lengths.sum())
        if self._pieces_named > MAX_TRACKED_PIECES:
            raise TooLarge(
                f"its steps name more than {MAX_TRACKED_PIECES:,} pieces, the most that can be verified. "
                "Use fewer ranks or chunks."
            )
        if not isinstance(pieces, Span):
            values = np.zeros(0, np.int64) if pieces is None else pieces.flatten()
        else:
            step, k = count_up(lengths)
            start, stride = (np.broadcast_to(part, n)[step] for part in (pieces.start, pieces.stride))
            wrapped = start - start % self.pieces + (start + k * stride) % self.pieces
            values = np.where(start < self.scratch, wrapped, start + k * stride)
        if (values < 0).any():
            raise InputError(f"piece {values.min()} is negative. Pieces are numbered from 0.")
        return Ragged.from_lengths(lengths, values)

    def _lane_of(self, lane: int | None) -> int:
        return self._lane if lane is None else _whole(lane, "a lane", 0, MAX_LANES)

    def _ranks(self, value: ArrayLike) -> Ints:
        ranks = _integers(value, "ranks").astype(np.int64, copy=False).ravel()
        # Seen as unsigned, a negative rank is huge, so one maximum checks both ends.
        if len(ranks) and ranks.view(np.uint64).max() >= self.n:
            outside = ranks[(ranks < 0) | (ranks >= self.n)][0]
            raise InputError(f"rank {outside} is outside the group, whose ranks are 0 to {self.n - 1}.")
        return ranks.astype(np.int32)

    def _pairs(self, rank: ArrayLike, peer: ArrayLike) -> tuple[Ints, Ints]:
        rank, peer = self._ranks(rank), self._ranks(peer)
        if len(rank) != len(peer):
            if 1 not in (len(rank), len(peer)):
                raise InputError(f"{len(rank)} ranks cannot be paired with {len(peer)}.")
            rank, peer = np.broadcast_arrays(rank, peer)
        if (rank == peer).any():
            raise InputError(f"rank {rank[rank == peer][0]} has a message to itself. Use copy() or reduce().")
        return rank, peer


def _arrival(dst: Ints, src: Ints, into: Any, reduce: bool) -> list[_Steps]:
    if reduce:
        return [(Kind.RECEIVE, dst, src, None, None), (Kind.REDUCE, dst, np.zeros_like(dst), None, into)]
    return [(Kind.RECEIVE, dst, src, None, into)]


def _spans(pieces: Pieces, n: int) -> Span | Ints:
    """Pieces for `n` steps, as a `Span` or as a row for each step."""
    if isinstance(pieces, Span):
        parts = [part if type(part) is int else _integers(part, "a span's parts") for part in pieces]
        if any(np.ndim(part) and np.shape(part) not in ((1,), (n,)) for part in parts) or np.any(
            parts[1] < 0
        ):
            raise InputError(
                f"a span for {n} ranks needs one value or {n} in each part, and no negative count."
            )
        return Span(*parts)
    values = _integers(pieces, "pieces")
    if values.ndim == 0 or (values.ndim == 1 and n != 1 and len(values) == n):
        return Span(values)
    if values.ndim > 2 or (n != 1 and len(values) != n) or (values.ndim == 2 and len(values) != n):
        raise InputError(f"{n} ranks were given pieces of shape {values.shape}. Give a piece or a row each.")
    return values.reshape(n, values.shape[-1])


def _count(pieces: Span | Ints) -> Any:
    return pieces.count if isinstance(pieces, Span) else pieces.shape[1]


def _integers(value: Any, what: str) -> Ints:
    array = np.asarray(value)
    if array.dtype.kind not in "iu":
        if array.size:
            raise InputError(f"{what} must be whole numbers, not {array.ravel()[0]!r}. Divide with //.")
        return array.astype(np.int64)
    return array


def _whole(value: Any, what: str, least: int, most: int) -> int:
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise InputError(f"{what} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


def _joined(parts: list[Ragged]) -> Ragged:
    nothing = [np.zeros(0, np.int64)]
    return Ragged.from_lengths(
        np.concatenate(nothing + [part.lengths for part in parts]),
        np.concatenate(nothing + [part.values for part in parts]),
    )
