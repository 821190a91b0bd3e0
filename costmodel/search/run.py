"""`optimize`: the best designs of a study, or its Pareto front."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from costmodel.inputs.fields import read_whole
from costmodel.programs.caveats import warn_of
from costmodel.programs.job import Engine
from costmodel.search.candidates import ListedGrid
from costmodel.search.fronts import spread
from costmodel.search.problem import Designs, Problem
from costmodel.search.second_opinion import MAX_STEPS, with_exact_times, with_second_opinion
from costmodel.search.variables import spacing_of, variable_of
from costmodel.studies import StudySource
from costmodel.studies.uncertainty import read_uncertainty
from costmodel.studies.workloads import by_workload, workload_names
from costmodel.sweeps.sweeper import Progress, Sweeper
from schedules.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

TOP = 5  # For one workload. With several, only each one's best.
FRONT_POINTS = 25
_MOST_FRONT_POINTS = 1000
# Kept of each workload when settings are uncertain, since a design that is not among the best may still win.
_CONTENDERS = 50


class NothingFeasible(InputError):
    """No design of a study works and meets the constraints. The message says why."""


def optimize(
    study: StudySource | Problem,
    overrides: Mapping[str, Any] | None = None,
    *,
    top: int | None = None,
    per: Any = None,
    seed: int = 0,
    check_with: Engine | None = None,
    max_steps: int = MAX_STEPS,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """The `top` designs of each workload, best first, or with several objectives the Pareto front.

    Every structure and listed value is tried, and ranges are searched. `per` names the axes whose values are
    workloads, which do not compete; by default, those such as `size`. Estimated times are checked with the
    exact engine. Contended designs are also run on the engine `check_with`, such as `validation.EventEngine`,
    up to `max_steps` steps in all; with 0, nothing is checked. Raises `NothingFeasible`.
    """
    return Optimization(study, overrides, per).run(top, seed, check_with, max_steps, progress)


class Optimization:
    """A search that has been checked and can tell its `size`, the count that its progress adds up to."""

    def __init__(self, study: StudySource | Problem, overrides: Mapping[str, Any] | None, per: Any) -> None:
        self.problem = problem = Problem(study.study if isinstance(study, Problem) else study, overrides)
        if isinstance(study, Problem):
            problem.sweeper.engine = study.sweeper.engine
        loaded = problem.study
        self._uncertainty = read_uncertainty(loaded) if "uncertain" in loaded.fields else None
        self.per = self._uncertainty.per if self._uncertainty and per is None else workload_names(loaded, per)
        if per is None:  # A size that is given only its two ends is there to be searched.
            ranges = {problem.study.axes[k].name for k in problem.continuous}
            self.per = tuple(n for n in self.per if n not in ranges or spacing_of(loaded, n))
        problem.variables = tuple(variable_of(loaded, axis, axis.name in self.per) for axis in loaded.axes)
        self.size = ListedGrid(problem, self.per, None).size

    def run(
        self, top: int | None, seed: int, check_with: Engine | None, max_steps: int, progress: Progress | None
    ) -> pd.DataFrame:
        problem, grid = self.problem, ListedGrid(self.problem, self.per, progress)
        seed, max_steps = read_whole(seed, "seed", 0), read_whole(max_steps, "max_steps", 0)
        is_front = len(problem.objectives) > 1
        if top is None:
            has_workloads = any(
                len(column) > 1 for _, column in problem.study.swept() if column.name in self.per
            )
            count, points = 1 if has_workloads else TOP, FRONT_POINTS
        else:
            count = read_whole(top, "top")
            points = min(count, _MOST_FRONT_POINTS)
        uncertainty = self._uncertainty and self._uncertainty._replace(per=self.per)
        if problem.sampled and not problem.continuous:  # The choice rests on the samples of every design.
            grid.stream.uncertainty = uncertainty
            grid.stream.sample()
        finalists = grid.run(max(count, _CONTENDERS) if self._uncertainty else count, points, seed)
        warn_of(problem.sweeper.caveats)
        if not len(finalists.rows):
            raise NothingFeasible(f"no design is feasible: {grid.why_not()}")
        if lacking := grid.workloads.count - len(np.unique(finalists.workloads)):
            warnings.warn(
                f"{lacking:,} of the {grid.workloads.count:,} workloads (by {', '.join(self.per)}) "
                f"have no feasible design: {grid.why_not()}",
                stacklevel=3,
            )

        stream = problem.stream_of(Designs(grid.entries(finalists.rows), finalists.numbers))
        if sampled := grid.stream.sampled:
            stream.sampled = sampled._replace(columns=sampled.at(finalists.rows))
        else:
            stream.uncertainty = uncertainty
            stream.sample()
        sweeper, table = stream.sweeper, stream.table()
        if not is_front:
            kept = np.flatnonzero(finalists.positions < count)
        elif top is None:
            kept = np.arange(len(table))
        else:
            kept = np.concatenate(
                [rows[spread(finalists.scores[rows], count)] for rows in by_workload(finalists.workloads)]
            )
        table = table.iloc[kept]
        if max_steps:
            table = with_exact_times(sweeper, table, max_steps)
        if check_with is not None:
            winners_first = np.argsort(finalists.positions[kept], kind="stable")
            table = with_second_opinion(sweeper, table, winners_first, check_with, max_steps)

        table = table.reset_index(drop=True)
        table.attrs |= self._roles(sweeper)
        return table

    def _roles(self, sweeper: Sweeper) -> dict[str, Any]:
        """Which of the table's columns are objectives, axes, workloads and searched ranges."""
        problem = self.problem
        titles = {str(output.expr): output.title for output in reversed(sweeper.layout)}

        def titled(names: Iterable[str]) -> list[str]:
            return [titles[name] for name in names if name in titles]

        objectives = [titles[str(objective.expr)] for objective in problem.objectives]
        return {
            "objectives": dict(zip(objectives, problem.directions, strict=True)),
            "axes": titled(column.name for _, column in problem.study.swept()),
            "per": titled(self.per),
            "searched": titled(problem.study.axes[k].name for k in problem.continuous),
        }
