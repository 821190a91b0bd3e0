"""Where a mixture of experts sends its tokens, and so how many of them reach any set of ranks.

The experts are spread evenly over a group's ranks, and the router favours none. A token takes `max_nodes` of
the group's nodes at random, which make its *pool*, and then `top_k` different experts of the pool. Of a pool
of E experts, it misses a given m with the hypergeometric probability

    C(E - m, top_k) / C(E, top_k)

Every share here is an expectation, and so a multiple of the tokens that one rank starts with.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from schedules.arrays import Floats
from schedules.errors import InputError
from schedules.limits import MAX_TOP_K
from schedules.network import Network


@dataclass(frozen=True)
class Routing:
    """A token goes to `top_k` of the `experts`, on at most `max_nodes` nodes. The defaults have no limit."""

    top_k: int = 8
    experts: int = 256
    max_nodes: int | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.top_k <= min(self.experts, MAX_TOP_K):
            raise InputError(
                f"top_k is {self.top_k:,}, with {self.experts:,} experts. It must be at least 1, "
                f"and no more than the experts or {MAX_TOP_K}."
            )
        if self.max_nodes is not None and self.max_nodes < 1:
            raise InputError(f"max_nodes is {self.max_nodes}, but a token reaches at least one node.")

    def on(self, network: Network) -> Routing:
        """A machine of one level, such as a rack or a torus, is one node, and so has no use for a limit."""
        return self if len(network.names) > 1 else replace(self, max_nodes=None)


class _Node(NamedTuple):
    """Some ranks, and how many of them are in the set that is asked about."""

    ranks: int
    wanted: int


class Reach:
    """The shares of a rank's tokens that go to the other ranks of a group, whose nodes have these sizes."""

    def __init__(self, routing: Routing, nodes: tuple[int, ...]) -> None:
        self.routing, self._nodes, self._n = routing, nodes, sum(nodes)
        self._node_of: list[int] = np.arange(len(nodes)).repeat(nodes).tolist()
        self._nodes_of_size = Counter(nodes)
        self._share = cache(self._share_reaching)

    @cached_property
    def pool_nodes(self) -> int:
        """The nodes of a token's pool: `max_nodes`, or more if so few could not hold `top_k` experts."""
        top_k, limit = self.routing.top_k, self.routing.max_nodes
        if limit is None or limit >= min(top_k, len(self._nodes)):  # No token could pass it.
            return len(self._nodes)
        experts_times_n = np.cumsum(sorted(self._nodes)) * self.routing.experts
        return max(limit, 1 + int(np.searchsorted(experts_times_n, top_k * self._n)))

    def any_of(self, ranks: Iterable[int]) -> float:
        """The share of tokens that have an expert on at least one of these ranks."""
        return self._share(self._touched(ranks), False)

    def any_but(self, ranks: Iterable[int]) -> float:
        """The share of tokens that have an expert on a rank other than these."""
        return self._share(self._touched(ranks), True)

    @cached_property
    def of_rank(self) -> Floats:
        """For each rank, the share of tokens that have an expert on it."""
        return self._by_rank(lambda size: self._share((_Node(size, 1),), False))

    @cached_property
    def of_node(self) -> Floats:
        """For each rank, the share of tokens that have an expert on its node."""
        return self._by_rank(lambda size: self._share((_Node(size, size),), False))

    @cached_property
    def copies(self) -> Floats:
        """For each rank, how many of a token's experts it has. They add up to `top_k`."""

        def of_size(size: int) -> float:
            pools = self._pools(self._with_the_rest([_Node(size, 1)]))
            return sum(p * self.routing.top_k * pool.wanted / pool.ranks for pool, p in pools.items())

        return self._by_rank(of_size)

    def _by_rank(self, of_size: Callable[[int], float]) -> Floats:
        by_size = {size: of_size(size) for size in self._nodes_of_size}
        return np.repeat([by_size[size] for size in self._nodes], self._nodes)

    def _touched(self, ranks: Iterable[int]) -> tuple[_Node, ...]:
        counts = Counter(self._node_of[rank] for rank in ranks)
        return tuple(sorted(_Node(self._nodes[node], count) for node, count in counts.items()))

    def _with_the_rest(self, touched: Iterable[_Node]) -> Counter[_Node]:
        nodes = Counter({_Node(size, 0): count for size, count in self._nodes_of_size.items()})
        for node in touched:
            nodes[node] += 1
            nodes[_Node(node.ranks, 0)] -= 1
        return +nodes

    def _share_reaching(self, touched: tuple[_Node, ...], is_complement: bool) -> float:
        share = 0.0
        for pool, probability in self._pools(self._with_the_rest(touched)).items():
            wanted = pool.ranks - pool.wanted if is_complement else pool.wanted
            experts = round(self.routing.experts * pool.ranks / self._n)
            share += probability * _hit(experts * wanted / pool.ranks, experts, self.routing.top_k)
        return share

    def _pools(self, nodes: Mapping[_Node, int]) -> dict[_Node, float]:
        """The probability of each sum of `pool_nodes` nodes, drawn from so many of each kind."""
        ways = {(self.pool_nodes, 0, 0): 1}  # By the nodes still to draw, and the sums so far.
        n_later = len(self._nodes)
        for node, count in nodes.items():
            n_later -= count
            before, ways = ways, defaultdict(int)
            for (left, ranks, wanted), n_ways in before.items():
                for drawn in range(max(left - n_later, 0), min(left, count) + 1):
                    after = left - drawn, ranks + drawn * node.ranks, wanted + drawn * node.wanted
                    ways[after] += n_ways * math.comb(count, drawn)
        total = sum(ways.values())
        return {_Node(ranks, wanted): n_ways / total for (_, ranks, wanted), n_ways in ways.items()}


@lru_cache(maxsize=256)
def reach_of(routing: Routing, nodes: tuple[int, ...]) -> Reach:
    return Reach(routing, nodes)


def _hit(wanted: float, experts: int, top_k: int) -> float:
    """The probability that a token takes one of `wanted` experts.

    Where the ranks do not divide the experts, a set of them holds the whole number below or the one above.
    """
    below, excess = int(wanted), wanted % 1
    misses = [math.comb(max(experts - m, 0), top_k) / math.comb(experts, top_k) for m in (below, below + 1)]
    return 1 - (1 - excess) * misses[0] - excess * misses[1]
