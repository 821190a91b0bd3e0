"""A token crosses the network once for each node that it reaches, as in DeepEP's normal kernels.

In a dispatch, a rank sends each other node the tokens that have an expert there. They arrive at its *relay*,
the rank with the same local index, and so stay on their rail. The relay forwards a copy to each rank of its
node that needs one. A combine goes the other way, and the relay adds up its node's outputs for a token.

Both stages work at once, on different chunks. In one node only the second is left.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from schedules.algorithm import Algorithm
from schedules.arrays import Ints
from schedules.collectives import ROUTED, Request
from schedules.steps.builder import Builder, Span
from schedules.steps.table import check_batches, check_steps


def write(b: Builder) -> None:
    check_batches(3 * b.chunks * (len(b.request.group.nodes) + max(b.request.group.nodes)))
    b.cut(b.n * b.chunks)
    if b.collective == "dispatch":
        _dispatch(b, _Relays(b))
    else:
        _combine(b, _Relays(b))


def _dispatch(b: Builder, r: _Relays) -> None:
    """A relay sorts tokens into a row of scratch blocks for each rank of its node."""

    def for_node(relay: Ints, chunk: int) -> Span:
        return Span(r.first[relay] * b.chunks + chunk, r.size[relay], b.chunks)

    def into_rows(relay: Ints, chunk: int) -> Span:
        return Span(r.scratch(r.column(b.ranks, relay), chunk), r.size[relay], b.pieces)

    b.phase("send to nodes")
    for chunk in range(b.chunks):
        b.copy(b.ranks, for_node(b.ranks, chunk), into_rows(b.ranks, chunk))
        for relay in r.on_other_nodes:
            b.send(b.ranks, relay, for_node(relay, chunk), fraction=r.to_node[relay])
    for chunk in range(b.chunks):
        b.phase("send to nodes")
        for relay in r.on_other_nodes:
            b.receive(relay, b.ranks, into_rows(relay, chunk), fraction=r.to_node[relay])
        b.phase("forward in nodes")
        for relay, peer in r.pairs_in_nodes:
            b.send(relay, peer, r.served_by(relay, chunk, r.local[peer]), fraction=r.to_peer[relay])
    for chunk in range(b.chunks):
        for relay, peer in r.pairs_in_nodes:
            b.receive(peer, relay, r.served_by(relay, chunk, r.local[peer]), fraction=r.to_peer[relay])
    for ranks, pieces in r.in_column_order(b.output):
        b.copy(ranks, Span(r.scratch(r.local[ranks] * b.n), b.pieces), pieces)


def _combine(b: Builder, r: _Relays) -> None:
    """The sums build up in one row of scratch blocks."""

    def sums_at(relay: Ints, chunk: int) -> Span:
        return Span(r.scratch(r.column(b.ranks, relay), chunk))

    b.phase("sum in nodes")
    for ranks, pieces in r.in_column_order(0):
        b.copy(ranks, pieces, Span(b.scratch, b.pieces))
    for chunk in range(b.chunks):
        for relay, peer in r.pairs_in_nodes:
            b.send(peer, relay, r.served_by(relay, chunk), fraction=r.to_peer[relay])
    for chunk in range(b.chunks):
        b.phase("sum in nodes")
        for relay, peer in r.pairs_in_nodes:
            b.receive(relay, peer, r.served_by(relay, chunk), reduce=True, fraction=r.to_peer[relay])
        b.phase("return from nodes")
        for relay in r.on_other_nodes:
            b.send(relay, b.ranks, sums_at(relay, chunk), fraction=r.to_node[relay])
    for chunk in range(b.chunks):
        for relay in r.on_other_nodes:
            b.receive(b.ranks, relay, sums_at(b.ranks, chunk), reduce=True, fraction=r.to_node[relay])
        b.copy(b.ranks, sums_at(b.ranks, chunk), Span(b.ranks * b.chunks + chunk))


class _Relays:
    """Which rank relays for which. In a smaller node, the relay's index is the remainder by the node's size.

    A row of scratch blocks has a *column* for each rank of the group. Those that one relay serves are side by
    side. The arrays have a value for each rank, and `to_node` and `to_peer` weigh the messages of one chunk.
    """

    def __init__(self, b: Builder) -> None:
        self._b, sizes, reach = b, np.array(b.request.group.nodes), b.request.reach
        check_steps(b.n * (len(sizes) + sizes.max()))
        starts, node = np.cumsum(sizes) - sizes, np.arange(len(sizes)).repeat(sizes)
        self.first, self.size = starts[node], sizes[node]
        self.local = b.ranks - self.first

        # The order of the columns depends on the size of the relay's node alone.
        self._sizes, self._kind = np.unique(self.size, return_inverse=True)
        self._order = np.argsort(self.local % self._sizes[:, None], axis=1, kind="stable")
        self._columns = np.argsort(self._order, axis=1)
        served = np.array([np.bincount(self.local % size, minlength=sizes.max()) for size in self._sizes])
        self._n_served = served[self._kind, self.local]
        self._first_column = (served.cumsum(axis=1) - served)[self._kind, self.local]

        self.to_node = reach.of_node / b.chunks
        self.to_peer = self._n_served * reach.of_rank / b.chunks
        other_nodes = ((node + distance) % len(sizes) for distance in range(1, len(sizes)))
        self.on_other_nodes = [starts[other] + self.local % sizes[other] for other in other_nodes]
        self.pairs_in_nodes = [self._pairs_at(distance) for distance in range(1, sizes.max())]

    def scratch(self, block: Ints, chunk: int = 0) -> Ints:
        return self._b.scratch + block * self._b.chunks + chunk

    def column(self, rank: Ints, relay: Ints) -> Ints:
        return self._columns[self._kind[relay], rank]

    def served_by(self, relay: Ints, chunk: int, row: Ints | int = 0) -> Span:
        """A chunk of each column that a relay serves."""
        first = self.scratch(row * self._b.n + self._first_column[relay], chunk)
        return Span(first, self._n_served[relay], self._b.chunks)

    def in_column_order(self, buffer: int) -> Iterator[tuple[Ints, Ints]]:
        """For each size of node: its ranks, and for each of them all the pieces of a buffer, by column."""
        chunks = self._b.chunks
        for kind, order in enumerate(self._order):
            ranks = np.flatnonzero(self._kind == kind)
            pieces = (buffer + order[:, None] * chunks + np.arange(chunks)).ravel()
            yield ranks, np.broadcast_to(pieces, (len(ranks), len(pieces)))

    def _pairs_at(self, distance: int) -> tuple[Ints, Ints]:
        relay = np.flatnonzero(self.size > distance)
        return relay, self.first[relay] + (self.local[relay] + distance) % self.size[relay]


def messages(request: Request) -> int:
    nodes = request.group.nodes
    across, inside = request.group.size * (len(nodes) - 1), sum(size * (size - 1) for size in nodes)
    return (across + inside) * request.chunks


def _has_two_stages(request: Request) -> bool:
    return 1 < len(request.group.nodes) < request.group.size


ALGORITHM = Algorithm(
    "forwarding",
    "A token goes to each of its nodes once, and is forwarded there to its experts' ranks",
    write,
    ROUTED,
    messages,
    pipelined=True,
    gains_from_chunks=_has_two_stages,
)
