"""`serve`, which ranks the deployments of a model on some GPUs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from costmodel import cards
from costmodel.deploying import verdicts
from costmodel.deploying.layouts import Given
from costmodel.deploying.loads import RESULTS, Targets
from costmodel.deploying.search import LAYOUT, Search
from costmodel.inputs.fields import read_whole
from costmodel.inputs.units import TIME, read_quantity
from costmodel.machines.reader import MachineSource
from costmodel.programs.design import start_design
from costmodel.programs.job import Engine
from costmodel.studies import Study, load_study
from costmodel.studies.axes import Choices
from costmodel.studies.serving import KEYS, PREFILL, SERVING, SERVING_COUNTS
from costmodel.sweeps.pareto import pareto_front
from costmodel.sweeps.sweep import sweep
from costmodel.timing.engine import open_engine
from costmodel.workloads.transformer.serving.design import MOST_RANKS, read_deployment, ready_to_serve
from costmodel.workloads.transformer.sizing import grown, unfit
from schedules.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PER_GPU, PER_USER = "tokens_per_s_per_gpu", "tokens_per_s_per_user"
_COLUMNS = ["gpus", *LAYOUT, *RESULTS[:2], PER_USER, *RESULTS[2:], "max_concurrency"]
_FRONT = ["is_separate", "concurrency", PER_GPU, PER_USER, "ttft_s", "tpot_s"]
_KIND_OF_WORKERS = [key for key in LAYOUT if not key.endswith("workers")]
_DEFAULTS = dict.fromkeys(LAYOUT, 1) | {"prefill.workers": 0, "overlap": False}
_ROWS_IN_A_NOTEBOOK = 10


@dataclass(frozen=True, eq=False)
class ServingPlan:
    """`table` has the layouts that meet the targets, each at its best load, with the most tokens a GPU first.

    If it is empty, `nearest` has the one that misses by the least. `front` has the loads that meet the target
    for the first token, and that none beats for both a GPU and a user. `verdict` says what limits the best.
    """

    table: pd.DataFrame = field(repr=False)
    verdict: str
    n_layouts: int
    nearest: pd.DataFrame = field(repr=False)
    front: pd.DataFrame = field(repr=False)
    targets: Targets
    _document: Mapping[str, Any] = field(repr=False)

    def __str__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        shown = varying_columns(self.table.head(_ROWS_IN_A_NOTEBOOK)).round(4).reset_index(names="row")
        table = cards.table(list(shown), shown.itertuples(index=False), ">" * shown.shape[1])
        return cards.card("Serving plan", *map(cards.paragraph, self.verdict.splitlines()), table)

    def study(self, row: int = 0) -> dict[str, Any]:
        """The study of one row, or of the nearest miss, to explain it or sweep its hardware."""
        rows = self.table if len(self.table) else self.nearest
        if not 0 <= row < len(rows):
            raise InputError(f"the plan has {len(rows):,} layouts, so it has no row {row}.")
        return _study_of(self._document, rows.iloc[[row]])

    def plot(self) -> Figure:
        """The front of tokens a second for each GPU against those for each user."""
        from costmodel.deploying.pictures import plot_front

        if self.front.empty:
            raise InputError("no layout can run, so there is nothing to draw.")
        return plot_front(self.front, self.table if len(self.table) else self.nearest, self.targets)


def serve(
    model: Any,
    machine: MachineSource,
    gpus: int,
    input_tokens: float,
    output_tokens: float,
    ttft: float | str | None = None,
    tpot: float | str | None = None,
    settings: Mapping[str, Any] | None = None,
    engine: Engine | str | None = None,
) -> ServingPlan:
    """Search layouts and loads for `model`, which is a config.json, a shipped name or a mapping of its sizes.

    `ttft` and `tpot` are targets for the mean latencies, in seconds or as text with a unit. `settings` are a
    study's. One such as `serving.tp`, or just `tp`, narrows the search. `prefill.workers` 0 keeps it joint.
    """
    gpus = read_whole(gpus, "gpus", 1, MOST_RANKS)
    targets = Targets(_target(ttft, "ttft"), _target(tpot, "tpot"))
    block = {"model": model, "input_tokens": input_tokens, "output_tokens": output_tokens}
    changes = {_setting(key): value for key, value in (settings or {}).items()}
    study = load_study({"machine": machine, SERVING: block}, changes)
    given, of_prefill = _given(study)
    design = start_design({k: v for k, v in study.fixed.items() if k not in SERVING_COUNTS}, study.numbers)
    design = ready_to_serve(design, read_deployment(design.settings, design.machine))
    design = grown(design, study.numbers, gpus)
    if reason := unfit(design.machine, "bf16", gpus):
        raise InputError(f"{reason.replace('the job', 'the deployment')}.")

    engine = open_engine(engine, "model")
    search = Search(design, engine, gpus, targets, given, of_prefill)
    loads = list(search.run())
    replaced = ("sweep", SERVING, *SERVING_COUNTS)
    document = {key: value for key, value in study.fields.mapping.items() if key not in replaced}
    if not loads:
        if not search.shortfalls:
            raise InputError(
                f"no layout of {design.settings[SERVING].model} has room on {gpus:,} GPUs "
                "with these settings. tp must divide the heads, and ep must divide tp x attention_dp."
            )
        empty, verdict = pd.DataFrame(columns=_COLUMNS), verdicts.on_the_least_shortfall(search.shortfalls)
        return ServingPlan(empty, verdict, 0, empty, pd.DataFrame(columns=_FRONT), targets, document)

    # Of the ways to share the GPUs between two kinds of workers, only the best is kept.
    rows = _with_rate_for_a_user(pd.concat([each.best for each in loads]))
    rows = rows.assign(miss=rows.ratio.clip(1)).sort_values(["miss", PER_GPU], ascending=[True, False])
    rows = rows.drop_duplicates(_KIND_OF_WORKERS, ignore_index=True)
    meeting, front = rows[rows.ratio <= 1], _front(pd.concat([each.tried for each in loads]), targets)
    nearest = rows[np.isfinite(rows.ratio)][: 0 if len(meeting) else 1]
    first = {str(key): value for key, value in rows.iloc[0].items()}
    priced = sweep(_study_of(document, rows[:1]), breakdown=True, engine=engine).iloc[0]
    if len(meeting):
        parts = {
            str(key).removeprefix("time_s."): s / priced.time_s
            for key, s in priced.filter(like="time_s.").items()
        }
        verdict = verdicts.on_the_best(first, len(meeting), len(rows), targets, parts)
    elif len(nearest):
        verdict = verdicts.on_the_nearest_miss(first, len(rows), targets)
    else:
        verdict = f"Some layouts fit, but {design.machine.name} can run none of them: {priced.reason}."
    return ServingPlan(meeting[_COLUMNS], verdict, len(rows), nearest[_COLUMNS], front, targets, document)


def varying_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Without the keys that are at their defaults in every row, and the less important results."""
    unused = [key for key in LAYOUT if key not in ("workers", "tp") and (table[key] == _DEFAULTS[key]).all()]
    return table.drop(columns=[*unused, "tokens_per_s", "ttft_p99_s", "tpot_p99_s", "max_concurrency"])


def _target(value: float | str | None, what: str) -> float:
    seconds = math.inf if value is None else read_quantity(value, TIME, what, bare=not isinstance(value, str))
    if not seconds > 0:
        raise InputError(f'{what} is {value}. It must be above zero, such as "50 ms".')
    return seconds


def _setting(key: str) -> str:
    return f"{SERVING}.{key.lower()}" if key.lower().partition(".")[0] in KEYS else key


def _given(study: Study) -> tuple[Given, Given]:
    """The values that the settings allow for the layouts of decode and of prefill workers."""
    options = {key: [value] for key, value in study.fixed.items() if key in SERVING_COUNTS}
    for _, column in study.swept():
        if column.name not in SERVING_COUNTS or not isinstance(column, Choices):
            raise InputError(f"serve takes one value of {column.title}. To sweep it, write a study.")
        options[column.name] = list(column.options)
    for key in ("serving.concurrency", "serving.request_rate", "serving.requests"):
        if key in study.numbers:
            raise InputError(f"serve finds the load itself, so leave out {key}. To set it, write a study.")
    by_block: dict[str, dict[str, list[int]]] = {SERVING: {}, PREFILL: {}}
    for key, values in options.items():
        block, _, count = key.rpartition(".")
        least = 0 if key == f"{PREFILL}.workers" else 1
        by_block[block][count] = sorted({read_whole(value, key, least, MOST_RANKS) for value in values})
    return by_block[SERVING], by_block[PREFILL]


def _with_rate_for_a_user(rows: pd.DataFrame) -> pd.DataFrame:
    counts = {
        key: rows[key].clip(upper=2.0**62).astype(np.int64) for key in rows if key.endswith("concurrency")
    }
    return rows.assign(**{PER_USER: 1 / rows.tpot_s}, **counts).reset_index(drop=True)


def _front(tried: pd.DataFrame, targets: Targets) -> pd.DataFrame:
    """One for joint workers and one for separate ones. If no load meets the target, those of all loads."""
    is_quick = tried.ttft_s <= targets.ttft
    tried = _with_rate_for_a_user(tried[is_quick] if is_quick.any() else tried)[_FRONT]
    kinds = [rows for _, rows in tried.groupby("is_separate")]
    fronts = [rows.iloc[pareto_front(-rows[[PER_GPU, PER_USER]].to_numpy())] for rows in kinds]
    front = pd.concat(fronts or [tried]).drop_duplicates()
    return front.sort_values(["is_separate", PER_USER], ignore_index=True)


def _study_of(document: Mapping[str, Any], row: pd.DataFrame) -> dict[str, Any]:
    (keys,) = row[[*LAYOUT, "concurrency"]].to_dict("records")
    kept = [key for key in keys if keys["prefill.workers"] or not str(key).startswith("prefill.")]
    return {**document, **{f"{SERVING}.{key}": keys[key] for key in kept}}
