"""Pricing every design on the same samples of the uncertain figures."""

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
    attrs: dict[str, Any]  # For the table. Its "effects" rank the figures.

    def at(self, span: Box | Ints) -> dict[str, Floats]:
        places = rows_of(span)
        if self.rows is not None:  # A row that was not sampled is priced only to learn the table's columns.
            places = np.searchsorted(self.rows, places)
            return {key: np.append(column, np.nan)[places] for key, column in self.columns.items()}
        return {key: column[places] for key, column in self.columns.items()}


class _Cases(NamedTuple):
    """Designs by cases."""

    time: Floats
    score: Floats  # The first objective, signed so that less is better.
    allowed: np.ndarray  # Whether the design works and meets the constraints.
    percentiles: Floats  # Designs by `PERCENTILES`.


class _Heat(NamedTuple):
    """What some designs made of the samples, against only each other."""

    columns: dict[str, Floats]
    contest: _Contest | None  # Kept if their workload has other designs too.
    swings: Floats
    moved: set[str]  # The figures that a percentage changed.


def sample_rows(
    runner: Runner,
    study: Study,
    uncertainty: Uncertainty,
    rows: Ints | None,
    feasible: np.ndarray,
    block_size: int,
    progress: Progress | None,
) -> Sampled:
    """Those of the rows that are `feasible` compete. `block_size` bounds the memory and changes no result."""
    places = np.flatnonzero(feasible)
    designs = places if rows is None else rows[places]
    groups = Workloads(study, uncertainty.per).of(designs)
    order = np.argsort(groups, kind="stable")
    places, designs, groups = places[order], designs[order], np.unique(groups[order], return_inverse=True)[1]
    columns = {title: np.full(len(feasible), np.inf) for title in PERCENTILES}
    columns |= {title: np.zeros(len(feasible)) for title in ("win_rate", "feasible_rate")}
    sampler, effects, moved = _Sampler(study, uncertainty), _Effects(uncertainty), set[str]()
    progress = progress or (lambda _: None)
    progress(len(feasible) - len(places))

    def heats(parts: list[slice], is_whole: bool) -> Iterator[_Contest | None]:
        items = ((designs[part], groups[part]) for part in parts)
        for part, heat in zip(parts, runner.map(partial(sampler.heat, is_whole), items), strict=True):
            for title, values in heat.columns.items():
                columns[title][places[part]] = values
            effects.add(heat.swings)
            moved.update(heat.moved)
            progress(part.stop - part.start)
            yield heat.contest

    batches = _batches(groups, max(1, block_size // sampler.n_cases))
    for is_whole, alike in itertools.groupby(batches, lambda batch: len(batch) == 1):
        if is_whole:
            list(heats([part for (part,) in alike], True))
        for parts in (
            () if is_whole else alike
        ):  # A workload too large for one block is priced again, not kept.
            contest = reduce(_Contest.joined, filter(None, heats(parts, False)))
            shares = runner.map(partial(sampler.shares, contest), (designs[part] for part in parts))
            for part, share in zip(parts, shares, strict=True):
                columns["win_rate"][places[part]] = share

    for figure in uncertainty.parameters if len(places) else ():
        if figure.is_factor and figure.name not in moved:
            warnings.warn(
                f"{figure.name} is zero or unlimited, so a percentage of it changes nothing. "
                "Give it a range.",
                stacklevel=2,
            )
    aim = sampler.objective
    attrs = {
        "effects": effects.ranked(None if str(aim.expr) == "time_s" else aim.title),
        "per": [column.title for _, column in study.swept() if column.name in uncertainty.per],
        "axes": [column.title for _, column in study.swept()],
    }
    return Sampled(rows, {k: v for k, v in columns.items() if k in study.results}, attrs)


def _batches(groups: Ints, most: int) -> Iterator[list[slice]]:
    """Ascending `groups`, cut into blocks: one that holds whole groups, or the several of one large group."""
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
    """The cases are the samples; then all figures at mid-range; then each in turn at its two ends."""

    def __init__(self, study: Study, uncertainty: Uncertainty) -> None:
        self._figures = figures = uncertainty.parameters
        self._samples, self.objective = uncertainty.samples, objectives_of(study)[0]
        if set(study.sampled_in([self.objective.expr])) - PERCENTILES.keys():  # It follows from the contest.
            self.objective = Objective("time_s", name("time_s"))
        # No sample would meet an equation exactly, so those are judged at the stated figures alone.
        self._limits = [c for c in conjuncts(study.constraints) if not is_equation(c.expr, study)]
        ends = 0.5 + np.kron(np.eye(len(figures)), [[-0.5], [0.5]])
        fractions = np.vstack([uncertainty.draw(), np.full(len(figures), 0.5), ends])
        self._draws = {figure.name: figure.at(fractions[:, k]) for k, figure in enumerate(figures)}
        self.n_cases = len(fractions)

    def heat(self, is_whole: bool, sweeper: Sweeper, designs: tuple[Ints, Ints]) -> _Heat:
        """`designs` are rows and their workloads, ascending."""
        (rows, groups), moved = designs, set[str]()
        cases = self._price(sweeper, rows, moved)
        scores, groups = self._scores(cases), groups - groups[0]
        contest = _Contest.of(scores, groups)
        columns = dict(zip(PERCENTILES, cases.percentiles.T, strict=True))
        columns["win_rate"] = contest.shares(scores, groups)
        columns["feasible_rate"] = cases.allowed[:, : self._samples].mean(axis=1)
        return _Heat(columns, None if is_whole else contest, _swings(cases, self._samples), moved)

    def shares(self, contest: _Contest, sweeper: Sweeper, rows: Ints) -> Floats:
        """The win rates of some designs in the contest of their one workload."""
        return contest.shares(self._scores(self._price(sweeper, rows, set())), np.zeros(len(rows), np.int64))

    def _scores(self, cases: _Cases) -> Floats:
        return np.where(cases.allowed & ~np.isnan(cases.score), cases.score, np.inf)[:, : self._samples]

    def _price(self, sweeper: Sweeper, rows: Ints, moved: set[str]) -> _Cases:
        shape, samples = (len(rows), self.n_cases), self._samples
        cases = _Cases(np.empty(shape), np.empty(shape), np.empty(shape, bool), np.empty((len(rows), 3)))
        ranks = [min(int(share * samples), samples - 1) for share in PERCENTILES.values()]
        formulas = [self.objective.expr, *(limit.expr for limit in self._limits)]
        for key, entries, index, _ in sweeper.parts(rows):
            pricer = Unconstrained(sweeper, key, formulas)
            values, in_range = self._varied(pricer, indexed(sweeper.values(entries), np.s_[:, None]), moved)
            scope = pricer.price(values)
            cases.time[index] = time = np.where(in_range, scope["time_s"], np.inf)
            cases.percentiles[index] = percentiles = np.sort(cases.time[index, :samples])[:, ranks]
            spread = zip(PERCENTILES, percentiles.T[:, :, None], strict=True)
            scope.values |= {title: own for title, own in spread if title in sweeper.study.results}
            cases.score[index] = evaluate(self.objective.expr, scope) * (
                -1.0 if self.objective.maximize else 1.0
            )
            cases.allowed[index] = reduce(
                np.logical_and, (holds(c, scope) for c in self._limits), np.isfinite(time)
            )
        return cases

    def _varied(
        self, pricer: Unconstrained, stated: dict[str, Any], moved: set[str]
    ) -> tuple[dict[str, Any], Any]:
        """A factor applies on top of whatever the figure's own expression comes to in the same sample."""
        design = pricer.design
        figures = [figure for figure in self._figures if figure.name in design.definitions]
        definitions, values = dict(design.definitions), dict(stated)
        for key, _, is_factor, _ in figures:
            own, drawn = f"{key} as stated", f"{key} as drawn"
            definitions[own], values[drawn] = definitions[key], self._draws[key]
            if key in values:
                values[own] = values.pop(key)
            definitions[key] = name(own) * name(drawn) if is_factor else name(drawn)
        scope, varied, in_range = Scope(definitions, values), dict(stated), np.True_
        for key, *_ in figures:
            inside = design.ranges[key].allows(scope[key])
            varied[key], in_range = np.where(inside, scope[key], 1.0), in_range & inside
            if key not in moved and (np.isfinite(scope[key]) & (scope[key] != 0)).any():
                moved.add(key)
        return varied, in_range


class _Contest(NamedTuple):
    """For each of some workloads and each sample: the best score, and how many designs have it."""

    best: Floats
    tied: Floats

    @classmethod
    def of(cls, scores: Floats, groups: Ints) -> _Contest:
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        best = np.minimum.reduceat(scores, starts)
        return cls(best, np.add.reduceat(scores == best[groups], starts, dtype=float))

    def joined(self, other: _Contest) -> _Contest:
        best = np.minimum(self.best, other.best)
        return _Contest(best, self.tied * (self.best == best) + other.tied * (other.best == best))

    def shares(self, scores: Floats, groups: Ints) -> Floats:
        """Designs that tie share the win."""
        return (((scores == self.best[groups]) & (scores < np.inf)) / self.tied[groups]).mean(axis=1)


def _swings(cases: _Cases, middle: int) -> Floats:
    """By working design and figure: the time's swing, its two changes, and the score's swing."""
    works = np.isfinite(cases.time[:, middle])

    def changes(values: Floats) -> tuple[Floats, Floats, Floats]:
        centre, ends = values[works, middle, None], values[works, middle + 1 :]
        with np.errstate(all="ignore"):
            found = np.where(ends == centre, 0.0, (ends - centre) / abs(centre))
        low, high = found[:, ::2], found[:, 1::2]
        return np.maximum(np.maximum(low, high), 0) - np.minimum(np.minimum(low, high), 0), low, high

    return np.stack([*changes(cases.time), changes(cases.score)[0]], axis=1)


class _Effects:
    """How the time and the score change as each figure alone goes from mid-range to its ends."""

    def __init__(self, uncertainty: Uncertainty) -> None:
        self._figures = uncertainty.parameters
        self._sums, self._largest, self._count = np.zeros((4, len(self._figures))), 0.0, 0

    def add(self, swings: Floats) -> None:
        """One design after another, so that the sums do not depend on the blocks."""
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
            {"setting": written_name(self._figures[k].name), "range": self._figures[k].text}
            | {title: float(column[k]) for title, column in columns.items()}
            for k in np.argsort(-np.maximum(effect, on_score), kind="stable")
        ]
