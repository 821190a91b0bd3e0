"""Many passes of a ring in a few layers of nodes, exactly.

In one pass each *station*, a lane of a rank, receives from the station before it and sends to the next. A
path through the loop is made of two kinds of step:

- A *move* to the next station, which takes as many passes as a channel has messages in flight.
- A *stay* for one pass, in a lane or in a channel.

The longest path makes all its stays at the most expensive lane or channel that it visits. So for each cost of
staying, moves and stays may be taken in any order. As in exponentiation by squaring, n of either then take
about log n *jumps*, which double in length.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from costmodel.timing.compiler.costs import (
    DRAIN,
    FLIGHT,
    IN_LANE,
    SENDING,
    SHARED_ACCESS,
    WRITTEN,
    Classes,
)
from costmodel.timing.compiler.messages import NotCompact
from costmodel.timing.compiler.nodes import NEVER, Nodes
from costmodel.timing.compiler.numbering import number_rows
from schedules.arrays import Floats, Ints
from schedules.steps.schedule import Kind

# A jump takes a layer of nodes for each pair of a kind of stay and a cost class. A few layers always pay.
# Past that, each takes about as long as writing out so many steps.
_FEW_LAYERS, _STEPS_A_LAYER = 64, 5000


class Compounds:
    """A schedule's classes, and sums of multiples of them as further ones."""

    def __init__(self, of_steps: Classes) -> None:
        self._of_steps = of_steps
        self._added: dict[bytes, tuple[int, Floats]] = {}

    def classes(self) -> Classes:
        added = [vectors for _, vectors in self._added.values()]
        ends = self._of_steps.starts[-1] + np.cumsum([len(vectors) for vectors in added], dtype=np.int64)
        return Classes(
            np.append(self._of_steps.starts, ends), np.concatenate((self._of_steps.vectors, *added))
        )

    def sums(self, parts: Ints, multiples: Floats) -> list[Ints]:
        """For each row of multiples of the classes `parts`, a few classes that add up to them."""
        vectors = {k: self._of_steps.of(parts[k]) for k in np.flatnonzero(multiples.any(axis=0)).tolist()}
        # Classes of one vector add up to one class. A class that is the largest of several stays apart.
        plain = [k for k, rows in vectors.items() if len(rows) == 1]
        groups = [plain, *([k] for k, rows in vectors.items() if len(rows) > 1)]
        classes: list[Ints] = []
        for columns in filter(None, groups):
            kinds, first = number_rows(np.ascontiguousarray(multiples[:, columns].T))
            sums = np.tensordot(multiples[first][:, columns], np.array([vectors[k] for k in columns]), 1)
            classes.append(np.array([self._class_of(rows) for rows in sums], np.int32)[kinds])
        return classes

    def _class_of(self, vectors: Floats) -> int:
        new = len(self._of_steps.starts) - 1 + len(self._added), vectors
        return self._added.setdefault(vectors.tobytes(), new)[0] if vectors.any() else -1


class _Jump(NamedTuple):
    """Some moves that end at each station: where they start, what they cost, and the kinds that they meet."""

    origin: Ints
    cost: Floats
    meets: np.ndarray

    def then(self, other: _Jump) -> _Jump:
        at = other.origin
        return _Jump(self.origin[at], self.cost[at] + other.cost, self.meets[at] | other.meets)


class _Ring(NamedTuple):
    """The stations of a loop. Costs are rows of multiples of the classes `parts`."""

    lanes: tuple[Ints, Ints]  # The rank and the lane of each.
    channels: Ints  # The one that each sends on.
    pending: Ints  # The messages under way on it, the oldest first.
    before: Ints  # The station that each receives from.
    parts: Ints
    in_lane: Floats
    in_channel: Floats
    in_flight: Floats


def skip_passes(nodes: Nodes, compounds: Compounds, rows: Ints, times: int) -> None:
    """Bring the nodes, which stand before a pass in `rows`, to where they would be `times` passes later."""
    ring = _ring(nodes, rows)
    (n, lag), before = ring.pending.shape, ring.before
    if times % lag:
        raise NotCompact

    def plus(some: Ints, cost: Floats) -> Ints:
        for classes in compounds.sums(ring.parts, np.atleast_2d(cost)):
            some = nodes.plus(some.T, classes).T
        return some

    kinds, first = number_rows(np.concatenate((ring.in_lane, ring.in_channel)).T.copy())
    stays = np.concatenate((ring.in_lane, ring.in_channel))[first]
    n_layers = len(stays) * len(ring.parts)
    if n_layers > _FEW_LAYERS and n_layers * _STEPS_A_LAYER > times * len(rows):
        raise NotCompact
    is_lane, is_channel = (half[:, None] == np.arange(len(first)) for half in (kinds[:n], kinds[n:]))
    arrival = (ring.in_channel + ring.in_flight)[before]
    move = _Jump(before, arrival + ring.in_lane, is_lane | is_channel)
    jumps, whole = _doubling(move, times // lag - 1)

    # When each message under way starts to drain.
    lanes, starts = nodes.of_lane[ring.lanes], nodes.at_message[ring.pending]
    for j in range(lag):
        free = plus(starts[:, j - 1], ring.in_channel) if j else nodes.of_channel[ring.channels, 0]
        starts[:, j] = nodes.later(starts[:, j], free)
    moved = plus(starts[before], move.cost)
    ends, ready = plus(starts[whole.origin], whole.cost), plus(lanes, times * ring.in_lane)

    for kind, stay in enumerate(stays):
        if not stay.any() and not is_channel[:, kind].any():
            continue
        # `free` may stay at this kind's cost anywhere, and `valid` has visited a lane or channel that has it.
        free, valid = np.hstack((starts, moved)), np.full((n, 2 * lag), NEVER, np.int32)
        valid[is_channel[:, kind], :lag] = starts[is_channel[:, kind]]
        valid[:, lag - 1] = nodes.later(valid[:, lag - 1], np.where(is_lane[:, kind], lanes, NEVER))
        for j in range(1, 2 * lag):
            if j >= lag:
                entering = np.where(move.meets[:, kind], free[before, j - lag], valid[before, j - lag])
                free[:, j], valid[:, j] = plus(free[before, j - lag], move.cost), plus(entering, move.cost)
            for table in (free, valid):
                table[:, j] = nodes.later(table[:, j], plus(table[:, j - 1], stay))
        free, valid = free[:, lag:], valid[:, lag:]
        for length, jump in jumps:
            entering = np.where(jump.meets[:, kind, None], free[jump.origin], valid[jump.origin])
            both = np.hstack((free, valid)), np.hstack((free[jump.origin], entering))
            free, valid = np.hsplit(
                nodes.later(plus(both[0], length * lag * stay), plus(both[1], jump.cost)), 2
            )
        ends = nodes.later(ends, valid)
        ready = nodes.later(ready, plus(np.where(is_lane[:, kind], free[before, 0], NEVER), arrival))
    nodes.of_lane[ring.lanes], nodes.at_message[ring.pending] = ready, ends


def _doubling(move: _Jump, most: int) -> tuple[list[tuple[int, _Jump]], _Jump]:
    """Jumps, some of which add up to any number of moves up to `most`; and the jump of one move more."""
    powers = [move]
    while 1 << len(powers) <= most + 1:
        powers.append(powers[-1].then(powers[-1]))

    def of(length: int) -> _Jump:
        chosen = [jump for k, jump in enumerate(powers) if length >> k & 1]
        for jump in chosen[1:]:
            chosen[0] = chosen[0].then(jump)
        return chosen[0]

    lengths = [1 << k for k in range(len(powers) - 1)]
    return [(length, of(length)) for length in (*lengths, most - sum(lengths)) if length], of(most + 1)


def _ring(nodes: Nodes, rows: Ints) -> _Ring:
    costs, stages = nodes.costs, nodes.stages
    s, m = costs.schedule, costs.messages
    rows = rows[np.lexsort((s.lane[rows], s.rank[rows]))]
    receives, sends = (rows[s.kind[rows] == kind] for kind in (Kind.RECEIVE, Kind.SEND))
    taken, given = costs.of_step[receives], costs.of_step[sends]
    station = np.full(len(m.leader), -1)
    station[m.channel[given]] = np.arange(len(sends))
    before = station[m.channel[taken]]
    if before.min() < 0 or len(np.unique(before)) < len(before):
        raise NotCompact

    order = np.argsort(m.channel, kind="stable")
    position = np.empty(len(order), np.int64)
    position[order] = np.arange(len(order))
    lags = position[given][before] - position[taken]
    if np.ptp(lags) or lags[0] < 1:
        raise NotCompact
    pending = order[position[given][:, None] + np.arange(-lags[0], 0)]
    if (m.amount[pending] != m.amount[given][:, None]).any():
        raise NotCompact

    # What is received in this pass was sent in the middle of the loop, and so meets what most passes meet.
    leaving, arriving = stages[costs.of_message[pending[:, 0]]], stages[costs.of_message[taken]]
    adding = np.full((len(sends), stages.shape[1]), -1)
    reductions = np.flatnonzero(s.kind[rows] == Kind.REDUCE)
    adding[np.cumsum(s.kind[rows] == Kind.RECEIVE)[reductions] - 1] = stages[costs.of_step[rows[reductions]]]
    in_lane = [SHARED_ACCESS, IN_LANE]
    tables = (
        np.column_stack((arriving[:, in_lane], adding[:, in_lane], leaving[:, SENDING])),
        leaving[:, [DRAIN]],
        leaving[:, FLIGHT : WRITTEN + 1],
    )
    parts = np.setdiff1d(np.hstack(tables), -1)
    multiples = ((table[:, :, None] == parts).sum(axis=1, dtype=float) for table in tables)
    return _Ring((s.rank[sends], s.lane[sends]), m.channel[given], pending, before, parts, *multiples)
