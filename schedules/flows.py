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

    In that time a sink's maximum flow brings it all the data, or else its minimum cut is a tighter set. One
    that gets it all is then a source for the rest, and so is any node that those can fill in one hop.
    """
    from scipy.sparse import csgraph, csr_matrix

    # Node n holds the data, and gets it from node n + 1, which keeps every flow within 32 bits.
    n, total, found = len(supply), supply.sum(), list[Flags]()
    ends = np.concatenate((tail, np.full(n, n), [n + 1])), np.concatenate((head, np.arange(n), [n]))
    arcs = csr_matrix(
        (np.concatenate((capacity.clip(1e-200, 1e200), np.ones(n + 1))), ends), shape=(n + 2, n + 2)
    )
    arcs.sum_duplicates()
    graph, links, is_full = (arcs > 0).astype(np.int32), arcs.indptr[n], np.zeros(n, bool)
    graph.data[-1] = _WHOLE
    for sink in sinks:
        while not is_full[sink]:
            graph.data[:links] = np.ceil((arcs.data[:links] * time / total).clip(max=1) * _WHOLE)
            graph.data[links:-1] = np.ceil(np.where(is_full, 1, supply / total) * _WHOLE)
            if (flow := csgraph.maximum_flow(graph, n + 1, int(sink))).flow_value < _WHOLE:
                inside = np.zeros(n + 2, bool)
                spare = (graph - flow.flow > 0).T.tocsr()
                inside[csgraph.breadth_first_order(spare, sink, return_predecessors=False)] = True
                inside = inside[:n]
                entering = capacity[inside[head] & ~inside[tail]].sum()
                if not entering:
                    return math.inf, [*found, inside]
                if (needed := supply[~inside].sum() / entering) > time:
                    time = float(needed)
                    found.append(inside)
                    continue
            filled = np.arange(n) == sink
            while filled.any():
                is_full |= filled
                inflow = np.bincount(head, np.where(is_full[tail], capacity, 0).clip(max=1e200), n)
                filled = ~is_full & (supply + inflow * time >= total * (1 - 1e-12))
    return time, found
