"""Pricing every design on the same samples of the uncertain figures."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from costmodel.inputs.expressions import Scope, evaluate, name
from costmodel.programs.structures import Key
from costmodel.studies.conditions import conjuncts, is_equation
from costmodel.studies.results import PERCENTILES
from costmodel.studies.workloads import Workloads, objectives_of
from costmodel.sweeps.layout import Output
from costmodel.sweeps.sweeper import Sweeper
from costmodel.sweeps.uncertain import Uncertainty, read_uncertainty
from costmodel.sweeps.unconstrained import Unconstrained, indexed, parts_of
from schedules.arrays import Floats, Ints
from schedules.errors import InputError, located

if TYPE_CHECKING:
    import pandas as pd

_BLOCK_POINTS = 2**20


class _Block(NamedTuple):
    """Designs by cases."""

    time: Floats
    score: Floats  # The first objective, signed so that less is better.
    allowed: np.ndarray  # Whether the design works and meets the constraints.


def with_uncertainty(
    sweeper: Sweeper,
    table: pd.DataFrame,
    uncertainty: Uncertainty | None = None,
    *,
    block_size: int = _BLOCK_POINTS,
) -> pd.DataFrame:
    """Add the percentiles and `win_rate` to rows of a study's table, whose index is their row numbers.

    A study with constraints also gets `feasible_rate`. `attrs["effects"]` ranks the figures. Only the
    given rows compete. `block_size` bounds the memory and changes no result.
    """
    uncertainty = uncertainty or read_uncertainty(sweeper)
    uncertainty.check_size(len(table))
    rows, samples = table.index.to_numpy(np.int64), uncertainty.samples
    columns = {title: np.full(len(rows), np.inf) for title in PERCENTILES} | {"win_rate": np.zeros(len(rows))}
    feasible_rate = np.zeros(len(rows))
    for title in {*columns, "feasible_rate"}.intersection(output.title for output in sweeper.layout):
        raise InputError(f'the name "{title}" is taken by a result of uncertain. Choose another.')

    places = np.flatnonzero(_feasible(sweeper, rows, block_size))
    groups = Workloads(sweeper.study, uncertainty.per).of(rows[places])
    order = np.argsort(groups, kind="stable")
    places, groups = places[order], np.unique(groups[order], return_inverse=True)[1]
    sampler, effects = _Sampler(sweeper, uncertainty), _Effects(uncertainty)
    ranks = [min(int(share * samples), samples - 1) for share in PERCENTILES.values()]
    for batch in _batches(groups, max(1, block_size // sampler.n_cases)):
        contest = _Contest(groups[batch[0].start], groups[batch[-1].stop - 1], samples)
        for part in batch:
            block = sampler.price(rows[places[part]])
            for title, times in zip(PERCENTILES, np.sort(block.time[:, :samples]).T[ranks], strict=True):
                columns[title][places[part]] = times
            feasible_rate[places[part]] = block.allowed[:, :samples].mean(axis=1)
            effects.add(block)
            contest.enter(groups[part], block)
        for part in batch:  # A workload too large for one block is priced again, not kept.
            block = block if len(batch) == 1 else sampler.price(rows[places[part]])
            columns["win_rate"][places[part]] = contest.shares(groups[part], block)

    table = table.assign(**columns, **({"feasible_rate": feasible_rate} if sweeper.study.constraints else {}))
    aims_at_time = str(sampler.objective.expr) == "time_s"
    table.attrs["effects"] = effects.ranked(None if aims_at_time else sampler.objective.title)
    table.attrs["per"] = [c.title for _, c in sweeper.study.swept() if c.name in uncertainty.per]
    table.attrs["axes"] = [c.title for _, c in sweeper.study.swept()]
    for figure in sorted(sampler.idle) if len(places) else ():
        warnings.warn(
            f"{figure} is zero or unlimited, so a percentage of it changes nothing. Give it a range.",
            stacklevel=2,
        )
    return table


def _feasible(sweeper: Sweeper, rows: Ints, block_size: int) -> np.ndarray:
    found = np.zeros(len(rows), bool)
    for start in range(0, len(rows), block_size):
        part = slice(start, start + block_size)
        found[part] = sweeper.rows(rows[part], [Output("feasible", name("feasible"))])["feasible"]
    return found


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

    def __init__(self, sweeper: Sweeper, uncertainty: Uncertainty) -> None:
        study, figures = sweeper.study, uncertainty.figures
        self._sweeper, self._figures, self.objective = sweeper, figures, objectives_of(study)[0]
        # No sample would meet an equation exactly, so those are judged at the stated figures alone.
        self._limits = [c for c in conjuncts(study.constraints) if not is_equation(c.expr, study)]
        ends = 0.5 + np.kron(np.eye(len(figures)), [[-0.5], [0.5]])
        fractions = np.vstack([uncertainty.draw(), np.full(len(figures), 0.5), ends])
        self._draws = {figure.name: figure.at(fractions[:, k]) for k, figure in enumerate(figures)}
        self._pricers: dict[Key, Unconstrained] = {}
        self.n_cases = len(fractions)
        self.idle = {figure.name for figure in figures if figure.is_factor}

    def price(self, rows: Ints) -> _Block:
        shape = len(rows), self.n_cases
        block = _Block(np.empty(shape), np.empty(shape), np.empty(shape, bool))
        for key, entries, index, _ in parts_of(self._sweeper, rows):
            if key not in self._pricers:
                formulas = [self.objective.expr, *(limit.expr for limit in self._limits)]
                self._pricers[key] = Unconstrained(self._sweeper, key, formulas)
            stated = indexed(self._sweeper.values(entries), np.s_[:, None])
            values, in_range = self._varied(self._pricers[key], stated)
            scope = self._pricers[key].price(values)
            block.time[index] = time = np.where(in_range, scope["time_s"], np.inf)
            block.score[index] = evaluate(self.objective.expr, scope) * (
                -1.0 if self.objective.maximize else 1.0
            )
            allowed = np.isfinite(time)
            for limit in self._limits:
                with located(limit.place):
                    allowed = allowed & np.asarray(evaluate(limit.expr, scope), bool)
            block.allowed[index] = allowed
        return block

    def _varied(self, pricer: Unconstrained, stated: dict[str, Any]) -> tuple[dict[str, Any], Any]:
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
            if key in self.idle and (np.isfinite(scope[key]) & (scope[key] != 0)).any():
                self.idle.remove(key)
        return varied, in_range


class _Contest:
    """For each of some workloads and each sample: the best score so far, and how many designs have it."""

    def __init__(self, first: int, last: int, samples: int) -> None:
        self._first, self._samples = first, samples
        self._best = np.full((last - first + 1, samples), np.inf)
        self._tied = np.zeros(self._best.shape)

    def enter(self, groups: Ints, block: _Block) -> None:
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        best = np.minimum(self._best, np.minimum.reduceat(self._scores(block), starts))
        self._tied[best < self._best] = 0
        self._best = best
        self._tied += np.add.reduceat(self._wins(groups, block), starts, dtype=float)

    def shares(self, groups: Ints, block: _Block) -> Floats:
        """Designs that tie share the win."""
        return (self._wins(groups, block) / np.maximum(self._tied, 1)[groups - self._first]).mean(axis=1)

    def _scores(self, block: _Block) -> Floats:
        return np.where(block.allowed & ~np.isnan(block.score), block.score, np.inf)[:, : self._samples]

    def _wins(self, groups: Ints, block: _Block) -> np.ndarray:
        scores = self._scores(block)
        return (scores == self._best[groups - self._first]) & (scores < np.inf)


class _Effects:
    """How the time and the score change as each figure alone goes from mid-range to its ends."""

    def __init__(self, uncertainty: Uncertainty) -> None:
        self._figures, self._middle = uncertainty.figures, uncertainty.samples
        self._sums, self._largest, self._count = np.zeros((4, len(self._figures))), 0.0, 0

    def add(self, block: _Block) -> None:
        works = np.isfinite(block.time[:, self._middle])
        (low, high), scores = self._changes(block.time[works]), self._changes(block.score[works])
        swing = self._swing(low, high)
        self._sums += np.stack([swing, low, high, self._swing(*scores)]).sum(axis=1)
        self._largest = np.maximum(self._largest, swing.max(axis=0, initial=0))
        self._count += int(works.sum())

    def ranked(self, objective: str | None) -> list[dict[str, Any]]:
        """Plain values, since pandas compares `attrs` and Parquet keeps them as JSON."""
        if not self._count:
            return []
        effect, low, high, on_score = self._sums / self._count
        columns = {"effect": effect, "at_low": low, "at_high": high, "largest_effect": self._largest}
        columns |= {f"effect_on_{objective}": on_score} if objective else {}
        return [
            {"setting": self._figures[k].name, "range": self._figures[k].text}
            | {title: float(column[k]) for title, column in columns.items()}
            for k in np.argsort(-np.maximum(effect, on_score), kind="stable")
        ]

    def _changes(self, values: Floats) -> tuple[Floats, Floats]:
        middle, ends = values[:, self._middle, None], values[:, self._middle + 1 :]
        with np.errstate(all="ignore"):
            changes = np.where(ends == middle, 0.0, (ends - middle) / abs(middle))
        return changes[:, ::2], changes[:, 1::2]

    @staticmethod
    def _swing(low: Floats, high: Floats) -> Floats:
        return np.maximum(np.maximum(low, high), 0) - np.minimum(np.minimum(low, high), 0)
