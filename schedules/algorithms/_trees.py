"""Collectives on any tree: data goes up it, down it, or up and then down."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from schedules.algorithms._lanes import Stages
from schedules.arrays import Ints
from schedules.collectives import COLLECTIVES, Request
from schedules.steps.builder import Builder, Span

# What each collective does on the way up to the root, and on the way down.
PASSES = {
    "all_reduce": ("reduce", "broadcast"),
    "reduce_scatter": ("reduce", "scatter"),
    "all_gather": ("gather", "broadcast"),
    "broadcast": ("broadcast",),
    "reduce": ("reduce",),
    "gather": ("gather",),
    "scatter": ("scatter",),
    "barrier": ("reduce", "broadcast"),
}


class Tree(NamedTuple):
    """Edges from the top down. A parent sends in this order, and receives in the opposite one.

    To gather or scatter, a child's subtree must be the `sizes` ranks from the child on, going round.
    """

    parents: Ints
    children: Ints
    sizes: Ints | None = None

    def down(self, b: Builder, pieces: Span) -> None:
        b.relay(self.parents, self.children, pieces)

    def up(self, b: Builder, pieces: Span, reduce: bool) -> None:
        backward = Span(*(part[::-1] if np.ndim(part) else part for part in pieces))
        b.relay(self.children[::-1], self.parents[::-1], backward, reduce=reduce)


def root_of(b: Builder) -> int:
    """The root's rank. For "center" and "corner", which only `lrab` uses, it is rank 0."""
    return 0 if isinstance(b.root, str) else b.root


def chain(b: Builder, direction: int = 1) -> Tree:
    """All ranks in a row from the root, going round at the end."""
    order = (root_of(b) + direction * b.ranks) % b.n
    return Tree(order[:-1], order[1:], b.n - b.ranks[1:] if direction == 1 else None)


def binary_tree(ranks: Ints, half: int, above: int | None = None) -> tuple[Ints, Ints]:
    """The parents and children, from the top down, of tree 0 or 1 of a double binary tree, as NCCL makes it.

    A position's height in the tree is its lowest set bit. With `above`, the tree hangs from that rank.
    """
    n = len(ranks)
    if half:  # The first tree's leaves are the odd positions. A shift or a mirror makes them the even ones.
        ranks = np.roll(ranks, -1) if n % 2 else ranks[::-1]
    positions = np.arange(1, n)
    positions = positions[np.argsort(-(positions & -positions), kind="stable")]
    bit = positions & -positions
    up = (positions ^ bit) | (bit << 1)
    parents, children = ranks[np.where(up < n, up, positions ^ bit)], ranks[positions]
    if above is None or not n:
        return parents, children
    return np.append(above, parents), np.append(ranks[0], children)


def write_tree(b: Builder, tree: Tree) -> None:
    """Cut the buffer, and write the whole collective on one tree."""
    blocks = b.n if COLLECTIVES[b.collective].has_blocks else 1
    b.cut(blocks * b.chunks)
    for chunk in range(b.chunks):
        write_chunk(b, tree, Span(chunk, blocks, b.chunks))


def write_chunk(b: Builder, tree: Tree, chunk: Span, lane: int = 0, suffix: str = "") -> None:
    """Take one chunk through the collective's passes, in the lanes from `lane` on."""
    stages = Stages(b, lane)
    for name in PASSES[b.collective]:
        stages.start(name + suffix)
        pieces = chunk
        if name in ("gather", "scatter"):
            pieces = Span(chunk.start + tree.children * chunk.stride, tree.sizes, chunk.stride)
        if name in ("reduce", "gather"):
            tree.up(b, pieces, reduce=name == "reduce")
        else:
            tree.down(b, pieces)


def tree_messages(request: Request) -> int:
    return len(PASSES[request.collective]) * (request.group.size - 1) * request.chunks
