"""The engine that compiles."""

from __future__ import annotations

import ctypes
import math
import platform
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast, get_args
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from costmodel.inputs.expressions import Expr, balanced
from costmodel.inputs.fields import read_choice
from costmodel.programs.choice import Choice, CompilingEngine
from costmodel.programs.design import Design, job_of_excerpt
from costmodel.programs.excerpts import Split
from costmodel.programs.job import Engine, Job, Pricer, Values
from costmodel.programs.mix_jobs import MixJob
from costmodel.timing.compiler.compact import CompactForm, check_size, structure_of
from costmodel.timing.compiler.compiled import Compiled, Draft, Finished
from costmodel.timing.composing.composition import Composition
from costmodel.timing.contention.planning import Grid, Mode
from costmodel.timing.job_model import CompiledPricer, FormulaContest, JobModel
from costmodel.timing.screening import least_by_bytes, least_by_cuts, least_by_rounds
from costmodel.timing.tape.points import Points
from costmodel.timing.tape.tape import Tape
from schedules.errors import NotApplicable, TooLarge
from schedules.network.symmetry import Symmetry

if TYPE_CHECKING:
    from costmodel.timing.graphs.footprint import Footprint

SCREENED_STEPS = 30_000  # A candidate with more steps that differ is compiled only where a bound lets it win.
_MANY_ROUNDS = 500  # And so is one with this many messages in a row.
# Up to so many steps, every pass of every loop and repeat is written out: by the exact engine, and by `auto`
# for a study of one structure. A million take about five seconds.
EXACT_STEPS, AUTO_STEPS = 8_000_000, 1_000_000
DEEP_STEPS = 16_000  # The grid of a schedule with so many takes about a second to solve.
_STEPS_OF_A_LARGE_COMPILE = 1_000_000  # After one, freed memory goes back to the system.
_IN_FULL = "in full"

T = TypeVar("T")


class Effort(NamedTuple):
    """How hard an engine tries.

    Where links are shared, the `mode` "model" corrects the formula by interpolation on a `grid`, and "rough"
    does not correct it. "exact" runs the solver at every point, or refuses. "auto" runs it too, and settles
    for an estimate where one point would take too long. A sweep turns from "auto" to "model" if it has too
    many points.

    A program of up to `whole_steps` is compiled as one schedule. With `solves_small_jobs`, so is a small
    pipeline or task graph wherever its timer may be off. `algorithm: auto` tries a schedule of several chunks
    only if it has at most `deep_steps`. Under ECMP the time is the mean over hashes, unless the engine
    `draws_routes` from the level's seed.
    """

    mode: Mode
    grid: Grid = Grid()
    whole_steps: float = 0
    solves_small_jobs: bool = True
    deep_steps: float = DEEP_STEPS
    draws_routes: bool = False

    @classmethod
    def of(cls, mode: Mode) -> Effort:
        if mode in ("model", "rough"):
            return cls(mode)
        if mode == "auto":
            return cls(mode, whole_steps=AUTO_STEPS, deep_steps=math.inf)
        return cls(mode, whole_steps=EXACT_STEPS, deep_steps=math.inf, draws_routes=True)


class _Stored(NamedTuple):
    finished: Finished
    n_steps: int
    n_steps_in_full: int  # With every pass of its loops.


class _SplitJob(NamedTuple):
    split: Split
    jobs: list[Job]  # Of its excerpts.


class _Store:
    """What the efforts of one engine share."""

    def __init__(self) -> None:
        self.schedules: dict[Hashable, _Stored] = {}  # By structure, with `_IN_FULL` if no pass is left out.
        self.footprints: dict[Hashable, Any] = {}
        self.engines: dict[Effort, CompiledEngine] = {}
        self.lock = threading.RLock()  # So that threads do not each compile the same structure.


class CompiledEngine(CompilingEngine):
    """It keeps what it has compiled, so each structure is compiled once."""

    def __init__(self, effort: Effort | Mode = "model", store: _Store | None = None) -> None:
        self.effort = Effort.of(effort) if isinstance(effort, str) else effort
        self.mode = self.effort.mode
        self._start(store or _Store())

    def __reduce__(self) -> tuple[type[CompiledEngine], tuple[Effort]]:
        """What it has compiled stays behind. Pricers take their own with them."""
        return CompiledEngine, (self.effort,)

    def _start(self, store: _Store) -> None:
        self._store, store.engines[self.effort] = store, self
        self._compositions: dict[Hashable, Any] = {}
        self._choices: dict[Design, Choice] = {}
        self._models = WeakValueDictionary[Job, JobModel]()
        self._splits = WeakKeyDictionary[Job, _SplitJob]()
        self._latest: _InProgress | None = None

    def forget(self) -> None:
        with self._store.lock:
            self._start(_Store())

    def with_effort(self, effort: Effort) -> CompiledEngine:
        """An engine that shares this one's compiled schedules."""
        return self._store.engines.get(effort) or CompiledEngine(effort, self._store)

    @property
    def n_compiled(self) -> int:
        return len(self._store.schedules)

    def __call__(self, job: Job) -> CompiledPricer:
        with job.naming_itself():
            if not job.has_graph:
                return self.alone(job)
            if isinstance(job, MixJob):
                from costmodel.timing.graphs.mix import MixModel

                return MixModel(job, self.choice)
            if self.mode == "exact":
                return self.alone(job.flat)
            from costmodel.timing.graphs.timers import graph_model

            may_solve = self.effort.solves_small_jobs and self.mode != "rough"
            if job.hashed_levels and not self.effort.draws_routes:
                may_solve = False  # The mean over hashes is found best for each collective on its own.
            return graph_model(job, self, self.effort.whole_steps, may_solve)

    def alone(self, job: Job) -> JobModel:
        """The model of a job that is no pipeline or task graph, or that has been written out flat."""
        with self._store.lock:
            if (model := self._models.get(job)) is None:
                key = self._key(job), job.most_steps
                whole = _kept(self._compositions, key, lambda: self._composed(job))
                model = self._models[job] = JobModel(job, whole)
        return model

    def solved(self, job: Job) -> JobModel:
        """As `alone`, but solved at each point, whatever this engine's mode."""
        effort = Effort("auto", whole_steps=EXACT_STEPS, draws_routes=self.effort.draws_routes)
        return self.with_effort(effort).alone(job)

    def footprint(self, job: Job) -> Footprint | None:
        from costmodel.timing.graphs.footprint import footprint_of

        return _kept(self._store.footprints, self._key(job), lambda: footprint_of(job))

    def choice(self, design: Design) -> Choice:
        return self._choices.get(design) or self._choices.setdefault(design, Choice(design, self))

    def contest(self, pricers: Mapping[int, Pricer]) -> FormulaContest:
        return FormulaContest(cast(Mapping[int, JobModel], pricers))

    def screen(self, job: Job) -> _Screen | None:
        if job.program or self._split(job):
            return None
        stored = self._store.schedules.get(self._key(job))
        if _is_a_tried_depth(job):
            n_steps = stored.n_steps if stored else self.in_progress(job).form.n_steps
            check_size(n_steps, self.effort.deep_steps)
        if job.rounds >= _MANY_ROUNDS or job.all_to_alls:
            return _Screen(self, job, math.inf)
        if stored and stored.n_steps <= SCREENED_STEPS:
            return None
        with job.naming_itself():
            form = self.in_progress(job).form
            if (n_steps := form.n_steps) <= SCREENED_STEPS:
                return None
            return _Screen(self, job, n_steps, least_by_bytes(form), form.symmetry)

    def is_split(self, job: Job) -> bool:
        return self._split(job) is not None

    def uncorrected(self, job: Job) -> Compiled | None:
        """If the job's structure has been compiled."""
        stored = self._store.schedules.get(self._key(job))
        if stored is None or stored.n_steps > job.most_steps:
            return None
        return stored.finished.in_mode("rough", Grid())

    def in_progress(self, job: Job, symmetry: Symmetry | None = None) -> _InProgress:
        """Only the latest job's is kept, as it is large. A screen and then a compile may both need it."""
        latest = self._latest
        if latest is None or latest.form.job is not job:
            self._latest = latest = None  # Freed before the next is made.
            self._latest = latest = _InProgress(CompactForm(job, draws_routes=self.effort.draws_routes))
            if symmetry:
                latest.form.symmetry = symmetry
        return latest

    def abandon(self) -> None:
        self._latest = None

    def _key(self, job: Job) -> Hashable:
        return structure_of(job, self.effort.draws_routes)

    def _split(self, job: Job) -> _SplitJob | None:
        if job not in self._splits:
            most_steps = self.effort.deep_steps if _is_a_tried_depth(job) else math.inf
            split = job.split(most_steps) if job.split and not job.program else None
            if split is None or (split.error and self.mode == "exact"):
                return None
            self._splits[job] = _SplitJob(split, [job_of_excerpt(job, each) for each in split.excerpts])
        return self._splits[job]

    def _composed(self, job: Job) -> Composition:
        if split := self._split(job):
            compiled = [self._compiled(each, job.most_steps) for each in split.jobs]
            return Composition.of_split(split.split, compiled)
        if not job.program:
            return Composition.of(self._compiled(job, job.most_steps))
        if job.is_unrolled:
            return Composition.of(self._compiled_whole(job))
        from costmodel.timing.composing.composer import Composer
        from costmodel.timing.composing.parts import Parts

        # The times of its operations may add up to the exact time, and that takes far less work.
        whole = Composer(job.program, Parts(job, job.program, self._compiled)).compose()
        if not whole.errors or not self.effort.whole_steps:
            return whole
        try:
            return Composition.of(self._compiled_whole(job))
        except TooLarge:
            if self.mode == "exact":
                raise
            return whole

    def _compiled_whole(self, job: Job) -> Compiled:
        if (n_steps := self.in_progress(job).form.n_steps_in_full) > self.effort.whole_steps:
            raise TooLarge(
                f"it has about {n_steps:,} steps, and the exact engine takes at most {EXACT_STEPS:,}. "
                "Use the model, or a smaller job."
            )
        return self._compiled(job, math.inf)

    def _compiled(self, job: Job, most_steps: float) -> Compiled:
        key, schedules = self._key(job), self._store.schedules
        if key not in schedules:
            schedules[key] = self._finished(job, most_steps)
        finished, n_steps, n_steps_in_full = schedules[key]
        check_size(n_steps, most_steps)  # So that nothing depends on what was compiled before.
        # The formula skips passes of a loop exactly, but the solver must see them all.
        if (
            n_steps < n_steps_in_full <= self.effort.whole_steps
            and finished.planner
            and finished.planner.needs_solver
        ):
            if (key, _IN_FULL) not in schedules:
                self.abandon()
                self.in_progress(job).form.loop_steps = math.inf
                schedules[key, _IN_FULL] = self._finished(job, math.inf)
            finished = schedules[key, _IN_FULL].finished
        return finished.in_mode(self.mode, self.effort.grid)

    def _finished(self, job: Job, most_steps: float) -> _Stored:
        in_progress = self.in_progress(job)
        draft, form, with_solver = in_progress.draft(most_steps), in_progress.form, self.mode != "rough"
        seeds = form.with_seeds() if with_solver and draft.wants_seeds else []
        counts = form.n_steps, form.n_steps_in_full
        del in_progress, form
        self.abandon()
        stored = _Stored(draft.finished(with_solver, seeds), *counts)
        if stored.n_steps > _STEPS_OF_A_LARGE_COMPILE:
            del draft
            _return_freed_memory()
        return stored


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
    """Lower bounds on a collective's time, cheapest first: rounds and cuts, bytes, and its rough time."""

    engine: CompiledEngine
    job: Job
    n_steps: float
    by_bytes: Expr | None = None
    symmetry: Symmetry | None = None
    rough: JobModel | None = None

    def could_win(self, values: Values, times: np.ndarray) -> np.ndarray:
        could_win = self.passes_bounds(values, times)
        if not could_win.any():
            return could_win
        least = self.rough_pricer().rough(values)[1]
        could_win &= (least <= times) & (least < np.inf)
        if not could_win.any():
            self.engine.abandon()
        return could_win

    def passes_bounds(self, values: Values, times: np.ndarray) -> np.ndarray:
        job = self.job
        unwritten = balanced("max", [least_by_rounds(job), least_by_cuts(job)])
        could_win = np.asarray(_evaluated(job, unwritten, values) <= times)
        if could_win.any():
            with job.naming_itself():
                self.by_bytes = self.by_bytes or least_by_bytes(self.engine.in_progress(job).form)
            could_win &= _evaluated(job, self.by_bytes, values) <= times
        return could_win

    def rough_pricer(self) -> JobModel:
        engine, job = self.engine, self.job
        if not self.rough and (compiled := engine.uncorrected(job)):
            self.rough = JobModel(job, Composition.of(compiled))
        if not self.rough:
            with job.naming_itself():
                draft = engine.in_progress(job, self.symmetry).draft(job.most_steps)
            if draft.contended:
                compiled = draft.finished(with_solver=False).in_mode("rough", Grid())
                self.rough = JobModel(job, Composition.of(compiled))
            else:
                self.rough = engine.alone(job)
        return self.rough


def open_engine(engine: Engine | str | None, default: Mode = "auto") -> Engine:
    """An engine, or one of the compiled ones by its name."""
    if engine is None or isinstance(engine, str):
        return CompiledEngine(cast(Mode, read_choice(engine or default, "engine", get_args(Mode))))
    return engine


def _is_a_tried_depth(job: Job) -> bool:
    """Whether it is in several chunks only because `auto` tries them, and so is held to `deep_steps`."""
    return job.depth > 1 and job.most_steps < math.inf


def _return_freed_memory() -> None:
    """glibc keeps freed arrays of up to 32 MiB for reuse. After a large compile those come to 300 MiB."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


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
