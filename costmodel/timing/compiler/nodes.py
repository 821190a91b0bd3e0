"""The nodes of a timing graph as they are made. Equal work on equal inputs is one node."""

from __future__ import annotations

import numpy as np

from costmodel.timing.compiler.costs import (
    DRAIN,
    FLIGHT,
    IN_LANE,
    SENDING,
    SHARED_ACCESS,
    WRITTEN,
    Costs,
)
from costmodel.timing.compiler.messages import RECEIVE, SEND
from costmodel.timing.jit import helper, inlined, kernel, wide
from schedules.arrays import Ints
from schedules.errors import TooLarge

MAX_NODES = 20_000_000
NEVER = -1  # Stands for a node where there is no path.
Array = np.ndarray


class Nodes:
    """`rows` has, for each node, its `left`, its `right` and its `step`, as in a `TimingGraph`.

    A lane has the node at which its last step ended. A channel has that at which its last message had
    drained, and that at which its in-network step has all its sends. A message has the node of its send, and
    later that of its read.
    """

    def __init__(self, costs: Costs, stages: Ints) -> None:
        s, m = costs.schedule, costs.messages
        self.costs, self.stages = costs, stages
        self.of_lane = np.zeros((s.n_ranks, s.n_lanes), np.int32)
        self.of_channel = np.zeros((len(m.leader), 2), np.int32)
        self.at_message = np.zeros(len(m.channel), np.int32)
        self._at_step = np.zeros(len(s) if len(s.waits) else 0, np.int32)
        self._margin = 16 + int(np.bincount(s.waits[:, 0]).max(initial=0))  # The most that a step can add.
        self.rows, self._table = np.array([[0, 0, 1]], np.int32), np.zeros(0, np.int32)
        self.step = 0

    @property
    def _expected(self) -> int:
        """The nodes at the end, if the rest of the steps add them as those so far did. Growing is slow."""
        return min(int(len(self) * len(self.costs.schedule) / max(self.step, 1)), 8 * len(self), MAX_NODES)

    def __len__(self) -> int:
        return int(self.rows[0, 2])  # The start's step counts the nodes.

    def walk(self, end: int) -> None:
        """Follow the timing rules up to a row of the schedule."""
        s, m = self.costs.schedule, self.costs.messages
        steps = s.kind, s.rank, s.lane, s.waits, self.costs.of_step
        links = m.channel, m.behind, m.leader, self.costs.of_message, self.stages
        state = self.of_lane, self.of_channel, self.at_message, self._at_step
        while self.step < end:
            self._reserve(self._margin + min(4 * (end - self.step), 2**14))
            first_wait = int(np.searchsorted(s.waits[:, 0], self.step))
            span = self.step, end, first_wait, len(self.rows) - self._margin
            self.step = _walk(*span, *steps, *links, *state, self.rows, self._table)

    def plus(self, nodes: Ints, classes: Ints | int) -> Ints:
        """Each node plus a class, where -1 is no time."""
        nodes, classes = np.broadcast_arrays(nodes, classes)
        return self._joined(nodes, ~classes, (nodes != NEVER) & (classes >= 0), nodes.copy())

    def later(self, some: Ints, others: Ints) -> Ints:
        return self._joined(some, others, np.minimum(some, others) != NEVER, np.maximum(some, others))

    def _joined(self, left: Ints, right: Ints, chosen: np.ndarray, joined: Ints) -> Ints:
        pairs = np.column_stack((left[chosen], right[chosen], np.full(np.count_nonzero(chosen), self.step)))
        self._reserve(len(pairs))
        _join(pairs := pairs.astype(np.int32), self.rows, self._table)
        joined[chosen] = pairs[:, 0]
        return joined

    def _reserve(self, more: int) -> None:
        if len(self) + more <= len(self.rows):
            return
        if len(self) > MAX_NODES:
            raise TooLarge(
                f"more than {MAX_NODES:,} of its steps differ in their timing, which is the limit. "
                "Use fewer ranks or chunks, or a hierarchical algorithm."
            )
        old, size = self.rows[1 : len(self)], 1 << max(len(self) + more, self._expected).bit_length()
        del self._table
        self.rows, self._table = np.empty((size, 3), np.int32), np.zeros(2 * size, np.int32)
        self.rows[0] = 0, 0, 1
        _join(old, self.rows, self._table)


@helper
def _node(nodes: Array, table: Array, left: int, right: int, step: int) -> int:
    mask = len(table) - 1
    slot = ((wide(left) * 0x2545F4914F6CDD1D + right) * 0x2545F4914F6CDD1D >> 32) & mask
    while table[slot]:
        node = table[slot]
        if nodes[node, 0] == left and nodes[node, 1] == right:
            return node
        slot = (slot + 1) & mask
    new = nodes[0, 2]
    nodes[new, 0], nodes[new, 1], nodes[new, 2], table[slot] = left, right, step, new
    nodes[0, 2] += 1
    return new


@inlined
def _plus(nodes: Array, table: Array, node: int, cost: int, step: int) -> int:
    return node if cost < 0 else _node(nodes, table, node, ~cost, step)


@helper
def _later(nodes: Array, table: Array, a: int, b: int, step: int) -> int:
    early, late = min(a, b), max(a, b)
    # Most maxima need no node: one side is the other plus a few costs.
    node = late
    for _ in range(8):
        if node <= early or nodes[node, 1] >= 0:
            break
        node = nodes[node, 0]
    if early == 0 or node == early or nodes[node, 0] == early or nodes[node, 1] == early:
        return late
    return _node(nodes, table, early, late, step)


@kernel(lambda rows, *_: 20 * len(rows))
def _join(rows: Array, nodes: Array, table: Array) -> None:
    """Replace each row's `left` by the node that the row describes."""
    for i in range(len(rows)):
        left, right, step = wide(rows[i, 0]), wide(rows[i, 1]), wide(rows[i, 2])
        rows[i, 0] = (
            _node(nodes, table, left, right, step) if right < 0 else _later(nodes, table, left, right, step)
        )


@kernel(lambda first, end, *_: 40 * (end - first))
def _walk(
    first: int, end: int, wait: int, most_nodes: int,
    kind: Array, rank: Array, lane: Array, waits: Array, of_step: Array,
    channel: Array, behind: Array, leader: Array, of_message: Array, stages: Array,
    of_lane: Array, of_channel: Array, at_message: Array, at_step: Array, nodes: Array, table: Array,
) -> int:  # fmt: skip
    """Returns the row at which it stopped: `end`, or an earlier one once there are `most_nodes` nodes."""
    for i in range(first, end):
        if nodes[0, 2] > most_nodes:
            return i
        now = wide(of_lane[rank[i], lane[i]])
        while wait < len(waits) and waits[wait, 0] == i:
            now = _later(nodes, table, now, wide(at_step[waits[wait, 1]]), i)
            wait += 1
        m = of_step[i]
        if kind[i] == SEND:
            now = _plus(nodes, table, now, wide(stages[of_message[m], SENDING]), i)
            at_message[m], stream = now, leader[channel[m]]
            if stream >= 0:
                of_channel[stream, 1] = _later(nodes, table, now, wide(of_channel[stream, 1]), i)
        else:
            row = of_message[m] if kind[i] == RECEIVE else m
            if kind[i] == RECEIVE:
                c = channel[m]
                node = wide(of_channel[leader[c], 1] if leader[c] >= 0 else at_message[m])
                node = _later(nodes, table, node, wide(of_channel[c, 0]), i)
                if behind[m] >= 0:
                    node = _later(nodes, table, node, wide(at_message[behind[m]]), i)
                node = _plus(nodes, table, node, wide(stages[row, DRAIN]), i)
                of_channel[c, 0] = node
                for stage in range(FLIGHT, WRITTEN + 1):
                    node = _plus(nodes, table, node, wide(stages[row, stage]), i)
                now = _later(nodes, table, now, node, i)
            now = _plus(nodes, table, now, wide(stages[row, SHARED_ACCESS]), i)
            now = _plus(nodes, table, now, wide(stages[row, IN_LANE]), i)
            if kind[i] == RECEIVE:
                at_message[m] = now
        of_lane[rank[i], lane[i]] = now
        if len(waits):
            at_step[i] = now
    return end
