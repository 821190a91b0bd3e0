"""Rows of steps, kept as the batches in which they were written until a `Schedule` is asked for."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from schedules.arrays import Ints, indices_by_key
from schedules.collectives import Request
from schedules.errors import TooLarge
from schedules.limits import MAX_BATCHES, MAX_LANES, MAX_STEPS
from schedules.network.streams import Team
from schedules.steps.batch import CHANNEL, LANE, Batch, Rotations
from schedules.steps.compact import FLAT, Extent
from schedules.steps.schedule import SIZE, STEP_COLUMNS, Amount, Kind, Schedule

_MAX_PHASES = int(np.iinfo(np.int16).max)
_MAX_COMPARISONS = 8  # A batch is compared with at most this many earlier ones of the same fingerprint.
# A collective with more sizes of message than this, such as a gather along a chain, sends whole pieces. Each
# size that is rounded on its own is one more feature in every path.
MAX_ROUNDED_SIZES = 32
T = TypeVar("T")


class _Loop(NamedTuple):
    """Some batches that run `times` times. A message is received `lag` passes after it is sent, or fewer."""

    n_batches: int
    times: int
    lag: int


class _Run(NamedTuple):
    """Consecutive batches, with how many passes over them are written and how many are left out."""

    batches: list[Batch]
    times: int = 1
    skipped: int = 0


class _Written(NamedTuple):
    """Where a batch went in an expanded schedule, and which of its steps did. None is all of them."""

    first_row: int
    steps: Ints | None


class StepTable:
    """A `CompactSchedule` that knows nothing of collectives or data. A `Builder` writes to one."""

    def __init__(self, n_ranks: int, request: Request | None = None) -> None:
        self.n_ranks, self.request = n_ranks, request
        self.n_steps = 0  # In the flat schedule.
        self.teams: dict[int, Team] = {}  # Those of the in-network steps, by their negative peer numbers.
        self.skips: list[tuple[int, int, int]] = []  # Those of partly expanded schedules that were copied in.
        self.is_fully_symmetric = False  # As `Algorithm.is_fully_symmetric`.
        self.circulates = False  # As `Schedule.circulates`.
        self._n_stored = 0  # The steps that take memory. Those of rotations do not.
        self._batches: list[Batch] = []
        self._batch_at_row: dict[int, Batch] = {}
        self._loops: dict[int, _Loop] = {}  # By the index of the first batch.
        self._waits: list[Ints] = [np.zeros((0, 2), np.int64)]
        # Pairs of batches on the same ranks. Step i of the first waits for step i of the second.
        self._batch_waits: list[tuple[Batch, Batch]] = []
        self._distinct_cache: dict[Hashable, list[Batch]] = {}
        self._amounts = {Amount(SIZE, 0, 0): 0}
        self._phases: dict[str, int] = {}
        self._memories: dict[str, int] = {}

    @classmethod
    def of(cls, schedule: Schedule) -> StepTable:
        """A table that holds a flat schedule."""
        table = cls(schedule.n_ranks, schedule.request)
        table.copy(schedule)
        return table

    @cached_property
    def turns(self) -> Rotations:
        return Rotations(self.n_ranks)

    @property
    def n_batches(self) -> int:
        return len(self._batches)

    @property
    def n_lanes(self) -> int:
        return 1 + max((batch.column_max(LANE) for batch in self._batches), default=0)

    @property
    def width(self) -> int:
        """How many lanes and channel numbers it takes."""
        return max(self.n_lanes, 1 + max((batch.column_max(CHANNEL) for batch in self._batches), default=0))

    @property
    def reach(self) -> int:
        return self.n_ranks

    @property
    def waits(self) -> Ints:
        """Pairs of a step's row and the row that it waits for, except those between whole batches."""
        return np.concatenate(self._waits)

    @property
    def n_messages(self) -> int:
        return sum(batch.n_sends * times for batches, times, _ in self._runs(FLAT) for batch in batches)

    def amount(self, amount: Amount) -> int:
        """The index of an amount, for `add`. `phase` and `memory` do the same for names."""
        return _intern(amount, self._amounts)

    def amounts(self, quantity: str, cut: int, counts: ArrayLike) -> Ints | int:
        """`amount` for each of `counts`, or one index if they are all equal."""
        if type(counts) is int or np.ndim(counts) == 0:
            return self.amount(Amount(quantity, cut, float(counts)))  # type: ignore[arg-type]
        distinct, inverse = np.unique(counts, return_inverse=True)
        indices = np.array([self.amount(Amount(quantity, cut, float(c))) for c in distinct], np.int32)
        return int(indices[0]) if len(indices) == 1 else indices[inverse]

    def phase(self, name: str) -> int:
        if len(self._phases) >= _MAX_PHASES and name not in self._phases:
            raise TooLarge(f"the schedule has more than {_MAX_PHASES:,} named phases, the limit.")
        return _intern(name, self._phases)

    def memory(self, name: str) -> int:
        return _intern(name, self._memories)

    def stream(self, team: Team) -> int:
        """The negative peer number of a new in-network step of this team."""
        peer = -1 - len(self.teams)
        self.teams[peer] = team
        return peer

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
        first, rank_rotation = self.n_steps, self.turns.distance_of(rank)
        peer_rotation = None if rank_rotation is None else self.turns.distance_of(peer)
        self.n_steps += len(rank)
        if rank_rotation is None or (peer_rotation is None and isinstance(peer, np.ndarray)):
            self._n_stored += len(rank)
            check_steps(self._n_stored)
        check_batches(len(self._batches) + 1)
        batch = Batch(first, (kind, rank, lane, peer, channel, amount, phase), rank_rotation, peer_rotation)
        self._batches.append(batch)
        if len(rank):
            self._batch_at_row[first] = batch
        return range(first, self.n_steps)

    def repeat(self, first_batch: int, times: int, lag: int) -> None:
        """The batches from this one on, which wait for nothing, run `times` times in all."""
        self.circulates = True
        self._loops[first_batch] = _Loop(len(self._batches) - first_batch, times, lag)
        self.n_steps += (times - 1) * (self.n_steps - self._batches[first_batch].first_row)

    def wait(self, steps: ArrayLike, for_steps: ArrayLike) -> None:
        """Make each of the rows `steps` wait for the matching row of `for_steps`."""
        waiting, awaited = self._whole_batch(steps), self._whole_batch(for_steps)
        if waiting and awaited and np.array_equal(waiting.rank, awaited.rank):
            self._batch_waits.append((waiting, awaited))
        else:
            self._waits.append(np.column_stack((steps, for_steps)).astype(np.int64))

    def copy(self, block: Schedule, lane: int = 0, channel: int = 0, via: int | None = None) -> range:
        """Add a schedule on the same ranks, with its lanes and channel numbers raised by so much."""
        amounts = [self.amount(a if via is None else a._replace(via=via)) for a in block.amounts]
        phases = [self.phase(name) for name in block.phases]
        rows = self.add(
            block.kind,
            block.rank,
            block.lane + lane,
            np.array(phases, np.int16)[block.phase],
            np.array(amounts, np.int32)[block.amount],
            self._renumbered_peers(block),
            block.channel + channel,
        )
        self.circulates |= block.circulates
        self.add_waits_and_skips(block.waits, block.skips, rows.start)
        return rows

    def add_waits_and_skips(self, waits: Ints, skips: Iterable[tuple[int, int, int]], first_row: int) -> None:
        """Add those of a schedule whose steps were added from `first_row` on."""
        self.wait(*(waits + first_row).T)
        self.skips += [(first + first_row, end + first_row, times) for first, end, times in skips]

    def ranks_at(self, rows: Ints) -> Ints:
        """The rank of each of some rows of the flat schedule."""
        ranks = np.empty(len(rows), np.int64)
        for batch, chosen, steps in self._by_batch(rows):
            ranks[chosen] = batch.rank[steps]
        return ranks

    def is_invariant_under(self, move: Ints) -> bool:
        if self.is_fully_symmetric:
            return True
        if self._batches and not self._batches[0].is_invariant_under(move):  # Most moves fail at once.
            return False
        is_rotation = self.turns.distance_of(self.turns.interned(move)) is not None
        batches = self._distinct_batches(skip_uniform=is_rotation)
        for index, batch in enumerate(batches):
            if not batch.is_invariant_under(move):
                batches.insert(0, batches.pop(index))  # It is the likeliest to rule out the next move too.
                return False
        waits = self.waits
        moved = np.empty(waits.shape, np.int64)
        for batch, chosen, steps in self._by_batch(waits.ravel()):
            moved.flat[chosen] = batch.first_row + batch.images(move)[steps]
        return np.array_equal(waits[np.lexsort(waits.T)], moved[np.lexsort(moved.T)])

    def crosses(self, position: Ints) -> bool:
        in_network = any(np.ptp(position[team.ranks]) for team in self.teams.values())
        return in_network or any(batch.crosses(position) for batch in self._batches)

    def count(self, extent: Extent = FLAT) -> int:
        on_all_ranks = sum(len(batch.rank) * run.times for run in self._runs(extent) for batch in run.batches)
        return round(self._share_of_ranks(extent) * on_all_ranks)

    def expand(self, extent: Extent = FLAT, **more: Any) -> Schedule:
        """`more` are further fields of the `Schedule`."""
        check_steps(self.count(extent))
        columns, skips, written = self._write_columns(extent)
        is_flat = len(columns["kind"]) == self.n_steps
        pairs: list[np.ndarray] = [self.waits if is_flat else self._renumbered_waits(written)]
        for waiting, awaited in self._batch_waits:
            first_row, steps = written[waiting.first_row]
            first_pair = [first_row, written[awaited.first_row].first_row]
            pairs.append(np.arange(waiting.count(steps))[:, None] + first_pair)
        waits = np.concatenate(pairs)
        streams = np.unique(columns["peer"][columns["peer"] < 0]).tolist() if self.teams else []
        return Schedule(
            self.n_ranks,
            waits=waits[np.argsort(waits[:, 0], kind="stable")],
            amounts=self._listed_amounts(),
            phases=tuple(self._phases),
            memories=tuple(self._memories),
            request=self.request,
            skips=(*self.skips, *skips),
            teams={peer: self.teams[peer] for peer in streams if peer in self.teams},
            circulates=self.circulates,
            **columns,
            **more,
        )

    def _listed_amounts(self) -> tuple[Amount, ...]:
        if self.request and sum(amount.cut > 0 for amount in self._amounts) > MAX_ROUNDED_SIZES:
            return tuple(amount._replace(rounds_each_piece=True) for amount in self._amounts)
        return tuple(self._amounts)

    def _write_columns(
        self, extent: Extent
    ) -> tuple[dict[str, Any], list[tuple[int, int, int]], dict[int, _Written]]:
        """The schedule's columns, its `skips`, and where each batch went, by its row in the flat schedule."""
        runs = list(self._runs(extent))
        wanted: list[list[Ints | None]]  # For each batch of each run: the steps to write.
        if extent.ranks is None or len(extent.ranks) == self.n_ranks:
            wanted = [[None] * len(run.batches) for run in runs]
        else:
            is_wanted = np.isin(np.arange(self.n_ranks), extent.ranks)
            wanted = [[batch.steps_of(extent.ranks, is_wanted) for batch in run.batches] for run in runs]
        n_rows = sum(
            run.times * sum(map(Batch.count, run.batches, steps))
            for run, steps in zip(runs, wanted, strict=True)
        )
        columns: dict[str, Any] = {name: np.empty(n_rows, dtype) for name, dtype in STEP_COLUMNS.items()}
        end, skips, written = 0, [], {}
        for run, steps_by_batch in zip(runs, wanted, strict=True):
            first = end
            for batch, steps in zip(run.batches, steps_by_batch, strict=True):
                if len(batch.rank):
                    written[batch.first_row] = _Written(end, steps)
                end = batch.write(columns.values(), end, steps)
            pass_rows = end - first
            if run.times > 1:
                end = first + run.times * pass_rows
                for column in columns.values():
                    passes = column[first:end].reshape(run.times, pass_rows)
                    passes[1:] = column[first : first + pass_rows]
            if run.skipped and pass_rows:
                skips.append((end - pass_rows, end, run.skipped))
        return columns, skips, written

    def _whole_batch(self, rows: ArrayLike) -> Batch | None:
        """The batch of exactly these rows, if they are a range that `add` returned."""
        if not isinstance(rows, range) or rows.step != 1:
            return None
        batch = self._batch_at_row.get(rows.start)
        return batch if batch and len(batch.rank) == len(rows) else None

    def _renumbered_peers(self, block: Schedule) -> Ints:
        """Another schedule's peers, with its memories and in-network steps given this table's numbers."""
        if not block.memories and not block.teams:
            return block.peer
        peer = block.peer.copy()
        is_access = (block.kind == Kind.LOAD) | (block.kind == Kind.STORE)
        peer[is_access] = np.array([self.memory(name) for name in block.memories], int)[peer[is_access]]
        new_number = {old: self.stream(team) for old, team in block.teams.items()}
        streams, inverse = np.unique(peer[peer < 0], return_inverse=True)
        peer[peer < 0] = np.array([new_number[old] for old in streams.tolist()], np.int32)[inverse]
        return peer

    def _distinct_batches(self, skip_uniform: bool) -> list[Batch]:
        """One of each set of batches with the same symmetries. Chunks and rounds repeat a few of those."""
        key = skip_uniform, len(self._batches)
        if key not in self._distinct_cache:
            by_fingerprint: dict[Hashable, list[Batch]] = {}
            for batch in {batch.identity: batch for batch in self._batches}.values():
                if skip_uniform and batch.is_uniform:
                    continue
                similar = by_fingerprint.setdefault(batch.fingerprint, [])
                if not any(map(batch.has_symmetries_of, similar[-_MAX_COMPARISONS:])):
                    similar.append(batch)
            self._distinct_cache[key] = [batch for similar in by_fingerprint.values() for batch in similar]
        return self._distinct_cache[key]

    def _share_of_ranks(self, extent: Extent) -> float:
        return 1 if extent.ranks is None else len(extent.ranks) / self.n_ranks

    def _runs(self, extent: Extent) -> Iterator[_Run]:
        """All the batches, in order, as loops and the stretches between them."""
        end = 0
        for first, (n_batches, times, lag) in self._loops.items():
            yield _Run(self._batches[end:first])
            end = first + n_batches
            body = self._batches[first:end]
            pass_steps = self._share_of_ranks(extent) * sum(len(batch.rank) for batch in body)
            affordable = int(min(times, extent.loop_steps / (pass_steps or 1)))
            written = max(2 * lag + 2, affordable)  # Enough passes for the pipeline to fill and repeat.
            written += (times - written) % lag  # Leave out only whole multiples of the lag.
            yield _Run(body, written, times - written) if times > 2 * written else _Run(body, times)
        yield _Run(self._batches[end:])

    def _by_batch(self, rows: Ints) -> Iterator[tuple[Batch, Ints, Ints]]:
        """Each batch that holds some of the rows, with their indices in `rows` and in the batch."""
        batch_of_row = np.searchsorted([batch.first_row for batch in self._batches], rows, side="right") - 1
        for chosen in indices_by_key(batch_of_row):
            batch = self._batches[batch_of_row[chosen[0]]]
            yield batch, chosen, rows[chosen] - batch.first_row

    def _renumbered_waits(self, written: Mapping[int, _Written]) -> Ints:
        """`waits`, by the rows of a partly expanded schedule. Those of ranks that it lacks are dropped."""
        flat_rows = self.waits.ravel()
        rows = np.empty(len(flat_rows), np.int64)
        for batch, chosen, steps in self._by_batch(flat_rows):
            first_row, kept = written[batch.first_row]
            if kept is None:
                rows[chosen] = first_row + steps
            else:
                index = np.searchsorted(kept, steps)
                is_kept = np.append(kept, -1)[index] == steps
                rows[chosen] = np.where(is_kept, first_row + index, -1)
        waits = rows.reshape(-1, 2)
        return waits[waits[:, 0] >= 0]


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


def _intern(key: T, indices: dict[T, int]) -> int:
    return indices.setdefault(key, len(indices))
