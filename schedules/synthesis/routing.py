"""All-to-all by balanced routes: each piece is passed from rank to rank along a path of its own."""

from __future__ import annotations

import numpy as np

from schedules.arrays import Floats, Ints, Ragged, count_up
from schedules.collectives import Request
from schedules.errors import TooLarge
from schedules.limits import MAX_RELAYED_BLOCKS
from schedules.site import GroupLinks, Site
from schedules.synthesis.channels import Channels, all_channels, short_channels
from schedules.synthesis.plan import Stage, bundled, places_among

_PIECES = 16_000  # A small group's blocks are cut until there are about this many, to split them over paths.
_MESSAGES = 50_000
_ROUNDS = (4, 64)  # The fewest and the most in which the busiest link is to carry its load.
_PASSES = 80  # Of rerouting; fewer where that would take more than `_WORK` steps of shortest paths.
_WORK = 4e8


def balanced_routes(request: Request, site: Site) -> tuple[int, list[Stage]]:
    """For large messages: the pieces to cut the buffer into, and the messages."""
    channels, links = all_channels(site), site.links
    n = channels.n
    parts = request.chunks if request.chunks > 1 else int(np.clip(_PIECES // n**2, 1, 32))
    src, piece = np.divmod(np.arange(n * n * parts), n * parts)
    paths = _balanced(channels, links, src, piece // parts)
    carried = np.bincount(paths.values, minlength=len(channels.src))
    busy = _busy(links, carried)
    rounds = np.clip(_MESSAGES // np.count_nonzero(carried), *_ROUNDS)
    # Each channel keeps the pace at which the busiest link of its route would be full.
    pace = carried * busy.max() / np.maximum(links.route_max(busy), 1e-300) / rounds
    return n * parts, _relayed(channels, paths, parts, _rounds(paths, pace))


def shortest_routes(request: Request, site: Site) -> tuple[int, list[Stage]]:
    """For small messages: each block takes the quickest way, and waits for nothing."""
    channels = short_channels(site)
    n = channels.n
    paths = paths_to(channels, channels.quickest(np.arange(n))[1], *np.divmod(np.arange(n * n), n))
    return n, _relayed(channels, paths, 1, count_up(paths.lengths)[1])


def paths_to(channels: Channels, last: Ints, src: Ints, dst: Ints) -> Ragged:
    """The channels from each of `src` to each of `dst`. `last` is as `Channels.shortest` gives it."""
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


def _busy(links: GroupLinks, carried: Ints) -> Floats:
    """How long each link of the machine is busy, where each channel carries that many bytes."""
    return np.bincount(links.routes.values, carried.repeat(links.routes.lengths)) / links.capacity


def _balanced(channels: Channels, links: GroupLinks, src: Ints, dst: Ints) -> Ragged:
    """Links are priced ever more steeply by their load, and some pieces move to cheaper paths while it helps.

    That is the Frank-Wolfe method on a smooth maximum of the loads, with whole pieces.
    """
    ranks, width, random = np.arange(channels.n), len(channels.src), np.random.default_rng(0)

    def lengths(prices: Floats) -> Floats:
        return np.add.reduceat((prices / links.capacity)[links.routes.values], links.routes.starts[:-1])

    paths = paths_to(channels, channels.shortest(lengths(np.ones(len(links.capacity))), ranks)[1], src, dst)
    carried, share = np.bincount(paths.values, minlength=width), 0.3
    passes = int(np.clip(_WORK // (channels.n * (width + 10 * channels.n)), 8, _PASSES))
    for steepness in np.geomspace(3, 60, passes):
        busy = _busy(links, carried)
        prices = np.exp(steepness * (busy / busy.max() - 1))
        length = lengths(prices + 1e-4)  # Even an idle link costs a little, which keeps paths short.
        cheapest, last = channels.shortest(length, ranks)
        paid = np.bincount(paths.owners, length[paths.values], len(src))
        dear = np.flatnonzero(paid > 1.02 * cheapest[src, dst])
        if not len(dear):
            continue
        # Those with the most to gain are the likeliest to move.
        dear = dear[np.argsort((cheapest[src, dst] - paid)[dear] * random.random(len(dear)) ** 4)]
        for _ in range(6):
            moved = dear[: 1 + int(share * len(dear))]
            new = paths_to(channels, last, src[moved], dst[moved])
            change = np.bincount(new.values, minlength=width)
            change -= np.bincount(paths.take(moved).values, minlength=width)
            after = _busy(links, carried + change) / busy.max() - 1
            if np.exp((steepness * after).clip(max=100)).sum() < prices.sum():
                places = np.arange(len(src))
                places[moved] = len(src) + np.arange(len(moved))
                both = (
                    np.concatenate((paths.lengths, new.lengths)),
                    np.concatenate((paths.values, new.values)),
                )
                paths, carried, share = Ragged.from_lengths(*both).take(places), carried + change, share * 1.5
                break
            share /= 2
        share = float(np.clip(share, 1 / len(dear), 0.5))
    return paths


def _rounds(paths: Ragged, pace: Floats) -> Ints:
    """The round of each hop. A channel takes `pace` pieces a round, those with the most hops to go first."""
    rounds, at, longest = np.empty(len(paths.values), np.int64), paths.starts[:-1], paths.lengths.max()
    at, ends = at[paths.lengths > 0], paths.starts[1:][paths.lengths > 0]
    now = 0
    while len(at):
        order = np.argsort(paths.values[at] * (longest + 1) - (ends - at), kind="stable")
        at, ends = at[order], ends[order]
        channel = paths.values[at]
        queues = np.bincount(channel, minlength=len(pace))
        room = np.ceil(pace * (now + 1)) - np.ceil(pace * now)
        goes = np.arange(len(at)) < (np.cumsum(queues) - queues + room)[channel]
        rounds[at[goes]] = now
        at, now = at + goes, now + 1
        at, ends = at[at < ends], ends[at < ends]
    return rounds


def _relayed(channels: Channels, paths: Ragged, parts: int, rounds: Ints) -> list[Stage]:
    """There is a path for each piece of each rank, in order. Ranks on the way hold it in scratch pieces."""
    ranks, cut = np.arange(channels.n), channels.n * parts
    src, piece = np.divmod(paths.owners, cut)
    channel, hops = bundled(rounds, paths.values)
    into, going = cut + src * parts + piece % parts, paths.lengths > 0
    on_the_way = np.ones(len(src), bool)
    on_the_way[paths.starts[1:][going] - 1] = False
    held = hops.values[on_the_way[hops.values]]
    into[held] = 2 * cut + places_among(channels.dst[paths.values[held]])
    taken = np.roll(into, 1)
    taken[paths.starts[:-1][going]] = piece[paths.starts[:-1][going]]
    own = Ragged(np.arange(0, cut + 1, parts), np.arange(cut))
    sent = Ragged(hops.starts, taken[hops.values])
    return [
        Stage("relay", ranks, ranks, own, cut + own.values),
        Stage("relay", channels.src[channel], channels.dst[channel], sent, into[hops.values]),
    ]
