"""What a timer needs to know of each operation, and what it gives back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from costmodel.inputs.expressions import Scope
from costmodel.programs.job import Values
from costmodel.programs.operations import Send
from costmodel.timing.compiler.features import Term
from costmodel.timing.job_model import JobModel, with_residuals
from costmodel.timing.tape.points import Points
from costmodel.timing.terms import end_of_send
from schedules.arrays import Floats

TIME = "time"  # Of an operation on its own, from when all its ranks start to when the last ends.
SENDER, RECEIVER = "sender", "receiver"  # How long a send holds up each of its ends.
LATE = "late"  # A rank's delay at the start.


class Load(NamedTuple):
    """How long an operation keeps its busiest link of a level busy, or its busiest of one kind there."""

    owner: str
    kind: Term | None = None


class Measure(NamedTuple):
    """Some seconds of the operation at an index. For LATE, the index is a rank."""

    index: int  # type: ignore[assignment]
    what: str | Load = TIME


Seconds = Mapping[Measure, Floats]  # At some points. The arrays broadcast together.


class Timed(NamedTuple):
    """`weights` says how often each measure is on the critical path, so that together they make the `time`.

    `error` is the seconds by which the timer itself may be off. Both come only if they are asked for.
    """

    time: Floats
    weights: Seconds | None = None
    error: Floats | float = 0.0


class Timer(Protocol):
    measures: list[Measure]
    contended: bool  # Whether its time may be an estimate although every measure is exact.

    def timed(self, seconds: Seconds, scope: Scope, with_weights: bool) -> Timed:
        """`scope` has the settings of the points, for counts that are expressions."""

    def slopes(self, seconds: Seconds, scope: Scope) -> Seconds:
        """The derivative of the time by each measure."""


def vectors_of(model: JobModel, what: str | Load) -> Floats:
    """A measure other than TIME is the largest of these multiples of its operation's features."""
    compiled, job = model.whole.parts[0].compiled, model.job
    if isinstance(what, Load):
        kinds = [term for term in compiled.loads if term.owner == what.owner and what.kind in (None, term)]
        return np.concatenate(
            [np.zeros((0, len(compiled.features))), *(compiled.loads[term] for term in kinds)]
        )

    assert isinstance(job.operation, Send)
    return end_of_send(compiled.features, job.operation, job.buffer_kind, receives=what == RECEIVER)


def instruction_of(model: JobModel, given: Iterable[str], what: str | Load) -> int:
    """A measure on the tape of an operation's model."""
    tape = model.tape(given)
    if what not in tape.measures:
        tape.measures[what] = tape.time if what == TIME else tape.largest_of(vectors_of(model, what))
    return tape.measures[what]


def weighted_gradient(
    model: JobModel, values: Values, weights: Mapping[str | Load, Floats]
) -> dict[str, Floats]:
    """Of a weighted sum of an operation's measures, by each of the values."""
    tape, inputs = model.tape(values), {f"weight of {what}": weight for what, weight in weights.items()}
    results = [
        (instruction_of(model, values, what), tape.tape.extra(f"weight of {what}")) for what in weights
    ]
    points = with_residuals(tape, Points({**values, **inputs}), with_slopes=True)
    return dict(zip(values, tape.tape.play(points, tape.gradient(values, results)), strict=True))
