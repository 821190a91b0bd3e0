"""All-to-all by balanced routes: each piece is passed from rank to rank along a path of its own."""

from __future__ import annotations

import numpy as np

from schedules.arrays import Floats, Ints, Ragged, count_up
from schedules.collectives import Request
from schedules.errors import TooLarge
from schedules.limits import MAX_RELAYED_BLOCKS
from schedules.site import GroupLinks, Site
from schedules.synthesis.channels import Channels, all_channels, latency_channels
from schedules.synthesis.messages import Stage, bundled, count_earlier_equals

_PIECES = 16_000  # A small group's blocks are cut until there are about this many, to split them over paths.
_MESSAGES = 50_000  # About how many to aim for, which sets the number of rounds.
_ROUNDS = (4, 64)  # The fewest and the most in which the busiest link is to carry its load.
_PASSES = 80  # Of rerouting; fewer where that would take more than `_WORK` steps of shortest paths.
_WORK = 4e8
_IDLE_PRICE = 1e-4  # Even an idle link costs a little, which keeps paths short.
_WORTH_MOVING = 1.02  # A piece may move if its path costs this many times the cheapest.
_LINE_SEARCH_STEPS = 6


def balanced_routes(request: Request, site: Site) -> tuple[int, list[Stage]]:
    """For large messages: the pieces to cut the buffer into, and the messages."""
    channels, links = all_channels(site), site.links
    n = channels.n
    parts = request.chunks if request.chunks > 1 else int(np.clip(_PIECES // n**2, 1, 32))
    src, piece = np.divmod(np.arange(n * n * parts), n * parts)
    paths = _balanced(channels, links, src, piece // parts)
    carried = np.bincount(paths.values, minlength=len(channels.src))
    busy = _busy_times(links, carried)
    rounds = np.clip(_MESSAGES // np.count_nonzero(carried), *_ROUNDS)
    # Each channel keeps the pace at which the busiest link of its route would be full.
    pace = carried * busy.max() / np.maximum(links.route_max(busy), 1e-300) / rounds
    return n * parts, _relayed(channels, paths, parts, _rounds_of_hops(paths, pace))


def shortest_routes(request: Request, site: Site) -> tuple[int, list[Stage]]:
    """For small messages: each block takes the path of least latency, and waits for nothing."""
    channels = latency_channels(site)
    n = channels.n
    paths = paths_to(
        channels, channels.lowest_latency_paths(np.arange(n))[1], *np.divmod(np.arange(n * n), n)
    )
    return n, _relayed(channels, paths, 1, count_up(paths.lengths)[1])


def paths_to(channels: Channels, last: Ints, src: Ints, dst: Ints) -> Ragged:
    """The channels from each of `src` to each of `dst`. `last` is as `Channels.shortest_paths` gives it."""
    going, here = np.flatnonzero(src != dst), dst[src != dst]
    lengths, steps, total = np.zeros(len(src), np.int64), [], 0
    while len(going):
        if (total := total + len(going)) > MAX_RELAYED_BLOCKS:
            raise TooLarge(
                f"its pieces would be passed on more than {MAX_RELAYED_BLOCKS:,} times, which is the limit. "
                "Use a built-in algorithm, or fewer chunks."
            )
        channel = last[src[going], here]
        steps.append((going, channel))
        lengths[going] += 1
        onward = channels.src[channel] != src[going]
        going, here = going[onward], channels.src[channel[onward]]
    paths = Ragged.from_lengths(lengths, np.empty(total, np.int32))
    for back, (going, channel) in enumerate(steps, 1):
        paths.values[paths.starts[going + 1] - back] = channel
    return paths


def _busy_times(links: GroupLinks, carried: Ints) -> Floats:
    """How long each link of the machine is busy, where each channel carries that many bytes."""
    return np.bincount(links.routes.values, carried.repeat(links.routes.lengths)) / links.capacity


def _balanced(channels: Channels, links: GroupLinks, src: Ints, dst: Ints) -> Ragged:
    """A path of channels for each piece, such that the busiest link is busy for as short a time as can be.

    It is the Frank-Wolfe method, with whole pieces, on a smooth maximum of the links' loads:
    `sum(exp(steepness * load / max load))`. Each pass prices every link by its term, finds the cheapest
    paths, and moves a share of the pieces onto them. The share is halved until the sum falls.
    """
    ranks, n_channels, random = np.arange(channels.n), len(channels.src), np.random.default_rng(0)
    _, last = channels.shortest_paths(links.route_sum(1 / links.capacity), ranks)
    paths = paths_to(channels, last, src, dst)
    carried, share = np.bincount(paths.values, minlength=n_channels), 0.3
    n_passes = int(np.clip(_WORK // (channels.n * (n_channels + 10 * channels.n)), 8, _PASSES))
    for steepness in np.geomspace(3, 60, n_passes):
        busy = _busy_times(links, carried)
        prices = np.exp(steepness * (busy / busy.max() - 1))
        channel_cost = links.route_sum((prices + _IDLE_PRICE) / links.capacity)
        distance, last = channels.shortest_paths(channel_cost, ranks)
        cost, cheapest = np.bincount(paths.owners, channel_cost[paths.values], len(src)), distance[src, dst]
        expensive = np.flatnonzero(cost > _WORTH_MOVING * cheapest)
        if not len(expensive):
            continue
        # Those with the most to gain are the likeliest to move.
        gain = (cost - cheapest)[expensive]
        expensive = expensive[np.argsort(-gain * random.random(len(expensive)) ** 4)]
        for _ in range(_LINE_SEARCH_STEPS):
            moved = expensive[: 1 + int(share * len(expensive))]
            new_paths = paths_to(channels, last, src[moved], dst[moved])
            new_carried = carried + np.bincount(new_paths.values, minlength=n_channels)
            new_carried -= np.bincount(paths.take(moved).values, minlength=n_channels)
            exponents = steepness * (_busy_times(links, new_carried) / busy.max() - 1)
            if np.exp(exponents.clip(max=100)).sum() < prices.sum():
                paths, carried = _replaced(paths, moved, new_paths), new_carried
                share *= 1.5
                break
            share /= 2
        share = float(np.clip(share, 1 / len(expensive), 0.5))
    return paths


def _replaced(paths: Ragged, moved: Ints, new_paths: Ragged) -> Ragged:
    indices = np.arange(len(paths.starts) - 1)
    indices[moved] = len(indices) + np.arange(len(moved))
    return Ragged.concatenate((paths, new_paths)).take(indices)


def _rounds_of_hops(paths: Ragged, pace: Floats) -> Ints:
    """The round of each hop. A channel takes `pace` pieces a round, those with the most hops to go first."""
    rounds, longest = np.empty(len(paths.values), np.int64), paths.lengths.max()
    # For each piece that is still on its way: its next hop, and the end of its path.
    hop, end = paths.starts[:-1][paths.lengths > 0], paths.starts[1:][paths.lengths > 0]
    now = 0
    while len(hop):
        order = np.argsort(paths.values[hop] * (longest + 1) - (end - hop), kind="stable")
        hop, end = hop[order], end[order]
        channel = paths.values[hop]
        queued = np.bincount(channel, minlength=len(pace))
        capacity = np.ceil(pace * (now + 1)) - np.ceil(pace * now)
        goes = np.arange(len(hop)) < (np.cumsum(queued) - queued + capacity)[channel]
        rounds[hop[goes]] = now
        hop, now = hop + goes, now + 1
        hop, end = hop[hop < end], end[hop < end]
    return rounds


def _relayed(channels: Channels, paths: Ragged, parts: int, rounds: Ints) -> list[Stage]:
    """There is a path for each piece of each rank, in order. Ranks on the way hold it in scratch pieces."""
    ranks, cut = np.arange(channels.n), channels.n * parts
    first_hops, last_hops = paths.starts[:-1][paths.lengths > 0], paths.starts[1:][paths.lengths > 0] - 1
    channel, hops = bundled(rounds, paths.values)

    # The last hop of a path stores to the output, and each other hop to a scratch piece of its own.
    src, piece = np.divmod(paths.owners, cut)
    stored = cut + src * parts + piece % parts
    is_relayed = np.ones(len(src), bool)
    is_relayed[last_hops] = False
    relayed = hops.values[is_relayed[hops.values]]
    stored[relayed] = 2 * cut + count_earlier_equals(channels.dst[paths.values[relayed]])
    # The first hop reads the input, and each other hop what the one before it stored.
    read = np.roll(stored, 1)
    read[first_hops] = piece[first_hops]

    kept_blocks = Ragged(np.arange(0, cut + 1, parts), np.arange(cut))  # What each rank has for itself.
    sent = Ragged(hops.starts, read[hops.values])
    return [
        Stage("relay", ranks, ranks, kept_blocks, cut + kept_blocks.values),
        Stage("relay", channels.src[channel], channels.dst[channel], sent, stored[hops.values]),
    ]
