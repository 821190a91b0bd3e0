"""A `Problem` as pymoo's. It has a module of its own so that it pickles and pymoo stays optional."""

from __future__ import annotations

from typing import Any

import numpy as np
from pymoo.core.problem import Problem as Base

from costmodel.search.problem import Problem
from schedules.arrays import Floats


class PymooProblem(Base):
    """Every coordinate is real. A discrete one is rounded, and its bounds give each value an equal share."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        low, high = np.array([variable.bounds for variable in problem.variables], float).reshape(-1, 2).T
        half = np.array([0.0 if variable.kind == "continuous" else 0.5 for variable in problem.variables])
        super().__init__(
            n_var=len(low),
            n_obj=len(problem.objectives),
            n_ieq_constr=len(problem.conditions) + 1,
            xl=low - half,
            xu=high + half,
        )

    def _evaluate(self, x: Floats, out: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        evaluated = self.problem.evaluate_designs(self.problem.designs_at(np.asarray(x, float)))
        out["F"], out["G"] = evaluated.scores, evaluated.violations
