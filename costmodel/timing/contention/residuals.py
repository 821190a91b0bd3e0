"""The directions in which points differ, and the solver's time less the counted time anywhere among them."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from costmodel.timing.compiler.costs import Costs
from costmodel.timing.compiler.features import Feature
from costmodel.timing.compiler.graph import build_graph
from costmodel.timing.compiler.sampling import reach_of
from costmodel.timing.contention.flow_classes import FlowClasses
from costmodel.timing.contention.solver import Numbers
from schedules.arrays import Floats
from schedules.steps.schedule import SIZE

_ROUNDING = 1e-10


class Request(NamedTuple):
    """Some points whose residuals are wanted. Each is a column of `arguments`, with its `counted` time.

    Where the time is clearly above `bar`, it may be left rough. `slopes`, if it is given, has the shape of
    `arguments`, and is filled with the residual's derivatives.
    """

    arguments: Floats
    counted: Floats
    bar: Floats
    with_errors: bool
    slopes: Floats | None


class Residuals:
    """A machine has many settings, but a schedule's time depends on only a few *directions*.

    A direction is a group of features that always come together, such as all the latencies of one hop. Its
    weight at a point, a row of `weights` times the features, is the most time that the group could take. The
    time scales with all the weights together, so only their ratios matter. Where flows are parts of several
    quantities, the ratios between those `sizes` are further directions.

    Where passes of a loop are left out, the solver runs the rest at the same weights. Sharing is taken to
    stretch the whole by as much as it stretches those.
    """

    def __init__(
        self, costs: Costs, flows: FlowClasses, reach: Floats, paths: Floats, floors: Floats
    ) -> None:
        """`reach` is the most of each feature on any path.

        The counted time is the largest of the other rows.
        """
        self.flows, features = flows, costs.features
        self._paths, self._counted = paths, np.concatenate((paths, floors))
        self._shortened = build_graph(costs, costs.stages) if costs.schedule.skips else None
        self._reaches = [reach, reach_of(self._shortened)] if self._shortened else [reach]
        self._is_flow = np.array([feature.term in flows.terms for feature in features])
        is_lone_collective = any(unit.quantity == SIZE for unit in flows.units)

        def direction_of(feature: Feature, multiples: Floats) -> Hashable:
            if feature.term in flows.terms:
                return feature.term
            if is_lone_collective and _is_at_an_end(feature):
                return None
            return (multiples / multiples.max()).round(12).tobytes()

        self._proportions = _proportions(features)
        of_feature = list(map(direction_of, features, (costs.classes.vectors @ self._proportions).T))
        directions = list(dict.fromkeys([*flows.terms, *filter(None, of_feature)]))
        self._members = np.array(
            [[each == direction for each in of_feature] for direction in directions], float
        )
        self.weights = self._members * reach

        sizes = list(dict.fromkeys(unit.family for unit in flows.units))
        self.sizes = sizes if len(sizes) > 1 else []
        self._size_of_unit = np.array(
            [sizes.index(unit.family) if self.sizes else -1 for unit in flows.units]
        )
        self._share_of_unit = np.array([unit.share for unit in flows.units])
        self._unit_of_feature = np.array(
            [flows.units.index(feature.unit) if feature.unit in flows.units else 0 for feature in features]
        )

    @property
    def n_directions(self) -> int:
        return len(self.weights) + len(self.sizes)

    @property
    def skips_passes(self) -> bool:
        return self._shortened is not None

    def at(self, coordinates: Floats, budget: int) -> tuple[Floats, Floats]:
        """The residual and the solver's work for each row, which holds the weights and then the sizes."""
        weights, sizes = np.hsplit(coordinates, [len(self.weights)])
        sizes = np.column_stack((sizes, np.ones(len(sizes))))  # The last is for a lone quantity.
        unit_bytes = sizes[:, self._size_of_unit] * self._share_of_unit
        points = [self._features(weights, unit_bytes, reach) for reach in self._reaches]
        (features, _), (solver_features, per_byte) = points[0], points[-1]

        solved, work = self.flows.solver.solve(Numbers(solver_features, unit_bytes, per_byte), budget)
        if self._shortened:
            counted_short = _dot(self._shortened.longest(solver_features), solver_features)
            solved *= _largest(self._paths, features) * _inverse(counted_short)
        counted = _largest(self._counted, features)
        return np.where(np.abs(solved - counted) < _ROUNDING * counted, 0.0, solved - counted), work

    def _features(self, weights: Floats, unit_bytes: Floats, reach: Floats) -> tuple[Floats, Floats]:
        """Features that have these weights, and the seconds that a byte takes for each term of the flows.

        A flow's features are in proportion to their bytes. In other directions each term has an equal part.
        """
        others = np.diagonal(self._proportions) * _inverse(_dot(self._proportions.T, reach))
        nominal = np.where(self._is_flow, unit_bytes[:, self._unit_of_feature], others)
        scale = weights * _inverse(_dot(nominal[:, None], self._members * reach))
        return nominal * _dot(scale[:, None], self._members.T), scale[:, : len(self.flows.terms)]


def _proportions(features: list[Feature]) -> Floats:
    """Features of one term and quantity keep their proportions, but for rounding. Column f has those of f's.

    So the halves, quarters and eighths of a buffer that a rank adds are one direction.
    """
    kinds = [(term, unit and unit.unrounded) for term, unit in features]
    kind = np.array([kinds.index(each) for each in kinds])
    share = np.array([unit.share if unit else 1.0 for _, unit in features])
    size = np.where([term.kind == "ramp" for term, _ in features], np.sqrt(share), share)
    return (kind[:, None] == kind) * size[:, None]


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
