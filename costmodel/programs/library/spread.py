"""How a call's largest group is spread over nodes and rails, which is what NCCL's tuning depends on."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from costmodel.inputs.expressions import Expr, call, name, number
from costmodel.machines import Level, Machine
from costmodel.programs.collective import Call
from schedules.arrays import Ints
from schedules.collectives import ROUTED, Request
from schedules.network import Group


@dataclass(frozen=True, eq=False)
class Spread:
    """The innermost level joins the GPUs of a node, and the others are the network."""

    machine: Machine
    collective: str
    group: Group
    members: Ints
    size: Expr
    dtype: str
    top_k: int = 1  # How many copies of the size a rank sends in all, in a dispatch or a combine.
    _hops: dict[tuple[int, str], float] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, work: Call, size: Expr) -> Spread:
        node = work.machine.levels[0].size

        def extent(request: Request) -> tuple[int, int]:
            return request.group.size, len(np.unique(work.groups[request][0] // node))

        request = max(work.requests, key=extent) if len(work.requests) > 1 else work.requests[0]
        members = work.groups[request][0]
        top_k = request.routing.top_k if request.collective in ROUTED else 1
        return cls(work.machine, request.collective, request.group, members, size, work.dtype, top_k)

    @property
    def n(self) -> int:
        return len(self.members)

    @cached_property
    def leaders(self) -> Ints:
        """The first machine rank of each node, in the group's order."""
        return self.members[np.unique(self.members // self.machine.levels[0].size, return_index=True)[1]]

    @property
    def nodes(self) -> int:
        return len(self.leaders)

    @property
    def per_node(self) -> int:
        return -(-self.n // self.nodes)

    @property
    def rails(self) -> int:
        return len(self.group.rails) if self.per_node > 1 else 1

    @property
    def to_a_peer(self) -> Expr:
        """The bytes of one send, where the call is sends and receives."""
        return self.size if self.collective == "send_recv" else self.size / (self.n / self.top_k)

    @cached_property
    def levels(self) -> list[int]:
        """The levels that the group spans."""
        network = self.machine.network
        return [k for k in range(len(network.names)) if np.ptp(network.position(self.members, k))]

    @property
    def inside(self) -> Expr:
        """The bandwidth of one GPU's links to the others of its node."""
        return _bandwidth(self.machine, 0) * (
            self.per_node - 1 if self.group.full and self.per_node > 1 else 1
        )

    @property
    def across(self) -> Expr:
        """The bandwidth of the NICs that one rank reaches."""
        level = next(k for k in self.levels if k)
        pooled = max(1.0, self.machine.levels[level].rails / self.machine.network.strides[level])
        return _bandwidth(self.machine, level) * pooled

    @property
    def slowest(self) -> Expr:
        """The lesser of a GPU's links in its node and all the NICs that the node uses."""
        if self.nodes == 1:
            return self.inside
        out = self.across * self.rails
        return call("min", self.inside, out) if self.per_node > 1 else out

    def links_a_hop(self, level: int, pattern: str) -> float:
        """The links of a level that a message crosses, on average along the longest path of a pattern."""
        if (level, pattern) not in self._hops:
            self._hops[level, pattern] = self._count_links(level, pattern)
        return self._hops[level, pattern]

    def _count_links(self, level: int, pattern: str) -> float:
        network, ranks = self.machine.network, self.leaders if level else self.members
        if pattern == "ring":
            src, dst = ranks, np.roll(ranks, -1)
        else:  # A tree's hops double in length, and the others must reach the far end.
            reach = 2 ** np.arange(int(np.log2(len(ranks)))) if pattern == "tree" else np.arange(len(ranks))
            dst = ranks[reach]
            src = np.full_like(dst, ranks[0])
        routes = network.routes(src, dst)
        counts = np.bincount(routes.owners, network.classify(routes.values).level == level)
        if not counts.any():
            return 1.0
        return float(counts[counts > 0].mean() if pattern in ("ring", "tree") else counts.max())


def _bandwidth(machine: Machine, k: int) -> Expr:
    """The level's bandwidth or, for a graph that gives them only per link, the lowest."""
    level: Level = machine.levels[k]
    if f"{level.name}.bandwidth" in machine.definitions:
        return name(f"{level.name}.bandwidth")
    return number(min(link.bandwidth for link in level.links if link.bandwidth))
