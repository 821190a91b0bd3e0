"""Showing an algorithm the links of its groups, with the parameters that its schedule is then made for."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from costmodel.inputs.display import Units
from costmodel.inputs.expressions import Expr, Scope, evaluate_number, name
from costmodel.machines import Machine
from costmodel.machines.machine import Level
from costmodel.machines.numbers import RATIOS
from costmodel.programs.collective import Call
from costmodel.studies.written_units import machine_text
from schedules.algorithm import Algorithm
from schedules.arrays import Ints
from schedules.collectives import Request
from schedules.errors import InputError
from schedules.site import Site, Speeds

SWEPT = "swept"  # Among a design's settings: the names of the numbers that differ from point to point.


@dataclass(frozen=True, kw_only=True)
class MachineSpeeds(Speeds):
    """`settings` has the levels' numbers, of which the study sweeps the bandwidths in `swept`."""

    levels: tuple[Level, ...]
    settings: tuple[tuple[str, float], ...]
    machine: Machine = field(compare=False, repr=False)
    swept: tuple[str, ...] = field(compare=False)

    def link(self, level: int, entry: int, tier: int) -> tuple[float, float]:
        scope, owner = Scope({}, dict(self.settings)), self.levels[level]
        latency = owner.links[entry].latency if entry >= 0 else None
        if latency is None:
            latency = scope[f"{owner.name}.latency"]
        return self.bandwidth(level, entry, tier), latency

    def bandwidth(self, level: int, entry: int, tier: int) -> float:
        return evaluate_number(
            self.machine.link_bandwidth(level, entry, tier), Scope({}, dict(self.settings))
        )

    def __str__(self) -> str:
        """In the units of the machine's own file."""
        machine = self.machine
        return self.described(
            lambda key: Units.of(machine.ranges[key].dimension, [machine_text(machine, key)])
        )

    def described(self, units: Callable[[str], Units]) -> str:
        """The bandwidths and ratios in words. `units` gives those in which to show a setting."""
        parts = [
            f"{key} {units(key).text(value)}"
            for key, value in self.settings
            if key.endswith("bandwidth") or (key.endswith(RATIOS) and (value != 1 or key in self.swept))
        ]
        if any(link.bandwidth is not None for level in self.levels for link in level.links):
            parts.append("the bandwidths in the machine's links")
        return ", ".join(parts)


def speeds_of(
    machine: Machine, settings: Mapping[str, Any], definitions: Mapping[str, Expr]
) -> MachineSpeeds:
    """A design's parameters.

    One that is swept has the machine's own value, so all points get one schedule.
    """
    swept: Collection[str] = settings.get(SWEPT, ())
    scope = Scope(definitions)

    def moves(key: str) -> bool:
        return key in swept or (key in definitions and any(map(moves, definitions[key].names)))

    def value(key: str) -> float:
        is_kept = key in machine.definitions and moves(key)
        return machine[key] if is_kept else evaluate_number(name(key), scope)

    keys = [f"{level}.{key}" for level in machine.network.names for key in ("bandwidth", *RATIOS, "latency")]
    keys = [key for key in keys if key in definitions]
    memory = str(settings.get("buffer_kind") or next(iter(machine.memories), "")).strip().lower()
    return MachineSpeeds(
        value("step_latency"),
        value(f"{memory}.slot_bandwidth") if memory in machine.memories else math.inf,
        value("reduce_bandwidth"),
        levels=machine.levels,
        settings=tuple((key, value(key)) for key in keys),
        machine=machine,
        swept=tuple(key for key in keys if moves(key) and not key.endswith("latency")),
    )


def on_sites(call: Call, algorithm: Algorithm, speeds: MachineSpeeds) -> Call:
    """The call with a site in each request. If the algorithm looks at them, unlike groups get their own."""
    groups: dict[Request, Ints] = {}
    looked = False
    for request, rows in call.groups.items():
        first = replace(request, site=Site(call.machine.network, rows[0], speeds))
        alike = {b"": list(range(len(rows)))}
        with suppress(InputError):  # Building the schedule says so again, in its place.
            looks = bool(len(rows) > 1 or speeds.swept) and algorithm.looks_at_links(first)
            if looks and len(rows) > 1:
                digests = [Site(call.machine.network, row, speeds).digest for row in rows]
                alike = {}
                for index, digest in enumerate(digests):
                    alike.setdefault(digest, []).append(index)
            looked |= looks
        for same in alike.values():
            groups[replace(request, site=Site(call.machine.network, rows[same[0]], speeds))] = rows[same]
    if looked and speeds.swept:
        warnings.warn(
            f"{algorithm.name} makes one schedule, for {speeds}, which is priced as it is at every value of "
            f"{' and '.join(speeds.swept)}. Set a value to have the schedule made for it.",
            stacklevel=2,
        )
    return replace(call, groups=groups)
