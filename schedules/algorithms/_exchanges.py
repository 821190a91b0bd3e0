"""Every rank sends a block straight to every other: to rank + 1 first, then to rank + 2, and so on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from schedules.algorithms._blocks import HALVES, send_to_next
from schedules.arrays import Floats, Ints
from schedules.collectives import Request
from schedules.steps.builder import Builder, Span
from schedules.steps.table import check_batches

EXCHANGES = (*HALVES, "all_to_all", "send_recv")


class Shift(NamedTuple):
    """The messages to the ranks at one distance."""

    src: Ints
    dst: Ints
    block: Ints
    into: Ints
    reduce: bool = False
    fraction: Floats | float | None = None

    def send(self, b: Builder) -> None:
        b.send(self.src, self.dst, Span(self.block), fraction=self.fraction)

    def receive(self, b: Builder) -> None:
        b.receive(self.dst, self.src, Span(self.into), reduce=self.reduce, fraction=self.fraction)


def write_exchanges(b: Builder, post: Callable[[Builder, Iterator[Shift]], None]) -> None:
    """Write one of `EXCHANGES`. `post` writes the sends and receives of a phase, in its own order."""
    if b.collective == "send_recv":
        send_to_next(b)
        return
    check_batches(8 * b.n)  # A few calls for each distance, in each half.
    b.cut(b.n)
    if b.collective == "all_to_all":
        b.phase("all-to-all")
        b.copy(b.ranks, Span(b.ranks), Span(b.output + b.ranks))
        post(b, _all_to_all(b))
        return
    for half in HALVES[b.collective]:
        b.phase(half)
        if half == "reduce-scatter":
            post(b, (Shift(b.ranks, dst, dst, dst, reduce=True) for dst in _partners(b)))
        else:
            post(b, (Shift(b.ranks, dst, b.ranks, b.ranks) for dst in _partners(b)))


def write_routed(b: Builder, post: Callable[[Builder, Iterator[Shift]], None]) -> None:
    """Write a dispatch or a combine in which a token travels once for each of its experts."""
    check_batches(4 * b.n)
    b.cut(b.n)
    copies = b.request.reach.copies
    is_even = np.ptp(copies) == 0

    def on(ranks: Ints) -> Floats | float:
        return float(copies[0]) if is_even else copies[ranks]

    if b.collective == "dispatch":
        output = b.output + b.ranks
        b.copy(b.ranks, Span(b.ranks), Span(output))
        post(b, (Shift(b.ranks, dst, dst, output, fraction=on(dst)) for dst in _partners(b)))
    else:
        post(b, (Shift(b.ranks, dst, dst, dst, reduce=True, fraction=on(b.ranks)) for dst in _partners(b)))


def exchange_messages(request: Request) -> int:
    n = request.group.size
    if request.collective == "send_recv":
        return n
    if request.collective != "all_to_all":
        return len(HALVES[request.collective]) * n * (n - 1)
    if request.traffic is None:
        return n * (n - 1)
    traffic = np.array(request.traffic)
    return int(np.count_nonzero(traffic) - np.count_nonzero(traffic.diagonal()))


def _partners(b: Builder) -> Iterator[Ints]:
    return map(b.shifted, range(1, b.n))


def _all_to_all(b: Builder) -> Iterator[Shift]:
    traffic = None if b.request.traffic is None else np.array(b.request.traffic, float)
    output = b.output + b.ranks
    for dst in _partners(b):
        if traffic is None:
            yield Shift(b.ranks, dst, dst, output)
        elif len(src := np.flatnonzero(traffic[b.ranks, dst])):
            yield Shift(src, dst[src], dst[src], b.output + src, fraction=traffic[src, dst[src]])
