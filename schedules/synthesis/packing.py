"""Packing spanning trees for large messages, with no more chunks than it takes to come near the cut."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from schedules.arrays import Floats, Ints
from schedules.flows import Flags, tighter_cuts
from schedules.site import Speeds
from schedules.synthesis.channels import Channels
from schedules.synthesis.greedy import ChunkTiming, Trees, grow_trees

SIZE = 2**30  # The bytes that the trees are made for, which weighs latencies against bandwidths.
LEAN_MESSAGES = 150_000  # In one pass over the trees. Twice as many are allowed while the time is `_POOR`.
_GOOD, _POOR = 1.04, 1.08  # Times, over that of the tightest cut.
_SATURATED = 0.85  # A channel that is busy for more of the time than this may be part of a narrow cut.
_MUCH_FASTER = 1.5


class Packer:
    """Trees that spread chunks from ranks that start with their `supply` of them.

    With `adds`, they are to be run backwards as a reduction, and the channels are already reversed.
    """

    def __init__(self, channels: Channels, speeds: Speeds, supply: Floats, adds: bool) -> None:
        self.channels, self.speeds = channels, speeds
        self._adding = SIZE / speeds.reduce_bandwidth * adds
        ranks = np.arange(channels.n)
        cut, sets = tighter_cuts(channels.src, channels.dst, channels.rate, supply / supply.sum(), ranks)
        self.least = max(cut * SIZE, self._adding * (1 - 1 / channels.n))
        self._narrow = {inside.tobytes(): inside for inside in sets if inside.sum() > 1}
        self._spare = _has_faster_way(channels)

    def pack(self, roots: Ints) -> Trees:
        """A first try shows which sets of ranks its full channels lead into, and a second spares those."""
        trees = self._grow(roots)
        if trees.time <= _GOOD * self.least:
            return trees
        channels, known = self.channels, len(self._narrow)
        busy = np.bincount(trees.channel, minlength=len(channels.src)) * SIZE / len(roots) / channels.rate
        island = channels.islands(busy < _SATURATED * min(trees.time, _POOR * self.least))
        for label in np.flatnonzero((np.bincount(island) > 1) & island.any()):
            self._narrow[(island == label).tobytes()] = island == label
        return trees if len(self._narrow) == known else min(trees, self._grow(roots), key=lambda t: t.time)

    def _grow(self, roots: Ints) -> Trees:
        channels, size = self.channels, SIZE / len(roots)
        hold, delay = size / channels.rate, channels.latency + 2 * size / self.speeds.slot_bandwidth
        # A slow channel must not start what faster ones would bring sooner.
        closes = np.where(self._spare, self.least - hold, math.inf)
        timing = ChunkTiming(hold, delay, closes, self._adding / len(roots))
        return grow_trees(channels.src, channels.dst, timing, roots, list(self._narrow.values()))


def refined(
    packers: list[Packer], roots_at: Callable[[int], Ints], first: int, last: float
) -> tuple[int, list[Trees]]:
    """The coarsest grain from `first` to `last` that is good enough, and each packer's trees at it.

    `roots_at(grain)` has the chunks' roots, about twice as many at each grain as at the one before.
    """
    least, n = sum(packer.least for packer in packers), packers[0].channels.n
    grain, best = first, (math.inf, first, list[Trees]())
    while True:
        trees = [packer.pack(roots_at(grain)) for packer in packers]
        excess = sum(found.time for found in trees) / least
        stalled = excess > 0.99 * best[0] and len(trees[0].chunk) > LEAN_MESSAGES // 16
        best = (excess, grain, trees) if excess < 0.99 * best[0] else best
        most = LEAN_MESSAGES * (2 if best[0] > _POOR and len(packers) == 1 else 1)
        # What is lost in filling and draining the pipeline halves with each grain.
        steps = range(1, 2 + min(2, int(math.log2(max(1, (excess - 1) / (_GOOD - 1))) / 2)))
        finer = [grain + k for k in steps if grain + k <= last and len(roots_at(grain + k)) * (n - 1) <= most]
        if best[0] <= _GOOD or stalled or not finer:
            return best[1:]
        grain = finer[-1]


def _has_faster_way(channels: Channels) -> Flags:
    """Whether much faster channels join a channel's ends. That is asked once for each band of rates."""
    band = np.floor(np.log(channels.rate.max() / channels.rate) / math.log(_MUCH_FASTER) * 4)
    found = np.zeros(len(band), bool)
    for own in np.unique(band[band >= 4]):
        island = channels.islands(band <= own - 4)
        found |= (band == own) & (island[channels.src] == island[channels.dst])
    return found
