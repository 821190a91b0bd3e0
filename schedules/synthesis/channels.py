"""Which pairs of ranks a schedule uses, and the bandwidth that each can count on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from schedules.arrays import Floats, Ints, indices_by_key
from schedules.flows import tighter_cuts
from schedules.site import GroupLinks, Site

# Channels that share no link are priced exactly, so those that share must be this much faster to be chosen.
_MIN_GAIN_FROM_SHARING = 1.05
MAX_SHARING_CHANNELS = 20_000  # With more pairs than this, channels share links only if they must.
_FEW_PAIRS = 4096  # Up to this many pairs, a small message may go straight between any two.
_NEAR = 8  # On a switch, a rank reaches this many ranks after it in one hop, and then every power of two.


class Channels(NamedTuple):
    """One-way channels between ranks. `rate` is in bytes a second, and `latency` in seconds."""

    src: Ints
    dst: Ints
    rate: Floats
    latency: Floats

    @property
    def n(self) -> int:
        return int(max(self.src.max(), self.dst.max())) + 1

    def reversed(self) -> Channels:
        return self._replace(src=self.dst, dst=self.src)

    def take(self, chosen: np.ndarray) -> Channels:
        return Channels(*(column[chosen] for column in self))

    def components(self, among: np.ndarray) -> Ints:
        """Each rank's strongly connected component over the channels `among`. All 0 if there is only one."""
        from scipy.sparse import csgraph, csr_matrix

        graph = csr_matrix((self.rate[among], (self.src[among], self.dst[among])), shape=(self.n, self.n))
        return csgraph.connected_components(graph, connection="strong")[1]

    def shortest_paths(self, length: Floats, roots: Ints) -> tuple[Floats, Ints]:
        """From each root to each rank: the distance, and the last channel on the way, or -1."""
        from scipy.sparse import csgraph, csr_matrix

        channel_between = np.full((self.n + 1, self.n), -1, np.int32)
        channel_between[self.src, self.dst] = np.arange(len(self.src))
        graph = csr_matrix((length, (self.src, self.dst)), shape=(self.n, self.n))
        distance, predecessor = csgraph.dijkstra(graph, indices=roots, return_predecessors=True)
        return distance, channel_between[predecessor.clip(min=-1), np.arange(self.n)]

    def lowest_latency_paths(self, roots: Ints) -> tuple[Floats, Ints]:
        """`shortest_paths` for a message of a few bytes."""
        return self.shortest_paths(self.latency + 1 / self.rate, roots)


def all_channels(site: Site) -> Channels:
    """Every pair, with an equal share of each link that it crosses."""
    links = site.links
    return _channels(site, links.route_min(links.capacity / np.bincount(links.routes.values)))


def bandwidth_channels(site: Site) -> Channels:
    """For large messages: as few as fill the links, such as a ring on a switch."""
    shared, packed = all_channels(site), _channels(site, _greedy_rates(site))
    if packed.rate.all():
        return packed
    if packed.components(packed.rate > 0).any():  # They do not connect all the ranks.
        return shared
    packed = packed.take(packed.rate > 0)
    if len(shared.src) > MAX_SHARING_CHANNELS:
        return packed
    is_sharing_faster = _all_gather_time(packed) > _MIN_GAIN_FROM_SHARING * _all_gather_time(shared)
    return shared if is_sharing_faster else packed


def latency_channels(site: Site) -> Channels:
    """For small messages: enough that any rank is a few hops from any other."""
    links, channels = site.links, all_channels(site)
    if len(links.src) <= _FEW_PAIRS:
        return channels
    # Number each rank's neighbours on each level from 1, in order of their distance round the ranks.
    order = np.lexsort(((links.dst - links.src) % channels.n, links.level, links.src))
    _, first, run = np.unique((links.src * 64 + links.level)[order], return_index=True, return_inverse=True)
    nth = np.empty(len(order), np.int64)
    nth[order] = np.arange(len(order)) - first[run] + 1
    is_power_of_two = nth & (nth - 1) == 0
    kept = _shares_no_link(links) | (nth <= _NEAR) | is_power_of_two
    return channels if channels.components(kept).any() else channels.take(kept)


def _all_gather_time(channels: Channels) -> float:
    """The time of the tightest cut, where every rank has a byte for all the others."""
    return tighter_cuts(channels.src, channels.dst, channels.rate, np.ones(channels.n), range(channels.n))[0]


def _channels(site: Site, rate: Floats) -> Channels:
    links, speeds = site.links, site.speeds
    return Channels(
        links.src, links.dst, rate.clip(max=speeds.slot_bandwidth), links.latency + speeds.step_latency
    )


def _shares_no_link(links: GroupLinks) -> np.ndarray:
    return links.route_max(np.bincount(links.routes.values).astype(float)) == 1


def _greedy_rates(site: Site) -> Floats:
    """Each pair in turn takes all that is left on its route: inner levels first, and then the nearest pairs.

    Of pairs with one route, as on a rail that several ranks share, it is the pair with the least so far.
    """
    links, n = site.links, len(site.members)
    is_unshared, spare = _shares_no_link(links), links.capacity.copy()
    rate = np.where(is_unshared, links.route_min(spare), 0)
    sent, received = np.bincount(links.src, rate, n), np.bincount(links.dst, rate, n)
    inner = np.array(site.network.strides)[links.level]
    changes_rail = site.members[links.src] % inner != site.members[links.dst] % inner
    priority = (links.level * 2 + changes_rail) * n + (links.dst - links.src) % n
    sharing = np.flatnonzero(~is_unshared)
    for chosen in indices_by_key(priority[sharing]):
        pairs = sharing[chosen]
        routes = links.routes.take(pairs)
        has_spare = np.minimum.reduceat(spare[routes.values], routes.starts[:-1]) > 0
        pairs_by_route: dict[tuple[int, ...], list[int]] = {}
        for pair in pairs[has_spare].tolist():
            pairs_by_route.setdefault(tuple(links.routes.at(pair)), []).append(pair)
        for route, rivals in pairs_by_route.items():
            pair = rivals[np.lexsort((sent[links.src[rivals]], received[links.dst[rivals]]))[0]]
            rate[pair] = spare[list(route)].min()
            spare[list(route)] -= rate[pair]
            sent[links.src[pair]] += rate[pair]
            received[links.dst[pair]] += rate[pair]
    return np.where(rate > 1e-9 * links.route_min(links.capacity), rate, 0)  # Drop what only rounding left.
