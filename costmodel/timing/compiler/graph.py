"""The timing rules as a graph of sums and maxima, and its longest path at some points."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from costmodel.timing.compiler.costs import Classes, Costs
from costmodel.timing.compiler.loops import Compounds, skip_passes
from costmodel.timing.compiler.nodes import Nodes
from costmodel.timing.jit import kernel
from costmodel.timing.threads import spread, thread_count
from schedules.arrays import Floats, Ints

_SHARED_WORK = 300_000  # Nodes visited. Below this, waking another thread does not pay.
Array = np.ndarray


class TimingGraph(NamedTuple):
    """Node 0 is the start and the last node the end. Each of the others comes after its inputs.

    A node is the later of the nodes `left` and `right` or, where `right` is negative, the node `left` plus
    the class `~right`. `step` is the first step that needed it. `exits` has the node at which each rank that
    is the first of its class ends.
    """

    left: Ints
    right: Ints
    step: Ints
    classes: Classes
    exits: Ints

    def longest(self, features: Floats) -> Floats:
        """For each row of features, the vector of a longest path."""
        if len(features) * len(self.left) < _SHARED_WORK:
            return self._timed(features)[0]
        parts = np.array_split(features, min(thread_count(), len(features)))
        return np.concatenate(spread(lambda part: self._timed(part)[0], parts))

    def times(self, features: Floats) -> Floats:
        """Each node's, at one point."""
        return self._timed(features[None])[1]

    def _timed(self, features: Floats) -> tuple[Floats, Floats]:
        paths, times = np.zeros(features.shape), np.zeros(len(self.left))
        costs, chosen = np.zeros(len(self.classes.starts)), np.zeros((2, len(self.classes.starts)), np.int64)
        _time(
            self.left, self.right, *self.classes, np.ascontiguousarray(features), costs, chosen, times, paths
        )
        return paths, times


def build_graph(costs: Costs, stages: Ints | None = None) -> TimingGraph:
    """With other `stages` than its own, the passes that the schedule leaves out stay out."""
    schedule, compounds = costs.schedule, Compounds(costs.classes)
    nodes = Nodes(costs, costs.stages if stages is None else stages)
    for first, end, times in sorted(schedule.skips) if stages is None else ():
        nodes.walk(first)
        skip_passes(nodes, compounds, np.arange(first, end), times)
    _mark_claims(nodes, costs)
    nodes.walk(len(schedule))
    nodes.step = len(schedule) - 1
    rows = nodes.rows[1 : len(nodes)]
    rows[:, 2] = np.minimum(rows[:, 2], nodes.step)  # A claim may end with the last step.
    exits = _latest(
        nodes, nodes.of_lane[slice(None) if costs.symmetry.ranks is None else costs.symmetry.ranks].T
    )
    end = _latest(nodes, np.unique(exits)[:, None])[0]
    rows = nodes.rows[: end + 1]
    del nodes  # Its hash table is as large as the graph.
    return graph_of(rows, compounds.classes(), exits)


def graph_of(rows: Ints, classes: Classes, exits: Ints) -> TimingGraph:
    """From each node's `left`, `right` and `step`. Those that the last does not need are dropped."""
    needed = np.zeros(len(rows), bool)
    _mark(rows, needed)
    moved = np.cumsum(needed, dtype=np.int32)
    moved -= 1
    right = rows[:, 1][needed]
    right[right >= 0] = moved[right[right >= 0]]
    return TimingGraph(moved[rows[:, 0][needed]], right, rows[:, 2][needed], classes, moved[exits])


def _mark_claims(nodes: Nodes, costs: Costs) -> None:
    """Walk to each claim's starts and ends, and put the classes that mark them into their lanes."""
    schedule, marks = costs.schedule, list[tuple[Ints, Ints]]()
    release = costs.first_claim + len(schedule.claims)
    for acquire, claim in enumerate(schedule.claims, costs.first_claim):
        marks += [(claim.starts, np.array(acquire)), (claim.ends, release + np.arange(len(claim.ends)))]
        release += len(claim.ends)
    for steps, classes in sorted(marks, key=lambda mark: mark[0].max()):
        nodes.walk(int(steps.max()) + 1)
        lanes = schedule.rank[steps], schedule.lane[steps]
        is_acquire = not classes.ndim  # All its ranks wait for the last of them.
        reached = _latest(nodes, nodes.of_lane[lanes][:, None]) if is_acquire else nodes.of_lane[lanes]
        nodes.of_lane[lanes] = nodes.plus(reached, classes)


def _latest(nodes: Nodes, rows: Ints) -> Ints:
    while len(rows) > 1:
        rows = nodes.later(rows[: -(len(rows) // 2)], rows[len(rows) // 2 :])
    return rows[0]


@kernel(lambda nodes, _: 2 * len(nodes))
def _mark(nodes: Array, needed: Array) -> None:
    needed[0] = needed[-1] = True
    for i in range(len(nodes) - 1, 0, -1):
        if needed[i]:
            needed[nodes[i, 0]] = needed[max(nodes[i, 1], 0)] = True


@kernel(lambda left, _, __, vectors, features, *rest: len(features) * (3 * len(left) + vectors.size))
def _time(
    left: Array, right: Array, starts: Array, vectors: Array, features: Array,
    costs: Array, chosen: Array, times: Array, paths: Array,
) -> None:  # fmt: skip
    """`chosen` has each class's largest vector, and how often the path meets it."""
    for point in range(len(features)):
        for c in range(len(starts) - 1):
            costs[c], chosen[0, c], chosen[1, c] = 0.0, starts[c], 0
            for row in range(starts[c], starts[c + 1]):
                cost = 0.0
                for f in range(features.shape[1]):
                    cost += vectors[row, f] * features[point, f]
                if cost > costs[c]:
                    costs[c], chosen[0, c] = cost, row
        for i in range(1, len(left)):
            a = times[left[i]]
            times[i] = a + costs[~right[i]] if right[i] < 0 else max(a, times[right[i]])
        node = len(left) - 1
        while node:
            if right[node] < 0:
                chosen[1, ~right[node]] += 1
            node = left[node] if right[node] < 0 or times[left[node]] >= times[right[node]] else right[node]
        for c in range(len(starts) - 1):
            for f in range(features.shape[1] if chosen[1, c] else 0):
                paths[point, f] += chosen[1, c] * vectors[chosen[0, c], f]
