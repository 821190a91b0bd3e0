"""The tightest cut of a network, found by maximum flows without listing the sets."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from schedules.arrays import Floats, Ints

Flags = NDArray[np.bool_]

_WHOLE = 2**29  # The solver takes 32-bit capacities. This one stands for all the data.


def tighter_cuts(
    tail: Ints, head: Ints, capacity: Floats, supply: Floats, sinks: Iterable[int], time: float = 0.0
) -> tuple[float, list[Flags]]:
    """The least time in which every sink can get all the data, of which each node starts with its `supply`.

    That is the most, over sets of nodes that hold a sink, of the supply outside over the capacity of the arcs
    that enter. Also gives the sets that raised it above `time`, the tightest last.

    In that time a sink's maximum flow brings it all the data, or else its minimum cut is a tighter set.
    """
    from scipy.sparse import csgraph, csr_matrix

    n, found = len(supply), []
    holders = np.flatnonzero(supply)
    ends = np.concatenate((tail, np.full(len(holders), n))), np.concatenate((head, holders))
    arcs = csr_matrix((np.concatenate((capacity, supply[holders])), ends), shape=(n + 1, n + 1))
    arcs.sum_duplicates()
    graph, links = (arcs > 0).astype(np.int32), arcs.indptr[n]

    def allow(seconds: float) -> None:
        shares = np.concatenate((arcs.data[:links] * seconds, arcs.data[links:])) / supply.sum()
        graph.data[:] = np.ceil(shares.clip(max=1) * _WHOLE)

    allow(time)
    for sink in sinks:
        while (flow := csgraph.maximum_flow(graph, n, int(sink))).flow_value < _WHOLE:
            inside = np.zeros(n + 1, bool)
            spare = (graph - flow.flow > 0).T.tocsr()
            inside[csgraph.breadth_first_order(spare, sink, return_predecessors=False)] = True
            inside = inside[:n]
            entering = capacity[inside[head] & ~inside[tail]].sum()
            if not entering:
                return math.inf, [*found, inside]
            if (needed := supply[~inside].sum() / entering) <= time:
                break
            time = float(needed)
            found.append(inside)
            allow(time)
    return time, found
