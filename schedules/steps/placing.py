"""Putting groups' schedules on a machine's ranks, with the steps that open and close a collective."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from schedules.arrays import Ints
from schedules.collectives import COLLECTIVES, Holding
from schedules.steps.schedule import LAUNCH, SIZE, Amount, Kind, Schedule
from schedules.steps.table import StepTable, check_lanes, check_steps


@dataclass(frozen=True)
class Frame:
    """What surrounds an algorithm's steps, and where they go."""

    home: str | None = None  # The memory that inputs are loaded from and results stored to.
    late: Mapping[int, Amount] = field(default_factory=dict)  # Start delays by machine rank.
    quantity: str = SIZE  # What the size is called in the whole schedule.
    lane: int = 0  # The first lane, and channel number, to use.
    prefix: str = ""  # Goes before the name of each phase.


class Placed(NamedTuple):
    """For each member of each group: its machine rank, its first step and its last."""

    ranks: Ints
    first: Ints
    last: Ints
    n_lanes: int  # How many lanes and channel numbers were taken.


def place(table: StepTable, groups: Sequence[tuple[Schedule, Ints]], frame: Frame) -> Placed:
    """Add each schedule to `table`, once for every row of its array of machine ranks.

    All groups run at once. A rank that is in several has lanes and channels of its own for each.
    """
    width = max(max(s.n_lanes, int(s.channel.max(initial=0)) + 1) for s, _ in groups)
    check_steps(table.n_steps + sum(len(s) * len(members) for s, members in groups))
    everyone = np.concatenate([members.ravel() for _, members in groups])
    overlapping = np.bincount(everyone).max() > 1
    next_layer = np.zeros(table.n_ranks if overlapping else 0, np.int64)
    parts = []
    for schedule, members in groups:
        layers = np.zeros(len(members), np.int64)
        for index, row in enumerate(members if overlapping else ()):
            layers[index] = next_layer[row].max()
            next_layer[row] = layers[index] + 1
        check_lanes(frame.lane + (int(layers.max()) + 1) * width)
        parts.append(_place_copies(table, schedule, members, frame.lane + layers * width, frame))
    first, last = (np.concatenate(side) for side in zip(*parts, strict=True))
    return Placed(everyone, first, last, int(next_layer.max(initial=1)) * width)


def _place_copies(
    table: StepTable, schedule: Schedule, members: Ints, lanes: Ints, frame: Frame
) -> tuple[Ints, Ints]:
    assert schedule.request is not None
    ranks, lane = members.ravel(), lanes.repeat(members.shape[1])
    collective = COLLECTIVES[schedule.request.collective]

    def add(kind: Kind, phase: str, amount: Ints | int = 0, offset: int = 0) -> Ints:
        rows = table.add(kind, ranks, lane + offset, table.phase(frame.prefix + phase), amount)
        return np.arange(rows.start, rows.stop)

    def access(kind: Kind, phase: str, holding: Holding) -> None:
        if frame.home is not None and holding != "nothing":
            holders, amount = _held(table, schedule, holding, kind, frame.quantity)
            chosen = np.tile(holders, len(members))
            amounts = np.tile(np.broadcast_to(amount, len(holders)), len(members))[chosen]
            name = table.phase(frame.prefix + phase)
            table.add(kind, ranks[chosen], lane[chosen], name, amounts, table.memory(frame.home))

    first = add(Kind.DELAY, "launch", table.amount(Amount(LAUNCH, 0, 1)))
    late = np.flatnonzero(np.isin(ranks, list(frame.late)))
    if len(late):
        delays = np.array([table.amount(frame.late[rank]) for rank in ranks[late].tolist()])
        table.add(Kind.DELAY, ranks[late], lane[late], table.phase(frame.prefix + "late start"), delays)
    access(Kind.LOAD, "load", collective.input)
    other_lanes = range(1, schedule.n_lanes)
    for offset in other_lanes:
        table.wait(*reversed((add(Kind.WAIT, "load"), add(Kind.WAIT, "load", offset=offset))))
    _copy_steps(table, schedule, members, lanes, frame)
    for offset in other_lanes:
        table.wait(*reversed((add(Kind.WAIT, "store", offset=offset), add(Kind.WAIT, "store"))))
    access(Kind.STORE, "store", collective.result)
    return first, add(Kind.WAIT, "store")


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


def _copy_steps(table: StepTable, schedule: Schedule, members: Ints, lanes: Ints, frame: Frame) -> None:
    copies, steps = len(members), len(schedule)
    members = members.astype(np.int32)
    amounts = np.array(
        [table.amount(a._replace(quantity=frame.quantity)) for a in schedule.amounts], np.int32
    )
    phases = np.array([table.phase(frame.prefix + name) for name in schedule.phases], np.int16)
    rank, peer = schedule.rank, schedule.peer
    streams = np.flatnonzero(peer < 0)
    if copies > 1 or len(streams) or (members[0] != np.arange(schedule.n_ranks)).any():
        rank, peer = members[:, rank].ravel(), members[:, peer.clip(min=0)]
        # An in-network step is named after a row of its own, which keeps its name unique.
        peer[:, streams] = schedule.peer[streams] - table.n_steps - steps * np.arange(copies)[:, None]
    offset = lanes.astype(np.int16)[:, None]
    rows = table.add(
        _tiled(schedule.kind, copies),
        rank,
        (schedule.lane + offset).ravel(),
        _tiled(phases[schedule.phase], copies),
        _tiled(amounts[schedule.amount], copies),
        peer.ravel(),
        (schedule.channel + offset).ravel(),
    )
    waits = (schedule.waits + rows.start + steps * np.arange(copies)[:, None, None]).reshape(-1, 2)
    table.wait(*waits.T)


def _tiled(column: Ints, copies: int) -> Ints:
    return column if copies == 1 else np.tile(column, copies)
