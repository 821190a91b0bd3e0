"""A schedule as a graph for the solver, with flows that must run alike as one.

Flows are alike if they have the same size, start after the same things, and cross resources that are alike.
Resources are alike if they are of one kind and carry flows that are alike. Colour refinement finds the
largest classes for which both hold. That covers what no symmetry of the machine does: mirror images, lanes
that take turns, and the branches of a tree.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from costmodel.timing.compiler.costs import Costs
from costmodel.timing.compiler.features import Term, Unit
from costmodel.timing.compiler.graph import TimingGraph, build_graph
from costmodel.timing.compiler.numbering import number_keys, number_rows
from costmodel.timing.contention.solver import NOTHING, Delays, FlowGraph, Flows, Solver
from costmodel.timing.jit import inlined, kernel, wide
from schedules.arrays import Flags, Floats, Ints, Ragged

MOST_HOPS = 12_000_000  # Resources crossed by all the flows that differ.
_MOST_REFINING = 200_000_000  # Nodes and hops visited. Past this, every flow is a class of its own.
_MOST_SEARCHED = 256  # Nodes, for a path from one flow to the next.
_WEIGHT = 2**20  # A colour counts a share of a hop to one part in so many.

Array = np.ndarray


@dataclass(frozen=True, eq=False)
class FlowClasses:
    """A point gives the solver the schedule's features, the bytes of `units`, and the values of `terms`."""

    graph: FlowGraph
    units: list[Unit]
    terms: list[Term]
    take_turns: bool  # Whether each resource can be seen to carry one flow at a time, whatever the numbers.

    @cached_property
    def solver(self) -> Solver:
        return Solver(self.graph)


class _Merged(NamedTuple):
    """One node of each colour, as a `TimingGraph` has them. The classes after all the schedule's are flows.

    `kept` has the schedule's flow that each of those is, and `class_of` which each of `flows` runs as.
    """

    left: Ints
    right: Ints
    kept: Ints
    flows: Ints  # Those of the schedule that are in its graph.
    class_of: Ints
    resource_class: Ints
    is_example: Flags  # Whether a resource is the first of its class.


def flow_classes(costs: Costs) -> FlowClasses | None:
    """None if there are too many."""
    merged = _merged(costs)
    if (hops := _hops_on_examples(costs, merged)) is None:
        return None
    (flow, resource, weight), (left, right, kept, *_) = hops, merged
    crossed = Ragged.from_lengths(np.bincount(flow, minlength=len(kept)), merged.resource_class[resource])

    amount = costs.flows.amount[kept]
    unit = costs.amounts.unit[amount]
    terms, term = _terms_of_hops(costs, resource, unit[flow])
    limit = np.where(costs.flows.is_slot[kept], len(terms), -1)
    if costs.buffer and (limit >= 0).any():
        terms.append(Term(costs.buffer.name, "slot bandwidth"))
    used_units, unit = np.unique(unit, return_inverse=True)

    flows = Flows(unit, costs.amounts.count[amount], limit, crossed, weight, term)
    flow_nodes = np.flatnonzero(~right >= len(costs.classes.starts) - 1).astype(np.int32)
    take_turns = not costs.schedule.claims and _take_turns(left, right, flow_nodes, crossed)
    units = [costs.amounts.units[k] for k in used_units]
    return FlowClasses(_solver_graph(left, right, costs, flows), units, terms, take_turns)


def _merged(costs: Costs) -> _Merged:
    graph, n_delays = build_graph(costs, costs.stage_flows()), len(costs.classes.starts) - 1
    (node_class, first), (resource_class, example_resources) = _refined_classes(graph, costs)
    left, right = node_class[graph.left[first]], graph.right[first]
    right[right >= 0] = node_class[right[right >= 0]]
    is_flow = ~right >= n_delays
    kept = ~right[is_flow] - n_delays
    right[is_flow] = ~(n_delays + np.arange(len(kept)))

    was_flow = ~graph.right >= n_delays
    flows, class_of = ~graph.right[was_flow] - n_delays, ~right[node_class[was_flow]] - n_delays
    is_example = np.bincount(example_resources, minlength=len(resource_class)) > 0
    return _Merged(left, right, kept, flows, class_of, resource_class, is_example)


def _hops_on_examples(costs: Costs, merged: _Merged) -> tuple[Ints, Ints, Floats] | None:
    """One resource stands for each class, with all that the flows of a class put on it.

    Gives each such pair's class of flows, in ascending order, its resource, and its weight.
    """
    resources, route = costs.resources, costs.flows.route[merged.flows]
    lengths = resources.routes.sums(merged.is_example).astype(np.int64)
    if lengths[route].sum() > MOST_HOPS:
        return None
    order = np.argsort(merged.class_of, kind="stable")
    on_examples = Ragged.from_lengths(lengths, np.flatnonzero(merged.is_example[resources.routes.values]))
    hops = on_examples.take(route[order]).values
    flow, resource = merged.class_of[order].repeat(lengths[route[order]]), resources.routes.values[hops]
    pair, first = number_keys(flow.astype(np.int64) << 32 | resource)
    weight = np.bincount(pair, resources.uses[hops]) * resources.scale[resource[first]]
    return flow[first], resource[first], weight


def _terms_of_hops(costs: Costs, resource: Ints, unit: Ints) -> tuple[list[Term], Ints]:
    """The distinct times of a byte, by resource and protocol, and the index of each hop's."""
    resources = costs.resources
    kind, first = number_keys(resources.term[resource].astype(np.int64) << 32 | unit)
    of_kind = [costs.feature(resources.terms[resources.term[resource[k]]], unit[k]).term for k in first]
    terms = list(dict.fromkeys(of_kind))
    return terms, np.array([terms.index(term) for term in of_kind], np.int32)[kind]


def _solver_graph(left: Ints, right: Ints, costs: Costs, flows: Flows) -> FlowGraph:
    """From nodes as a `TimingGraph` has them, where the classes after all of the schedule's are flows."""
    inputs, work = _inputs_and_work(left, right)
    starts, vectors = costs.classes
    row, feature = np.nonzero(vectors)
    first_entry = np.searchsorted(row, np.arange(len(vectors) + 1))
    delays = Delays(starts, first_entry, feature, vectors[row, feature])
    claims, rank = costs.schedule.claims, costs.schedule.rank
    if not claims:
        return FlowGraph(inputs, work, delays, flows)

    # The compiler has each acquire and each release as a class that takes no time.
    is_claim = (work >= costs.first_claim) & (work < costs.first_claim + costs.n_claim_classes)
    work[is_claim] += len(starts) - 1 + len(flows.unit) - costs.first_claim
    streams = [claim.stream * costs.schedule.n_ranks + rank[claim.starts] for claim in claims]
    every = np.unique(np.concatenate(streams), return_inverse=True)[1]
    acquires = Ragged.from_lengths(np.array([len(some) for some in streams]), every)
    return FlowGraph(
        inputs, work, delays, flows, acquires, Ragged.from_lengths(np.ones(len(every), int), every)
    )


def _inputs_and_work(left: Ints, right: Ints) -> tuple[Ragged, Ints]:
    """A solver's node can both wait for two others and do some work, which saves a third of the nodes."""
    is_join = right >= 0
    is_join[0] = False
    n_followers = np.bincount(np.concatenate((left, right[is_join])), minlength=len(left))
    absorbs = (right < 0) & (is_join & (n_followers == 1))[left]
    del n_followers
    is_kept, source = np.ones(len(left), bool), np.arange(len(left), dtype=np.int32)
    is_kept[left[absorbs]], source[absorbs] = False, left[absorbs]
    source, number = source[is_kept], np.cumsum(is_kept, dtype=np.int32) - 1

    is_input = np.column_stack((np.arange(len(source)) > 0, is_join[source]))
    inputs = number[np.column_stack((left[source], right[source]))[is_input]]
    work = np.where(right[is_kept] < 0, ~right[is_kept], NOTHING)
    return Ragged.from_lengths(is_input[:, 0].astype(np.int8) + is_input[:, 1], inputs), work


def _take_turns(left: Ints, right: Ints, flow_nodes: Ints, crossed: Ragged) -> bool:
    """Whether, on each resource, a short search finds a path from each flow to the next."""
    order = np.argsort(crossed.values, kind="stable")
    nodes, is_same = flow_nodes.repeat(crossed.lengths)[order], np.diff(crossed.values[order]) == 0
    del order
    pairs = np.column_stack((nodes[:-1][is_same], nodes[1:][is_same]))
    stack = np.zeros(2 * _MOST_SEARCHED + 2, np.int64)
    return _paths_join(left, right, pairs, np.zeros(len(left), np.int64), stack)


def _refined_classes(graph: TimingGraph, costs: Costs) -> tuple[tuple[Ints, Ints], tuple[Ints, Ints]]:
    """For the nodes and for the resources: the class of each, and the first of each class.

    If the colours have not settled after a few rounds, each is a class of its own.
    """
    flows, resources = costs.flows, costs.resources
    sizes = flows.amount.astype(np.int64) << 1 | flows.is_slot
    uses = resources.uses
    colours = np.zeros(len(graph.left), np.int64)
    by_resources, by_flows = np.zeros((2, len(resources.routes.lengths)), np.int64)
    nodes = graph.left, graph.right, len(costs.classes.starts) - 1, sizes, flows.route, colours
    routes = *resources.routes, uses, by_resources, by_flows

    resource_class, examples = number_rows((resources.term, resources.scale))
    for _ in range(max(4, _MOST_REFINING // (len(colours) + len(uses)))):
        resource_colours, n_before = resource_class.astype(np.int64), len(examples)
        _recolour(*nodes, *routes, resource_colours)
        resource_class, examples = number_keys(resource_colours)
        if len(examples) == n_before:
            return number_keys(colours), (resource_class, examples)
    each_node, each_resource = (
        np.arange(len(colours), dtype=np.int32),
        np.arange(len(resources.term), dtype=np.int32),
    )
    return (each_node, each_node), (each_resource, each_resource)


@inlined
def _mixed(a: int, b: int) -> int:
    """A 64-bit hash of two numbers."""
    mixed = (a + 0x1E3779B97F4A7C15) * 0x2545F4914F6CDD1D
    mixed = ((mixed ^ (mixed >> 29 & 0x7FFFFFFFF)) + b) * 0x3F58476D1CE4E5B9
    return (mixed ^ (mixed >> 32 & 0xFFFFFFFF)) * 0x14D049BB133111EB


@kernel(lambda left, *_: 12 * len(left))
def _recolour(
    left: Array, right: Array, n_delays: int, sizes: Array, route: Array, colours: Array,
    starts: Array, crossed: Array, uses: Array, by_resources: Array, by_flows: Array, resource_colours: Array,
) -> None:  # fmt: skip
    """Colour the routes by their resources, the nodes by those, and the resources anew by their flows.

    A colour is a hash, and that of a set is the sum of its members'.
    """
    for r in range(len(starts) - 1):
        by_resources[r] = by_flows[r] = 0
        for k in range(starts[r], starts[r + 1]):
            by_resources[r] += _mixed(resource_colours[crossed[k]], 1) * wide(uses[k] * _WEIGHT + 0.5)
    for node in range(1, len(left)):
        before, cost = colours[left[node]], wide(~right[node])
        if cost < 0:  # The later of two nodes.
            other = colours[right[node]]
            low, high = min(before, other), max(before, other)
            colours[node] = before if before == other else _mixed(_mixed(low, 2), high)
        elif cost < n_delays:
            colours[node] = _mixed(before, cost)
        else:
            flow = cost - n_delays
            colours[node] = _mixed(_mixed(before, ~sizes[flow]), by_resources[route[flow]])
            by_flows[route[flow]] += _mixed(colours[node], 3)
    for resource in range(len(resource_colours)):
        resource_colours[resource] = _mixed(resource_colours[resource], 4)
    for r in range(len(starts) - 1):
        for k in range(starts[r], starts[r + 1]):
            resource_colours[crossed[k]] += by_flows[r] * wide(uses[k] * _WEIGHT + 0.5)


@kernel(lambda _, __, pairs, *rest: 30 * len(pairs))
def _paths_join(left: Array, right: Array, pairs: Array, seen: Array, stack: Array) -> bool:
    """Whether a depth-first search back from the second node of each pair finds the first."""
    for k in range(len(pairs)):
        wanted, stack[0], depth, n_visited = pairs[k, 0], left[pairs[k, 1]], 1, 0
        while depth and stack[depth - 1] != wanted:
            depth -= 1
            node = stack[depth]
            if node > wanted and seen[node] <= k and n_visited < _MOST_SEARCHED:
                seen[node] = k + 1
                n_visited += 1
                stack[depth] = max(left[node], right[node])
                depth += 1
                if right[node] >= 0:
                    stack[depth] = min(left[node], right[node])
                    depth += 1
        if not depth:
            return False
    return True
