"""A schedule as a graph for the solver, with flows that must run alike as one.

Flows are alike if they have the same size, start after the same things, and cross resources that are alike.
Resources are alike if they are of one kind and carry flows that are alike. Colour refinement finds the
largest classes for which both hold. That covers what no symmetry of the machine does: mirror images, lanes
that take turns, and the branches of a tree.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from costmodel.timing.compiler.costs import Costs
from costmodel.timing.compiler.features import Term, Unit
from costmodel.timing.compiler.graph import TimingGraph, build_graph
from costmodel.timing.compiler.numbering import number_keys, number_rows
from costmodel.timing.contention.solver import NOTHING, Delays, FlowGraph, Flows, Solver
from costmodel.timing.jit import inlined, kernel, wide
from schedules.arrays import Ints, Ragged, count_up

MOST_HOPS = 12_000_000  # Resources crossed by all the flows that differ.
_MOST_REFINING = 200_000_000  # Nodes and hops visited. Past this, every flow is a class of its own.
_MOST_SEARCHED = 256  # Nodes, for a path from one flow to the next.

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


def flow_classes(costs: Costs) -> FlowClasses | None:
    """None if there are too many."""
    graph, n_delays = build_graph(costs, costs.stage_flows()), len(costs.classes.starts) - 1
    colours, resource_class, example_resources = _refined_colours(graph, costs)

    # One node stands for each colour, and the flows of those nodes are numbered afresh.
    node_class, first = number_keys(colours)
    left, right = node_class[graph.left[first]], graph.right[first]
    right = np.where(right < 0, right, node_class[right.clip(min=0)])
    is_flow = ~right >= n_delays
    kept = ~right[is_flow] - n_delays
    right[is_flow] = ~(n_delays + np.arange(len(kept)))

    # One resource stands for each class, with all that the flows of a class put on it.
    resources, flow_nodes = costs.resources, np.flatnonzero(~graph.right >= n_delays)
    example_hops = np.flatnonzero(np.isin(resources.routes.values, example_resources))
    lengths = np.bincount(resources.routes.owners[example_hops], minlength=len(resources.routes.lengths))
    route = costs.flows.route[~graph.right[flow_nodes] - n_delays]
    if lengths[route].sum() > MOST_HOPS:
        return None
    of_node, nth = count_up(lengths[route])
    hops = example_hops[(np.cumsum(lengths) - lengths)[route][of_node] + nth]
    flow, resource = ~right[node_class[flow_nodes]][of_node] - n_delays, resources.routes.values[hops]
    pair, first = number_keys(flow.astype(np.int64) << 32 | resource)
    weight = np.bincount(pair, resources.uses[hops]) * resources.scale[resource[first]]
    order = np.argsort(flow[first], kind="stable")
    flow, resource, weight = flow[first][order], resource[first][order], weight[order]
    crossed = Ragged.from_lengths(np.bincount(flow, minlength=len(kept)), resource_class[resource])

    amount = costs.flows.amount[kept]
    unit = costs.amounts.unit[amount]
    terms, term = _terms_of_hops(costs, resource, unit[flow])
    limit = np.where(costs.flows.is_slot[kept], len(terms), -1)
    if costs.buffer and (limit >= 0).any():
        terms.append(Term(costs.buffer.name, "slot bandwidth"))
    used_units, unit = np.unique(unit, return_inverse=True)

    flows = Flows(unit, costs.amounts.count[amount], limit, crossed, weight, term)
    take_turns = not costs.schedule.claims and _take_turns(left, right, np.flatnonzero(is_flow), crossed)
    units = [costs.amounts.units[k] for k in used_units]
    return FlowClasses(_solver_graph(left, right, costs, flows), units, terms, take_turns)


def _terms_of_hops(costs: Costs, resource: Ints, unit: Ints) -> tuple[list[Term], Ints]:
    """The distinct times of a byte, by resource and protocol, and the index of each hop's."""
    resources = costs.resources
    kind, first = number_keys(resources.term[resource].astype(np.int64) << 32 | unit)
    of_kind = [costs.feature(resources.terms[resources.term[resource[k]]], unit[k]).term for k in first]
    terms = list(dict.fromkeys(of_kind))
    return terms, np.array([terms.index(term) for term in of_kind], np.int32)[kind]


def _solver_graph(left: Ints, right: Ints, costs: Costs, flows: Flows) -> FlowGraph:
    """From nodes as a `TimingGraph` has them, where the classes after all of the schedule's are flows."""
    is_input = np.column_stack((np.ones(len(left), bool), right >= 0))
    is_input[0] = False
    inputs = Ragged.from_lengths(is_input.sum(axis=1), np.column_stack((left, right))[is_input])
    work = np.where(right < 0, ~right, NOTHING)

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


def _take_turns(left: Ints, right: Ints, flow_nodes: Ints, crossed: Ragged) -> bool:
    """Whether, on each resource, a short search finds a path from each flow to the next."""
    nodes, order = flow_nodes[crossed.owners], np.argsort(crossed.values, kind="stable")
    pairs = np.column_stack((nodes[order[:-1]], nodes[order[1:]]))[np.diff(crossed.values[order]) == 0]
    stack = np.zeros(2 * _MOST_SEARCHED + 2, np.int64)
    return _paths_join(left, right, pairs, np.zeros(len(left), np.int64), stack)


def _refined_colours(graph: TimingGraph, costs: Costs) -> tuple[Ints, Ints, Ints]:
    """Each node's colour, each resource's class, and the first resource of each class."""
    flows, resources = costs.flows, costs.resources
    sizes = flows.amount.astype(np.int64) << 1 | flows.is_slot
    uses = np.rint(resources.uses * 2**20).astype(np.int64)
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
            return colours, resource_class, examples
    return np.arange(len(colours)), *number_keys(np.arange(len(resources.term)))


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
            by_resources[r] += _mixed(resource_colours[crossed[k]], 1) * uses[k]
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
            resource_colours[crossed[k]] += by_flows[r] * uses[k]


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
