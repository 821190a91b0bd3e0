"""NCCL's PAT (parallel aggregated trees): a binomial tree for each block, with one message a rank each round.

It is Bruck's algorithm with the distances in the opposite order, so the farthest peer gets one block and the
nearest gets half of them. NCCL also splits a round that overflows its buffers, which is left out here.
"""

from __future__ import annotations

from schedules.algorithm import Algorithm
from schedules.collectives import Request
from schedules.steps.builder import Builder, Span


def write(b: Builder) -> None:
    b.cut(b.n)
    distances = [1 << level for level in range((b.n - 1).bit_length())]
    if b.collective == "all_gather":
        b.phase("all-gather")
        for distance in reversed(distances):
            b.transfer(b.ranks, b.shifted(-distance), _blocks(b, 0, distance))
    else:  # The same messages, backward.
        b.phase("reduce-scatter")
        for distance in distances:
            b.transfer(b.ranks, b.shifted(distance), _blocks(b, distance, distance), reduce=True)


def _blocks(b: Builder, ahead: int, distance: int) -> Span:
    """What a rank sends over this distance: one block in every 2 * distance, from `ahead` of its own."""
    return Span(b.shifted(ahead), len(range(distance, b.n, 2 * distance)), 2 * distance)


def messages(request: Request) -> int:
    n = request.group.size
    return n * (n - 1).bit_length()


def _is_power_of_two(request: Request) -> bool:
    """Then `halving_doubling` sends as much, as far."""
    return request.group.size.bit_count() == 1


ALGORITHM = Algorithm(
    "pat",
    "Binomial trees that share their messages, for any number of ranks (NCCL's PAT)",
    write,
    ("reduce_scatter", "all_gather"),
    messages,
    is_redundant=_is_power_of_two,
)
