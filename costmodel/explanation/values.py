"""The compiler's terms, units and features as numbers, at one point."""

from __future__ import annotations

import numpy as np

from costmodel.inputs.expressions import Expr, Scope, evaluate
from costmodel.programs.job import Job
from costmodel.timing.compiler.features import Feature, Term, Unit
from costmodel.timing.terms import term_value, unit_value
from schedules.arrays import Floats
from schedules.steps.schedule import LAUNCH


class PointValues:
    """Evaluates at the values in the job's definitions."""

    def __init__(self, job: Job) -> None:
        self.job, self._scope = job, Scope(job.definitions)

    def value(self, expr: Expr) -> float:
        return float(evaluate(expr, self._scope))

    def term(self, term: Term) -> float:
        return self.value(term_value(self.job, term))

    def unit(self, unit: Unit, term: Term | None = None) -> float:
        return self.value(unit_value(self.job, unit, term))

    def features(self, features: list[Feature]) -> Floats:
        """The cost in seconds of one unit of each feature."""
        return np.array([self.term(term) * (self.unit(unit, term) if unit else 1) for term, unit in features])

    @property
    def launch(self) -> float:
        """The wait before a collective's first step."""
        return self.unit(Unit(LAUNCH, 0), Term("launch", "delay"))
