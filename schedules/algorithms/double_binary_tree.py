"""NCCL's trees: a chain inside each node, and two binary trees across nodes with half the buffer each.

A node with two children in one tree is a leaf of the other, so that no node sends much more than the buffer
in either direction. For a broadcast or a reduce, both trees hang from the root's node.
"""

from __future__ import annotations

import numpy as np

from schedules.algorithm import Algorithm
from schedules.algorithms._trees import PASSES, Tree, binary_tree, tree_messages, write_chunk
from schedules.collectives import COLLECTIVES, Request
from schedules.steps.builder import Builder, Span


def write(b: Builder) -> None:
    b.cut(2 * b.chunks)
    lanes_per_tree = len(PASSES[b.collective]) if b.chunks > 1 else 1
    for half in (0, 1):
        tree = _tree(b, half)
        for chunk in range(half * b.chunks, (half + 1) * b.chunks):
            write_chunk(b, tree, Span(chunk), half * lanes_per_tree, f" in tree {half + 1}")


def _tree(b: Builder, half: int) -> Tree:
    sizes = np.array(b.request.group.nodes)
    starts = np.cumsum(sizes) - sizes
    order = b.ranks.copy()  # Each node's chain, from the rank that talks to other nodes.
    if COLLECTIVES[b.collective].rooted:
        root = int(b.root)
        node = int(np.searchsorted(starts, root, side="right")) - 1
        root_node = slice(starts[node], starts[node] + sizes[node])
        order[root_node] = np.roll(order[root_node], starts[node] - root)
        parents, children = binary_tree(np.roll(starts, -node)[1:], half, above=root)
    else:
        parents, children = binary_tree(starts, half)
    inside = np.setdiff1d(b.ranks, starts, assume_unique=True)
    return Tree(np.concatenate((parents, order[inside - 1])), np.concatenate((children, order[inside])))


def messages(request: Request) -> int:
    return 2 * tree_messages(request)


ALGORITHM = Algorithm(
    "double_binary_tree",
    "A chain in each node and two binary trees across nodes, half the buffer a tree",
    write,
    ("all_reduce", "broadcast", "reduce", "barrier"),
    messages,
    pipelined=True,
)
