"""Running the event engine on a study, and comparing it with the model on a sample of points."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from random import Random
from typing import TYPE_CHECKING, Any

import numpy as np

import costmodel
from costmodel.inputs.expressions import Scope
from costmodel.inputs.fields import read_whole
from costmodel.programs.choice import Choice
from costmodel.programs.job import Engine
from costmodel.studies import StudySource, load_study
from costmodel.sweeps.pricing import Pricing
from costmodel.sweeps.sweeper import Sweeper, with_best_layouts
from costmodel.timing.engine import CompiledEngine, Effort
from schedules.errors import InputError, TooLarge
from validation.agreement import BOUND, CONTENDED_BOUND, SAMPLES, Agreement, Answer, Comparison, Skipped
from validation.engine import EventEngine
from validation.points import chosen_job, point_name

if TYPE_CHECKING:
    import pandas as pd

MAX_SAMPLES = 1_000_000


def simulate(study: StudySource, overrides: Mapping[str, Any] | None = None, **options: Any) -> pd.DataFrame:
    """The table that `costmodel.sweep` gives for the same arguments, with a simulation for each row."""
    return costmodel.sweep(study, overrides, engine=EventEngine, **options)


def validate(
    study: StudySource,
    samples: int = SAMPLES,
    seed: int = 0,
    *,
    bound: float = BOUND,
    contended_bound: float = CONTENDED_BOUND,
    model: Engine | None = None,
    progress: Callable[[int], None] | None = None,
) -> Agreement:
    """Compare the model with the event engine on `samples` of a study's points, or on all if it has no more.

    `bound` is the relative error allowed on any uncontended point, and `contended_bound` that at the 95th
    percentile of the others. Where the model chooses among algorithms or protocols, its choice is simulated.
    Under ECMP both take the routes of the level's seed.
    `model` is an engine to check in place of the compiled one. `progress` is called with 1 after each point.
    """
    samples = read_whole(samples, "samples", 1, MAX_SAMPLES)
    for name, value in (("the bound", bound), ("the contended bound", contended_bound)):
        if not value >= 0:
            raise InputError(f"{name} is {value:g}. Give a relative error of zero or more, such as 0.05.")
    study = with_best_layouts(load_study(study))
    # Drop the constraints on results: a limit between two nearly equal times would look like a conflict.
    study = replace(study, constraints=tuple(c for c in study.constraints if not study.results_in(c.expr)))
    model = model or CompiledEngine(Effort.of("auto")._replace(draws_routes=True))
    sweeper, oracle = Sweeper(study, model), lru_cache(maxsize=16)(EventEngine)
    compared, skipped = [], []
    for row in sorted(Random(seed).sample(range(study.n_points), min(samples, study.n_points))):
        name = point_name(study.point(row))
        try:
            compared.append(Comparison(row, name, *_answers(sweeper, row, oracle)))
        except TooLarge as error:
            skipped.append(Skipped(row, name, str(error)))
        if progress:
            progress(1)
    return Agreement(study.n_points, tuple(compared), tuple(skipped), bound, contended_bound)


def _answers(sweeper: Sweeper, row: int, oracle: Engine) -> tuple[Answer, Answer, bool]:
    study = sweeper.study
    entries = [np.array([entry]) for entry in np.unravel_index(row, study.shape)]
    key = tuple(int(kinds[entry[0]]) for kinds, entry in zip(sweeper.structures.kinds, entries, strict=True))
    values, choice = sweeper.values(entries), sweeper.choice(key)
    modelled = sweeper.price(key, values)
    winner = chosen_job(choice.jobs, modelled)
    for job in [winner] if winner else choice.jobs:
        oracle(job)  # Raises `TooLarge`. `Choice` would skip the job silently.
    design = replace(choice.design, jobs=(winner,), options=()) if winner else choice.design
    return (
        _answer(modelled),
        _answer(Pricing(study, Choice(design, oracle)).price(values)),
        design.collective is None,
    )


def _answer(results: Scope) -> Answer:
    time, contended = (np.asarray(results[name]).item() for name in ("time_s", "contended"))
    return Answer(float(time), bool(contended), results["reason"].item())
