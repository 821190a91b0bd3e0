"""Flows that share links and memories, each at its max-min fair rate."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence
from functools import partial

import simpy

_SAME_INSTANT = 1e-13  # Flows that end this close together, relative to the clock, differ only by rounding.


class Resource:
    """A link, or a copy of a memory. `part` names it in the breakdown of the time."""

    __slots__ = ("bandwidth", "flows", "part")

    def __init__(self, bandwidth: float, part: str) -> None:
        self.bandwidth, self.part = bandwidth, part
        self.flows: dict[Flow, None] = {}  # Dicts serve as sets here, since their order is deterministic.


class Flow:
    """`resources` has the bytes that each resource carries for a byte of payload: 1 / efficiency."""

    __slots__ = ("done", "left", "limit", "parts", "rate", "resources", "since", "timer")

    def __init__(self, size: float, resources: Mapping[Resource, float], done: simpy.Event) -> None:
        self.left, self.resources, self.done = size, resources, done
        self.rate, self.since, self.limit = 0.0, done.env.now, next(iter(resources))
        self.parts: dict[str, float] = {}
        self.timer: simpy.Event | None = None

    def advance(self, now: float) -> None:
        """Drain at the present rate until `now`."""
        if now > self.since:
            self.left = max(0.0, self.left - self.rate * (now - self.since))
            self.parts[self.limit.part] = self.parts.get(self.limit.part, 0) + now - self.since
            self.since = now


class Sharing:
    """The event loop calls `settle` when nothing more happens at the present instant."""

    def __init__(self, env: simpy.Environment) -> None:
        self.env = env
        self.changed: dict[Resource, None] = {}

    def start(self, size: float, resources: Mapping[Resource, float]) -> simpy.Event:
        """Drain bytes through resources of finite bandwidth. The event's value splits the time by part."""
        flow = Flow(size, resources, self.env.event())
        for resource in resources:
            resource.flows[flow] = self.changed[resource] = None
        return flow.done

    def settle(self) -> None:
        """Give new rates to the flows that are connected to one that began or ended."""
        changed, self.changed = self.changed, {}
        seen: set[Resource] = set()
        for resource in changed:
            if resource.flows and resource not in seen:
                flows, resources = _connected(resource)
                seen.update(resources)
                self._reshare(flows, resources)

    def _reshare(self, flows: list[Flow], resources: list[Resource]) -> None:
        now = self.env.now
        for flow in flows:
            flow.advance(now)
        if len(flows) == 1:  # The commonest case, which needs no filling.
            rates = {resource: resource.bandwidth / use for resource, use in flow.resources.items()}
            flow.limit = min(rates, key=rates.__getitem__)
            flow.rate = rates[flow.limit]
        else:
            fill(resources)
        needs = [flow.left / flow.rate for flow in flows]
        soonest = min(needs)
        horizon = soonest + _SAME_INSTANT * (now + soonest)
        # One timer serves them all: when the first flows end, the others get new rates anyway.
        timer = self.env.timeout(soonest)
        first = [flow for flow, need in zip(flows, needs, strict=True) if need <= horizon]
        timer.callbacks.append(partial(self._finish, first))
        for flow in flows:
            flow.timer = timer

    def _finish(self, flows: list[Flow], timer: simpy.Event) -> None:
        for flow in flows:
            if flow.timer is timer:
                flow.advance(self.env.now)
                for resource in flow.resources:
                    del resource.flows[flow]
                    self.changed[resource] = None
                flow.done.succeed(flow.parts)


def fill(resources: Sequence[Resource]) -> None:
    """Progressive filling: raise all rates together, and fix those of each resource as it becomes full."""
    spare = {resource: resource.bandwidth for resource in resources}
    rising = {resource: sum(flow.resources[resource] for flow in resource.flows) for resource in resources}
    n_rising = {resource: len(resource.flows) for resource in resources}
    shares = [(spare[resource] / rising[resource], index) for index, resource in enumerate(resources)]
    heapq.heapify(shares)
    fixed = set()
    while shares:
        queued, index = heapq.heappop(shares)
        resource = resources[index]
        if not n_rising[resource]:
            continue
        share = spare[resource] / rising[resource]
        if share > queued:  # Some of its flows were fixed elsewhere, which left more for the rest.
            heapq.heappush(shares, (share, index))
            continue
        for flow in resource.flows:
            if flow not in fixed:
                fixed.add(flow)
                flow.rate, flow.limit = share, resource
                for crossed, use in flow.resources.items():
                    spare[crossed] -= share * use
                    rising[crossed] -= use
                    n_rising[crossed] -= 1


def _connected(start: Resource) -> tuple[list[Flow], list[Resource]]:
    flows: dict[Flow, None] = {}
    resources, seen = [start], {start}
    for resource in resources:  # The list grows as it is read.
        for flow in resource.flows:
            if flow not in flows:
                flows[flow] = None
                for other in flow.resources:
                    if other not in seen:
                        seen.add(other)
                        resources.append(other)
    return list(flows), resources
