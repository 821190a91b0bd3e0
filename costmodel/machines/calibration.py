"""What a fitted machine says about the measurements behind it."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from costmodel.inputs.fields import Fields, read_choice, read_list, read_whole
from costmodel.inputs.units import NUMBER, SIZE, Dimension, read_quantity
from schedules.collectives import COLLECTIVES
from schedules.errors import InputError

_UNBOUNDED = (0.0, np.inf)
_MAX_NODE_GAP = 4  # A node count between two measured ones is covered if those are within this factor.


class Measured(NamedTuple):
    """The range of sizes, ranks and nodes that was measured, and the collectives.

    `node_counts` lists the node counts of each collective. One that is not listed has the whole range.
    """

    size: tuple[float, float]
    ranks: tuple[float, float]
    nodes: tuple[float, float]
    collectives: tuple[str, ...]
    node_counts: tuple[tuple[str, tuple[int, ...]], ...] = ()

    def excludes(self, collective: str | None, ranks: int, nodes: int | None, size: Any) -> Any:
        """Which points lie outside. `nodes` is None on a machine that cannot tell its nodes apart."""
        inside = collective in self.collectives and self.ranks[0] <= ranks <= self.ranks[1]
        if not inside or (nodes is not None and not self._covers(str(collective), nodes)):
            return np.True_
        return (size < self.size[0]) | (size > self.size[1])

    def _covers(self, collective: str, nodes: int) -> bool:
        """A gap that starts at one node is never covered: that measurement did not use the network."""
        counts = dict(self.node_counts).get(collective)
        if counts is None:
            return self.nodes[0] <= nodes <= self.nodes[1]
        gaps = pairwise(sorted(counts))
        return nodes in counts or any(
            1 < below < nodes < above <= _MAX_NODE_GAP * below for below, above in gaps
        )


def read_measured(calibration: object) -> Measured | None:
    """The key `measured` of a machine's `calibration`. Its other keys are for people to read."""
    measured = Fields(calibration, "calibration").get("measured")
    if measured is None:
        return None
    fields = Fields(measured, "calibration.measured", Measured._fields)

    def ends(key: str, dimension: Dimension) -> tuple[float, float]:
        def read(value: Any) -> tuple[float, float]:
            values = [read_quantity(end, dimension, key) for end in read_list(value, key)]
            if len(values) != 2 or values[0] > values[1]:
                raise InputError(f"the measured {key} needs the least and then the greatest, such as [2, 8].")
            return values[0], values[1]

        return fields.optional(key, read, _UNBOUNDED)

    names = fields.optional("collectives", lambda value: read_list(value, "collectives"), COLLECTIVES)
    collectives = tuple(read_choice(name, "a measured collective", COLLECTIVES) for name in names)
    counts = fields.optional("node_counts", lambda v: Fields(v, "node_counts", COLLECTIVES).each(_counts), {})
    ranges = ends("size", SIZE), ends("ranks", NUMBER), ends("nodes", NUMBER)
    return Measured(*ranges, collectives, tuple(counts.items()))


def _counts(collective: str, value: object) -> tuple[int, ...]:
    return tuple(read_whole(count, "a count of nodes") for count in read_list(value, collective))
