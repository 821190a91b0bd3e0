"""Ranking the layouts of a training job.

Each batch of layouts that the search asks for is a study, which is swept as any other.
"""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from costmodel.inputs.expressions import Scope, name
from costmodel.inputs.units import format_size, format_time
from costmodel.layouts import megatron
from costmodel.layouts.ranking import NEAR_TIE, ranked
from costmodel.layouts.space import SEARCHED, Space, telling_keys
from costmodel.machines import Machine
from costmodel.machines.reader import MachineSource
from costmodel.planning.card import plan_card
from costmodel.programs.caveats import warn_of
from costmodel.programs.design import Design
from costmodel.programs.job import Engine
from costmodel.studies import Study, load_study
from costmodel.studies.axes import Choices
from costmodel.studies.results import PARALLELISMS
from costmodel.studies.training import HEADROOM, KEYS, LAYOUT, RECOMPUTE, TRAINING
from costmodel.studies.work import AUTO
from costmodel.sweeps.best_layouts import LayoutSearch, settings_of
from costmodel.sweeps.layout import Output
from costmodel.sweeps.stream import Stream
from costmodel.sweeps.sweeper import Sweeper
from costmodel.timing.engine import CompiledEngine, open_engine
from costmodel.workloads.transformer.design import memory_of, read_layout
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
_LOSSES = {
    "bubble_s": "the pipeline's bubble",
    **{f"exposed_s.{kind}": f"exposed {kind} communication" for kind in PARALLELISMS},
}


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
        if row is None:
            row = _first_for_megatron(self.table) or 0
        return shlex.join(megatron.flags(_layout_of(self._job, self._row(row)), self._machine))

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
    layouts, prices, _ = layout_search.run(exhaustive)
    if layouts.empty:
        raise InputError(_why_there_is_no_layout(space))

    (time,), (memory,) = prices
    rows = ranked(space.job, layouts, time, memory)
    if "interleave" not in given:  # Each layout keeps only its best.
        rows = rows[~layouts.iloc[rows].drop(columns="interleave").duplicated().to_numpy()]
    table = _table(space.job, layouts.iloc[rows], batches.results(rows))
    warn_of(caveat for sweeper in batches.sweepers for caveat in sweeper.caveats)

    limit, smallest = _MemoryLimit.of(design), int(np.argmin(memory))
    if len(table):
        verdict = _verdict_on_best(table, space.job, len(layouts), exhaustive, limit)
    elif memory[smallest] > limit.usable:
        verdict = _verdict_on_smallest(
            _with_words(layouts).iloc[smallest], memory[smallest], len(layouts), limit
        )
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


@dataclass(frozen=True)
class _MemoryLimit:
    """The bytes that one rank has, and the share of them that a layout must leave free."""

    capacity: float
    headroom: float

    @classmethod
    def of(cls, design: Design) -> _MemoryLimit:
        scope, memory = Scope(design.definitions), memory_of(design.machine)
        sharing = design.machine.ranks_sharing(design.machine.memories[memory])
        return cls(
            float(scope[f"{memory}.capacity"] - scope[f"{memory}.reserved"]) / sharing, float(scope[HEADROOM])
        )

    @property
    def usable(self) -> float:
        return self.capacity * (1 - self.headroom)


def _given(study: Study) -> dict[str, list[Any]]:
    """The lists of values that the settings give for keys of the layout, each checked as a study's would be."""
    searched, given = {f"{TRAINING}.{key}": key for key in SEARCHED}, {}
    for _, column in study.swept():
        if column.name not in searched or not isinstance(column, Choices):
            raise InputError(
                f"a plan takes one value of {column.title}. To sweep it, write a study with {LAYOUT}: auto."
            )
        layouts = (read_layout({**study.fixed, column.name: option}) for option in column.options)
        given[searched[column.name]] = sorted({layout.keys[searched[column.name]] for layout in layouts})
    return given


def _why_there_is_no_layout(space: Space) -> str:
    model, advice = space.job.model, " Try with fewer keys fixed." if space.given else ""
    return (
        f"no layout of {model} makes {space.gpus:,} GPUs. tp must divide the {model.heads} heads, "
        f"cp must divide seq, dp the batch, and pp can be at most {model.layers + 2}.{advice}"
    )


def _table(job: JobLayout, layouts: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    table = pd.concat((_with_words(layouts).reset_index(drop=True), results), axis=1)
    table["memory_bytes"] = np.ceil(table.memory_bytes)
    table["megatron"] = megatron.can_run(job, layouts)
    return table.astype(dict.fromkeys(table.columns.intersection(_COUNTS), np.int64))


def _with_words(layouts: pd.DataFrame) -> pd.DataFrame:
    return layouts.assign(recompute=pd.Categorical.from_codes(layouts.recompute, list(RECOMPUTE)))


def _layout_of(job: JobLayout, row: pd.Series) -> JobLayout:
    keys = {key: np.asarray(row[key]).item() for key in SEARCHED}
    return replace(job, **keys | {"recompute": RECOMPUTE.index(keys["recompute"])})


def _first_for_megatron(table: pd.DataFrame) -> int | None:
    return int(table.megatron.argmax()) if table.megatron.any() else None


def _verdict_on_best(
    table: pd.DataFrame, job: JobLayout, n_layouts: int, is_exhaustive: bool, limit: _MemoryLimit
) -> str:
    best, which = table.iloc[0], "all" if is_exhaustive else "the most promising"
    losses = sorted(((best[key] / best.time_s, words) for key, words in _LOSSES.items()), reverse=True)
    named = [f"{words} ({share:.1%})" for share, words in losses[:3] if share >= 0.001]
    computing = best.compute_s / best.time_s
    lines = [
        f"Of {which} {n_layouts:,} layouts, the best that leaves {100 * limit.headroom:.3g}% of the memory free "
        f"is {_described(best)}.",
        f"A step takes {format_time(best.time_s)}: {best.tokens_per_s:,.0f} tokens a second, at an MFU of "
        f"{best.mfu:.1%}. It holds {format_size(best.memory_bytes)} of {format_size(limit.capacity)}.",
        f"It is limited by {'computing' if computing >= losses[0][0] else losses[0][1]}. "
        f"Computing takes {computing:.1%} of the step"
        + (f", and most of the rest goes to {', '.join(named)}." if named else "."),
    ]
    if best.recompute != "none":
        lines.append("Part of that computing is done twice, to save memory.")
    if (fastest := int(table.time_s.argmin())) > 0:
        lines.append(f"Row {fastest} is faster by less than {NEAR_TIE:.0%}, and less simple.")
    if not best.megatron:
        lines.append(f"Megatron-LM {megatron.obstacle(_layout_of(job, best))}.")
        if row := _first_for_megatron(table):
            slower = table.time_s[row] / best.time_s - 1
            lines[-1] += (
                f" The best that it runs is row {row}, {slower:.1%} slower: {_described(table.iloc[row])}."
            )
    return "\n".join(lines)


def _verdict_on_smallest(layout: pd.Series, held: float, n_layouts: int, limit: _MemoryLimit) -> str:
    there_is = f"the {format_size(limit.capacity)} that there is"
    if held > limit.capacity:
        lack = f"is {format_size(held - limit.capacity)} more than {there_is}. Take more GPUs, or shorter sequences"
    else:
        lack = f"leaves less than {100 * limit.headroom:.3g}% of {there_is}. Take more GPUs, or a smaller headroom"
    return (
        f"None of the {n_layouts:,} layouts fits. The smallest is {_described(layout)}.\n"
        f"It needs {format_size(held)} on a GPU, which {lack}."
    )


def _described(layout: pd.Series) -> str:
    return ", ".join(f"{key} {str(layout[key]).lower()}" for key in telling_keys([layout]))
