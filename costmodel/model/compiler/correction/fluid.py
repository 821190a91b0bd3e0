"""The fluid solver: the time of a graph whose flows share resources max-min fairly."""

from __future__ import annotations

import numpy as np

from costmodel.model.compiler.correction.classes import FlowGraph
from costmodel.model.kernels.jit import helper, kernel, wide
from costmodel.model.kernels.threads import spread, thread_count
from schedules.arrays import Floats, Ragged

_TOGETHER = 1 + 1e-11  # Events this close are one, or rounding would break the ties of a symmetric schedule.
_TASK_WORK = 20_000_000  # About a twentieth of a second.
_SHARED_WORK = 200_000  # Below this, waking another thread does not pay.
Array = np.ndarray

# Columns of a flow's numbers and its places, and of a resource's.
_LEFT, _RATE, _SINCE, _MOST, _NEW = range(5)
_NODE, _PLACE, _FOUND = range(3)
_SPARE, _WEIGHT, _SHARE, _LOAD = range(4)
_FIRST, _COUNT, _OPEN, _SEEN = range(4)
_WAITING, _UNFIXED = -1.0, -2.0


class Fluid:
    """`work` is what one point has been seen to take, in units of a few nanoseconds."""

    def __init__(self, graph: FlowGraph) -> None:
        self.graph, self.work = graph, 8 * len(graph.left)
        nodes = np.arange(1, len(graph.left), dtype=np.int32)
        joins = nodes[graph.right[1:] >= 0]
        inputs = np.concatenate((graph.left[nodes], graph.right[joins]))
        following = np.concatenate((nodes, joins))[np.argsort(inputs, kind="stable")]
        following = Ragged.from_lengths(np.bincount(inputs, minlength=len(graph.left)), following)
        users = np.bincount(graph.crossed.values)
        self._fixed = (
            graph.right, *following, *graph.classes, graph.unit, graph.count, graph.limit, *graph.crossed,
            graph.crossed.owners.astype(np.int32), graph.weight, graph.term, np.cumsum(users) - users,
        )  # fmt: skip

    def solve(self, features: Floats, sizes: Floats, per_byte: Floats, budget: int) -> tuple[Floats, Floats]:
        """For each row of features, of the graph's units and of its terms: the time, and the work done.

        The time is NaN once the work is past the `budget`.
        """
        n, found = len(features), np.empty((2, len(features)))
        rows = [np.ascontiguousarray(table) for table in (features, sizes, per_byte)]
        threads = thread_count() if n * self.work > _SHARED_WORK else 1
        step = max(1, min(_TASK_WORK // self.work, -(-n // (4 * threads - 3))))
        spread(lambda k: self._solve(rows, found, k, min(k + step, n), budget), range(0, n, step))
        return found[0], found[1]

    def _solve(self, rows: list[Floats], found: Floats, first: int, end: int, budget: int) -> None:
        graph, n_resources = self.graph, len(self._fixed[-1])
        n_nodes, n_flows, n_hops = len(graph.left), len(graph.unit), len(graph.weight)
        numbers = len(graph.classes.starts), n_nodes, (n_flows, 5), (n_resources, 4), n_hops, n_flows + 1
        places = n_nodes, (n_flows, 3), (n_resources, 4), n_hops, n_flows + 1, n_flows, n_resources
        memory = *map(np.empty, numbers), *(np.empty(shape, np.int64) for shape in places)
        _solve(*self._fixed, *rows, *memory, first, end, budget, found)


@helper
def _put(times: Array, heap: Array, places: Array, size: int, at: int, flow: int, time: float) -> None:
    """Settle a flow in a heap of `size` events, from a place that is free or its own."""
    while at and times[(at - 1) >> 1] > time:
        times[at], heap[at] = times[(at - 1) >> 1], heap[(at - 1) >> 1]
        places[heap[at], _PLACE], at = at, (at - 1) >> 1
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and times[child + 1] < times[child]
        if times[child] >= time:
            break
        times[at], heap[at] = times[child], heap[child]
        places[heap[at], _PLACE], at = at, child
    times[at], heap[at], places[flow, _PLACE] = time, flow, at


@helper
def _gather(
    found: Array, n_found: int, batch: Array, stamp: int, least: float, state: Array, places: Array,
    loads: Array, held: Array, users: Array, starts: Array, crossed: Array, owner: Array, use: Array,
) -> tuple[int, int, int]:  # fmt: skip
    """Grow some resources into all that flows tie to them, and list those flows in `batch`.

    A flow that is slower than `least` keeps its rate, since nothing changes until the filling has passed it.
    """
    at = n_batch = work = 0
    while at < n_found:
        r, at = found[at], at + 1
        spare, weight, n_open = 1.0, 0.0, 0
        for place in range(held[r, _FIRST], held[r, _FIRST] + held[r, _COUNT]):
            hop = users[place]
            flow = owner[hop]
            if places[flow, _FOUND] != stamp:
                if 0 < state[flow, _RATE] < least:
                    spare -= use[hop] * state[flow, _RATE]
                    continue
                places[flow, _FOUND], batch[n_batch], state[flow, _NEW] = stamp, flow, _UNFIXED
                n_batch += 1
                for k in range(starts[flow], starts[flow + 1]):
                    if held[crossed[k], _SEEN] != stamp and held[crossed[k], _COUNT] > 1:
                        held[crossed[k], _SEEN], found[n_found] = stamp, crossed[k]
                        n_found += 1
            weight, n_open = weight + use[hop], n_open + 1
        loads[r, _SPARE], loads[r, _WEIGHT], held[r, _OPEN] = spare, weight, n_open
        loads[r, _SHARE] = spare / weight if n_open else np.inf
        work += 2 * held[r, _COUNT] + 2
    return n_found, n_batch, work


@helper
def _fix(
    flow: int, rate: float, stamp: int, state: Array,
    loads: Array, held: Array, starts: Array, crossed: Array, use: Array,
) -> None:  # fmt: skip
    state[flow, _NEW] = rate
    for k in range(starts[flow], starts[flow + 1]):
        r = crossed[k]
        if held[r, _SEEN] == stamp and use[k] > 0:
            loads[r, _SPARE] -= use[k] * rate
            loads[r, _WEIGHT] -= use[k]
            held[r, _OPEN] -= 1
            loads[r, _SHARE] = max(loads[r, _SPARE] / loads[r, _WEIGHT], rate) if held[r, _OPEN] else np.inf


@helper
def _fill(
    found: Array, n_found: int, batch: Array, n_batch: int, stamp: int, state: Array,
    loads: Array, held: Array, users: Array, starts: Array, crossed: Array, owner: Array, use: Array,
) -> int:  # fmt: skip
    """Progressive filling. A flow's `_MOST` stands for the resources that it has to itself."""
    work, n_open = 0, n_batch
    while n_open:
        level, kept, most = np.inf, 0, np.inf
        for at in range(n_open):
            flow = batch[at]
            if state[flow, _NEW] == _UNFIXED:
                batch[at], batch[kept], most = batch[kept], flow, min(most, state[flow, _MOST])
                kept += 1
        n_open, work = kept, work + n_open
        while (n_open and level <= most) or level == np.inf:
            level, kept = np.inf, 0
            for at in range(n_found):
                if held[found[at], _OPEN]:
                    level, found[kept] = min(level, loads[found[at], _SHARE]), found[at]
                    kept += 1
            n_found, work = kept, work + n_found
            if level > most or not kept:
                break
            for at in range(n_found):
                r = found[at]
                for place in range(
                    held[r, _FIRST],
                    held[r, _FIRST] + held[r, _COUNT] * (loads[r, _SHARE] <= level * _TOGETHER),
                ):
                    if state[owner[users[place]], _NEW] == _UNFIXED:
                        _fix(
                            wide(owner[users[place]]), level, stamp, state, loads, held, starts, crossed, use
                        )
        for at in range(n_open):
            if state[batch[at], _NEW] == _UNFIXED and state[batch[at], _MOST] <= most * _TOGETHER:
                _fix(batch[at], state[batch[at], _MOST], stamp, state, loads, held, starts, crossed, use)
    return work


@helper
def _run(
    right: Array, next_starts: Array, next_nodes: Array,
    costs: Array, starts: Array, crossed: Array, owner: Array,
    reached: Array, state: Array, loads: Array, use: Array, times: Array,
    stack: Array, places: Array, held: Array, users: Array,
    heap: Array, batch: Array, found: Array, budget: int,
) -> tuple[float, int]:  # fmt: skip
    """A node is timed as soon as its inputs are, which may be ahead of the clock. Only flows are events."""
    n_classes, size, n_found, stamp, work = len(costs) - 1, wide(0), wide(0), wide(1), 8 * len(right)
    now, least, reached[0], stack[0], depth = 0.0, np.inf, 0.0, 0, 1
    while work <= budget:
        while depth:
            depth -= 1
            node = stack[depth]
            for k in range(next_starts[node], next_starts[node + 1]):
                later, cost = next_nodes[k], ~right[next_nodes[k]]
                if cost >= n_classes and state[cost - n_classes, _LEFT] > 0:
                    places[cost - n_classes, _NODE], size = later, size + 1
                    _put(times, heap, places, size, size - 1, wide(cost - n_classes), reached[node])
                    continue
                is_ready = cost >= 0 or reached[later] >= 0
                reached[later] = max(
                    reached[later], reached[node] + (costs[cost] if 0 <= cost < n_classes else 0.0)
                )
                stack[depth], depth = later, depth + is_ready

        if size and (not n_found or times[0] <= now * _TOGETHER):
            flow, now, size = heap[0], now if n_found else max(now, times[0]), size - 1
            _put(times, heap, places, size, wide(0), heap[size], times[size])
            rate, is_shared = state[flow, _RATE], False
            for hop in range(starts[flow], starts[flow + 1]):
                r = crossed[hop]
                if use[hop] == 0:
                    continue
                end = held[r, _FIRST] + held[r, _COUNT]
                if rate == _WAITING:
                    users[end], held[r, _COUNT] = hop, held[r, _COUNT] + 1
                    loads[r, _LOAD] += use[hop]
                else:
                    at = held[r, _FIRST]
                    while users[at] != hop:
                        at += 1
                    users[at], held[r, _COUNT] = users[end - 1], held[r, _COUNT] - 1
                    loads[r, _LOAD] = loads[r, _LOAD] - use[hop] if held[r, _COUNT] else 0.0
                if held[r, _COUNT] > (rate == _WAITING):
                    is_shared, least = True, min(least, 1 / loads[r, _LOAD] if rate == _WAITING else rate)
                    if held[r, _SEEN] != stamp:
                        held[r, _SEEN], found[n_found] = stamp, r
                        n_found += 1
            work += 12 + 2 * (starts[flow + 1] - starts[flow])
            if rate == _WAITING:
                state[flow, _RATE], state[flow, _SINCE], size = (
                    0.0 if is_shared else state[flow, _MOST],
                    now,
                    size + 1,
                )
                least = min(least, state[flow, _MOST]) if is_shared else least
                _put(times, heap, places, size, size - 1, flow, now + state[flow, _LEFT] / state[flow, _RATE])
            else:
                stack[0], depth, reached[places[flow, _NODE]] = places[flow, _NODE], 1, now
        elif n_found:
            n_found, n_batch, done = _gather(
                found, n_found, batch, stamp, least * (1 - 1e-9), state, places,
                loads, held, users, starts, crossed, owner, use,
            )  # fmt: skip
            work += done + _fill(
                found, n_found, batch, n_batch, stamp, state, loads, held, users, starts, crossed, owner, use
            )
            for at in range(n_batch):
                flow = batch[at]
                if state[flow, _NEW] != state[flow, _RATE]:
                    left = max(state[flow, _LEFT] - state[flow, _RATE] * (now - state[flow, _SINCE]), 0.0)
                    state[flow, _LEFT], state[flow, _RATE], state[flow, _SINCE] = left, state[flow, _NEW], now
                    _put(
                        times, heap, places, size, places[flow, _PLACE], flow, now + left / state[flow, _NEW]
                    )
                    work += 6
            n_found, stamp, least = wide(0), stamp + 1, np.inf
        else:
            return reached[len(right) - 1], work
    return np.nan, work


@kernel
def _solve(
    right: Array, next_starts: Array, next_nodes: Array, class_starts: Array, vectors: Array,
    unit: Array, count: Array, limit: Array, starts: Array,
    crossed: Array, owner: Array, weight: Array, term: Array,
    first_user: Array, features: Array, sizes: Array, per_byte: Array,
    costs: Array, reached: Array, state: Array, loads: Array, use: Array, times: Array,
    stack: Array, places: Array, held: Array, users: Array, heap: Array, batch: Array, found: Array,
    first: int, end: int, budget: int, out: Array,
) -> None:  # fmt: skip
    for point in range(first, end):
        for c in range(len(costs) - 1):
            costs[c] = 0.0
            for row in range(class_starts[c], class_starts[c + 1]):
                cost = 0.0
                for f in range(vectors.shape[1]):
                    cost += vectors[row, f] * features[point, f]
                costs[c] = max(costs[c], cost)
        for flow in range(len(unit)):
            slowest = per_byte[point, limit[flow]] if limit[flow] >= 0 else 0.0
            for hop in range(starts[flow], starts[flow + 1]):
                use[hop] = weight[hop] * per_byte[point, term[hop]]
                slowest = max(slowest, use[hop])
            state[flow, _LEFT] = count[flow] * sizes[point, unit[flow]] if slowest > 0 else 0.0
            state[flow, _RATE], state[flow, _MOST], state[flow, _NEW], places[flow, _FOUND] = (
                _WAITING,
                1 / slowest,
                0.0,
                0,
            )
        for r in range(len(first_user)):
            held[r, _FIRST], held[r, _COUNT], held[r, _SEEN], loads[r, _LOAD] = first_user[r], 0, 0, 0.0
        for node in range(len(reached)):
            reached[node] = -1.0
        out[0, point], out[1, point] = _run(
            right, next_starts, next_nodes, costs, starts, crossed, owner, reached, state, loads, use, times,
            stack, places, held, users, heap, batch, found, budget,
        )  # fmt: skip
