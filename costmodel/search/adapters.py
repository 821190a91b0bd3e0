"""A `Problem` in the forms that scipy, pymoo and optuna take."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from costmodel.inputs.fields import read_whole
from costmodel.search.landscape import Evaluated
from costmodel.search.local import INFEASIBLE, scan, units_of
from costmodel.search.problem import Problem
from costmodel.search.variables import Variable
from schedules.arrays import Floats
from schedules.errors import InputError, suggest

_TOLERANCE = 1e-8
_INSIDE = 1e-6  # SLSQP ends near a constraint, on either side of it.
# It has one tolerance for the objective and the constraints, and stalls if it must meet those as closely.
_CONSTRAINT_SCALE = 2 * _TOLERANCE / _INSIDE


def for_minimize(problem: Problem, fixed: Mapping[str, Any] | None = None, seed: int = 0) -> dict[str, Any]:
    """Arguments for `scipy.optimize.minimize`: SLSQP on exact gradients, from the best of a quick scan.

    `fixed` gives each variable that is not continuous its value. The function is about the logarithm of the
    objective, so read the result with `problem.decode(result.x)` or `problem.table(result.x)`.
    """
    _check_single(problem, "minimize")
    if not problem.continuous:
        raise InputError("minimize needs a continuous variable. Use differential_evolution, or optimize.")
    smooth = _SmoothProblem(problem, _pinned(problem, fixed or {}), seed)
    equations = np.array([condition.is_equation for condition in problem.conditions], bool)
    return {
        "fun": smooth.score,
        "x0": smooth.start,
        "jac": True,
        "method": "SLSQP",
        "bounds": smooth.bounds,
        "constraints": [
            {
                "type": kind,
                "fun": partial(smooth.slack, rows, inside),
                "jac": partial(smooth.slack_slopes, rows),
            }
            for kind, rows, inside in (
                ("eq", equations & smooth.moving, 0),
                ("ineq", ~equations & smooth.moving, _INSIDE),
            )
            if rows.any()
        ],
        "tol": _TOLERANCE,
    }


def for_differential_evolution(problem: Problem) -> dict[str, Any]:
    """Arguments for `scipy.optimize.differential_evolution`, which then prices a generation in one call."""
    from scipy.optimize import NonlinearConstraint

    _check_single(problem, "differential_evolution")
    limits = [NonlinearConstraint(partial(_violations_by_column, problem), -np.inf, 0)]
    return {
        "func": partial(_score_by_column, problem),
        "bounds": [variable.bounds for variable in problem.variables],
        "integrality": [variable.kind != "continuous" for variable in problem.variables],
        "constraints": limits if problem.conditions else (),
        "vectorized": True,
        "updating": "deferred",
        "polish": False,  # It would use finite differences of the unscaled objective.
        "tol": 1e-6,
    }


def for_pymoo(problem: Problem) -> Any:
    """A pymoo problem. A maximized objective changes sign. The last constraint is that the design works."""
    _require("pymoo")
    from costmodel.search.pymoo_problem import PymooProblem

    return PymooProblem(problem)


def ask_and_tell(problem: Problem, study: Any, trials: int, batch: int = 16) -> None:
    """Run so many trials of an optuna study, pricing `batch` of them at a time.

    Each trial has the `user_attrs` "settings" (its point), "feasible" and "violations", and optuna is told of
    the constraints, so that `best_trial` is feasible. A design that cannot work is pruned.
    """
    optuna = _require("optuna")
    if [direction.name.lower() for direction in study.directions] != problem.directions:
        raise InputError(
            "the study has other directions. Use optuna.create_study(directions=problem.directions)."
        )
    trials, batch = read_whole(trials, "trials"), read_whole(batch, "batch")
    # Before optuna 5, a sampler's constraints_func reads the violations from `user_attrs`.
    has_constraints = hasattr(optuna.Trial, "set_constraint")
    for done in range(0, trials, batch):
        asked = [study.ask() for _ in range(min(batch, trials - done))]
        x = np.array([[_suggest(trial, variable) for variable in problem.variables] for trial in asked])
        points, evaluated = problem.decode(x), problem.evaluate_designs(problem.designs_at(x))
        for k, (trial, broken) in enumerate(zip(asked, evaluated.violations.tolist(), strict=True)):
            trial.set_user_attr("settings", {name: values[k].item() for name, values in points.items()})
            trial.set_user_attr("feasible", bool(evaluated.feasible[k]))
            trial.set_user_attr("violations", broken)
            if has_constraints:
                for index, violation in enumerate(broken):
                    trial.set_constraint(str(index), violation)
            if evaluated.works[k]:
                study.tell(trial, (evaluated.scores[k] * problem.signs).tolist())
            else:
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)


def _score_by_column(problem: Problem, x: Floats) -> Floats:
    if not x.size:  # No member of this generation met the constraints.
        return np.empty(0)
    scores = problem.evaluate_designs(problem.designs_at(np.atleast_2d(x.T))).scores[:, 0]
    return scores if x.ndim > 1 else scores[0]


def _violations_by_column(problem: Problem, x: Floats) -> Floats:
    violations = problem.evaluate_designs(problem.designs_at(np.atleast_2d(x.T))).violations
    return violations.T if x.ndim > 1 else violations[0]


def _suggest(trial: Any, variable: Variable) -> float:
    """The coordinate of a value that optuna suggests in the variable's own units."""
    name, low, high = variable.name, variable.low, variable.high
    if variable.kind == "categorical":
        return float(variable.read(trial.suggest_categorical(name, variable.choices)))
    if variable.kind == "integer":
        return float(trial.suggest_int(name, int(low), int(high)))
    value = trial.suggest_float(name, low, high, log=variable.log)
    return float(np.log(value / low) / np.log(high / low) if variable.log else (value - low) / (high - low))


def _require(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError:
        raise InputError(f"{package} is not installed. Run: pip install {package}") from None


def _check_single(problem: Problem, optimizer: str) -> None:
    if len(problem.objectives) > 1:
        raise InputError(
            f"{optimizer} takes one objective, and there are {len(problem.objectives)}. Use pymoo, optuna or "
            "optimize for a front, or make the others constraints."
        )
    if not problem.variables:
        raise InputError("the study has no axis under sweep, so there is nothing to choose.")


def _pinned(problem: Problem, fixed: Mapping[str, Any]) -> Floats:
    """A vector with the coordinate of each discrete variable."""
    given = {str(name).strip().lower(): value for name, value in fixed.items()}
    discrete = {v.name.lower(): (k, v) for k, v in enumerate(problem.variables) if v.kind != "continuous"}
    for name in given.keys() - discrete:
        raise InputError(f'fixed names "{name}", which is not a discrete variable. {suggest(name, discrete)}')
    if missing := [v.name for name, (_, v) in discrete.items() if name not in given and v.low < v.high]:
        raise InputError(
            f"minimize moves only continuous variables. Give {', '.join(missing)} a value in fixed, or use "
            "differential_evolution."
        )
    x = np.array([variable.bounds[0] for variable in problem.variables], float)
    for name, value in given.items():
        x[discrete[name][0]] = discrete[name][1].read(value)
    return x


class _SmoothProblem:
    """The scaled objective and the constraints of one structure, with their slopes by coordinates."""

    def __init__(self, problem: Problem, pinned: Floats, seed: int) -> None:
        self._problem, self._free = problem, problem.continuous
        self._last: tuple[bytes, Evaluated, Floats] | None = None
        self.bounds = [(0, 1) if k in self._free else (x, x) for k, x in enumerate(pinned)]
        ((landscape, _, _),) = problem.parts(problem.designs_at(pinned[None], repair=False).entries)
        spread = scan(landscape, seed)
        x = np.tile(pinned, (len(spread), 1))
        x[:, self._free] = spread
        evaluated = problem.evaluate_designs(problem.designs_at(x, repair=False))
        self._unit = units_of(evaluated.scores)[0]
        self.moving = (
            np.ptp(evaluated.margins, axis=0) > 0
        )  # SLSQP cannot take a constraint that nothing moves.
        misses = np.maximum(evaluated.violations, 0).sum(axis=1)
        self.start = x[np.lexsort((evaluated.scores[:, 0], misses, ~evaluated.works))[0]]

    def score(self, x: Floats) -> tuple[float, Floats]:
        evaluated, stretch = self._at(x)
        if not evaluated.works[0]:
            return INFEASIBLE, np.zeros(len(x))
        score = evaluated.scores[0, 0]
        slope = evaluated.score_slopes[0, 0] @ stretch / np.hypot(score, self._unit)
        return float(np.arcsinh(score / self._unit)), slope

    def slack(self, rows: np.ndarray, inside: float, x: Floats) -> Floats:
        return -(self._at(x)[0].margins[0, rows] + inside) * _CONSTRAINT_SCALE

    def slack_slopes(self, rows: np.ndarray, x: Floats) -> Floats:
        evaluated, stretch = self._at(x)
        return -evaluated.margin_slopes[0, rows] @ stretch * _CONSTRAINT_SCALE

    def _at(self, x: Floats) -> tuple[Evaluated, Floats]:
        last = self._last
        if last is None or last[0] != x.tobytes():
            designs = self._problem.designs_at(x[None], repair=False)
            stretch = np.zeros((len(self._free), len(x)))
            for k, index in enumerate(self._free):
                stretch[k, index] = self._problem.variables[index].stretch(designs.numbers[:, k])[0]
            self._last = last = x.tobytes(), self._problem.evaluate_designs(designs, slopes=True), stretch
        return last[1], last[2]
