"""The records that describe a machine. All numbers are bytes, seconds, or bytes a second."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from costmodel.inputs.expressions import Expr, Scope, call, evaluate, evaluate_number, name, number
from costmodel.inputs.units import BANDWIDTH
from costmodel.machines import numbers
from costmodel.machines.calibration import Measured
from costmodel.machines.card import machine_card
from costmodel.machines.compute import COMPUTE, COMPUTE_NUMBERS
from costmodel.machines.library import LIBRARY, LIBRARY_NUMBERS, Library
from costmodel.machines.numbers import Range
from schedules.arrays import Ints
from schedules.network import SWITCH, Network, Topology
from schedules.network.ecmp import Ecmp
from schedules.steps.schedule import HOST

RADIX = "radix"
ROUTING, SPRAY, ECMP = "routing", "spray", "ecmp"
FAT_TREE_KEYS = (RADIX, ROUTING, "queue_pairs", "seed")
# The keys of a level that are no numbers.
STRUCTURE_KEYS = ("topology", "shape", "rails", "links", "failed", "in_network", "spine", *FAT_TREE_KEYS)


class Link(NamedTuple):
    """Two members, and the parameters in which their link differs from its level's."""

    ends: tuple[int, int]
    bandwidth: float | None
    latency: float | None
    rail: int | None = None  # None for all of them.
    failed: bool = False

    def written(self) -> dict[str, Any]:
        """As an entry of `links` in Python."""
        a, b = ("switch" if end == SWITCH else end for end in self.ends)
        keys = {"bandwidth": self.bandwidth, "latency": self.latency, "rail": self.rail}
        keys["failed"] = self.failed or None
        return {"from": a, "to": b} | {key: value for key, value in keys.items() if value is not None}


class Hashing(NamedTuple):
    """Of a fat tree that routes by ECMP."""

    queue_pairs: int
    seed: int


class Level(NamedTuple):
    name: str
    topology: Topology
    rails: int
    links: tuple[Link, ...]
    in_network: tuple[str, ...]  # The element types that its switch or routers add, if they multicast.
    hashing: Hashing | None = None

    @property
    def size(self) -> int:
        return self.topology.size

    @property
    def n_live(self) -> int:
        return self.size - len(self.topology.failed)


class PortLimit(NamedTuple):
    """One tier of a fat tree with a stated radix. It cannot be built where a switch needs more `ports`."""

    ports: Expr
    radix: int
    reason: str


class Memory(NamedTuple):
    """`per` names the level with one of these in each member; None is one for the whole machine.

    Accesses to one copy of a `shared` memory divide its bandwidth. Where the file leaves that unsaid,
    `Machine.used_by` decides it.
    """

    name: str
    per: str | None
    shared: bool
    states_sharing: bool = True


class Protocol(NamedTuple):
    """A library's way of sending. Its latencies and ramps add to the machine's; its efficiencies multiply.

    It carries only the algorithms and collectives listed, or all where there is no list. On a machine with
    a library it is a change to the library's own protocols: to the one that it `adjusts`, or else to all.
    On one without, it may stand in for the protocol of NCCL's that it `emulates`.
    """

    name: str
    algorithms: tuple[str, ...] | None
    collectives: tuple[str, ...] | None
    adjusts: str | None = None
    emulates: str | None = None


class AutoLimits(NamedTuple):
    """What `algorithm: auto` may try on a machine without a library. None sets no limit."""

    algorithms: tuple[str, ...] | None = None
    max_chunks: int | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Machine:
    """Levels come innermost first. Numbers are kept by setting name: `machine["sip.bandwidth"]`."""

    name: str
    levels: tuple[Level, ...]
    memories: Mapping[str, Memory]
    host: Memory | None
    protocols: Mapping[str, Protocol]
    library: Library | None
    auto: AutoLimits
    home: str | None
    slots: int | None
    measured: Measured | None  # On a fitted machine.
    definitions: Mapping[str, Expr]  # Every numeric setting, and each level's inventory.
    document: Mapping[str, Any]  # As read, with keys in lower case.
    port_limits: tuple[PortLimit, ...] = ()

    def __getitem__(self, setting: str) -> float:
        return evaluate_number(name(setting), Scope(self.definitions, self.counts))

    def __repr__(self) -> str:
        levels = ", ".join(f"{level.name} ({level.size:,})" for level in self.levels)
        return f"<Machine {self.name} of {self.n_ranks:,} ranks, with the levels {levels}>"

    def _repr_html_(self) -> str:
        return machine_card(f"Machine {self.name} of {self.n_ranks:,} ranks", self.document)

    @cached_property
    def network(self) -> Network:
        return Network(
            *zip(*((level.name, level.topology, level.rails) for level in self.levels), strict=True)
        )

    @property
    def n_ranks(self) -> int:
        return self.network.n_ranks

    @property
    def n_live_ranks(self) -> int:
        return math.prod(level.n_live for level in self.levels)

    @property
    def emulates_nccl(self) -> bool:
        """Whether its protocols stand in for a library."""
        return any(protocol.emulates for protocol in self.protocols.values())

    def unbuildable(
        self, definitions: Mapping[str, Expr], values: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        """Each reason why its switches cannot be wired at some of these points, with a mask of those."""
        scope = Scope(definitions, values)
        masks = {limit.reason: evaluate(limit.ports, scope) > limit.radix for limit in self.port_limits}
        return {reason: mask for reason, mask in masks.items() if mask.any()}

    def hashed_levels(self, definitions: Mapping[str, Expr]) -> tuple[Ecmp, ...]:
        """The levels that route by ECMP, with a design's oversubscriptions, which are then structural."""
        hashed, scope = [], Scope(definitions)
        for k, level in enumerate(self.levels):
            if level.hashing:
                keys = [f"{level.name}.{ratio}" for ratio in numbers.RATIOS[: level.topology.n_tiers]]
                hashed.append(Ecmp(k, *level.hashing, tuple(float(scope[key]) for key in keys)))
        return tuple(hashed)

    def link_bandwidth(self, level: int, entry: int = -1, tier: int = 0) -> Expr:
        """The bandwidth for each unit of a link's width: see `Network.classify`.

        `entry` is its index in the level's `links`, or -1 for an ordinary link, whose `tier` counts the
        oversubscribed tiers below it. The result is a plain number if no setting moves it.
        """
        owner = self.levels[level]
        bandwidth = name(f"{owner.name}.bandwidth")
        if entry < 0:
            for ratio in numbers.RATIOS[:tier]:
                bandwidth /= name(f"{owner.name}.{ratio}")
            return bandwidth
        link = owner.links[entry]
        if link.bandwidth is None:
            return bandwidth
        stated = number(link.bandwidth, BANDWIDTH)
        if link.rail is None or owner.rails <= self.network.strides[level]:
            return stated
        # A message is cut evenly over its rank's rails, and the slowest part sets the time.
        on_all_rails = (
            k for k, other in enumerate(owner.links) if other.rail is None and {*other.ends} == {*link.ends}
        )
        return call("min", stated, self.link_bandwidth(level, next(on_all_rails, -1)))

    def ranks_sharing(self, memory: Memory) -> int:
        """How many consecutive ranks use one copy of a memory, or of the host link."""
        return self.network.strides[self.network.names.index(memory.per)] if memory.per else self.n_ranks

    def used_by(self, groups: Sequence[Ints]) -> Machine:
        """The machine for a job on these ranks.

        A memory that does not say whether it is shared is so if several of the ranks use one copy.
        """
        memories = dict(self.memories)
        for key, memory in self.memories.items():
            if not memory.states_sharing and (sharing := self.ranks_sharing(memory)) > 1:
                copies = np.unique(np.concatenate(groups)) // sharing
                memories[key] = memory._replace(shared=not np.diff(copies).all())
        if memories == self.memories:
            return self
        return self._variants.setdefault(tuple(memories.values()), replace(self, memories=memories))

    @cached_property
    def _variants(self) -> dict[tuple[Memory, ...], Machine]:
        """Those that `used_by` has made. Caches know a machine by its identity."""
        return {}

    @cached_property
    def ranges(self) -> dict[str, Range]:
        """Every numeric setting that this machine can take."""
        ranges = dict(numbers.MACHINE_NUMBERS)
        owners = [(level.name, numbers.LEVEL_NUMBERS) for level in self.levels]
        owners += [(memory, numbers.MEMORY_NUMBERS) for memory in self.memories]
        owners += [(HOST, numbers.HOST_NUMBERS)] if self.host else []
        owners += [(LIBRARY, LIBRARY_NUMBERS)] if self.library else []
        owners += [(COMPUTE, COMPUTE_NUMBERS)]
        for protocol in self.protocols:
            owners.append((protocol, numbers.PROTOCOL_NUMBERS))
            owners += [(f"{protocol}.{level.name}", numbers.PROTOCOL_LEVEL_NUMBERS) for level in self.levels]
        for owner, table in owners:
            ranges |= {f"{owner}.{key}": allowed for key, allowed in table.items()}
        return ranges

    @cached_property
    def structural_settings(self) -> tuple[str, ...]:
        """The settings of this machine that change a schedule, how it is compiled, or the switches."""
        return (
            "home",
            "slots",
            *(f"{level.name}.{key}" for level in self.levels for key in STRUCTURE_KEYS),
            *(f"{memory}.{key}" for memory in self.memories for key in ("per", "shared")),
            *([f"{HOST}.per"] if self.host else []),
            *(f"{LIBRARY}.{key}" for key in (Library._fields if self.library else ())),
        )

    @cached_property
    def counts(self) -> dict[str, int]:
        """For each level: its members in one copy (`size`) and in all (`count`), and its rails."""
        counts = {}
        for k, level in enumerate(self.levels):
            counts[f"{level.name}.size"] = level.size
            counts[f"{level.name}.count"] = self.n_ranks // self.network.strides[k]
            counts[f"{level.name}.rails"] = level.rails
        return counts
