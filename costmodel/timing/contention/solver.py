"""The solver: the time of a graph of delays and flows, event by event.

A node starts when all its inputs have ended. A delay then ends a fixed time later, so it is timed at once,
even ahead of the clock. A flow drains at the rate that `max_min` gives it, which changes as other flows come
and go, so its start and its end are events. So are the nodes that acquire and release streams.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from costmodel.timing.contention.max_min import (
    TOGETHER,
    WORK,
    Sharing,
    accept_rate,
    add_flow,
    clear,
    needs_update,
    new_sharing,
    remove_flow,
    update_rates,
)
from costmodel.timing.jit import helper, inlined, kernel, pointers, wide
from costmodel.timing.threads import spread, thread_count
from schedules.arrays import Floats, Ints, Ragged

NOTHING = -1
NO_STREAMS = Ragged(np.zeros(1, np.int64), np.zeros(0, np.int64))
# A unit of work takes a few nanoseconds.
_TASK_WORK = 20_000_000  # For one call of the kernel, which keeps Ctrl-C prompt.
_SHARED_WORK = 100_000  # Below this, waking another thread does not pay.
# Of finite differences, relative to the value. Two slopes agree if a relative change of the value moves the
# time by shares that differ by less than `_AGREED`.
_SMALL_STEPS, _AGREED = (1e-6, 1e-3), 0.02
_WIDE_STEPS = np.array([-0.3, -0.2, -0.1, 0.1, 0.2, 0.3])

Array = np.ndarray


class Delays(NamedTuple):
    """Delay `d` is the largest of the sums `first_sum[d]` up to `first_sum[d + 1]`.

    Sum `k` adds `multiple` times `feature` over the entries `first_entry[k]` up to `first_entry[k + 1]`.
    """

    first_sum: Ints
    first_entry: Ints
    feature: Ints
    multiple: Floats


class Flows(NamedTuple):
    """A flow has `count` times `sizes[unit]` bytes, where `sizes` and `per_byte` are a point's.

    On each resource of its list in `crossed`, a byte takes `weight` times `per_byte[term]` seconds. It takes
    no less than `per_byte[limit]` either, unless that index is -1.
    """

    unit: Ints
    count: Floats  # type: ignore[assignment]
    limit: Ints
    crossed: Ragged
    weight: Floats
    term: Ints


class FlowGraph(NamedTuple):
    """Node 0 is the start and the last node the end.

    Each node's `work` is NOTHING, or counts through the `delays`, the `flows`, the `acquires` and the
    `releases`. The last two list streams. An acquire ends once it holds all of its streams, and of those that
    could take theirs, the first does.
    """

    inputs: Ragged
    work: Ints
    delays: Delays
    flows: Flows
    acquires: Ragged = NO_STREAMS
    releases: Ragged = NO_STREAMS


class Numbers(NamedTuple):
    """Each has a row for each point."""

    features: Floats
    sizes: Floats
    per_byte: Floats


class CriticalPath(NamedTuple):
    """For each point: the multiple of each feature on the path, and by unit its flows' counts and seconds."""

    multiples: Floats
    counts: Floats
    seconds: Floats


class _Events(NamedTuple):
    """The state of the event loop. An event is a flow, an acquire or a release, numbered in that order."""

    # For each node:
    work: Array
    n_inputs: Array
    first_follower: Array
    followers: Array
    n_waiting: Array
    ready: Array  # When its latest input so far ended.
    cause: Array  # That input.
    ended: Array
    to_pass_on: Array  # A stack of the nodes whose followers have not yet heard that they ended.
    delay: Array  # For each delay, its seconds.
    # For each event: its node and its index in the heap. For a flow, its bytes left at the time `since`.
    node: Array
    position: Array
    bytes_left: Array
    since: Array
    # A binary heap of the events to come.
    heap_time: Array
    heap_event: Array
    # The streams of each acquire and release, and for each stream whether it is held and what last freed it.
    first_stream: Array
    streams: Array
    is_held: Array
    freed_by: Array
    # Skew heaps of acquires: one for each stream, of those that wait for it, and last one of those to try.
    queue: Array
    left_child: Array
    right_child: Array


class _Counts(NamedTuple):
    nodes: int
    delays: int
    flows: int
    acquires: int
    streams: int


class Solver:
    """`work` is what one point has been seen to take."""

    def __init__(self, graph: FlowGraph) -> None:
        self.graph, self.work = graph, 4 * len(graph.work)
        inputs, acquires, releases = graph.inputs, graph.acquires, graph.releases
        streams = np.concatenate((acquires.values, releases.values))
        self._counts = _Counts(
            len(graph.work),
            len(graph.delays.first_sum) - 1,
            len(graph.flows.unit),
            len(acquires.lengths),
            int(streams.max(initial=-1)) + 1,
        )
        fixed = {
            "work": graph.work,
            "n_inputs": inputs.lengths,
            "first_follower": np.append(0, np.cumsum(np.bincount(inputs.values, minlength=len(graph.work)))),
            "followers": np.arange(len(graph.work), dtype=np.int32).repeat(inputs.lengths)[
                np.argsort(inputs.values, kind="stable")
            ],
            "first_stream": np.append(acquires.starts, releases.starts[1:] + acquires.starts[-1]),
            "streams": streams,
        }
        self._fixed = {name: array.astype(np.int32, copy=False) for name, array in fixed.items()}
        flows = graph.flows
        self._costs = (
            *(np.asarray(array, np.int64) for array in graph.delays[:3]),
            np.asarray(graph.delays.multiple, float),
            *(np.asarray(array, np.int32) for array in (flows.unit, flows.limit, flows.term)),
            *(np.asarray(array, float) for array in (flows.count, flows.weight)),
        )

    def solve(self, numbers: Numbers, budget: int, path: CriticalPath | None = None) -> tuple[Floats, Floats]:
        """The time at each point, and the work that it took. The time is NaN once that is past the `budget`.

        `path`, which must hold zeros, is filled in. It takes the first sum of each delay.
        """
        n = len(numbers.features)
        results, tables = np.empty((2, n)), [np.ascontiguousarray(table) for table in numbers]
        args = results, *self._costs, *tables, *(path or np.zeros((3, 0, 0)))
        threads = thread_count() if n * self.work > _SHARED_WORK else 1
        tasks = 1 if threads == 1 else threads * min(16, 1 + n * self.work // (10 * _SHARED_WORK))
        step = max(1, min(_TASK_WORK // self.work, -(-n // tasks)))

        def solve_some(first: int) -> None:
            state = self._new_events(), new_sharing(self.graph.flows.crossed), self._counts
            _solve(*state, first, min(first + step, n), budget, *args)

        spread(solve_some, range(0, n, step))
        return results[0], results[1]

    def _new_events(self) -> _Events:
        n = self._counts
        n_events = n.flows + len(self._fixed["first_stream"])
        whole = {
            **dict.fromkeys(("n_waiting", "cause", "to_pass_on"), n.nodes),
            **dict.fromkeys(("node", "position", "heap_event"), n_events),
            **dict.fromkeys(("is_held", "freed_by", "queue"), n.streams + 1),
            **dict.fromkeys(("left_child", "right_child"), n.acquires),
        }
        real = {"ready": n.nodes, "ended": n.nodes, "delay": n.delays, "heap_time": n_events + 1}
        real |= {"bytes_left": n.flows, "since": n.flows}
        return _Events(
            **self._fixed,
            **{name: np.empty(length, np.int32) for name, length in whole.items()},
            **{name: np.empty(length) for name, length in real.items()},
        )


def slopes_by_differences(time_at: Callable[[Floats], Floats], table: Floats, scales: Floats) -> Floats:
    """The derivatives of a solved time by each column of `table`. `scales` are the values' magnitudes.

    The time is linear between its kinks, so a small step gives the slope. An erratic time has kinks and jumps
    everywhere, and then two small steps disagree. The slope is then that of a line fitted over a wide span.
    """
    time, slopes = time_at(table), np.empty(table.shape)

    def rise(column: int, step: float, rows: np.ndarray | slice) -> Floats:
        moved, by = table[rows].copy(), step * scales[rows, column].clip(min=1e-30)
        moved[:, column] = (moved[:, column] + by).clip(min=0)
        return time_at(moved) - time[rows]

    for column in range(table.shape[1]):
        small, larger = (rise(column, step, slice(None)) / step for step in _SMALL_STEPS)
        if (erratic := np.abs(small - larger) > _AGREED * (np.abs(time) + np.abs(larger))).any():
            rises = np.array([rise(column, step, erratic) for step in _WIDE_STEPS])
            small[erratic] = (_WIDE_STEPS[:, None] * rises).sum(axis=0) / np.square(_WIDE_STEPS).sum()
        slopes[:, column] = small / scales[:, column].clip(min=1e-30)
    return slopes


@inlined
def _settle(e: _Events, size: int, at: int, event: int, time: float) -> None:
    """Put an event in a heap of `size` events, starting from a position that is free or its own."""
    while at and e.heap_time[(at - 1) >> 1] > time:
        parent = (at - 1) >> 1
        e.heap_time[at], e.heap_event[at] = e.heap_time[parent], e.heap_event[parent]
        e.position[e.heap_event[at]], at = at, parent
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += (child + 1 < size) & (e.heap_time[child + 1] < e.heap_time[child])
        if e.heap_time[child] >= time:
            break
        e.heap_time[at], e.heap_event[at] = e.heap_time[child], e.heap_event[child]
        e.position[e.heap_event[at]], at = at, child
    e.heap_time[at], e.heap_event[at], e.position[event] = time, event, at


@helper
def _merged(e: _Events, one: int, other: int) -> int:
    """The root of the skew heap that two make together. An empty heap is NOTHING."""
    if one == NOTHING or other == NOTHING:
        return max(one, other)
    root = node = min(one, other)
    rest = max(one, other)
    while True:
        below = wide(e.right_child[node])
        e.right_child[node] = e.left_child[node]
        if below == NOTHING:
            e.left_child[node] = rest
            return root
        e.left_child[node] = min(below, rest)
        node, rest = min(below, rest), max(below, rest)


@helper
def _enqueue(e: _Events, queue: int, acquire: int) -> None:
    e.left_child[acquire] = e.right_child[acquire] = NOTHING
    e.queue[queue] = _merged(e, wide(e.queue[queue]), acquire)


@helper
def _dequeue(e: _Events, queue: int) -> int:
    first = wide(e.queue[queue])
    e.queue[queue] = _merged(e, wide(e.left_child[first]), wide(e.right_child[first]))
    return first


@helper
def _wake(e: _Events, n: _Counts, claim: int) -> None:
    """For each free stream of an acquire or a release, retry the first acquire that waits for it."""
    for k in range(e.first_stream[claim], e.first_stream[claim + 1]):
        stream = wide(e.streams[k])
        if not e.is_held[stream] and e.queue[stream] != NOTHING:
            _enqueue(e, n.streams, _dequeue(e, stream))


@helper
def _try_next_acquire(e: _Events, n: _Counts) -> int:
    """Returns its node if it has taken its streams, and else NOTHING."""
    acquire = _dequeue(e, n.streams)
    first, end, node = e.first_stream[acquire], e.first_stream[acquire + 1], wide(e.node[n.flows + acquire])
    for k in range(first, end):
        if e.is_held[e.streams[k]]:
            _enqueue(e, wide(e.streams[k]), acquire)
            _wake(e, n, acquire)
            return wide(NOTHING)
    for k in range(first, end):
        e.is_held[e.streams[k]], release = 1, e.freed_by[e.streams[k]]
        if e.ended[release] > e.ready[node]:
            e.ready[node], e.cause[node] = e.ended[release], release
    return node


@inlined
def _pass_on(e: _Events, n: _Counts, ended: int, size: int) -> int:
    """Start all that was waiting only for a node that has ended. Returns the new size of the heap."""
    e.to_pass_on[0], depth = ended, 1
    while depth:
        depth -= 1
        node = e.to_pass_on[depth]
        for k in range(e.first_follower[node], e.first_follower[node + 1]):
            later = e.followers[k]
            if e.ended[node] > e.ready[later]:
                e.ready[later], e.cause[later] = e.ended[node], node
            e.n_waiting[later] -= 1
            if e.n_waiting[later]:
                continue
            work = wide(e.work[later])
            event = work - n.delays
            if event >= n.flows or (event >= 0 and e.bytes_left[event] > 0):
                e.node[event] = later
                size += 1
                _settle(e, size, size - 1, event, e.ready[later])
            else:
                e.ended[later] = e.ready[later] + (e.delay[work] if 0 <= work < n.delays else 0.0)
                e.to_pass_on[depth] = later
                depth += 1
    return size


@helper
def _run(e: _Events, s: Sharing, n: _Counts, budget: int) -> float:
    """All that happens at one instant happens before a stream is given out, and that before rates change."""
    now, size, ended = 0.0, wide(0), wide(0)
    s.tally[WORK] = 4 * n.nodes
    while s.tally[WORK] <= budget:
        if ended != NOTHING:
            e.ended[ended] = now
            size, ended = _pass_on(e, n, ended, size), wide(NOTHING)

        if size and e.heap_time[0] <= now * TOGETHER:
            event = wide(e.heap_event[0])
            if event < n.flows:
                s.tally[WORK] += 14 + 2 * (s.first_hop[event + 1] - s.first_hop[event])
                if e.since[event] < 0:  # It starts, and its next event is its end.
                    add_flow(s, event)
                    e.since[event] = now
                    _settle(e, size, wide(0), event, now + e.bytes_left[event] / s.rate[event])
                    continue
                remove_flow(s, event)
                ended = wide(e.node[event])
            elif event < n.flows + n.acquires:
                _enqueue(e, n.streams, event - n.flows)
            else:
                ended = wide(e.node[event])
                for k in range(e.first_stream[event - n.flows], e.first_stream[event - n.flows + 1]):
                    e.is_held[e.streams[k]], e.freed_by[e.streams[k]] = 0, ended
                _wake(e, n, event - n.flows)
            size -= 1
            _settle(e, size, wide(0), wide(e.heap_event[size]), e.heap_time[size])
        elif e.queue[n.streams] != NOTHING:
            ended = _try_next_acquire(e, n)
        elif needs_update(s):
            for k in range(update_rates(s)):
                flow = wide(s.changed_flows[k])
                if s.new_rate[flow] != s.rate[flow]:
                    left = max(e.bytes_left[flow] - s.rate[flow] * (now - e.since[flow]), 0.0)
                    e.bytes_left[flow], e.since[flow] = left, now
                    accept_rate(s, flow)
                    _settle(e, size, wide(e.position[flow]), flow, now + left / s.rate[flow])
                    s.tally[WORK] += 8
        elif size:
            now = e.heap_time[0]
        else:
            return float(e.ended[n.nodes - 1])
    return np.nan


def _lines(events: _Events, sharing: Sharing, n: _Counts, first: int, end: int, *_: object) -> int:
    return (end - first) * (30 * n.nodes + 200 * len(sharing.use))


@kernel(_lines, compile_s=6)
def _solve(
    events: _Events, sharing: Sharing, n: _Counts, first: int, end: int, budget: int, results: Array,
    first_sum: Array, first_entry: Array, feature: Array, multiple: Array,
    unit: Array, limit: Array, term: Array, count: Array, weight: Array,
    features: Array, sizes: Array, per_byte: Array,
    path_multiples: Array, path_counts: Array, path_seconds: Array,
) -> None:  # fmt: skip
    e, s = pointers(events), pointers(sharing)
    for point in range(first, end):
        for d in range(n.delays):
            e.delay[d] = 0.0
            for row in range(first_sum[d], first_sum[d + 1]):
                total = 0.0
                for k in range(first_entry[row], first_entry[row + 1]):
                    total += multiple[k] * features[point, feature[k]]
                e.delay[d] = max(e.delay[d], total)
        for flow in range(n.flows):
            slowest = per_byte[point, limit[flow]] if limit[flow] >= 0 else np.float64(0)
            for hop in range(s.first_hop[flow], s.first_hop[flow + 1]):
                s.use[hop] = weight[hop] * per_byte[point, term[hop]]
                slowest = max(slowest, s.use[hop])
            e.bytes_left[flow] = count[flow] * sizes[point, unit[flow]] if slowest > 0 else 0.0
            e.since[flow], s.limit[flow] = -1.0, 1 / slowest
        for node in range(n.nodes):
            e.n_waiting[node], e.ready[node] = e.n_inputs[node], -1.0
        for stream in range(n.streams + 1):
            e.is_held[stream], e.freed_by[stream], e.queue[stream] = 0, 0, NOTHING
        clear(s, n.flows)

        results[0, point] = time = _run(e, s, n, budget)
        results[1, point] = s.tally[WORK]

        node = n.nodes - 1 if len(path_multiples) and time >= 0 else 0
        while node:
            work = e.work[node]
            if 0 <= work < n.delays:
                for k in range(first_entry[first_sum[work]], first_entry[first_sum[work] + 1]):
                    path_multiples[point, feature[k]] += multiple[k]
            elif n.delays <= work < n.delays + n.flows:
                path_counts[point, unit[work - n.delays]] += count[work - n.delays]
                path_seconds[point, unit[work - n.delays]] += e.ended[node] - e.ready[node]
            node = e.cause[node]
