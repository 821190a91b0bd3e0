"""Rounds in which every rank sends to its neighbour along an axis."""

from __future__ import annotations

from collections.abc import Sequence

from schedules.network import Axis
from schedules.steps.builder import Builder, Span


class RingRounds:
    """A ring along each line of an axis, or else one through all ranks. `direction` is 1 or -1.

    The buffer must already be cut into a block for each rank.
    """

    def __init__(self, b: Builder, axis: Axis | None = None, direction: int = 1) -> None:
        self.b, self.direction = b, direction
        self.axis = axis or Axis("ranks", b.n, 1, True, True)
        self.next = self.axis.shift(b.ranks, direction)
        self.previous = self.axis.shift(b.ranks, -direction)
        self.next.flags.writeable = self.previous.flags.writeable = False

    def run(self, halves: Sequence[str], chunks: Sequence[int], suffix: str = "") -> None:
        """Write a "reduce-scatter", an "all-gather" or both, in the present lane.

        Each share goes once round. In the first it ends, summed, on the rank that it belongs to, and in the
        second it starts there. A chunk is sent on as soon as it has come in.
        """
        b = self.b
        for chunk in chunks:
            self._start(halves[0], chunk, suffix)
        for half, following in zip(halves, [*halves[1:], None], strict=True):
            reduce = half == "reduce-scatter"
            self._pass_on(chunks, reduce)
            for chunk in chunks:
                b.phase(half + suffix)
                b.receive(b.ranks, self.previous, self._share(0 if reduce else -1, chunk), reduce=reduce)
                if following:
                    self._start(following, chunk, suffix)

    def _start(self, half: str, chunk: int, suffix: str) -> None:
        self.b.phase(half + suffix)
        self.b.send(self.b.ranks, self.next, self._share(1 if half == "reduce-scatter" else 0, chunk))

    def _pass_on(self, chunks: Sequence[int], reduce: bool) -> None:
        """Every round but the last, whose share a rank keeps."""

        def arriving(k: int) -> Span:
            step, chunk = divmod(k, len(chunks))
            return self._share(step + (2 if reduce else 1), chunks[chunk])

        self.b.forward(self.previous, self.next, (self.axis.size - 2) * len(chunks), arriving, reduce=reduce)

    def _share(self, behind: int, chunk: int) -> Span:
        """A chunk of the share of the rank so many places behind.

        A rank's share is the blocks of all who stand where it does, on this axis and on those inside it.
        """
        b, covered = self.b, self.axis.stride * self.axis.size
        block = b.pieces // b.n
        owners = (b.ranks - behind * self.direction * self.axis.stride) % covered
        return Span(owners * block + chunk, b.n // covered, covered * block)
