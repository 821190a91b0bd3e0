"""The directions in which points differ, and the fluid time less the counted time at any place among them."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from costmodel.timing.compiler.costs import Costs
from costmodel.timing.compiler.features import Feature
from costmodel.timing.compiler.graph import build_graph
from costmodel.timing.compiler.sampling import reach_of
from costmodel.timing.contention.fluid import Fluid
from schedules.arrays import Floats
from schedules.steps.schedule import SIZE

_ROUNDING = 1e-10


class Probe:
    """A direction is a group of features that always come together. Its weight at a point, a row of `weights`
    times the features, is the most time that the group could take. Only the ratios between weights matter,
    and, where flows are parts of several quantities, the ratios between those `sizes`.

    Where passes of a loop are left out, the solver runs the rest at the same weights. That stretches the time
    by as much as sharing stretches the whole.
    """

    def __init__(self, costs: Costs, fluid: Fluid, reach: Floats, paths: Floats, floors: Floats) -> None:
        self.fluid, features, graph = fluid, costs.features, fluid.graph
        self._paths, self._base = paths, np.concatenate((paths, floors))
        self._short = build_graph(costs, costs.stages) if costs.schedule.skips else None
        self._reaches = [reach, reach_of(self._short)] if self._short else [reach]
        self._is_flow = np.array([feature.term in graph.terms for feature in features])

        is_lone = any(unit.quantity == SIZE for unit in graph.units)
        columns = costs.classes.vectors / costs.classes.vectors.max(axis=0)
        groups: list[Hashable] = [
            f.term
            if f.term in graph.terms
            else None
            if is_lone and _is_at_an_end(f)
            else column.round(12).tobytes()
            for f, column in zip(features, columns.T, strict=True)
        ]
        directions = list(dict.fromkeys([*graph.terms, *filter(None, groups)]))
        sizes = list(dict.fromkeys(unit.family for unit in graph.units))
        self.sizes = sizes if len(sizes) > 1 else []
        self._members = np.array([[own == direction for own in groups] for direction in directions], float)
        self.weights = self._members * reach
        self._unit_size = np.array([self.sizes.index(u.family) if self.sizes else -1 for u in graph.units])
        self._unit_share = np.array([1 / max(unit.cut, 1) for unit in graph.units])
        self._feature_unit = np.array(
            [graph.units.index(f.unit) if f.unit in graph.units else 0 for f in features]
        )

    @property
    def n_directions(self) -> int:
        return len(self.weights) + len(self.sizes)

    @property
    def is_shortened(self) -> bool:
        return self._short is not None

    def excess(self, places: Floats, budget: int) -> tuple[Floats, Floats]:
        """Each row of `places` holds the weights and then the sizes. Also returns the solver's work."""
        weights, sizes = np.hsplit(np.hstack((places, np.ones((len(places), 1)))), [len(self.weights)])
        unit_bytes = sizes[:, self._unit_size] * self._unit_share
        points = [self._features(weights, unit_bytes, reach) for reach in self._reaches]
        features, (solved, per_byte) = points[0][0], points[-1]
        fluid, work = self.fluid.solve(solved, unit_bytes, per_byte, budget)
        if self._short:
            counted = _dot(self._short.longest(solved), solved)
            fluid *= _largest(self._paths, features) * _inverse(counted)
        base = _largest(self._base, features)
        return np.where(np.abs(fluid - base) < _ROUNDING * base, 0.0, fluid - base), work

    def _features(self, weights: Floats, unit_bytes: Floats, reach: Floats) -> tuple[Floats, Floats]:
        """A flow's features go with its bytes. In other groups, each has an equal part of the weight."""
        nominal = np.where(self._is_flow, unit_bytes[:, self._feature_unit], _inverse(reach))
        scale = weights * _inverse(_dot(nominal[:, None], self._members * reach))
        return nominal * _dot(scale[:, None], self._members.T), scale[:, : len(self.fluid.graph.terms)]


def _is_at_an_end(feature: Feature) -> bool:
    """The launch, the load and the store of a lone collective come before or after all that is shared."""
    term = feature.term
    return term.owner == "launch" or (term.kind == "bandwidth" and term.owner != "reduce")


def _dot(a: Floats, b: Floats) -> Floats:
    """Summed along the last axis and not by BLAS, whose result depends on the batch and on its threads."""
    return (a * b).sum(axis=-1)


def _largest(vectors: Floats, features: Floats) -> Floats:
    return _dot(features[:, None], vectors).max(axis=1)


def _inverse(values: Floats) -> Floats:
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)
