"""Everything that takes bandwidth from something that may be shared: a link, a memory, the host link."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from costmodel.machines import Machine, Memory
from costmodel.model.compiler.features import Term
from costmodel.model.compiler.messages import Messages
from costmodel.model.compiler.numbering import number_keys, number_rows
from schedules.arrays import Floats, Ints, Ragged
from schedules.steps.schedule import HOST


@dataclass(frozen=True)
class Flows:
    """For each flow: its route, its amount, its round, and whether it is a slot access, with that limit.

    A flow that is not `counted` is another member's part in an in-network step, which is one flow in all.
    """

    route: Ints
    amount: Ints
    round: Ints
    counted: np.ndarray
    is_slot: np.ndarray

    @classmethod
    def of(cls, route: Ints, amount: Ints, round_: Ints, counted: np.ndarray | bool, is_slot: bool) -> Flows:
        whole = (np.asarray(column, np.int32) for column in (route, amount, round_))
        return cls(*whole, np.broadcast_to(counted, len(route)), np.broadcast_to(is_slot, len(route)))  # type: ignore[call-arg]

    @classmethod
    def joined(cls, parts: list[Flows]) -> Flows:
        return cls(
            *(np.concatenate(column) for column in zip(*(vars(part).values() for part in parts), strict=True))
        )


class Resources:
    """The links and memories in use, and the routes over them. A channel's route has the channel's number.

    One byte takes `scale[r]` times `terms[term[r]]` on resource `r`. The links come first.
    """

    def __init__(self, machine: Machine, messages: Messages) -> None:
        self.machine = machine
        self.terms: list[Term] = []
        self.memories: dict[tuple[str, bool], tuple[int, int]] = {}  # The first resource and the first route.
        crossed = _channel_routes(machine, messages)
        resource, first = number_keys(crossed.values)
        self.links = crossed.values[first]
        self.routes = Ragged(crossed.starts, resource)
        self.kinds = machine.network.classify(self.links)
        self.shares_links = len(resource) > len(self.links)
        kind, examples = number_rows(self.kinds[:3])
        priced = [_link_term(machine, *(int(column[at]) for column in self.kinds[:3])) for at in examples]
        self.term = np.array([self._place(term) for term, _ in priced], np.int32)[kind]
        self.scale = np.array([scale for _, scale in priced])[kind] / self.kinds.width

    def own_latency(self, level: int) -> Floats:
        """For each link: the latency that its entry in this level's `links` gives, or NaN."""
        given = np.array([link.latency for link in self.machine.levels[level].links] + [None], float)
        return given[np.where(self.kinds.level == level, self.kinds.entry, -1)]

    def memory_routes(self, memory: Memory, ranks: Ints, outward: bool = False) -> Ints:
        """The route by which each rank reaches its copy of a shared memory. The host has one each way."""
        sharing = self.machine.ranks_sharing(memory)
        key = memory.name, outward and memory.name == HOST
        if key not in self.memories:
            copies, first = self.machine.n_ranks // sharing, len(self.term)
            self.memories[key] = first, len(self.routes.starts) - 1
            self.term = np.append(
                self.term, np.full(copies, self._place(Term(memory.name, "bandwidth")), np.int32)
            )
            self.scale = np.append(self.scale, np.ones(copies))
            self.routes = Ragged(
                np.append(self.routes.starts, self.routes.starts[-1] + 1 + np.arange(copies)),
                np.append(self.routes.values, first + np.arange(copies, dtype=np.int32)),
            )
        return self.memories[key][1] + ranks // sharing

    def describe(self, resource: int) -> str:
        if resource < len(self.links):
            return self.machine.network.describe(int(self.links[resource]))
        first, (name, outward) = max((at, key) for key, (at, _) in self.memories.items() if at <= resource)
        return f"{name} {resource - first}" + (
            (" (to the host)" if outward else " (from the host)") * (name == HOST)
        )

    def _place(self, term: Term) -> int:
        if term not in self.terms:
            self.terms.append(term)
        return self.terms.index(term)


def _link_term(machine: Machine, level: int, entry: int, tier: int) -> tuple[Term, float]:
    """The time of a byte on a link of width 1, as a term and its multiple."""
    owner, bandwidth = machine.levels[level].name, machine.link_bandwidth(level, entry, tier)
    if bandwidth.op == "number":
        return Term(owner, "fixed bandwidth"), 1 / float(bandwidth.value)
    is_usual = bandwidth == machine.link_bandwidth(level, -1, tier)
    return Term(owner, "bandwidth", -1 if is_usual else entry, tier), 1.0


def _channel_routes(machine: Machine, messages: Messages) -> Ragged:
    """An in-network step's first channel has all its links, and the others none."""
    routes = machine.network.routes(messages.src, messages.dst)
    members = np.flatnonzero(messages.leader >= 0)
    if not len(members):
        return routes
    members = members[np.argsort(messages.leader[members], kind="stable")]
    leaders, starts = np.unique(messages.leader[members], return_index=True)
    ports = [machine.network.ports(messages.src[group]) for group in np.split(members, starts[1:])]
    lengths = routes.lengths
    lengths[leaders] = [len(links) for links in ports]
    at = np.repeat(routes.starts[leaders], lengths[leaders])
    return Ragged.from_lengths(lengths, np.insert(routes.values, at, np.concatenate(ports)))
