"""A study ready to run: any block or any rows of its table, on demand."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from costmodel.inputs.expressions import LabelColumn, Labels, evaluate
from costmodel.programs.activity import doing
from costmodel.programs.caveats import Caveat, size_caveats
from costmodel.programs.choice import Choice, CompilingEngine
from costmodel.programs.job import Detail, Engine, Values
from costmodel.studies import Study
from costmodel.studies.axes import Column, Numbers
from costmodel.studies.results import PART_PREFIX
from costmodel.studies.training import LAYOUT, SHORTLIST
from costmodel.studies.uncertainty import read_uncertainty
from costmodel.sweeps.frames import Columns, put
from costmodel.sweeps.grid import Box, Part, parts_of_box, parts_of_rows, rows_of
from costmodel.sweeps.layout import Output, energy_layout, standard_layout
from costmodel.sweeps.pricing import Pricing, Results, numbers_at
from costmodel.workloads.structures import Key, Structures
from schedules.arrays import Floats, Ints
from schedules.errors import located

if TYPE_CHECKING:
    from costmodel.sweeps.checking import Check

_MOST_COMPILED = 2048  # Compiled structures that are cached. Past that the cache is cleared.
Progress = Callable[[int], None]  # Told how many more points are done.


class Portion(NamedTuple):
    """A box of the grid or some rows by number, with their columns from sampling `uncertain`."""

    span: Box | Ints
    sampled: Mapping[str, Floats]

    def shaped(self, key: str) -> Floats:
        return self.sampled[key].reshape(self.span.shape)

    def take(self, indices: Ints) -> Portion:
        return Portion(
            rows_of(self.span, indices), {key: column[indices] for key, column in self.sampled.items()}
        )


class Sweeper:
    """The constructor checks every design. Each is compiled when a point first needs it."""

    def __init__(self, study: Study, engine: Engine | str | None = None, breakdown: bool = False) -> None:
        self.study = with_best_layouts(study)
        self.breakdown, self.structures = breakdown, Structures(self.study)
        self.layout = self._standard_layout()
        self._pricings: dict[Key, Pricing] = {}
        self._earlier_caveats: dict[Caveat, None] = {}  # Of the pricings dropped from the cache.
        self._size_caveats: dict[Caveat, None] = {}
        self.checks: dict[Key, Check] = {}  # Of the structures that have been interpolated so far.

        from costmodel.timing.engine import open_engine  # Slow to load, so the study is checked first.

        self.engine = open_engine(engine)

    def with_breakdown(self) -> Sweeper:
        """The same sweep with the columns of a breakdown. The two share what they compile."""
        other = copy.copy(self)
        other.breakdown = True
        other.layout = other._standard_layout()
        return other

    def _standard_layout(self) -> list[Output]:
        designs = self.structures.designs.values()
        layout = standard_layout(self.study, designs, self.breakdown)
        return layout + energy_layout(self.study, designs, layout) if self.breakdown else layout

    @property
    def caveats(self) -> tuple[Caveat, ...]:
        """The caveats of the designs compiled, and of the points priced, so far."""
        kept = [caveat for each in list(self._pricings.values()) for caveat in each.choice.caveats]
        return tuple(dict.fromkeys([*self._earlier_caveats, *kept, *sorted(self._size_caveats)]))

    def choice(self, key: Key) -> Choice:
        return self.pricing(key).choice

    def pricing(self, key: Key) -> Pricing:
        if (pricing := self._pricings.get(key)) is None:
            if len(self._pricings) >= _MOST_COMPILED:
                self._earlier_caveats, self._pricings = dict.fromkeys(self.caveats), {}
                if isinstance(self.engine, CompilingEngine):
                    self.engine.forget()
            with doing("compiling", self.structures.name(key)):
                pricing = self._pricings[key] = self._new_pricing(key)
            if pricing.check:
                self.checks[key] = pricing.check
        return pricing

    def _new_pricing(self, key: Key) -> Pricing:
        from costmodel.sweeps.checking import Demand, checked_choice
        from costmodel.timing.engine import CompiledEngine

        study, design = self.study, self.structures.designs[key]
        if not isinstance(self.engine, CompiledEngine) or self.engine.mode != "auto":
            return Pricing(study, Choice(design, self.engine))
        entries = [
            np.flatnonzero(kinds == kind) for kinds, kind in zip(self.structures.kinds, key, strict=True)
        ]

        def sample(count: int, seed: int) -> Values:
            # Each axis has a generator of its own, so that a longer sample starts with a shorter one.
            drawn = [np.random.default_rng([seed, k]).choice(each, count) for k, each in enumerate(entries)]
            return numbers_at(study, design, self.values(drawn))

        draws, n_numbers = 1, sum(isinstance(column, Numbers) for _, column in study.swept())
        if "uncertain" in study.fields:
            uncertainty = read_uncertainty(study)
            draws, n_numbers = uncertainty.samples, n_numbers + len(uncertainty.parameters)
        n_points = draws * math.prod(map(len, entries))
        demand = Demand(n_points, sample, len(self.structures.designs), draws * study.n_points, n_numbers)
        return Pricing(study, *checked_choice(design, self.engine, demand))

    def price(self, key: Key, values: Mapping[str, Any], detail: Detail = Detail.TIME) -> Results:
        """Every result of one structure at any values of its numeric settings and variables."""
        pricing = self.pricing(key)
        scope = pricing.price(values, detail)
        self._size_caveats |= dict.fromkeys(size_caveats(pricing.choice.design, scope))
        return scope

    def rows(self, rows: Ints, outputs: Sequence[Output] | None = None) -> Columns:
        """The table's columns, or other `outputs`, for some of its rows by number."""
        return self.columns(Portion(rows, {}), outputs)

    def parts(self, span: Box | Ints) -> Iterable[Part]:
        """A box, or some rows by number, split into parts that each have one structure."""
        if isinstance(span, Box):
            return parts_of_box(span, self.structures.kinds)
        if not self.study.axes:
            return [Part((), [], np.arange(len(span)), len(span))]
        return parts_of_rows(np.unravel_index(span, self.study.shape), self.structures.kinds)

    def values(self, entries: Sequence[Ints]) -> dict[str, Any]:
        """The swept numbers and labels at some entries of the axes."""
        columns = [(k, c) for k, c in self.study.swept() if isinstance(c, Numbers) or c.is_label]
        return {column.name: _at(column, entries[k]) for k, column in columns}

    def columns(
        self, portion: Portion, outputs: Sequence[Output] | None = None, progress: Progress | None = None
    ) -> Columns:
        """The table's columns, or other `outputs`, for a portion of it."""
        span, shape = portion.span, portion.span.shape
        if isinstance(span, Box):
            entries = span.entries
        else:
            entries = np.unravel_index(span, self.study.shape) if self.study.axes else ()
        breakdown = self.breakdown and outputs is None
        outputs = self.layout if outputs is None else outputs
        # A column that repeats an axis needs no design, unless its entries are expressions.
        axes = {
            c.name: (k, c)
            for k, c in self.study.swept()
            if isinstance(c, Numbers) or c.name not in self.study.dimensions
        }
        columns: Columns = dict.fromkeys(output.title for output in outputs)
        for output in outputs:
            if output.expr.op == "name" and str(output.expr.value) in axes:
                k, column = axes[str(output.expr.value)]
                columns[output.title] = _typed(_at(column, entries[k]), output)
        computed = [output for output in outputs if columns[output.title] is None]

        for part in self.parts(span):
            values = self.values(part.entries) | {k: portion.shaped(k)[part.index] for k in portion.sampled}
            with doing("pricing", self.structures.name(part.key)):
                pricing = self.pricing(part.key)
                detail = Detail.BREAKDOWN if breakdown else pricing.detail_for(o.expr for o in computed)
                scope = self.price(part.key, values, detail)
            results = {}
            for output in computed:
                with located(output.location):
                    results[output.title] = _typed(evaluate(output.expr, scope), output)
            shares = (scope.outcome.priced.parts or {}) if breakdown else {}
            results |= {PART_PREFIX + k: v for k, v in shares.items() if PART_PREFIX + k not in results}
            if part.size == span.size:
                columns |= results
            else:
                put(columns, results, part.index, shape)
            if progress:
                progress(part.size)
        return {
            title: c.labels if isinstance(c, LabelColumn) else c
            for title, c in columns.items()
            if c is not None
        }


def with_best_layouts(study: Study) -> Study:
    """The study itself, unless it asks for the best layout of a training job. That is then searched for."""
    if LAYOUT not in study.fixed or SHORTLIST in study.fixed:
        return study
    from costmodel.sweeps.best_layouts import with_shortlist
    from costmodel.timing.engine import open_engine

    return with_shortlist(study, partial(Sweeper, engine=open_engine("model")))


def _at(column: Column, entries: Ints) -> Any:
    if isinstance(column, Numbers):
        return column.values[entries]
    if isinstance(column.shown[0], str):
        return Labels(column.codes[entries], column.shown)
    return np.array(column.shown)[column.codes[entries]]


def _typed(values: Any, output: Output) -> Any:
    if output.whole and not isinstance(values, Labels) and np.abs(values).max(initial=0) < 2**62:
        return np.asarray(values).astype(np.int64)
    return values


def axis_titles(sweeper: Sweeper) -> list[str]:
    """The table's columns that only repeat an axis."""
    swept = {column.name for _, column in sweeper.study.swept()}
    return [
        output.title for output in sweeper.layout if output.expr.op == "name" and output.expr.value in swept
    ]
