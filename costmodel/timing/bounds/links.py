"""The links that some collectives can use, grouped into kinds of equal bandwidth, and their parameters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import mul
from typing import NamedTuple

import numpy as np

from costmodel.inputs.expressions import Expr, call, name, number
from costmodel.machines import Machine
from costmodel.programs.collective import Call
from costmodel.programs.operations import Transport
from schedules.arrays import Floats, Ints


class LinkClass(NamedTuple):
    """A link's bandwidth is its width times `bandwidth`. A constant bandwidth is folded into the width."""

    level: int
    bandwidth: Expr


class UsableLinks:
    """A route keeps to the levels that its ends differ in, and to the rails of ranks that take part.

    A detour round a failed link may use any. `planes` and `copies` flag the usable ones of each level.
    """

    def __init__(self, machine: Machine, calls: Sequence[Call]) -> None:
        self.machine, self.network = machine, machine.network
        groups = [rows for call in calls for rows in call.groups.values()]
        self.ranks = np.flatnonzero(np.bincount(np.concatenate([rows.ravel() for rows in groups])))
        fabrics = self.network.fabrics
        self.levels = [
            k for k, f in enumerate(fabrics) if any(np.ptp(f.position(g), axis=1).any() for g in groups)
        ]
        self.detours = any(machine.levels[k].topology.has_failures for k in self.levels)
        self.reduces = any(machine.levels[k].in_network for k in self.levels)  # In-network reduction.
        reached = np.arange(machine.n_ranks) if self.detours else self.ranks
        if self.detours:
            self.levels = [k for k, level in enumerate(machine.levels) if level.size > 1]
        self.planes = [np.bincount(f.plane(reached), minlength=f.planes) > 0 for f in fabrics]
        self.copies = [
            np.bincount(reached // (f.inner * f.topology.size), minlength=f.outer) > 0 for f in fabrics
        ]
        kinds: dict[LinkClass, int] = {}
        self._tables = {k: self._table(k, kinds) for k in self.levels}
        self.kinds = list(kinds)

    def classify(self, links: Ints) -> tuple[Ints, Floats]:
        """Each link's index in `kinds`, and its width."""
        classes = self.network.classify(links)
        kind, width = np.zeros(len(links), np.int64), classes.width
        for level, (kinds, factors) in self._tables.items():
            on_level = np.flatnonzero(classes.level == level)
            row = np.where(classes.entry[on_level] < 0, -1 - classes.tier[on_level], classes.entry[on_level])
            kind[on_level], width[on_level] = kinds[row], width[on_level] * factors[row]
        return kind, width

    def plain(self, level: int) -> int:
        """The kind of a level's links that are neither named nor oversubscribed."""
        return int(self._tables[level][0][-1])

    def allows(self, links: Ints, levels: Ints) -> np.ndarray:
        allowed = np.zeros(len(links), bool)
        for level in self.levels:
            on_level, fabric = np.flatnonzero(levels == level), self.network.fabrics[level]
            copy, plane, local = fabric.split(links[on_level])
            allowed[on_level] = self.copies[level][copy] & (
                self.planes[level][plane] | fabric.is_common(local // 2)
            )
        return allowed

    def must_cross(self, level: int) -> bool:
        """Whether ranks at different positions in a level can reach each other only over its own links."""
        outer = [self.network.fabrics[k] for k in self.levels if k > level]
        return not any(f.joins_rails or (self.detours and f.planes < f.inner) for f in outer)

    def _table(self, level: int, kinds: dict[LinkClass, int]) -> tuple[Ints, Floats]:
        """A kind and a factor for each named link, and then for each tier, counted from the end."""
        machine, owner = self.machine, self.machine.levels[level]
        rates = [machine.link_bandwidth(level, entry) for entry in range(len(owner.links))]
        rates += [machine.link_bandwidth(level, -1, tier) for tier in range(owner.topology.n_tiers, -1, -1)]
        indices = [
            kinds.setdefault(LinkClass(level, number(1) if rate.op == "number" else rate), len(kinds))
            for rate in rates
        ]
        return np.array(indices), np.array([rate.value if rate.op == "number" else 1.0 for rate in rates])


class BestParameters:
    """A machine's latencies and bandwidths, each at its best over the protocols of `transports`."""

    def __init__(self, machine: Machine, transports: Iterable[Transport | None]) -> None:
        self.machine = machine
        self._protocols: list[Mapping[str, Expr]] = [
            dict(transport.parameters if transport else ()) for transport in dict.fromkeys(transports)
        ] or [{}]

    def time(self, setting: str) -> Expr:
        """A time setting, such as `launch_latency`, plus the least that a protocol adds to it."""
        return self._with_least_added(name(setting), setting)

    def latency(self, level: int) -> Expr:
        """The latency of the level's fastest link."""
        spec = self.machine.levels[level]
        overridden = [link for link in spec.links if link.latency is not None]
        options = [number(min(link.latency or 0 for link in overridden))] if overridden else []
        if sum(link.rail is None for link in overridden) < spec.topology.n_links:
            options.append(name(f"{spec.name}.latency"))
        return self._with_least_added(call("min", *options), f"{spec.name}.latency")

    def rate(self, kind: LinkClass) -> Expr:
        """Bytes a second for each unit of width."""
        keys = ("efficiency", f"{self.machine.levels[kind.level].name}.efficiency")
        factors = [
            reduce(mul, (protocol.get(key, 1) for key in keys), number(1)) for protocol in self._protocols
        ]
        best = call("max", *dict.fromkeys(factors))
        return kind.bandwidth if best == number(1) else kind.bandwidth * best

    def _with_least_added(self, base: Expr, key: str) -> Expr:
        added = dict.fromkeys(protocol.get(key) for protocol in self._protocols)
        return base if None in added else base + call("min", *filter(None, added))
