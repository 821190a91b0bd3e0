"""The tightest cut of a network, found by maximum flows without listing the sets.

Each node starts with a share of some data, and every sink needs all of it. For any set S that holds a sink,

    time >= (data that starts outside S) / (capacity of the arcs that enter S).

By the max-flow min-cut theorem, a sink can get all the data in a given time unless its minimum cut is a set
that breaks this inequality. So the search raises the time to that set's ratio and tries again.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from schedules.arrays import Flags, Floats, Ints

_ALL_DATA = 2**29  # scipy's solver takes 32-bit capacities. This one stands for all the data.


def tighter_cuts(
    tail: Ints, head: Ints, capacity: Floats, supply: Floats, sinks: Iterable[int], time: float = 0.0
) -> tuple[float, list[Flags]]:
    """The least time, from `time` up, in which every sink can get the `supply` of all nodes.

    Arc `i` leads from `tail[i]` to `head[i]`. Also returns each set that raised the time, as a mask of nodes,
    the tightest last. The time is infinite if some data cannot reach a sink.
    """
    network = _FlowNetwork(tail, head, capacity, supply)
    cuts: list[Flags] = []
    for sink in sinks:
        while not network.has_all[sink]:
            inside = network.minimum_cut(int(sink), time)
            if inside is not None:
                entering = capacity[inside[head] & ~inside[tail]].sum()
                if not entering:
                    return math.inf, [*cuts, inside]
                needed = supply[~inside].sum() / entering
                if needed > time:
                    time = float(needed)
                    cuts.append(inside)
                    continue
            network.mark_served(sink, time)
    return time, cuts


class _FlowNetwork:
    """The arcs, and two more nodes: node n feeds each node its supply, and the source n + 1 feeds node n.

    The source's single arc carries `_ALL_DATA`, which keeps every flow within 32 bits.
    """

    def __init__(self, tail: Ints, head: Ints, capacity: Floats, supply: Floats) -> None:
        from scipy.sparse import csr_matrix

        self.tail, self.head, self.capacity, self.supply = tail, head, capacity, supply
        self.total = supply.sum()
        self.n = n = len(supply)
        self.has_all = np.zeros(n, bool)  # Nodes known to get all the data in time. They act as sources.
        tails = np.concatenate((tail, np.full(n, n), [n + 1]))
        heads = np.concatenate((head, np.arange(n), [n]))
        capacities = np.concatenate((capacity.clip(1e-200, 1e200), np.ones(n + 1)))
        arcs = csr_matrix((capacities, (tails, heads)), shape=(n + 2, n + 2))
        arcs.sum_duplicates()
        self._rates = arcs.data[: arcs.indptr[n]]  # Of the real arcs, which come first.
        self._graph = (arcs > 0).astype(np.int32)
        self._graph.data[-1] = _ALL_DATA

    def minimum_cut(self, sink: int, time: float) -> Flags | None:
        """The nodes on the sink's side of a minimum cut, or None if the sink gets all the data in `time`."""
        from scipy.sparse import csgraph

        graph, n_real = self._graph, len(self._rates)
        graph.data[:n_real] = np.ceil((self._rates * time / self.total).clip(max=1) * _ALL_DATA)
        graph.data[n_real:-1] = np.ceil(np.where(self.has_all, 1, self.supply / self.total) * _ALL_DATA)
        flow = csgraph.maximum_flow(graph, self.n + 1, sink)
        if flow.flow_value >= _ALL_DATA:
            return None
        reversed_residual = (graph - flow.flow > 0).T.tocsr()
        inside = np.zeros(self.n + 2, bool)
        inside[csgraph.breadth_first_order(reversed_residual, sink, return_predecessors=False)] = True
        return inside[: self.n]

    def mark_served(self, sink: int, time: float) -> None:
        """Note that the sink gets all the data. So does any node that served ones can fill in one hop."""
        served = np.arange(self.n) == sink
        while served.any():
            self.has_all |= served
            rates = np.where(self.has_all[self.tail], self.capacity, 0).clip(max=1e200)
            inflow = np.bincount(self.head, rates, self.n)
            served = ~self.has_all & (self.supply + inflow * time >= self.total * (1 - 1e-12))
