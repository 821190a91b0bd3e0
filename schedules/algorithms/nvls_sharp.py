"""In-network reduction twice: in each node's switch, and then in the switches of every rail."""

from schedules.algorithms._rails import on_every_rail

ALGORITHM = on_every_rail(
    "nvls_sharp",
    "Each node's switch, and the switches of every rail (NCCL's NVLS with SHARP)",
    switch_inside=True,
    switch_across=True,
)
