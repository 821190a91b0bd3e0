"""An all-reduce on every rail at once: a slice onto each rank of a node, along its rail, and back.

Chunk after chunk passes through three stages, each in lanes of its own. Inside nodes the work is done by
chains or by the switch, and along rails by two binary trees or by the switch.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from schedules.algorithm import Algorithm
from schedules.algorithms._paths import paths_through
from schedules.algorithms._trees import Tree, binary_tree
from schedules.arrays import Ints
from schedules.collectives import Request
from schedules.network import Group
from schedules.steps.builder import Builder, Span

_HEAD, _UP, _DOWN, _RESULT, _INSIDE = 0, 1, 3, 5, 6  # Lanes. There are two up and two down, one a tree.


def on_every_rail(name: str, summary: str, switch_inside: bool, switch_across: bool) -> Algorithm:
    """`switch_inside` and `switch_across` say where the switches do the sums."""
    where: dict[str, Any] = {"switch_inside": switch_inside, "switch_across": switch_across}
    write, messages = partial(_write, **where), partial(_messages, **where)
    teams = partial(_teams, **where) if switch_inside or switch_across else None
    return Algorithm(name, summary, write, ("all_reduce",), messages, True, teams=teams, repeats=_repeats)


def _teams(request: Request, switch_inside: bool, switch_across: bool) -> list[Ints]:
    nodes = _Nodes(request.group)
    inside = [row for alike in nodes.by_size() for row in alike] if switch_inside else []
    return inside + (list(nodes.heads.T) if switch_across and len(nodes.heads) > 1 else [])


def _messages(request: Request, switch_inside: bool, switch_across: bool) -> int:
    sizes = np.array(request.group.nodes)
    slices, n_nodes = int(sizes.min()), len(sizes)
    inside = 2 * sizes[sizes > 1].sum() if switch_inside else 2 * slices * (sizes - 1).sum()
    across = n_nodes * (n_nodes > 1) if switch_across else 4 * (n_nodes - 1)
    return int(inside + slices * across) * request.chunks


def _repeats(request: Request) -> bool:
    return len(request.group.nodes) == 1 or min(request.group.nodes) == 1


class _Nodes:
    """A slice for each rank of the smallest node. `heads` has a row for each node, of the slices' ranks."""

    def __init__(self, group: Group) -> None:
        self.sizes = np.array(group.nodes)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.slices = int(self.sizes.min())
        self.heads = self.starts[:, None] + np.arange(self.slices)

    def by_size(self) -> Iterator[Ints]:
        """For each size above one: a row of ranks for each such node."""
        for size in np.unique(self.sizes[self.sizes > 1]):
            yield self.starts[self.sizes == size, None] + np.arange(size)


def _write(b: Builder, switch_inside: bool, switch_across: bool) -> None:
    """A slice of a chunk is two pieces, one for each tree."""
    nodes = _Nodes(b.request.group)
    b.cut(b.chunks * nodes.slices * 2)
    inside = _in_switch if switch_inside else _along_chains
    across = _across_switch if switch_across else _across_trees
    for first in range(0, b.pieces, 2 * nodes.slices):
        b.phase("reduce in nodes", _HEAD)
        inside(b, nodes, first, reduce=True)
        lanes = across(b, nodes, first) if len(nodes.heads) > 1 else [_HEAD]
        b.phase("broadcast in nodes", _RESULT, after=lanes)
        inside(b, nodes, first, reduce=False)


def _along_chains(b: Builder, nodes: _Nodes, first: int, reduce: bool) -> None:
    """Each slice has a chain from its head. A rank has a lane for each place that it has in a chain."""
    for alike in nodes.by_size():
        size = alike.shape[1]
        chains = alike[:, paths_through(size, b.request.group.full)[: nodes.slices]].reshape(-1, size)
        pieces = Span(first + 2 * np.tile(np.arange(nodes.slices), len(alike)), 2)
        lanes = [_HEAD if reduce else _RESULT, *range(_INSIDE + reduce, _INSIDE + 2 * size - 2, 2)]
        places = list(range(size))[:: -1 if reduce else 1]
        for here, there in pairwise(places):
            b.send(chains[:, here], chains[:, there], pieces, lane=lanes[here], channel=lanes[there])
            b.receive(chains[:, there], chains[:, here], pieces, reduce=reduce, lane=lanes[there])


def _in_switch(b: Builder, nodes: _Nodes, first: int, reduce: bool) -> None:
    """The sum takes a chunk up each link and a slice down, and the multicast a slice up and a chunk down.

    A stream holds both ways alike, so each of the two is charged half of what they carry together.
    """
    for alike in nodes.by_size():
        place = np.tile(np.arange(alike.shape[1]), len(alike))
        chunk = Span(first, 2 * nodes.slices)
        own = Span(first + 2 * place, np.where(place < nodes.slices, 2, 0))
        b.stream(*((chunk, own) if reduce else (own, chunk)), among=alike, count=nodes.slices + 1)


def _across_trees(b: Builder, nodes: _Nodes, first: int) -> list[int]:
    for half in (0, 1):
        parents, children = binary_tree(np.arange(len(nodes.heads)), half)
        tree = Tree(nodes.heads[parents].ravel(), nodes.heads[children].ravel())
        pieces = Span(first + half + 2 * np.tile(np.arange(nodes.slices), len(parents)))
        b.phase(f"reduce in tree {half + 1}", _UP + half, after=_HEAD)
        tree.up(b, pieces, reduce=True)
        b.phase(f"broadcast in tree {half + 1}", _DOWN + half, after=_UP + half)
        tree.down(b, pieces)
    return [_DOWN, _DOWN + 1]


def _across_switch(b: Builder, nodes: _Nodes, first: int) -> list[int]:
    b.phase("stream along rails", _UP, after=_HEAD)
    own = Span(first + 2 * np.arange(nodes.slices).repeat(len(nodes.heads)), 2)
    b.stream(own, own, among=nodes.heads.T, count=2)
    return [_UP]
