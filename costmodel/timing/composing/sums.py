"""A timing graph whose costs are the times of whole operations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from costmodel.timing.compiler.costs import Classes
from costmodel.timing.compiler.graph import TimingGraph, graph_of
from costmodel.timing.composing.composition import Multiple
from schedules.arrays import Floats

Cost = tuple[tuple[Multiple, ...], ...]  # The largest of some sums of multiples of parts.


class OperationGraph:
    """Node 0 is the start. Equal work on equal inputs is one node."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[int, int], int] = {(0, 0): 0}
        self._costs: dict[Cost, int] = {}

    def plus(self, node: int, cost: Cost) -> int:
        return self._nodes.setdefault(
            (node, ~self._costs.setdefault(cost, len(self._costs))), len(self._nodes)
        )

    def later(self, nodes: Iterable[int]) -> int:
        latest = 0
        for node in sorted(set(nodes)):
            latest = self._nodes.setdefault((latest, node), len(self._nodes)) if latest else node
        return latest

    def ending(self, end: int, n_parts: int) -> TimingGraph:
        rows = np.zeros((end + 1, 3), np.int32)
        rows[:, :2] = list(self._nodes)[: end + 1]
        vectors = vectors_of([row for cost in self._costs for row in cost], n_parts)
        return graph_of(rows, Classes(np.cumsum([0, *map(len, self._costs)]), vectors), np.zeros(0, np.int32))


def cost_of(part: int, times: float = 1.0) -> Cost:
    return (((part, times),),)


def vectors_of(sums: Sequence[Sequence[Multiple]], n_parts: int) -> Floats:
    vectors = np.zeros((len(sums), n_parts))
    for row, multiples in enumerate(sums):
        for part, times in multiples:
            vectors[row, part] += times
    return vectors
