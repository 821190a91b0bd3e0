"""Chains in each node sum a slice onto each rank, and the switches of every rail join the nodes."""

from schedules.algorithms._rails import on_every_rail

ALGORITHM = on_every_rail(
    "sharp",
    "Chains in each node, and the switches of every rail (SHARP, NCCL's CollNet)",
    switch_inside=False,
    switch_across=True,
)
