"""Evaluating a design at some points: the engine's results, then metrics and constraints."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from costmodel.inputs.expressions import Expr, Labels, Scope, evaluate, name
from costmodel.inputs.expressions.arithmetic import rests_on
from costmodel.machines.energy import OPERATIONS, REDUCED
from costmodel.programs.choice import Choice
from costmodel.programs.design import Design
from costmodel.programs.job import Detail, Priced
from costmodel.studies import Study
from costmodel.studies.results import SERVED
from costmodel.studies.study import Formula
from costmodel.studies.work import AUTO
from costmodel.timing.extras import BOUND, Extras, served
from costmodel.timing.tape.points import Points
from schedules.errors import InputError, located

if TYPE_CHECKING:
    from costmodel.sweeps.checking import Check
    from costmodel.sweeps.training import StepSplit


class Outcome(NamedTuple):
    """The engine's output for some points."""

    choice: Choice
    numbers: Mapping[str, Any]  # The engine's input.
    priced: Priced  # With the points that fail a constraint ruled out.
    winner: np.ndarray  # An index into `choice.jobs`, or -1.
    unconstrained_time: np.ndarray
    extras: Extras


def _of_winner(outcome: Outcome, texts: Iterable[str]) -> Labels:
    return Labels(np.asarray(outcome.winner + 1), ("", *texts))


def _chosen_chunks(outcome: Outcome, *_: Any) -> Any:
    design = outcome.choice.design
    is_tried = (
        design.collective and not design.machine.library and design.settings.get("chunks") in (None, AUTO)
    )
    depths = [job.depth if is_tried else np.nan for job in outcome.choice.jobs]
    return np.array([np.nan, *depths])[outcome.winner + 1]


def _extrapolated(outcome: Outcome, scope: Scope, _: str) -> Any:
    design = outcome.choice.design
    if design.machine.measured is None:
        return np.False_
    if design.borrowed:
        return np.True_
    nodes = design.n_nodes if len(design.machine.levels) > 1 else None
    size = scope["size"] if design.collective else 0
    return design.machine.measured.excludes(design.collective, design.n_ranks, nodes, size)


def _part(outcome: Outcome, _: Scope, part: str) -> Any:
    parts = outcome.priced.parts or {}
    return parts[part] if part in parts else np.where(np.isinf(outcome.priced.time), np.nan, 0.0)


def _served(key: str, outcome: Outcome, *_: Any) -> Any:
    return served(outcome.priced, key)


def _used(outcome: Outcome, key: str) -> Any:
    winner = np.where(np.isinf(outcome.priced.time), -1, outcome.winner)
    return outcome.extras.used(key, outcome.numbers, winner)


# How to read each result, by its title in `studies.results`. The last argument fills the capitals in a
# title: it is "gpu" for `time_s.gpu`.
FROM_THE_ENGINE: dict[str, Callable[[Outcome, Results, str], Any]] = {
    "time_s": lambda outcome, *_: outcome.priced.time,
    "unconstrained_time_s": lambda outcome, *_: outcome.unconstrained_time,
    BOUND: lambda outcome, *_: outcome.extras.bound(Points(outcome.numbers)),
    "OWNER.bytes": lambda outcome, _, owner: _used(outcome, f"{owner}.bytes"),
    REDUCED: lambda outcome, *_: _used(outcome, REDUCED),
    OPERATIONS: lambda outcome, *_: _used(outcome, OPERATIONS),
    "bottleneck": lambda outcome, *_: outcome.priced.bottleneck or Labels.of(""),
    "chosen": lambda outcome, *_: _of_winner(outcome, (job.algorithm for job in outcome.choice.jobs)),
    "chosen_protocol": lambda outcome, *_: _of_winner(
        outcome, (j.protocol or "" for j in outcome.choice.jobs)
    ),
    "chosen_chunks": _chosen_chunks,
    "extrapolated": _extrapolated,
    "time_s.PART": _part,
    **{key: partial(_served, key) for key in SERVED},
    "compute_s": lambda _, results, __: results.step().compute,
    "bubble_s": lambda _, results, __: results.step().bubble,
    "exposed_s.KIND": lambda _, results, kind: results.step(with_kinds=True).exposed(kind),
}


class Results(Scope):
    """Every setting, variable, result and metric at some points. Each is worked out when first asked for."""

    def __init__(self, pricing: Pricing, values: Mapping[str, Any], outcome: Outcome) -> None:
        # A design's labels come with the values, but a winning alternative may have others.
        self._given = {
            k: v for k, v in values.items() if k in pricing.definitions or k not in pricing.contested
        }
        super().__init__(pricing.definitions, self._given)
        self.outcome, self._results, self._contested = outcome, pricing.study.results, pricing.contested
        self._split: StepSplit | None = None

    def step(self, with_kinds: bool = False) -> StepSplit:
        """The parts of a training step's time, cached. `with_kinds` also splits communication by kind."""
        if self._split is None or (with_kinds and not self._split.with_kinds):
            from costmodel.sweeps.training import StepSplit

            choice, numbers, priced, winner, *_ = self.outcome
            self._split = StepSplit(choice, numbers, priced.time, winner, with_kinds)
        return self._split

    def __getitem__(self, key: str) -> Any:
        if key not in self.values and key in self._contested:
            self.values[key] = self._of_winning_design(key)
        if key not in self.values and key not in self.definitions and (result := self._results.get(key)):
            if result.stage == "sampled":  # Undefined, unless it came with the values.
                return np.float64(np.nan)
            family, member = result.member
            if read := FROM_THE_ENGINE.get(family or result.title):
                self.values[key] = read(self.outcome, self, member)
            else:
                self.values[key] = getattr(self.outcome.priced, result.title.lower())
        return super().__getitem__(key)

    @property
    def design(self) -> Design:
        """At one point: the study's design, or that one of its alternatives which won."""
        choice, winner = self.outcome.choice, self.outcome.winner.item()
        return choice.design_of(choice.jobs[winner]) if winner >= 0 else choice.design

    def _of_winning_design(self, key: str) -> Any:
        """Where no alternative can run, it is the first one's."""
        choice, winner = self.outcome.choice, self.outcome.winner
        designs = [choice.design, *map(choice.design_of, choice.jobs)]
        if key not in choice.design.definitions:
            names = tuple(dict.fromkeys(design.labels[key] for design in designs))
            return Labels(
                np.array([names.index(design.labels[key]) for design in designs])[winner + 1], names
            )
        value: Any = np.nan
        for index in np.unique(winner).tolist():
            value = np.where(winner == index, Scope(designs[index + 1].definitions, self._given)[key], value)
        return value


class Pricing:
    """One design of a study. `values` are swept numbers and labels, as arrays that broadcast together."""

    def __init__(self, study: Study, choice: Choice, check: Check | None = None) -> None:
        self.study, self.choice, self.check, design = study, choice, check, choice.design
        self.definitions, self._labels = _definitions(study, design)
        self.contested = _contested(design)
        self._extras = Extras(choice)
        self._constraints = [(c, set(study.sampled_in([c.expr]))) for c in study.constraints]
        self._detail = self.detail_for(constraint.expr for constraint in study.constraints)

    def detail_for(self, exprs: Iterable[Expr]) -> Detail:
        """The level of detail that the engine must return to evaluate `exprs`."""
        seen = rests_on(exprs, self.definitions)
        return Detail(max((r.detail for key, r in self.study.results.items() if key in seen), default=0))

    def unpriced(self, values: Mapping[str, Any]) -> Scope:
        """The settings and variables, and the metrics that use no result."""
        return Scope(self.definitions, {**self._labels, **values})

    def price(self, values: Mapping[str, Any], detail: Detail = Detail.TIME) -> Results:
        settings = self.unpriced(values)
        numbers = _checked_numbers(self.study, self.choice.design, settings, values)
        priced, winner = self.choice.price(numbers, max(detail, self._detail))
        if self.check:
            priced = priced._replace(error_estimate=self.check.calibrated(priced.error_estimate))
        outcome = Outcome(self.choice, numbers, priced, winner, priced.time, self._extras)
        results = Results(self, settings.values, outcome)
        for constraint, sampled in self._constraints:
            if not sampled <= values.keys():  # It is checked later, after sampling.
                continue
            fails = ~holds(constraint, results)
            if fails.any() and (fails := fails & np.isfinite(priced.time)).any():
                priced = priced.ruled_out(fails, f"the constraint {constraint.title} fails")
        if priced is outcome.priced:
            return results
        # Metrics are worked out afresh, so that they agree with the infinite time of a design ruled out.
        plain = {k: results.values[k] for k in self.study.metrics.keys() & results.values.keys()}
        kept = {key: value for key, value in plain.items() if not self.study.results_in(name(key))}
        return Results(self, settings.values | kept, outcome._replace(priced=priced))


def numbers_at(study: Study, design: Design, values: Mapping[str, Any]) -> dict[str, Any]:
    """What `Pricing.price` gives the engine for these values."""
    definitions, labels = _definitions(study, design)
    return _checked_numbers(study, design, Scope(definitions, {**labels, **values}), values)


def _definitions(study: Study, design: Design) -> tuple[dict[str, Expr], dict[str, Labels]]:
    """The design's names, with the results and metrics that are formulas. Also its names that are text."""
    definitions = {
        **design.definitions,
        **{key: expr for key, r in study.results.items() if r.formula and (expr := r.formula(design))},
        **{key: metric.expr for key, metric in study.metrics.items()},
    }
    return definitions, {k: Labels.of(text) for k, text in design.labels.items() if k not in definitions}


def _contested(design: Design) -> frozenset[str]:
    """The names that a design and all its alternatives have, but not with the same meaning."""
    if not design.alternatives:
        return frozenset()
    first, *others = ({**each.labels, **each.definitions} for each in (design, *design.alternatives))
    shared = set(first).intersection(*others)
    return frozenset(key for key in shared if any(other[key] != first[key] for other in others))


def _checked_numbers(study: Study, design: Design, scope: Scope, values: Mapping[str, Any]) -> dict[str, Any]:
    """What to give the engine: the swept numbers, and the settings that the study's expressions define.

    A value out of range is a mistake, unless a constraint on the settings alone rules its point out.
    """
    numbers = {key: value for key, value in values.items() if key in design.ranges}
    for key, allowed in design.ranges.items():
        expr = design.definitions.get(key)
        if expr is None or expr.op == "number" or key in numbers or not _is_user_defined(study, design, key):
            continue
        with located(study.places.get(key, "")):
            value = scope[key]
            if isinstance(value, Labels):
                raise InputError(f"{key} comes to text, not a number.")
            if (wrong := ~allowed.allows(value)).any():
                for constraint in study.constraints:
                    if not study.results_in(constraint.expr):
                        value = np.where(wrong & ~holds(constraint, scope), 1.0, value)
                allowed.check(value, f'{key}, from "{expr}",')
        numbers[key] = value
    return numbers


def _is_user_defined(study: Study, design: Design, key: str) -> bool:
    expr = design.definitions[key]
    return (
        key in study.places
        or key.startswith("late.")
        or (key in design.machine.definitions and expr.op != "name")
    )


def holds(constraint: Formula, scope: Scope) -> np.ndarray:
    with located(constraint.place):
        value = evaluate(constraint.expr, scope)
        if isinstance(value, Labels):
            raise InputError(f'the constraint "{constraint.title}" is text, not a condition.')
    return np.asarray(value, bool)
