"""The designs that a front is shown against."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from costmodel.search.problem import Designs, Problem
from costmodel.search.run import Optimization
from costmodel.sweeps.excerpts import feasible_table, random_rows

if TYPE_CHECKING:
    import pandas as pd

MOST_RIVALS = 1000


def rivals_of(problem: Problem) -> pd.DataFrame:
    """The feasible ones of a problem's designs, or of a random sample if it has ranges or many designs."""
    study = problem.study
    problem = Optimization(problem, None, None).problem  # It lists the values of a range of workloads.
    if problem.continuous:
        low, high = np.array([variable.bounds for variable in problem.variables]).T
        rounding = np.array([0 if v.kind == "continuous" else 0.5 for v in problem.variables])
        random = np.random.default_rng(0)
        designs = problem.designs_at(random.uniform(low - rounding, high + rounding, (MOST_RIVALS, len(low))))
    else:
        rows = random_rows(study.n_points, MOST_RIVALS)
        entries = np.array(np.unravel_index(rows, study.shape or (1,))).T
        designs = Designs(entries, np.zeros((len(rows), 0)))
    sweeper = problem.stream_of(designs).sweeper
    return feasible_table(sweeper, np.arange(sweeper.study.n_points))
