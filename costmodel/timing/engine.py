"""The engine that compiles."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast, get_args

import numpy as np

from costmodel.inputs.expressions import Expr
from costmodel.inputs.fields import read_choice
from costmodel.programs.job import Engine, Job
from costmodel.timing.compiler.compiled import Compiled, Draft
from costmodel.timing.compiler.shortening import ShortForm, check_size, structure_of
from costmodel.timing.composing.composition import Composition
from costmodel.timing.contention import Mode
from costmodel.timing.job_model import Contest, JobModel
from costmodel.timing.least import least_by_bytes, least_by_rounds
from costmodel.timing.tape.points import Points
from costmodel.timing.tape.tape import Tape
from schedules.errors import NotApplicable, TooLarge
from schedules.network.symmetry import Symmetry

SMALL_STEPS = 30_000  # A candidate with more that differ is compiled only where a bound lets it win.
_MANY_ROUNDS = 500  # And so is one with this many messages in a row.
EXACT_STEPS = 8_000_000  # Up to so many, the exact engine writes out every pass of every loop and repeat.
EXACT_RUNS = 20_000  # The same for the operations of a program that has a formula of its own.
T = TypeVar("T")


class CompiledEngine:
    """It keeps what it has compiled, so each structure is compiled once.

    Where links are shared, "model" corrects the formula by interpolation, "exact" runs the fluid solver at
    every point, and "rough" does neither.
    """

    contest = Contest

    def __init__(self, mode: Mode = "model") -> None:
        self.mode = mode
        self._jobs: dict[Hashable, Any] = {}
        self._parts: dict[Hashable, Any] = {}
        # The latest of each, which a bound and then a compile may both need.
        self._form: ShortForm | None = None
        self._draft: tuple[Job, Draft] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_form": None, "_draft": None}

    @property
    def n_compiled(self) -> int:
        return len(self._parts)

    def __call__(self, job: Job) -> JobModel:
        with job.naming_itself():
            return JobModel(
                job, _kept(self._jobs, (structure_of(job), job.most_steps), lambda: self._composed(job))
            )

    def forget(self) -> None:
        """Free what it has compiled."""
        self._jobs, self._parts = {}, {}

    def bound(self, job: Job) -> _Bound | None:
        """None for a job that is small enough to compile unasked."""
        if _is_program(job) or structure_of(job) in self._parts:
            return None
        if job.rounds >= _MANY_ROUNDS:
            return _Bound(self, job, math.inf)
        with job.naming_itself():
            form = self._short_form(job)
            if (n_steps := form.n_steps) <= SMALL_STEPS:
                return None
            return _Bound(self, job, n_steps, least_by_bytes(form), form.fold)

    def _composed(self, job: Job) -> Composition:
        if not _is_program(job):
            return Composition.of(self._compiled(job, job.most_steps))
        from costmodel.programs.summary import Summary
        from costmodel.timing.composing.composer import Composer
        from costmodel.timing.composing.parts import Parts
        from costmodel.timing.composing.summary import summed

        outline = job.outline()
        if isinstance(outline, Summary) and (self.mode != "exact" or outline.n_runs > EXACT_RUNS):
            return summed(outline, Parts(job, outline.parts, self._compiled))
        program = outline.program  # type: ignore[attr-defined]
        if self.mode == "exact" and self._short_form(job).n_steps <= EXACT_STEPS:
            return Composition.of(self._compiled(job, math.inf))
        return Composer(program, Parts(job, program, self._compiled)).compose()

    def _compiled(self, job: Job, most_steps: float) -> Compiled:
        key = structure_of(job)
        if key not in self._parts:
            draft, n_steps = self._drafted(job, most_steps), self._short_form(job).n_steps
            self._form = self._draft = None
            self._parts[key] = draft.finished(self.mode), n_steps
        compiled, n_steps = self._parts[key]
        check_size(n_steps, most_steps)  # So that nothing depends on what was compiled before.
        return cast(Compiled, compiled)

    def _drafted(self, job: Job, most_steps: float) -> Draft:
        if self._draft is None or self._draft[0] is not job:
            self._draft = None  # Freed before the next is made.
            self._draft = job, self._short_form(job).compiled(Draft, most_steps)
        return self._draft[1]

    def _short_form(self, job: Job, fold: Symmetry | None = None) -> ShortForm:
        form = self._form
        if form is None or form.job is not job:
            self._form = None
            form = self._form = ShortForm(job)
            if fold:
                form.fold = fold
            if self.mode == "exact":
                form.write_loops(EXACT_STEPS)
        return form


@dataclass
class _Bound:
    """Says where a collective could be as fast as some times. It tries the cheaper bounds first."""

    engine: CompiledEngine
    job: Job
    n_steps: float
    by_bytes: Expr | None = None
    fold: Symmetry | None = None
    counted: JobModel | None = None

    def __call__(self, values: Mapping[str, Any], times: np.ndarray) -> np.ndarray:
        engine, job = self.engine, self.job
        could_win = _evaluated(job, least_by_rounds(job), values) <= times
        if not could_win.any():
            return could_win
        with job.naming_itself():
            self.by_bytes = self.by_bytes or least_by_bytes(engine._short_form(job))
            could_win &= _evaluated(job, self.by_bytes, values) <= times
            if not could_win.any() or structure_of(job) in engine._parts:
                return could_win
            if not self.counted:
                check_size(engine._short_form(job, self.fold).n_steps, job.most_steps)
                if not (draft := engine._drafted(job, job.most_steps)).contended:
                    return could_win
                self.counted = JobModel(job, Composition.of(draft.finished("rough")))
        least = self.counted.rough(values)[1]
        could_win &= (least <= times) & (least < np.inf)
        if not could_win.any():
            engine._form = engine._draft = None
        return could_win


def open_engine(engine: Engine | str | None) -> Engine:
    """An engine, or one of the compiled ones by its name. None is the model."""
    if engine is None or isinstance(engine, str):
        return CompiledEngine(cast(Mode, read_choice(engine or "model", "engine", get_args(Mode))))
    return engine


def _is_program(job: Job) -> bool:
    return isinstance(job.structure, tuple) and job.structure[0] == "program"


def _kept(known: dict[Hashable, Any], key: Hashable, make: Callable[[], T]) -> T:
    if key not in known:
        try:
            known[key] = make()
        except (NotApplicable, TooLarge) as error:
            known[key] = type(error)(str(error))  # Without the traceback, which holds the schedule.
    if isinstance(found := known[key], Exception):
        raise type(found)(str(found))
    return cast(T, found)


def _evaluated(job: Job, expr: Expr, values: Mapping[str, Any]) -> np.ndarray:
    tape = Tape(job.definitions, job.ranges, frozenset(values))
    return tape.play(Points(values), (tape.write(expr),))[0, ...]
