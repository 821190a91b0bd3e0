"""Walking the tasks of a pipeline, for many points side by side, and following the critical path back.

A long pipeline is mostly a steady state, which repeats. So two shorter ones are walked, and their trend is
followed.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from costmodel.timing.graphs.pass_graph import NO_CHAIN, ORIGIN, Cost, PassGraph, Shape, Span
from costmodel.timing.jit import kernel, pointers, wide
from costmodel.timing.threads import spread
from schedules.arrays import Floats, Ints

# The steady state may go in cycles of 2, 3 or 4 passes. A period of so many holds a whole number of each.
_PASSES_A_PERIOD = 24
_FEW_CHUNKS = 3  # On a stage. With more, random pipelines are within about 1% from the first period on.
_LANES = 96  # The most points that the kernel takes side by side, each in a SIMD lane.
_VECTOR = 16  # Its loops over them are compiled to take so many at a time.
_TASK_WORK = 20_000_000  # Tasks times points in one call of the kernel.
_ROUNDING = 1e-9
_CLEARLY = 1 + 1e-12  # Paths tie in many places. Rounding must not decide which is followed back.
_SLOT, _A, _COST_A, _B, _COST_B, _N_COLUMNS = range(6)  # Of `_Tasks.code`.

Array = np.ndarray


def walk(
    shape: Shape, interleave: int, micro_batches: int, inputs: Floats, with_weights: bool
) -> tuple[Floats, Floats]:
    """The time for each column of `inputs`, and how often each input is on its critical path."""
    inputs = np.ascontiguousarray(inputs)
    if not skips_steady_state(shape, interleave, micro_batches):
        time, _, weights = _walker(shape, interleave, micro_batches).walk(inputs, with_weights)
        return time, weights
    period, count = _period(shape, interleave), _short_count(shape, interleave, micro_batches)
    walker, left_out = _walker(shape, interleave, count, period), micro_batches - count - period
    shorter, longer = (
        _walker(shape, interleave, count).walk(inputs, with_weights),
        walker.walk(inputs, with_weights),
    )
    a_period = longer.time - shorter.time
    time = longer.time + left_out // period * a_period
    weights = longer.weights + left_out // period * (longer.weights - shorter.weights)

    # A stage or a link that is only a little slower than the trend takes long to hold up the rest, so the
    # short walks miss it. It must still do its work for every micro-batch that was left out. So where there
    # is one, the longer pipeline is walked again, with that work added to each stage and link once, in its
    # steady state.
    (lags,) = (longer.busiest * (period * (1 - _ROUNDING)) > a_period).nonzero()
    if len(lags):
        floor = walker.walk(np.ascontiguousarray(inputs[:, lags]), with_weights, left_out)
        is_higher = floor.time > time[lags]
        time[lags[is_higher]] = floor.time[is_higher]
        if with_weights:
            weights[:, lags[is_higher]] = floor.weights[:, is_higher]
    return time, weights


def skips_steady_state(shape: Shape, interleave: int, micro_batches: int) -> bool:
    """It does if the walks that this takes are shorter than the whole."""
    return 2 * _short_count(shape, interleave, micro_batches) + _period(shape, interleave) < micro_batches


def timeline(shape: Shape, interleave: int, micro_batches: int, inputs: Floats) -> list[Span]:
    """Every pass, at the one point that `inputs` has."""
    graph = PassGraph(shape, interleave, micro_batches)
    walker, position = _in_order(graph, keeps_every_end=True)
    walked = _Walked(np.empty(1), np.empty(1), np.zeros((len(inputs), 0)))
    return graph.spans(walker.walk_points(inputs[:, None].copy(), walked, 0, 0, 1)[position, 0], inputs)


def _period(shape: Shape, interleave: int) -> int:
    """In micro-batches. The table repeats itself after one for each stage."""
    n_stages = len(shape.stages)
    if n_stages == 1 or n_stages * interleave >= _PASSES_A_PERIOD:
        return n_stages
    return math.lcm(n_stages, _PASSES_A_PERIOD if n_stages < 8 else 2)


def _short_count(shape: Shape, interleave: int, micro_batches: int) -> int:
    """The micro-batches of the shorter walk, which must reach the steady state."""
    period = _period(shape, interleave)
    if shape.schedule.is_mirrored:  # Three for each stage, in each direction.
        for_each_stage = 6
    elif interleave <= _FEW_CHUNKS or shape.schedule.overlaps:  # Passes that fill a pipeline are not paired.
        for_each_stage = 2
    else:
        for_each_stage = 1
    return math.ceil(for_each_stage * len(shape.stages) / period) * period + micro_batches % period


class _Walked(NamedTuple):
    """For each point. `busiest` is the most work that one micro-batch gives a stage or a link."""

    time: Floats
    busiest: Floats
    weights: Floats  # A row for each input. It has no columns unless they were asked for.


class _Tasks(NamedTuple):
    """Tasks in an order in which each follows its two `earlier` ones.

    A row of `code` has the slot for a task's end, and then a slot and a cost for each earlier task. Cost `c`
    sums the entries from `first_entry[c]` up to `first_entry[c + 1]`. An entry is its `input` times
    `multiple`, plus `per_batch` for each micro-batch that is left out. `chains` are the costs of one
    micro-batch to each stage and each link.
    """

    earlier: Ints
    code: Ints
    first_entry: Ints
    input: Ints
    multiple: Floats
    per_batch: Floats
    chains: Ints


class _Work(NamedTuple):
    """What the kernel reads and writes. All but the first four have a column for each lane."""

    inputs: Floats
    time: Floats
    busiest: Floats
    weights: Floats
    ends: Floats  # By slot.
    costs: Floats
    took_second: Array  # By task: whether it ended by its second pair. It is kept only for the weights.


@dataclass(frozen=True)
class _Walker:
    tasks: _Tasks
    n_slots: int
    work_of_chains: Floats

    def walk(self, inputs: Floats, with_weights: bool, left_out: int = 0) -> _Walked:
        n_inputs, n_points = inputs.shape
        walked = _Walked(
            np.empty(n_points), np.empty(n_points), np.zeros((n_inputs, n_points * with_weights))
        )
        step = _LANES * max(1, _TASK_WORK // (_LANES * len(self.tasks.code)))
        spread(
            lambda first: self.walk_points(inputs, walked, left_out, first, min(first + step, n_points)),
            range(0, n_points, step),
        )
        return walked

    def walk_points(self, inputs: Floats, walked: _Walked, left_out: int, first: int, end: int) -> Floats:
        """Returns what each slot last held."""
        n_lanes = (
            end - first
            if end - first < _VECTOR // 2
            else min(_LANES, math.ceil((end - first) / _VECTOR) * _VECTOR)
        )
        ends, costs = np.zeros((self.n_slots, n_lanes)), np.zeros((len(self.tasks.first_entry), n_lanes))
        took_second = np.empty((len(self.tasks.code) if walked.weights.size else 0, n_lanes), np.uint8)
        _walk(self.tasks, _Work(inputs, *walked, ends, costs, took_second), left_out, first, end)
        return ends


@lru_cache(maxsize=1024)
def _walker(shape: Shape, interleave: int, micro_batches: int, more: int = 0) -> _Walker:
    """One that has `more` micro-batches learns from them what each further one adds to its chains."""
    graph = PassGraph(shape, interleave, micro_batches + more)
    if not more:
        return _in_order(graph)[0]
    added = graph.work_of_chains - _walker(shape, interleave, micro_batches).work_of_chains
    return _in_order(graph, added / more)[0]


def _in_order(
    graph: PassGraph, per_batch: Floats | None = None, keeps_every_end: bool = False
) -> tuple[_Walker, Ints]:
    """Also the position of each of the graph's tasks, which with `keeps_every_end` is its slot too.

    `per_batch` is what a micro-batch that is left out adds to the graph's `work_of_chains`.
    """
    # The work of micro-batches that are left out goes in at a cut through the steady state. The cut is after
    # all that leads up to a pass three quarters through the last stage. Every path crosses it just once.
    rows, stage = graph.rows, graph.table.stage
    of_last_stage = graph.passes[stage == stage[-1]]
    order, position, slots = np.empty((3, len(rows)), np.int32)
    roots = np.array([of_last_stage[3 * len(of_last_stage) // 4], len(rows) - 1], np.int32)
    n_before = _put_in_order(rows, roots, order, position)
    if keeps_every_end:
        slots, n_slots = position, len(rows)
    else:
        n_slots = _give_slots(rows, order, slots)

    a, cost_a, b, cost_b, chain = rows[order].T
    costs: dict[tuple[Cost, Cost], int] = {(cost, ()): number for cost, number in graph.costs.items()}
    usual, added = list(graph.costs), defaultdict[int, Cost](tuple)
    if per_batch is not None:
        for of_chain, index in np.argwhere(per_batch).tolist():
            added[of_chain] += ((index, float(per_batch[of_chain, index])),)
    leaving = n_before + np.flatnonzero((chain[n_before:] != NO_CHAIN) & (position[a[n_before:]] < n_before))
    for task in leaving.tolist():
        cost_a[task] = costs.setdefault((usual[cost_a[task]], added[chain[task]]), len(costs))
    chains = {costs.setdefault((cost, ()), len(costs)) for cost in added.values()}

    entries = [[(k, n, 0) for k, n in cost] + [(k, 0, n) for k, n in more] for cost, more in costs]
    inputs, multiple, multiple_a_batch = np.array(
        [each for of_cost in entries for each in of_cost], float
    ).T.copy()
    tasks = _Tasks(
        earlier=np.column_stack((position[a], position[b])),
        code=np.column_stack((slots[order], slots[a], cost_a, slots[b], cost_b)),
        first_entry=np.cumsum([0, *map(len, entries)]),
        input=inputs.astype(np.int64),
        multiple=multiple,
        per_batch=multiple_a_batch,
        chains=np.array(sorted(chains)),
    )
    return _Walker(tasks, n_slots, graph.work_of_chains), position


@kernel(lambda rows, *_: 15 * len(rows))
def _put_in_order(rows: Array, roots: Array, order: Array, position: Array) -> int:
    """Depth first from each root in turn. Returns how many tasks the first root needs, itself included."""
    stack, n_done, n_before = np.empty(len(rows) + 1, np.int32), 1, 0
    for task in range(len(rows)):
        position[task] = -1
    order[0] = position[ORIGIN] = 0
    for root in roots:
        stack[0], depth = root, 1
        while depth:
            task = stack[depth - 1]
            waits_for = rows[task, 0] if position[rows[task, 0]] < 0 else rows[task, 2]
            if position[waits_for] < 0:
                assert depth < len(rows), "The pipeline schedule deadlocks."
                stack[depth] = waits_for
                depth += 1
            else:
                order[n_done], position[task] = task, n_done
                n_done += 1
                depth -= 1
        n_before = n_before or n_done
    return n_before


@kernel(lambda rows, *_: 15 * len(rows))
def _give_slots(rows: Array, order: Array, slots: Array) -> int:
    """A slot is used again once nothing needs what it holds, so that all of them stay in the cache."""
    n_uses, free = np.zeros(len(rows), np.int32), np.empty(len(rows), np.int32)
    for task in range(1, len(rows)):
        n_uses[rows[task, 0]] += 1
        n_uses[rows[task, 2]] += 1
    slots[ORIGIN], n_slots, n_free = 0, 1, 0
    for task in order[1:]:
        if n_free:
            n_free -= 1
            slots[task] = free[n_free]
        else:
            slots[task] = n_slots
            n_slots += 1
        for earlier in (rows[task, 0], rows[task, 2]):
            n_uses[earlier] -= 1
            if not n_uses[earlier] and earlier != ORIGIN:
                free[n_free] = slots[earlier]
                n_free += 1
    return n_slots


@kernel(lambda tasks, work, left_out, first, end: 4 * len(tasks.code) * (2 + end - first), compile_s=2)
def _walk(tasks: _Tasks, work: _Work, left_out: int, first_point: int, end_point: int) -> None:
    t, w, n_tasks, n_costs = pointers(tasks), pointers(work), len(tasks.code), len(tasks.first_entry) - 1
    n_points, width, with_weights = len(work.time), work.ends.shape[1], len(work.took_second) > 0
    on_path = np.zeros(n_costs, np.int64)
    is_traced, differs = np.zeros(width, np.uint8), np.zeros(width, np.uint8)
    for first in range(first_point, end_point, width):
        n_lanes = min(width, end_point - first)
        for c in range(n_costs):
            for lane in range(n_lanes):
                w.costs[c * width + lane] = 0.0
            for k in range(t.first_entry[c], t.first_entry[c + 1]):
                multiple, at = t.multiple[k] + left_out * t.per_batch[k], t.input[k] * n_points + first
                for lane in range(n_lanes):
                    w.costs[c * width + lane] += multiple * w.inputs[at + lane]

        # All lanes run, even those with no point, so that the loops have no remainder.
        for task in range(1, n_tasks):
            row = _N_COLUMNS * task
            slot, a, b = t.code[row + _SLOT] * width, t.code[row + _A] * width, t.code[row + _B] * width
            cost_a, cost_b = t.code[row + _COST_A] * width, t.code[row + _COST_B] * width
            if with_weights:
                for lane in range(width):
                    by_a, by_b = (
                        w.ends[a + lane] + w.costs[cost_a + lane],
                        w.ends[b + lane] + w.costs[cost_b + lane],
                    )
                    w.ends[slot + lane] = max(by_a, by_b)
                    w.took_second[task * width + lane] = by_b > by_a * _CLEARLY
            else:
                for lane in range(width):
                    by_a, by_b = (
                        w.ends[a + lane] + w.costs[cost_a + lane],
                        w.ends[b + lane] + w.costs[cost_b + lane],
                    )
                    w.ends[slot + lane] = max(by_a, by_b)

        for lane in range(n_lanes):
            w.time[first + lane], busiest = (
                w.ends[t.code[_N_COLUMNS * (n_tasks - 1) + _SLOT] * width + lane],
                0.0,
            )
            for k in range(len(tasks.chains)):
                busiest = max(busiest, w.costs[t.chains[k] * width + lane])
            w.busiest[first + lane] = busiest

        # Follow a lane's critical path back from the last task, counting its costs. Neighbouring points
        # mostly make the same choices all the way, and so share the result.
        for lane in range(width):
            is_traced[lane] = lane >= n_lanes or not with_weights
        for leader in range(n_lanes):
            if is_traced[leader]:
                continue
            for lane in range(width):
                differs[lane] = is_traced[lane]
            task = n_tasks - 1
            while task:
                side = w.took_second[task * width + leader]
                for lane in range(width):
                    differs[lane] |= w.took_second[task * width + lane] ^ side
                on_path[t.code[_N_COLUMNS * task + (_COST_B if side else _COST_A)]] += 1
                task = wide(t.earlier[2 * task + wide(side)])
            for c in range(n_costs):
                for k in range(t.first_entry[c], t.first_entry[c + 1] if on_path[c] else 0):
                    weight = on_path[c] * (t.multiple[k] + left_out * t.per_batch[k])
                    for lane in range(leader, n_lanes):
                        w.weights[t.input[k] * n_points + first + lane] += 0.0 if differs[lane] else weight
                on_path[c] = 0
            for lane in range(width):
                is_traced[lane] |= not differs[lane]
