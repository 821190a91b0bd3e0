"""A binomial tree: counted from the root, a rank's parent is the rank with its lowest set bit cleared."""

from __future__ import annotations

import numpy as np

from schedules.algorithm import Algorithm
from schedules.algorithms._trees import PASSES, Tree, root_of, tree_messages, write_tree
from schedules.steps.builder import Builder


def write(b: Builder) -> None:
    children = b.ranks[1:]
    children = children[np.argsort(-(children & -children), kind="stable")]  # The largest subtrees first.
    lowest_bit = children & -children
    ranks = (root_of(b) + b.ranks) % b.n
    write_tree(b, Tree(ranks[children - lowest_bit], ranks[children], np.minimum(lowest_bit, b.n - children)))


ALGORITHM = Algorithm(
    "binomial_tree",
    "Up or down a binomial tree, log2(ranks) deep",
    write,
    tuple(PASSES),
    tree_messages,
    pipelined=True,
)
