"""The pricer of a program that is a pipeline or a task graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from costmodel.inputs.expressions import Expr, Labels, Scope, balanced, evaluate, number
from costmodel.programs.choice import values_for
from costmodel.programs.counts import total_counts, value_of, where_needed
from costmodel.programs.design import SENT_BYTES
from costmodel.programs.job import Detail, Job, Priced, Values, at_points, joined
from costmodel.programs.operations import CollectiveOperation, Delay, Send
from costmodel.timing.graphs.formula import formula_of_path
from costmodel.timing.graphs.measures import (
    LATE,
    RECEIVER,
    SENDER,
    TIME,
    Load,
    Measure,
    Seconds,
    Timed,
    Timer,
    instruction_of,
    weighted_gradient,
)
from costmodel.timing.job_model import (
    CompiledPricer,
    JobModel,
    bottleneck_of,
    copies_by_part,
    reason_at,
    with_residuals,
)
from costmodel.timing.tape.points import Points
from costmodel.timing.tape.tape import Tape
from schedules.arrays import Floats
from schedules.steps.schedule import Amount

_VALUES_AT_ONCE = 2**22  # Points times measures. Larger calls go in parts.
# Where the timer may be off by more than this share, a small job is solved exactly. With the cases of
# `benchmarks/agreement.py`, those that stay below it are within 3%.
SOLVED_ABOVE = 0.01
_UNEVEN_ENDS_ERROR = (
    0.5  # The error to expect, as a share of the time between the ends of a collective's ranks.
)
_PARTS = {TIME: "compute", LATE: "late", SENDER: "launch", RECEIVER: "launch"}  # Of a breakdown.


class _Alone(NamedTuple):
    """One collective or send on its own, at some points. `parts` is the breakdown of its time."""

    seconds: dict[Measure, Floats]
    reason: Labels
    error: Floats | float = 0.0
    parts: Mapping[str, Floats] = {}


class GraphModel(CompiledPricer):
    """`prepare` compiles an operation, which is done when a point first needs it.

    `solved` gives the model of the whole job as one schedule, or None if the job is too large for that. It
    takes the points whose error estimate is above `solved_above`.
    """

    def __init__(
        self,
        job: Job,
        timer: Timer,
        prepare: Callable[[Job], JobModel],
        solved: Callable[[], JobModel | None] | None = None,
        solved_above: float = SOLVED_ABOVE,
    ) -> None:
        assert job.program is not None
        self.job, self.timer, self.program = job, timer, job.program
        self._prepare, self._solve, self._solved_above = prepare, solved, solved_above
        self._needed, self._models = where_needed(self.program), dict[int, JobModel]()
        self._measures: dict[int, list[Measure]] = defaultdict(list)  # Of each collective and send.
        self._delays: dict[Measure, Expr] = {}
        for measure in timer.measures:
            if measure.what == LATE:
                self._delays[measure] = self._seconds_of(self.program.late[measure.index])
            elif isinstance(operation := self.program.operations[measure.index], Delay):
                self._delays[measure] = self._seconds_of(operation.amount)
            else:
                self._measures[measure.index].append(measure)
        self._gradient_tapes: dict[frozenset[str], Tape] = {}
        self.contended, self.is_composed = timer.contended, solved is None or solved_above > 0

    def price(self, values: Values, detail: Detail) -> Priced:
        points = Points(values)
        if points.size > (most := max(1, _VALUES_AT_ONCE // len(self.timer.measures))):
            return joined(
                points.shape, [(at, self.price(part.values, detail)) for at, part in points.in_parts(most)]
            )
        for key in values.keys() & self.job.ranges.keys():
            self.job.ranges[key].check(values[key], key)
        priced = self._by_timer(values, max(detail, Detail.BOTTLENECK) if self._solve else detail)
        if solved := self._solved_where(priced):
            uncertain, model = solved
            exact = model.price(at_points(values, uncertain), detail)
            exact = joined(points.shape, [(..., priced), (uncertain, exact)])
            return _with_closer_parts(exact, priced) if detail == Detail.BREAKDOWN else exact
        return priced

    def _by_timer(self, values: Values, detail: Detail) -> Priced:
        shape, scope = Points(values).shape, Scope(self.job.definitions, values)
        for memory, is_short in self._shortfalls(scope):
            refused = Priced(np.array(np.inf), False, Labels.of(self.job.why_it_does_not_fit(memory, False)))
            return self._except_at(np.broadcast_to(is_short, shape), refused, values, detail)
        alone = {index: self._alone(index, values, scope, detail) for index in self._measures}
        for index, operation in alone.items():
            if (is_stuck := np.broadcast_to(np.isinf(operation.seconds[Measure(index)]), shape)).any():
                codes = np.broadcast_to(operation.reason.codes, shape)[is_stuck]
                refused = Priced(np.array(np.inf), False, Labels(codes, operation.reason.names))
                return self._except_at(is_stuck, refused, values, detail)

        seconds = self._seconds(alone, scope)
        timed = self.timer.timed(seconds, scope, with_weights=detail > Detail.TIME)
        priced = Priced(np.broadcast_to(timed.time, shape).copy(), self.contended, Labels.of(""))
        return priced if detail == Detail.TIME else self._with_detail(priced, timed, seconds, alone, detail)

    def gradient(self, points: Points) -> dict[str, np.ndarray]:
        feasible = np.isfinite(self.time(points))
        slopes = {key: np.full(points.shape, np.nan) for key in points.values}
        if feasible.any():
            values = {
                key: np.broadcast_to(value, points.shape)[feasible] for key, value in points.values.items()
            }
            for key, slope in self._gradient(Points(values)).items():
                slopes[key][feasible] = slope
        return slopes

    def usage(self, key: str) -> Expr:
        scope, amounts = Scope(self.job.definitions), []
        for index, count in total_counts(self.program, scope).items():
            if count and (model := self._model(index, scope)):
                whole, sample = self.program.operations[index], model.job.operation
                assert isinstance(whole, CollectiveOperation | Send) and sample is not None
                copies = len(whole.pairs[1]) / len(sample.pairs[1])
                amounts.append(
                    float(count * copies) * model.usage(key).replaced({SENT_BYTES: self.size_of(index)})
                )
        return balanced("+", amounts or [number(0)])

    def as_formula(self) -> JobModel:
        """The critical path at the job's own numbers."""
        scope = Scope(self.job.definitions)
        if any(self._shortfalls(scope)):
            return formula_of_path(self.job, {}, {}, 0.0)
        seconds = self.seconds({}, scope)
        models = {index: model for index in self._measures if (model := self._model(index, scope))}
        if not np.isfinite(list(seconds.values())).all():
            return formula_of_path(self.job, models, {Measure(index): 1.0 for index in models}, 0.0)
        if solved := self._solved_where(self._by_timer({}, Detail.BOTTLENECK)):
            return solved[1]
        timed = self.timer.timed(seconds, scope, with_weights=True)
        weights = {measure: float(weight) for measure, weight in (timed.weights or {}).items()}
        return formula_of_path(self.job, models, weights, float(_relative(timed.error, timed.time)))

    def seconds(self, values: Values, scope: Scope) -> dict[Measure, Floats]:
        """Every measure, at points where the job is feasible."""
        return self._seconds({k: self._alone(k, values, scope, Detail.TIME) for k in self._measures}, scope)

    def seconds_without_network(self, scope: Scope) -> dict[Measure, Floats]:
        return dict.fromkeys(self.timer.measures, np.zeros(())) | self._seconds({}, scope)

    def size_of(self, index: int) -> Expr:
        operation = self.program.operations[index]
        assert isinstance(operation, CollectiveOperation | Send)
        return self.job.quantities[operation.quantity].value

    def _seconds_of(self, amount: Amount) -> Expr:
        return amount.count * self.job.quantities[amount.quantity].value

    def _seconds(self, alone: Mapping[int, _Alone], scope: Scope) -> dict[Measure, Floats]:
        seconds = {measure: evaluate(expr, scope) for measure, expr in self._delays.items()}
        return seconds | {
            measure: value for each in alone.values() for measure, value in each.seconds.items()
        }

    def _shortfalls(self, scope: Scope) -> Iterator[tuple[str, np.ndarray]]:
        """Each memory that is too small at some points, with those points."""
        for memory, held in self.job.resident.items():
            is_short = evaluate(held, scope) > scope[f"{memory}.capacity"] - scope[f"{memory}.reserved"]
            if is_short.any():
                yield memory, is_short

    def _except_at(self, infeasible: np.ndarray, refused: Priced, values: Values, detail: Detail) -> Priced:
        pieces = [(infeasible, refused)]
        if not infeasible.all():
            pieces.append((~infeasible, self._by_timer(at_points(values, ~infeasible), detail)))
        return joined(infeasible.shape, pieces)

    def _solved_where(self, priced: Priced) -> tuple[np.ndarray, JobModel] | None:
        """The points that the exact model takes, if there are any, and that model."""
        uncertain = np.broadcast_to(priced.error_estimate > self._solved_above, priced.time.shape)
        return (uncertain, self._solved) if uncertain.any() and self._solved else None

    @cached_property
    def _solved(self) -> JobModel | None:
        if model := self._solve and self._solve():
            self.is_corrected, self.corrected_steps = True, model.corrected_steps
        else:
            self._solve = None  # So that no more errors are worked out unasked.
        return model

    def _model(self, index: int, scope: Scope) -> JobModel | None:
        """None if none of the points needs the operation."""
        if index not in self.job.parts or not np.any(value_of(self._needed[index], scope)):
            return None
        if index not in self._models:
            model = self._models[index] = self._prepare(self.job.parts[index])
            self.contended |= model.contended or _skew(model) > 0
            self.is_corrected |= model.is_corrected
            self.is_uncorrected |= model.is_uncorrected
        return self._models[index]

    def _alone(self, index: int, values: Values, scope: Scope, detail: Detail) -> _Alone:
        measures, model = self._measures[index], self._model(index, scope)
        if model is None:
            return _Alone(dict.fromkeys([Measure(index), *measures], np.zeros(())), Labels.of(""))
        points = Points(values_for(model.job.ranges, values, evaluate(self.size_of(index), scope)))
        tape, results = (
            model.tape(points.values),
            [instruction_of(model, points.values, m.what) for m in measures],
        )
        parts = copies_by_part(tape) if detail > Detail.TIME else {}
        more = (tape.error, *tape.shares(list(parts.values()))) if parts else ()
        played = tape.tape.play(
            with_residuals(tape, points, with_errors=bool(parts)), (tape.time, *results, *more)
        )

        seconds = dict(zip([Measure(index), *measures], played, strict=False))
        reason = reason_at(tape, points, played[0, ...])
        if np.isinf(played[0]).any():  # That rules out only the points that need it.
            is_needed = value_of(self._needed[index], scope) != 0
            seconds = {measure: np.where(is_needed, value, 0) for measure, value in seconds.items()}
        if not parts:
            return _Alone(seconds, reason)
        error, *shares = np.nan_to_num(played[1 + len(results) :])
        return _Alone(
            seconds, reason, error + _UNEVEN_ENDS_ERROR * _skew(model), dict(zip(parts, shares, strict=True))
        )

    def _with_detail(
        self, priced: Priced, timed: Timed, seconds: Seconds, alone: Mapping[int, _Alone], detail: Detail
    ) -> Priced:
        zeros = np.zeros(priced.time.shape)
        parts = defaultdict[str, Floats](lambda: zeros)
        error = timed.error + zeros
        for measure, weight in (timed.weights or {}).items():
            (index, what), share = measure, weight * seconds[measure]
            if what == TIME and index in alone:
                error += np.abs(share) * alone[index].error
                for part, of_one in alone[index].parts.items():
                    parts[part] = parts[part] + weight * of_one
            else:
                part = f"{what.owner}.bandwidth" if isinstance(what, Load) else _PARTS[what]
                parts[part] = parts[part] + share

        priced = priced._replace(
            contended=self.contended,
            bottleneck=bottleneck_of(parts, zeros.shape),
            error_estimate=_relative(error, priced.time),
        )
        return priced._replace(parts=dict(parts)) if detail == Detail.BREAKDOWN else priced

    def _gradient(self, points: Points) -> dict[str, np.ndarray]:
        """The chain rule, at feasible points in a row: the timer's slopes, times those of each measure."""
        values, scope = points.values, Scope(self.job.definitions, points.values)
        seconds = self.seconds(values, scope)
        weights, slopes = self.timer.slopes(seconds, scope), {key: np.zeros(points.shape) for key in values}
        weighted = [(expr, weights[measure]) for measure, expr in self._delays.items()]
        for index, measures in self._measures.items():
            if model := self._model(index, scope):
                alone = values_for(model.job.ranges, values, evaluate(self.size_of(index), scope))
                of_one = weighted_gradient(model, alone, {m.what: weights[m] for m in measures})
                weighted.append((self.size_of(index), of_one.pop(SENT_BYTES)))
                for key, slope in of_one.items():
                    slopes[key] += slope

        if (given := frozenset(values)) not in self._gradient_tapes:
            self._gradient_tapes[given] = Tape(self.job.definitions, self.job.ranges, given)
        tape = self._gradient_tapes[given]
        results = [(tape.write(expr), tape.extra(f"weight {k}")) for k, (expr, _) in enumerate(weighted)]
        inputs = Points(values | {f"weight {k}": weight for k, (_, weight) in enumerate(weighted)})
        played = tape.play(inputs, tape.slopes(results, [[tape.named(key)] for key in values]))
        for key, slope in zip(values, played, strict=True):
            slopes[key] += slope

        if self._solve and (solved := self._solved_where(self._by_timer(values, Detail.BOTTLENECK))):
            uncertain, model = solved
            for key, slope in model.gradient(Points(at_points(values, uncertain))).items():
                slopes[key][uncertain] = slope
        return slopes


def _with_closer_parts(exact: Priced, timed: Priced) -> Priced:
    """At each point, the breakdown of the solved job or that of the timer: whichever explains more.

    A solved job's formula keeps only some of its paths. If the critical one is not among them, even time
    spent computing would be put down to `sharing`.
    """
    if not exact.parts or not timed.parts or "sharing" not in exact.parts:
        return exact
    with np.errstate(invalid="ignore"):  # Both times are infinite at an infeasible point.
        by_timer = {**timed.parts, "sharing": timed.parts.get("sharing", 0) + exact.time - timed.time}
    is_closer = np.abs(by_timer["sharing"]) < np.abs(exact.parts["sharing"])
    parts = {part: np.where(is_closer, by_timer.get(part, 0), share) for part, share in exact.parts.items()}
    return exact._replace(parts=parts)


def _relative(error: Floats | float, time: Floats) -> Floats:
    """Seconds of error as a share of the true time, which may be so much shorter, down to half."""
    return error / np.maximum(time - error, time / 2).clip(min=1e-300)


def _skew(model: JobModel) -> float:
    """Timers take a collective to end on all its ranks together. They follow each end of a send."""
    return model.whole.parts[0].compiled.skew if isinstance(model.job.operation, CollectiveOperation) else 0.0
