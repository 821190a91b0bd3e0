"""Each node's switch reduces a slice onto each rank. A double binary tree on every rail joins the nodes."""

from schedules.algorithms._rails import on_every_rail

ALGORITHM = on_every_rail(
    "nvls_tree",
    "Each node's switch, and a double binary tree on every rail (NCCL's NVLSTree)",
    switch_inside=True,
    switch_across=False,
)
