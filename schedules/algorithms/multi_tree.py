"""NCCL's Tree on all its channels: chains in each node, and a double binary tree on every rail."""

from schedules.algorithms._rails import on_every_rail

ALGORITHM = on_every_rail(
    "multi_tree",
    "Chains in each node and a double binary tree on every rail (NCCL's Tree)",
    switch_inside=False,
    switch_across=False,
)
