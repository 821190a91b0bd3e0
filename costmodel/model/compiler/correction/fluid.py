"""A small fluid solver: the time of a graph whose flows share resources max-min fairly."""

from __future__ import annotations

import heapq

import numpy as np

from costmodel.model.kernels.jit import helper, kernel, wide

_TOGETHER = 1 + 1e-11  # Events this close are one, or rounding would break the ties of a symmetric schedule.
Array = np.ndarray

# Columns of a flow's numbers and its places, and of a resource's.
_LEFT, _RATE, _SINCE, _LIMIT = range(4)
_NODE, _PLACE, _FOUND = range(3)
_FIRST, _COUNT, _OPEN, _SEEN = range(4)


@helper
def _connected(
    found: Array, n_found: int, batch: Array, stamp: int, places: Array, users: Array, held: Array,
    starts: Array, crossed: Array,
) -> tuple[int, int]:  # fmt: skip
    """Grow some resources into all that flows tie to them, and list those flows in `batch`."""
    k = n_batch = 0
    while k < n_found:
        r = found[k]
        for flow in users[held[r, _FIRST] : held[r, _FIRST] + held[r, _COUNT]]:
            if places[flow, _FOUND] != stamp:
                places[flow, _FOUND], batch[n_batch] = stamp, flow
                n_batch += 1
                for other in crossed[starts[flow] : starts[flow + 1]]:
                    if held[other, _SEEN] != stamp:
                        held[other, _SEEN], found[n_found] = stamp, other
                        n_found += 1
        k += 1
    return n_found, n_batch


@helper
def _share(
    found: Array, batch: Array, state: Array, users: Array, held: Array, spare: Array, capacity: Array,
    starts: Array, crossed: Array,
) -> int:  # fmt: skip
    """Progressive filling. Returns a measure of the work done."""
    limit, work, n_open = np.inf, len(batch), len(found)
    for r in found:
        spare[r], held[r, _OPEN] = capacity[r], held[r, _COUNT]
    for flow in batch:
        state[flow, _RATE], limit = -1.0, min(limit, state[flow, _LIMIT])  # Slot accesses have one limit.
    while True:
        level, kept = np.inf, 0
        for r in found[:n_open]:
            if held[r, _OPEN]:
                level, found[kept] = min(level, spare[r] / held[r, _OPEN]), r
                kept += 1
        if not kept:
            return work
        work, n_open = work + n_open, kept
        limited = limit < level
        for r in found[:n_open]:
            if held[r, _OPEN] and (limited or spare[r] <= level * held[r, _OPEN] * _TOGETHER):
                for flow in users[held[r, _FIRST] : held[r, _FIRST] + held[r, _COUNT]]:
                    if state[flow, _RATE] < 0 and (not limited or state[flow, _LIMIT] <= limit):
                        state[flow, _RATE] = min(level, limit)
                        work += 3 * (starts[flow + 1] - starts[flow])
                        for other in crossed[starts[flow] : starts[flow + 1]]:
                            spare[other] -= state[flow, _RATE]
                            held[other, _OPEN] -= 1
        limit = np.inf if limited else limit


@kernel
def solve(
    right: Array, next_starts: Array, next_nodes: Array, class_costs: Array, starts: Array, crossed: Array,
    size: Array, limit: Array, capacity: Array, budget: int,
) -> tuple[float, int]:  # fmt: skip
    """The time of the graph's end, or NaN once past `budget`, and the work done.

    `right` is as in a `Graph`, where the classes beyond `class_costs` are flows. A flow has a `size`, a
    `limit` on its rate, and the resources `crossed[starts[flow]:starts[flow + 1]]`.
    """
    n_classes, n_flows, n_resources = len(class_costs), len(size), len(capacity)
    half_done, done = np.zeros(len(right), np.bool_), np.zeros(len(right), np.int64)
    state, places = np.zeros((n_flows, 4)), np.zeros((n_flows, 3), np.int64)
    active, ends, batch = np.zeros(n_flows, np.int64), np.zeros(n_flows), np.zeros(n_flows, np.int64)
    held, spare = np.zeros((n_resources + 1, 4), np.int64), np.zeros(n_resources)
    users, found = np.zeros(len(crossed), np.int64), np.zeros(n_resources, np.int64)
    for r in crossed:
        held[r + 1, _FIRST] += 1
    for r in range(n_resources):
        held[r + 1, _FIRST] += held[r, _FIRST]
    timers = [(np.inf, 0)]
    now, n_done, n_active, n_found, stamp, work = 0.0, 1, 0, wide(0), wide(1), 8 * len(right)

    while work <= budget:
        while n_done:
            n_done -= 1
            if done[n_done] == len(right) - 1:
                return now, work
            for node in next_nodes[next_starts[done[n_done]] : next_starts[done[n_done] + 1]]:
                cost = ~right[node]
                flow = cost - n_classes
                if cost < 0 and not half_done[node]:
                    half_done[node] = True
                elif cost < 0 or (size[flow] if flow >= 0 else class_costs[cost]) == 0:
                    done[n_done] = node
                    n_done += 1
                elif flow < 0:
                    heapq.heappush(timers, (now + class_costs[cost], wide(node)))
                else:
                    state[flow, _LEFT], state[flow, _SINCE], state[flow, _LIMIT] = (
                        size[flow],
                        now,
                        limit[flow],
                    )
                    places[flow, _NODE], places[flow, _PLACE], active[n_active] = node, n_active, flow
                    n_active += 1
                    for r in crossed[starts[flow] : starts[flow + 1]]:
                        users[held[r, _FIRST] + held[r, _COUNT]] = flow
                        held[r, _COUNT] += 1
                        if held[r, _SEEN] != stamp:
                            held[r, _SEEN], found[n_found] = stamp, r
                            n_found += 1

        n_found, n_batch = _connected(found, n_found, batch, stamp, places, users, held, starts, crossed)
        for flow in batch[:n_batch]:
            state[flow, _LEFT] -= state[flow, _RATE] * (now - state[flow, _SINCE])
            state[flow, _SINCE] = now
        work += _share(found[:n_found], batch[:n_batch], state, users, held, spare, capacity, starts, crossed)
        for flow in batch[:n_batch]:
            ends[places[flow, _PLACE]] = now + max(state[flow, _LEFT], 0.0) / state[flow, _RATE]
        stamp, n_found, work = stamp + 1, wide(0), work + n_active // 2

        now = timers[0][0]
        for place in range(n_active):
            now = min(now, ends[place])
        if not now < np.inf:
            break
        while timers[0][0] <= now * _TOGETHER:
            done[n_done] = heapq.heappop(timers)[1]
            n_done += 1
        for place in range(n_active - 1, -1, -1):
            if ends[place] <= now * _TOGETHER:
                flow, done[n_done] = active[place], places[active[place], _NODE]
                n_done, n_active = n_done + 1, n_active - 1
                active[place], ends[place] = active[n_active], ends[n_active]
                places[active[place], _PLACE] = place
                for r in crossed[starts[flow] : starts[flow + 1]]:
                    at = held[r, _FIRST]
                    while users[at] != flow:
                        at += 1
                    held[r, _COUNT] -= 1
                    users[at] = users[held[r, _FIRST] + held[r, _COUNT]]
                    if held[r, _SEEN] != stamp:
                        held[r, _SEEN], found[n_found] = stamp, r
                        n_found += 1
    return np.nan, work
