"""All ranks in a row: the root, the rank after it, and so on round."""

from __future__ import annotations

from schedules.algorithm import Algorithm
from schedules.algorithms._blocks import linear_rounds
from schedules.algorithms._trees import PASSES, chain, tree_messages, write_tree
from schedules.steps.builder import Builder


def write(b: Builder) -> None:
    write_tree(b, chain(b))


ALGORITHM = Algorithm(
    "chain",
    "From neighbour to neighbour, toward the root or away from it",
    write,
    tuple(PASSES),
    tree_messages,
    pipelined=True,
    rounds=linear_rounds,
)
