"""Bruck's algorithms: rounds at distances 1, 2, 4..., for any number of ranks, with no extra rounds."""

from __future__ import annotations

import numpy as np

from schedules.algorithm import Algorithm
from schedules.algorithms._blocks import HALVES, count_halves, stage_by_distance, unstage_by_distance
from schedules.collectives import Request
from schedules.steps.builder import Builder, Span


def write(b: Builder) -> None:
    b.cut(b.n)
    distances = [1 << level for level in range((b.n - 1).bit_length())]
    if b.collective == "all_to_all":
        _all_to_all(b, distances)
        return
    for half in HALVES[b.collective]:
        b.phase(half)
        if half == "all-gather":  # A rank holds the blocks from its own on, and doubles them each round.
            for distance in distances:
                b.transfer(b.ranks, (b.ranks - distance) % b.n, Span(b.ranks, min(distance, b.n - distance)))
        else:  # The same messages, backward.
            for distance in reversed(distances):
                ahead = (b.ranks + distance) % b.n
                b.transfer(b.ranks, ahead, Span(ahead, min(distance, b.n - distance)), reduce=True)


def _all_to_all(b: Builder, distances: list[int]) -> None:
    """A block makes one hop for each bit of the distance that it has to go."""
    b.phase("all-to-all")
    stage_by_distance(b)
    for distance in distances:
        blocks = b.scratch + np.flatnonzero(b.ranks & distance)
        b.transfer(b.ranks, (b.ranks + distance) % b.n, np.broadcast_to(blocks, (b.n, len(blocks))))
    unstage_by_distance(b)


def messages(request: Request) -> int:
    n = request.group.size
    return count_halves(request) * n * (n - 1).bit_length()


ALGORITHM = Algorithm(
    "bruck",
    "Rounds at distances 1, 2, 4..., for any number of ranks",
    write,
    (*HALVES, "all_to_all"),
    messages,
)
