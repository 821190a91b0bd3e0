"""Greedy matching of chunks to channels over time, which grows a spanning tree for each chunk.

Whenever a channel is free it takes a chunk that its sender has and its receiver lacks, as in TACOS. Alone,
that wastes a narrow cut, whose channels each bring in the same chunks. So a channel that enters a narrow set
first takes what no rank of that set has, as the trees of a packing that reaches the cut must (ForestColl).
"""

from __future__ import annotations

import heapq
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from schedules.arrays import Floats, Ints
from schedules.flows import Flags

_DRAWS = 3  # A channel takes the rarest of this many chunks.


class ChunkTiming(NamedTuple):
    """A chunk takes a channel for `hold` seconds and arrives `delay` later. None starts after it `closes`.

    Before that it takes its sender for `handling`, one chunk at a time: a reduction, with time running back.
    """

    hold: Floats
    delay: Floats
    closes: Floats
    handling: float


class Trees(NamedTuple):
    """The channel and the chunk of each transfer, in the order of their starts, and when the last arrives."""

    channel: Ints
    chunk: Ints
    time: float


def grow_trees(src: Ints, dst: Ints, timing: ChunkTiming, roots: Ints, narrow: Sequence[Flags]) -> Trees:
    """Bring each chunk from its root to every rank."""
    n, width, handling = int(max(src.max(), dst.max())) + 1, len(roots), timing.handling
    order = np.argsort(timing.hold + timing.delay, kind="stable")  # At a tie, the quicker chooses first.
    src, dst = src[order], dst[order]
    entered: list[list[int]] = [[] for _ in src]
    # Sets of chunks are the bits of integers.
    everything, has, new_to = (1 << width) - 1, [0] * n, list[int]()
    for chunk, root in enumerate(roots.tolist()):
        has[root] |= 1 << chunk
    for inside in sorted(narrow, key=lambda inside: -int(inside.sum())):
        for channel in np.flatnonzero(inside[dst] & ~inside[src]).tolist():
            entered[channel].append(len(new_to))
        new_to.append(everything - sum(has[rank] for rank in np.flatnonzero(inside).tolist()))
    lacks = [everything - own for own in has]

    columns = (src, dst, timing.hold[order], timing.delay[order], timing.closes[order])
    channels = list(zip(*(column.tolist() for column in columns), strict=True))
    copies, idle, handled = [0] * width, [list[int]() for _ in range(n)], [0.0] * n
    draw, pop, push = random.Random(0).random, heapq.heappop, heapq.heappush
    events = [(0.0, channel, 0) for channel in range(len(src))]  # A free channel, or at ~rank an arrival.
    taken, chunks, last = [], [], 0.0
    while events:
        now, channel, bit = pop(events)
        if channel < 0:
            has[~channel] |= bit
            for waiting in idle[~channel]:
                push(events, (now, waiting, 0))
            idle[~channel].clear()
            last = now
            continue
        sender, receiver, hold, delay, closes = channels[channel]
        if now > closes or not lacks[receiver]:
            continue
        if not (useful := has[sender] & lacks[receiver]):
            idle[sender].append(channel)
            continue
        for index in entered[channel]:
            useful = useful & new_to[index] or useful
        chunk = -1
        for _ in range(_DRAWS if useful & (useful - 1) else 1):
            skip = int(draw() * width)
            if not (rest := useful >> skip):
                skip, rest = 0, useful
            other = skip + (rest & -rest).bit_length() - 1
            if chunk < 0 or copies[other] < copies[chunk]:
                chunk = other
        bit = 1 << chunk
        copies[chunk] += 1
        lacks[receiver] ^= bit
        for index in entered[channel]:
            new_to[index] &= ~bit
        if handling:
            now = max(now, handled[sender])
            handled[sender] = now + handling
        push(events, (now + hold, channel, 0))
        push(events, (now + handling + hold + delay, ~receiver, bit))
        taken.append(channel)
        chunks.append(chunk)
    return Trees(order[taken], np.array(chunks), last)
