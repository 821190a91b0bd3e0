"""Two rings through all ranks, one each way round, with half the buffer each."""

from __future__ import annotations

from schedules.algorithm import Algorithm
from schedules.algorithms._blocks import HALVES, linear_rounds
from schedules.algorithms._rings import AxisRing
from schedules.algorithms._trees import chain, tree_messages, write_chunk
from schedules.collectives import Request
from schedules.steps.builder import Builder, Span


def write(b: Builder) -> None:
    b.cut(2 * b.chunks * (b.n if b.collective in HALVES else 1))
    for lane, (direction, suffix) in enumerate([(1, " forward"), (-1, " backward")]):
        chunks = range(lane * b.chunks, (lane + 1) * b.chunks)
        if b.collective in HALVES:
            b.phase(HALVES[b.collective][0] + suffix, lane)
            AxisRing(b, direction=direction).run(HALVES[b.collective], chunks, suffix)
        else:
            for chunk in chunks:
                write_chunk(b, chain(b, direction), Span(chunk), lane, suffix)


def messages(request: Request) -> int:
    if request.collective not in HALVES:
        return 2 * tree_messages(request)
    n = request.group.size
    return 2 * len(HALVES[request.collective]) * n * (n - 1) * request.chunks


ALGORITHM = Algorithm(
    "bidirectional_ring",
    "A ring each way round, with half the buffer each",
    write,
    ("all_reduce", "reduce_scatter", "all_gather", "broadcast", "reduce"),
    messages,
    pipelined=True,
    rounds=linear_rounds,
)
