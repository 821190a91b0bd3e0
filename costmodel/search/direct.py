"""A structure's objectives and constraints on the same tape as its time, for calls on a few points.

Such a call spends its time in Python: on each node of each formula, and on each result that the chain rule
passes through. Playing one tape avoids both. It answers only where all is finite and in range, and leaves the
other points, and formulas of text or of parts of the time, to `Pricing`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Expr
from costmodel.machines.energy import OPERATIONS, REDUCED
from costmodel.sweeps.pricing import Pricing
from costmodel.timing.job_model import JobModel, with_residuals
from costmodel.timing.job_tape import JobTape
from costmodel.timing.tape.points import Points
from costmodel.timing.tape.tape import Tape
from schedules.arrays import Floats
from schedules.errors import InputError

_TIMES = ("time_s", "unconstrained_time_s")


class DirectTape:
    """Some formulas of a design that has one job. Raises `InputError` if a tape cannot hold them."""

    def __init__(
        self, pricing: Pricing, model: JobModel, formulas: Sequence[Expr], given: Collection[str]
    ) -> None:
        self._tape = tape = _StudyTape(pricing, model, frozenset(given))
        self._choice = pricing.choice
        self._formulas = tuple(map(tape.write, formulas))
        self._results = (*self._formulas, tape.job_tape.time, *dict.fromkeys(tape.compared))
        self._slopes: dict[tuple[int, tuple[str, ...]], tuple[int, ...]] = {}

    @classmethod
    def of(cls, pricing: Pricing, formulas: Sequence[Expr], given: Collection[str]) -> DirectTape | None:
        choice = pricing.choice
        model = None if choice.options or len(choice.jobs) != 1 else choice.prepared.get(0)
        if not isinstance(model, JobModel):
            return None
        try:
            return cls(pricing, model, formulas, given)
        except InputError:
            return None

    def values(self, values: Mapping[str, Any]) -> Floats | None:
        """By formula and point."""
        played = self._play(values, self._results, with_slopes=False)
        return None if played is None else played[: len(self._formulas)]

    def with_slopes(
        self, values: Mapping[str, Any], count: int, names: tuple[str, ...]
    ) -> tuple[Floats, Floats] | None:
        """The `values`, and the derivatives of the first `count` formulas by point, formula and name."""
        if (count, names) not in self._slopes:
            gradients = (self._tape.job_tape.gradient(names, [(f, None)]) for f in self._formulas[:count])
            self._slopes[count, names] = tuple(slope for gradient in gradients for slope in gradient)
        played = self._play(values, self._results + self._slopes[count, names], with_slopes=True)
        if played is None:
            return None
        slopes = played[len(self._results) :].reshape(count, len(names), played.shape[1])
        return played[: len(self._formulas)], slopes.transpose(2, 0, 1)

    def _play(self, values: Mapping[str, Any], results: tuple[int, ...], with_slopes: bool) -> Floats | None:
        points = Points({key: values[key] for key in self._tape.given})
        try:
            points = with_residuals(self._tape.job_tape, points, with_slopes=with_slopes)
            played = self._tape.play(points, results)
        except InputError:  # A setting is out of range.
            return None
        if self._choice.unbuildable(values):
            return None
        return played if np.isfinite(played).all() else None


class _StudyTape(Tape):
    """A tape on which the time, and the bytes that the job moves, are names too."""

    def __init__(self, pricing: Pricing, model: JobModel, given: frozenset[str]) -> None:
        job, self._model, self._known = model.job, model, pricing.study.results
        self._not_numbers = given - job.ranges.keys()
        # The tape's min and max may drop an operand that is NaN, so a formula's operands are checked too.
        self.compared: list[int] = []
        super().__init__({**pricing.definitions, **job.definitions}, job.ranges, given - self._not_numbers)
        self.job_tape = JobTape(job, model.whole, self.given, self)
        self.compared.clear()

    def named(self, name: str) -> int:
        if name in self.definitions:
            return super().named(name)
        if name in _TIMES:
            return self.job_tape.time
        family, owner = self._known[name].member if name in self._known else ("", "")
        if family == "OWNER.bytes":
            return self.write(self._model.usage(f"{owner}.bytes"))
        if name in self._known and name in (REDUCED, OPERATIONS):
            return self.write(self._model.usage(name))
        raise InputError(f"{name} is no number on a tape.")

    def _operation(self, name: str, a: int, b: int) -> int:
        if name in ("min", "max"):
            self.compared += a, b
        return super()._operation(name, a, b)
