"""Putting groups' schedules on a machine's ranks, with the steps that open and close a collective."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from schedules.arrays import Flags, Ints, count_up
from schedules.collectives import COLLECTIVES, ROUTED, Holding
from schedules.steps.compact import FLAT, Extent
from schedules.steps.hosting import HostedSteps
from schedules.steps.schedule import LAUNCH, SIZE, Amount, Kind, Schedule
from schedules.steps.table import StepTable, check_lanes, check_steps

_FRAME_STEPS = 4  # About how many a rank has besides the algorithm's: a launch, a load, a store and a wait.

GroupSteps = StepTable | HostedSteps


@dataclass(frozen=True)
class Frame:
    """What surrounds an algorithm's steps."""

    home: str | None = None  # The memory that inputs are loaded from and results stored to.
    late: Mapping[int, Amount] = field(default_factory=dict)  # Start delays by machine rank.
    quantity: str = SIZE  # What the size is called in the whole schedule.
    prefix: str = ""  # Goes before the name of each phase.
    launches: bool = True  # False for an excerpt that follows another.
    only_ranks: tuple[int, ...] = ()  # For an excerpt: machine ranks that send only to one another.


class _Part(NamedTuple):
    """The groups of one shape that hold a wanted rank. `members` and `is_wanted` have a row for each."""

    steps: GroupSteps
    members: Ints
    is_wanted: Flags
    positions: Ints  # The group's ranks that are wanted in any of the groups.
    loop_steps: float

    @property
    def extent(self) -> Extent:
        return Extent(self.positions, self.loop_steps)


@dataclass(frozen=True, eq=False)
class Placement:
    """The `CompactSchedule` of a collective: each group's steps, once for each row of its machine ranks.

    All groups run at once. A rank that is in several has lanes and channels of its own for each.
    """

    n_ranks: int
    groups: Sequence[tuple[GroupSteps, Ints]]
    frame: Frame

    @cached_property
    def width(self) -> int:
        """How many lanes and channel numbers it takes, if no rank is in two groups."""
        return max(steps.width for steps, _ in self.groups)

    @property
    def reach(self) -> int:
        return 1 + max(int(members.max()) for _, members in self.groups)

    def is_invariant_under(self, move: Ints) -> bool:
        """Each group must move onto a group of its shape, by a symmetry of its steps."""
        late = self.frame.late
        if self._groups_overlap or self.frame.only_ranks:
            return False
        if any(late.get(int(move[rank])) != delay for rank, delay in late.items()):
            return False
        for (steps, members), index_of_rank in zip(self.groups, self._member_indices, strict=True):
            group, position = np.divmod(index_of_rank[move[members]], members.shape[1])
            if group.min() < 0 or (group != group[:, :1]).any():
                return False
            inner_moves = position[:1] if (position == position[0]).all() else np.unique(position, axis=0)
            if not all(_is_group_symmetry(steps, inner_move) for inner_move in inner_moves):
                return False
        return True

    def crosses(self, position: Ints) -> bool:
        for steps, members in self.groups:
            offsets = position[members] - position[members[:, :1]]
            if any(map(steps.crosses, {row.tobytes(): row for row in offsets if row.any()}.values())):
                return True
        return False

    def count(self, extent: Extent = FLAT) -> int:
        total = 0
        for part in self._parts(extent):
            in_one_group = part.steps.count(part.extent) + _FRAME_STEPS * len(part.positions)
            total += in_one_group * int(np.count_nonzero(part.is_wanted)) // len(part.positions)
        return total

    def expand(self, extent: Extent = FLAT) -> Schedule:
        check_steps(self.count(extent))
        table = StepTable(self.n_ranks)
        # Groups that share a rank go in different layers, each of `width` lanes.
        next_layer = np.zeros(self.n_ranks if self._groups_overlap else 0, np.int64)
        for part in self._parts(extent):
            layers = np.zeros(len(part.members), np.int64)
            if self._groups_overlap:
                for group, ranks in enumerate(part.members):
                    layers[group] = next_layer[ranks].max()
                    next_layer[ranks] = layers[group] + 1
            check_lanes((int(layers.max()) + 1) * self.width)
            _PartWriter(table, part, layers * self.width, self.frame).write()
        return table.expand()

    @cached_property
    def _groups_overlap(self) -> bool:
        return sum(len(members) for _, members in self.groups) > 1 and bool(
            np.bincount(np.concatenate([members.ravel() for _, members in self.groups])).max() > 1
        )

    @cached_property
    def _member_indices(self) -> list[Ints]:
        """For each shape of group, the index of each machine rank in its flattened members, or -1."""
        tables = []
        for _, members in self.groups:
            index_of_rank = np.full(self.n_ranks, -1)
            index_of_rank[members.ravel()] = np.arange(members.size)
            tables.append(index_of_rank)
        return tables

    def _parts(self, extent: Extent) -> Iterator[_Part]:
        is_rank_wanted = np.full(self.n_ranks, extent.ranks is None)
        if extent.ranks is not None:
            is_rank_wanted[extent.ranks] = True
        if self.frame.only_ranks:
            is_rank_wanted &= np.bincount(self.frame.only_ranks, minlength=self.n_ranks) > 0
        for steps, members in self.groups:
            is_wanted = is_rank_wanted[members]
            groups = is_wanted.any(axis=1)
            if groups.any():
                positions = np.flatnonzero(is_wanted.any(axis=0))
                loop_steps = extent.loop_steps * len(positions) / np.count_nonzero(is_wanted)
                yield _Part(steps, members[groups], is_wanted[groups], positions, loop_steps)


def _is_group_symmetry(steps: GroupSteps, move: Ints) -> bool:
    """The permutation must also keep the root, the traffic and the routing, which set loads and stores."""
    request = steps.request
    assert request is not None
    if (move == np.arange(len(move))).all():
        return True
    if COLLECTIVES[request.collective].rooted and move[int(request.root)] != request.root:
        return False
    if request.traffic:
        traffic = np.array(request.traffic)
        if (traffic[np.ix_(move, move)] != traffic).any():
            return False
    if request.collective in ROUTED and (request.reach.copies[move] != request.reach.copies).any():
        return False
    return steps.is_invariant_under(move)


class _PartWriter:
    """Adds the steps of a part's wanted ranks to the machine's table. Group g starts at `first_lanes[g]`."""

    def __init__(self, table: StepTable, part: _Part, first_lanes: Ints, frame: Frame) -> None:
        assert part.steps.request is not None
        self.table, self.part, self.first_lanes, self.frame = table, part, first_lanes, frame
        self.request = part.steps.request
        # For each wanted rank: its rank in its group, its rank in the machine, and its first lane.
        group, self.position = np.nonzero(part.is_wanted)
        self.ranks, self.lane = part.members[group, self.position], first_lanes[group]

    def write(self) -> None:
        """The first lane launches and loads, all lanes run the algorithm, and then the first one stores."""
        table, collective = self.table, COLLECTIVES[self.request.collective]
        schedule = self.part.steps.expand(self.part.extent)
        other_lanes = range(1, self.part.steps.n_lanes)
        if self.frame.launches:
            launch = table.amount(Amount(LAUNCH, 0, 1))
            table.add(Kind.DELAY, self.ranks, self.lane, self._phase("launch"), launch)
        self._add_late_starts()
        self._add_access(Kind.LOAD, "load", collective.input)
        for lane in other_lanes:
            loaded = self._add_marker("load")
            table.wait(self._add_marker("load", lane), loaded)
        self._add_algorithm(schedule)
        for lane in other_lanes:
            finished = self._add_marker("store", lane)
            table.wait(self._add_marker("store"), finished)
        self._add_access(Kind.STORE, "store", collective.result)
        self._add_marker("store")

    def _phase(self, name: str) -> int:
        return self.table.phase(self.frame.prefix + name)

    def _add_marker(self, phase: str, lane: int = 0) -> range:
        return self.table.add(Kind.WAIT, self.ranks, self.lane + lane, self._phase(phase))

    def _add_late_starts(self) -> None:
        if not self.frame.late:
            return
        is_late = np.isin(self.ranks, list(self.frame.late))
        if is_late.any():
            ranks = self.ranks[is_late]
            delays = np.array([self.table.amount(self.frame.late[rank]) for rank in ranks.tolist()])
            self.table.add(Kind.DELAY, ranks, self.lane[is_late], self._phase("late start"), delays)

    def _add_access(self, kind: Kind, phase: str, holding: Holding) -> None:
        """Load the input from the home memory, or store the result there, on the ranks that hold it."""
        table, request, frame = self.table, self.request, self.frame
        if frame.home is None or holding == "nothing":
            return
        n = self.part.steps.n_ranks
        if (held := request.held) is not None:
            amount = table.amounts(frame.quantity, 0, held[0 if kind == Kind.LOAD else 1])
        else:
            n_blocks = request.mesh.n_ranks if request.mesh else n
            amount = table.amount(Amount(frame.quantity, n_blocks if holding == "block" else 1, 1))
        holds = self.position == request.root if holding == "root" else np.ones(len(self.position), bool)
        amounts = np.broadcast_to(amount, n)[self.position[holds]]
        table.add(
            kind, self.ranks[holds], self.lane[holds], self._phase(phase), amounts, table.memory(frame.home)
        )

    def _add_algorithm(self, schedule: Schedule) -> None:
        """Add each step for all the groups before the next step.

        By symmetry, a send of one group may stand in for another's, so it must come before all the receives.
        """
        table, members = self.table, self.part.members.astype(np.int32)
        amounts = [table.amount(a._replace(quantity=self.frame.quantity)) for a in schedule.amounts]
        phases = [self._phase(name) for name in schedule.phases]
        waits, skips = schedule.waits, schedule.skips
        step: Ints | slice = slice(None)  # For each new row: the step that it copies, and its group.
        group: Ints | int = 0
        if len(members) > 1:
            is_copied = self.part.is_wanted.T[schedule.rank]
            step, group = np.nonzero(is_copied)
            first_copy = np.concatenate(([0], np.cumsum(is_copied.sum(axis=1))))
            wait, copy = count_up(np.diff(first_copy)[waits[:, 0]])
            waits = first_copy[waits[wait]] + copy[:, None]
            skips = tuple(
                (int(first_copy[first]), int(first_copy[end]), times) for first, end, times in skips
            )
        lane = self.first_lanes.astype(np.int16)[group]
        rows = table.add(
            schedule.kind[step],
            members[group, schedule.rank[step]],
            schedule.lane[step] + lane,
            np.array(phases, np.int16)[schedule.phase[step]],
            np.array(amounts, np.int32)[schedule.amount[step]],
            self._machine_peers(schedule, members, group, schedule.peer[step]),
            schedule.channel[step] + lane,
        )
        table.circulates |= schedule.circulates
        table.add_waits_and_skips(waits, skips, rows.start)

    def _machine_peers(self, schedule: Schedule, members: Ints, group: Ints | int, local_peer: Ints) -> Ints:
        """Peers as ranks of the machine. Each group's copy of an in-network step gets a number of its own."""
        peer = members[group, local_peer.clip(min=0)]
        if schedule.teams:
            in_network, n_groups = local_peer < 0, len(members)
            stream_and_group = (-local_peer.astype(np.int64) * n_groups + group)[in_network]
            keys, inverse = np.unique(stream_and_group, return_inverse=True)
            teams = (schedule.teams[-(key // n_groups)].on(members[key % n_groups]) for key in keys.tolist())
            peer[in_network] = np.array([self.table.stream(team) for team in teams])[inverse]
        return peer
