"""The time of every job at every measured row, and its derivatives, in a few operations on arrays.

A fit prices the same rows thousands of times. Where a compiled job is one formula, its paths at those rows
are constant multiples of a few terms, so all such jobs together are one sparse matrix. The correction for
shared links is left out of that; `Times.exact` has it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from costmodel.calibration.rows import Case, price
from costmodel.calibration.terms import Terms
from costmodel.inputs.expressions import Expr, Scope, evaluate, number
from costmodel.model.compiler.features import Feature
from costmodel.model.job_model import JobModel
from costmodel.model.kernels.points import Points
from costmodel.model.terms import term_value, unit_value
from schedules.arrays import Floats, Ints

_INSTANT = 1e-15  # Stands for no time at all, which has no logarithm.


class LogTimes(NamedTuple):
    """`logs[row, job]` is a log time, or infinity. `slopes(weights)` sums its derivatives over the jobs."""

    logs: Floats
    slopes: Callable[[Floats], sparse.csr_array]


class Times:
    """Parameters are given by their logarithms, in the order of `variables`: those that some job uses."""

    def __init__(self, cases: list[Case], variables: list[str]) -> None:
        self._cases = cases
        self._shape = sum(len(case.rows) for case in cases), max(len(case.choice.jobs) for case in cases)
        self._others: list[tuple[Case, int, JobModel]] = []
        terms = [
            _split(model, f)[0] for case in cases for model in _models(case) for f in model.compiled.features
        ]
        self._terms = Terms(terms, [case.choice.design for case in cases], variables)
        self.variables = self._terms.variables
        self._gather()

    @property
    def is_exact(self) -> bool:
        return not any(model.compiled.correction for case in self._cases for model in _models(case))

    @cached_property
    def parts(self) -> list[tuple[Ints, np.ndarray]]:
        """For each collective: its rows, and which of the parameters they use."""
        rows: dict[str | None, list[Ints]] = {}
        terms: dict[str | None, set[Expr]] = {}
        for case in self._cases:
            collective = case.choice.design.collective
            rows.setdefault(collective, []).append(case.rows)
            terms.setdefault(collective, set()).update(
                _split(model, feature)[0] for model in _models(case) for feature in model.compiled.features
            )
        used = {key: set().union(*map(self._terms.names.__getitem__, found)) for key, found in terms.items()}
        return [(np.concatenate(rows[key]), np.isin(self.variables, list(used[key]))) for key in rows]

    def exact(self, x: Floats) -> Floats:
        """The log time of each row, as a sweep finds it."""
        return np.log(price(self._cases, dict(zip(self.variables, np.exp(x), strict=True))))

    def __call__(self, x: Floats) -> LogTimes:
        terms = self._terms.values(x)
        paths = self._matrix @ terms[:, 0]
        longest = np.maximum.reduceat(paths, self._starts) if len(paths) else paths
        times = np.full(self._shape, np.inf)
        times.flat[self._cells] = longest
        values = dict(zip(self.variables, np.exp(x), strict=True))
        for case, job, model in self._others:
            times[case.rows, job] = model.time(Points({**values, "size": case.sizes}))
        times = np.maximum(times, _INSTANT)

        def slopes(weights: Floats) -> sparse.csr_array:
            weights = weights / times
            at_longest = np.flatnonzero(paths == longest[self._owners])
            chosen = at_longest[np.diff(self._owners[at_longest], prepend=-1) > 0]
            mixing = sparse.csr_array(
                (weights.flat[self._cells], (self._cells // self._shape[1], chosen)), (len(times), len(paths))
            )
            mixing.eliminate_zeros()
            found = mixing @ self._matrix @ self._terms.slopes(terms)
            if not self._others:
                return found
            found = found.toarray()
            for case, job, model in self._others:
                if weights[case.rows, job].any():
                    by_name = model.gradient(Points({**values, "size": case.sizes}))[1]
                    columns = np.nan_to_num([by_name[name] * value for name, value in values.items()])
                    found[case.rows] += (columns * weights[case.rows, job]).T
            return sparse.csr_array(found)

        return LogTimes(np.log(times), slopes)

    def _gather(self) -> None:
        """A cell is a row and a job. Its paths are consecutive rows of the matrix."""
        cells: list[Ints] = [np.zeros(0, int)]
        entries: list[tuple[Floats, Ints, Ints]] = [(np.zeros(0), cells[0], cells[0])]
        n_paths = 0
        for case in self._cases:
            scope = Scope(case.choice.design.definitions, {"size": case.sizes})
            for job, model in enumerate(_models(case)):
                compiled = model.compiled
                terms, units = zip(*(_split(model, feature) for feature in compiled.features), strict=True)
                on_sizes = any("size" in self._terms.names[term] for term in terms)
                if compiled.formula is None or compiled.room or on_sizes:
                    self._others.append((case, job, model))
                    continue
                vectors = np.concatenate((compiled.formula.vectors, compiled.floors))
                amounts = np.array([np.broadcast_to(evaluate(u, scope), case.sizes.shape) for u in units])
                multiples = (amounts.T[:, None] * vectors).reshape(-1, len(terms))
                path, feature = np.nonzero(multiples)
                columns = self._terms.rows(terms, case.choice.design)[feature]
                entries.append((multiples[path, feature], n_paths + path, columns))
                cells.append(np.repeat(case.rows * self._shape[1] + job, len(vectors)))
                n_paths += len(multiples)
        data, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        self._matrix = sparse.csr_array((data, (rows, columns)), (n_paths, self._terms.n_rows))
        of_path = np.concatenate(cells)
        is_first = np.diff(of_path, prepend=-1) != 0
        self._starts, self._owners = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        self._cells = of_path[self._starts]


def _models(case: Case) -> list[JobModel]:
    return cast(list[JobModel], case.choice.pricers)


def _split(model: JobModel, feature: Feature) -> tuple[Expr, Expr]:
    """A feature as what depends on the settings, times what depends on the size."""
    term = term_value(model.job, feature.term)
    unit = unit_value(model.job, feature.unit, feature.term) if feature.unit else number(1)
    return (unit, term) if feature.term.owner == "launch" else (term, unit)
