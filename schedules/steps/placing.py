"""Putting groups' schedules on a machine's ranks, with the steps that open and close a collective."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from schedules.arrays import Ints, count_up
from schedules.collectives import COLLECTIVES, Holding
from schedules.steps.compact import FLAT, Extent
from schedules.steps.schedule import LAUNCH, SIZE, Amount, Kind, Schedule
from schedules.steps.table import StepTable, check_lanes, check_steps


@dataclass(frozen=True)
class Frame:
    """What surrounds an algorithm's steps."""

    home: str | None = None  # The memory that inputs are loaded from and results stored to.
    late: Mapping[int, Amount] = field(default_factory=dict)  # Start delays by machine rank.
    quantity: str = SIZE  # What the size is called in the whole schedule.
    prefix: str = ""  # Goes before the name of each phase.


@dataclass(frozen=True, eq=False)
class Placement:
    """The `CompactSchedule` of a collective: each group's steps, once for each row of its machine ranks.

    All groups run at once. A rank that is in several has lanes and channels of its own for each.
    """

    n_ranks: int
    groups: Sequence[tuple[StepTable, Ints]]
    frame: Frame

    @cached_property
    def width(self) -> int:
        """How many lanes and channel numbers it takes, if no rank is in two groups."""
        return max(steps.width for steps, _ in self.groups)

    @property
    def reach(self) -> int:
        return 1 + max(int(members.max()) for _, members in self.groups)

    def is_invariant_under(self, move: Ints) -> bool:
        late = self.frame.late
        if self._overlap or any(late.get(int(move[rank])) != delay for rank, delay in late.items()):
            return False
        for (steps, members), places in zip(self.groups, self._places, strict=True):
            group, position = np.divmod(places[move[members]], members.shape[1])
            if group.min() < 0 or (group != group[:, :1]).any():
                return False
            moves = position[:1] if (position == position[0]).all() else np.unique(position, axis=0)
            if not all(self._keeps(steps, within) for within in moves):
                return False
        return True

    def count(self, extent: Extent = FLAT) -> int:
        return sum(
            (steps.count(own) + 4 * len(own.ranks)) * int(np.count_nonzero(kept)) // len(own.ranks)
            for steps, _, kept, own in self._parts(extent)
            if own.ranks is not None
        )

    def expand(self, extent: Extent = FLAT) -> Schedule:
        check_steps(self.count(extent))
        table = StepTable(self.n_ranks)
        width = self.width
        next_layer = np.zeros(self.n_ranks if self._overlap else 0, np.int64)
        for steps, members, kept, own in self._parts(extent):
            layers = np.zeros(len(members), np.int64)
            for index, row in enumerate(members if self._overlap else ()):
                layers[index] = next_layer[row].max()
                next_layer[row] = layers[index] + 1
            check_lanes((int(layers.max()) + 1) * width)
            _place(table, steps.expand(own), members, kept, layers * width, steps.n_lanes, self.frame)
        return table.expand()

    @cached_property
    def _overlap(self) -> bool:
        return sum(len(members) for _, members in self.groups) > 1 and bool(
            np.bincount(np.concatenate([members.ravel() for _, members in self.groups])).max() > 1
        )

    @cached_property
    def _places(self) -> list[Ints]:
        """For each shape of group, the place of each machine rank in its flattened members, or -1."""
        found = []
        for _, members in self.groups:
            found.append(np.full(self.n_ranks, -1))
            found[-1][members.ravel()] = np.arange(members.size)
        return found

    def _keeps(self, steps: StepTable, move: Ints) -> bool:
        """Loads and stores depend on the root and the traffic."""
        request = steps.request
        assert request is not None
        if (move == np.arange(len(move))).all():
            return True
        has_root = COLLECTIVES[request.collective].rooted and move[int(request.root)] != request.root
        traffic = np.array(request.traffic or 0)
        if has_root or (traffic.ndim and (traffic[np.ix_(move, move)] != traffic).any()):
            return False
        return steps.is_invariant_under(move)

    def _parts(self, extent: Extent) -> Iterator[tuple[StepTable, Ints, np.ndarray, Extent]]:
        """For each shape: the groups with a rank that is wanted, which ranks those are, and what to write."""
        is_kept = np.full(self.n_ranks, extent.ranks is None)
        is_kept[[] if extent.ranks is None else extent.ranks] = True
        for steps, members in self.groups:
            kept = is_kept[members]
            if (rows := kept.any(axis=1)).any():
                positions = np.flatnonzero(kept.any(axis=0))
                loop_steps = extent.loop_steps * len(positions) / np.count_nonzero(kept)
                yield steps, members[rows], kept[rows], Extent(positions, loop_steps)


def _place(
    table: StepTable,
    schedule: Schedule,
    members: Ints,
    kept: np.ndarray,
    lanes: Ints,
    n_lanes: int,
    frame: Frame,
) -> None:
    assert schedule.request is not None
    copy, position = np.nonzero(kept)
    ranks, lane = members[copy, position], lanes[copy]
    collective = COLLECTIVES[schedule.request.collective]

    def add(kind: Kind, phase: str, amount: Ints | int = 0, offset: int = 0) -> range:
        return table.add(kind, ranks, lane + offset, table.phase(frame.prefix + phase), amount)

    def access(kind: Kind, phase: str, holding: Holding) -> None:
        if frame.home is not None and holding != "nothing":
            holders, amount = _held(table, schedule, holding, kind, frame.quantity)
            chosen = holders[position]
            amounts = np.broadcast_to(amount, len(holders))[position[chosen]]
            name = table.phase(frame.prefix + phase)
            table.add(kind, ranks[chosen], lane[chosen], name, amounts, table.memory(frame.home))

    add(Kind.DELAY, "launch", table.amount(Amount(LAUNCH, 0, 1)))
    late = np.flatnonzero(np.isin(ranks, list(frame.late))) if frame.late else ()
    if len(late):
        delays = np.array([table.amount(frame.late[rank]) for rank in ranks[late].tolist()])
        table.add(Kind.DELAY, ranks[late], lane[late], table.phase(frame.prefix + "late start"), delays)
    access(Kind.LOAD, "load", collective.input)
    for offset in range(1, n_lanes):
        table.wait(*reversed((add(Kind.WAIT, "load"), add(Kind.WAIT, "load", offset=offset))))
    _copy_steps(table, schedule, members, kept, lanes, frame)
    for offset in range(1, n_lanes):
        table.wait(*reversed((add(Kind.WAIT, "store", offset=offset), add(Kind.WAIT, "store"))))
    access(Kind.STORE, "store", collective.result)
    add(Kind.WAIT, "store")


def _held(
    table: StepTable, schedule: Schedule, holding: Holding, kind: Kind, quantity: str
) -> tuple[np.ndarray, Ints | int]:
    """Which ranks of a group load or store, and how much."""
    request, n = schedule.request, schedule.n_ranks
    assert request is not None
    holders = np.arange(n) == request.root if holding == "root" else np.ones(n, bool)
    if request.traffic is not None:
        return holders, table.amounts(quantity, 0, np.sum(request.traffic, axis=int(kind == Kind.LOAD)))
    return holders, table.amount(Amount(quantity, n if holding == "block" else 1, 1))


def _copy_steps(
    table: StepTable, schedule: Schedule, members: Ints, kept: np.ndarray, lanes: Ints, frame: Frame
) -> None:
    """Each step comes for all groups before the next, since in a short form one stands in for another."""
    amounts = [table.amount(a._replace(quantity=frame.quantity)) for a in schedule.amounts]
    phases = [table.phase(frame.prefix + name) for name in schedule.phases]
    members, lanes, waits, skips = (
        members.astype(np.int32),
        lanes.astype(np.int16),
        schedule.waits,
        schedule.skips,
    )
    step: Ints | slice = slice(None)
    copy: Ints | int = 0
    if len(members) > 1:
        wanted = kept.T[schedule.rank]
        step, copy = np.nonzero(wanted)
        before = np.concatenate(([0], np.cumsum(wanted.sum(axis=1))))
        of_wait, turn = count_up(np.diff(before)[waits[:, 0]])
        waits = before[waits[of_wait]] + turn[:, None]
        skips = tuple((int(before[first]), int(before[end]), times) for first, end, times in skips)
    own, lane = schedule.peer[step], lanes[copy]
    peer = members[copy, own.clip(min=0)]
    if schedule.teams:
        streams = np.flatnonzero(own < 0)
        keys, places = np.unique((-own.astype(np.int64) * len(members) + copy)[streams], return_inverse=True)
        teams = (members[key % len(members), schedule.teams[-(key // len(members))]] for key in keys.tolist())
        peer[streams] = np.array([table.stream(team) for team in teams])[places]
    rows = table.add(
        schedule.kind[step],
        members[copy, schedule.rank[step]],
        schedule.lane[step] + lane,
        np.array(phases, np.int16)[schedule.phase[step]],
        np.array(amounts, np.int32)[schedule.amount[step]],
        peer,
        schedule.channel[step] + lane,
    )
    table.wait(*(waits + rows.start).T)
    table.skips += [(first + rows.start, end + rows.start, times) for first, end, times in skips]
