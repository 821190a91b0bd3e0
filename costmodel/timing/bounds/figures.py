"""A machine's figures as expressions, at the best that any of some protocols gives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import reduce
from operator import mul

from costmodel.inputs.expressions import Expr, call, name, number
from costmodel.machines import Machine
from costmodel.programs.operations import Transport
from costmodel.timing.bounds.links import LinkClass


class BestFigures:
    def __init__(self, machine: Machine, transports: Iterable[Transport | None]) -> None:
        self.machine = machine
        self._protocols: list[Mapping[str, Expr]] = [
            dict(transport.figures if transport else ()) for transport in dict.fromkeys(transports)
        ] or [{}]

    def time(self, setting: str) -> Expr:
        """Such as `launch_latency`."""
        return self._with_least_added(name(setting), setting)

    def latency(self, level: int) -> Expr:
        """Of the level's quickest link."""
        owner = self.machine.levels[level]
        own = [link for link in owner.links if link.latency is not None]
        options = [number(min(link.latency or 0 for link in own))] if own else []
        if sum(link.rail is None for link in own) < owner.topology.n_links:
            options.append(name(f"{owner.name}.latency"))
        return self._with_least_added(call("min", *options), f"{owner.name}.latency")

    def rate(self, kind: LinkClass) -> Expr:
        """Bytes a second for each unit of width."""
        keys = ("efficiency", f"{self.machine.levels[kind.level].name}.efficiency")
        factors = [reduce(mul, (own.get(key, 1) for key in keys), number(1)) for own in self._protocols]
        best = call("max", *dict.fromkeys(factors))
        return kind.bandwidth if best == number(1) else kind.bandwidth * best

    def _with_least_added(self, own: Expr, key: str) -> Expr:
        added = dict.fromkeys(protocol.get(key) for protocol in self._protocols)
        return own if None in added else own + call("min", *filter(None, added))
