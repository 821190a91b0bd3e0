"""The timer of a task graph: the solver runs it, with each collective and each message as one flow.

A flow goes no faster than its operation does alone, and loads each link of its footprint evenly throughout.
So operations slow each other whenever they overlap on a link that is full, and work runs as it becomes ready.
A collective starts when its last rank is ready, and ends on all of them together.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from costmodel.inputs.expressions import Scope
from costmodel.programs.operations import CollectiveOperation, Send
from costmodel.programs.program import Program
from costmodel.programs.task_graph import NO_STREAM, TaskGraph
from costmodel.timing.compiler.compiled import Compiled
from costmodel.timing.compiler.features import Term
from costmodel.timing.contention.solver import (
    NOTHING,
    CriticalPath,
    Delays,
    FlowGraph,
    Flows,
    Numbers,
    Solver,
    slopes_by_differences,
)
from costmodel.timing.graphs.footprint import Footprint
from costmodel.timing.graphs.measures import LATE, RECEIVER, SENDER, TIME, Load, Measure, Seconds, Timed
from schedules.arrays import Floats, Ints, Ragged

_NO_BUDGET = 2**62
_ROUNDING = 1e-9
# The error to expect, chosen on the cases of `benchmarks/agreement.py` to cover nine in ten. As shares of:
_SHARING_ERROR = 0.25  # What sharing adds to the critical path.
_OVERLAP_ERROR = 0.15  # The load of an operation on that path, if it has links in common with another.
# A collective whose ranks arrive at different times. Those that pass on partial results gain little by an
# early start, and those that only deliver gain much.
_EARLY_START_ERRORS = {"all_reduce": 0.05, "all_gather": 0.1, "reduce_scatter": 0.1}
_EARLY_START_ERROR = 0.5


class TaskTimer:
    """`compiled` has each collective and send on its own, by its index. `footprints` are in that order."""

    def __init__(
        self,
        program: Program,
        tasks: TaskGraph,
        compiled: Mapping[int, Compiled],
        footprints: Sequence[Footprint | None],
    ) -> None:
        self._program, self._tasks = program, tasks
        # The solver's `sizes` have a column for each operation that sends. Its `per_byte` has one for each of
        # those, and then one for each load.
        self._senders = list(compiled)
        self._loads = [Measure(k, Load(term.owner, term)) for k in compiled for term in compiled[k].loads]
        self._is_send = np.array([isinstance(program.operations[k], Send) for k in compiled], bool)
        ends = [
            Measure(k, end)
            for k in np.array(self._senders)[self._is_send].tolist()
            for end in (SENDER, RECEIVER)
        ]
        late = [Measure(rank, LATE) for rank in program.late if rank in program.ranks]
        times = [Measure(k) for k in np.unique(tasks.operation).tolist()]
        self.measures = [*times, *ends, *self._loads, *late]
        self._column = {measure: column for column, measure in enumerate(self.measures)}
        self._time_columns = np.array([self._column[Measure(k)] for k in compiled], int)
        self._load_columns = np.array([self._column[load] for load in self._loads], int)
        self._unit_of_load = np.array([self._senders.index(load.index) for load in self._loads], int)

        hops, self._n_flows, self._overlaps = _hops(footprints, self._unit_of_load.tolist(), self._loads)
        self._solver = Solver(self._graph(hops))
        self._uncertainty = np.array([self._uncertain_share(k) for k in compiled])
        self.contended = bool(self._overlaps.any()) or bool(self._uncertainty.any())

    def timed(self, seconds: Seconds, scope: Scope, with_weights: bool) -> Timed:
        table, shape = self._table(seconds)
        if not with_weights:
            return Timed(self._time(table).reshape(shape))
        numbers, (busy, busiest) = self._numbers(table), self._busiest_loads(table)
        path = CriticalPath(np.zeros(numbers.features.shape), *np.zeros((2, *numbers.sizes.shape)))
        time = self._solver.solve(numbers, _NO_BUDGET, path)[0]

        # A collective's flow stands for its time. A message's stands for its busiest load, which the delay
        # after it takes away again. What sharing adds to a flow counts as more of that load.
        n_measures, alone = len(self.measures), numbers.sizes * numbers.per_byte[:, : len(self._senders)]
        weights, of_busy = path.multiples[:, :n_measures], path.multiples[:, n_measures:]
        sharing = path.seconds - path.counts * alone
        sharing[np.abs(sharing) < _ROUNDING * time[:, None]] = 0
        weights[:, self._time_columns] += np.where(self._is_send, 0, path.counts)
        of_busy = of_busy + np.where(self._is_send, path.counts, 0) + _ratio(sharing, busy)
        np.add.at(weights, (np.arange(len(table))[:, None], busiest), of_busy)

        uncertain = self._uncertainty * alone + _OVERLAP_ERROR * self._overlaps * busy
        error = (_SHARING_ERROR * sharing + path.counts * uncertain).sum(axis=1)
        return Timed(time.reshape(shape), self._by_measure(weights, shape), error.reshape(shape))

    def slopes(self, seconds: Seconds, scope: Scope) -> Seconds:
        if not self._overlaps.any():
            return self.timed(seconds, scope, True).weights or {}
        # How long two flows overlap depends on work that is not on the critical path.
        table, shape = self._table(seconds)
        scales = table.clip(min=table.max(axis=1, keepdims=True) / 1000)
        return self._by_measure(slopes_by_differences(self._time, table, scales), shape)

    def _table(self, seconds: Seconds) -> tuple[Floats, tuple[int, ...]]:
        """A row for each point and a column for each measure, and the shape of the points."""
        columns = np.array(np.broadcast_arrays(*(seconds[measure] for measure in self.measures)))
        return columns.reshape(len(columns), -1).T.copy(), columns.shape[1:]

    def _by_measure(self, table: Floats, shape: tuple[int, ...]) -> Seconds:
        return {
            measure: column.reshape(shape) for measure, column in zip(self.measures, table.T, strict=True)
        }

    def _time(self, table: Floats) -> Floats:
        return self._solver.solve(self._numbers(table), _NO_BUDGET)[0]

    def _busiest_loads(self, table: Floats) -> tuple[Floats, Ints]:
        """For each operation that sends: its largest load, and that load's column, or else its time's."""
        busy, column = (
            np.zeros((len(table), len(self._senders))),
            np.tile(self._time_columns, (len(table), 1)),
        )
        for unit, load in zip(self._unit_of_load.tolist(), self._load_columns.tolist(), strict=True):
            column[:, unit] = np.where(table[:, load] > busy[:, unit], load, column[:, unit])
            busy[:, unit] = np.maximum(busy[:, unit], table[:, load])
        return busy, column

    def _numbers(self, table: Floats) -> Numbers:
        """A flow's size is the seconds that one of its channels needs of its busiest link.

        Flows at equal rates then give each of their channels an equal share of a link, as messages do.
        """
        busy, alone = self._busiest_loads(table)[0], table[:, self._time_columns]
        alone = np.where(self._is_send, busy, alone)
        sizes = np.where(busy > 0, busy / self._n_flows, alone)
        loads = _ratio(table[:, self._load_columns], sizes[:, self._unit_of_load])
        return Numbers(np.hstack((table, busy)), sizes, np.hstack((_ratio(alone, sizes), loads)))

    def _graph(self, hops: _Hops) -> FlowGraph:
        tasks, writer = self._tasks, _NodeWriter()
        every, operation = np.arange(len(tasks)), tasks.operation
        unit = np.full(len(self._program.operations), -1)
        unit[self._senders] = np.arange(len(self._senders))
        time, sender, receiver = (self._columns_of(what) for what in (TIME, SENDER, RECEIVER))
        flow_tasks = np.flatnonzero((unit[operation] >= 0) & (tasks.sent < 0))
        units = unit[operation[flow_tasks]]
        is_message = self._is_send[units]
        sends, receives = flow_tasks[is_message], np.flatnonzero(tasks.sent >= 0)

        # Each task has a node for its work. For either end of a send, that is how long it holds its rank.
        work = writer.nodes(len(tasks))
        column = np.where(tasks.sent >= 0, receiver[operation], time[operation])
        column[sends] = sender[operation[sends]]
        delayed = np.setdiff1d(every, flow_tasks[~is_message])
        writer.delay(work[delayed], [(column[delayed], tasks.times[delayed])])
        starts, ends = work.copy(), work.copy()

        # A message then drains, and flies for the rest of its time. A receive ends when it has arrived.
        drains, flights, arrivals = (
            writer.nodes(len(sends)),
            writer.nodes(len(sends)),
            writer.nodes(len(receives)),
        )
        busy = len(self.measures) + unit[operation[sends]]
        writer.delay(flights, [(time[operation[sends]], 1.0), (column[sends], -1.0), (busy, -1.0)])
        writer.follow(work[sends], drains)
        writer.follow(drains, flights)
        writer.follow(work[receives], arrivals)
        writer.follow(flights[np.searchsorted(sends, tasks.sent[receives])], arrivals)
        ends[receives] = arrivals
        # The messages between two ranks drain one after another, if it is known which comes first.
        in_order = np.flatnonzero(tasks.stream[sends] == NO_STREAM)
        pairs = self._pairs_of_sends()[operation[sends]]
        in_order = in_order[np.argsort(pairs[in_order], kind="stable")]
        is_next = np.diff(pairs[in_order]) == 0
        writer.follow(drains[in_order[:-1][is_next]], drains[in_order[1:][is_next]])

        queued = np.flatnonzero(tasks.stream != NO_STREAM)
        queued = queued[np.argsort(tasks.priority[queued], kind="stable")]
        acquires, releases = writer.nodes(len(queued)), writer.nodes(len(queued))
        writer.follow(acquires, work[queued])
        writer.follow(ends[queued], releases)
        starts[queued], ends[queued] = acquires, releases

        writer.follow(ends[tasks.after.values], starts[tasks.after.owners])
        self._start_first_tasks(writer, starts)
        is_last = np.bincount(tasks.after.values, minlength=len(tasks)) == 0
        writer.follow(ends[is_last], writer.nodes(1).repeat(np.count_nonzero(is_last)))

        flow_nodes = work[flow_tasks]
        flow_nodes[is_message] = drains
        chosen = Ragged(hops.crossed.starts, np.arange(len(hops.shares))).take(units).values
        terms = len(self._senders) + hops.loads[chosen]
        flows = Flows(units, np.ones(len(units)), units, hops.crossed.take(units), hops.shares[chosen], terms)
        streams = self._streams(queued)
        return writer.graph(flows, np.concatenate((flow_nodes, acquires, releases)), streams)

    def _pairs_of_sends(self) -> Ints:
        """A number for each operation, which is equal for sends between the same ranks."""
        numbers: dict[bytes, int] = {}
        keys = (
            np.array(op.pairs).tobytes() if isinstance(op, Send) else b"" for op in self._program.operations
        )
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])

    def _columns_of(self, what: str | Load) -> Ints:
        """Of one measure, for each operation that has it."""
        return np.array(
            [self._column.get(Measure(k, what), -1) for k in range(len(self._program.operations))]
        )

    def _start_first_tasks(self, writer: _NodeWriter, starts: Ints) -> None:
        """A task that waits for no other waits for the late ranks of its set."""
        program, first = self._program, np.flatnonzero(self._tasks.after.lengths == 0)
        writer.follow(np.zeros(len(first), int), starts[first])
        for measure in (measure for measure in self.measures if measure.what == LATE):
            node, sets = (
                writer.nodes(1),
                [k for k, ranks in enumerate(program.sets) if measure.index in ranks],
            )
            writer.delay(node, [(np.array([self._column[measure]]), 1.0)])
            writer.follow(np.zeros(1, int), node)
            waiting = starts[first[np.isin(self._tasks.on[first], sets)]]
            writer.follow(node.repeat(len(waiting)), waiting)

    def _streams(self, queued: Ints) -> Ragged:
        """For each of some tasks, its stream on each cell of its set."""
        program, tasks = self._program, self._tasks
        cells = [np.unique(program.cell_of[ranks]) for ranks in program.sets] if len(queued) else [queued]
        of_task = Ragged.from_lengths(np.array([len(each) for each in cells]), np.concatenate(cells)).take(
            tasks.on[queued]
        )
        streams = of_task.values * (tasks.stream.max() + 1) + tasks.stream[queued][of_task.owners]
        return Ragged(of_task.starts, streams)

    def _uncertain_share(self, index: int) -> float:
        """Of an operation's time, for taking its ranks to start together."""
        program, operation = self._program, self._program.operations[index]
        if not isinstance(operation, CollectiveOperation):
            return 0.0
        sets = np.unique(self._tasks.on[(self._tasks.operation == index) & (self._tasks.stream == NO_STREAM)])
        if not any(np.ptp(program.cell_of[program.sets[on]]) for on in sets):
            return 0.0
        return _EARLY_START_ERRORS.get(operation.call.requests[0].collective, _EARLY_START_ERROR)


class _NodeWriter:
    """Collects the nodes of a `FlowGraph`, some at a time. Node 0 is there from the start."""

    def __init__(self) -> None:
        self._n_nodes = 1
        self._edges: list[tuple[Ints, Ints]] = []
        # Nodes, and a row of features and of multiples for each.
        self._delays: list[tuple[Ints, Ints, Floats]] = []

    def nodes(self, count: int) -> Ints:
        self._n_nodes += count
        return np.arange(self._n_nodes - count, self._n_nodes)

    def follow(self, earlier: Ints, later: Ints) -> None:
        self._edges.append((earlier, later))

    def delay(self, nodes: Ints, terms: list[tuple[Ints, Floats | float]]) -> None:
        """Each node takes a sum of multiples of features."""
        multiples = np.column_stack([np.broadcast_to(multiple, len(nodes)) for _, multiple in terms])
        self._delays.append((nodes, np.column_stack([features for features, _ in terms]), multiples))

    def graph(self, flows: Flows, event_nodes: Ints, streams: Ragged) -> FlowGraph:
        """`event_nodes` are those of the flows, acquires and releases. The last two have `streams`."""
        earlier, later = map(np.concatenate, zip(*self._edges, strict=True))
        inputs = Ragged.from_lengths(
            np.bincount(later, minlength=self._n_nodes), earlier[np.argsort(later, kind="stable")]
        )
        nodes, features, multiples = (
            np.concatenate([part[k].ravel() for part in self._delays]) for k in range(3)
        )
        widths = np.concatenate([np.full(len(part[0]), part[1].shape[1]) for part in self._delays])
        first_entry = np.append(0, np.cumsum(widths))
        delays = Delays(np.arange(len(nodes) + 1), first_entry, features.astype(int), multiples.astype(float))
        work = np.full(self._n_nodes, NOTHING)
        work[np.concatenate((nodes, event_nodes))] = np.arange(len(nodes) + len(event_nodes))
        return FlowGraph(inputs, work, delays, flows, streams, streams)


class _Hops(NamedTuple):
    """The resources that each collective and send crosses. Each takes a share of one of the loads."""

    crossed: Ragged
    shares: Floats
    loads: Ints


def _hops(
    footprints: Sequence[Footprint | None], owners: list[int], loads: list[Measure]
) -> tuple[_Hops, Floats, np.ndarray]:
    """Also the channels on each operation's busiest link, and whether each has a link in common with another.

    `owners` has the index of each load's footprint. Links that the same operations load alike are one
    resource. An operation with no footprint is taken to load every link of each kind that it uses.
    """
    # By link: the footprint, the load, and the link's share of that load.
    users: dict[tuple[Term, int], list[tuple[int, int, float]]] = {}
    everywhere, n_flows = list[tuple[Term, int, int]](), np.ones(len(footprints))
    for load, (who, (_, what)) in enumerate(zip(owners, loads, strict=True)):
        assert isinstance(what, Load) and what.kind is not None
        if (footprint := footprints[who]) is None:
            everywhere.append((what.kind, who, load))
            users.setdefault((what.kind, -1), [])
        elif links := footprint.get(what.kind):
            n_flows[who] = max(n_flows[who], links.n_flows)
            for link, share in zip(links.ids.tolist(), links.shares.round(9).tolist(), strict=True):
                users.setdefault((what.kind, link), []).append((who, load, share))
    for (kind, _), of_link in users.items():
        of_link += [(who, load, 1.0) for term, who, load in everywhere if term == kind]

    resources = list(dict.fromkeys(map(tuple, users.values())))
    rows = sorted(
        (who, r, load, share) for r, of_link in enumerate(resources) for who, load, share in of_link
    )
    owner, resource, load_column, shares = np.array(rows).reshape(-1, 4).T
    crossed = Ragged.from_lengths(
        np.bincount(owner.astype(int), minlength=len(footprints)), resource.astype(int)
    )
    overlaps = np.zeros(len(footprints), bool)
    overlaps[[who for of_link in resources if len(of_link) > 1 for who, _, _ in of_link]] = True
    return _Hops(crossed, shares, load_column.astype(int)), n_flows, overlaps


def _ratio(a: Floats, b: Floats) -> Floats:
    return np.divide(a, b, out=np.zeros(a.shape), where=b > 0)
