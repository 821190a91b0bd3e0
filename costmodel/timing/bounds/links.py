"""The links that the messages of some collectives can cross, sorted into kinds of one bandwidth each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from costmodel.inputs.expressions import Expr, number
from costmodel.machines import Machine
from costmodel.programs.collective import Call
from schedules.arrays import Floats, Ints


class LinkClass(NamedTuple):
    """A link carries its width times this. Those whose bandwidth is a plain number have it as their width."""

    level: int
    bandwidth: Expr


class UsableLinks:
    """A route keeps to the levels that its ends differ in, and to the rails of ranks that take part.

    That ends once it has to go round a failure. `planes` and `copies` flag the rest for each level.
    """

    def __init__(self, machine: Machine, calls: Sequence[Call]) -> None:
        self.machine, self.network = machine, machine.network
        groups = [rows for call in calls for rows in call.groups.values()]
        self.ranks = np.flatnonzero(np.bincount(np.concatenate([rows.ravel() for rows in groups])))
        fabrics = self.network.fabrics
        self.levels = [
            k for k, f in enumerate(fabrics) if any(np.ptp(f.position(g), axis=1).any() for g in groups)
        ]
        self.detours = any(link.failed for k in self.levels for link in machine.levels[k].links)
        self.reduces = any(machine.levels[k].in_network for k in self.levels)  # Whether a switch may.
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
        """Each link's place in `kinds`, and its width."""
        found = self.network.classify(links)
        kind, width = np.zeros(len(links), np.int64), found.width
        for level, (places, factors) in self._tables.items():
            own = np.flatnonzero(found.level == level)
            row = np.where(found.entry[own] < 0, -1 - found.tier[own], found.entry[own])
            kind[own], width[own] = places[row], width[own] * factors[row]
        return kind, width

    def plain(self, level: int) -> int:
        """The kind of a level's links that are neither named nor oversubscribed."""
        return int(self._tables[level][0][-1])

    def allows(self, links: Ints, levels: Ints) -> np.ndarray:
        allowed = np.zeros(len(links), bool)
        for level in self.levels:
            own, fabric = np.flatnonzero(levels == level), self.network.fabrics[level]
            copy, plane, local = fabric.split(links[own])
            allowed[own] = self.copies[level][copy] & (
                self.planes[level][plane] | fabric.is_common(local // 2)
            )
        return allowed

    def must_cross(self, level: int) -> bool:
        """Whether ranks at different places in a level can reach each other only over its own links."""
        outer = [self.network.fabrics[k] for k in self.levels if k > level]
        return not any(f.joins_rails or (self.detours and f.planes < f.inner) for f in outer)

    def _table(self, level: int, kinds: dict[LinkClass, int]) -> tuple[Ints, Floats]:
        """A kind and a factor for each named link, and then for each tier, counted from the end."""
        machine, owner = self.machine, self.machine.levels[level]
        rates = [machine.link_bandwidth(level, entry) for entry in range(len(owner.links))]
        rates += [machine.link_bandwidth(level, -1, tier) for tier in range(owner.topology.n_tiers, -1, -1)]
        places = [
            kinds.setdefault(LinkClass(level, number(1) if rate.op == "number" else rate), len(kinds))
            for rate in rates
        ]
        return np.array(places), np.array([rate.value if rate.op == "number" else 1.0 for rate in rates])
