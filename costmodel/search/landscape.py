"""The objectives and constraints of one structure, over the continuous variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from costmodel.inputs.expressions import Expr, Labels, Scope, evaluate
from costmodel.model import Model
from costmodel.programs.job import Detail, Job
from costmodel.search.direct import DirectTape
from costmodel.search.formulas import Jacobian, has_jumps
from costmodel.search.variables import Variable
from costmodel.studies.conditions import Condition
from costmodel.studies.objectives import Objective
from costmodel.studies.results import PART_PREFIX
from costmodel.sweeps.pricing import Results
from costmodel.sweeps.sweeper import Sweeper
from costmodel.sweeps.unconstrained import Unconstrained, indexed
from costmodel.timing.engine import CompiledEngine
from costmodel.workloads.structures import Key
from schedules.arrays import Floats
from schedules.errors import InputError, located

FAR = 1e6  # The margin of a constraint that cannot be worked out.
_REPAIR_STEPS = 16
_FEW_POINTS = 256  # Up to so many go by the direct tape. More are likely to include one that it must refuse.
_INSIDE = 1e-12  # How far within an inequality a repair aims.
_NONE = np.empty(0)  # Slopes that were not asked for.


class Evaluated(NamedTuple):
    """A row for each point. Slopes, if asked for, are by the variables' values, in a last axis."""

    scores: Floats  # The objectives, signed so that less is better. Infinite where the design cannot work.
    margins: Floats  # One for each condition, as a share of its sides.
    holds: np.ndarray
    works: np.ndarray
    chosen: np.ndarray  # Which algorithm is the fastest.
    score_slopes: Floats
    margin_slopes: Floats

    @classmethod
    def joined(cls, parts: Sequence[Evaluated]) -> Evaluated:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray) -> Evaluated:
        """Slopes that were not asked for stay empty."""
        return Evaluated(*(array[rows] if len(array) else array for array in self))

    @property
    def misses(self) -> Floats:
        """The size of each margin where its constraint fails, and otherwise 0."""
        return np.where(self.holds, 0, abs(self.margins))

    @property
    def feasible(self) -> np.ndarray:
        return self.works & self.holds.all(axis=1)

    @property
    def violations(self) -> Floats:
        """Above zero just where a constraint fails. The last column is for a design that cannot work."""
        failed = np.maximum(abs(self.margins), 1e-12)
        return np.column_stack([np.where(self.holds, np.minimum(self.margins, 0), failed), ~self.works])


class Landscape:
    """Points are rows of `numbers`, the continuous variables' values, beside the `listed` values of the rest.

    An optimizer works in `coordinates`, which run from 0 to 1 across each variable's range.
    """

    def __init__(
        self,
        sweeper: Sweeper,
        key: Key,
        variables: Sequence[Variable],
        objectives: Sequence[Objective],
        conditions: Sequence[Condition],
    ) -> None:
        self.variables, self.objectives, self.conditions = variables, objectives, conditions
        self._sweeper, self._names = sweeper, [sweeper.study.key(variable.name) for variable in variables]
        limits = [condition.formula.expr for condition in conditions]
        self._pricer = Unconstrained(sweeper, key, [*limits, *(objective.expr for objective in objectives)])
        self.rests_on_results = np.array([bool(sweeper.study.results_in(limit)) for limit in limits], bool)
        self.is_equation = np.array([condition.is_equation for condition in conditions], bool)
        self.has_equations = bool(self.is_equation.any())

        first = [
            np.flatnonzero(kinds == kind)[0]
            for kinds, kind in zip(sweeper.structures.kinds, key, strict=True)
        ]
        middle = self._values(sweeper.values(first), self.numbers(np.full((1, len(variables)), 0.5)))
        self._given, scope = frozenset(middle), self._pricer.price(middle)
        # With shared links, each new region that points fall in needs runs of the max-min solver.
        self.is_expensive = any(pricer.is_corrected for pricer in self._pricer.choice.prepared.values())
        self.scales = np.array([_scale(condition, scope) for condition in conditions])
        self._signs = np.array([-1.0 if objective.maximize else 1.0 for objective in objectives])
        self._objective_exprs = [objective.expr for objective in objectives]
        self._margin_exprs = [condition.margin for condition in conditions]
        settings = [expr for expr in self._pricer.design.definitions.values() if expr.args]
        self.has_jumps = has_jumps(
            [*self._margin_exprs, *self._objective_exprs, *settings],
            scope.definitions,
            {*self._names, *sweeper.study.results},
        )

    def numbers(self, coordinates: Floats) -> Floats:
        numbers = np.empty(coordinates.shape)
        for k, variable in enumerate(self.variables):
            numbers[:, k] = variable.value(coordinates[:, k])
        return numbers

    def coordinates(self, numbers: Floats) -> Floats:
        return np.stack([v.coordinate(numbers[:, k]) for k, v in enumerate(self.variables)], axis=1)

    def stretch(self, numbers: Floats) -> Floats:
        """What turns slopes by values into slopes by coordinates."""
        return np.stack([v.stretch(numbers[:, k]) for k, v in enumerate(self.variables)], axis=1)[:, None, :]

    def at(self, listed: Mapping[str, Any], numbers: Floats, slopes: bool = False) -> Evaluated:
        values, count = self._values(listed, numbers), len(numbers)
        if count <= _FEW_POINTS and (evaluated := self._directly(values, slopes)):
            return evaluated
        scope = self._pricer.price(values)
        scores, works = self._scores(scope, count)
        score_slopes = margin_slopes = _NONE
        if slopes:
            of_results = cache(partial(self._result_slopes, values, scope, count))
            score_slopes = self._objective_jacobian.at(scope, count, of_results) * self._signs[:, None]
            score_slopes[~works] = np.nan
            margin_slopes = self._margin_slopes(scope, count, of_results)
        chosen = np.broadcast_to(scope["chosen"].codes, count)
        return Evaluated(scores, *self._margins(scope, count), works, chosen, score_slopes, margin_slopes)

    def bracket(
        self, listed: Mapping[str, Any], numbers: Floats, reach: float
    ) -> tuple[Floats, list[Evaluated]]:
        """The times' error estimates; and the points as they are, and with times `reach` estimates off.

        The times are first shorter, and then longer.
        """
        pricing, values, count = self._pricer.pricing, self._values(listed, numbers), len(numbers)
        outcome = self._pricer.price(values, Detail.BOTTLENECK).outcome
        errors, evaluated = np.broadcast_to(outcome.priced.error_estimate, count), []
        for factor in (1, 1 / (1 + reach * errors), 1 + reach * errors):
            time = outcome.priced.time * factor
            shifted = outcome._replace(priced=outcome.priced._replace(time=time), unconstrained_time=time)
            scope = Results(pricing, pricing.unpriced(values).values, shifted)
            scores, works = self._scores(scope, count)
            chosen = np.broadcast_to(outcome.winner + 1, count)
            evaluated.append(Evaluated(scores, *self._margins(scope, count), works, chosen, _NONE, _NONE))
        return errors, evaluated

    def winning_job(self, listed: Mapping[str, Any], numbers: Floats) -> Job:
        """At one point, where the design works."""
        outcome = self._pricer.price(self._values(listed, numbers[None])).outcome
        return outcome.choice.jobs[int(np.ravel(outcome.winner)[0])]

    def why_infeasible(self, listed: Mapping[str, Any], numbers: Floats, evaluated: Evaluated) -> str:
        """Of one point."""
        if not evaluated.works[0]:
            return self.reason(listed, numbers)
        return f"the constraint {self.conditions[int(np.argmin(evaluated.holds[0]))].formula.title} fails"

    def gradient(self, listed: Mapping[str, Any], numbers: Floats) -> Floats:
        """The slopes by point, objective and variable, with no change of sign. NaN where it cannot work."""
        values, count = self._values(listed, numbers), len(numbers)
        scope = self._pricer.price(values)
        _, works = self._scores(scope, count)
        of_results = cache(partial(self._result_slopes, values, scope, count))
        slopes = self._objective_jacobian.at(scope, count, of_results)
        slopes[~works] = np.nan
        return slopes

    def reason(self, listed: Mapping[str, Any], numbers: Floats) -> str:
        """Why the design cannot work at one point."""
        reason = self._pricer.price(self._values(listed, numbers[None]))["reason"]
        return reason.names[int(np.ravel(reason.codes)[0])] or "an objective is not a finite number"

    def repaired(
        self,
        listed: Mapping[str, Any],
        coordinates: Floats,
        only_equations: bool = False,
        shifts: Floats | None = None,
        tight: np.ndarray | bool = False,
    ) -> Floats:
        """Points moved onto the constraints that they break, by short Newton steps within the bounds.

        `shifts` are added to the margins, and the `tight` constraints are held as equations.
        """
        is_equation = self.is_equation | tight
        wanted = is_equation | (not only_equations)
        coordinates, pending = np.clip(coordinates, 0, 1), np.arange(len(coordinates))
        if not wanted.any() or not self.variables:
            return coordinates
        for _ in range(_REPAIR_STEPS):
            here = coordinates[pending]
            numbers = self.numbers(here)
            margins, holds, slopes = self.limits(indexed(listed, pending), numbers)
            if shifts is not None:
                margins = margins + shifts
                holds = np.where(shifts == 0, holds, margins <= 0)
            broken = np.where(is_equation, abs(margins) > 1e-14, ~holds) & wanted & (margins < FAR)
            # A step mends the broken constraints, and keeps those that just hold where they are.
            active = broken | (wanted & (is_equation | (abs(margins) < 1e-9)))
            aims = np.where(is_equation, margins, margins + _INSIDE) * broken
            slopes = slopes * self.stretch(numbers) * active[..., None]
            steps = _shortest(slopes, -aims)
            if (blocked := ((here <= 0) & (steps < 0)) | ((here >= 1) & (steps > 0))).any():
                steps = _shortest(slopes * ~blocked[:, None, :], -aims)
            lengths = abs(steps).max(axis=1)  # Steps are cut to half the box.
            coordinates[pending] = np.clip(here + steps / np.maximum(2 * lengths, 1)[:, None], 0, 1)
            if not len(pending := pending[lengths > 1e-16]):
                break
        return coordinates

    def _values(self, listed: Mapping[str, Any], numbers: Floats) -> dict[str, Any]:
        return {**listed, **dict(zip(self._names, numbers.T, strict=True))}

    def limits(self, listed: Mapping[str, Any], numbers: Floats) -> tuple[Floats, np.ndarray, Floats]:
        """The margins, whether they hold, and their slopes. The design is priced only if they need it."""
        if self.rests_on_results.any():
            evaluated = self.at(listed, numbers, slopes=True)
            return evaluated.margins, evaluated.holds, evaluated.margin_slopes
        scope, count = self._pricer.pricing.unpriced(self._values(listed, numbers)), len(numbers)
        return *self._margins(scope, count), self._margin_slopes(scope, count, lambda _: None)

    def _directly(self, values: Mapping[str, Any], with_slopes: bool) -> Evaluated | None:
        """None unless the direct tape can answer at every point."""
        if self._direct is None:
            return None
        n_scores = len(self.objectives)
        n_sloped = n_scores + len(self.conditions)
        score_slopes = margin_slopes = _NONE
        played: Floats | None
        if with_slopes:
            if (both := self._direct.with_slopes(values, n_sloped, tuple(self._names))) is None:
                return None
            played, slopes = both
            score_slopes = slopes[:, :n_scores] * self._signs[:, None]
            margin_slopes = slopes[:, n_scores:] / self.scales[:, None]
        elif (played := self._direct.values(values)) is None:
            return None
        columns, ones = played.T, np.ones(played.shape[1], np.int8)
        margins = np.minimum(np.maximum(columns[:, n_scores:n_sloped] / self.scales, -FAR), FAR)
        scores, holds = columns[:, :n_scores] * self._signs, columns[:, n_sloped:] != 0
        return Evaluated(scores, margins, holds, ones.view(bool), ones, score_slopes, margin_slopes)

    @cached_property
    def _direct(self) -> DirectTape | None:
        limits = [condition.formula.expr for condition in self.conditions]
        formulas = [*self._objective_exprs, *self._margin_exprs, *limits]
        return DirectTape.of(self._pricer.pricing, formulas, self._given) if self.variables else None

    def _scores(self, scope: Scope, count: int) -> tuple[Floats, np.ndarray]:
        """The signed objectives, and whether the design works."""
        scores = _columns(self._objective_exprs, scope, count) * self._signs
        works = np.isfinite(scope["time_s"]) & np.isfinite(scores).all(axis=1)
        scores[~works] = np.inf
        return scores, works

    def _margins(self, scope: Scope, count: int) -> tuple[Floats, np.ndarray]:
        margins = _columns(self._margin_exprs, scope, count) / self.scales
        holds = _columns([condition.formula.expr for condition in self.conditions], scope, count) != 0
        return np.clip(np.where(np.isnan(margins), FAR, margins), -FAR, FAR), holds

    def _margin_slopes(self, scope: Scope, count: int, of_results: Callable[[str], Floats | None]) -> Floats:
        slopes = self._margin_jacobian.at(scope, count, of_results) / self.scales[:, None]
        return np.where(np.isfinite(slopes), slopes, 0.0)

    @cached_property
    def _objective_jacobian(self) -> Jacobian:
        return Jacobian(self._objective_exprs, self._pricer.pricing.definitions, self._names, self._given)

    @cached_property
    def _margin_jacobian(self) -> Jacobian:
        return Jacobian(self._margin_exprs, self._pricer.pricing.definitions, self._names, self._given)

    @cached_property
    def _model(self) -> tuple[Model, frozenset[str]]:
        model = Model(self._sweeper.study, self._pricer.design, cast(CompiledEngine, self._sweeper.engine))
        return model, frozenset(map(self._sweeper.study.key, model.defaults))

    def _differences(self, result: str, values: Mapping[str, Any], count: int) -> Floats:
        """A part of the time has no derivative of its own on the tape, so it takes a small step down."""
        here, slopes = self._pricer.price(values)[result], np.empty((count, len(self._names)))
        for k, name in enumerate(self._names):
            step = 1e-6 * values[name]
            below = self._pricer.price({**values, name: values[name] - step})[result]
            slopes[:, k] = np.where(step == 0, 0, (here - below) / step)
        return slopes

    def _result_slopes(
        self, values: Mapping[str, Any], scope: Scope, count: int, result: str
    ) -> Floats | None:
        """By point and variable, and NaN where the time is not finite. None for a result with no slope."""
        if result.startswith(PART_PREFIX):
            return self._differences(result, values, count)
        model, settings = self._model
        if result not in model.results:
            return None
        timed = np.broadcast_to(np.isfinite(scope["time_s"]), count)
        slopes = np.full((count, len(self._names)), np.nan)
        if timed.any():
            point = indexed({key: value for key, value in values.items() if key in settings}, timed)
            gradient = model.gradient(point, result)
            for k, name in enumerate(self._names):
                slopes[timed, k] = gradient.get(name, 0.0)
        return slopes


def _columns(exprs: Sequence[Expr], scope: Scope, count: int) -> Floats:
    columns = np.empty((count, len(exprs)))
    for k, expr in enumerate(exprs):
        columns[:, k] = evaluate(expr, scope)
    return columns


def _scale(condition: Condition, scope: Scope) -> float:
    """The smaller of a condition's sides in the middle of the bounds, so that its margin is a plain share."""
    with located(condition.formula.place):
        if isinstance(evaluate(condition.formula.expr, scope), Labels):
            raise InputError(f'the constraint "{condition.formula.title}" is text, not a condition.')
    sizes = _columns(condition.sizes, scope, 1)
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(sizes.min()) if sizes.size else 1.0


def _shortest(slopes: Floats, changes: Floats) -> Floats:
    """For each point, the shortest step that makes these changes."""
    return np.einsum("ndc,nc->nd", np.linalg.pinv(slopes, rcond=1e-12), changes)
