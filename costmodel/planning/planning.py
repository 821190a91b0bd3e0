"""Ranking every layout of a training job.

The layouts are the points of a study, which is swept as any other.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from costmodel.inputs.expressions import Scope, name
from costmodel.inputs.units import NUMBER, format_size, format_time
from costmodel.machines.reader import MachineSource
from costmodel.planning.card import plan_card
from costmodel.planning.layouts import SEARCHED, every_layout
from costmodel.programs.caveats import warn_of
from costmodel.programs.design import Design, start_design
from costmodel.programs.job import Engine
from costmodel.studies import Study, load_study
from costmodel.studies.axes import Choices, Column, Numbers, SweepAxis
from costmodel.studies.results import PARALLELISMS
from costmodel.studies.study import Formula
from costmodel.studies.training import KEYS, RECOMPUTE, TRAINING
from costmodel.sweeps.layout import Output
from costmodel.sweeps.stream import Stream
from costmodel.sweeps.sweeper import Sweeper
from costmodel.timing.engine import CompiledEngine, open_engine
from costmodel.workloads.transformer.design import memory_of, read_layout, ready_to_train
from costmodel.workloads.transformer.layout import NUMERIC, JobLayout
from costmodel.workloads.transformer.sizing import KEEPS_ITS_SIZE, outermost_shape, unfit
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
_ESTIMATE = "error_estimate"
_BY_KIND = tuple(f"exposed_s.{kind}" for kind in PARALLELISMS)
_LOSSES = {
    "bubble_s": "the pipeline's bubble",
    **{f"exposed_s.{kind}": f"exposed {kind} communication" for kind in PARALLELISMS},
}


@dataclass(frozen=True, eq=False)
class TrainingPlan:
    """`table` has the layouts that fit, fastest first, out of `n_layouts` valid ones.

    `verdict` says what limits the best or, if the table is empty, why no layout can run.
    """

    table: pd.DataFrame = field(repr=False)
    verdict: str
    n_layouts: int
    _document: Mapping[str, Any] = field(repr=False)

    def __str__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        return plan_card(self.table, self.verdict)

    def study(self, row: int = 0) -> dict[str, Any]:
        """The study of one row, to explain it, trace it or sweep its hardware."""
        if not 0 <= row < len(self.table):
            raise InputError(f"the plan has {len(self.table):,} layouts, so it has no row {row}.")
        (layout,) = self.table.iloc[[row]][list(SEARCHED)].to_dict("records")
        return {**self._document, **{f"{TRAINING}.{key}": value for key, value in layout.items()}}

    def plot(self, row: int = 0) -> Figure:
        """The pipeline's timeline and the memory of one row."""
        from costmodel.planning.pictures import plot_step

        return plot_step(self.study(row))


def plan(
    model: Any,
    machine: MachineSource,
    gpus: int,
    seq: int,
    global_batch: int,
    settings: Mapping[str, Any] | None = None,
    engine: Engine | str | None = None,
) -> TrainingPlan:
    """Price every layout of `model`, which is a config.json, a shipped name or a mapping of its sizes.

    `settings` are a study's. One such as `training.tp`, or just `tp`, narrows the search to some values.
    """
    job = {"model": model, "gpus": gpus, "seq": seq, "global_batch": global_batch}
    changes = {f"{TRAINING}.{key}" if key in KEYS else key: value for key, value in (settings or {}).items()}
    study = load_study({"machine": machine, TRAINING: job}, changes)
    given, one = _given(study), read_layout(study.fixed)
    gpus = study.fixed["training.gpus"]
    design = ready_to_train(start_design(study.fixed, study.numbers), study.numbers, gpus)
    if reason := unfit(design.machine, one.dtype, gpus):
        raise InputError(f"{reason}.")
    layouts = every_layout(one, gpus, given)
    if not len(layouts.tp):
        advice = " Try with fewer keys fixed." if given else ""
        raise InputError(
            f"no layout of {one.model} makes {gpus:,} GPUs. tp must divide the {one.model.heads} heads, "
            f"cp must divide seq, dp the batch, and pp can be at most {one.model.layers + 2}.{advice}"
        )
    engine = open_engine(engine, "model")
    if not isinstance(engine, CompiledEngine) or engine.mode in ("exact", "auto"):
        raise InputError(
            "a plan takes the engine model or rough. To check one of its rows, sweep that row's study."
        )

    sweeper = Sweeper(_study_of(layouts, study, design), engine)
    table = pd.concat((_named(layouts), Stream(sweeper).table()[[*_TOTALS, *_BY_KIND, _ESTIMATE]]), axis=1)
    warn_of(sweeper.caveats)
    table["memory_bytes"] = np.ceil(table.memory_bytes).astype(np.int64)
    feasible = table[np.isfinite(table.time_s)].sort_values(["time_s", "memory_bytes"], ignore_index=True)

    capacity, smallest = _capacity(design), table.loc[table.memory_bytes.idxmin()]
    if len(feasible):
        verdict = _verdict_on_fastest(feasible, len(table), capacity)
    elif smallest.memory_bytes > capacity:
        verdict = _verdict_on_smallest(smallest, len(table), capacity)
    else:
        row = np.array([table.memory_bytes.idxmin()])
        reason = sweeper.rows(row, [Output("reason", name("reason"))])["reason"].item()
        verdict = f"Some layouts fit, but {design.machine.name} can run none of them: {reason}."
    document = {key: value for key, value in study.fields.mapping.items() if key not in ("sweep", TRAINING)}
    return TrainingPlan(feasible, verdict, len(table), document)


def _study_of(layouts: JobLayout, study: Study, design: Design) -> Study:
    """A study with a point for each layout.

    Keys that do not change the ranks' groups are swept as numbers, so that layouts share compiled programs.
    """
    columns: list[Column] = []
    for key in SEARCHED:
        setting, values = f"{TRAINING}.{key}", layouts.keys[key]
        if key in NUMERIC:
            columns.append(Numbers(setting, key, values.astype(float), NUMBER))
        else:
            options, codes = np.unique(values, return_inverse=True)
            columns.append(Choices(setting, key, codes, tuple(options.tolist()), tuple(options.tolist())))
    # The machine has all its changes already, and so is the same one for every layout.
    replaced = {column.name for column in columns}.union(design.machine.structural_settings)
    fixed = {key: value for key, value in study.fixed.items() if key not in replaced}
    if outermost_shape(design.machine) in study.fixed:
        fixed[KEEPS_ITS_SIZE] = True
    return replace(
        study,
        fixed=fixed | {"machine": design.machine},
        axes=(SweepAxis("layout", tuple(columns)),),
        # The walks for the kinds come first, as they also give the bubble.
        columns=tuple(Formula(result, name(result)) for result in (*_BY_KIND, *_TOTALS, _ESTIMATE)),
    )


def _capacity(design: Design) -> float:
    """The bytes that one rank has."""
    scope, memory = Scope(design.definitions), memory_of(design.machine)
    sharing = design.machine.ranks_sharing(design.machine.memories[memory])
    return float(scope[f"{memory}.capacity"] - scope[f"{memory}.reserved"]) / sharing


def _given(study: Study) -> dict[str, list[int]]:
    """The values that the settings allow for keys of the layout, each checked as a study's would be."""
    options = {key: [value] for key, value in study.fixed.items()}
    searched = {f"{TRAINING}.{key}": key for key in SEARCHED}
    for _, column in study.swept():
        if column.name not in searched or not isinstance(column, Choices):
            raise InputError(f"a plan takes one value of {column.title}. To sweep it, write a study.")
        options[column.name] = list(column.options)
    return {
        key: sorted({int(read_layout({**study.fixed, setting: v}).keys[key]) for v in options[setting]})
        for setting, key in searched.items()
        if setting in options
    }


def _named(layouts: JobLayout) -> pd.DataFrame:
    columns = {key: layouts.keys[key] for key in SEARCHED}
    return pd.DataFrame(
        columns | {"recompute": pd.Categorical.from_codes(layouts.recompute, list(RECOMPUTE))}
    )


def _verdict_on_fastest(table: pd.DataFrame, n_layouts: int, capacity: float) -> str:
    best = table.iloc[0]
    losses = sorted(((best[key] / best.time_s, words) for key, words in _LOSSES.items()), reverse=True)
    named = [f"{words} ({share:.1%})" for share, words in losses[:3] if share >= 0.001]
    computing = best.compute_s / best.time_s
    limit = "computing" if computing >= losses[0][0] else losses[0][1]
    lines = [
        f"{len(table):,} of {n_layouts:,} layouts fit. The fastest is {_described(best)}.",
        f"A step takes {format_time(best.time_s)}: {best.tokens_per_s:,.0f} tokens a second, at an MFU of "
        f"{best.mfu:.1%}. It holds {format_size(best.memory_bytes)} of {format_size(capacity)}.",
        f"It is limited by {limit}. Computing takes {computing:.1%} of the step"
        + (f", and most of the rest goes to {', '.join(named)}." if named else "."),
    ]
    if best.recompute != "none":
        lines.append("Part of that computing is done twice, to save memory.")
    return "\n".join(lines)


def _verdict_on_smallest(layout: pd.Series, n_layouts: int, capacity: float) -> str:
    held = layout.memory_bytes
    return (
        f"None of the {n_layouts:,} layouts fits. The smallest is {_described(layout)}.\n"
        f"It needs {format_size(held)} on a GPU, which is {format_size(held - capacity)} more than the "
        f"{format_size(capacity)} that there is. Take more GPUs, or shorter sequences."
    )


def _described(layout: pd.Series) -> str:
    shown = [key for key in SEARCHED if key not in ("cp", "ep", "interleave") or layout[key] > 1]
    return ", ".join(f"{key} {str(layout[key]).lower()}" for key in shown)
