"""Which pairs of ranks a schedule uses, and the bandwidth that each can count on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from schedules.arrays import Floats, Ints
from schedules.flows import tighter_cuts
from schedules.site import GroupLinks, Site

_WORTH_SHARING = 1.05  # Channels that share no link are priced exactly, which is worth a little speed.
MOST_SHARING = 20_000
_FEW_PAIRS = 4096  # Up to this many, a small message may go straight between any two.
_NEAR = 8  # On a switch, a rank reaches this many ranks after it in one hop, and then every power of two.


class Channels(NamedTuple):
    """One-way channels between ranks, with bytes a second and seconds."""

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

    def islands(self, among: np.ndarray) -> Ints:
        """A label for each rank: the same for ranks that reach each other over the channels `among`."""
        from scipy.sparse import csgraph, csr_matrix

        graph = csr_matrix((self.rate[among], (self.src[among], self.dst[among])), shape=(self.n, self.n))
        return csgraph.connected_components(graph, connection="strong")[1]

    def shortest(self, length: Floats, roots: Ints) -> tuple[Floats, Ints]:
        """From each root to each rank: the distance, and the last channel on the way, or -1."""
        from scipy.sparse import csgraph, csr_matrix

        number = np.full((self.n + 1, self.n), -1, np.int32)
        number[self.src, self.dst] = np.arange(len(self.src))
        graph = csr_matrix((length, (self.src, self.dst)), shape=(self.n, self.n))
        distance, before = csgraph.dijkstra(graph, indices=roots, return_predecessors=True)
        return distance, number[before.clip(min=-1), np.arange(self.n)]

    def quickest(self, roots: Ints) -> tuple[Floats, Ints]:
        """`shortest` for a message of a few bytes."""
        return self.shortest(self.latency + 1 / self.rate, roots)


def all_channels(site: Site) -> Channels:
    """Every pair, with an equal share of each link that it crosses."""
    links = site.links
    return _channels(site, links.route_min(links.capacity / np.bincount(links.routes.values)))


def wide_channels(site: Site) -> Channels:
    """For large messages: as few as fill the links, such as a ring on a switch."""
    shared, packed = all_channels(site), _channels(site, _packed(site))
    if packed.rate.all():
        return packed
    if packed.islands(packed.rate > 0).any():
        return shared
    packed = packed.take(packed.rate > 0)
    if len(shared.src) > MOST_SHARING:
        return packed
    ranks = np.arange(shared.n)
    times = [tighter_cuts(c.src, c.dst, c.rate, np.ones(c.n), ranks)[0] for c in (packed, shared)]
    return shared if times[0] > _WORTH_SHARING * times[1] else packed


def short_channels(site: Site) -> Channels:
    """For small messages: enough that any rank is a few hops from any other."""
    links, channels = site.links, all_channels(site)
    if len(links.src) <= _FEW_PAIRS:
        return channels
    order = np.lexsort(((links.dst - links.src) % channels.n, links.level, links.src))
    _, first, run = np.unique((links.src * 64 + links.level)[order], return_index=True, return_inverse=True)
    place = np.empty(len(order), np.int64)
    place[order] = np.arange(len(order)) - first[run] + 1
    kept = _is_alone(links) | (place <= _NEAR) | (place & (place - 1) == 0)
    return channels if channels.islands(kept).any() else channels.take(kept)


def _channels(site: Site, rate: Floats) -> Channels:
    links, speeds = site.links, site.speeds
    return Channels(
        links.src, links.dst, rate.clip(max=speeds.slot_bandwidth), links.latency + speeds.step_latency
    )


def _is_alone(links: GroupLinks) -> np.ndarray:
    return links.route_max(np.bincount(links.routes.values).astype(float)) == 1


def _packed(site: Site) -> Floats:
    """Each pair in turn takes all that is left on its route: inner levels first, and then the nearest pairs.

    Of pairs with one route, as on a rail that several ranks share, it is the pair with the least so far.
    """
    links, n = site.links, len(site.members)
    alone, spare = _is_alone(links), links.capacity.copy()
    rate = np.where(alone, links.route_min(spare), 0)
    sent, received = np.bincount(links.src, rate, n), np.bincount(links.dst, rate, n)
    inner = np.array(site.network.strides)[links.level]
    changes_rail = site.members[links.src] % inner != site.members[links.dst] % inner
    turn = (links.level * 2 + changes_rail) * n + (links.dst - links.src) % n
    pairs = np.flatnonzero(~alone)
    pairs = pairs[np.argsort(turn[pairs], kind="stable")]
    for batch in np.split(pairs, np.flatnonzero(np.diff(turn[pairs])) + 1) if len(pairs) else ():
        routes = links.routes.take(batch)
        alike: dict[tuple[int, ...], list[int]] = {}
        for pair in batch[np.minimum.reduceat(spare[routes.values], routes.starts[:-1]) > 0].tolist():
            alike.setdefault(tuple(links.routes.at(pair)), []).append(pair)
        for route, rivals in alike.items():
            pair = rivals[np.lexsort((sent[links.src[rivals]], received[links.dst[rivals]]))[0]]
            rate[pair] = spare[list(route)].min()
            spare[list(route)] -= rate[pair]
            sent[links.src[pair]] += rate[pair]
            received[links.dst[pair]] += rate[pair]
    return np.where(rate > 1e-9 * links.route_min(links.capacity), rate, 0)
