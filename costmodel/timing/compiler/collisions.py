"""The mean over hashes of a fat tree that routes by ECMP, with its uplinks still pooled.

When n flows are hashed onto the U real links of a pool, their counts on the links are multinomial. A round
ends with the fullest link of any pool. Taking the pools as independent,

    P(round takes at most t) = product over pools of P(no link of the pool has over t / time of one flow)

which gives the round's mean time and its spread. The bytes on the pools are then *stretched*, so that the
busiest takes that mean. Nothing else in the compiler or the solver knows of hashes, and symmetry still holds.

That is all for one round, or for a pipeline. Two kinds of schedule need more:

- A ring runs at the pace of its fullest link, but does not wait for it in every hop. So only the bound by the
  busiest link takes the whole stretch, and the longest path takes that of a usual link.
- Rounds that change partners draw new paths, so the longest path cannot meet the fullest link in each.

Collisions also put ranks out of step, which no formula here follows. Where that matters, a small schedule is
solved on the real links of several seeds, in `contention/seeds.py`, and a large one states a larger error.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from costmodel.timing.compiler.flows import Flows, Resources
from costmodel.timing.compiler.messages import Messages
from costmodel.timing.compiler.numbering import number_rows
from schedules.arrays import Floats, Ints, Ragged, count_up, indices_by_key

# These were chosen against the exact engine's seeds, on the cases that `benchmarks/fabrics.py` draws from its
# seed 0. It reports on others.
_EXCESS_MET = 0.7  # In rounds that draw new paths, the longest path meets this share of the worst delay.
_WORTH_SOLVING = 0.1  # See `Collisions.drift`.
# The error to expect: so many standard deviations between seeds, what any mean may be off by, and what one
# that is not solved may be off by at a drift of 1.
_DEVIATIONS, _OF_THE_MEAN, _OF_DRIFT = 1.7, 0.06, 0.3
_FEW_FLOWS = 256
_TAIL = 10  # Standard deviations. No link is taken to get more flows than that above its mean.


class Collisions(NamedTuple):
    """The factors on the bytes of each hop of the routes: for the longest path, and for the busiest link.

    `spread` is the relative standard deviation between seeds. `drift`, from 0 to 1, is how much the time
    depends on whether the ranks stay in step.
    """

    on_paths: Floats | float = 1.0
    on_links: Floats | float = 1.0
    spread: float = 0.0
    drift: float = 0.0

    @property
    def is_worth_solving(self) -> bool:
        return self.spread > 0 and self.drift > _WORTH_SOLVING

    def error(self, is_solved: bool) -> float:
        """How far one seed may be from the mean, as a share of the time that bytes take."""
        if not self.spread:
            return 0.0
        return _DEVIATIONS * self.spread + _OF_THE_MEAN + (0 if is_solved else _OF_DRIFT * self.drift)


class _Traffic(NamedTuple):
    """What each connection sends over each pool in each round. It all takes the same paths."""

    round: Ints
    pool: Ints
    src: Ints
    dst: Ints
    size: Floats
    copies: Floats  # How many connections on the same pool it stands for, by symmetry.


class _Pool(NamedTuple):
    """Alike pools in one round. Times are in bytes over the bandwidth of a member's link."""

    n_flows: int
    n_links: int
    flow_time: float  # Of one flow on one real link.
    own_time: float  # Of one connection on its member's own link, where it meets no other.
    n_pools: float

    @property
    def even_time(self) -> float:
        """If its flows were sprayed."""
        return self.flow_time * self.n_flows / self.n_links


def expected_collisions(
    flows: Flows, batch: Ints, sizes: Floats, messages: Messages, resources: Resources, is_ring: bool
) -> Collisions:
    """`batch` and `sizes` have each flow's round and its bytes, in any unit that a round's flows share."""
    flow, hop = _hashed_hops(flows, sizes, messages, resources)
    if not len(flow):
        return Collisions()
    pool, route = resources.routes.values[hop], flows.route[flow]
    round_ = number_rows((batch[flow], resources.kinds.level[pool]))[0]
    src, dst = messages.src[route], messages.dst[route]
    entry, first = number_rows((round_, pool, src, dst))
    size, copies = np.bincount(entry, sizes[flow]).astype(float), resources.uses[hop[first]]
    traffic = _Traffic(round_[first], pool[first], src[first], dst[first], size, copies)

    rounds = _pools_by_round(traffic, resources)
    own = np.array([max(pool.own_time for pool in pools) for pools in rounds])
    even = np.array([max(pool.even_time for pool in pools) for pools in rounds])
    fullest, deviation = np.array([_fullest(pools) for pools in rounds]).T
    sprayed, kept = np.maximum(own, even), _share_of_kept_paths(traffic, fullest)
    on_links = on_paths = sprayed + (kept + (1 - kept) * _EXCESS_MET) * (fullest - sprayed)
    drift = 1 - kept
    if is_ring:
        usual = np.minimum(on_links, even + [max(pool.flow_time for pool in pools) for pools in rounds])
        on_paths = usual + (on_links - usual) / max(1, kept * len(rounds))
        if (even > own).any():  # A full pool idles while the ranks are in step, and not once they drift.
            drift = 1.0

    # A route that is used in several rounds keeps the stretch of the busiest.
    busiest_last = np.argsort(even[round_], kind="stable")

    def stretch(times: Floats) -> Floats:
        of_round = np.where(times > own * (1 + 1e-9), times / even, 1)
        of_hop = np.ones(len(resources.routes.values))
        of_hop[hop[busiest_last]] = of_round[round_[busiest_last]]
        return of_hop

    spread = deviation.sum() / on_links.sum() * np.sqrt(kept)
    return Collisions(stretch(on_paths), stretch(on_links), float(spread), drift)


def _pools_by_round(traffic: _Traffic, resources: Resources) -> list[tuple[_Pool, ...]]:
    """Connections of unequal sizes w count as (sum of w)^2 / (sum of w^2) equal ones, which vary as much."""
    pools, carried = resources.pools, traffic.copies * traffic.size
    cell, first = number_rows((traffic.round, traffic.pool))  # A cell is one pool in one round.
    pool, total = traffic.pool[first], np.bincount(cell, carried)
    size = np.bincount(cell, carried * traffic.size) / total
    n_flows = np.rint(total / size * pools.n_flows[pool]).astype(np.int64)
    flow_time = total / (n_flows * pools.rails[pool] * pools.speed[pool])

    # Flows between the same two leaves collide on the way down just as they did on the way up. A pool that
    # has only such flows is half of one draw.
    span = pools.span[traffic.pool]
    pair, first_of_pair = number_rows((cell, traffic.src // span, traffic.dst // span))
    same_leaves = np.bincount(cell[first_of_pair], np.bincount(pair, carried) ** 2) / total**2
    n_pools = resources.counts[pool] * pools.rails[pool] * (1 - same_leaves / 2)

    columns = n_flows, pools.n_links[pool], flow_time, size / pools.rails[pool]
    kind, example = number_rows((traffic.round[first], *columns))
    kinds = list(
        map(_Pool, *(column[example].tolist() for column in columns), np.bincount(kind, n_pools).tolist())
    )
    return [tuple(kinds[k] for k in of_round) for of_round in indices_by_key(traffic.round[first[example]])]


def _share_of_kept_paths(traffic: _Traffic, times: Floats) -> float:
    """The mean correlation between two rounds: 1 if all have the same connections, and 1 / n if none do."""
    n_connections = np.bincount(traffic.round)
    connection = number_rows((traffic.pool, traffic.src, traffic.dst))[0]
    time_of_connection = np.bincount(connection, (times / n_connections)[traffic.round])
    return float(np.square(time_of_connection).sum() / (times / np.sqrt(n_connections)).sum() ** 2)


def _hashed_hops(flows: Flows, sizes: Floats, messages: Messages, resources: Resources) -> tuple[Ints, Ints]:
    """Each crossing of a hashed pool by a message: its flow, and its index among the routes' values."""
    routes, n_channels = resources.routes, len(messages.src)
    hops = np.flatnonzero(resources.pools.n_links[routes.values[: routes.starts[n_channels]]] > 1)
    route = routes.owners[hops]
    is_message = messages.leader[route] < 0
    by_route = Ragged.from_owners(route[is_message], hops[is_message], len(routes.lengths))
    flow, nth = count_up(by_route.lengths[flows.route] * (sizes > 0))
    return flow, by_route.values[by_route.starts[flows.route[flow]] + nth]


@lru_cache(maxsize=4096)
def _fullest(pools: tuple[_Pool, ...]) -> tuple[float, float]:
    """The mean and the standard deviation of the time of a round's slowest link, real or a member's own."""
    least = max(max(pool.own_time, pool.even_time) for pool in pools)
    steps = [np.array([least])]
    for pool in pools:
        mean = pool.n_flows / pool.n_links
        most = min(pool.n_flows, mean + _TAIL * (1 + np.sqrt(mean)))
        steps.append(np.arange(np.ceil(mean), most + 1) * pool.flow_time)
    times = np.unique(np.concatenate(steps).clip(min=least))
    at_most = np.ones(len(times))
    for pool in pools:
        held = np.floor(times / pool.flow_time + 1e-9).clip(max=pool.n_flows).astype(np.int64)
        at_most *= _no_link_has_over(held, pool.n_flows, pool.n_links) ** pool.n_pools
    chance = np.diff(at_most, prepend=0) / at_most[-1]
    mean = float((chance * times).sum())
    return mean, float(np.sqrt((chance * (times - mean) ** 2).sum().clip(min=0)))


def _no_link_has_over(counts: Ints, n_flows: int, n_links: int) -> Floats:
    """The chance of that, for each of `counts`.

    Multinomial counts are independent Poisson counts, given that their sum is `n_flows`. The distribution of
    such a sum is a power in Fourier space. With many flows, the links are as good as independent.
    """
    from scipy.special import bdtr, gammaln

    can_hold_all = counts * n_links >= n_flows
    if n_flows > _FEW_FLOWS:
        return can_hold_all * bdtr(counts, n_flows, 1 / n_links) ** n_links
    k, mean = np.arange(n_flows + 1), n_flows / n_links
    poisson = np.exp(k * np.log(mean) - mean - gammaln(k + 1))
    up_to = np.where(k <= np.append(counts, n_flows)[:, None], poisson, 0)  # The last row is not cut off.
    sums = np.fft.irfft(np.fft.rfft(up_to, 4 * n_flows + 64) ** n_links)[:, n_flows]
    return can_hold_all * (sums[:-1] / sums[-1]).clip(0, 1)
