"""A trace as one task graph. Ranks that are alike share their tasks."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from costmodel.inputs.chakra.files import ChakraTrace
from costmodel.programs.task_graph import NO_STREAM, TaskGraph
from costmodel.workloads.chakra.communicators import Communicator
from costmodel.workloads.chakra.graphs import CPU, GPU, NO_UNIT, Dependencies, RankGraph, Work
from schedules.arrays import Floats, Ints, Ragged
from schedules.errors import InputError

_MOST_NAMED = 5  # Nodes of a cycle.


class Computing(NamedTuple):
    """Some `work`, or with none a microsecond, on the CPU or the GPU."""

    unit: int
    work: Work | None


class Communicating(NamedTuple):
    """A collective or `SEND`, of the trace's `comm_size`, in each of the `groups` at an index.

    An all-to-all whose ranks differ has the `sizes` of a group's ranks, and `size` is the largest.
    """

    action: str
    size: int
    groups: int
    sizes: tuple[int, ...] = ()


class _Skeleton(NamedTuple):
    """One rank's nodes as `n_tasks` tasks, of which each of the `edges` has an earlier and a later one."""

    task: Ints  # Of each node.
    n_tasks: int
    edges: Ints
    is_open: tuple[bool, ...]  # For each unit, whether the dependencies leave the order of its nodes open.


class TraceTasks:
    """`sets` are lists of the trace's ranks, and `graph` runs `operations` on them, as in a `Program`.

    `classes` has the class of each rank, and `kinds` the communicators that are alike.
    """

    def __init__(
        self,
        trace: ChakraTrace,
        graphs: Sequence[RankGraph],
        classes: Sequence[int],
        kinds: Sequence[Sequence[Communicator]],
    ) -> None:
        self._members: list[list[int]] = [[] for _ in set(classes)]
        for rank, of_rank in enumerate(classes):
            self._members[of_rank].append(rank)
        self._trace, self._classes = trace, classes
        self._graphs = [graphs[ranks[0]] for ranks in self._members]
        self.sets: list[list[int]] = [list(range(len(graphs)))]
        self.groups: list[list[tuple[int, ...]]] = []
        self._sets = {tuple(range(len(self._members))): 0}
        self._operations: dict[Hashable, int] = {}

        # Each class starts with tasks of its own, after a first one that waits for its late ranks.
        skeleton_of = cache(_skeleton)
        self._skeletons = [
            skeleton_of(graph.wiring, tuple((task.unit, task.work is None) for task in graph.tasks))
            for graph in self._graphs
        ]
        self._first = np.cumsum([0, *(skeleton.n_tasks for skeleton in self._skeletons)])
        columns = map(np.concatenate, zip(*map(self._tasks_of_class, range(len(self._graphs))), strict=True))
        self._operation, self._times, self._on, self._stream, self._priority = columns
        self._sent = np.full(self._first[-1], -1)
        # A collective's tasks on all its classes become the first's.
        self._joined = np.arange(self._first[-1])
        for communicators in kinds:
            self._match(communicators)
        self.operations: list[Computing | Communicating] = list(self._operations)  # type: ignore[arg-type]
        self.graph = self._in_order()

    def _tasks_of_class(self, index: int) -> tuple[Ints, Floats, Ints, Ints, Ints]:
        graph, (task, n_tasks, _, is_open) = self._graphs[index], self._skeletons[index]
        computing = {
            each: self._number(Computing(min(each.unit, GPU), each.work))
            for each in dict.fromkeys(graph.tasks)
        }
        operation, stream = np.full(n_tasks, self._number(Computing(GPU, None))), np.full(n_tasks, NO_STREAM)
        operation[task] = [computing[each] for each in graph.tasks]
        amounts = [
            each.count if each.work else micros
            for each, micros in zip(graph.tasks, graph.micros, strict=True)
        ]
        stream[task] = [each.unit if is_open[each.unit] else NO_STREAM for each in graph.tasks]
        priority = np.zeros(n_tasks, np.int64)
        priority[task] = graph.wiring.order_of_ids
        on = np.full(n_tasks, self._set((index,)))
        times = np.bincount(task, np.array(amounts, float), n_tasks).astype(float)
        return operation, times, on, stream, priority

    def _match(self, communicators: Sequence[Communicator]) -> None:
        """The k-th node at the port of each rank is the same collective, or the two ends of one message."""
        first = communicators[0]
        ports = dict(zip(map(self._classes.__getitem__, first.ranks), first.ports, strict=True))
        nodes = {k: self._graphs[k].nodes_of[port] for k, port in ports.items()}
        tasks = np.array(
            [self._first[k] + self._skeletons[k].task[of_class] for k, of_class in nodes.items()]
        )
        groups = sorted(communicator.ranks for communicator in communicators)
        if groups not in self.groups:
            self.groups.append(groups)
        index, leader = self.groups.index(groups), next(iter(ports))
        of_leader = (self._graphs[leader].tasks[node] for node in nodes[leader])
        calls = [Communicating(task.action, task.count, index) for task in of_leader]
        if first.is_uneven:
            counts = {k: [self._graphs[k].tasks[node].count for node in nodes[k]] for k in nodes}
            by_rank = (counts[self._classes[rank]] for rank in first.ranks)
            for k, sizes in enumerate(zip(*by_rank, strict=True)):
                if len(set(sizes)) > 1:
                    calls[k] = calls[k]._replace(size=max(sizes), sizes=sizes)
        self._operation[tasks] = list(map(self._number, calls))
        self._times[tasks] = 1
        if first.is_pair:
            self._sent[tasks[1]] = tasks[0]
        else:
            self._joined[tasks], self._on[tasks] = tasks[0], self._set(tuple(sorted(ports)))
            self._stream[tasks], self._priority[tasks] = (
                self._stream[tasks].max(axis=0),
                self._priority[tasks].min(axis=0),
            )

    def _in_order(self) -> TaskGraph:
        """Raises `InputError` if ranks wait for each other in a cycle."""
        n, joined = len(self._joined), self._joined
        edges = joined[
            np.concatenate([s.edges + first for s, first in zip(self._skeletons, self._first, strict=False)])
        ]
        receives = np.flatnonzero(self._sent >= 0)
        with_messages = np.concatenate((edges, np.column_stack((self._sent[receives], receives))))
        kept = np.flatnonzero(joined == np.arange(n))
        order = _topological_order(kept, with_messages, n)
        if len(order) < len(kept):
            raise InputError(self._cycle(with_messages[~np.isin(with_messages[:, 0], order)]))

        position = np.full(n + 1, -1)  # The last is for a `sent` of -1.
        position[order] = np.arange(len(order))
        later, earlier = np.divmod(np.unique(position[edges[:, 1]] * n + position[edges[:, 0]]), n)
        after = Ragged.from_lengths(np.bincount(later, minlength=len(order)), earlier)
        operation, times, on = self._operation[order], self._times[order], self._on[order]
        # Ties between ranks go to the earlier task, so that both engines have one order.
        priority = np.argsort(np.argsort(self._priority[order], kind="stable"))
        return TaskGraph(
            "trace", operation, times, on, after, position[self._sent[order]], self._stream[order], priority
        )

    def _cycle(self, edges: Ints) -> str:
        """Every task that these edges lead to waits for another such."""
        waits_for, seen = dict(edges[:, ::-1].tolist()), dict[int, None]()
        task = min(waits_for)
        while task not in seen:
            seen[task], task = None, waits_for[task]
        cycle = list(seen)[list(seen).index(task) :]
        # The nodes to name are those at which a rank waits for another.
        waiting = [t for t in cycle if self._communicates(t) and t not in self._sent]
        names = [self._name(task, follower=cycle[cycle.index(task) - 1]) for task in waiting[:_MOST_NAMED]]
        more = ["more"] if len(waiting) > _MOST_NAMED else []
        return f"the ranks wait for one another in a cycle: {' -> '.join(names + more)} -> the first again."

    def _communicates(self, task: int) -> bool:
        return isinstance(self.operations[self._operation[task]], Communicating)

    def _name(self, task: int, follower: int) -> str:
        """Of a task's node, on a rank on which `follower` waits for it, if there is one."""
        class_of = np.repeat(np.arange(len(self._graphs)), np.diff(self._first))
        on_its_ranks = np.isin(class_of, class_of[self._joined == follower])
        task = int(next(iter(np.flatnonzero((self._joined == task) & on_its_ranks)), task))
        index = class_of[task]
        node = int(np.argmax(self._skeletons[index].task == task - self._first[index]))
        return self._trace.at(self._members[index][0], self._graphs[index].wiring.indices[node])

    def _number(self, operation: Computing | Communicating) -> int:
        return self._operations.setdefault(operation, len(self._operations))

    def _set(self, classes: tuple[int, ...]) -> int:
        if classes not in self._sets:
            self._sets[classes] = len(self.sets)
            self.sets.append(sorted(rank for index in classes for rank in self._members[index]))
        return self._sets[classes]


def _skeleton(wiring: Dependencies, nodes: tuple[tuple[int, bool], ...]) -> _Skeleton:
    """`nodes` has the unit of each, and whether its time is a recorded one.

    Such nodes make one task if they follow each other with nothing else waiting, or waited for, between them.
    """
    # A unit's order is settled if each of its nodes comes after the one before.
    is_open, counts, latest = [False] * (NO_UNIT + 1), [0] * NO_UNIT, list[list[int]]()
    for (unit, _), needs in zip(nodes, wiring.needs, strict=True):
        reached = [max(column) for column in zip([0] * NO_UNIT, *(latest[k] for k in needs), strict=True)]
        if unit < NO_UNIT:
            is_open[unit] |= reached[unit] < counts[unit]
            reached[unit] = counts[unit] = counts[unit] + 1
        latest.append(reached)

    task, edges, n_tasks = list[int](), list[tuple[int, int]](), 1
    for node, needs in zip(nodes, wiring.needs, strict=True):
        may_join = node in ((CPU, True), (GPU, True)) and not is_open[node[0]] and len(needs) == 1
        if may_join and nodes[needs[0]] == node and wiring.n_followers[needs[0]] == 1:
            task.append(task[needs[0]])
        else:
            edges += [(task[k], n_tasks) for k in needs] or [(0, n_tasks)]
            task.append(n_tasks)
            n_tasks += 1
    return _Skeleton(np.array(task), n_tasks, np.array(edges), tuple(is_open))


def _topological_order(tasks: Ints, edges: Ints, n: int) -> Ints:
    """It lacks the tasks that are in a cycle, or after one."""
    n_waiting, by_earlier = np.bincount(edges[:, 1], minlength=n), np.argsort(edges[:, 0], kind="stable")
    starts = np.searchsorted(edges[by_earlier, 0], np.arange(n + 1)).tolist()
    order, followers, left = (
        tasks[n_waiting[tasks] == 0].tolist(),
        edges[by_earlier, 1].tolist(),
        n_waiting.tolist(),
    )
    for task in order:  # The list grows as it is read.
        for later in followers[starts[task] : starts[task + 1]]:
            left[later] -= 1
            if not left[later]:
                order.append(later)
    return np.array(order)
