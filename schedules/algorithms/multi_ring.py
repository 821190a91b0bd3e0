"""Several rings through all ranks, with an equal part of the buffer each, as NCCL's channels are.

There is a ring for each rail, which enters every node at that rail's rank. Where each pair of a node's
ranks has its own link, there are enough rings to load those links equally.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from schedules.algorithm import Algorithm
from schedules.algorithms._blocks import HALVES, round_of_ranks
from schedules.algorithms._paths import cycles_through, paths_through
from schedules.algorithms._trees import Tree, root_of, tree_messages, write_chunk
from schedules.arrays import Ints
from schedules.collectives import Request
from schedules.network import Group
from schedules.steps.builder import Builder, Span


def write(b: Builder) -> None:
    orders = ring_orders(b.request.group)
    if b.collective in HALVES:
        b.cut(b.n * len(orders) * b.chunks)
        _Rings(b, orders).run(HALVES[b.collective])
        return
    b.cut(len(orders) * b.chunks)
    for ring, order in enumerate(orders):  # A broadcast starts at the root, and a reduce ends there.
        order = order if b.collective == "broadcast" else order[::-1]
        order = np.roll(order, -int(np.argmax(order == root_of(b))))
        for chunk in range(b.chunks):
            write_chunk(b, Tree(order[:-1], order[1:]), Span(ring * b.chunks + chunk), ring)


def count_rings(group: Group) -> int:
    size, n_nodes = _equal_nodes(group)
    if not group.full or size < 3:
        return len(group.rails)
    return size - 1 if size % 2 else 2 * (size - 1) if n_nodes == 1 else size


def ring_orders(group: Group) -> Ints:
    """A row for each ring, with the ranks in its order."""
    size, n_nodes = _equal_nodes(group)
    if not group.full or size < 3:
        sizes = np.array(group.nodes)
        first, length = (np.cumsum(sizes) - sizes).repeat(sizes), sizes.repeat(sizes)
        return first + (np.arange(group.size) - first + np.array(group.rails)[:, None]) % length
    # After a cycle, the step to the next node crosses the link that would close it.
    places = [cycles_through(size)] * n_nodes if size % 2 or n_nodes == 1 else _there_and_back(size, n_nodes)
    return np.concatenate([node * size + own for node, own in enumerate(places)], axis=1)


def _equal_nodes(group: Group) -> tuple[int, int]:
    """The ranks in a node, or 0 where nodes differ, and the nodes. Lone ranks make one node together."""
    sizes = set(group.nodes)
    if sizes == {1}:
        return group.size, 1
    return sizes.pop() if len(sizes) == 1 else 0, len(group.nodes)


def _there_and_back(size: int, n_nodes: int) -> list[Ints]:
    """Each ring enters a node on the rail by which it left the last, so it needs no link to change rails.

    Two nodes bring it back to its first rail. So do three in which the opposite of place k is k ^ 1, k ^ 2
    and k ^ 3. An odd count of nodes whose size is no multiple of 4 leaves one change of rail.
    """
    places, paths = np.arange(size), paths_through(size, True)
    tables = [paths] * n_nodes
    if n_nodes % 2 and size % 4 == 0:
        for node in range(n_nodes):
            flip = max(1, node + 4 - n_nodes)
            low = places[places < places ^ flip]
            labels = np.concatenate((low, low ^ flip))
            tables[node] = labels[paths][np.argsort(labels)]
    found: list[Ints] = []
    for table in tables:
        found.append(table[found[-1][:, -1]] if found else table)
    return found


class _Rings:
    """Each rank has a lane for each ring. The arrays have a row for each lane and a column for each rank.

    With a ring for each rank of a node, lane j serves the ring in which the rank comes j-th in its node.
    All ranks then have the same steps, and one can be compiled for all.
    """

    def __init__(self, b: Builder, orders: Ints) -> None:
        self.b, self.orders = b, orders
        size, n_nodes = _equal_nodes(b.request.group)
        self.staggered = n_nodes > 1 and size == len(orders)
        ring, place = np.indices(orders.shape)
        lane = place % size if self.staggered else ring
        self.ring, self.place = np.empty_like(orders), np.empty_like(orders)
        self.ring[lane, orders], self.place[lane, orders] = ring, place
        self.previous, self.next = self._behind(1), self._behind(-1)

    def run(self, halves: Sequence[str]) -> None:
        """As one ring does it: each share goes once round in each half, a chunk at a time."""
        b, chunks = self.b, range(self.b.chunks)
        for chunk in chunks:
            self._start(halves[0], chunk)
        for half, following in zip(halves, [*halves[1:], None], strict=True):
            reduce = half == "reduce-scatter"
            self._pass_on(reduce)
            for chunk in chunks:
                b.phase(half)
                for lane, share in enumerate(self._shares(0 if reduce else -1, chunk)):
                    b.receive(b.ranks, self.previous[lane], share, reduce=reduce, lane=lane)
                if following:
                    self._start(following, chunk)

    def _start(self, half: str, chunk: int) -> None:
        self.b.phase(half)
        for lane, share in enumerate(self._shares(1 if half == "reduce-scatter" else 0, chunk)):
            onto = (lane + self.staggered) % len(self.orders)
            self.b.send(self.b.ranks, self.next[lane], share, lane=lane, channel=onto)

    def _pass_on(self, reduce: bool) -> None:
        def arriving(k: int) -> list[Span]:
            step, chunk = divmod(k, self.b.chunks)
            return self._shares(step + (2 if reduce else 1), chunk)

        times = (self.b.n - 2) * self.b.chunks
        self.b.forward(self.previous, self.next, times, arriving, reduce=reduce, staggered=self.staggered)

    def _behind(self, places: int) -> Ints:
        return self.orders[self.ring, (self.place - places) % self.b.n]

    def _shares(self, behind: int, chunk: int) -> list[Span]:
        """For each lane: a chunk of its ring's part of the block of the rank so many places behind."""
        pieces = (self._behind(behind) * len(self.orders) + self.ring) * self.b.chunks + chunk
        return [Span(row) for row in pieces]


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
    rounds=round_of_ranks,
    repeats=_is_one_ring,
)
