"""Pricing every design on the same samples of the uncertain parameters."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from costmodel.inputs.expressions import Scope, evaluate, name
from costmodel.studies import Study
from costmodel.studies.conditions import conjuncts, is_equation
from costmodel.studies.objectives import Objective
from costmodel.studies.results import PERCENTILES
from costmodel.studies.scoping import written_name
from costmodel.studies.uncertainty import Uncertainty
from costmodel.studies.workloads import Workloads, objectives_of
from costmodel.sweeps.grid import Box, rows_of
from costmodel.sweeps.pricing import holds
from costmodel.sweeps.runners import Runner
from costmodel.sweeps.sweeper import Progress, Sweeper
from costmodel.sweeps.unconstrained import Unconstrained, indexed
from schedules.arrays import Floats, Ints


class Sampled(NamedTuple):
    """The results of `uncertain`, by name, for the `rows` of a table in ascending order or else for all."""

    rows: Ints | None
    columns: dict[str, Floats]
    attrs: dict[str, Any]  # For the table. Its "effects" rank the parameters.

    def at(self, span: Box | Ints) -> dict[str, Floats]:
        indices = rows_of(span)
        if self.rows is not None:  # A row that was not sampled is priced only to learn the table's columns.
            indices = np.searchsorted(self.rows, indices)
            return {key: np.append(column, np.nan)[indices] for key, column in self.columns.items()}
        return {key: column[indices] for key, column in self.columns.items()}


class _Cases(NamedTuple):
    """Arrays of shape (designs, cases). `_Sampler` lists the cases."""

    time: Floats
    score: Floats  # The first objective, signed so that less is better.
    allowed: np.ndarray  # Whether the design works and meets the constraints.
    percentiles: Floats  # Designs by `PERCENTILES`.


class _BlockResult(NamedTuple):
    """The results for one block of designs, with win rates among that block alone."""

    columns: dict[str, Floats]
    best_scores: _BestScores | None  # Kept if their workload has other designs too.
    swings: Floats
    moved: set[str]  # The parameters that are finite and not zero, so that a percentage changes them.


def sample_rows(
    runner: Runner,
    study: Study,
    uncertainty: Uncertainty,
    rows: Ints | None,
    feasible: np.ndarray,
    block_size: int,
    progress: Progress | None,
) -> Sampled:
    """Sample the rows that are `feasible`. `block_size` bounds the memory and changes no result."""
    indices = np.flatnonzero(feasible)
    designs = indices if rows is None else rows[indices]
    groups = Workloads(study, uncertainty.per).of(designs)
    order = np.argsort(groups, kind="stable")
    indices, designs = indices[order], designs[order]
    _, groups = np.unique(groups[order], return_inverse=True)
    columns = {title: np.full(len(feasible), np.inf) for title in PERCENTILES}
    columns |= {title: np.zeros(len(feasible)) for title in ("win_rate", "feasible_rate")}
    sampler, effects = _Sampler(study, uncertainty), _Effects(uncertainty)
    moved: set[str] = set()
    progress = progress or (lambda _: None)
    progress(len(feasible) - len(indices))

    def price_blocks(parts: list[slice], is_whole: bool) -> Iterator[_BestScores | None]:
        items = ((designs[part], groups[part]) for part in parts)
        results = runner.map(partial(sampler.price_block, is_whole), items)
        for part, result in zip(parts, results, strict=True):
            for title, values in result.columns.items():
                columns[title][indices[part]] = values
            effects.add(result.swings)
            moved.update(result.moved)
            progress(part.stop - part.start)
            yield result.best_scores

    batches = _batches(groups, max(1, block_size // sampler.n_cases))
    for is_whole, alike in itertools.groupby(batches, lambda batch: len(batch) == 1):
        if is_whole:
            list(price_blocks([part for (part,) in alike], True))
            continue
        # A workload that spans several blocks is priced twice: for its best scores, then for its win rates.
        for parts in alike:
            best_scores = reduce(_BestScores.joined, filter(None, price_blocks(parts, False)))
            rates = runner.map(partial(sampler.win_rates, best_scores), (designs[part] for part in parts))
            for part, rate in zip(parts, rates, strict=True):
                columns["win_rate"][indices[part]] = rate

    for parameter in uncertainty.parameters if len(indices) else ():
        if parameter.is_factor and parameter.name not in moved:
            warnings.warn(
                f"{parameter.name} is zero or unlimited, so a percentage of it changes nothing. "
                "Give it a range.",
                stacklevel=2,
            )
    objective = sampler.objective
    attrs = {
        "effects": effects.ranked(None if str(objective.expr) == "time_s" else objective.title),
        "per": [column.title for _, column in study.swept() if column.name in uncertainty.per],
        "axes": [column.title for _, column in study.swept()],
    }
    return Sampled(rows, {k: v for k, v in columns.items() if k in study.results}, attrs)


def _batches(groups: Ints, most: int) -> Iterator[list[slice]]:
    """Cut ascending `groups` into batches. Each is one block of whole groups, or one large group's blocks."""
    start = 0
    while start < len(groups):
        end = len(groups)
        if start + most < end:
            end = max(
                np.searchsorted(groups, groups[start + most]), np.searchsorted(groups, groups[start] + 1)
            )
        yield [slice(first, min(first + most, end)) for first in range(start, end, most)]
        start = int(end)


class _Sampler:
    """Prices designs on cases: the samples, then all parameters at mid-range, then each at its two ends."""

    def __init__(self, study: Study, uncertainty: Uncertainty) -> None:
        self._parameters = parameters = uncertainty.parameters
        self._samples, self.objective = uncertainty.samples, objectives_of(study)[0]
        if set(study.sampled_in([self.objective.expr])) - PERCENTILES.keys():  # Rates need the ranking.
            self.objective = Objective("time_s", name("time_s"))
        # No sample would meet an equation exactly, so those are checked only at the nominal values.
        self._limits = [c for c in conjuncts(study.constraints) if not is_equation(c.expr, study)]
        ends = 0.5 + np.kron(np.eye(len(parameters)), [[-0.5], [0.5]])
        fractions = np.vstack([uncertainty.draw(), np.full(len(parameters), 0.5), ends])
        self._draws = {
            parameter.name: parameter.at(fractions[:, k]) for k, parameter in enumerate(parameters)
        }
        self.n_cases = len(fractions)

    def price_block(self, is_whole: bool, sweeper: Sweeper, designs: tuple[Ints, Ints]) -> _BlockResult:
        """`designs` are rows and their workloads, ascending."""
        rows, groups = designs
        moved: set[str] = set()
        cases = self._price(sweeper, rows, moved)
        scores, groups = self._scores(cases), groups - groups[0]
        best_scores = _BestScores.of(scores, groups)
        columns = dict(zip(PERCENTILES, cases.percentiles.T, strict=True))
        columns["win_rate"] = best_scores.win_rates(scores, groups)
        columns["feasible_rate"] = cases.allowed[:, : self._samples].mean(axis=1)
        return _BlockResult(columns, None if is_whole else best_scores, _swings(cases, self._samples), moved)

    def win_rates(self, best_scores: _BestScores, sweeper: Sweeper, rows: Ints) -> Floats:
        """The win rates of some designs of one workload, against the best scores of all its designs."""
        scores = self._scores(self._price(sweeper, rows, set()))
        return best_scores.win_rates(scores, np.zeros(len(rows), np.int64))

    def _scores(self, cases: _Cases) -> Floats:
        return np.where(cases.allowed & ~np.isnan(cases.score), cases.score, np.inf)[:, : self._samples]

    def _price(self, sweeper: Sweeper, rows: Ints, moved: set[str]) -> _Cases:
        shape, samples = (len(rows), self.n_cases), self._samples
        cases = _Cases(np.empty(shape), np.empty(shape), np.empty(shape, bool), np.empty((len(rows), 3)))
        ranks = [min(int(share * samples), samples - 1) for share in PERCENTILES.values()]
        formulas = [self.objective.expr, *(limit.expr for limit in self._limits)]
        sign = -1.0 if self.objective.maximize else 1.0
        for key, entries, index, _ in sweeper.parts(rows):
            pricer = Unconstrained(sweeper, key, formulas)
            values, in_range = self._varied(pricer, indexed(sweeper.values(entries), np.s_[:, None]), moved)
            scope = pricer.price(values)
            cases.time[index] = time = np.where(in_range, scope["time_s"], np.inf)
            cases.percentiles[index] = percentiles = np.sort(cases.time[index, :samples])[:, ranks]
            spread = zip(PERCENTILES, percentiles.T[:, :, None], strict=True)
            scope.values |= {title: column for title, column in spread if title in sweeper.study.results}
            cases.score[index] = sign * evaluate(self.objective.expr, scope)
            met = (holds(limit, scope) for limit in self._limits)
            cases.allowed[index] = reduce(np.logical_and, met, np.isfinite(time))
        return cases

    def _varied(
        self, pricer: Unconstrained, stated: dict[str, Any], moved: set[str]
    ) -> tuple[dict[str, Any], Any]:
        """The settings in each case, and where all of them are in range.

        A factor multiplies the value that the parameter's expression has in the same case.
        """
        design = pricer.design
        parameters = [parameter for parameter in self._parameters if parameter.name in design.definitions]
        definitions, values = dict(design.definitions), dict(stated)
        for key, _, is_factor, _ in parameters:
            nominal, drawn = f"{key} as stated", f"{key} as drawn"
            definitions[nominal], values[drawn] = definitions[key], self._draws[key]
            if key in values:
                values[nominal] = values.pop(key)
            definitions[key] = name(nominal) * name(drawn) if is_factor else name(drawn)
        scope, varied, in_range = Scope(definitions, values), dict(stated), np.True_
        for key, *_ in parameters:
            inside = design.ranges[key].allows(scope[key])
            varied[key], in_range = np.where(inside, scope[key], 1.0), in_range & inside
            if key not in moved and (np.isfinite(scope[key]) & (scope[key] != 0)).any():
                moved.add(key)
        return varied, in_range


class _BestScores(NamedTuple):
    """For each of some workloads and each sample: the best score, and how many designs have it."""

    best: Floats
    tied: Floats

    @classmethod
    def of(cls, scores: Floats, groups: Ints) -> _BestScores:
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        best = np.minimum.reduceat(scores, starts)
        return cls(best, np.add.reduceat(scores == best[groups], starts, dtype=float))

    def joined(self, other: _BestScores) -> _BestScores:
        best = np.minimum(self.best, other.best)
        return _BestScores(best, self.tied * (self.best == best) + other.tied * (other.best == best))

    def win_rates(self, scores: Floats, groups: Ints) -> Floats:
        """Designs that tie share the win."""
        return (((scores == self.best[groups]) & (scores < np.inf)) / self.tied[groups]).mean(axis=1)


def _swings(cases: _Cases, middle: int) -> Floats:
    """Relative changes from the mid-range case, with shape (feasible designs, 4, parameters).

    The four are the time's range, its change at the low end and at the high end, and the score's range.
    """
    works = np.isfinite(cases.time[:, middle])

    def changes(values: Floats) -> tuple[Floats, Floats, Floats]:
        centre, ends = values[works, middle, None], values[works, middle + 1 :]
        with np.errstate(all="ignore"):
            relative = np.where(ends == centre, 0.0, (ends - centre) / abs(centre))
        low, high = relative[:, ::2], relative[:, 1::2]
        return np.maximum(np.maximum(low, high), 0) - np.minimum(np.minimum(low, high), 0), low, high

    return np.stack([*changes(cases.time), changes(cases.score)[0]], axis=1)


class _Effects:
    """How the time and the score change as each parameter alone goes from mid-range to its ends."""

    def __init__(self, uncertainty: Uncertainty) -> None:
        self._parameters = uncertainty.parameters
        self._sums = np.zeros((4, len(self._parameters)))
        self._largest, self._count = 0.0, 0

    def add(self, swings: Floats) -> None:
        """Sums one design at a time, so that rounding does not depend on the block size."""
        self._sums = np.cumsum(np.concatenate([self._sums[None], swings]), axis=0)[-1]
        self._largest = np.maximum(self._largest, swings[:, 0].max(axis=0, initial=0))
        self._count += len(swings)

    def ranked(self, objective: str | None) -> list[dict[str, Any]]:
        """Plain values, since pandas compares `attrs` and Parquet keeps them as JSON."""
        if not self._count:
            return []
        effect, low, high, on_score = self._sums / self._count
        columns = {"effect": effect, "at_low": low, "at_high": high, "largest_effect": self._largest}
        columns |= {f"effect_on_{objective}": on_score} if objective else {}
        return [
            {"setting": written_name(self._parameters[k].name), "range": self._parameters[k].text}
            | {title: float(column[k]) for title, column in columns.items()}
            for k in np.argsort(-np.maximum(effect, on_score), kind="stable")
        ]
