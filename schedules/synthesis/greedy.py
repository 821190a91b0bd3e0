"""Greedy matching of chunks to channels over time, which grows a spanning tree for each chunk.

Whenever a channel is free it takes a chunk that its sender has and its receiver lacks, as in TACOS. Alone,
that wastes a bottleneck, whose channels each bring in the same chunks. So a channel that enters a set behind
a bottleneck first takes what no rank of that set has, as the trees of an optimal packing must (ForestColl).
"""

from __future__ import annotations

import heapq
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from schedules.arrays import Flags, Floats, Ints

_DRAWS = 3  # A channel takes the rarest of this many chunks.


class ChunkTiming(NamedTuple):
    """By channel: a chunk holds it for `hold` seconds and arrives `delay` later. None starts past `deadline`.

    Before that a chunk occupies its sender for `handling`, one chunk at a time. That is the time of its
    reduction, where the trees are to be run backwards.
    """

    hold: Floats
    delay: Floats
    deadline: Floats
    handling: float


class Trees(NamedTuple):
    """The channel and the chunk of each transfer, in the order of their starts, and when the last arrives."""

    channel: Ints
    chunk: Ints
    time: float


def grow_trees(src: Ints, dst: Ints, timing: ChunkTiming, roots: Ints, bottlenecks: Sequence[Flags]) -> Trees:
    """Bring chunk `c` from rank `roots[c]` to every rank. `bottlenecks` are sets of ranks, as masks."""
    n_ranks, n_chunks, handling = int(max(src.max(), dst.max())) + 1, len(roots), timing.handling
    order = np.argsort(timing.hold + timing.delay, kind="stable")  # At a tie, the quicker chooses first.
    src, dst = src[order], dst[order]
    columns = (src, dst, timing.hold[order], timing.delay[order], timing.deadline[order])
    channels = list(zip(*(column.tolist() for column in columns), strict=True))

    # Sets of chunks are the bits of integers.
    all_chunks, has = (1 << n_chunks) - 1, [0] * n_ranks
    for chunk, root in enumerate(roots.tolist()):
        has[root] |= 1 << chunk
    lacks = [all_chunks - held for held in has]  # Neither there nor on its way.
    set_lacks: list[int] = []  # The same for each bottleneck's set as a whole, the largest first.
    sets_entered: list[list[int]] = [[] for _ in src]
    for inside in sorted(bottlenecks, key=lambda inside: -int(inside.sum())):
        for channel in np.flatnonzero(inside[dst] & ~inside[src]).tolist():
            sets_entered[channel].append(len(set_lacks))
        set_lacks.append(all_chunks - sum(has[rank] for rank in np.flatnonzero(inside).tolist()))

    copies, sender_free_at = [0] * n_chunks, [0.0] * n_ranks
    idle_channels: list[list[int]] = [[] for _ in range(n_ranks)]  # By sender: those that wait for a chunk.
    draw, pop, push = random.Random(0).random, heapq.heappop, heapq.heappush
    # An event is (time, channel, 0) for a channel that falls free, or (time, ~rank, bit) for an arrival.
    events = [(0.0, channel, 0) for channel in range(len(src))]
    sent_on, sent_chunks, last_arrival = [], [], 0.0
    while events:
        now, channel, bit = pop(events)
        if channel < 0:
            rank, last_arrival = ~channel, now
            has[rank] |= bit
            for idle in idle_channels[rank]:
                push(events, (now, idle, 0))
            idle_channels[rank].clear()
            continue

        sender, receiver, hold, delay, deadline = channels[channel]
        if now > deadline or not lacks[receiver]:
            continue
        useful = has[sender] & lacks[receiver]
        if not useful:
            idle_channels[sender].append(channel)
            continue
        for index in sets_entered[channel]:
            if new_to_set := useful & set_lacks[index]:
                useful = new_to_set
        chunk = _rare_chunk(useful, copies, draw)

        bit = 1 << chunk
        copies[chunk] += 1
        lacks[receiver] ^= bit
        for index in sets_entered[channel]:
            set_lacks[index] &= ~bit
        if handling:
            now = max(now, sender_free_at[sender])
            sender_free_at[sender] = now + handling
        push(events, (now + hold, channel, 0))
        push(events, (now + handling + hold + delay, ~receiver, bit))
        sent_on.append(channel)
        sent_chunks.append(chunk)
    return Trees(order[sent_on], np.array(sent_chunks), last_arrival)


def _rare_chunk(candidates: int, copies: list[int], draw: Callable[[], float]) -> int:
    """Of a few of the `candidates`, each the next one from a random start, that with the fewest copies."""
    rarest, has_choice = -1, candidates & (candidates - 1)
    for _ in range(_DRAWS if has_choice else 1):
        start = int(draw() * len(copies))
        rest = candidates >> start
        if not rest:
            start, rest = 0, candidates
        chunk = start + (rest & -rest).bit_length() - 1
        if rarest < 0 or copies[chunk] < copies[rarest]:
            rarest = chunk
    return rarest
