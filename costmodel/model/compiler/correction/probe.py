"""The directions in which points differ, and the fluid time less the counted time at any place among them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from functools import partial

import numpy as np

from costmodel.model.compiler.correction.fluid import solve
from costmodel.model.compiler.costs import Costs
from costmodel.model.compiler.features import Feature, Term
from costmodel.model.compiler.graph import TimingGraph, build_graph
from schedules.arrays import Floats, Ragged
from schedules.steps.schedule import Schedule

MOST_DIRECTIONS = 15
_NO_LIMIT = 1e15  # A capacity that holds nothing up, when all weights are at most 1.


class Probe:
    """A direction is a group of features. Its weight at a point, a row of `weights` times the features, is
    the most time that the group could take. Only the ratios between weights matter, and, where flows are
    parts of several quantities, the ratios between those `sizes`.
    """

    def __init__(self, schedule: Schedule, costs: Costs, counted: TimingGraph, one_collective: bool) -> None:
        self._counted, self._class_starts, self._vectors = counted, costs.starts[:-1], costs.vectors
        self._has_vectors = np.diff(costs.starts) > 0
        features, flows, resources = costs.features, costs.flows, costs.resources
        self._flow_terms = list(resources.terms)
        if flows.is_slot.any() and costs.buffer:
            self._flow_terms.append(Term(costs.buffer.name, "slot bandwidth"))
        self._is_flow = np.array([feature.term.plain in self._flow_terms for feature in features])
        self._reach = np.array([self._counted_time(row) for row in np.eye(len(features))])

        for grouping in (_by_quantity, _coarse):  # Every direction multiplies the probes that a sweep needs.
            group = partial(grouping, levels=costs.machine.network.names)
            groups = [self._group(feature, group, one_collective) for feature in features]
            directions = list(dict.fromkeys([*self._flow_terms, *filter(None, groups)]))
            sizes = list(
                dict.fromkeys(f.unit.family for f in features if f.term.plain in self._flow_terms and f.unit)
            )
            self.sizes = sizes if len(sizes) > 1 else []
            if len(directions) + len(self.sizes) <= MOST_DIRECTIONS:
                break
        self.weights = np.array([[own == d for own in groups] for d in directions]) * self._reach

        units = costs.amounts.units
        self._unit_size = np.array(
            [self.sizes.index(u.family) if u.family in self.sizes else -1 for u in units]
        )
        self._unit_share = np.array([1 / max(unit.cut, 1) for unit in units])
        self._feature_unit = np.array([units.index(f.unit) if f.unit else 0 for f in features])
        self._flow_unit, self._flow_count = (
            costs.amounts.unit[flows.amount],
            costs.amounts.count[flows.amount],
        )
        self._is_slot, self._term, self._scale = flows.is_slot, resources.term, resources.scale
        self._crossed = resources.routes.take(flows.route)
        graph = build_graph(schedule, costs, costs.stage_flows())
        self._right, self._next = graph.right, _successors(graph)

    @property
    def n_directions(self) -> int:
        return len(self.weights) + len(self.sizes)

    def excess(self, place: Floats, budget: int) -> tuple[float, int]:
        """`place` holds the weights and then the sizes. Also returns the solver's work."""
        weights, sizes = place[: len(self.weights)], np.append(place[len(self.weights) :], 1.0)
        unit_bytes = sizes[self._unit_size] * self._unit_share
        # A flow's features go with its bytes. In other groups, each feature has an equal part of the weight.
        nominal = np.where(self._is_flow, unit_bytes[self._feature_unit], _inverse(self._reach))
        scale = weights * _inverse(self.weights @ nominal)
        features = nominal * (scale @ (self.weights > 0))
        per_byte = scale[: len(self._flow_terms)]
        capacity = 1 / np.maximum(per_byte[self._term] * self._scale, 1 / _NO_LIMIT)
        limit = np.where(self._is_slot, 1 / max(per_byte[-1], 1 / _NO_LIMIT), np.inf)
        size, class_costs = self._flow_count * unit_bytes[self._flow_unit], self._class_costs(features)
        fluid, work = solve(
            self._right, *self._next, class_costs, *self._crossed, size, limit, capacity, budget
        )
        counted = self._counted.times(class_costs)[-1]
        return 0.0 if abs(fluid - counted) < 1e-10 * counted else fluid - counted, work

    def _group(
        self, feature: Feature, grouping: Callable[[Feature], Hashable], one_collective: bool
    ) -> Hashable:
        if feature.term.plain in self._flow_terms:
            return feature.term.plain
        # The launch, the load and the store of a lone collective come before or after all that is shared.
        at_an_end = feature.term.owner == "launch" or (
            feature.term.kind == "bandwidth" and feature.term.owner != "reduce"
        )
        return None if at_an_end and one_collective else grouping(feature)

    def _class_costs(self, features: Floats) -> Floats:
        costs = np.zeros(len(self._class_starts))
        # Summed along the row and not by BLAS, whose result depends on its threads.
        by_vector = (self._vectors * features).sum(axis=1)
        costs[self._has_vectors] = np.maximum.reduceat(by_vector, self._class_starts[self._has_vectors])
        return costs

    def _counted_time(self, features: Floats) -> float:
        return float(self._counted.times(self._class_costs(features))[-1])


def _coarse(feature: Feature, levels: Collection[str]) -> Hashable:
    """Each level's latency; all other latencies; late starts; computing; all other work on bytes."""
    owner = feature.term.owner
    return feature.term.is_latency, owner if owner in (*levels, "late", "compute") else ""


def _by_quantity(feature: Feature, levels: Collection[str]) -> Hashable:
    """As `_coarse`, with a program's operations apart, since their lengths decide which of them overlap."""
    is_work = feature.unit is not None and not feature.term.is_latency
    return _coarse(feature, levels), feature.unit.family if feature.unit and is_work else ""


def _inverse(values: Floats) -> Floats:
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)


def _successors(graph: TimingGraph) -> Ragged:
    nodes = np.arange(1, len(graph.left))
    joins = nodes[graph.right[1:] >= 0]
    inputs, nodes = np.concatenate((graph.left[nodes], graph.right[joins])), np.concatenate((nodes, joins))
    return Ragged.from_lengths(
        np.bincount(inputs, minlength=len(graph.left)), nodes[np.argsort(inputs, kind="stable")]
    )
