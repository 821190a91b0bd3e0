"""Several rings through all ranks, with an equal part of the buffer each, as NCCL's channels are.

There is a ring for each rail, which enters every node at that rail's rank. Where each pair of a node's
ranks has its own link, there are enough rings to load those links equally.
"""

from __future__ import annotations

import numpy as np

from schedules.algorithm import Algorithm
from schedules.algorithms._blocks import HALVES, linear_rounds
from schedules.algorithms._paths import cycles_through, paths_through
from schedules.algorithms._rings import Rings
from schedules.algorithms._trees import Tree, root_of, tree_messages, write_chunk
from schedules.arrays import Ints
from schedules.collectives import Request
from schedules.network import Group
from schedules.steps.builder import Builder, Span


def write(b: Builder) -> None:
    orders = ring_orders(b.request.group)
    if b.collective in HALVES:
        b.cut(b.n * len(orders) * b.chunks)
        _OrderedRings(b, orders).run(HALVES[b.collective], range(b.chunks))
        return
    b.cut(len(orders) * b.chunks)
    for ring, order in enumerate(orders):  # A broadcast starts at the root, and a reduce ends there.
        order = order if b.collective == "broadcast" else order[::-1]
        order = np.roll(order, -int(np.argmax(order == root_of(b))))
        for chunk in range(b.chunks):
            write_chunk(b, Tree(order[:-1], order[1:]), Span(ring * b.chunks + chunk), ring)


def count_rings(group: Group) -> int:
    """The rows of `ring_orders`, without making them."""
    size, n_nodes = _equal_nodes(group)
    if not group.full or size < 3:
        return len(group.rails)
    if size % 2:
        return size - 1
    return 2 * (size - 1) if n_nodes == 1 else size


def ring_orders(group: Group) -> Ints:
    """A row for each ring, with the ranks in its order."""
    size, n_nodes = _equal_nodes(group)
    if not group.full or size < 3:  # A ring for each rail, which goes round each node from that rail's rank.
        sizes = np.array(group.nodes)
        node_start, node_size = (np.cumsum(sizes) - sizes).repeat(sizes), sizes.repeat(sizes)
        local_rank = np.arange(group.size) - node_start
        return node_start + (local_rank + np.array(group.rails)[:, None]) % node_size
    if size % 2 or n_nodes == 1:  # The step to the next node crosses the link that would close the cycle.
        local_orders = [cycles_through(size)] * n_nodes
    else:
        local_orders = _rail_aligned_paths(size, n_nodes)
    return np.concatenate([node * size + order for node, order in enumerate(local_orders)], axis=1)


def _equal_nodes(group: Group) -> tuple[int, int]:
    """The ranks in a node, or 0 where nodes differ, and the nodes. Lone ranks make one node together."""
    sizes = set(group.nodes)
    if sizes == {1}:
        return group.size, 1
    size = sizes.pop() if len(sizes) == 1 else 0
    return size, len(group.nodes)


def _rail_aligned_paths(size: int, n_nodes: int) -> list[Ints]:
    """For each node, each ring's path through it. A ring enters a node on the rail by which it left the last.

    A path that starts at local rank k ends at its opposite, so two nodes bring a ring back to its first rail.
    So do three in which the opposite of k is k ^ 1, k ^ 2 and k ^ 3. An odd count of nodes whose size is no
    multiple of 4 leaves one change of rail.
    """
    local_ranks, paths = np.arange(size), paths_through(size, full=True)
    paths_by_start = [paths] * n_nodes
    if n_nodes % 2 and size % 4 == 0:
        for node in range(n_nodes):
            flip = max(1, node + 4 - n_nodes)  # 1, and in the last two nodes 2 and 3.
            low = local_ranks[local_ranks < local_ranks ^ flip]
            labels = np.concatenate((low, low ^ flip))
            paths_by_start[node] = labels[paths][np.argsort(labels)]
    paths_by_ring = [paths_by_start[0]]
    for table in paths_by_start[1:]:
        exits = paths_by_ring[-1][:, -1]
        paths_by_ring.append(table[exits])
    return paths_by_ring


class _OrderedRings(Rings):
    """A ring for each row of `orders`. `ring` and `position` have a row for each lane and a column a rank.

    With a ring for each rank of a node, lane j serves the ring in which the rank comes j-th in its node.
    All ranks then have the same steps, and one can be compiled for all.
    """

    def __init__(self, b: Builder, orders: Ints) -> None:
        self.orders = orders
        node_size, n_nodes = _equal_nodes(b.request.group)
        staggered = n_nodes > 1 and node_size == len(orders)
        ring, position = np.indices(orders.shape)
        lane = position % node_size if staggered else ring
        self.ring, self.position = np.empty_like(orders), np.empty_like(orders)
        self.ring[lane, orders], self.position[lane, orders] = ring, position
        super().__init__(b, b.n, list(self._ranks_behind(1)), list(self._ranks_behind(-1)), staggered)

    def shares(self, behind: int, chunk: int) -> list[Span]:
        """A rank's block has a part for each ring, which is its share there."""
        pieces = (self._ranks_behind(behind) * len(self.orders) + self.ring) * self.b.chunks + chunk
        return [Span(row) for row in pieces]

    def _ranks_behind(self, hops: int) -> Ints:
        return self.orders[self.ring, (self.position - hops) % self.orders.shape[1]]


def messages(request: Request) -> int:
    n, rings = request.group.size, count_rings(request.group)
    if request.collective not in HALVES:
        return rings * tree_messages(request)
    return rings * len(HALVES[request.collective]) * n * (n - 1) * request.chunks


def _is_one_ring(request: Request) -> bool:
    return count_rings(request.group) == 1


ALGORITHM = Algorithm(
    "multi_ring",
    "A ring for each rail, or enough to load every link of a full level (NCCL's Ring)",
    write,
    ("all_reduce", "reduce_scatter", "all_gather", "broadcast", "reduce"),
    messages,
    pipelined=True,
    rounds=linear_rounds,
    is_redundant=_is_one_ring,
)
