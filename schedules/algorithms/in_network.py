"""The network reduces and multicasts, so the buffer streams over each link once.

On a switch it goes up and down every member's link. On a grid, routers copy and add it along a tree.
"""

from __future__ import annotations

import numpy as np

from schedules.algorithm import Algorithm
from schedules.arrays import Ints
from schedules.collectives import COLLECTIVES, Holding, Request
from schedules.steps.builder import Builder, Span


def write(b: Builder) -> None:
    collective = COLLECTIVES[b.collective]
    b.cut(b.n if collective.has_blocks else 1)
    b.phase("stream through the network")
    b.stream(_held(b, collective.input), _held(b, collective.result))


def _held(b: Builder, holding: Holding) -> Span:
    if holding == "block":
        return Span(b.ranks)
    if holding == "root":
        return Span(0, np.where(b.ranks == b.root, b.pieces, 0))
    return Span(0, b.pieces)


def messages(request: Request) -> int:
    return request.group.size


def _teams(request: Request) -> list[Ints]:
    n = request.group.size
    return [np.arange(n)] if n > 1 else []


ALGORITHM = Algorithm(
    "in_network",
    "One streaming step through a switch, or routers, that reduce and multicast",
    write,
    ("all_reduce", "reduce_scatter", "all_gather", "broadcast", "reduce", "barrier"),
    messages,
    teams=_teams,
)
