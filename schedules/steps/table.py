"""Rows of steps, kept as the batches in which they were written until a `Schedule` is asked for."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from schedules.arrays import Ints
from schedules.collectives import Request
from schedules.errors import TooLarge
from schedules.limits import MAX_BATCHES, MAX_LANES, MAX_STEPS
from schedules.steps.batch import CHANNEL, LANE, Batch, Turns
from schedules.steps.compact import FLAT, Extent
from schedules.steps.schedule import SIZE, STEP_COLUMNS, Amount, Kind, Schedule

_COMPARED = 8  # Earlier batches that look like a new one.
T = TypeVar("T")


class _Loop(NamedTuple):
    """Some batches that run `times` times. A message is received `lag` passes after it is sent, or fewer."""

    n_batches: int
    times: int
    lag: int


class StepTable:
    """A `CompactSchedule` that knows nothing of collectives or data. A `Builder` writes to one."""

    def __init__(self, n_ranks: int, request: Request | None = None) -> None:
        self.n_ranks, self.request = n_ranks, request
        self.n_steps = 0  # In the flat schedule.
        self.teams: dict[int, Ints] = {}  # The ranks of each in-network step, by its name.
        self.skips: list[tuple[int, int, int]] = []  # Those of short forms that were copied in.
        self.is_even = False  # If so, any move keeps it, and a rank runs the steps of its class's first.
        self._n_stored = 0
        self._batches: list[Batch] = []
        self._loops: dict[int, _Loop] = {}  # By the first batch.
        self._waits: list[Ints] = [np.zeros((0, 2), np.int64)]
        self._in_step: list[tuple[Batch, Batch]] = []  # Further waits: each step for that at its place.
        self._kinds: dict[Hashable, list[Batch]] = {}
        self._by_row: dict[int, Batch] = {}
        self._amounts = {Amount(SIZE, 0, 0): 0}
        self._phases: dict[str, int] = {}
        self._memories: dict[str, int] = {}

    @classmethod
    def of(cls, schedule: Schedule) -> StepTable:
        """A flat schedule as an outline."""
        table = cls(schedule.n_ranks, schedule.request)
        sends = np.flatnonzero((schedule.peer < 0) & (schedule.kind == Kind.SEND))
        sends = sends[np.argsort(schedule.peer[sends], kind="stable")]
        names, starts = np.unique(schedule.peer[sends], return_index=True)
        teams = dict(zip(names.tolist(), np.split(schedule.rank[sends], starts[1:]), strict=False))
        table.copy(replace(schedule, teams=teams))
        return table

    @cached_property
    def turns(self) -> Turns:
        return Turns(self.n_ranks)

    @property
    def n_batches(self) -> int:
        return len(self._batches)

    @property
    def n_lanes(self) -> int:
        return 1 + max((batch.most(LANE) for batch in self._batches), default=0)

    @property
    def width(self) -> int:
        """How many lanes and channel numbers it takes."""
        return max(self.n_lanes, 1 + max((batch.most(CHANNEL) for batch in self._batches), default=0))

    @property
    def reach(self) -> int:
        return self.n_ranks

    @property
    def waits(self) -> Ints:
        """Those that are not plainly between steps of one rank."""
        return np.concatenate(self._waits)

    @property
    def n_messages(self) -> int:
        return sum(batch.n_sends * times for run, times, _ in self._passes(FLAT) for batch in run)

    def amount(self, amount: Amount) -> int:
        return _place_of(amount, self._amounts)

    def amounts(self, quantity: str, cut: int, counts: ArrayLike) -> Ints | int:
        if type(counts) is int or np.ndim(counts) == 0:
            return self.amount(Amount(quantity, cut, float(counts)))  # type: ignore[arg-type]
        distinct, places = np.unique(counts, return_inverse=True)
        found = np.array([self.amount(Amount(quantity, cut, float(c))) for c in distinct], np.int32)
        return int(found[0]) if len(found) == 1 else found[places]

    def phase(self, name: str) -> int:
        if (
            len(self._phases) >= np.iinfo(np.dtype(STEP_COLUMNS["phase"]).name).max
            and name not in self._phases
        ):
            raise TooLarge(f"the schedule has more than {len(self._phases):,} named phases, the limit.")
        return _place_of(name, self._phases)

    def memory(self, name: str) -> int:
        return _place_of(name, self._memories)

    def stream(self, team: Ints) -> int:
        """The name of a new in-network step."""
        self.teams[name := -1 - len(self.teams)] = team
        return name

    def add(
        self,
        kind: Kind | Ints,
        rank: Ints,
        lane: ArrayLike,
        phase: ArrayLike,
        amount: ArrayLike = 0,
        peer: ArrayLike = 0,
        channel: ArrayLike = 0,
    ) -> range:
        """Add a step for each of `rank`, and return their rows. The arrays must not change afterwards."""
        first, turn = self.n_steps, self.turns.of(rank)
        peers_turn = None if turn is None else self.turns.of(peer)
        self.n_steps += len(rank)
        if turn is None or (peers_turn is None and isinstance(peer, np.ndarray)):
            self._n_stored += len(rank)
            check_steps(self._n_stored)
        check_batches(len(self._batches) + 1)
        self._batches.append(Batch(first, (kind, rank, lane, peer, channel, amount, phase), turn, peers_turn))
        if len(rank):
            self._by_row[first] = self._batches[-1]
        return range(first, self.n_steps)

    def repeat(self, first_batch: int, times: int, lag: int) -> None:
        """The batches from this one on, which wait for nothing, run `times` times in all."""
        self._loops[first_batch] = _Loop(len(self._batches) - first_batch, times, lag)
        self.n_steps += (times - 1) * (self.n_steps - self._batches[first_batch].first_row)

    def wait(self, steps: ArrayLike, for_steps: ArrayLike) -> None:
        if isinstance(steps, range) and isinstance(for_steps, range) and steps.step == for_steps.step == 1:
            one, other = self._by_row.get(steps.start), self._by_row.get(for_steps.start)
            is_whole = one and other and len(steps) == len(for_steps) == len(one.rank)
            if one and other and is_whole and np.array_equal(one.rank, other.rank):
                self._in_step.append((one, other))
                return
        self._waits.append(np.column_stack((steps, for_steps)).astype(np.int64))

    def copy(self, block: Schedule, lane: int = 0, channel: int = 0, via: int | None = None) -> range:
        """Add a schedule on the same ranks, with its lanes and channel numbers raised by so much."""
        amounts = [self.amount(a if via is None else a._replace(via=via)) for a in block.amounts]
        phases, peer = [self.phase(name) for name in block.phases], block.peer
        if block.memories or block.teams:
            peer, accesses = peer.copy(), (block.kind == Kind.LOAD) | (block.kind == Kind.STORE)
            peer[accesses] = np.array([self.memory(name) for name in block.memories], int)[peer[accesses]]
            peer[peer < 0] = _renamed(
                peer[peer < 0], {n: self.stream(team) for n, team in block.teams.items()}
            )
        phase, amount = np.array(phases, np.int16)[block.phase], np.array(amounts, np.int32)[block.amount]
        rows = self.add(
            block.kind, block.rank, block.lane + lane, phase, amount, peer, block.channel + channel
        )
        self.wait(*(block.waits + rows.start).T)
        self.skips += [(first + rows.start, end + rows.start, times) for first, end, times in block.skips]
        return rows

    def ranks_at(self, rows: Ints) -> Ints:
        """The rank of each of some rows of the flat schedule."""
        found = np.empty(len(rows), np.int64)
        for batch, chosen, places in self._by_batch(rows):
            found[chosen] = batch.rank[places]
        return found

    def is_invariant_under(self, move: Ints) -> bool:
        if self.is_even:
            return True
        if not all(batch.is_invariant_under(move) for batch in self._batches[:1]):  # Most moves fail at once.
            return False
        batches = self._unlike(self.turns.of(self.turns.interned(move)) is not None)
        for place, batch in enumerate(batches):
            if not batch.is_invariant_under(move):
                batches.insert(0, batches.pop(place))  # It is the likeliest to rule out the next move too.
                return False
        waits = self.waits
        moved = np.empty(waits.shape, np.int64)
        for batch, chosen, places in self._by_batch(waits.ravel()):
            moved.flat[chosen] = batch.first_row + batch.images(move)[places]
        return np.array_equal(waits[np.lexsort(waits.T)], moved[np.lexsort(moved.T)])

    def count(self, extent: Extent = FLAT) -> int:
        share = 1 if extent.ranks is None else len(extent.ranks) / self.n_ranks
        return round(share * sum(len(b.rank) * times for run, times, _ in self._passes(extent) for b in run))

    def expand(self, extent: Extent = FLAT, **more: Any) -> Schedule:
        check_steps(self.count(extent))
        kept = extent.ranks if extent.ranks is not None and len(extent.ranks) < self.n_ranks else None
        is_kept = np.isin(np.arange(self.n_ranks), kept) if kept is not None else None
        runs = [
            ([(batch, batch.places_of(kept, is_kept)) for batch in run], times, skipped)
            for run, times, skipped in self._passes(extent)
        ]
        total = sum(len(b.rank if p is None else p) * times for run, times, _ in runs for b, p in run)
        columns: dict[str, Any] = {name: np.empty(total, dtype) for name, dtype in STEP_COLUMNS.items()}
        end, skips, written = 0, list(self.skips), {}
        for run, times, skipped in runs:
            first = end
            for batch, places in run:
                if len(batch.rank):
                    written[batch.first_row] = end, places
                end = batch.write(columns.values(), end, places)
            if times > 1:
                for column in columns.values():
                    column[end : first + times * (end - first)].reshape(times - 1, -1)[:] = column[first:end]
                first, end = end + (times - 2) * (end - first), first + times * (end - first)
            skips += [(first, end, skipped)] if skipped and end > first else []
        waits = self.waits if total == self.n_steps else self._rows_written(self.waits, written)
        pairs: list[np.ndarray] = [waits]
        for one, other in self._in_step:
            (first, places), awaited = written[one.first_row], written[other.first_row][0]
            pairs.append(np.arange(len(one.rank if places is None else places))[:, None] + [first, awaited])
        waits = np.concatenate(pairs)
        names = np.unique(columns["peer"][columns["peer"] < 0]).tolist() if self.teams else []
        return Schedule(
            self.n_ranks,
            waits=waits[np.argsort(waits[:, 0], kind="stable")],
            amounts=tuple(self._amounts),
            phases=tuple(self._phases),
            memories=tuple(self._memories),
            request=self.request,
            skips=tuple(skips),
            teams={name: self.teams[name] for name in names if name in self.teams},
            **columns,
            **more,
        )

    def _unlike(self, is_turn: bool) -> list[Batch]:
        """One of each kind of batch that a move could change. Chunks and rounds repeat a few kinds."""
        if (key := (is_turn, len(self._batches))) not in self._kinds:
            found: dict[Hashable, list[Batch]] = {}
            for batch in self._batches:
                if not (is_turn and batch.is_uniform):
                    alike = found.setdefault(batch.likeness, [])
                    alike += [batch] * (not any(map(batch.is_like, alike[-_COMPARED:])))
            self._kinds[key] = [batch for alike in found.values() for batch in alike]
        return self._kinds[key]

    def _passes(self, extent: Extent) -> Iterator[tuple[list[Batch], int, int]]:
        """Runs of batches, each with the passes that are written and those that are skipped."""
        share, end = 1 if extent.ranks is None else len(extent.ranks) / self.n_ranks, 0
        for first, (n_batches, times, lag) in self._loops.items():
            yield self._batches[end:first], 1, 0
            run, end = self._batches[first : first + n_batches], first + n_batches
            fitting = min(times, extent.loop_steps / (share * sum(len(b.rank) for b in run) or 1))
            head = max(2 * lag + 2, int(fitting))
            head += (times - head) % lag
            yield (run, head, times - head) if times > 2 * head else (run, times, 0)
        yield self._batches[end:], 1, 0

    def _by_batch(self, rows: Ints) -> Iterator[tuple[Batch, Ints, Ints]]:
        """Each batch that holds some of the rows, with their places in `rows` and in the batch."""
        of_row = np.searchsorted([batch.first_row for batch in self._batches], rows, side="right") - 1
        order = np.argsort(of_row, kind="stable")
        for chosen in np.split(order, np.flatnonzero(np.diff(of_row[order])) + 1) if len(rows) else ():
            batch = self._batches[of_row[chosen[0]]]
            yield batch, chosen, rows[chosen] - batch.first_row

    def _rows_written(self, waits: Ints, written: Mapping[int, tuple[int, Ints | None]]) -> Ints:
        """Waits, with the rows that their steps have in a short form. Those of other ranks are dropped."""
        rows = np.empty(waits.size, np.int64)
        for batch, chosen, places in self._by_batch(waits.ravel()):
            first, kept = written[batch.first_row]
            if kept is None:
                rows[chosen] = first + places
            else:
                at = np.searchsorted(kept, places)
                rows[chosen] = np.where(np.append(kept, -1)[at] == places, first + at, -1)
        return (pairs := rows.reshape(-1, 2))[pairs[:, 0] >= 0]


def check_steps(steps: float) -> None:
    if steps > MAX_STEPS:
        raise TooLarge(
            f"the schedule has more than {MAX_STEPS:,} steps, which is the limit. "
            "Use fewer chunks, or an algorithm with fewer messages, such as hierarchical."
        )


def check_batches(batches: int) -> None:
    if batches > MAX_BATCHES:
        raise TooLarge(
            f"the schedule is written in more than {MAX_BATCHES:,} calls, which is the limit. "
            "Use an algorithm with fewer rounds, such as hierarchical, or write rings with forward()."
        )


def check_lanes(lanes: int) -> None:
    if lanes > MAX_LANES:
        raise TooLarge(f"a rank has more than {MAX_LANES:,} lanes or channel numbers, which is the limit.")


def _renamed(names: Ints, new: Mapping[int, int]) -> Ints:
    distinct, places = np.unique(names, return_inverse=True)
    return np.array([new[name] for name in distinct.tolist()], np.int32)[places]


def _place_of(key: T, places: dict[T, int]) -> int:
    return places.setdefault(key, len(places))
