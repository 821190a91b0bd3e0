"""Pricing a design: point by point, the fastest of its jobs that is feasible."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from costmodel.inputs.expressions import Expr, Labels, Scope, evaluate, name
from costmodel.inputs.expressions.arithmetic import rests_on, with_constants_folded
from costmodel.programs.caveats import BORROWED, NOTE, SKIPPED, UNCORRECTED, Caveat
from costmodel.programs.design import SENT_BYTES, Design, Option
from costmodel.programs.job import Detail, Engine, Job, Priced, Pricer, Values, at_points, joined, shape_of
from costmodel.programs.race import Race
from costmodel.studies.work import AUTO
from schedules.errors import NotApplicable, TooLarge

T = TypeVar("T")
# The picks of an operation that no algorithm can run: where it is not needed, and where it is.
_NO_JOB, _CANNOT_RUN = -1, -2
_BITS_OF_A_PICK = 17  # A pick is an index of 16 bits, or one of those two.


class Screen(Protocol):
    """Lower bounds on the time of a large job, which spare compiling it where it cannot win."""

    n_steps: float

    def could_win(self, values: Values, times: np.ndarray) -> np.ndarray:
        """Where the job could be as fast as `times`."""

    def passes_bounds(self, values: Values, times: np.ndarray) -> np.ndarray:
        """The same by bounds that need nothing compiled, and hold in any number of chunks."""

    def rough_pricer(self) -> Pricer:
        """It may leave shared links uncorrected."""


class Contest(Protocol):
    def fastest(self, values: Values, with_winner: bool) -> tuple[np.ndarray, Any]:
        """The least time of some pricers, and the key of the first to give it, or -1 if none can run."""


class CompilingEngine(ABC):
    """An `Engine` that keeps what it has compiled, and helps to choose among jobs."""

    @abstractmethod
    def __call__(self, job: Job) -> Pricer: ...

    @abstractmethod
    def screen(self, job: Job) -> Screen | None:
        """None for a job that is small enough to compile unasked."""

    @abstractmethod
    def is_split(self, job: Job) -> bool:
        """Whether it prices excerpts of the job's schedule, and not the whole."""

    @abstractmethod
    def contest(self, pricers: Mapping[int, Pricer]) -> Contest:
        """For pricers of one design, each of which `is_formula`."""

    @abstractmethod
    def choice(self, design: Design) -> Choice:
        """The same `Choice` for the same design, so that programs which share an operation share the work."""

    @abstractmethod
    def forget(self) -> None:
        """Free what it has compiled."""


class _Combination(NamedTuple):
    """The points at which a program's operations pick alike.

    `job` is an index into `Choice.jobs`. If it is None, `reason` says why.
    """

    points: np.ndarray
    job: int | None
    reason: str = ""


class Choice:
    """A design's jobs, each prepared by an engine once some point may need it.

    Each operation of a program takes the option that is fastest on its own. `jobs` then holds the
    combinations that points have needed so far.
    """

    def __init__(self, design: Design, engine: Engine) -> None:
        self.design, self._engine = design, engine
        self._compiler = compiler = engine if isinstance(engine, CompilingEngine) else None
        self._options_of = {
            each: [
                compiler.choice(op.design) if compiler else Choice(op.design, engine) for op in each.options
            ]
            for each in ((design, *design.alternatives) if design.options else ())
        }
        self.options = [option for options in self._options_of.values() for option in options]
        self.jobs: list[Job] = []
        self.prepared: dict[int, Pricer] = {}  # By the index into `jobs`.
        self._failures: dict[Job, Exception] = {}
        self._screens: dict[int, Screen | None] = {}
        self._combinations: dict[tuple[Design, tuple[int, ...]], Job] = {}
        self._estimates: dict[frozenset[str], list[Expr | None]] = {}  # By the names that points give.
        self._goes_by_estimates = any(job.estimate is not None for job in design.jobs)

        # Jobs of one chunk are prepared now, unless they are large. The rest wait until a point needs them.
        # A ladder is one algorithm and protocol at each of its depths.
        self._large: list[int] = []
        ladders: dict[Hashable, list[int]] = {}
        for job in design.jobs:
            index = len(self.jobs)
            starts_a_ladder = job.depth == 1 or len(design.jobs) == 1  # A lone job may be a deep winner.
            if starts_a_ladder and not self._goes_by_estimates:
                self._screens[index] = (
                    self._tried(compiler.screen, job) if compiler and len(design.jobs) > 1 else None
                )
                if self._screens[index]:
                    self._large.append(index)
                elif pricer := self._tried(engine, job):
                    self.prepared[index] = pricer
            if job in self._failures:
                self._screens.pop(index, None)
            elif starts_a_ladder or job.without_depth in ladders:
                self.jobs.append(job)
                ladders.setdefault(job.without_depth, []).append(index)
        self._ladders = [
            ladder for ladder in ladders.values() if len(ladder) > 1 and self.jobs[ladder[-1]].depth > 1
        ]
        # Small jobs go first, so that the time to beat is low by the turn of the large ones.
        self._large.sort(key=self._n_steps)
        self._ladders.sort(key=lambda ladder: self._n_steps(ladder[0]))
        formulas = {index: pricer for index, pricer in self.prepared.items() if pricer.is_formula}
        self._contest = compiler.contest(formulas) if compiler and formulas else None
        self._outside_contest = sorted(self.prepared.keys() - (formulas.keys() if self._contest else set()))

    @property
    def reason(self) -> str:
        """Why nothing can run, if that is so."""
        errors = list(self._failures.values())
        if any(isinstance(error, TooLarge) for error in errors):
            return "every algorithm is too large"
        reasons = [*map(str, errors), *(option.reason for option in self.options if option.has_no_job)]
        return reasons[-1] if reasons else self.design.reason

    @property
    def has_no_job(self) -> bool:
        """Whether all the jobs are known not to run at any point."""
        return all(job in self._failures for job in self.jobs)

    @property
    def needs_no_solver(self) -> bool:
        """Whether that is known of every point, before any is priced."""
        pricers = self.prepared.values()
        return len(pricers) == len(self.jobs) > 0 and all(pricer.is_formula for pricer in pricers)

    @property
    def skipped(self) -> tuple[str, ...]:
        """The algorithms that `auto` found too large."""
        failures = list(self._failures.items())
        too_large = [
            job.label if job.depth > 1 else job.algorithm
            for job, error in failures
            if isinstance(error, TooLarge)
        ]
        of_options = [algorithm for option in self.options for algorithm in option.skipped]
        return tuple(dict.fromkeys([*self.design.skipped, *too_large, *of_options]))

    @property
    def caveats(self) -> tuple[Caveat, ...]:
        pricers = list(self.prepared.values())
        subjects = {
            SKIPPED: self.skipped,
            UNCORRECTED: [pricer.job.algorithm for pricer in pricers if pricer.is_uncorrected],
            BORROWED: self.design.borrowed if pricers else (),
            NOTE: self.design.notes,
        }
        return tuple((sentence, subject) for sentence, names in subjects.items() for subject in names)

    def design_of(self, job: Job) -> Design:
        """The design, or that one of its alternatives, whose job it is."""
        combinations = list(self._combinations.items())
        return next((design for (design, _), each in combinations if each is job), self.design)

    def pricer(self, index: int) -> Pricer | None:
        if index not in self.prepared and (pricer := self._tried(self._engine, self.jobs[index])):
            self.prepared.setdefault(index, pricer)
        return self.prepared.get(index)

    def price(self, values: Values, detail: Detail) -> tuple[Priced, np.ndarray]:
        """Also gives the index into `jobs` of each point's winner, or -1 where there is none."""
        priced, winner = self._price_jobs(values, detail)
        for reason, where in reversed(self.unbuildable(values).items()):  # The first reason is the one shown.
            priced, winner = priced.ruled_out(where, reason), np.where(where, -1, winner)
        return priced, winner

    def unbuildable(self, values: Values) -> dict[str, np.ndarray]:
        """See `Machine.unbuildable`. `price` rules those points out, but `fastest` only compares jobs."""
        return self.design.machine.unbuildable(self.design.definitions, values)

    def _price_jobs(self, values: Values, detail: Detail) -> tuple[Priced, np.ndarray]:
        if self.options:
            return self._price_program(values, detail)
        if len(self.jobs) == 1 and (only := self.pricer(0)):
            priced = only.price(values, detail)
            return priced, -np.isinf(priced.time).view(np.int8)  # 0, or -1 where it is infeasible.

        # A library's choice needs no times, so its winners are priced only once, below.
        is_timed = detail == Detail.TIME or not self._goes_by_estimates
        time, winner = self.fastest(values) if is_timed else self._by_estimates(values, _rough_time)
        pieces = list[tuple[Any, Priced]]()
        for index in _distinct(winner, least=~len(self.jobs)):
            won = winner == index
            pricer = self.prepared.get(index if index >= 0 else ~index) or self._any_pricer()
            if pricer is None:
                piece = won, Priced(time[won], False, Labels.of(self.reason))
            elif index >= 0 and detail == Detail.TIME:
                piece = won, Priced(time[won], pricer.contended, Labels.of(""))
            else:
                piece = _priced_at(pricer, values, won, detail)
            pieces.append((piece[0], piece[1]._replace(contended=piece[1].contended & (index >= 0))))
        priced = joined(time.shape, pieces)
        return priced._replace(time=time) if is_timed else priced, winner.clip(min=-1)

    def fastest(self, values: Values, with_winner: bool = True) -> tuple[np.ndarray, Any]:
        """The time at each point, and the index of the first job that gives it.

        Where no job can run the index is negative, and is the complement (~) of that of a job that says why.
        """
        if self.options:
            priced, winner = self._price_program(values, Detail.TIME)
            return priced.time, winner
        if self._goes_by_estimates:
            return self._by_estimates(values, lambda pricer, some: pricer.price(some, Detail.TIME).time)
        if self._contest and not (self._outside_contest or self._large or self._ladders):
            return self._contest.fastest(values, with_winner)

        race = Race(values, self._contest.fastest(values, True) if self._contest else None)
        race.enter({index: self.prepared[index] for index in self._outside_contest})
        for index in self._large:
            pricer, could_win = self.pricer_where(index, values, race.best)
            if pricer:
                race.enter({index: pricer}, could_win)
        for ladder in self._ladders:
            race.deepen(ladder, self)
        return race.best, race.winner

    def winner(self, values: Values) -> np.ndarray:
        """The second result of `fastest`, which may take less work."""
        if self._goes_by_estimates:
            return self._by_estimates(values, _rough_time)[1]
        if len(self.jobs) == 1 and self.pricer(0):
            return np.zeros(shape_of(values), np.int16)
        return np.asarray(self.fastest(values)[1])

    def _any_pricer(self) -> Pricer | None:
        """To say why no job is feasible."""
        return next(filter(None, map(self.pricer, [*self.prepared, *self._large])), None)

    def _tried(self, use: Callable[[Job], T], job: Job) -> T | None:
        """None if the job cannot run.

        Only an algorithm that `auto` tries may be too large without an error.
        """
        try:
            return None if job in self._failures else use(job)
        except (NotApplicable, TooLarge) as error:
            is_only_tried = job.depth > 1 or (
                self.design.labels.get("algorithm") == AUTO and not self.options
            )
            if isinstance(error, TooLarge) and not is_only_tried:
                raise
            self._failures[job] = type(error)(str(error))  # Without the traceback, which holds the schedule.
            return None

    def pricer_where(self, index: int, values: Values, best: np.ndarray) -> tuple[Pricer | None, Any]:
        could_win: Any = np.True_
        if screen := self._screen(index):
            could_win = self._tried(lambda _: screen.could_win(values, best), self.jobs[index])
        pricer = self.pricer(index) if np.any(could_win) else None
        return pricer, could_win if pricer else np.False_

    def rough_time(self, index: int, values: Values) -> np.ndarray | None:
        pricer = self._rough_pricer(index)
        return pricer.rough(values)[0] if pricer else None

    def is_split(self, index: int) -> bool:
        return self._compiler is not None and self._compiler.is_split(self.jobs[index])

    def deeper_could_win(self, index: int, values: Values, best: np.ndarray) -> np.ndarray:
        could_win: Any = np.ones(best.shape, bool)
        if screen := self._screen(index):
            could_win = self._tried(lambda _: screen.passes_bounds(values, best), self.jobs[index])
        pricer = self._rough_pricer(index) if np.any(could_win) else None
        return (
            could_win & (pricer.least_at_any_depth(values) <= best) if pricer else np.zeros(best.shape, bool)
        )

    def _rough_pricer(self, index: int) -> Pricer | None:
        screen = self._screen(index)
        return (
            self._tried(lambda _: screen.rough_pricer(), self.jobs[index]) if screen else self.pricer(index)
        )

    def _n_steps(self, index: int) -> float:
        return screen.n_steps if (screen := self._screens.get(index)) else 0

    def _screen(self, index: int) -> Screen | None:
        if index not in self._screens:
            compiler = self._compiler
            self._screens[index] = self._tried(compiler.screen, self.jobs[index]) if compiler else None
        return self._screens[index]

    def _by_estimates(
        self, values: Values, time_of: Callable[[Pricer, Values], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """As a library chooses: the feasible job with the least estimate. One that has none comes last."""
        race, scope = Race(values), Scope(self.design.definitions, values)
        estimates = [
            np.inf if expr is None else evaluate(expr, scope) for expr in self._estimates_for(values)
        ]
        for indices in np.argsort(np.broadcast_arrays(*estimates), axis=0, kind="stable"):
            unsettled = np.isinf(race.best)
            if not unsettled.any():
                break
            for index in _distinct(indices):
                points = np.asarray(unsettled & (indices == index))
                if points.any() and (pricer := self.pricer(index)):
                    where: Any = ... if points.all() else points
                    time = time_of(pricer, values if where is ... else at_points(values, points))
                    race.best[where], race.winner[where] = time, np.where(np.isinf(time), ~index, index)
        return race.best, race.winner

    def _estimates_for(self, values: Values) -> list[Expr | None]:
        """The jobs' estimates, with each part that no given name moves folded into a constant."""
        given, definitions = frozenset(values), self.design.definitions
        if given not in self._estimates:
            exprs, scope = [job.estimate for job in self.jobs], Scope(definitions)
            used = {key for expr in exprs if expr for key in expr.names}
            varying = {key for key in used if not given.isdisjoint(rests_on([name(key)], definitions))}
            self._estimates[given] = [expr and with_constants_folded(expr, scope, varying) for expr in exprs]
        return self._estimates[given]

    def _price_program(self, values: Values, detail: Detail) -> tuple[Priced, np.ndarray]:
        priced, winner = self._price_design(self.design, values, detail)
        for other in self.design.alternatives:
            rival, its_winner = self._price_design(other, values, Detail.TIME)
            if (is_faster := np.asarray(rival.time < priced.time)).any():
                rival, _ = self._price_design(other, at_points(values, is_faster), detail)
                priced = joined(winner.shape, [(..., priced), (is_faster, rival)])
                winner = np.where(is_faster, its_winner, winner)
        return priced, winner

    def _price_design(self, design: Design, values: Values, detail: Detail) -> tuple[Priced, np.ndarray]:
        winner, pieces = np.full(shape_of(values), -1, np.int32), list[tuple[Any, Priced]]()
        for points, index, reason in self._combinations_at(design, values):
            pricer = None if index is None else self.pricer(index)
            if index is None or pricer is None:
                pieces.append((points, Priced(np.array(np.inf), False, Labels.of(reason or self.reason))))
                continue
            where, priced = _priced_at(pricer, values, points, detail)
            winner[where] = np.where(np.isinf(priced.time), -1, index)
            pieces.append((where, priced._replace(contended=priced.contended & np.isfinite(priced.time))))
        return joined(winner.shape, pieces), winner

    def _combinations_at(self, design: Design, values: Values) -> Iterator[_Combination]:
        shape, scope, options = shape_of(values), Scope(design.definitions, values), self._options_of[design]
        picks = [_picks(*pair, values, scope) for pair in zip(design.options, options, strict=True)]
        # Points with the same picks get the same number. `first` has one point of each number.
        varying = np.broadcast_arrays(np.zeros((), np.int64), *(pick for pick in picks if np.ptp(pick)))
        number, first = varying[0].ravel(), np.zeros(1, np.int64)
        for pick in varying[1:]:
            _, first, number = np.unique(
                (number << _BITS_OF_A_PICK) + pick.ravel(), return_index=True, return_inverse=True
            )

        for k, point in enumerate(first.tolist()):
            points = np.broadcast_to((number == k).reshape(varying[0].shape), shape)
            key = tuple(
                int(np.broadcast_to(pick, varying[0].shape).flat[point] if np.ptp(pick) else pick.flat[0])
                for pick in picks
            )
            if _CANNOT_RUN in key:
                yield _Combination(points, None, options[key.index(_CANNOT_RUN)].reason)
            else:
                yield _Combination(points, self._index_of(design, key))

    def _index_of(self, design: Design, picks: tuple[int, ...]) -> int:
        if (key := (design, picks)) not in self._combinations:
            assert design.combine is not None
            job = design.combine(picks)
            if self._combinations.setdefault(key, job) is job:  # Another thread may have come first.
                self.jobs.append(job)
        return self.jobs.index(self._combinations[key])


def values_for(settings: Container[str], values: Values, size: Any) -> dict[str, Any]:
    """What to give an operation that is priced on its own.

    The fewer settings vary, the fewer points it has.
    """
    return {key: value for key, value in values.items() if key in settings} | {SENT_BYTES: size}


def _distinct(indices: np.ndarray, least: int = 0) -> list[int]:
    """In order. Counting small integers is faster than the sort in `np.unique`."""
    return [least + k for k in np.flatnonzero(np.bincount(indices.ravel() - least)).tolist()]


def _rough_time(pricer: Pricer, values: Values) -> np.ndarray:
    return pricer.rough(values)[0]


def _picks(option: Option, choice: Choice, values: Values, scope: Scope) -> np.ndarray:
    """For each point, the index into the option's `design.jobs` of the job that it takes."""
    if option.size is not None:
        values = values_for(option.design.ranges, values, evaluate(option.size, scope))
    needed = np.asarray(evaluate(option.needed, scope) != 0)
    unneeded = 0 if option.design.jobs else _NO_JOB
    if not needed.any():
        return np.array(unneeded)
    if needed.all():
        winner = choice.winner(values)
    else:
        needed = np.broadcast_to(needed, np.broadcast_shapes(needed.shape, shape_of(values)))
        winner = np.zeros(needed.shape, np.int16)
        winner[needed] = choice.winner(at_points(values, needed))
    if choice.has_no_job:
        return np.where(needed, _CANNOT_RUN, unneeded)
    # Where no job is feasible, any that can be prepared will say why.
    winner = np.where(winner >= 0, winner, min(choice.prepared))
    picks = np.array([option.design.jobs.index(job) for job in choice.jobs])[winner]
    # Where it is not needed any job will do, and one that other points take makes no further combination.
    return np.asarray(picks if needed.all() else np.where(needed, picks, picks[needed][0]))


def _priced_at(pricer: Pricer, values: Values, points: np.ndarray, detail: Detail) -> tuple[Any, Priced]:
    """An index into the points, and their results.

    Axes along which `points` is only broadcast stay axes, so that what does not vary there is worked out
    once.
    """
    if points.all():
        return ..., pricer.price(values, detail)
    kept = [axis for axis, stride in enumerate(points.strides) if stride == 0 and points.shape[axis] > 1]
    if not kept:
        return points, pricer.price(at_points(values, points), detail)
    chosen = points[tuple(slice(1 if axis in kept else None) for axis in range(points.ndim))].nonzero()
    rows, *along = np.ix_(range(len(chosen[0])), *(range(points.shape[axis]) for axis in kept))
    index = tuple(
        along[kept.index(axis)] if axis in kept else chosen[axis][rows] for axis in range(points.ndim)
    )

    def taken(value: Any) -> Any:
        from_end = zip(index[::-1], np.shape(value)[::-1], strict=False)
        return np.asarray(value)[tuple(at if length > 1 else 0 for at, length in from_end)[::-1]]

    return index, pricer.price({key: taken(value) for key, value in values.items()}, detail)
