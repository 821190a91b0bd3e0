"""`optimize`: the best designs of a study, or its Pareto front."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from costmodel.inputs.fields import read_whole
from costmodel.programs.caveats import warn_of
from costmodel.programs.job import Engine
from costmodel.search.candidates import MAX_SEARCHES, Finalists, ListedGrid
from costmodel.search.fronts import spread
from costmodel.search.problem import Designs, Problem
from costmodel.search.second_opinion import MAX_STEPS, exact_table, with_second_opinion
from costmodel.search.variables import spacing_of, variable_of
from costmodel.search.verifying import Verification
from costmodel.studies import StudySource
from costmodel.studies.uncertainty import read_uncertainty
from costmodel.studies.workloads import by_workload, workload_names
from costmodel.sweeps.sweeper import Progress, Sweeper
from costmodel.timing.engine import CompiledEngine, Effort
from schedules.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

TOP = 5  # For one workload. With several, only each one's best.
FRONT_POINTS = 25
_MOST_FRONT_POINTS = 1000
# Kept of each workload when settings are uncertain, since a design that is not among the best may still win.
_CONTENDERS = 50
_RESERVES = 256  # Kept of each workload, in case the exact engine rejects the model's best.
_MOST_STRUCTURES = 1000  # With more, pricing every design again would compile many of them again.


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
    workloads, which do not compete; by default, those such as `size`. The model searches, and where it only
    estimates, the exact engine decides: it ranks the designs, and repairs or drops those that break a
    constraint. Contended designs are also run on the engine `check_with`, such as `validation.EventEngine`,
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
        n_kept = max(count, _CONTENDERS) if self._uncertainty else count
        exact = self._exact_problem() if max_steps else None
        n_reserves = min(_RESERVES, MAX_SEARCHES // grid.workloads.count) if exact else 0
        finalists = grid.run(max(n_kept, n_reserves), points, seed)
        warn_of(problem.sweeper.caveats)
        if exact and not problem.sampled:
            finalists = self._verified(exact, grid, finalists, count, max_steps)
        if not is_front:
            finalists = finalists.take(finalists.positions < n_kept)
        if not len(finalists.rows):
            raise NothingFeasible(f"no design is feasible: {grid.why_not()}")
        if lacking := grid.workloads.count - len(np.unique(finalists.workloads)):
            warnings.warn(
                f"{lacking:,} of the {grid.workloads.count:,} workloads (by {', '.join(self.per)}) "
                f"have no feasible design: {grid.why_not()}",
                stacklevel=3,
            )

        designs = Designs(grid.entries(finalists.rows), finalists.numbers)
        stream = problem.stream_of(designs)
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
        sweepers = [sweeper] * len(table)
        if exact:
            table, sweepers = exact_table(stream, exact.stream_of(designs), table, max_steps)
        if not len(table):
            raise NothingFeasible("no design is feasible: the model's best fail by the exact engine.")
        if check_with is not None:
            winners_first = np.argsort(finalists.positions[table.index], kind="stable")
            table = with_second_opinion(sweepers, table, winners_first, check_with, max_steps)

        table = table.reset_index(drop=True)
        table.attrs |= self._roles(sweeper)
        return table

    def _exact_problem(self) -> Problem:
        engine = self.problem.sweeper.engine
        effort = Effort.of("exact")._replace(draws_routes=False)  # No design should win by a lucky hash.
        if isinstance(engine, CompiledEngine):  # Its schedules need not be compiled again.
            return self.problem.on(engine.with_effort(effort))
        return self.problem.on(CompiledEngine(effort))

    def _verified(
        self, exact: Problem, grid: ListedGrid, finalists: Finalists, count: int, max_steps: int
    ) -> Finalists:
        """For each workload the exact engine's winners, and after them the finalists that may be feasible."""
        problem = self.problem
        is_small = grid.size <= MAX_SEARCHES and len(problem.sweeper.structures.designs) <= _MOST_STRUCTURES
        rows, numbers = finalists.rows, finalists.numbers
        if is_small and not problem.continuous:  # Even those that the model rules out may win.
            rows, numbers = np.arange(grid.size), np.zeros((grid.size, 0))
        if not len(rows):
            return finalists
        # Only the model samples uncertain settings, and it leaves out a design that it finds infeasible.
        is_sampled = self._uncertainty is not None
        checked = Verification(
            problem, exact, rows, Designs(grid.entries(rows), numbers), max_steps, is_sampled
        )
        if not checked.any_estimated:
            return finalists
        chosen = checked.winners(grid.selection(count))
        grid.rule_out(f"by the exact engine, {reason}" for reason in checked.failures)
        designs = Finalists(rows, checked.numbers, checked.scores, grid.workloads.of(rows))
        if is_sampled and len(problem.objectives) == 1:
            n_winners = np.bincount(designs.workloads[chosen], minlength=grid.workloads.count)
            rivals = np.setdiff1d(np.flatnonzero(checked.feasible), chosen)
            rivals = rivals[n_winners[designs.workloads[rivals]] == count]
            chosen = np.append(chosen, rivals[np.argsort(checked.scores[rivals, 0], kind="stable")])
        return designs.take(chosen[np.argsort(designs.workloads[chosen], kind="stable")])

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
