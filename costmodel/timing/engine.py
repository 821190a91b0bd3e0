"""The engine that compiles."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, cast, get_args
from weakref import WeakValueDictionary

import numpy as np

from costmodel.inputs.expressions import Expr
from costmodel.inputs.fields import read_choice
from costmodel.programs.choice import Choice, CompilingEngine
from costmodel.programs.design import Design
from costmodel.programs.job import Engine, Job, Pricer, Values
from costmodel.timing.compiler.compact import CompactForm, check_size, structure_of
from costmodel.timing.compiler.compiled import Compiled, Draft
from costmodel.timing.composing.composition import Composition
from costmodel.timing.contention.planning import Mode
from costmodel.timing.job_model import CompiledPricer, FormulaContest, JobModel
from costmodel.timing.screening import least_by_bytes, least_by_rounds
from costmodel.timing.tape.points import Points
from costmodel.timing.tape.tape import Tape
from schedules.errors import NotApplicable, TooLarge
from schedules.network.symmetry import Symmetry

if TYPE_CHECKING:
    from costmodel.timing.graphs.footprint import Footprint

SMALL_STEPS = 30_000  # A candidate with more steps that differ is compiled only where a bound lets it win.
_MANY_ROUNDS = 500  # And so is one with this many messages in a row.
EXACT_STEPS = 8_000_000  # Up to so many, the exact engine writes out every pass of every loop and repeat.

T = TypeVar("T")


class CompiledEngine(CompilingEngine):
    """It keeps what it has compiled, so each structure is compiled once.

    Where links are shared, "model" corrects the formula by interpolation, "exact" runs the solver at every
    point, and "rough" does neither.
    """

    def __init__(self, mode: Mode = "model") -> None:
        self.mode = mode
        self.forget()

    def __reduce__(self) -> tuple[type[CompiledEngine], tuple[Mode]]:
        """What it has compiled stays behind. Pricers take their own with them."""
        return CompiledEngine, (self.mode,)

    def forget(self) -> None:
        self._compositions: dict[Hashable, Any] = {}
        self._schedules: dict[Hashable, tuple[Compiled, int]] = {}  # With the steps that each has.
        self._footprints: dict[Hashable, Any] = {}
        self._choices: dict[Design, Choice] = {}
        self._models = WeakValueDictionary[Job, JobModel]()
        self._latest: _InProgress | None = None

    @property
    def n_compiled(self) -> int:
        return len(self._schedules)

    def __call__(self, job: Job) -> CompiledPricer:
        with job.naming_itself():
            if not job.unroll:
                return self.alone(job)
            if self.mode == "exact":
                return self.alone(job.flat)
            from costmodel.timing.graphs.timers import graph_model

            return graph_model(job, self, may_solve=self.mode == "model")

    def alone(self, job: Job) -> JobModel:
        """Of a job that has steps."""
        if (model := self._models.get(job)) is None:
            key = structure_of(job), job.most_steps
            model = self._models[job] = JobModel(
                job, _kept(self._compositions, key, lambda: self._composed(job))
            )
        return model

    def exact(self, job: Job) -> JobModel:
        return CompiledEngine("exact").alone(job)

    def footprint(self, job: Job) -> Footprint | None:
        from costmodel.timing.graphs.footprint import footprint_of

        return _kept(self._footprints, structure_of(job), lambda: footprint_of(job))

    def choice(self, design: Design) -> Choice:
        return self._choices.get(design) or self._choices.setdefault(design, Choice(design, self))

    def contest(self, pricers: Mapping[int, Pricer]) -> FormulaContest:
        return FormulaContest(cast(Mapping[int, JobModel], pricers))

    def screen(self, job: Job) -> _Screen | None:
        if job.program or self.has_compiled(job):
            return None
        if job.rounds >= _MANY_ROUNDS:
            return _Screen(self, job, math.inf)
        with job.naming_itself():
            form = self.in_progress(job).form
            if (n_steps := form.n_steps) <= SMALL_STEPS:
                return None
            return _Screen(self, job, n_steps, least_by_bytes(form), form.symmetry)

    def has_compiled(self, job: Job) -> bool:
        return structure_of(job) in self._schedules

    def in_progress(self, job: Job, symmetry: Symmetry | None = None) -> _InProgress:
        """Only the latest job's is kept, as it is large. A screen and then a compile may both need it."""
        latest = self._latest
        if latest is None or latest.form.job is not job:
            self._latest = latest = None  # Freed before the next is made.
            self._latest = latest = _InProgress(CompactForm(job))
            if symmetry:
                latest.form.symmetry = symmetry
            if self.mode == "exact":
                latest.form.write_loops(EXACT_STEPS)
        return latest

    def abandon(self) -> None:
        self._latest = None

    def _composed(self, job: Job) -> Composition:
        if not job.program:
            return Composition.of(self._compiled(job, job.most_steps))
        if self.mode == "exact" and (n_steps := self.in_progress(job).form.n_steps) <= EXACT_STEPS:
            return Composition.of(self._compiled(job, math.inf))
        from costmodel.timing.composing.composer import Composer
        from costmodel.timing.composing.parts import Parts

        if self.mode != "exact":
            return Composer(job.program, Parts(job, job.program, self._compiled)).compose()
        # The times of its operations may still add up to the exact time.
        if not job.is_unrolled:
            whole = Composer(job.program, Parts(job, job.program, self._compiled)).compose()
            if not whole.errors:
                return whole
        raise TooLarge(
            f"it has about {n_steps:,} steps, and the exact engine takes at most {EXACT_STEPS:,}. "
            "Use the model, or a smaller job."
        )

    def _compiled(self, job: Job, most_steps: float) -> Compiled:
        key = structure_of(job)
        if key not in self._schedules:
            in_progress = self.in_progress(job)
            draft, n_steps = in_progress.draft(most_steps), in_progress.form.n_steps
            del in_progress
            self.abandon()
            self._schedules[key] = draft.finished(self.mode), n_steps
        compiled, n_steps = self._schedules[key]
        check_size(n_steps, most_steps)  # So that nothing depends on what was compiled before.
        return compiled


@dataclass
class _InProgress:
    """The first stages of one job's compile."""

    form: CompactForm
    _draft: Draft | None = None

    def draft(self, most_steps: float) -> Draft:
        self._draft = self._draft or self.form.compiled(Draft, most_steps)
        return self._draft


@dataclass
class _Screen:
    """Three lower bounds on a collective's time, cheapest first: by rounds, by bytes, and its rough time."""

    engine: CompiledEngine
    job: Job
    n_steps: float
    by_bytes: Expr | None = None
    symmetry: Symmetry | None = None
    uncorrected: JobModel | None = None

    def could_win(self, values: Values, times: np.ndarray) -> np.ndarray:
        engine, job = self.engine, self.job
        could_win = _evaluated(job, least_by_rounds(job), values) <= times
        if not could_win.any():
            return could_win
        with job.naming_itself():
            self.by_bytes = self.by_bytes or least_by_bytes(engine.in_progress(job).form)
            could_win &= _evaluated(job, self.by_bytes, values) <= times
            if not could_win.any() or engine.has_compiled(job):
                return could_win
            if not self.uncorrected:
                in_progress = engine.in_progress(job, self.symmetry)
                check_size(in_progress.form.n_steps, job.most_steps)
                if not (draft := in_progress.draft(job.most_steps)).contended:
                    return could_win
                self.uncorrected = JobModel(job, Composition.of(draft.finished("rough")))
        least = self.uncorrected.rough(values)[1]
        could_win &= (least <= times) & (least < np.inf)
        if not could_win.any():
            engine.abandon()
        return could_win


def open_engine(engine: Engine | str | None) -> Engine:
    """An engine, or one of the compiled ones by its name. None is the model."""
    if engine is None or isinstance(engine, str):
        return CompiledEngine(cast(Mode, read_choice(engine or "model", "engine", get_args(Mode))))
    return engine


def _kept(known: dict[Hashable, Any], key: Hashable, make: Callable[[], T]) -> T:
    """What `make` gave for this key, or raised."""
    if key not in known:
        try:
            known[key] = make()
        except (NotApplicable, TooLarge) as error:
            known[key] = type(error)(str(error))  # Without the traceback, which holds the schedule.
    if isinstance(result := known[key], Exception):
        raise type(result)(str(result))
    return cast(T, result)


def _evaluated(job: Job, expr: Expr, values: Values) -> np.ndarray:
    tape = Tape(job.definitions, job.ranges, frozenset(values))
    return tape.play(Points(values), (tape.write(expr),))[0, ...]
