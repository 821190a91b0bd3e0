"""The fluid solver: the time of a graph whose flows share resources max-min fairly."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from costmodel.timing.contention.classes import FlowGraph
from costmodel.timing.jit import helper, inlined, kernel, pointers, wide
from costmodel.timing.threads import spread, thread_count
from schedules.arrays import Floats

_TOGETHER = 1 + 1e-11  # Events this close are one, or rounding would break the ties of a symmetric schedule.
_CLEARLY = 1 + 1e-10
_TASK_WORK = 20_000_000  # About a twentieth of a second.
_SHARED_WORK = 100_000  # Below this, waking another thread does not pay.
_WAITING = _UNFIXED = _ENDED = -1
Array = np.ndarray


class _State(NamedTuple):
    """A hop is one flow's use of one resource."""

    # For each node: its `right`, where those that follow it start in `following`, and its time.
    right: Array
    followers: Array
    following: Array
    reached: Array
    # For each flow: where its hops start, its node, its place in the heap, and when `_gather` last met it.
    hops: Array
    node: Array
    place: Array
    met: Array
    holder: Array  # The resource that sets its rate, or the one after the last if none does.
    # Its bytes left at the time `since`, its rate from then on, its rate alone, and the rate being found.
    left: Array
    since: Array
    rate: Array
    alone: Array
    new: Array
    # For each hop: its flow, its resource, and the seconds that a byte takes there.
    flow: Array
    resource: Array
    use: Array
    # For each resource: where its hops start in `users`, how many are there, and the sum of their `use`.
    first: Array
    count: Array  # type: ignore[assignment]
    users: Array
    load: Array
    used: Array  # The share of its time that they take.
    n_held: Array  # How many flows it is the `holder` of.
    # While rates are found: when it was last met, its time to spare, its unfixed hops, their use and share.
    seen: Array
    spare: Array
    unfixed: Array
    weight: Array
    share: Array
    # The heap of flows by their next event; lists of nodes, flows and resources; each class's cost.
    times: Array
    heap: Array
    stack: Array
    batch: Array
    found: Array
    costs: Array


_NUMBERS = "reached left since rate alone new use load used spare weight share times costs".split()  # noqa: SIM905


class Fluid:
    """`work` is what one point has been seen to take, in units of a few nanoseconds."""

    def __init__(self, graph: FlowGraph) -> None:
        self.graph, self.work = graph, 4 * len(graph.left)
        nodes = np.arange(1, len(graph.left))
        joins = nodes[graph.right[1:] >= 0]
        inputs, users = (
            np.concatenate((graph.left[nodes], graph.right[joins])),
            np.bincount(graph.crossed.values),
        )
        fixed = {
            "right": graph.right,
            "followers": np.append(0, np.cumsum(np.bincount(inputs, minlength=len(graph.left)))),
            "following": np.concatenate((nodes, joins))[np.argsort(inputs, kind="stable")],
            "hops": graph.crossed.starts,
            "flow": graph.crossed.owners,
            "resource": graph.crossed.values,
            "first": np.cumsum(users) - users,
        }
        self._fixed = {name: array.astype(np.int32) for name, array in fixed.items()}

    def solve(self, features: Floats, sizes: Floats, per_byte: Floats, budget: int) -> tuple[Floats, Floats]:
        """For each row of features, of the graph's units and of its terms: the time, and the work done.

        The time is NaN once the work is past the `budget`.
        """
        graph, n, found = self.graph, len(features), np.empty((2, len(features)))
        rows = [np.ascontiguousarray(table) for table in (features, sizes, per_byte)]
        args = *graph.classes, graph.unit, graph.count, graph.limit, graph.weight, graph.term, *rows
        threads = thread_count() if n * self.work > _SHARED_WORK else 1
        tasks = 1 if threads == 1 else threads * min(16, 1 + n * self.work // (10 * _SHARED_WORK))
        step = max(1, min(_TASK_WORK // self.work, -(-n // tasks)))
        spread(
            lambda k: _solve(self._state(), k, min(k + step, n), budget, found, *args),
            range(0, n, step),
        )
        return found[0], found[1]

    def _state(self) -> _State:
        graph, n_resources = self.graph, len(self._fixed["first"]) + 1
        lengths = {
            **dict.fromkeys(("reached", "stack"), len(graph.left) + 1),
            **dict.fromkeys(("use", "users"), len(graph.weight)),
            **dict.fromkeys(
                ("count", "load", "used", "n_held", "seen", "spare", "unfixed", "weight", "share", "found"),
                n_resources,
            ),
            "costs": len(graph.classes.starts),
        }
        own = {
            name: np.empty(
                lengths.get(name, len(graph.unit) + 1),
                float if name in _NUMBERS else np.int32,
            )
            for name in _State._fields
            if name not in self._fixed
        }
        return _State(**self._fixed, **own)


@inlined
def _put(s: _State, size: int, at: int, flow: int, time: float) -> None:
    """Settle a flow in a heap of `size` events, from a place that is free or its own."""
    while at and s.times[(at - 1) >> 1] > time:
        s.times[at], s.heap[at] = s.times[(at - 1) >> 1], s.heap[(at - 1) >> 1]
        s.place[s.heap[at]], at = at, (at - 1) >> 1
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += (child + 1 < size) & (s.times[child + 1] < s.times[child])
        if s.times[child] >= time:
            break
        s.times[at], s.heap[at] = s.times[child], s.heap[child]
        s.place[s.heap[at]], at = at, child
    s.times[at], s.heap[at], s.place[flow] = time, flow, at


@inlined
def _gather(s: _State, n_found: int, n_batch: int, stamp: int, least: float) -> tuple[int, int, int]:
    """Grow `found` by the resources of the flows in `batch`, and that by the flows that those resources hold.

    A flow that is slower than `least` keeps its rate, since nothing changes until the filling has passed it.
    """
    n_met = n_scanned = work = 0
    while n_met < n_batch or n_scanned < n_found:
        if n_scanned < n_found:
            r, n_scanned = s.found[n_scanned], n_scanned + 1
            s.spare[r], s.weight[r], s.unfixed[r] = 1 - s.used[r], 0.0, 0
            fair = 1 / s.load[r] if s.used[r] > _TOGETHER else np.inf
            for user in range(s.first[r], s.first[r] + s.count[r] * (s.n_held[r] > 0 or fair < np.inf)):
                flow, work = s.flow[s.users[user]], work + 1
                if (
                    s.met[flow] != stamp
                    and s.rate[flow] >= least
                    and (s.holder[flow] == r or s.rate[flow] > fair)
                ):
                    s.met[flow], s.batch[n_batch], n_batch = stamp, flow, n_batch + 1
            continue
        flow, n_met = s.batch[n_met], n_met + 1
        for hop in range(s.hops[flow], s.hops[flow + 1]):
            r = s.resource[hop]
            if s.seen[r] != stamp and s.count[r] > 1:
                s.seen[r], s.found[n_found], n_found = stamp, r, n_found + 1
    for at in range(n_batch):
        flow = s.batch[at]
        s.new[flow], work = _UNFIXED, work + 3 * (s.hops[flow + 1] - s.hops[flow])
        for hop in range(s.hops[flow], s.hops[flow + 1]):
            r = s.resource[hop]
            if s.seen[r] == stamp and s.use[hop] > 0:
                s.spare[r] += s.use[hop] * s.rate[flow]
                s.weight[r], s.unfixed[r] = s.weight[r] + s.use[hop], s.unfixed[r] + 1
    for at in range(n_found):
        s.share[s.found[at]] = s.spare[s.found[at]] / s.weight[s.found[at]]
    return n_found, n_batch, work + 2 * n_found


@inlined
def _fix(s: _State, flow: int, rate: float, holder: int, stamp: int) -> None:
    s.n_held[s.holder[flow]] -= 1
    s.new[flow], s.holder[flow], s.n_held[holder] = rate, holder, s.n_held[holder] + 1
    for hop in range(s.hops[flow], s.hops[flow + 1]):
        r = s.resource[hop]
        if s.seen[r] == stamp and s.use[hop] > 0:
            s.spare[r] -= s.use[hop] * rate
            s.weight[r] -= s.use[hop]
            s.unfixed[r] -= 1
            s.share[r] = max(s.spare[r] / s.weight[r], rate)


@inlined
def _fill(s: _State, n_found: int, n_batch: int, stamp: int, nobody: int) -> tuple[int, int]:
    """Progressive filling. A flow's rate `alone` stands for the resources that it has to itself.

    A flow outside the batch that would be faster than those that its resource holds joins the batch.
    """
    work, alone, n_unfixed = 0, 0.0, n_batch
    while True:
        level, kept = np.inf, 0
        for at in range(n_found):
            r = s.found[at]
            if s.unfixed[r]:
                level, s.found[at], s.found[kept], kept = min(level, s.share[r]), s.found[kept], r, kept + 1
        n_found, work = kept, work + kept
        if alone < level:
            # No share falls as flows are fixed, so all that are held below this level are held for good.
            kept, alone, is_changed = 0, np.inf, False
            for at in range(n_unfixed):
                flow = s.batch[at]
                if s.new[flow] == _UNFIXED and s.alone[flow] < level:
                    is_changed = True
                    _fix(s, wide(flow), s.alone[flow], nobody, stamp)
                elif s.new[flow] == _UNFIXED:
                    s.batch[at], s.batch[kept], alone = s.batch[kept], flow, min(alone, s.alone[flow])
                    kept += 1
            n_unfixed, work = kept, work + n_unfixed
            if is_changed:
                continue
        if not n_found:
            return n_batch, work
        for at in range(n_found):
            r = wide(s.found[at])
            for user in range(
                s.first[r], s.first[r] + s.count[r] * (s.unfixed[r] > 0 and s.share[r] <= level * _TOGETHER)
            ):
                flow, work = wide(s.flow[s.users[user]]), work + 1
                if s.new[flow] == _UNFIXED:
                    _fix(s, flow, max(level, 0.0), r, stamp)
                elif s.met[flow] != stamp and s.rate[flow] > level * _CLEARLY:
                    s.met[flow], s.batch[n_batch], n_batch = stamp, flow, n_batch + 1


@helper
def _run(s: _State, n_nodes: int, n_classes: int, nobody: int, budget: int) -> tuple[float, int]:
    """A node is timed as soon as its inputs are, which may be ahead of the clock. Only flows are events."""
    size, n_found, n_batch, stamp, work = wide(0), wide(0), wide(0), wide(1), 4 * n_nodes
    now, least, s.reached[0], s.stack[0], depth = 0.0, np.inf, 0.0, 0, 1
    while work <= budget:
        while depth:
            depth -= 1
            node = s.stack[depth]
            for k in range(s.followers[node], s.followers[node + 1]):
                later = s.following[k]
                cost = wide(~s.right[later])
                if cost >= n_classes and s.left[cost - n_classes] > 0:
                    s.node[cost - n_classes], size = later, size + 1
                    _put(s, size, size - 1, cost - n_classes, s.reached[node])
                    continue
                is_ready = cost >= 0 or s.reached[later] >= 0
                time = s.reached[node] + (s.costs[cost] if 0 <= cost < n_classes else 0.0)
                s.reached[later], s.stack[depth], depth = max(s.reached[later], time), later, depth + is_ready

        if size and (not n_found or s.times[0] <= now * _TOGETHER):
            flow, now = wide(s.heap[0]), s.times[0] if s.times[0] > now * _TOGETHER else now
            is_new, is_shared, rate = s.rate[flow] == _WAITING, False, s.alone[flow]
            for hop in range(s.hops[flow], s.hops[flow + 1]):
                r, at = s.resource[hop], s.first[s.resource[hop]]
                if s.use[hop] == 0:
                    continue
                if is_new:
                    s.users[at + s.count[r]], s.count[r], s.load[r] = (
                        hop,
                        s.count[r] + 1,
                        s.load[r] + s.use[hop],
                    )
                    rate = min(rate, 1 / s.load[r])
                else:
                    while s.users[at] != hop:
                        at += 1
                    s.count[r] -= 1
                    s.users[at] = s.users[s.first[r] + s.count[r]]
                    s.load[r] = (s.load[r] - s.use[hop]) * (s.count[r] > 0)
                    s.used[r] = (s.used[r] - s.use[hop] * s.rate[flow]) * (s.count[r] > 0)
                if s.count[r] > 1 if is_new else s.n_held[r] > (s.holder[flow] == r):
                    is_shared = True
                    if s.seen[r] != stamp:
                        s.seen[r], s.found[n_found], n_found = stamp, r, n_found + 1
            work += 14 + 2 * (s.hops[flow + 1] - s.hops[flow])
            s.n_held[s.holder[flow]] += 1 if is_new else -1
            if is_new:  # It has an equal share until rates are found again, and that is the least it can get.
                s.rate[flow], s.since[flow] = rate, now
                for hop in range(s.hops[flow], s.hops[flow + 1]):
                    s.used[s.resource[hop]] += s.use[hop] * rate
                if is_shared:
                    s.met[flow], s.batch[n_batch], n_batch = stamp, flow, n_batch + 1
            least, time = min(least, s.rate[flow]) if is_shared else least, now + s.left[flow] / rate
            if not is_new:
                s.met[flow] = _ENDED
                s.stack[0], s.reached[s.node[flow]], depth, size = s.node[flow], now, 1, size - 1
                flow, time = wide(s.heap[size]), s.times[size]
            _put(s, size, wide(0), flow, time)
        elif n_found:
            kept = 0
            for at in range(n_batch):
                s.batch[kept], kept = s.batch[at], kept + (s.met[s.batch[at]] == stamp)
            n_batch, n_filled = kept, wide(-1)
            while n_batch > n_filled:
                n_found, n_filled, gathering = _gather(s, n_found, n_batch, stamp, least / _CLEARLY)
                n_batch, filling = _fill(s, n_found, n_filled, stamp, nobody)
                work += gathering + filling
            for at in range(n_batch):
                flow = wide(s.batch[at])
                if s.new[flow] != s.rate[flow]:
                    for hop in range(s.hops[flow], s.hops[flow + 1]):
                        s.used[s.resource[hop]] += s.use[hop] * (s.new[flow] - s.rate[flow])
                    left = max(s.left[flow] - s.rate[flow] * (now - s.since[flow]), 0.0)
                    s.left[flow], s.rate[flow], s.since[flow], work = left, s.new[flow], now, work + 8
                    _put(s, size, wide(s.place[flow]), flow, now + left / s.new[flow])
            n_found, n_batch, stamp, least = wide(0), wide(0), stamp + 1, np.inf
        else:
            return s.reached[n_nodes - 1], work
    return np.nan, work


def _lines(state: _State, first: int, end: int, *_: object) -> int:
    """A correction takes a dozen solves or more, so a first one stands for that many."""
    return max(end - first, 12) * (20 * len(state.right) + 150 * len(state.use))


@kernel(_lines, compiling=6)
def _solve(
    state: _State, first: int, end: int, budget: int, out: Array, class_starts: Array, vectors: Array,
    unit: Array, count: Array, limit: Array, weight: Array, term: Array,
    features: Array, sizes: Array, per_byte: Array,
) -> None:  # fmt: skip
    s, n_classes = pointers(state), len(class_starts) - 1
    for point in range(first, end):
        for c in range(n_classes):
            s.costs[c] = 0.0
            for row in range(class_starts[c], class_starts[c + 1]):
                cost = 0.0
                for f in range(vectors.shape[1]):
                    cost += vectors[row, f] * features[point, f]
                s.costs[c] = max(s.costs[c], cost)
        for flow in range(len(unit)):
            slowest = per_byte[point, limit[flow]] if limit[flow] >= 0 else np.float64(0)
            for hop in range(s.hops[flow], s.hops[flow + 1]):
                s.use[hop] = weight[hop] * per_byte[point, term[hop]]
                slowest = max(slowest, s.use[hop])
            s.left[flow] = count[flow] * sizes[point, unit[flow]] if slowest > 0 else 0.0
            s.rate[flow], s.alone[flow], s.new[flow], s.met[flow] = _WAITING, 1 / slowest, 0.0, 0
            s.holder[flow] = len(state.first)
        for r in range(len(state.first) + 1):
            s.count[r], s.seen[r], s.n_held[r], s.load[r], s.used[r] = 0, 0, 0, 0.0, 0.0
        for node in range(len(state.right)):
            s.reached[node] = -1.0
        out[0, point], out[1, point] = _run(s, len(state.right), n_classes, len(state.first), budget)
