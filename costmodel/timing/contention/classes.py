"""The graph of a schedule's flows, with those that must run alike as one.

Flows are alike if they have the same size, start after the same things, and cross resources that are alike.
Resources are alike if they are of one kind and carry flows that are alike. Colours are refined until both
hold. This finds what no move of the machine does: mirror images, lanes that take turns, the branches of a
tree.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from costmodel.timing.compiler.costs import Classes, Costs
from costmodel.timing.compiler.features import Term, Unit
from costmodel.timing.compiler.graph import build_graph
from costmodel.timing.compiler.numbering import number_keys, number_rows
from costmodel.timing.jit import inlined, kernel, wide
from schedules.arrays import Floats, Ints, Ragged, count_up

MOST_HOPS = 12_000_000  # Resources crossed by all the flows that differ.
_MOST_REFINING = 200_000_000  # Nodes and hops visited.
_SEARCHED = 256  # Nodes, for a path from one flow to the next.
Array = np.ndarray


class FlowGraph(NamedTuple):
    """`left` and `right` are as in a `TimingGraph`, where the classes after all of `classes` are flows.

    A flow is `count` times `units[unit]`. On each resource of its list in `crossed`, a byte of it takes
    `weight` times `terms[term]`. It takes no less than `terms[limit]` either, unless that place is -1.
    """

    left: Ints
    right: Ints
    classes: Classes
    units: list[Unit]
    terms: list[Term]
    unit: Ints
    count: Floats  # type: ignore[assignment]
    limit: Ints
    crossed: Ragged
    weight: Floats
    term: Ints

    @property
    def is_in_turn(self) -> bool:
        """Whether each resource can be seen to carry one flow at a time, whatever the numbers."""
        nodes = np.flatnonzero(~self.right >= len(self.classes.starts) - 1)[self.crossed.owners]
        order = np.argsort(self.crossed.values, kind="stable")
        pairs = np.column_stack((nodes[order[:-1]], nodes[order[1:]]))
        pairs = pairs[np.diff(self.crossed.values[order]) == 0]
        return _follow(
            self.left,
            self.right,
            pairs,
            np.zeros(len(self.left), np.int64),
            np.zeros(2 * _SEARCHED + 2, np.int64),
        )


def flow_graph(costs: Costs) -> FlowGraph | None:
    """None if it is too large."""
    graph, flows, resources, amounts = (
        build_graph(costs, costs.stage_flows()),
        costs.flows,
        costs.resources,
        costs.amounts,
    )
    n_classes = len(costs.classes.starts) - 1
    colours, classes = _refined(graph.left, graph.right, costs)
    kinds, first = number_keys(colours)
    left, right = kinds[graph.left[first]], graph.right[first]
    right = np.where(right < 0, right, kinds[right.clip(min=0)])
    is_flow = ~right >= n_classes
    kept, right[is_flow] = ~right[is_flow] - n_classes, ~(n_classes + np.arange(np.count_nonzero(is_flow)))

    # One resource stands for each class, with all that the flows of a class put on it.
    resource, examples = classes
    hops = np.flatnonzero(np.isin(resources.routes.values, examples))
    lengths = np.bincount(resources.routes.owners[hops], minlength=len(resources.routes.lengths))
    nodes = np.flatnonzero(~graph.right >= n_classes)
    route = flows.route[~graph.right[nodes] - n_classes]
    if lengths[route].sum() > MOST_HOPS:
        return None
    owner, places = count_up(lengths[route])
    hops = hops[(np.cumsum(lengths) - lengths)[route][owner] + places]
    flow, crossed = ~right[kinds[nodes]][owner] - n_classes, resources.routes.values[hops]
    pair, firsts = number_keys(flow.astype(np.int64) << 32 | crossed)
    weight = np.bincount(pair, resources.uses[hops]) * resources.scale[crossed[firsts]]
    order = np.argsort(flow[firsts], kind="stable")
    flow, crossed, weight = flow[firsts][order], crossed[firsts][order], weight[order]

    unit = amounts.unit[flows.amount[kept]]
    term, firsts = number_keys(resources.term[crossed].astype(np.int64) << 32 | unit[flow])
    own = [costs.feature(resources.terms[resources.term[crossed[k]]], unit[flow[k]]).term for k in firsts]
    terms = list(dict.fromkeys(own))
    term = np.array([terms.index(each) for each in own], np.int32)[term]
    limit = np.where(flows.is_slot[kept], len(terms), -1).astype(np.int32)
    terms += (
        [Term(costs.buffer.name, "slot bandwidth")] if costs.buffer and limit.max(initial=-1) >= 0 else []
    )
    used, unit = np.unique(unit, return_inverse=True)
    return FlowGraph(
        left, right, costs.classes, [amounts.units[u] for u in used], terms, unit.astype(np.int32),
        amounts.count[flows.amount[kept]], limit,
        Ragged.from_lengths(np.bincount(flow, minlength=len(kept)), resource[crossed]), weight, term,
    )  # fmt: skip


def _refined(left: Ints, right: Ints, costs: Costs) -> tuple[Ints, tuple[Ints, Ints]]:
    """Each node's colour; and each resource's class, with the first of each."""
    flows, resources = costs.flows, costs.resources
    sizes = flows.amount.astype(np.int64) << 1 | flows.is_slot
    uses = np.rint(resources.uses * 2**20).astype(np.int64)
    classes = number_rows((resources.term, resources.scale))
    colours, routes = np.zeros(len(left), np.int64), np.zeros((2, len(resources.routes.lengths)), np.int64)
    args = (
        left,
        right,
        len(costs.classes.starts) - 1,
        sizes,
        flows.route,
        *resources.routes,
        uses,
        routes,
        colours,
    )
    for _ in range(max(4, _MOST_REFINING // (len(left) + len(uses)))):
        _recolour(*args, own := classes[0].astype(np.int64))
        before, classes = classes, number_keys(own)
        if len(classes[1]) == len(before[1]):
            return colours, classes
    _recolour(*args, own := np.arange(len(resources.term)))
    return np.arange(len(left)), number_keys(np.arange(len(own)))


@inlined
def _mixed(a: int, b: int) -> int:
    mixed = (a + 0x1E3779B97F4A7C15) * 0x2545F4914F6CDD1D
    mixed = ((mixed ^ (mixed >> 29 & 0x7FFFFFFFF)) + b) * 0x3F58476D1CE4E5B9
    return (mixed ^ (mixed >> 32 & 0xFFFFFFFF)) * 0x14D049BB133111EB


@kernel(lambda left, *_: 12 * len(left))
def _recolour(
    left: Array, right: Array, n_classes: int, sizes: Array, route: Array,
    starts: Array, crossed: Array, uses: Array, routes: Array, colours: Array, of_resource: Array,
) -> None:  # fmt: skip
    """Colour the routes by their resources, the nodes by those, and the resources anew by their flows."""
    for r in range(len(starts) - 1):
        routes[0, r] = routes[1, r] = 0
        for k in range(starts[r], starts[r + 1]):
            routes[0, r] += _mixed(of_resource[crossed[k]], 1) * uses[k]
    for i in range(1, len(left)):
        a, cost = colours[left[i]], wide(~right[i])
        if cost < 0:
            b = colours[right[i]]
            colours[i] = a if a == b else _mixed(_mixed(min(a, b), 2), max(a, b))
        elif cost < n_classes:
            colours[i] = _mixed(a, cost)
        else:
            own = route[cost - n_classes]
            colours[i] = _mixed(_mixed(a, ~sizes[cost - n_classes]), routes[0, own])
            routes[1, own] += _mixed(colours[i], 3)
    for r in range(len(of_resource)):
        of_resource[r] = _mixed(of_resource[r], 4)
    for r in range(len(starts) - 1):
        for k in range(starts[r], starts[r + 1]):
            of_resource[crossed[k]] += routes[1, r] * uses[k]


@kernel(lambda _, __, pairs, *rest: 30 * len(pairs))
def _follow(left: Array, right: Array, pairs: Array, seen: Array, stack: Array) -> bool:
    """Whether a short search finds a path from the first node of each pair to the second."""
    for k in range(len(pairs)):
        wanted, stack[0], depth, visited = pairs[k, 0], left[pairs[k, 1]], 1, 0
        while depth and stack[depth - 1] != wanted:
            depth -= 1
            node = stack[depth]
            if node > wanted and seen[node] <= k and visited < _SEARCHED:
                seen[node], stack[depth], stack[depth + 1] = k + 1, max(left[node], right[node]), left[node]
                if right[node] >= 0:
                    stack[depth + 1] = min(left[node], right[node])
                depth, visited = depth + 1 + (right[node] >= 0), visited + 1
        if not depth:
            return False
    return True
