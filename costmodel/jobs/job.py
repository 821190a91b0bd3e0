"""One schedule on one machine, and what an engine gives back for it. This is all that the engines share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np

from costmodel.inputs.expressions import Expr, Labels
from costmodel.machines import Machine
from costmodel.machines.numbers import Range
from schedules.steps.schedule import Schedule


class Quantity(NamedTuple):
    """What the name in an `Amount` stands for, and the bytes in one element, for cutting it into pieces."""

    value: Expr
    itemsize: int = 1


class Transport(NamedTuple):
    """A protocol as one operation has it. `figures` has keys such as `efficiency` and `gpu.latency`.

    Its times add to the machine's, and its efficiencies multiply. What it leaves out changes nothing.
    """

    protocol: str
    figures: tuple[tuple[str, Expr], ...]


@dataclass(frozen=True, eq=False)
class Job:
    """Structure is fixed. Numbers come from `definitions`, or from the values that a point gives instead."""

    machine: Machine
    build: Callable[[], Schedule]  # On the machine's ranks. May raise `NotApplicable` or `TooLarge`.
    structure: Hashable  # Equal for jobs that build the same schedule on machines of one shape.
    quantities: Mapping[str, Quantity]
    definitions: Mapping[
        str, Expr
    ]  # Every numeric setting, variable and count. Use these, not the machine's.
    ranges: Mapping[str, Range]  # The names that a point may give.
    algorithm: str
    buffer_kind: str | None = None
    transports: tuple[Transport | None, ...] = (None,)  # By the `via` of an amount.
    resident: Mapping[str, Expr] = field(default_factory=dict)  # Bytes of tensors in a memory's fullest copy.
    estimate: Expr | None = None  # Where a design's jobs have these, the least wins, not the fastest.
    depth: int = 1  # The chunks that `auto` tried, where the study gave none and no library decides.

    @property
    def protocol(self) -> str | None:
        return "+".join(dict.fromkeys(t.protocol for t in self.transports if t)) or None

    @property
    def shares_reduction(self) -> bool:
        """Whether the rate of reductions has a limit, which the lanes of a rank then share."""
        rate = self.definitions["reduce_bandwidth"]
        return rate.op != "number" or rate.value != np.inf

    def figure(self, via: int, key: str) -> Expr | None:
        """A figure of one of the job's protocols, if it has it."""
        transport = self.transports[via]
        return dict(transport.figures).get(key) if transport else None

    @property
    def label(self) -> str:
        label = f"{self.algorithm}/{self.protocol}" if self.protocol else self.algorithm
        return f"{label} in {self.depth} chunks" if self.depth > 1 else label

    def no_room(self, memory: str, has_slots: bool) -> str:
        """The reason given where a memory is too small."""
        held = ["tensors"] * (memory in self.resident) + ["slots"] * has_slots
        return f"the {' and '.join(held)} do not fit in {memory}"


class Detail(IntEnum):
    TIME = 0
    BOTTLENECK = 1
    BREAKDOWN = 2


class Priced(NamedTuple):
    """Arrays that broadcast to the shape of the points.

    `bottleneck` is the level, the memory, or the "reduce", "launch", "step", "late", "compute" or "host" that
    takes most of the longest path. `parts` splits the time by the same names, with `.latency` or
    `.bandwidth` after a level, a memory or the host. Each is None if that much detail was not asked for.
    """

    time: np.ndarray  # Infinite where the point is infeasible.
    contended: Any
    reason: Labels  # Empty text where the point is feasible.
    bottleneck: Labels | None = None
    parts: Mapping[str, np.ndarray] | None = None


class Pricer(Protocol):
    def price(self, values: Mapping[str, Any], detail: Detail) -> Priced:
        """Price the points of `values`: numbers or float arrays by name, which broadcast together."""


# An engine prepares a job once, to price any number of points. It passes on what `Job.build` raises.
Engine = Callable[[Job], Pricer]
