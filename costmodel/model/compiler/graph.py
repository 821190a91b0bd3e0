"""The timing rules as a graph of sums and maxima, in which equal work on equal inputs is one node.

This is where symmetry pays: ranks that do the same things at the same times fall on the same nodes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from costmodel.model.compiler.costs import DRAIN, FLIGHT, IN_LANE, SENDING, SHARED_ACCESS, SHARED_WRITE, Costs
from costmodel.model.compiler.messages import RECEIVE, SEND
from costmodel.model.kernels.jit import helper, inlined, kernel, wide
from schedules.arrays import Floats, Ints
from schedules.errors import TooLarge
from schedules.steps.schedule import Schedule

MAX_NODES = 20_000_000
Array = np.ndarray


class TimingGraph(NamedTuple):
    """Node 0 is the start and the last node the end. Each of the others comes after its inputs.

    A node is the later of the nodes `left` and `right` or, where `right` is negative, the node `left` plus
    the class `~right`. `step` is the first step that needed it.
    """

    left: Ints
    right: Ints
    step: Ints

    def times(self, class_costs: Floats) -> Floats:
        times = np.zeros(len(self.left))
        _time(self.left, self.right, class_costs, times)
        return times


def build_graph(schedule: Schedule, costs: Costs, stages: Ints) -> TimingGraph:
    s, m = schedule, costs.messages
    size = 1 << 13
    while True:
        nodes = np.empty((size // 2 + 64, 3), np.int32)
        nodes[0] = 0, 0, 1  # The start's step counts the nodes.
        memory = (
            np.zeros((s.n_ranks, s.n_lanes), np.int32),
            np.zeros((len(m.leader), 2), np.int32),
            np.zeros(len(m.channel), np.int32),
            np.zeros(len(s) if len(s.waits) else 0, np.int32),
        )
        steps = s.kind, s.rank, s.lane, s.waits, costs.of_step
        links = m.channel, m.behind, m.leader, costs.of_message, stages
        end = _walk(*steps, *links, *memory, nodes, np.zeros(size, np.int32))
        if end >= 0:
            return _needed_for(nodes[: end + 1])
        if size // 2 > MAX_NODES:
            raise TooLarge(
                f"more than {MAX_NODES:,} of its steps differ in their timing, which is the limit. "
                "Use fewer ranks or chunks, or a hierarchical algorithm."
            )
        size *= 8 if size < 1 << 22 else 4


def _needed_for(nodes: Ints) -> TimingGraph:
    needed = np.zeros(len(nodes), bool)
    _mark(nodes, needed)
    moved = (np.cumsum(needed) - 1).astype(np.int32)
    left, right, step = nodes[needed].T
    return TimingGraph(moved[left], np.where(right < 0, right, moved[right.clip(min=0)]), step.copy())


@helper
def _node(nodes: Array, table: Array, left: int, right: int, step: int) -> int:
    mask = len(table) - 1
    slot = ((left * 0x2545F4914F6CDD1D + right) * 0x2545F4914F6CDD1D >> 32) & mask
    while table[slot]:
        found = table[slot]
        if nodes[found, 0] == left and nodes[found, 1] == right:
            return found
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


@kernel
def _walk(
    kind: Array, rank: Array, lane: Array, waits: Array, of_step: Array,
    channel: Array, behind: Array, leader: Array, of_message: Array, stages: Array,
    of_lane: Array, of_channel: Array, at_message: Array, at_step: Array, nodes: Array, table: Array,
) -> int:  # fmt: skip
    """The node of the end, or -1 if `nodes` is too short.

    A channel has the node at which its last message had drained, and the one at which its in-network step
    has all its sends. A message has the node of its send, and later that of its read.
    """
    room, wait = len(table) // 2, 0
    for i in range(len(kind)):
        now = wide(of_lane[rank[i], lane[i]])
        while wait < len(waits) and waits[wait, 0] == i and nodes[0, 2] < room:
            now = _later(nodes, table, now, wide(at_step[waits[wait, 1]]), i)
            wait += 1
        if nodes[0, 2] >= room:
            return -1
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
                node = _plus(nodes, table, node, wide(stages[row, FLIGHT]), i)
                node = _plus(nodes, table, node, wide(stages[row, SHARED_WRITE]), i)
                now = _later(nodes, table, now, node, i)
            now = _plus(nodes, table, now, wide(stages[row, SHARED_ACCESS]), i)
            now = _plus(nodes, table, now, wide(stages[row, IN_LANE]), i)
            if kind[i] == RECEIVE:
                at_message[m] = now
        of_lane[rank[i], lane[i]] = now
        if len(waits):
            at_step[i] = now

    end, seen = wide(0), np.zeros(nodes[0, 2], np.bool_)
    for node in of_lane.ravel():
        if nodes[0, 2] >= room:
            return -1
        if not seen[node]:
            seen[node], end = True, _later(nodes, table, end, wide(node), len(kind) - 1)
    return end


@kernel
def _mark(nodes: Array, needed: Array) -> None:
    needed[0] = needed[-1] = True
    for i in range(len(nodes) - 1, 0, -1):
        if needed[i]:
            needed[nodes[i, 0]] = needed[max(nodes[i, 1], 0)] = True


@kernel
def _time(left: Array, right: Array, class_costs: Array, times: Array) -> None:
    for i in range(1, len(left)):
        times[i] = (
            times[left[i]] + class_costs[~right[i]] if right[i] < 0 else max(times[left[i]], times[right[i]])
        )
