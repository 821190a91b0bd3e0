"""Rabenseifner's algorithm: halve the data with partners 1, 2, 4... ranks away, and double it back.

The largest messages go to the nearest partner. With p the largest power of two in the group, rank p + i
first hands its data to rank i, and last gets the result from it. Ranks are counted from the root, if any.
"""

from __future__ import annotations

from schedules.algorithm import Algorithm
from schedules.algorithms._blocks import count_halves
from schedules.arrays import Ints
from schedules.collectives import COLLECTIVES, Request
from schedules.steps.builder import Builder, Span


def write(b: Builder) -> None:
    collective = COLLECTIVES[b.collective]
    levels = b.n.bit_length() - 1
    p = 1 << levels
    b.cut(b.n if collective.has_blocks else p)
    core, extra, whole = b.ranks[:p], b.ranks[p:], Span(0, b.pieces)
    distances = [1 << level for level in range(levels)]
    ranks = (b.ranks + int(b.root)) % b.n if collective.rooted else b.ranks

    def move(src: Ints, dst: Ints, pieces: Span, reduce: bool = False) -> None:
        b.transfer(ranks[src], ranks[dst], pieces, reduce=reduce)

    def share(owners: Ints, distance: int) -> Span:
        """What is left to each owner once it has halved with the partner at this distance."""
        first = owners % (2 * distance)
        return Span(first, -((first - b.pieces) // (2 * distance)), 2 * distance)

    if len(extra) and collective.input != "root":
        b.phase("fold in")
        move(extra, extra - p, whole if collective.reduces else Span(extra), collective.reduces)
    if collective.input != "block":
        b.phase("reduce-scatter" if collective.reduces else "scatter")
        for distance in distances:
            src = core if collective.reduces else core[:distance]
            move(src, src ^ distance, share(src ^ distance, distance), collective.reduces)
    if collective.result != "block":
        b.phase("gather" if collective.result == "root" else "all-gather")
        for distance in reversed(distances):
            src = core[distance : 2 * distance] if collective.result == "root" else core
            move(src, src ^ distance, share(src, distance))
    if len(extra) and collective.result != "root":
        b.phase("fold out")
        missing = {"reduce_scatter": Span(extra), "all_gather": Span((extra + 1) % b.n, b.n - 1)}
        move(extra - p, extra, missing.get(b.collective, whole))


def messages(request: Request) -> int:
    n = request.group.size
    levels = n.bit_length() - 1
    p = 1 << levels
    if COLLECTIVES[request.collective].rooted:
        return p * levels + n - 1
    return count_halves(request) * p * levels + 2 * (n - p)


ALGORITHM = Algorithm(
    "halving_doubling",
    "Halve the data with partners 1, 2, 4... ranks away, then double it back",
    write,
    ("all_reduce", "reduce_scatter", "all_gather", "broadcast", "reduce"),
    messages,
)
