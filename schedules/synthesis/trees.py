"""All-gather, broadcast and their reverses on spanning trees. An all-reduce goes up the trees and down."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from schedules.arrays import Ints, Ragged, count_up
from schedules.collectives import COLLECTIVES, Request
from schedules.site import Site
from schedules.synthesis.channels import Channels, bandwidth_channels, latency_channels
from schedules.synthesis.link_sharing import best_channels
from schedules.synthesis.messages import Stage, bundled
from schedules.synthesis.packing import MESSAGE_BUDGET, Packer, pack_with_fewest_chunks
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

    A large group has fewer chunks than ranks. A chunk is then the blocks of a run of ranks, which first
    bring them to its root.
    """
    n, passes = request.group.size, PASSES[request.collective]
    supply = np.ones(n)
    if COLLECTIVES[request.collective].rooted:
        supply = (np.arange(n) == request.root).astype(float)
    default = bandwidth_channels(site)
    packers = [
        Packer(best_channels(site, default, supply, adds), site.speeds, supply, adds) for adds in passes
    ]
    level, packings = pack_with_fewest_chunks(packers, partial(_roots, request), *_levels(request))
    roots = _roots(request, level)
    # An all-reduce has no blocks, so its buffer may be cut into however few chunks.
    merges_blocks = level < 0 and request.collective != "all_reduce"
    cut, pieces_per_chunk = (n, 2**-level) if merges_blocks else (len(roots), 1)

    stages: list[Stage] = []
    for adds, packer, trees in zip(passes, packers, packings, strict=True):
        channels, first_piece = packer.channels, trees.chunk * pieces_per_chunk
        lengths = np.minimum(pieces_per_chunk, cut - first_piece)
        message, k = count_up(lengths)
        pieces = Ragged.from_lengths(lengths, first_piece[message] + k)
        spread = Stage("spread", channels.src[trees.channel], channels.dst[trees.channel], pieces)
        collect = [_to_roots(channels, roots.repeat(pieces_per_chunk)[:n])] if merges_blocks else []
        if adds:
            stages.append(spread.backwards("add", adds=True))
            stages += [stage.backwards("hand out", adds=False) for stage in collect]
        else:
            stages += [*collect, spread]
    return cut, stages


def shortest_trees(request: Request, site: Site) -> tuple[int, list[Stage]]:
    """For small messages: each block takes the path of least latency, and those of a hop are one message."""
    forward, roots = latency_channels(site), np.arange(request.group.size)
    if COLLECTIVES[request.collective].rooted:
        roots = np.array([request.root])
    elif request.collective == "all_reduce":
        distance = forward.lowest_latency_paths(roots)[0]  # One tree, from the most central rank.
        roots = np.array([np.argmin(distance.max(axis=0) + distance.max(axis=1))])
    stages = []
    for adds in PASSES[request.collective]:
        channels = forward.reversed() if adds else forward
        last = channels.lowest_latency_paths(roots)[1]
        chunk, rank = np.nonzero(last >= 0)
        channel, transfers = bundled(_depths(channels, last)[chunk, rank], last[chunk, rank])
        pieces = Ragged(transfers.starts, chunk[transfers.values])
        spread = Stage("spread", channels.src[channel], channels.dst[channel], pieces)
        stages.append(spread.backwards("add", True) if adds else spread)
    return len(roots), stages


def _levels(request: Request) -> tuple[int, float]:
    """The first and the last refinement level to try. See `_roots`."""
    if request.chunks > 1:
        return 0, 0
    if COLLECTIVES[request.collective].rooted:
        return 0, math.inf
    n = request.group.size
    within_budget = math.floor(math.log2(MESSAGE_BUDGET / n / (n - 1)))
    return min(0, within_budget), math.inf


def _roots(request: Request, level: int) -> Ints:
    """Each chunk's root. Each level doubles the chunks. At level 0 a block has `request.chunks`."""
    n = request.group.size
    if COLLECTIVES[request.collective].rooted:
        return np.full(request.chunks if request.chunks > 1 else _ROOTED_CHUNKS << level, request.root)
    if level >= 0:
        return np.arange(n).repeat(request.chunks << level)
    run = 2**-level  # Ranks whose blocks make one chunk. The middle one is its root.
    first = np.arange(0, n, run)
    return (first + np.minimum(first + run, n) - 1) // 2


def _to_roots(channels: Channels, root_of: Ints) -> Stage:
    """Each rank's block goes to the rank `root_of` it, by the path of least latency."""
    ranks = np.arange(channels.n)
    paths = paths_to(channels, channels.lowest_latency_paths(ranks)[1], ranks, root_of)
    block, hop = count_up(paths.lengths)
    channel, transfers = bundled(hop, paths.values)
    pieces = Ragged(transfers.starts, block[transfers.values])
    return Stage("collect", channels.src[channel], channels.dst[channel], pieces)


def _depths(channels: Channels, last: Ints) -> Ints:
    """The hops from each root to each rank, by pointer jumping up its tree."""
    above = np.where(last < 0, np.arange(channels.n), channels.src[last])
    depth = (last >= 0).astype(np.int64)
    for _ in range(channels.n.bit_length()):
        depth = depth + np.take_along_axis(depth, above, axis=1)
        above = np.take_along_axis(above, above, axis=1)
    return depth
