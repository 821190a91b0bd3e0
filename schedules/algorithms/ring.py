"""One ring through all ranks, in their order."""

from __future__ import annotations

from schedules.algorithm import Algorithm
from schedules.algorithms._blocks import (
    HALVES,
    count_halves,
    linear_rounds,
    send_to_next,
    stage_by_distance,
    unstage_by_distance,
)
from schedules.algorithms._rings import AxisRing
from schedules.algorithms._trees import chain, tree_messages, write_tree
from schedules.collectives import Request
from schedules.steps.builder import Builder, Span
from schedules.steps.table import check_batches


def write(b: Builder) -> None:
    if b.collective in HALVES:
        b.cut(b.n * b.chunks)
        AxisRing(b).run(HALVES[b.collective], range(b.chunks))
    elif b.collective == "all_to_all":
        _all_to_all(b)
    elif b.collective == "send_recv":
        send_to_next(b)
    else:  # As in NCCL, a broadcast or a reduce goes once along the ring.
        write_tree(b, chain(b))


def _all_to_all(b: Builder) -> None:
    """In each round a rank keeps the block that has arrived for it, and passes on the rest."""
    check_batches(2 * b.n * b.chunks)
    b.cut(b.n * b.chunks)
    b.phase("all-to-all")
    stage_by_distance(b)
    for hop in range(b.n):
        for chunk in range(b.chunks):
            here = b.scratch + hop * b.chunks + chunk
            if hop > 0:
                b.receive(b.ranks, b.shifted(-1), Span(here, b.n - hop, b.chunks))
            if hop < b.n - 1:
                b.send(b.ranks, b.shifted(1), Span(here + b.chunks, b.n - hop - 1, b.chunks))
    unstage_by_distance(b)


def messages(request: Request) -> int:
    n = request.group.size
    if request.collective in ("broadcast", "reduce"):
        return tree_messages(request)
    if request.collective == "send_recv":
        return n * request.chunks
    return count_halves(request) * n * (n - 1) * request.chunks


ALGORITHM = Algorithm(
    "ring",
    "Each rank passes a block to the next, round after round",
    write,
    (*HALVES, "all_to_all", "broadcast", "reduce", "send_recv"),
    messages,
    pipelined=True,
    rounds=linear_rounds,
)
