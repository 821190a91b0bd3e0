"""Every rank sends its whole buffer to every other, and adds up what it gets: one hop, and n - 1 buffers.

It is the serving frameworks' all-reduce for small sizes. Their two-shot kernel is `direct`.
"""

from __future__ import annotations

from schedules.algorithm import Algorithm
from schedules.collectives import Request
from schedules.steps.builder import Builder
from schedules.steps.table import check_batches


def write(b: Builder) -> None:
    check_batches(3 * b.n)
    for distance in range(1, b.n):
        b.send(b.ranks, b.shifted(distance), 0)
    for distance in range(1, b.n):
        b.receive(b.ranks, b.shifted(-distance), 0, reduce=True)


def messages(request: Request) -> int:
    return request.group.size * (request.group.size - 1)


ALGORITHM = Algorithm(
    "one_shot",
    "Every rank sends its whole buffer to every other, and adds up what it gets",
    write,
    ("all_reduce",),
    messages,
    is_on_request=True,
)
