"""Partners 1, 2, 4... ranks apart exchange all that they have.

Where the group is no power of two, the first ranks pair up, and the even one stands in for both.
"""

from __future__ import annotations

import numpy as np

from schedules.algorithm import Algorithm
from schedules.collectives import Request
from schedules.steps.builder import Builder, Span


def write(b: Builder) -> None:
    gathers = b.collective == "all_gather"
    b.cut(b.n if gathers else 1)
    levels = b.n.bit_length() - 1
    p = 1 << levels
    n_extra = b.n - p
    # Virtual rank v, below p, is rank first[v]. It stands for the ranks from there to first[v + 1].
    first = np.arange(p + 1) + np.minimum(np.arange(p + 1), n_extra)
    virtual, extra = np.arange(p), first[:n_extra] + 1

    if n_extra:
        b.phase("fold in")
        b.transfer(extra, extra - 1, Span(extra if gathers else 0), reduce=not gathers)
    b.phase("exchange")
    for distance in (1 << level for level in range(levels)):
        low = virtual - virtual % distance
        held = Span(first[low], first[low + distance] - first[low]) if gathers else Span(0)
        b.transfer(first[virtual], first[virtual ^ distance], held, reduce=not gathers)
    if n_extra:
        b.phase("fold out")
        b.transfer(extra - 1, extra, Span(extra + 1, b.n - 1) if gathers else Span(0))


def messages(request: Request) -> int:
    levels = request.group.size.bit_length() - 1
    return (levels << levels) + 2 * (request.group.size - (1 << levels))


ALGORITHM = Algorithm(
    "recursive_doubling",
    "Partners 1, 2, 4... ranks apart exchange all that they have",
    write,
    ("all_reduce", "all_gather", "barrier"),
    messages,
)
