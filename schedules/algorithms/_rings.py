"""The ring reduce-scatter and the ring all-gather.

Each takes n - 1 rounds, in which every rank sends one share of the buffer to the next rank. In round k:

    reduce-scatter: rank r sends the share of rank r - 1 - k, and adds the share of r - 2 - k as it arrives
    all-gather:     rank r sends the share of rank r - k, and stores the share of r - 1 - k

So a reduce-scatter leaves each rank with its own share summed, which is what an all-gather starts from.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from schedules.arrays import Ints
from schedules.network import Axis
from schedules.steps.builder import Builder, Span


class Rings(ABC):
    """Rings of `size` ranks that run side by side, a lane each, from the builder's present lane on.

    `previous[i]` and `next[i]` hold each rank's neighbours in its i-th lane. If the rings are `staggered`,
    lane i sends to lane i + 1 of the next rank.
    """

    def __init__(
        self, b: Builder, size: int, previous: Sequence[Ints], next: Sequence[Ints], staggered: bool = False
    ) -> None:
        self.b, self.size, self.previous, self.next, self.staggered = b, size, previous, next, staggered

    @abstractmethod
    def shares(self, behind: int, chunk: int) -> list[Span]:
        """For each lane: a chunk of the share of the rank that is `behind` hops back along the ring."""

    def run(self, halves: Sequence[str], chunks: Sequence[int], suffix: str = "") -> None:
        """Write a "reduce-scatter", an "all-gather" or both. A chunk is sent on as soon as it has come in."""
        for chunk in chunks:
            self._first_send(halves[0], chunk, suffix)
        for half, next_half in zip(halves, [*halves[1:], None], strict=True):
            self._middle_rounds(half, chunks)
            for chunk in chunks:
                self._last_receive(half, chunk, suffix)
                if next_half:
                    self._first_send(next_half, chunk, suffix)

    def _first_send(self, half: str, chunk: int, suffix: str) -> None:
        b = self.b
        b.phase(half + suffix)
        for i, share in enumerate(self.shares(1 if half == "reduce-scatter" else 0, chunk)):
            onto = (i + 1) % len(self.next) if self.staggered else i
            b.send(b.ranks, self.next[i], share, lane=b.present_lane + i, channel=b.present_lane + onto)

    def _middle_rounds(self, half: str, chunks: Sequence[int]) -> None:
        """The shares that a rank receives and passes on."""
        reduce = half == "reduce-scatter"

        def arriving(k: int) -> list[Span]:
            step, chunk = divmod(k, len(chunks))
            return self.shares(step + (2 if reduce else 1), chunks[chunk])

        times = (self.size - 2) * len(chunks)
        self.b.forward(self.previous, self.next, times, arriving, reduce=reduce, staggered=self.staggered)

    def _last_receive(self, half: str, chunk: int, suffix: str) -> None:
        b, reduce = self.b, half == "reduce-scatter"
        b.phase(half + suffix)
        for i, share in enumerate(self.shares(0 if reduce else -1, chunk)):
            b.receive(b.ranks, self.previous[i], share, reduce=reduce, lane=b.present_lane + i)


class AxisRing(Rings):
    """A ring along each line of an axis, or else one through all ranks. `direction` is 1 or -1.

    The buffer must already be cut into a block for each rank.
    """

    def __init__(self, b: Builder, axis: Axis | None = None, direction: int = 1) -> None:
        self.axis = axis or Axis("ranks", b.n, stride=1, wraps=True, outermost=True)
        self.direction = direction
        behind, ahead = self.axis.shift(b.ranks, -direction), self.axis.shift(b.ranks, direction)
        behind.flags.writeable = ahead.flags.writeable = False  # The builder then checks them only once.
        super().__init__(b, self.axis.size, [behind], [ahead])

    def shares(self, behind: int, chunk: int) -> list[Span]:
        """A rank's share is the blocks of all ranks with its coordinates on this axis and those inside it."""
        b, period = self.b, self.axis.stride * self.axis.size
        block = b.pieces // b.n
        owners = (b.ranks - behind * self.direction * self.axis.stride) % period
        return [Span(owners * block + chunk, b.n // period, period * block)]
