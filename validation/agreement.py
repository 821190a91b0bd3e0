"""How closely the two engines agree on some points, and whether that is close enough."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

SAMPLES = 32
BOUND = 1e-9  # On the worst uncontended point.
CONTENDED_BOUND = 0.08  # On the 95th percentile of the contended ones: the target for any one algorithm.


def relative_error(value: float, truth: float) -> float:
    """Zero for equal times, even infinite ones; otherwise infinite unless both are finite."""
    if value == truth:
        return 0.0
    return abs(value - truth) / truth if 0 < truth < math.inf and math.isfinite(value) else math.inf


class Answer(NamedTuple):
    """What one engine says of one point."""

    time: float
    contended: bool
    reason: str


class Comparison(NamedTuple):
    """`row` is the point's index in the study's table, and `point` names its values on the axes."""

    row: int
    point: str
    model: Answer
    event: Answer
    is_program: bool = False  # For a program, the model's `contended` flag is the one that counts.

    @property
    def error(self) -> float:
        return relative_error(self.model.time, self.event.time)

    @property
    def conflict(self) -> str:
        """How the engines differ in anything but the time, or empty text."""
        if self.model.reason != self.event.reason:
            model, event = (answer.reason or "it is feasible" for answer in (self.model, self.event))
            return f"the model says that {model}, and the event engine that {event}"
        if self.model.contended != self.event.contended and not self.is_program:
            return f"only the {'model' if self.model.contended else 'event engine'} calls it contended"
        return ""


class Skipped(NamedTuple):
    row: int
    point: str
    reason: str


class Errors(NamedTuple):
    """The relative errors of some points."""

    points: int
    median: float
    p95: float
    worst: Comparison


@dataclass(frozen=True)
class Agreement:
    """The two engines on a sample of a study's `n_points` points."""

    n_points: int
    compared: tuple[Comparison, ...]
    skipped: tuple[Skipped, ...]  # Too large to simulate.
    bound: float = BOUND
    contended_bound: float = CONTENDED_BOUND

    @property
    def uncontended(self) -> Errors | None:
        """None if there is no such point."""
        return self._errors(False)

    @property
    def contended(self) -> Errors | None:
        """None if there is no such point."""
        return self._errors(True)

    @property
    def infeasible(self) -> int:
        """How many points both engines call infeasible."""
        return sum(bool(c.model.reason and c.event.reason) for c in self.compared)

    @property
    def failures(self) -> list[str]:
        """A sentence for each check that failed."""
        failures = [f"row {c.row} ({c.point}): {c.conflict}." for c in self.compared if c.conflict]
        exact, estimated = self.uncontended, self.contended
        if exact and not exact.worst.error <= self.bound:
            failures.append(
                f"an uncontended point is off by {exact.worst.error:.2g}; the bound is {self.bound:g}."
            )
        if estimated and not estimated.p95 <= self.contended_bound:
            failures.append(
                f"contended points are off by {100 * estimated.p95:.3g}% at the 95th percentile; "
                f"the bound is {100 * self.contended_bound:g}%."
            )
        if not self.compared:
            failures.append("every sampled point is too large to simulate, so nothing was checked.")
        return failures

    @property
    def passed(self) -> bool:
        return not self.failures

    def _errors(self, contended: bool) -> Errors | None:
        chosen = [
            c
            for c in self.compared
            if (c.model if c.is_program else c.event).contended == contended
            and not (c.model.reason or c.event.reason)
        ]
        if not chosen:
            return None
        with np.errstate(invalid="ignore"):  # An infinite error gives NaN, which meets no bound.
            median, p95 = np.percentile([c.error for c in chosen], (50, 95))
        return Errors(len(chosen), float(median), float(p95), max(chosen, key=lambda c: c.error))
