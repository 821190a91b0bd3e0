"""Switches do all the sums: each node's own, and then those of every rail."""

from schedules.algorithms._rails import on_every_rail

ALGORITHM = on_every_rail(
    "nvls_sharp",
    "Each node's switch, and the switches of every rail (NCCL's NVLS with SHARP)",
    switch_inside=True,
    switch_across=True,
)
