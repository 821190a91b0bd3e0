"""All-gather, broadcast and their reverses on spanning trees. An all-reduce goes up the trees and down."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from schedules.arrays import Ints, Ragged, count_up
from schedules.collectives import COLLECTIVES, Request
from schedules.site import Site
from schedules.synthesis.allotting import allotted
from schedules.synthesis.channels import Channels, short_channels, wide_channels
from schedules.synthesis.packing import LEAN_MESSAGES, Packer, refined
from schedules.synthesis.plan import Stage, bundled
from schedules.synthesis.routing import paths_to

# For each pass over the trees, whether it adds on the way to the roots, or else copies away from them.
PASSES = {
    "all_gather": (False,),
    "broadcast": (False,),
    "reduce_scatter": (True,),
    "reduce": (True,),
    "all_reduce": (True, False),
}
_ROOTED_CHUNKS = 16  # The fewest that a broadcast is tried with.


def packed_trees(request: Request, site: Site) -> tuple[int, list[Stage]]:
    """For large messages: the pieces to cut the buffer into, and the messages.

    A large group has fewer chunks than ranks. Runs of ranks then first bring their blocks to one of them.
    """
    n, passes, rooted = request.group.size, PASSES[request.collective], COLLECTIVES[request.collective].rooted
    wide = wide_channels(site)
    supply = np.bincount([int(request.root)], minlength=n).astype(float) if rooted else np.ones(n)
    packers = [Packer(allotted(site, wide, supply, adds), site.speeds, supply, adds) for adds in passes]
    roots_at = partial(_roots, request)
    first = 0 if rooted or request.chunks > 1 else min(0, math.floor(math.log2(LEAN_MESSAGES / n / (n - 1))))
    grain, packings = refined(packers, roots_at, first, 0 if request.chunks > 1 else math.inf)
    roots = roots_at(grain)
    run = 1 if request.collective == "all_reduce" else 2 ** max(0, -grain)
    cut, stages = n if run > 1 else len(roots), list[Stage]()
    for adds, packer, trees in zip(passes, packers, packings, strict=True):
        channels, lengths = packer.channels, np.minimum(run, cut - trees.chunk * run)
        message, k = count_up(lengths)
        pieces = Ragged.from_lengths(lengths, trees.chunk[message] * run + k)
        spread = Stage("spread", channels.src[trees.channel], channels.dst[trees.channel], pieces)
        own = [_to_roots(channels, roots.repeat(run)[:n])] if run > 1 else []
        stages += (
            [spread.backwards("add", True), *(stage.backwards("hand out", False) for stage in own)]
            if adds
            else [*own, spread]
        )
    return cut, stages


def shortest_trees(request: Request, site: Site) -> tuple[int, list[Stage]]:
    """For small messages: each block takes the quickest way, and those that go together are one message."""
    short, roots = short_channels(site), np.arange(request.group.size)
    if COLLECTIVES[request.collective].rooted:
        roots = np.array([request.root])
    elif request.collective == "all_reduce":
        distance = short.quickest(roots)[0]
        roots = np.array([np.argmin(distance.max(axis=0) + distance.max(axis=1))])
    stages = []
    for adds in PASSES[request.collective]:
        channels = short.reversed() if adds else short
        last = channels.quickest(roots)[1]
        chunk, rank = np.nonzero(last >= 0)
        channel, transfers = bundled(_depths(channels, last)[chunk, rank], last[chunk, rank])
        pieces = Ragged(transfers.starts, chunk[transfers.values])
        spread = Stage("spread", channels.src[channel], channels.dst[channel], pieces)
        stages.append(spread.backwards("add", True) if adds else spread)
    return len(roots), stages


def _roots(request: Request, grain: int) -> Ints:
    n = request.group.size
    if COLLECTIVES[request.collective].rooted:
        return np.full(request.chunks if request.chunks > 1 else _ROOTED_CHUNKS << grain, request.root)
    if grain >= 0:
        return np.arange(n).repeat(request.chunks << grain)
    firsts = np.arange(0, n, 2**-grain)
    return (firsts + np.minimum(firsts + 2**-grain, n) - 1) // 2


def _to_roots(channels: Channels, root_of: Ints) -> Stage:
    ranks = np.arange(channels.n)
    paths = paths_to(channels, channels.quickest(ranks)[1], ranks, root_of)
    block, hop = count_up(paths.lengths)
    channel, transfers = bundled(hop, paths.values)
    pieces = Ragged(transfers.starts, block[transfers.values])
    return Stage("collect", channels.src[channel], channels.dst[channel], pieces)


def _depths(channels: Channels, last: Ints) -> Ints:
    """The hops from each root to each rank, by doubling the steps up its tree."""
    above = np.where(last < 0, np.arange(channels.n), channels.src[last])
    depth = (last >= 0).astype(np.int64)
    for _ in range(channels.n.bit_length()):
        depth = depth + np.take_along_axis(depth, above, axis=1)
        above = np.take_along_axis(above, above, axis=1)
    return depth
