"""One point's parameters: each step's amount, each link's bandwidth and latency, and the memory needed."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from costmodel.inputs.expressions import Expr, Scope
from costmodel.inputs.expressions.columns import evaluate
from costmodel.machines.numbers import A_COUNT
from schedules.steps.schedule import LAUNCH, Amount
from validation.engine.layout import Channel, Layout, LinkKind


class LinkParameters(NamedTuple):
    level: str
    bandwidth: float
    latency: float


class Parameters:
    """Bytes, seconds and bytes a second. `links` are the machine's, and a step's protocol adds to them."""

    def __init__(self, layout: Layout, point: Mapping[str, float]) -> None:
        self.layout, self.job = layout, layout.job
        self.scope = Scope(self.job.definitions, point)
        self._settings: dict[str, float] = {}
        self._protocols = [
            {key: self._value(expr) for key, expr in (transport.parameters if transport else ())}
            for transport in self.job.transports
        ]
        self._amounts = [self._amount_value(amount) for amount in layout.schedule.amounts]
        by_kind = {kind: self._link(kind) for kind in set(layout.link_kinds.values())}
        self.links = {link: by_kind[kind] for link, kind in layout.link_kinds.items()}

    def __getitem__(self, setting: str) -> float:
        if setting not in self._settings:
            value = self._settings[setting] = float(self.scope[setting])
            if setting in self.job.ranges and not self.job.ranges[setting].allows(value):
                self.job.ranges[setting].check(value, setting)
        return self._settings[setting]

    def amount(self, step: int) -> float:
        """A step's bytes, seconds or operations."""
        return self._amounts[self.layout.amount[step]]

    def via(self, step: int) -> int:
        """The index of a step's protocol."""
        return self.layout.schedule.amounts[self.layout.amount[step]].via

    def overhead(self, step: int) -> float:
        """How long a send holds its lane."""
        return self._optional("send_overhead", 0) + self._protocols[self.via(step)].get("send_overhead", 0)

    def efficiency(self, level: str, via: int) -> float:
        return self._protocols[via].get("efficiency", 1) * self._protocols[via].get(f"{level}.efficiency", 1)

    def latencies(self, channel: Channel, via: int) -> dict[str, float]:
        """What each of a channel's messages waits after it has drained, by the name of the part."""
        if channel.paths:
            by_path = [self._waits([self.links[link] for link in path], via) for path in channel.paths]
            return max(by_path, key=lambda parts: sum(parts.values()))
        crossed = [self.links[link] for link in channel.links]
        if channel.in_network:
            tiers = defaultdict(list)
            for number in channel.links:
                tiers[self.layout.link_kinds[number].tier].append(self.links[number])
            # Up to the top switch and down again, over the slowest link of each tier.
            crossed = 2 * [max(tier, key=lambda link: link.latency) for tier in tiers.values()]
        return self._waits(crossed, via)

    def _waits(self, crossed: list[LinkParameters], via: int) -> dict[str, float]:
        parts = {"step": self["step_latency"] + self._protocols[via].get("step_latency", 0)}
        for link in crossed:
            name = f"{link.level}.latency"
            parts[name] = parts.get(name, 0) + link.latency + self._protocols[via].get(name, 0)
        return parts

    def ramps(self, channel: Channel, via: int) -> dict[str, float]:
        """For each level of the route with a ramp: the delay, over the square root of a message's bytes."""
        ramps = {}
        for level in dict.fromkeys(self.links[link].level for link in channel.links):
            ramp = self._optional(f"{level}.ramp", 0) + self._protocols[via].get(f"{level}.ramp", 0)
            if ramp and f"{level}.bandwidth" in self.job.definitions:
                bandwidth = self[f"{level}.bandwidth"] * self.efficiency(level, via)
                ramps[f"{level}.latency"] = math.sqrt(ramp / bandwidth)
        return ramps

    def out_of_memory(self) -> str:
        """Why the tensors and slots do not fit, or empty text if they do."""
        job = self.job
        for name in job.machine.memories:
            has_slots = name == job.buffer_kind and job.machine.slots is not None
            if has_slots or name in job.resident:
                needed = float(evaluate(job.resident[name], self.scope)) if name in job.resident else 0
                needed += self._fullest_slots(name) if has_slots else 0
                if needed > self[f"{name}.capacity"] - self[f"{name}.reserved"]:
                    return job.why_it_does_not_fit(name, has_slots)
        return ""

    def _fullest_slots(self, name: str) -> float:
        machine, held = self.job.machine, defaultdict[int, float](float)
        for channel in self.layout.channels:
            largest = max(self.amount(message.sends[0]) for message in channel.messages)
            slot_bytes = min(machine.slots or 0, len(channel.messages)) * largest
            for receive in channel.messages[0].receives:
                held[self.layout.copy_of(machine.memories[name], receive)] += slot_bytes
        return max(held.values(), default=0)

    def _amount_value(self, amount: Amount) -> float:
        if amount.count == 0:
            return 0.0
        quantity = self.job.quantities[amount.quantity]
        value = float(evaluate(quantity.value, self.scope))
        if not 0 <= value < math.inf:
            A_COUNT.check(value, amount.quantity)
        if amount.quantity == LAUNCH:
            value += self._protocols[amount.via].get(LAUNCH, 0)
        if not amount.cut:
            return amount.count * value
        itemsize = float(quantity.itemsize)
        if amount.rounds_each_piece:
            return amount.count * math.ceil(value / (itemsize * amount.cut)) * itemsize
        return math.ceil(amount.count * value / (itemsize * amount.cut)) * itemsize

    def _link(self, kind: LinkKind) -> LinkParameters:
        level = self.job.machine.levels[kind.level]
        each = self.job.machine.link_bandwidth(kind.level, kind.entry, kind.tier)
        bandwidth = kind.width * self._value(each)
        latency = level.links[kind.entry].latency if kind.entry >= 0 else None
        if latency is None:
            latency = self[f"{level.name}.latency"]
        return LinkParameters(level.name, bandwidth, latency)

    def _value(self, expr: Expr) -> float:
        return float(evaluate(expr, Scope({}, {key: self[key] for key in expr.names})))

    def _optional(self, setting: str, default: float) -> float:
        return self[setting] if setting in self.job.definitions else default
