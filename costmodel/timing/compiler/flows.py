"""Everything that takes bandwidth from something that may be shared: a link, a memory, the host link."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from costmodel.machines import Machine, Memory
from costmodel.timing.compiler.features import Term
from costmodel.timing.compiler.messages import Messages
from costmodel.timing.compiler.numbering import number_keys, number_rows
from schedules.arrays import Floats, Ints, Ragged
from schedules.network.ecmp import Ecmp, pools_of, real_hops
from schedules.network.streams import Stream, stream_of
from schedules.network.symmetry import Symmetry
from schedules.steps.schedule import HOST


@dataclass(frozen=True)
class Flows:
    """For each flow: its route, its amount, its round, and whether it is a slot access, with that limit.

    It happens `repeats` times. That is 0 for another member's part in an in-network step, which is one flow.
    """

    route: Ints
    amount: Ints
    round: Ints
    repeats: Floats
    is_slot: np.ndarray

    @classmethod
    def of(cls, route: Ints, amount: Ints, round_: Ints, repeats: Floats | Ints, is_slot: bool) -> Flows:
        route, amount, round_ = (np.asarray(column, np.int32) for column in (route, amount, round_))
        return cls(route, amount, round_, np.asarray(repeats, float), np.broadcast_to(is_slot, len(route)))

    @classmethod
    def joined(cls, parts: list[Flows]) -> Flows:
        return cls(
            *(np.concatenate(column) for column in zip(*(vars(part).values() for part in parts), strict=True))
        )


class Resources:
    """The classes of links and memories in use, and the routes over them. A channel's route has its number.

    One byte takes `scale[r]` times `terms[term[r]]` on resource `r`. The links come first. Beside each value
    of `routes`, `uses` has how many of the route's class cross one resource of that class. `channel_routes`
    has only the links of the channels, once for each hop. `stream_paths` has, by the first channel of an
    in-network step on routers, the paths for the slowest of which it waits.
    """

    def __init__(
        self, machine: Machine, messages: Messages, symmetry: Symmetry, hashed: tuple[Ecmp, ...]
    ) -> None:
        self.machine, self.symmetry = machine, symmetry
        self.terms: list[Term] = []
        # By a memory's name and direction: its first resource and its first route.
        self._memories: dict[tuple[str, bool], tuple[int, int]] = {}
        firsts = np.arange(machine.n_ranks) if symmetry.ranks is None else symmetry.ranks
        self._copies = cache(lambda sharing: np.unique(firsts // sharing))
        streams = _streams(machine, messages)
        crossed, shares = _channel_routes(machine, messages, streams)
        link, first = number_keys(crossed.values)
        keys, uses = symmetry.links(links := crossed.values[first])
        crossed = Ragged(crossed.starts, link)  # The links' own numbers take twice the memory.
        self.uses = uses[link] * shares.repeat(crossed.lengths) if messages.teams else uses[link]
        resource, first = number_keys(keys)
        self.links = links[first]
        self.routes = self.channel_routes = Ragged(crossed.starts, resource := resource[link])
        self.stream_paths = _stream_paths(streams, self.links)
        self.kinds = machine.network.classify(self.links)
        self.pools = pools_of(machine.network, hashed, self.links if hashed else self.links[:0])
        self.is_hashed = bool((self.pools.n_links > 1).any())
        self.shares_links = self.is_hashed or _is_any_shared(resource, self.uses, len(first))
        # How many resources of the machine each stands for.
        self.counts = symmetry.order / symmetry.links(self.links)[1]
        kind, examples = number_rows(self.kinds[:3])
        priced = [link_term(machine, *(int(column[at]) for column in self.kinds[:3])) for at in examples]
        self.term = np.array([self._index_of(term) for term, _ in priced], np.int32)[kind]
        self.scale = np.array([scale for _, scale in priced])[kind] / self.kinds.width

    def draw_real_links(self, messages: Messages) -> None:
        """Put the real links that flows are hashed onto in place of their pools. It needs every rank's steps.

        A pool's first real link keeps its number, and so `channel_routes` still gives the latencies.
        """
        pools, routes = self.pools, self.routes
        hop, index, share = real_hops(pools, routes, messages.src, messages.dst)
        pool = np.concatenate((np.arange(len(self.links)), routes.values[hop]))
        resource, first = number_rows((pool, np.concatenate((np.zeros(len(self.links), np.int64), index))))
        lengths = np.bincount(routes.owners[hop], minlength=len(routes.lengths))
        self.routes, self.uses = (
            Ragged.from_lengths(lengths, resource[len(self.links) :]),
            self.uses[hop] * share,
        )
        of_pool = pool[first]
        self.links, self.term, self.counts = self.links[of_pool], self.term[of_pool], self.counts[of_pool]
        self.kinds = self.machine.network.classify(self.links)
        self.scale = (self.scale * pools.n_links * pools.rails)[of_pool]

    def fixed_latency(self, level: int) -> Floats:
        """For each link: the latency that its entry in this level's `links` gives, or NaN."""
        given = np.array([link.latency for link in self.machine.levels[level].links] + [None], float)
        return given[np.where(self.kinds.level == level, self.kinds.entry, -1)]

    def memory_routes(self, memory: Memory, ranks: Ints, outward: bool = False) -> Ints:
        """The route by which each rank reaches its copy of a shared memory. The host has one each way."""
        sharing = self.machine.ranks_sharing(memory)
        key = memory.name, outward and memory.name == HOST
        copies, within = self._copies(sharing), self.symmetry.within(sharing)
        if key not in self._memories:
            n, first = len(copies), len(self.term)
            self._memories[key] = first, len(self.routes.starts) - 1
            self.term = np.append(
                self.term, np.full(n, self._index_of(Term(memory.name, "bandwidth")), np.int32)
            )
            self.scale = np.append(self.scale, np.ones(n))
            self.uses = np.append(self.uses, np.full(n, within))
            self.counts = np.append(self.counts, np.full(n, self.symmetry.order / within))
            self.routes = Ragged(
                np.append(self.routes.starts, self.routes.starts[-1] + 1 + np.arange(n)),
                np.append(self.routes.values, first + np.arange(n, dtype=np.int32)),
            )
        return self._memories[key][1] + np.searchsorted(copies, self.symmetry.first(ranks) // sharing)

    def describe(self, resource: int) -> str:
        if resource < len(self.links):
            return self.machine.network.describe(int(self.links[resource]))
        first, (name, outward) = max((at, key) for key, (at, _) in self._memories.items() if at <= resource)
        if name != HOST:
            return f"{name} {resource - first}"
        return f"{name} {resource - first} ({'to' if outward else 'from'} the host)"

    def _index_of(self, term: Term) -> int:
        if term not in self.terms:
            self.terms.append(term)
        return self.terms.index(term)


def _is_any_shared(resource: Ints, uses: Floats, n_resources: int) -> bool:
    most = 1 + 1e-9
    return bool(uses.sum() > most * n_resources or np.bincount(resource, uses).max(initial=0) > most)


def link_term(machine: Machine, level: int, entry: int, tier: int) -> tuple[Term, float]:
    """The time of a byte on a link of width 1, as a term and its multiple."""
    owner, bandwidth = machine.levels[level].name, machine.link_bandwidth(level, entry, tier)
    if bandwidth.op == "number":
        return Term(owner, "fixed bandwidth"), 1 / float(bandwidth.value)
    is_usual = bandwidth == machine.link_bandwidth(level, -1, tier)
    return Term(owner, "bandwidth", -1 if is_usual else entry, tier), 1.0


def _streams(machine: Machine, messages: Messages) -> dict[int, Stream]:
    """By the first channel of each in-network step."""
    teams = {team.key: team for team in messages.teams.values()}
    streams = {key: stream_of(machine.network, team) for key, team in teams.items()}
    return {leader: streams[team.key] for leader, team in messages.teams.items()}


def _stream_paths(streams: dict[int, Stream], links: Ints) -> dict[int, Ragged]:
    """With indices into `links` in place of the links."""
    paths = {leader: stream.paths for leader, stream in streams.items() if stream.paths}
    order = np.argsort(links) if paths else links
    return {
        leader: Ragged(starts, order[np.searchsorted(links, crossed, sorter=order)])
        for leader, (starts, crossed) in paths.items()
    }


def _channel_routes(
    machine: Machine, messages: Messages, streams: dict[int, Stream]
) -> tuple[Ragged, Floats]:
    """An in-network step's first channel has all its links, and the others none.

    Also the share of each route that counts. Only one rank of each orbit is written out, so a step whose
    members are in one orbit would otherwise be counted once for each of them.
    """
    routes, shares = machine.network.routes(messages.src, messages.dst), np.ones(len(messages.src))
    if not messages.teams:
        return routes, shares
    leaders, ports = np.array(list(streams)), [stream.links for stream in streams.values()]
    sizes = [len(team.ranks) for team in messages.teams.values()]
    shares[leaders] = np.bincount(messages.leader + 1)[leaders + 1] / sizes
    lengths = routes.lengths
    lengths[leaders] = [len(links) for links in ports]
    at = np.repeat(routes.starts[leaders], lengths[leaders])
    return Ragged.from_lengths(lengths, np.insert(routes.values, at, np.concatenate(ports))), shares
