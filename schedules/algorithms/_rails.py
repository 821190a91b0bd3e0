"""An all-reduce on every rail at once, as NCCL's Tree, NVLS and CollNet do it.

Each chunk is cut into a slice for each rail, and passes through three stages, each in lanes of its own:

1. Each node reduces slice k onto its rank k, the slice's head: along chains, or in its switch.
2. The heads of one slice all-reduce it along their rail: by a double binary tree, or in the rail's switches.
3. Each head broadcasts its slice in its node, by the same means as in the first stage.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from schedules.algorithm import Algorithm
from schedules.algorithms._paths import paths_through
from schedules.algorithms._trees import Tree, binary_tree
from schedules.arrays import Ints
from schedules.collectives import Request
from schedules.network import Group
from schedules.steps.builder import Builder, Span

# Lanes. Each of the two trees has one up and one down. A chain's other ranks take those from `_CHAINS` on.
_HEAD, _UP, _DOWN, _RESULT, _CHAINS = 0, 1, 3, 5, 6


def on_every_rail(name: str, summary: str, switch_inside: bool, switch_across: bool) -> Algorithm:
    """`switch_inside` and `switch_across` choose in-network reduction inside nodes and across them."""
    all_reduce = _AllReduce(switch_inside, switch_across)
    return Algorithm(
        name,
        summary,
        all_reduce.write,
        ("all_reduce",),
        all_reduce.messages,
        pipelined=True,
        teams=all_reduce.teams if switch_inside or switch_across else None,
        is_redundant=_has_one_level,
    )


@dataclass(frozen=True)
class _AllReduce:
    switch_inside: bool
    switch_across: bool

    def write(self, b: Builder) -> None:
        """A slice of a chunk is two pieces, one for each tree."""
        nodes = _Nodes(b.request.group)
        b.cut(b.chunks * nodes.slices * 2)
        inside = _in_switch if self.switch_inside else _along_chains
        across = _across_switch if self.switch_across else _across_trees
        for first_piece in range(0, b.pieces, 2 * nodes.slices):
            b.phase("reduce in nodes", _HEAD)
            inside(b, nodes, first_piece, reduce=True)
            last_lanes = across(b, nodes, first_piece) if len(nodes.heads) > 1 else [_HEAD]
            b.phase("broadcast in nodes", _RESULT, after=last_lanes)
            inside(b, nodes, first_piece, reduce=False)

    def teams(self, request: Request) -> list[Ints]:
        nodes = _Nodes(request.group)
        teams: list[Ints] = []
        if self.switch_inside:
            teams.extend(node for same_size in nodes.by_size() for node in same_size)
        if self.switch_across and len(nodes.heads) > 1:
            teams.extend(nodes.heads.T)
        return teams

    def messages(self, request: Request) -> int:
        sizes = np.array(request.group.nodes)
        slices, n_nodes = int(sizes.min()), len(sizes)
        inside = 2 * sizes[sizes > 1].sum() if self.switch_inside else 2 * slices * (sizes - 1).sum()
        # Two trees, up and down, or else one stream from each head.
        across = n_nodes if self.switch_across and n_nodes > 1 else 4 * (n_nodes - 1)
        return int(inside + slices * across) * request.chunks


def _has_one_level(request: Request) -> bool:
    return len(request.group.nodes) == 1 or min(request.group.nodes) == 1


class _Nodes:
    """There is a slice for each rank of the smallest node. `heads[node, slice]` is a rank."""

    def __init__(self, group: Group) -> None:
        self.sizes = np.array(group.nodes)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.slices = int(self.sizes.min())
        self.heads = self.starts[:, None] + np.arange(self.slices)

    def by_size(self) -> Iterator[Ints]:
        """For each size above one: a row of ranks for each such node."""
        for size in np.unique(self.sizes[self.sizes > 1]):
            yield self.starts[self.sizes == size, None] + np.arange(size)


def _along_chains(b: Builder, nodes: _Nodes, first_piece: int, reduce: bool) -> None:
    """Each slice has a chain from its head. A rank has a lane for each position that it has in a chain."""
    for same_size in nodes.by_size():
        size = same_size.shape[1]
        chains = same_size[:, paths_through(size, b.request.group.full)[: nodes.slices]].reshape(-1, size)
        pieces = Span(first_piece + 2 * np.tile(np.arange(nodes.slices), len(same_size)), 2)
        end_lane = _CHAINS + 2 * (size - 1)
        if reduce:
            positions, lanes = range(size - 1, -1, -1), [_HEAD, *range(_CHAINS + 1, end_lane, 2)]
        else:
            positions, lanes = range(size), [_RESULT, *range(_CHAINS, end_lane, 2)]
        for here, there in pairwise(positions):
            b.send(chains[:, here], chains[:, there], pieces, lane=lanes[here], channel=lanes[there])
            b.receive(chains[:, there], chains[:, here], pieces, reduce=reduce, lane=lanes[there])


def _in_switch(b: Builder, nodes: _Nodes, first_piece: int, reduce: bool) -> None:
    """The reduction takes a chunk up each link and a slice down, and the multicast the reverse.

    A stream holds both directions equally, so each of the two is charged half of what they carry together.
    """
    for same_size in nodes.by_size():
        local_rank = np.tile(np.arange(same_size.shape[1]), len(same_size))
        chunk = Span(first_piece, 2 * nodes.slices)
        head_slice = Span(first_piece + 2 * local_rank, np.where(local_rank < nodes.slices, 2, 0))
        sent, received = (chunk, head_slice) if reduce else (head_slice, chunk)
        b.stream(sent, received, among=same_size, count=nodes.slices + 1)


def _across_trees(b: Builder, nodes: _Nodes, first_piece: int) -> list[int]:
    """Returns the lanes in which the heads get the result."""
    for half in (0, 1):
        parents, children = binary_tree(np.arange(len(nodes.heads)), half)
        tree = Tree(nodes.heads[parents].ravel(), nodes.heads[children].ravel())
        pieces = Span(first_piece + half + 2 * np.tile(np.arange(nodes.slices), len(parents)))
        b.phase(f"reduce in tree {half + 1}", _UP + half, after=_HEAD)
        tree.up(b, pieces, reduce=True)
        b.phase(f"broadcast in tree {half + 1}", _DOWN + half, after=_UP + half)
        tree.down(b, pieces)
    return [_DOWN, _DOWN + 1]


def _across_switch(b: Builder, nodes: _Nodes, first_piece: int) -> list[int]:
    """Returns the lane in which the heads get the result."""
    b.phase("stream along rails", _UP, after=_HEAD)
    head_slice = Span(first_piece + 2 * np.arange(nodes.slices).repeat(len(nodes.heads)), 2)
    b.stream(head_slice, head_slice, among=nodes.heads.T, count=2)
    return [_UP]
