"""A trace as runs of operations on sets of its ranks, for any machine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from costmodel.inputs.chakra.files import ChakraTrace
from costmodel.inputs.chakra.groups import CommGroups
from costmodel.programs.operations import Run
from costmodel.workloads.chakra.graphs import CPU, GPU, NETWORK, NO_UNIT, RECEIVE, SEND, GraphReader, Roofline
from costmodel.workloads.chakra.ordering import Meeting, Spot, play
from costmodel.workloads.chakra.parties import Matcher, find_alike
from schedules.errors import located

Load = dict[Roofline | None, int]  # Multiples of rooflines and, under None, recorded microseconds.


class Computing(NamedTuple):
    unit: int
    roofline: Roofline | None
    times: int


class Communicating(NamedTuple):
    """A collective or `SEND`, of the trace's `comm_size`, in each of the `TracePlan.groups` at a place."""

    action: str
    size: int
    groups: int


class TracePlan:
    """`sets`, `operations` and `runs` are as in a `Program`. `loads` has the work of each distinct unit."""

    def __init__(
        self, trace: ChakraTrace, groups: CommGroups | None, by_roofline: bool, level_sizes: Sequence[int]
    ) -> None:
        reader, read = GraphReader(by_roofline), {}
        for path, file in zip(trace.paths, trace.files, strict=True):
            if file not in read:
                with located(path):
                    read[file] = reader.read(file)
        graphs = [read[file] for file in trace.files]
        self.remarks = sum((graph.remarks for graph in graphs), Counter[str]())
        self.names_levels = any(port.levels for graph in read.values() for port in graph.ports)
        classes, kinds = find_alike(graphs, Matcher(trace, graphs, groups, level_sizes).parties())
        self._members: list[list[int]] = [[] for _ in set(classes)]
        for rank, own in enumerate(classes):
            self._members[own].append(rank)
        self._graphs = [graphs[ranks[0]] for ranks in self._members]

        patterns, meetings = dict[tuple[tuple[int, ...], ...], int](), list[Meeting]()
        for parties in kinds:
            ports = dict(zip(map(classes.__getitem__, parties[0].ranks), parties[0].ports, strict=True))
            kind = patterns.setdefault(tuple(sorted(party.ranks for party in parties)), len(patterns))
            sides = [
                [(own, node) for node in self._graphs[own].nodes_of[port]] for own, port in ports.items()
            ]
            meetings += [Meeting(spots, kind) for spots in zip(*sides, strict=True)]
        self.groups = list(patterns)

        def name(spot: Spot) -> str:
            return trace.at(self._members[spot[0]][0], self._graphs[spot[0]].wiring.places[spot[1]])

        self.sets: list[list[int]] = [list(range(len(graphs)))]
        self._sets = {tuple(range(len(self._members))): 0}
        self._operations: dict[Hashable, int] = {}
        self.runs: list[Run] = []
        self.loads: list[Load] = []
        self._write(play(self._graphs, meetings, name), {s: m for m in meetings for s in m.spots})
        self.operations: list[Computing | Communicating] = list(self._operations)  # type: ignore[arg-type]

    def _write(self, order: list[Spot], meetings: dict[Spot, Meeting]) -> None:
        nodes_of: list[list[int]] = [[] for _ in self._graphs]
        for own, node in order:
            nodes_of[own].append(node)
        stretches = [self._stretches(own, nodes) for own, nodes in enumerate(nodes_of)]
        ends: list[dict[int, int]] = [{} for _ in self._graphs]  # The run that ends each stretch.
        sets = [self._set((own,)) for own in range(len(self._graphs))]
        for own, node in order:
            if node not in stretches[own] or node in ends[own]:
                continue
            task, (waits, load) = self._graphs[own].tasks[node], stretches[own][node]
            if not task.action:
                after = tuple(ends[own][k] for k in waits)
                for roofline, times in load.items():
                    unit = min(task.unit, GPU)
                    after = (self._run(Computing(unit, roofline, times), after, sets[own]),)
                ends[own][node] = after[0]
                continue
            spots, kind = meetings[own, node]
            sent = ends[spots[0][0]][spots[0][1]] if task.action == RECEIVE else -1
            spots = ((own, node),) if task.action in (SEND, RECEIVE) else spots
            run = self._run(
                Communicating(SEND if sent >= 0 else task.action, task.count, kind),
                tuple({ends[other][k]: None for other, at in spots for k in stretches[other][at][0]}),
                self._set(tuple(sorted(other for other, _ in spots))),
                sent,
            )
            for other, at in spots:
                ends[other][at] = run

    def _stretches(self, own: int, nodes: list[int]) -> dict[int, tuple[list[int], Load]]:
        """By the first node of each: the stretches that it waits for, and its work.

        Nodes that compute one after another make one stretch, unless something waits, or is waited for,
        between them.
        """
        graph = self._graphs[own]
        units, needs = [task.unit for task in graph.tasks], graph.wiring.needs
        turn, waits, awaited = dict(zip(nodes, range(len(nodes)), strict=True)), list[list[int]](), set[int]()
        known = [[-1] * NO_UNIT for _ in range(NO_UNIT)]  # The latest turn of each unit that each waited for.
        for node in nodes:
            unit, found = units[node], []
            seen = known[unit] if unit < NO_UNIT else [-1] * NO_UNIT
            others = [k for k in needs[node] if units[k] != unit or unit == NO_UNIT]
            for earlier in sorted(others, key=turn.__getitem__, reverse=True) if others else ():
                if (other := units[earlier]) == NO_UNIT:
                    found.append(earlier)
                elif turn[earlier] > seen[other]:
                    seen[other] = turn[earlier]
                    found.append(earlier)
            waits.append(found)
            awaited.update(found)

        stretches, first, last = dict[int, tuple[list[int], Load]](), [0] * len(nodes), [-1] * (NO_UNIT + 1)
        totals: list[Load] = [{}, {}]
        for node, found in zip(nodes, waits, strict=True):
            unit, count, roofline, *_ = graph.tasks[node]
            before, last[unit] = last[unit] if unit < NO_UNIT else -1, node
            if unit >= NETWORK or found or before < 0 or before in awaited:
                first[node], idle = node, {None: 0} if unit >= NETWORK else {}
                stretches[node] = [first[k] for k in (*found, before) if k >= 0], idle  # type: ignore[assignment]
            else:
                first[node] = first[before]
            if unit in (CPU, GPU):
                count = count if roofline else graph.micros[node]
                for load in (stretches[first[node]][1], totals[unit]):
                    load[roofline] = load.get(roofline, 0) + count
        self.loads += [load for load in totals if load and load not in self.loads]
        return stretches

    def _run(self, operation: Hashable, after: tuple[int, ...], on: int, sent: int = -1) -> int:
        self.runs.append(Run(self._operations.setdefault(operation, len(self._operations)), after, on, sent))
        return len(self.runs) - 1

    def _set(self, classes: tuple[int, ...]) -> int:
        if classes not in self._sets:
            self._sets[classes] = len(self.sets)
            self.sets.append(sorted(rank for own in classes for rank in self._members[own]))
        return self._sets[classes]
