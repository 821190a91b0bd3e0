"""Ranking the layouts of a training job.

Each batch of layouts that the search asks for is a study, which is swept as any other.
"""

from __future__ import annotations

import shlex
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from costmodel.inputs.expressions import name
from costmodel.layouts import megatron
from costmodel.layouts.ranking import ranked
from costmodel.layouts.space import SEARCHED, Space, layout_of, settings_of
from costmodel.machines import Machine
from costmodel.machines.reader import MachineSource
from costmodel.planning import verdicts
from costmodel.planning.card import plan_card
from costmodel.programs.caveats import warn_of
from costmodel.programs.job import Engine
from costmodel.studies import Study, load_study
from costmodel.studies.axes import Choices
from costmodel.studies.results import PARALLELISMS
from costmodel.studies.training import DEFAULT_ORDER, KEYS, LAYOUT, RECOMPUTE, TRAINING
from costmodel.studies.work import AUTO
from costmodel.sweeps.best_layouts import LayoutSearch
from costmodel.sweeps.layout import Output
from costmodel.sweeps.stream import Stream
from costmodel.sweeps.sweeper import Sweeper
from costmodel.timing.engine import CompiledEngine, open_engine
from costmodel.workloads.transformer.design import read_layout
from costmodel.workloads.transformer.layout import JobLayout
from schedules.arrays import Ints
from schedules.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TOTALS = (
    "time_s",
    "parameters",
    "tokens_per_s",
    "mfu",
    "memory_bytes",
    "compute_s",
    "bubble_s",
    "exposed_s",
)
_OF_THE_RUN = ("goodput", "train_days", "idle_gpus")  # Where some row has them.
_COUNTS = ("parameters", "memory_bytes", "idle_gpus")
_BY_KIND = tuple(f"exposed_s.{kind}" for kind in PARALLELISMS)


@dataclass(frozen=True, eq=False)
class TrainingPlan:
    """`table` has the layouts that fit, best first, out of the `n_layouts` that were priced.

    `verdict` says what limits the best or, if the table is empty, why no layout can run.
    """

    table: pd.DataFrame = field(repr=False)
    verdict: str
    n_layouts: int
    _document: Mapping[str, Any] = field(repr=False)
    _job: JobLayout = field(repr=False)
    _machine: Machine = field(repr=False)

    def __str__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        return plan_card(self.table, self.verdict)

    def study(self, row: int = 0) -> dict[str, Any]:
        """The study of one row, to explain it, trace it or sweep its hardware."""
        return {**self._document, **settings_of(self._row(row))}

    def plot(self, row: int = 0) -> Figure:
        """The pipeline's timeline and the memory of one row."""
        from costmodel.planning.pictures import plot_step

        return plot_step(self.study(row))

    def megatron_flags(self, row: int | None = None) -> str:
        """The arguments that give Megatron-LM a row's layout. By default it is the best that it runs.

        Raises `InputError` for a row that it does not run.
        """
        layout = layout_of(
            self._job, self._row(verdicts.first_for_megatron(self.table) if row is None else row)
        )
        return shlex.join(megatron.flags(layout, self._machine))

    def _row(self, row: int) -> pd.Series:
        if not 0 <= row < len(self.table):
            raise InputError(f"the plan has {len(self.table):,} layouts, so it has no row {row}.")
        return self.table.iloc[row]


def plan(
    model: Any,
    machine: MachineSource,
    gpus: int,
    seq: int,
    global_batch: int,
    settings: Mapping[str, Any] | None = None,
    engine: Engine | str | None = None,
    exhaustive: bool = False,
) -> TrainingPlan:
    """Search the layouts of `model`, which is a config.json, a shipped name or a mapping of its sizes.

    `settings` are a study's. One such as `training.tp`, or just `tp`, narrows the search to some values, and
    `headroom` is the share of memory to leave free. An `exhaustive` plan prices every layout.
    """
    block = {"model": model, "gpus": gpus, "seq": seq, "global_batch": global_batch, "layout": AUTO}
    changes = {f"{TRAINING}.{key}" if key in KEYS else key: value for key, value in (settings or {}).items()}
    study = load_study({"machine": machine, TRAINING: block}, changes)
    batches, given = _Batches(engine), _given(study)
    layout_search = LayoutSearch(replace(study, axes=()), (), batches.open, given)
    space, design = layout_search.space, layout_search.design
    if layout_search.obstacle:
        raise InputError(f"{layout_search.obstacle}.")
    layouts, prices = layout_search.run(exhaustive)
    if layouts.empty:
        raise InputError(_why_there_is_no_layout(space))

    (time,), (memory,) = prices
    rows = ranked(space.job, layouts, time, memory)
    rows = rows[~_is_redundant(layouts.iloc[rows], given)]
    table = _table(space, layouts.iloc[rows], batches.results(rows))
    warn_of(caveat for sweeper in batches.sweepers for caveat in sweeper.caveats)

    limit, smallest = verdicts.MemoryLimit.of(design), int(np.argmin(memory))
    if len(table):
        verdict = verdicts.on_best(table, space, len(layouts), exhaustive, limit)
    elif memory[smallest] > limit.usable:
        verdict = verdicts.on_smallest(layouts.iloc[smallest], memory[smallest], len(layouts), limit)
    else:
        reason = batches.results(np.array([smallest]), ["reason"])["reason"].item()
        verdict = f"Some layouts fit, but {design.machine.name} can run none of them: {reason}."
    left_out = "sweep", TRAINING, LAYOUT
    document = {key: value for key, value in study.fields.mapping.items() if key not in left_out}
    return TrainingPlan(table, verdict, len(layouts), document, space.job, design.machine)


class _Batches:
    """The sweeps of a search, which are kept to give the other results of the layouts that fit."""

    def __init__(self, engine: Engine | str | None) -> None:
        self._engine, self.sweepers = open_engine(engine, "model"), list[Sweeper]()
        if not isinstance(self._engine, CompiledEngine) or self._engine.mode in ("exact", "auto"):
            raise InputError(
                "a plan takes the engine model or rough. To check one of its rows, sweep that row's study."
            )

    def open(self, study: Study) -> Sweeper:
        self.sweepers.append(Sweeper(study, self._engine))
        return self.sweepers[-1]

    def results(self, rows: Ints, titles: list[str] | None = None) -> pd.DataFrame:
        """Of some of all the batches' rows, in the order given."""
        if titles is None:
            shown = {output.title for sweeper in self.sweepers for output in sweeper.layout}
            titles = [
                *_TOTALS,
                *(title for title in _OF_THE_RUN if title in shown),
                *_BY_KIND,
                "error_estimate",
            ]
        # The walks for the kinds come first, as they also give the bubble.
        outputs = [Output(title, name(title)) for title in sorted(titles, key=lambda t: t not in _BY_KIND)]
        tables, first = [pd.DataFrame(columns=titles, dtype=float)], 0
        for sweeper in self.sweepers:
            inside = np.sort(rows[(rows >= first) & (rows < first + sweeper.study.n_points)])
            if len(inside):
                sweeper.layout = outputs
                tables.append(Stream(sweeper).table(inside - first).set_axis(inside))
            first += sweeper.study.n_points
        return pd.concat(tables[1:] or tables).loc[rows, titles].reset_index(drop=True)


def _given(study: Study) -> dict[str, list[Any]]:
    """The lists that the settings give for keys of the layout. Each value is checked as a study's is."""
    searched, given = {f"{TRAINING}.{key}": key for key in SEARCHED}, {}
    for _, column in study.swept():
        if column.name not in searched or not isinstance(column, Choices):
            raise InputError(
                f"a plan takes one value of {column.title}. To sweep it, write a study with {LAYOUT}: auto."
            )
        layouts = (read_layout({**study.fixed, column.name: option}) for option in column.options)
        given[searched[column.name]] = sorted({layout.keys[searched[column.name]] for layout in layouts})
    return given


def _is_redundant(ranking: pd.DataFrame, given: Container[str]) -> np.ndarray:
    """Which rows repeat a better one: with another interleave, or in an unusual order that gains nothing."""
    if "interleave" not in given:
        ranking = ranking.drop(columns="interleave")
    is_redundant = ranking.duplicated()
    if "order" not in given:
        is_redundant |= ranking.drop(columns="order").duplicated() & (ranking.order != DEFAULT_ORDER)
    return is_redundant.to_numpy()


def _why_there_is_no_layout(space: Space) -> str:
    model, advice = space.job.model, " Try with fewer keys fixed." if space.given else ""
    rules = (
        f"tp x cp x dp x pp must make that count. tp must divide the {model.heads} heads, "
        f"cp must divide seq, dp x micro_batch the batch, and pp can be at most {model.layers + 2}"
    )
    cause = (space.given and space.common_fault()) or rules
    return f"no layout of {model} makes {space.gpus:,} GPUs: {cause}.{advice}"


def _table(space: Space, layouts: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    table = pd.concat((_with_words(layouts).reset_index(drop=True), results), axis=1)
    table["memory_bytes"] = np.ceil(table.memory_bytes)
    table["megatron"] = megatron.can_run(space.job, layouts) & megatron.runs_on(space.machine)
    return table.astype(dict.fromkeys(table.columns.intersection(_COUNTS), np.int64))


def _with_words(layouts: pd.DataFrame) -> pd.DataFrame:
    return layouts.assign(recompute=pd.Categorical.from_codes(layouts.recompute, list(RECOMPUTE)))
