"""One schedule on one machine, and what an engine gives back for it. This is all that the engines share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from costmodel.inputs.expressions import Expr, LabelColumn, Labels
from costmodel.machines import Machine
from costmodel.machines.numbers import Range
from costmodel.programs.collective import Call
from costmodel.programs.excerpts import Split
from costmodel.programs.operations import Communication, Quantity, Transport
from costmodel.programs.program import Program, levels_crossed
from schedules.errors import TooLarge
from schedules.network.ecmp import Ecmp
from schedules.steps.compact import CompactSchedule
from schedules.steps.schedule import Schedule

Values = Mapping[str, Any]  # Some points: numbers or float arrays by name, which broadcast together.


@dataclass(frozen=True, eq=False)
class Job:
    """Structure is fixed. Numbers come from `definitions`, or from the values that a point gives instead."""

    machine: Machine
    compact_schedule: Callable[
        [], CompactSchedule
    ]  # On the machine's ranks. May raise `NotApplicable` or `TooLarge`.
    structure: Hashable  # Equal for jobs that build the same schedule on machines of one shape.
    quantities: Mapping[str, Quantity]
    definitions: Mapping[str, Expr]  # Every numeric setting, variable and count, overriding the machine's.
    ranges: Mapping[str, Range]  # The names that a point may give.
    algorithm: str
    buffer_kind: str | None = None
    transports: tuple[Transport | None, ...] = (None,)  # By the `via` of an amount.
    resident: Mapping[str, Expr] = field(default_factory=dict)  # Bytes of tensors in a memory's fullest copy.
    estimate: Expr | None = None  # Where a design's jobs have these, the least wins, not the fastest.
    depth: int = 1  # The chunks that `auto` tried, where the study gave none and no library decides.
    rounds: int = 0  # At least so many of its messages follow one another.
    all_to_alls: tuple[Call, ...] = ()  # On a large grid, those of its size that its messages amount to.
    most_steps: float = math.inf  # With more to write out than this, it is not worth pricing.
    program: Program | None = None  # None for one operation on its own.
    operation: Communication | None = None  # If it is one of a program's, priced on its own.
    # Where the program has a `graph`: the job of each collective and send on its own, by its index, and what
    # makes the job of the same program with every task written out.
    parts: Mapping[int, Job] = field(default_factory=dict)
    unroll: Callable[[], Job] | None = None
    # Of one collective: any excerpts that give its time. Its argument is `most_steps` of `split_of`.
    split: Callable[[float], Split | None] | None = None
    is_unrolled: bool = False  # Whether it is such a job.

    @cached_property
    def levels(self) -> list[int]:
        """Those that the messages of its `operation` cross."""
        assert self.operation is not None
        return levels_crossed(self.machine.network, self.operation)

    @cached_property
    def hashed_levels(self) -> tuple[Ecmp, ...]:
        return self.machine.hashed_levels(self.definitions)

    @property
    def has_graph(self) -> bool:
        """Whether its program is a pipeline or a task graph, and so has steps only in `flat`."""
        return self.unroll is not None

    @cached_property
    def flat(self) -> Job:
        """The job whose `transports` go with its steps. May raise `TooLarge`."""
        return self.unroll() if self.unroll else self

    def build(self) -> Schedule:
        """The flat schedule."""
        with self.naming_itself():
            return self.compact_schedule().expand()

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

    def parameter(self, via: int, key: str) -> Expr | None:
        """A parameter of one of the job's protocols, if it has it."""
        transport = self.transports[via]
        return dict(transport.parameters).get(key) if transport else None

    @property
    def without_depth(self) -> str:
        return f"{self.algorithm}/{self.protocol}" if self.protocol else self.algorithm

    @property
    def label(self) -> str:
        return f"{self.without_depth} in {self.depth} chunks" if self.depth > 1 else self.without_depth

    def why_it_does_not_fit(self, memory: str, has_slots: bool) -> str:
        """The reason given where a memory is too small."""
        if memory not in self.resident:
            return f"the slots do not fit in {memory}"
        return f"the tensors{' and slots' if has_slots else ''} do not fit in {memory}"


class Detail(IntEnum):
    TIME = 0
    BOTTLENECK = 1
    BREAKDOWN = 2


class Priced(NamedTuple):
    """Arrays that broadcast to the shape of the points.

    `bottleneck` is the level, the memory, or the "reduce", "launch", "step", "late", "compute" or "host" that
    takes most of the longest path. `parts` splits the time by the same names, with `.latency` or
    `.bandwidth` after a level, a memory or the host. Each is None if that much detail was not asked for.
    `error_estimate` comes with the bottleneck.
    """

    time: np.ndarray  # Infinite where the point is infeasible.
    contended: Any
    reason: Labels  # Empty text where the point is feasible.
    bottleneck: Labels | None = None
    parts: Mapping[str, np.ndarray] | None = None
    error_estimate: Any = 0.0  # The relative error to expect, and 0 where the time is exact.
    # A mix's, by the names of their columns, with the time that they go with. Only feasible points' count.
    results: Mapping[str, np.ndarray] | None = None

    def ruled_out(self, where: np.ndarray, reason: str) -> Priced:
        """With some points made infeasible."""
        return self._replace(
            time=np.where(where, np.inf, self.time),
            reason=_relabelled(self.reason, where, reason),
            bottleneck=self.bottleneck and _relabelled(self.bottleneck, where, ""),
            parts={part: np.where(where, np.nan, share) for part, share in (self.parts or {}).items()},
        )


def _relabelled(labels: Labels, where: np.ndarray, text: str) -> Labels:
    return Labels(np.where(where, np.int16(len(labels.names)), labels.codes), (*labels.names, text))


def joined(shape: tuple[int, ...], pieces: Iterable[tuple[Any, Priced]]) -> Priced:
    """The results for a whole shape, from those at some indices. A later piece overrides an earlier."""
    time, contended, error = np.full(shape, np.inf), np.zeros(shape, bool), np.zeros(shape)
    reason, bottleneck = LabelColumn(shape), LabelColumn(shape)
    parts, results = dict[str, Any](), dict[str, Any]()
    for index, priced in pieces:
        time[index], contended[index], error[index] = priced.time, priced.contended, priced.error_estimate
        reason.put(index, priced.reason)
        bottleneck.put(index, priced.bottleneck or Labels.of(""))
        for whole, shares in ((parts, priced.parts), (results, priced.results)):
            for key in whole.keys() - (shares or {}).keys():
                whole[key][index] = 0
            for key, share in (shares or {}).items():
                if key not in whole:
                    whole[key] = np.zeros(shape)
                whole[key][index] = share
    for share in parts.values():
        share[np.isinf(time)] = np.nan
    return Priced(time, contended, reason.labels, bottleneck.labels, parts, error, results or None)


def shape_of(values: Values) -> tuple[int, ...]:
    return np.broadcast_shapes(*map(np.shape, values.values()))


def at_points(values: Values, chosen: np.ndarray) -> dict[str, Any]:
    """The values of the points where `chosen` is set, in a row."""
    return {name: np.broadcast_to(v, chosen.shape)[chosen] if np.ndim(v) else v for name, v in values.items()}


class Pricer(ABC):
    """One job, prepared by an engine for any number of points."""

    job: Job
    contended = False  # Whether a link or a memory is shared.
    is_formula = False  # Whether the time is one formula, which can be compared with others in one pass.
    is_corrected = False  # Whether the time may need a solver, so that it pays to ask for `rough` first.
    is_composed = False  # Whether it puts its operations' times together in a way that may be off.
    is_uncorrected = False  # Whether it needs one, but is too large for that.

    @abstractmethod
    def price(self, values: Values, detail: Detail) -> Priced: ...

    @abstractmethod
    def used(self, key: str, values: Values) -> Any:
        """In the whole machine: "LEVEL.bytes", "MEMORY.bytes", "reduce.bytes" or "compute.operations"."""

    def rough(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """A quick estimate of the time, infinite just where that is, and the least that the time can be."""
        time = self.price(values, Detail.TIME).time
        return time, time

    def least_at_any_depth(self, values: Values) -> np.ndarray:
        """A time that its algorithm cannot beat in any number of chunks."""
        return np.zeros(())

    def time_below(self, values: Values, bar: np.ndarray) -> np.ndarray:
        """The time. It may be rough where it is clearly above `bar`, which is the best rival's."""
        return self.price(values, Detail.TIME).time


# An engine prepares a job. It passes on what `Job.build` raises.
Engine = Callable[[Job], Pricer]
