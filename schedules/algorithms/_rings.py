"""Rounds in which every rank sends to its neighbour along an axis."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from schedules.network import Axis
from schedules.steps.builder import Builder, Span


class Round(NamedTuple):
    """The pieces of chunk 0 that each rank sends on, and those that it stores or adds to."""

    phase: str
    sent: Span
    received: Span
    reduce: bool = False


class Ring:
    """A ring along each line of an axis, or else one through all ranks. `direction` is 1 or -1.

    The buffer must already be cut into a block for each rank.
    """

    def __init__(self, b: Builder, axis: Axis | None = None, direction: int = 1) -> None:
        self.b = b
        self.axis = axis or Axis("ranks", b.n, 1, True, True)
        self.next = self.axis.shift(b.ranks, direction)
        self.previous = self.axis.shift(b.ranks, -direction)

    def rounds(self, half: str, phase: str) -> Iterator[Round]:
        """The rounds of a "reduce-scatter" or an "all-gather", in which each share goes once round.

        In the first a share ends, summed, on the rank that it belongs to. In the second it starts there.
        """
        reduce = half == "reduce-scatter"
        share = self._behind(self._own_share()) if reduce else self._own_share()
        for _ in range(self.axis.size - 1):
            arriving = self._behind(share)
            yield Round(phase, share, arriving, reduce)
            share = arriving

    def run(self, rounds: Iterable[Round], chunks: Iterable[int]) -> None:
        """Write the rounds in the present lane. A chunk is sent on as soon as it has come in."""
        b, chunks = self.b, list(chunks)
        arriving = None
        for leaving in chain(rounds, [None]):
            for chunk in chunks:
                if arriving:
                    b.phase(arriving.phase)
                    b.receive(
                        b.ranks, self.previous, _moved(arriving.received, chunk), reduce=arriving.reduce
                    )
                if leaving:
                    b.phase(leaving.phase)
                    b.send(b.ranks, self.next, _moved(leaving.sent, chunk))
            arriving = leaving

    def _own_share(self) -> Span:
        """The blocks of the ranks that stand where a rank does on this axis and on those inside it."""
        b, covered = self.b, self.axis.stride * self.axis.size
        block = b.pieces // b.n
        return Span(b.ranks % covered * block, b.n // covered, covered * block)

    def _behind(self, share: Span) -> Span:
        return Span(share.start[self.previous], share.count, share.stride)


def _moved(span: Span, by: int) -> Span:
    return Span(span.start + by, span.count, span.stride) if by else span
