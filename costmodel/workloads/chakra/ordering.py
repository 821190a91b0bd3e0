"""One order for the work of each rank, which then holds on every machine.

The trace is played once, with a nominal time for what has no recorded one. Whenever a unit is free, it takes
the first of its nodes that is ready. A collective is ready when it is on all its ranks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from costmodel.workloads.chakra.graphs import NETWORK, NO_UNIT, RECEIVE, SEND, RankGraph, Task
from schedules.errors import InputError

# Nominal figures, by the microsecond: 5 us and 100 GB/s to communicate, 500 TFLOP/s, and 2 TB/s of memory.
_LATENCY, _LINK_RATE, _COMPUTE_RATE, _MEMORY_RATE = 5, 1e5, 5e8, 2e6
Spot = tuple[int, int]  # A class of ranks, and one of its nodes.


class Meeting(NamedTuple):
    """A collective, or a send and then its receive, in all the parties of a kind."""

    spots: tuple[Spot, ...]
    kind: int


def play(graphs: Sequence[RankGraph], meetings: Sequence[Meeting], name: Callable[[Spot], str]) -> list[Spot]:
    """The nodes of all classes in the order in which they start. Those of a collective come together."""
    return _Player(graphs, meetings).play(name)


class _Player:
    def __init__(self, graphs: Sequence[RankGraph], meetings: Sequence[Meeting]) -> None:
        self._graphs, self._meetings = graphs, meetings
        self._meeting_of = {spot: k for k, meeting in enumerate(meetings) for spot in meeting.spots}
        self._absent = [len(meeting.spots) for meeting in meetings]
        self._left = [list(map(len, graph.wiring.needs)) for graph in graphs]
        self._computing: list[list[list[int]]] = [[[], []] for _ in graphs]  # Ready nodes, by unit.
        self._communicating: list[list[tuple[int, int]]] = [[] for _ in graphs]
        self._busy = [[False] * (NO_UNIT + 1) for _ in graphs]
        self._arrivals: dict[int, float] = {}
        self._ends: list[tuple[float, int, int]] = []
        self._started: list[Spot] = []
        self._now = 0.0

    def play(self, name: Callable[[Spot], str]) -> list[Spot]:
        graphs, ends, woken = self._graphs, self._ends, list(range(len(self._graphs)))
        for own, left in enumerate(self._left):
            for node in (node for node, count in enumerate(left) if not count):
                self._ready(own, node)
        while True:
            for own in woken:
                self._dispatch(own)
            if not ends:
                break
            self._now, woken = ends[0][0], []
            while ends and ends[0][0] <= self._now:
                _, own, node = heappop(ends)
                graph, left = graphs[own], self._left[own]
                self._busy[own][graph.tasks[node].unit] = False
                woken.append(own)
                for later in graph.wiring.followers[node]:
                    left[later] -= 1
                    if not left[later]:
                        self._ready(own, later)
        if len(self._started) < sum(len(graph.tasks) for graph in graphs):
            raise InputError(self._deadlock(name))
        return self._started

    def _ready(self, own: int, node: int) -> None:
        task = self._graphs[own].tasks[node]
        if task.unit < NETWORK:
            heappush(self._computing[own][task.unit], node)
        elif not task.action:
            self._start(own, node, NO_UNIT, self._now)
        elif task.action == SEND:
            heappush(self._communicating[own], (node, self._meeting_of[own, node]))
        elif self._is_last_at(meeting := self._meeting_of[own, node]):
            if task.action == RECEIVE:
                self._start(own, node, NO_UNIT, max(self._now, self._arrivals[meeting]))
            else:  # One place in the queues of all its ranks, so that no two wait for each other.
                spots = self._meetings[meeting].spots
                first = min(node for _, node in spots)
                for other, _ in spots:
                    heappush(self._communicating[other], (first, meeting))

    def _dispatch(self, own: int) -> None:
        graph, busy, queues = self._graphs[own], self._busy[own], self._communicating
        for unit, ready in enumerate(self._computing[own]):
            if ready and not busy[unit]:
                task = graph.tasks[node := heappop(ready)]
                self._start(
                    own, node, unit, self._now + (_nominal(task) if task.roofline else graph.micros[node])
                )
        if busy[NETWORK] or not queues[own]:
            return
        spots = self._meetings[meeting := queues[own][0][1]].spots
        task = self._graphs[spots[0][0]].tasks[spots[0][1]]
        end, takers = self._now + _nominal(task), spots[:1] if task.action == SEND else spots
        if all(not self._busy[other][NETWORK] and queues[other][0][1] == meeting for other, _ in takers):
            for other, node in takers:
                heappop(queues[other])
                self._start(other, node, NETWORK, end)
            if task.action == SEND:
                self._arrivals[meeting] = end
                if self._is_last_at(meeting):
                    self._start(*spots[1], NO_UNIT, end)

    def _is_last_at(self, meeting: int) -> bool:
        self._absent[meeting] -= 1
        return not self._absent[meeting]

    def _start(self, own: int, node: int, unit: int, end: float) -> None:
        self._busy[own][unit] = True
        self._started.append((own, node))
        heappush(self._ends, (end, own, node))

    def _deadlock(self, name: Callable[[Spot], str]) -> str:
        started, chain = set(self._started), dict[Spot, None]()

        def cause(own: int, node: int) -> Spot:
            """A node that is ready, but for another rank."""
            while self._left[own][node]:
                node = next(k for k in self._graphs[own].wiring.needs[node] if (own, k) not in started)
            return own, node

        spot = cause(*next(spot for spot in self._meeting_of if spot not in started))
        while spot not in chain:
            chain[spot] = None
            spots = self._meetings[self._meeting_of[spot]].spots
            spot = cause(*next((own, node) for own, node in spots if self._left[own][node]))
        cycle = list(chain)[list(chain).index(spot) :]
        names = [*map(name, cycle[:5]), *["more"] * (len(cycle) > 5)]
        return f"the ranks wait for one another in a cycle: {' -> '.join(names)} -> the first again."


def _nominal(task: Task) -> float:
    if task.roofline:
        return task.count * max(task.roofline[0] / _COMPUTE_RATE, task.roofline[1] / _MEMORY_RATE)
    return _LATENCY + task.count / _LINK_RATE
