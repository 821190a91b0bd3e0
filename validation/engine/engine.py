"""The event engine as an `Engine`: a simulation for each point."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Labels
from costmodel.programs.job import Detail, Job, Priced, Pricer
from costmodel.programs.mix_jobs import MixJob
from schedules.errors import InputError
from schedules.steps.schedule import Kind
from validation.engine.layout import Layout
from validation.engine.parameters import Parameters
from validation.engine.simulation import Simulation
from validation.engine.timeline import Interval, add_parts, bottleneck, critical_path


@dataclass(frozen=True)
class Simulated:
    """One simulated point. An infeasible one has an infinite time, a `reason` and no timeline."""

    time: float
    contended: bool
    reason: str = ""
    timeline: Sequence[Interval] = field(default=(), repr=False)  # In the order in which they ended.
    critical_path: Sequence[Interval] = field(default=(), repr=False)  # From time zero to the end.

    @property
    def parts(self) -> dict[str, float]:
        """The time, split as in `Priced.parts`."""
        return add_parts(self.critical_path)

    @property
    def bottleneck(self) -> str:
        return bottleneck(self.parts)


class EventEngine(Pricer):
    """Raises what `job.build` raises, and `TooLarge` for a schedule that is too large to simulate."""

    def __init__(self, job: Job) -> None:
        if isinstance(job, MixJob):
            raise InputError(
                "a deployment's steps make no one schedule, so the event engine cannot run or trace it. "
                "costmodel validate simulates its requests."
            )
        self.job = job
        with job.naming_itself():
            self.layout = Layout(job.flat)
        self.contended = self.layout.contended

    def run(self, point: Mapping[str, float] | None = None) -> Simulated:
        """Simulate the job, with `point` over its defaults. Raises `Deadlock` if it cannot finish."""
        parameters = Parameters(self.layout, point or {})
        if reason := parameters.out_of_memory():
            return Simulated(math.inf, self.layout.contended, reason)
        simulation = Simulation(self.layout, parameters)
        last = simulation.run()
        timeline = simulation.timeline
        path = list(critical_path(timeline, last))[::-1]
        return Simulated(timeline[last].end, self.layout.contended, "", timeline, path)

    def used(self, key: str, values: Mapping[str, Any]) -> np.ndarray:
        """One of the counts of `count_usage`, at each point of `values`."""
        counts = np.empty(np.broadcast_shapes(*map(np.shape, values.values())))
        for index in np.ndindex(counts.shape):
            point = {
                name: float(np.broadcast_to(value, counts.shape)[index]) for name, value in values.items()
            }
            counts[index] = count_usage(self.layout, Parameters(self.layout, point))[key]
        return counts

    def price(self, values: Mapping[str, Any], detail: Detail = Detail.TIME) -> Priced:
        """Simulate each point of `values`, whose arrays broadcast together."""
        shape = np.broadcast_shapes(*map(np.shape, values.values()))
        columns = {name: np.broadcast_to(value, shape) for name, value in values.items()}
        time, reasons, bottlenecks = np.empty(shape), [], []
        parts: dict[str, np.ndarray] = {}
        for index in np.ndindex(shape):
            run = self.run({name: float(column[index]) for name, column in columns.items()})
            time[index] = run.time
            reasons.append(run.reason)
            bottlenecks.append(run.bottleneck)
            for name, seconds in run.parts.items():
                if name not in parts:
                    parts[name] = np.zeros(shape)
                parts[name][index] = seconds
        return Priced(
            time,
            self.layout.contended,
            _labels(reasons, shape),
            _labels(bottlenecks, shape) if detail >= Detail.BOTTLENECK else None,
            parts if detail >= Detail.BREAKDOWN else None,
        )


def _labels(texts: list[str], shape: tuple[int, ...]) -> Labels:
    codes = {text: code for code, text in enumerate(dict.fromkeys(["", *texts]))}
    return Labels(np.array([codes[text] for text in texts], np.int16).reshape(shape), tuple(codes))


def count_usage(layout: Layout, parameters: Parameters) -> dict[str, float]:
    """By "LEVEL.bytes", "MEMORY.bytes", "host.bytes", "reduce.bytes" and "compute.operations"."""
    used, buffer = defaultdict[str, float](float), layout.job.buffer_kind
    for channel in layout.channels:
        size = sum(parameters.amount(message.sends[0]) for message in channel.messages)
        for link in channel.links:
            used[f"{parameters.links[link].level}.bytes"] += size
        if buffer:  # Each receiver writes a message to a slot, and reads it.
            used[f"{buffer}.bytes"] += 2 * size * len(channel.messages[0].receives)
    for step, kind in enumerate(layout.kind):
        if kind in (Kind.LOAD, Kind.STORE):
            used[f"{layout.memory_of(step).name}.bytes"] += parameters.amount(step)
        elif kind in (Kind.REDUCE, Kind.COMPUTE):
            used["reduce.bytes" if kind == Kind.REDUCE else "compute.operations"] += parameters.amount(step)
    return used
