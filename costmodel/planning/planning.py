"""Ranking every layout of a training job."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from costmodel.inputs.expressions import Scope
from costmodel.machines.reader import MachineSource
from costmodel.planning.layouts import SEARCHED, every_layout
from costmodel.planning.prices import ExchangePrices
from costmodel.planning.verdicts import of_the_best, of_the_smallest
from costmodel.programs.design import Design, start_design
from costmodel.programs.job import Engine
from costmodel.studies import Study, load_study
from costmodel.studies.axes import Choices
from costmodel.studies.training import KEYS, RECOMPUTE, TRAINING
from costmodel.timing.engine import open_engine
from costmodel.workloads.transformer.design import read_layout, ready_to_train, unfit
from costmodel.workloads.transformer.layout import JobLayout
from costmodel.workloads.transformer.step import TrainingStep, figures_of, memory_of
from schedules.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_AT_ONCE = 2**14  # Layouts.
_SEND_THE_SAME = ("interleave", "recompute")


@dataclass(frozen=True, eq=False)
class TrainingPlan:
    """`table` has the layouts that fit, fastest first, of the `n_layouts` that divide.

    `verdict` says what limits the best or, if the table is empty, how much memory is lacking.
    """

    table: pd.DataFrame = field(repr=False)
    verdict: str
    n_layouts: int
    _document: Mapping[str, Any] = field(repr=False)

    def __str__(self) -> str:
        return self.verdict

    def study(self, row: int = 0) -> dict[str, Any]:
        """The study of one row, to explain it, trace it or sweep its hardware."""
        if not 0 <= row < len(self.table):
            raise InputError(f"the plan has {len(self.table):,} layouts, so it has no row {row}.")
        (own,) = self.table.iloc[[row]][list(SEARCHED)].to_dict("records")
        return {**self._document, **{f"{TRAINING}.{key}": value for key, value in own.items()}}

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
        raise InputError(
            f"no layout of {one.model} makes {gpus:,} GPUs. tp must divide the {one.model.heads} heads, "
            f"cp must divide seq, dp the batch, and pp can be at most {one.model.layers + 2}."
            + " Try with fewer keys fixed."
            * bool(given)
        )
    scope, memory = Scope(design.definitions), memory_of(design.machine)
    figures = figures_of(design.machine, scope.__getitem__)
    sharing = design.machine.ranks_sharing(design.machine.memories[memory])
    room = float(scope[f"{memory}.capacity"] - scope[f"{memory}.reserved"]) / sharing
    held = np.concatenate([TrainingStep(layouts.take(rows), figures).memory for rows in _batches(layouts)])
    table = _priced(layouts.take(held <= room), design, figures, open_engine(engine))
    if len(table):
        verdict = of_the_best(table, len(held), room)
    elif held.min() > room:
        least = layouts.take([held.argmin()])
        verdict = of_the_smallest(_named(least).iloc[0], len(held), held.min(), room)
    else:
        raise InputError(f"{design.machine.name} cannot run the collectives of any layout that fits.")
    document = {k: v for k, v in study.fields.mapping.items() if k not in ("sweep", TRAINING)}
    return TrainingPlan(table, verdict, len(held), document)


def _given(study: Study) -> dict[str, list[int]]:
    """The values that the settings allow for keys of the layout, each checked as a study's would be."""
    options = {key: [value] for key, value in study.fixed.items()}
    searched = {f"{TRAINING}.{key}": key for key in SEARCHED}
    for _, column in study.swept():
        if column.name not in searched or not isinstance(column, Choices):
            raise InputError(f"a plan takes one value of {column.title}. To sweep it, write a study.")
        options[column.name] = list(column.options)
    return {
        key: sorted({int(getattr(read_layout({**study.fixed, setting: v}), key)) for v in options[setting]})
        for setting, key in searched.items()
        if setting in options
    }


def _batches(layouts: JobLayout) -> list[slice]:
    return [slice(k, k + _AT_ONCE) for k in range(0, len(layouts.tp) or 1, _AT_ONCE)]


def _named(layouts: JobLayout) -> pd.DataFrame:
    columns = {key: getattr(layouts, key) for key in SEARCHED}
    return pd.DataFrame(
        columns | {"recompute": pd.Categorical.from_codes(layouts.recompute, list(RECOMPUTE))}
    )


def _priced(layouts: JobLayout, design: Design, figures: Mapping[str, Any], engine: Engine) -> pd.DataFrame:
    # Layouts come in runs that differ only in keys that change no collective.
    keys = np.array([getattr(layouts, key) for key in SEARCHED if key not in _SEND_THE_SAME])
    is_first = np.diff(keys, prepend=-1).any(axis=0)
    prices = ExchangePrices(design, engine).times(TrainingStep(layouts.take(is_first), figures))
    model, tables, priced_as = layouts.model, [], np.cumsum(is_first) - 1
    for rows in _batches(layouts):
        step = TrainingStep(some := layouts.take(rows), figures)
        exchanges = {title: times[priced_as[rows]] for title, times in prices.items()}
        with np.errstate(invalid="ignore"):  # A collective that cannot run takes for ever.
            time, (compute, bubble), exposed = (
                step.time(exchanges),
                step.without_network(),
                step.exposed(exchanges),
            )
        rate = some.seq * some.global_batch / time
        results = {
            "time_s": time,
            "parameters": model.parameters,
            "tokens_per_s": rate,
            "mfu": rate * model.operations_per_token(some.seq) / (some.gpus * figures["rate"]),
            "memory_bytes": np.ceil(step.memory).astype(np.int64),
            "compute_s": compute,
            "bubble_s": bubble,
            "exposed_s": sum(exposed.values()),
        }
        tables.append(_named(some).assign(**results, **{f"exposed_s.{k}": v for k, v in exposed.items()}))
    table = pd.concat(tables)
    return table[np.isfinite(table.time_s)].sort_values(["time_s", "memory_bytes"], ignore_index=True)
