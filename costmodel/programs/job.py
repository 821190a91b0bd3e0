"""One schedule on one machine, and what an engine gives back for it. This is all that the engines share."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np

from costmodel.inputs.expressions import Expr, LabelColumn, Labels
from costmodel.machines import Machine
from costmodel.machines.numbers import Range
from schedules.errors import TooLarge
from schedules.steps.compact import CompactSchedule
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
    outline: Callable[[], CompactSchedule]  # On the machine's ranks. May raise `NotApplicable` or `TooLarge`.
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
    rounds: int = 0  # At least so many of its messages follow one another.
    most_steps: float = math.inf  # With more to write out than this, it is not worth pricing.

    def build(self) -> Schedule:
        """The flat schedule."""
        with self.naming_itself():
            return self.outline().expand()

    @contextmanager
    def naming_itself(self) -> Iterator[None]:
        """Says which algorithm is too large."""
        try:
            yield
        except TooLarge as error:
            is_named = str(error).startswith(self.algorithm)
            raise (error if is_named else TooLarge(f"{self.algorithm}: {error}")) from None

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
    `error_estimate` comes with the bottleneck. With `parts`, the model of a program also splits the time by
    the titles of its `operations`, unless it had to compile them together.
    """

    time: np.ndarray  # Infinite where the point is infeasible.
    contended: Any
    reason: Labels  # Empty text where the point is feasible.
    bottleneck: Labels | None = None
    parts: Mapping[str, np.ndarray] | None = None
    error_estimate: Any = 0.0  # The relative error to expect, and 0 where the time is exact.
    operations: Mapping[str, np.ndarray] | None = None


def joined(shape: tuple[int, ...], pieces: Iterable[tuple[Any, Priced]]) -> Priced:
    """The results for a whole shape, from those for the points at each of some indices."""
    time, contended, error = np.full(shape, np.inf), np.zeros(shape, bool), np.zeros(shape)
    reason, bottleneck, splits = LabelColumn(shape), LabelColumn(shape), (dict[str, Any](), dict[str, Any]())
    for index, priced in pieces:
        time[index], contended[index], error[index] = priced.time, priced.contended, priced.error_estimate
        reason.put(index, priced.reason)
        bottleneck.put(index, priced.bottleneck or Labels.of(""))
        for whole, own in zip(splits, (priced.parts, priced.operations), strict=True):
            for key, share in (own or {}).items():
                whole.setdefault(key, np.zeros(shape))[index] = share
    for share in (*splits[0].values(), *splits[1].values()):
        share[np.isinf(time)] = np.nan
    return Priced(time, contended, reason.labels, bottleneck.labels, splits[0], error, splits[1] or None)


class Pricer(Protocol):
    def price(self, values: Mapping[str, Any], detail: Detail) -> Priced:
        """Price the points of `values`: numbers or float arrays by name, which broadcast together."""


# An engine prepares a job once, to price any number of points. It passes on what `Job.build` raises.
Engine = Callable[[Job], Pricer]
