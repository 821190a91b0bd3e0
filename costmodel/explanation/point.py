"""One row of a study's table, priced, and which row to take when none is named."""

from __future__ import annotations

import math
import shlex
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from costmodel.programs.choice import Choice
from costmodel.programs.job import Detail, Engine, Job
from costmodel.programs.mix_jobs import MixJob
from costmodel.programs.sites import speeds_of
from costmodel.studies import Study
from costmodel.studies.axes import Choices, SweepAxis
from costmodel.studies.written_units import axis_values, setting_units
from costmodel.sweeps.selection import read_selection
from costmodel.sweeps.stream import Stream
from costmodel.sweeps.sweeper import Sweeper
from costmodel.timing.job_model import CompiledPricer, JobModel

# Above either, finding the best row would take longer than explaining it.
MODEST_POINTS = 5_000_000
MODEST_STRUCTURES = 200
_CORRECTED_WORK = 50_000_000  # Points times steps.


class Point:
    """`results` has every setting, result and metric. `model` is the winner's, if any job is feasible."""

    def __init__(self, study: Study, row: int, engine: Engine) -> None:
        self.study, self.engine = study.point(row), engine
        sweeper = Sweeper(self.study, engine)
        (key,) = sweeper.structures.designs
        self.choice = sweeper.choice(key)
        entries = [np.zeros((), np.int64)] * len(study.axes)
        self.results = sweeper.price(key, sweeper.values(entries), Detail.BOTTLENECK)
        self.time = float(self.results["time_s"])
        self.design = self.results.design
        prepared = cast(dict[int, CompiledPricer], self.choice.prepared)
        models = {index: prepared[index].as_formula() for index in sorted(prepared)}
        self.models = list(models.values())
        winner = np.asarray(self.results["chosen"].codes).item() - 1
        self.model = models.get(winner)

    @cached_property
    def times(self) -> dict[JobModel, float]:
        """Each candidate job's time, before any constraint."""
        return {model: float(model.price({}, Detail.TIME).time) for model in self.models}

    def text(self, result: str) -> str:
        return self.results[result].item()

    def speeds_text(self) -> str:
        """The bandwidths for which a schedule that looks at the links is made."""
        speeds = speeds_of(self.design.machine, self.design.settings, self.design.definitions)
        return speeds.described(partial(setting_units, self.study))

    def study_with(self, setting: str, value: Any) -> Study:
        """The study of this one point, with a structural setting changed."""
        column = Choices(setting, setting, np.zeros(1, np.int64), (value,), ("changed",))
        return replace(self.study, axes=(*self.study.axes, SweepAxis(setting, (column,))))

    def job_with(self, setting: str, value: Any) -> Job | None:
        """The winning job, with a structural setting changed."""
        assert self.model is not None
        (design,) = Sweeper(self.study_with(setting, value), self.engine).structures.designs.values()
        if design.options:
            choice = Choice(design, self.engine)
            winner = int(choice.fastest({})[1])
            return choice.jobs[max(winner, 0)] if choice.jobs else None
        if isinstance(self.model.job, MixJob):
            return next(iter(design.jobs), None)
        same_label = [job for job in design.jobs if job.label == self.model.job.label]
        index = [job for job in self.design.jobs if job.label == self.model.job.label].index(self.model.job)
        return same_label[min(index, len(same_label) - 1)] if same_label else None


def default_row(study: Study, engine: Engine) -> tuple[int, str]:
    """The row to explain, and why that one."""
    if study.n_points == 1:
        return 0, ""
    sweeper = Sweeper(study, engine) if study.n_points <= MODEST_POINTS else None
    if (
        sweeper is None
        or len(sweeper.structures.designs) > MODEST_STRUCTURES
        or affordable_points(sweeper) < study.n_points
    ):
        return 0, "the first, as the grid is too large to search here"
    selection = read_selection(study, top=1)
    stream = Stream(sweeper)
    if study.sampled_in([*selection.exprs, *(constraint.expr for constraint in study.constraints)]):
        stream.sample()
    rows = stream.chosen(selection).rows
    if not len(rows):
        return 0, "the first, as none is feasible"
    first = selection.order[0]
    best = f"the one with the {'most' if first.maximize else 'least'} {first.title}"
    return int(rows[0]), best if "objectives" in study.fields else "the fastest"


def set_options(study: Study, row: int) -> str:
    """The `--set` options that narrow a study to one of its rows."""
    values = axis_values(study.point(row))
    titles = [axis.columns[0].title for axis in study.axes if len(axis) > 1]
    return " ".join(f"--set {shlex.quote(f'{title}={values[title]}')}" for title in titles)


def affordable_points(sweeper: Sweeper) -> float:
    """How many points are quick to price. The contention correction may solve the schedule at each one."""
    choices = map(sweeper.choice, sweeper.structures.designs)
    pricers = (cast(list[CompiledPricer], list(choice.prepared.values())) for choice in choices)
    steps = [sum(pricer.corrected_steps for pricer in of_design) for of_design in pricers]
    return _CORRECTED_WORK * len(steps) / sum(steps) if any(steps) else math.inf
