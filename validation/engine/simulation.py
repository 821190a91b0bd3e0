"""The timing rules, as a SimPy process for each lane and each channel."""

from __future__ import annotations

import math
from collections.abc import Generator, Hashable, Mapping, Sequence
from typing import Any

import simpy

from costmodel.machines.machine import Memory
from schedules.steps.schedule import HOST, LAUNCH, Kind
from validation.engine.deadlock import find_deadlock
from validation.engine.layout import Channel, Layout, RealLink
from validation.engine.parameters import Parameters
from validation.engine.sharing import Resource, Sharing
from validation.engine.streams import Streams
from validation.engine.timeline import START, Interval

_SAME_INSTANT = 1 + 1e-11

# An activity takes the span that let it start, and returns the span that it ended with.
Activity = Generator[simpy.Event, Any, int]
Process = Generator[simpy.Event, Any, None]


class Milestones:
    """Things that happen once to a step, each with the span that it came at the end of."""

    def __init__(self, env: simpy.Environment, timeline: list[Interval]) -> None:
        self.env, self.timeline = env, timeline
        self.reached: dict[int, int] = {}
        self._awaited: dict[int, simpy.Event] = {}

    def reach(self, step: int, span: int) -> None:
        self.reached[step] = span
        if step in self._awaited:
            self._awaited.pop(step).succeed()

    def wait(self, steps: Sequence[int], cause: int) -> Activity:
        """Wait for all the steps, and return the latest of their spans and `cause`."""
        for step in steps:
            if step not in self.reached:
                yield self._awaited.setdefault(step, self.env.event())
            if self.timeline[self.reached[step]].end > self.timeline[cause].end:
                cause = self.reached[step]
        return cause


class Simulation:
    """One point of one job."""

    def __init__(self, layout: Layout, parameters: Parameters) -> None:
        self.layout, self.parameters, self.machine = layout, parameters, layout.job.machine
        self.env = simpy.Environment(0.0)
        self.sharing = Sharing(self.env)
        self.streams = Streams(self.env, layout)
        self.timeline = [Interval("start", -1, 0.0, 0.0, {}, START)]
        self.ended = Milestones(self.env, self.timeline)
        self.written = Milestones(self.env, self.timeline)  # By the message's receive.
        self.links: dict[RealLink, Resource] = {}
        for real in dict.fromkeys(real for shares in layout.real_links for real in shares):
            level, bandwidth, _ = parameters.links[real.link]
            self.links[real] = Resource(bandwidth / real.n_pooled, f"{level}.bandwidth")
        self.memories: dict[Hashable, Resource] = {}

    def run(self) -> int:
        """Fill the timeline, and return the span that the last step ended with. Raises `Deadlock`."""
        env = self.env
        for steps in self.layout.lanes.values():
            env.process(self.lane(steps))
        for channel, shares in zip(self.layout.channels, self.layout.real_links, strict=True):
            env.process(self.channel(channel, shares))
        while (now := env.peek()) < math.inf:
            while env.peek() == now:
                env.step()
            self.sharing.settle()
            # Grant a stream only when all work that is ready at this instant, up to rounding, has queued.
            if env.peek() > now * _SAME_INSTANT:
                self.streams.grant_one()
        if len(self.ended.reached) < len(self.layout.kind):
            raise find_deadlock(self.layout, set(range(len(self.layout.kind))) - set(self.ended.reached))
        return max(self.ended.reached.values(), key=lambda span: self.timeline[span].end, default=START)

    def lane(self, steps: list[int]) -> Process:
        last = START
        for step in steps:
            if step in self.layout.waits:
                last = yield from self.ended.wait(self.layout.waits[step], last)
            if step in self.streams.asked_at:
                causes = yield self.streams.ask(step, last)
                last = max(causes, key=lambda span: self.timeline[span].end)
            last = yield from self.step(step, last)
            if step in self.streams.released_at:
                self.streams.release(step, last)
            self.ended.reach(step, last)

    def step(self, step: int, cause: int) -> Activity:
        kind, parameters = self.layout.kind[step], self.parameters
        if kind == Kind.RECEIVE:
            cause = yield from self.written.wait((step,), cause)
            return (yield from self.slot_access("read", step, cause))
        if kind in (Kind.LOAD, Kind.STORE):
            activity, memory = Kind(kind).name.lower(), self.layout.memory_of(step)
            return (yield from self.access(activity, step, memory, parameters.amount(step), None, cause))
        if kind == Kind.REDUCE:
            return (yield from self.reduction(step, cause))
        if kind == Kind.SEND:  # It does not wait for its message, which its channel takes once it has ended.
            seconds = parameters.overhead(step)
            return (yield from self.delay("send", step, {"step": seconds}, cause)) if seconds else cause
        if kind == Kind.COMPUTE:
            name, seconds = "compute", parameters.amount(step) / parameters["compute_rate"]
        elif kind == Kind.DELAY:
            quantity = self.layout.schedule.amounts[self.layout.amount[step]].quantity
            name, seconds = _delay_name(quantity), parameters.amount(step)
        else:
            return cause
        return (yield from self.delay(name, step, {name: seconds}, cause)) if seconds else cause

    def reduction(self, step: int, cause: int) -> Activity:
        """The lanes of a rank share its rate."""
        size, rate, rank = (
            self.parameters.amount(step),
            self.parameters["reduce_bandwidth"],
            self.layout.rank[step],
        )
        if not size or rate == math.inf:
            return cause
        if rank not in self.layout.reducing_in_several_lanes:
            return (yield from self.delay("reduce", step, {"reduce": size / rate}, cause))
        start, adder = self.env.now, self.memories.setdefault(("reduce", rank), Resource(rate, "reduce"))
        parts = yield from self.drain(size, {adder: 1.0})
        return self.record("reduce", step, start, parts, cause)

    def channel(self, channel: Channel, shares: Mapping[RealLink, float]) -> Process:
        parameters, slots, last, via = self.parameters, self.machine.slots, START, None
        for index, (sends, receives) in enumerate(channel.messages):
            if parameters.via(sends[0]) != via:
                via = parameters.via(sends[0])
                latencies, ramps = parameters.latencies(channel, via), parameters.ramps(channel, via)
                links = {
                    self.links[real]: share / parameters.efficiency(parameters.links[real.link].level, via)
                    for real, share in shares.items()
                }
            last = yield from self.ended.wait(sends, last)
            if slots is not None and index >= slots:
                last = yield from self.ended.wait(channel.messages[index - slots].receives, last)
            start, size = self.env.now, self.parameters.amount(sends[0])
            parts = yield from self.drain(size, links)
            last = self.record("drain", sends[0], start, parts, last)
            delays = latencies
            if ramps:
                delays = latencies | {
                    name: latencies.get(name, 0) + r * math.sqrt(size) for name, r in ramps.items()
                }
            self.env.process(self.flight(sends[0], receives, delays, last))

    def flight(self, send: int, receives: Sequence[int], delays: Mapping[str, float], cause: int) -> Process:
        arrived = yield from self.delay("flight", send, delays, cause)
        for receive in receives[1:]:
            self.env.process(self.write(receive, arrived))
        yield from self.write(receives[0], arrived)

    def write(self, receive: int, cause: int) -> Process:
        self.written.reach(receive, (yield from self.slot_access("write", receive, cause)))

    def slot_access(self, activity: str, receive: int, cause: int) -> Activity:
        name = self.layout.job.buffer_kind
        if name is None:
            return self.record(activity, receive, self.env.now, {}, cause)
        size, bandwidth = (
            self.parameters.amount(self.layout.send_of[receive]),
            self.parameters[f"{name}.slot_bandwidth"],
        )
        return (
            yield from self.access(activity, receive, self.machine.memories[name], size, bandwidth, cause)
        )

    def access(
        self, activity: str, step: int, memory: Memory, size: float, slot_bandwidth: float | None, cause: int
    ) -> Activity:
        """The bytes, and then the latency."""
        rate, wait = f"{memory.name}.bandwidth", f"{memory.name}.latency"
        bandwidth, latency = self.parameters[rate], self.parameters[wait]
        if not memory.shared:
            parts = {rate: size / (slot_bandwidth or bandwidth), wait: latency}
            return (yield from self.delay(activity, step, parts, cause))
        # The host link has a direction for loads and another for stores.
        copy = (memory.name, self.layout.copy_of(memory, step), activity if memory.name == HOST else None)
        resources = {self.memories.setdefault(copy, Resource(bandwidth, rate)): 1.0}
        if slot_bandwidth:
            resources[Resource(slot_bandwidth, rate)] = 1.0
        start = self.env.now
        parts = yield from self.drain(size, resources)
        yield self.env.timeout(latency)
        return self.record(activity, step, start, parts | {wait: latency}, cause)

    def drain(
        self, size: float, resources: dict[Resource, float]
    ) -> Generator[simpy.Event, Any, dict[str, float]]:
        limits = {resource: use for resource, use in resources.items() if resource.bandwidth < math.inf}
        return (yield self.sharing.start(size, limits)) if size and limits else {}

    def delay(self, activity: str, step: int, parts: Mapping[str, float], cause: int) -> Activity:
        start = self.env.now
        yield self.env.timeout(sum(parts.values()))
        return self.record(activity, step, start, parts, cause)

    def record(self, activity: str, step: int, start: float, parts: Mapping[str, float], cause: int) -> int:
        self.timeline.append(Interval(activity, step, start, self.env.now, parts, cause))
        return len(self.timeline) - 1


def _delay_name(quantity: str) -> str:
    if quantity == LAUNCH:
        return "launch"
    return "late" if quantity.partition(".")[0] == "late" else "compute"
