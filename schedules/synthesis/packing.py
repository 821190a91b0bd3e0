"""Packing spanning trees for large messages, with no more chunks than it takes to come near the cut bound."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from schedules.arrays import Flags, Floats, Ints
from schedules.flows import tighter_cuts
from schedules.site import Speeds
from schedules.synthesis.channels import Channels
from schedules.synthesis.greedy import ChunkTiming, Trees, grow_trees

SIZE = 2**30  # The bytes that the trees are made for, which weighs latencies against bandwidths.
MESSAGE_BUDGET = 150_000  # For one pass over the trees. Twice as many are allowed while the gap is `_POOR`.
_GOOD, _POOR = 1.04, 1.08  # Gaps: a packing's time over the bound.
_IMPROVED = 0.99  # More chunks must bring the gap below this share of the best so far.
_SATURATED = 0.85  # A channel that is busy for more of the time than this may be part of a bottleneck.
_MUCH_FASTER = 1.5  # A ratio of rates.
_BANDS = 4  # Rates are rounded to this many bands for each factor of `_MUCH_FASTER`.


class Packer:
    """Trees that spread chunks from ranks that start with their `supply` of them.

    With `adds`, they are to be run backwards as a reduction, and the channels are already reversed.
    `bound` is a time that no trees beat, from the tightest cut and the reductions.
    """

    def __init__(self, channels: Channels, speeds: Speeds, supply: Floats, adds: bool) -> None:
        self.channels, self.speeds = channels, speeds
        self._reduce_time = SIZE / speeds.reduce_bandwidth if adds else 0.0
        time_per_byte, cuts = tighter_cuts(
            channels.src, channels.dst, channels.rate, supply / supply.sum(), range(channels.n)
        )
        self.bound = max(time_per_byte * SIZE, self._reduce_time * (1 - 1 / channels.n))
        self._bottlenecks = {inside.tobytes(): inside for inside in cuts if inside.sum() > 1}
        self._is_bypassed = _has_faster_path(channels)

    def pack(self, roots: Ints) -> Trees:
        """Grow trees. If they are slow, take their saturated channels as bottlenecks, and try once more."""
        trees = self._grow(roots)
        if trees.time <= _GOOD * self.bound:
            return trees
        channels, n_known = self.channels, len(self._bottlenecks)
        busy = np.bincount(trees.channel, minlength=len(channels.src)) * SIZE / len(roots) / channels.rate
        component = channels.components(busy < _SATURATED * min(trees.time, _POOR * self.bound))
        if component.any():
            for label in np.flatnonzero(np.bincount(component) > 1):
                inside = component == label
                self._bottlenecks[inside.tobytes()] = inside
        if len(self._bottlenecks) == n_known:
            return trees
        return min(trees, self._grow(roots), key=lambda tried: tried.time)

    def _grow(self, roots: Ints) -> Trees:
        channels, size = self.channels, SIZE / len(roots)
        hold, delay = size / channels.rate, channels.latency + 2 * size / self.speeds.slot_bandwidth
        # A slow channel must not start what faster ones would bring sooner.
        deadline = np.where(self._is_bypassed, self.bound - hold, math.inf)
        timing = ChunkTiming(hold, delay, deadline, self._reduce_time / len(roots))
        return grow_trees(channels.src, channels.dst, timing, roots, list(self._bottlenecks.values()))


def pack_with_fewest_chunks(
    packers: list[Packer], roots_at: Callable[[int], Ints], first: int, last: float
) -> tuple[int, list[Trees]]:
    """The lowest refinement level from `first` to `last` that is good enough, and each packer's trees at it.

    `roots_at(level)` has the chunks' roots, about twice as many at each level as at the one before.
    """
    bound, n = sum(packer.bound for packer in packers), packers[0].channels.n
    level = best_level = first
    best_gap, best_trees = math.inf, list[Trees]()
    while True:
        trees = [packer.pack(roots_at(level)) for packer in packers]
        gap = sum(one_pass.time for one_pass in trees) / bound
        has_stalled = gap > _IMPROVED * best_gap and len(trees[0].chunk) > MESSAGE_BUDGET // 16
        if gap < _IMPROVED * best_gap:
            best_gap, best_level, best_trees = gap, level, trees
        budget = 2 * MESSAGE_BUDGET if best_gap > _POOR and len(packers) == 1 else MESSAGE_BUDGET
        # What is lost in filling and draining the pipeline halves with each level. So skip half of the
        # levels that a good gap would take, and at most two.
        levels_to_good = math.log2(max(1, (gap - 1) / (_GOOD - 1)))
        furthest = level + 1 + min(2, int(levels_to_good / 2))
        affordable = [
            finer
            for finer in range(level + 1, furthest + 1)
            if finer <= last and len(roots_at(finer)) * (n - 1) <= budget
        ]
        if best_gap <= _GOOD or has_stalled or not affordable:
            return best_level, best_trees
        level = affordable[-1]


def _has_faster_path(channels: Channels) -> Flags:
    """Whether much faster channels join each channel's ends. That is asked once for each band of rates."""
    band = np.floor(np.log(channels.rate.max() / channels.rate) / math.log(_MUCH_FASTER) * _BANDS)
    has_path = np.zeros(len(band), bool)
    for slow_band in np.unique(band[band >= _BANDS]):
        component = channels.components(band <= slow_band - _BANDS)
        has_path |= (band == slow_band) & (component[channels.src] == component[channels.dst])
    return has_path
