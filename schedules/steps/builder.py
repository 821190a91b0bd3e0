"""The builder that algorithms write their steps to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from schedules.arrays import Flags, Ints
from schedules.collectives import COLLECTIVES, Request
from schedules.errors import InputError
from schedules.limits import MAX_LANES
from schedules.network.streams import Team
from schedules.site import GroupLinks
from schedules.steps.long_routes import check_routes
from schedules.steps.pieces import PieceLog, Pieces, Span, as_named, count_of, integers, whole_number
from schedules.steps.schedule import SIZE, Data, Kind, Schedule
from schedules.steps.table import StepTable

__all__ = ["Builder", "Span"]


class _Steps(NamedTuple):
    """One step of a kind for each of `rank`."""

    kind: Kind
    rank: Ints
    peer: Ints
    reads: Any = None
    writes: Any = None


class Builder:
    """Collects the steps of one collective on ranks 0 to `n` - 1.

    Wherever a rank is asked for, an array of ranks writes one step for each, far faster than a loop.
    Pieces are a `Span`, or numbers: for one rank, a piece or a list; for an array of ranks, one piece for
    all, a piece for each, or a row for each. Pieces 0 to `pieces` - 1 are the data buffer, which holds the
    input and, except in `all_to_all`, `dispatch` and `send_recv`, the result; `output + k` and `scratch + k`
    are pieces of the other two. Where each rank has a block, rank r's is the r-th n-th of the pieces.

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
        self._table = StepTable(self.n, request)
        # Read-only arrays of ranks, by `id`: the array, which keeps its `id` in use, and its checked copy.
        self._checked: dict[int, tuple[Ints, Ints]] = {}
        self._phase = self._table.phase(request.collective)
        self._lane = 0
        self._log = PieceLog() if follow_data else None

    @property
    def links(self) -> GroupLinks:
        """The pairs of ranks that are neighbours, and their relative bandwidths."""
        assert self.request.site is not None
        return self.request.site.links

    @property
    def follows_data(self) -> bool:
        """Whether it records which pieces the steps name. Otherwise only their counts matter."""
        return self._log is not None

    @property
    def output(self) -> int:
        return self.pieces

    @property
    def scratch(self) -> int:
        return 2 * self.pieces

    @property
    def present_lane(self) -> int:
        """The lane that steps go to by default, as `phase` last chose it."""
        return self._lane

    def shifted(self, distance: int) -> Ints:
        """`(ranks + distance) % n`, which takes no time or memory however many ranks there are."""
        return self._table.turns.by(distance)

    def cut(self, pieces: int) -> None:
        """Cut the buffer into equal pieces: once, before any step."""
        if self._table.n_steps:
            raise InputError("cut() comes before the first step: a buffer is cut once.")
        self.pieces = whole_number(pieces, "the number of pieces", 1, 2**40)

    def phase(self, name: str, lane: int | None = None, after: int | Iterable[int] = ()) -> None:
        """Name the steps that follow, and choose the lane that they go to.

        On each rank they wait for all that is so far written to the lane, or lanes, `after`.
        """
        self._phase = self._table.phase(str(name))
        self._lane = self._lane_of(lane)
        other_lanes = after if isinstance(after, Iterable) else [after]
        for other in other_lanes:
            if other != self._lane:
                end_of_other = self.wait(self.ranks, lane=other)
                self.wait(self.ranks, end_of_other)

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
        return self._add(Kind.SEND, src, lane, as_named(pieces, len(src)), None, dst, channel, fraction)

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
        return self._receive(dst, src, as_named(into, len(dst)), reduce, lane, channel, fraction)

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
        """All the sends, and then all the receives. The pieces keep their numbers unless `into` is given."""
        src, dst = self._pairs(src, dst)
        sent = as_named(pieces, len(src))
        self._add(Kind.SEND, src, lane, sent, None, dst, None, fraction)
        stored = sent if into is None else as_named(into, len(dst))
        return self._receive(dst, src, stored, reduce, lane, None, fraction)

    def relay(
        self, src: ArrayLike, dst: ArrayLike, pieces: Pieces, *, reduce: bool = False, lane: int | None = None
    ) -> range:
        """One transfer after another, so that a rank can pass on what it received earlier in the call."""
        src, dst = self._pairs(src, dst)
        spans = as_named(pieces, len(src))
        steps = [_Steps(Kind.SEND, src, dst, reads=spans), *_arrival(dst, src, spans, reduce)]
        return self._add_interleaved(steps, self._amount(count_of(spans)), lane, None)

    def forward(
        self,
        src: Ints | Sequence[Ints],
        dst: Ints | Sequence[Ints],
        times: int,
        pieces: Callable[[int], Pieces | list[Span]],
        *,
        reduce: bool = False,
        staggered: bool = False,
    ) -> None:
        """Every rank receives `pieces(k)` from its `src` and sends them on to its `dst`, for each k in turn.

        All the spans have the count of the first. The rows are the same each time, so long rings cost little.
        For several lanes side by side, from the present one on, `src` and `dst` have a row for each and
        `pieces(k)` a span for each. With `staggered` a lane sends to the next one, and the last to the first.
        """
        if times < 1:
            return
        ranks, has_rows = self._ranks(self.ranks), np.ndim(src) > 1

        def by_lane(given: Any) -> Any:
            return given if has_rows else [given]

        def spans_of(k: int) -> list[Any]:
            return [as_named(span, self.n) for span in by_lane(pieces(k))]

        sources = [self._pairs(ranks, row)[1] for row in by_lane(src)]
        targets = [self._pairs(ranks, row)[1] for row in by_lane(dst)]
        lanes = [self._lane + k for k in range(len(sources))]
        channels = lanes[1:] + lanes[:1] if staggered else lanes
        count = count_of(spans_of(0)[0])
        amount = self._amount(count)

        def write_pass(spans: list[Any]) -> None:
            for lane, channel, source, target, span in zip(
                lanes, channels, sources, targets, spans, strict=True
            ):
                self._add(Kind.RECEIVE, ranks, lane, None, None if reduce else span, source, amount=amount)
                if reduce:
                    self._add(Kind.REDUCE, ranks, lane, None, span, amount=amount)
                self._add(Kind.SEND, ranks, lane, span, None, target, channel, amount=amount)

        if self._log:
            for spans in map(spans_of, range(times)):
                if any(np.any(count_of(span) != count) for span in spans):
                    raise InputError("forward() takes the same number of pieces each time.")
                write_pass(spans)
        else:  # The passes differ only in their pieces, which nobody follows, so one stands for all.
            first_batch = self._table.n_batches
            write_pass([None] * len(lanes))
            self._table.repeat(first_batch, times, lag=self.chunks)

    def reduce(self, rank: ArrayLike, pieces: Pieces, into: Pieces, *, lane: int | None = None) -> range:
        """Add some of a rank's pieces to others."""
        rank = self._ranks(rank)
        return self._add(Kind.REDUCE, rank, lane, as_named(pieces, len(rank)), as_named(into, len(rank)))

    def copy(self, rank: ArrayLike, pieces: Pieces, into: Pieces, *, lane: int | None = None) -> range:
        """Copy some of a rank's pieces over others, which takes no time."""
        rank = self._ranks(rank)
        return self._add(Kind.COPY, rank, lane, as_named(pieces, len(rank)), as_named(into, len(rank)))

    def wait(self, rank: ArrayLike, steps: ArrayLike | None = None, *, lane: int | None = None) -> range:
        """Hold a lane of each rank until a step of that rank has ended.

        Without `steps` it holds nothing, and gives rows that another lane can wait for.
        """
        rows = self._add(Kind.WAIT, self._ranks(rank), lane, None, None, amount=0)
        if steps is None:
            return rows
        if isinstance(steps, range):
            awaited: range | Ints = steps
            lowest = min(steps[0], steps[-1]) if steps else 0
        else:
            awaited = integers(steps, "steps").ravel()
            lowest = int(awaited.min(initial=0))
        if len(awaited) != len(rows) or lowest < 0:
            raise InputError("wait() takes one step for each rank, as another method returned them.")
        self._table.wait(rows, awaited)
        return rows

    def stream(
        self, pieces: Pieces, into: Pieces, *, among: ArrayLike | None = None, count: int | None = None
    ) -> range:
        """One in-network step of all ranks, or one for each row of ranks in `among`.

        Each rank gives `pieces`, and takes `into` from the sums that the network makes piece by piece. The
        step streams `count` pieces, by default the whole buffer.
        """
        teams = np.atleast_2d(self.ranks if among is None else integers(among, "ranks"))
        ranks = self._ranks(teams)
        if teams.ndim > 2 or teams.shape[1] < min(2, self.n) or np.bincount(ranks).max(initial=0) > 1:
            raise InputError("among takes rows of two or more ranks, with no rank twice.")
        given, taken = as_named(pieces, len(ranks)), as_named(into, len(ranks))
        gives, takes = (
            np.full(len(ranks), count_of(side) > 0).reshape(teams.shape) for side in (given, taken)
        )
        numbers = [self._table.stream(_team(*each)) for each in zip(teams.copy(), gives, takes, strict=True)]
        peer = np.array(numbers, np.int32).repeat(teams.shape[1])
        amount = self._amount(self.pieces if count is None else whole_number(count, "count", 1, self.pieces))
        self._add(Kind.SEND, ranks, None, given, None, peer, amount=amount)
        return self._add(Kind.RECEIVE, ranks, None, None, taken, peer, amount=amount)

    def compact_schedule(self) -> StepTable:
        """The steps as a compact schedule."""
        table, waits = self._table, self._table.waits
        if (waits >= table.n_steps).any() or (
            table.ranks_at(waits[:, 0]) != table.ranks_at(waits[:, 1])
        ).any():
            raise InputError(
                "wait() was given a step of another rank. Ranks wait for each other by messages."
            )
        return table

    def finish(self) -> Schedule:
        """The flat schedule."""
        data = None
        if self._log:
            data = Data(self.pieces, self.output if self.result_in_output else 0, *self._log.finish())
        return self.compact_schedule().expand(data=data)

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
        amount = self._amount(count_of(into), fraction)
        if len(dst) > 1 and not self._is_rotation(dst) and np.bincount(dst).max() > 1:
            # A rank that receives several messages adds each before it takes the next.
            return self._add_interleaved(_arrival(dst, src, into, reduce), amount, lane, channel)
        self._add(Kind.RECEIVE, dst, lane, None, None, src, channel, amount=amount)
        return self._add(Kind.REDUCE, dst, lane, None, into, amount=amount)

    def _add_interleaved(
        self, steps: list[_Steps], amount: Any, lane: int | None, channel: int | None
    ) -> range:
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
            _channel_of(channel, lane),
        )
        if self._log:
            self._log.add(n, self.pieces, *zip(reads, writes, strict=True))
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
            amount = self._amount(count_of(writes if reads is None else reads), fraction)
        rows = self._table.add(kind, rank, lane, self._phase, amount, peer, _channel_of(channel, lane))
        if self._log:
            self._log.add(len(rank), self.pieces, (reads, writes))
        return rows

    def _amount(self, count: Any, fraction: Any = None) -> Ints | int:
        if self.collective == "barrier":
            return 0
        if fraction is None:
            return self._table.amounts(SIZE, self.pieces, count)
        if not np.all((np.asarray(fraction, float) >= 0) & np.isfinite(fraction)):
            raise InputError("a fraction is negative or not finite.")
        return self._table.amounts(SIZE, 0, fraction)

    def _lane_of(self, lane: int | None) -> int:
        return self._lane if lane is None else whole_number(lane, "a lane", 0, MAX_LANES)

    def _is_rotation(self, ranks: ArrayLike) -> bool:
        return self._table.turns.distance_of(ranks) is not None

    def _ranks(self, value: ArrayLike) -> Ints:
        """Ranks that are checked, and that nobody can change. An array that is read-only is checked once."""
        if value is self.ranks:
            return self.shifted(0)
        if self._is_rotation(value):
            return value  # type: ignore[return-value]
        if id(value) in self._checked:
            return self._checked[id(value)][1]
        ranks = self._table.turns.interned(integers(value, "ranks").ravel())
        if self._is_rotation(ranks):
            return ranks
        # Seen as unsigned, a negative rank is huge, so one maximum checks both ends.
        if len(ranks) and ranks.view(np.uint64).max() >= self.n:
            outside = ranks[(ranks < 0) | (ranks >= self.n)][0]
            raise InputError(f"rank {outside} is outside the group, whose ranks are 0 to {self.n - 1}.")
        ranks = ranks.astype(np.int32)
        if isinstance(value, np.ndarray) and value.flags.owndata and not value.flags.writeable:
            self._checked[id(value)] = value, ranks
        return ranks

    def _pairs(self, rank: ArrayLike, peer: ArrayLike) -> tuple[Ints, Ints]:
        rank, peer = self._ranks(rank), self._ranks(peer)
        if len(rank) != len(peer):
            if 1 not in (len(rank), len(peer)):
                raise InputError(f"{len(rank)} ranks cannot be paired with {len(peer)}.")
            rank, peer = np.broadcast_arrays(rank, peer)
        are_rotations = self._is_rotation(rank) and self._is_rotation(peer)
        has_self_message = rank[0] == peer[0] if are_rotations else (rank == peer).any()
        if has_self_message:
            raise InputError(f"rank {rank[rank == peer][0]} has a message to itself. Use copy() or reduce().")
        if not are_rotations:  # Looking at each of a long ring's rounds would cost more than writing them.
            check_routes(rank, peer)
        return rank, peer


def _team(ranks: Ints, gives: Flags, takes: Flags) -> Team:
    """If only one rank gives data, or only one takes any, that is the root."""
    if np.count_nonzero(gives) == 1:
        return Team(ranks, int(gives.argmax()))
    if np.count_nonzero(takes) == 1:
        return Team(ranks, int(takes.argmax()), inward=True)
    return Team(ranks)


def _channel_of(channel: int | None, lane: int) -> int:
    return lane if channel is None else whole_number(channel, "a channel", 0, MAX_LANES)


def _arrival(dst: Ints, src: Ints, into: Any, reduce: bool) -> list[_Steps]:
    """The steps that take in a message: a receive that stores it, or a receive and a reduction."""
    if reduce:
        return [_Steps(Kind.RECEIVE, dst, src), _Steps(Kind.REDUCE, dst, np.zeros_like(dst), writes=into)]
    return [_Steps(Kind.RECEIVE, dst, src, writes=into)]
