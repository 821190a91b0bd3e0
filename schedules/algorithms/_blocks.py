"""What the algorithms that move a block for each rank have in common."""

from __future__ import annotations

from schedules.collectives import Request
from schedules.steps.builder import Builder, Span

# An all-reduce is a reduce-scatter and then an all-gather. A barrier is an all-gather of nothing.
HALVES = {
    "all_reduce": ("reduce-scatter", "all-gather"),
    "reduce_scatter": ("reduce-scatter",),
    "all_gather": ("all-gather",),
    "barrier": ("all-gather",),
}


def count_halves(request: Request) -> int:
    """Two for an all-reduce, and one for any other collective."""
    return 2 if request.collective == "all_reduce" else 1


def linear_rounds(request: Request) -> int:
    """A lower bound on the rounds of an algorithm that takes n - 1 of them in each half."""
    if request.traffic or request.collective == "send_recv":
        return 0
    return count_halves(request) * (request.group.size - 1)


def stage_by_distance(b: Builder) -> None:
    """Start an all-to-all: scratch block i of rank r is what has to go i ranks further."""
    b.copy(b.ranks, Span(b.ranks * b.chunks, b.pieces), Span(b.scratch, b.pieces))


def unstage_by_distance(b: Builder) -> None:
    """End an all-to-all: scratch block i of rank r has come from i ranks before."""
    for chunk in range(b.chunks):
        output = Span(b.output + b.ranks * b.chunks + chunk, b.n, -b.chunks)
        b.copy(b.ranks, Span(b.scratch + chunk, b.n, b.chunks), output)


def send_to_next(b: Builder) -> None:
    """The whole of `send_recv`."""
    b.cut(b.chunks)
    b.phase("send to the next rank")
    for chunk in range(b.chunks):
        b.send(b.ranks, (b.ranks + 1) % b.n, chunk)
    for chunk in range(b.chunks):
        b.receive(b.ranks, (b.ranks - 1) % b.n, b.output + chunk)
