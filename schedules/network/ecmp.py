"""Equal-cost multi-path routing: hashing each flow onto one of the real links that a fat tree's uplink pools.

A connection is an ordered pair of ranks. It cuts each message evenly over its queue pairs, and each of those
keeps one path. A flow that leaves a leaf by its k-th uplink reaches the k-th spine, and so enters the other
leaf by its k-th link too. The same holds between pods.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from schedules.arrays import Floats, Ints, Ragged, count_up
from schedules.errors import TooLarge
from schedules.limits import MAX_HASHED_FLOWS
from schedules.network.network import Network

_ROUNDING = 1e-9  # So that 33 / 1.1 is 30 links.


class Ecmp(NamedTuple):
    """How one level hashes. `ratios` are its oversubscriptions, which set the number of real links."""

    level: int
    queue_pairs: int
    seed: int
    ratios: tuple[float, ...]


class Pools(NamedTuple):
    """For each of some links: on each of its `rails` it pools `n_links` real ones, of equal bandwidth.

    A message crosses each rail as `n_flows` flows. All three are 1 where nothing is hashed.
    """

    n_links: Ints
    rails: Ints
    n_flows: Ints
    speed: Floats  # Of one real link, over that of a member's own link on one rail.
    span: Ints  # The consecutive ranks below it: those of a leaf, or of a pod.
    salt: Ints  # Equal for links whose flows take the same real link, as on the way up and on the way down.


class RealHops(NamedTuple):
    """Each takes a `share` of the message at index `hop` of some routes' values, over real link `index`."""

    hop: Ints
    index: Ints  # type: ignore[assignment]
    share: Floats


def pools_of(network: Network, hashed: tuple[Ecmp, ...], links: Ints) -> Pools:
    kinds, ones = network.classify(links), np.ones(len(links), np.int64)
    pools = Pools(ones.copy(), ones.copy(), ones.copy(), np.ones(len(links)), ones.copy(), 0 * ones)
    for level, queue_pairs, seed, ratios in hashed:
        fabric = network.fabrics[level]
        chosen = np.flatnonzero((kinds.level == level) & (kinds.tier > 0))
        tier, rails = kinds.tier[chosen], max(1, fabric.rails // fabric.planes)
        # Rails that share a spine share its links to the core too.
        is_common = fabric.is_common(fabric.split(links[chosen])[2] // 2)
        pools.rails[chosen] = np.where(is_common, 1, rails)
        pools.n_flows[chosen] = queue_pairs * np.where(is_common, rails, 1)
        width = kinds.width[chosen] / pools.rails[chosen] / np.cumprod((1, *ratios))[tier]
        pools.n_links[chosen] = np.ceil(width - _ROUNDING).clip(1, 2**31)
        pools.speed[chosen] = width / pools.n_links[chosen]
        pools.span[chosen] = fabric.inner * np.cumprod((1, *fabric.topology.axes))[tier]
        pools.salt[chosen] = (seed * len(network.names) + level) * 4 + tier
    return pools


def real_hops(pools: Pools, routes: Ragged, src: Ints, dst: Ints) -> RealHops:
    """`routes` holds indices into `pools`. The results are in the order of its hops.

    An in-network step, whose `src` is its `dst`, is spread evenly: its tree is laid out, and not hashed.
    """
    pool, route = routes.values, routes.owners
    is_even = (src == dst)[route]
    n_flows = np.where(is_even, pools.n_links[pool], pools.n_flows[pool]) * pools.rails[pool]
    if n_flows.sum() > MAX_HASHED_FLOWS:
        raise TooLarge(
            f"its flows cross {n_flows.sum():,} hashed links, and the limit is {MAX_HASHED_FLOWS:,}. "
            "Use the model, which gives the mean over hashes."
        )
    hop, flow = count_up(n_flows)
    n_links, rails = pools.n_links[pool[hop]], pools.rails[pool[hop]]
    drawn = _hash(pools.salt[pool[hop]], src[route[hop]], dst[route[hop]], flow)
    index = flow % rails * n_links + np.where(is_even[hop], flow // rails, drawn) % n_links
    width = int(index.max(initial=0)) + 1
    keys, n_together = np.unique(hop * width + index, return_counts=True)
    hop, index = np.divmod(keys, width)
    return RealHops(hop, index, n_together / n_flows[hop])


def _hash(*fields: Ints) -> Ints:
    """Each field in turn goes through the mixing function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    state = np.zeros(len(fields[0]), np.uint64)
    for field in fields:
        state += field.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return (state >> np.uint64(1)).astype(np.int64)
