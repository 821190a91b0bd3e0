"""`explain`: putting the parts of an explanation together."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from costmodel.explanation.card import as_card
from costmodel.explanation.formula import TimeFormula
from costmodel.explanation.gains import gain_table
from costmodel.explanation.links import level_table, link_table
from costmodel.explanation.path import CriticalPath, find_critical_path, time_table
from costmodel.explanation.point import Point, default_row, set_options
from costmodel.explanation.record import Explanation
from costmodel.explanation.sums import Sums
from costmodel.explanation.text import as_text
from costmodel.explanation.values import PointValues
from costmodel.inputs.expressions import Labels, name
from costmodel.inputs.fields import read_whole
from costmodel.inputs.units import BANDWIDTH, format_size, format_time
from costmodel.layouts.space import described
from costmodel.outputs.wording import counted, shortened
from costmodel.programs.caveats import SKIPPED, size_caveats
from costmodel.programs.job import Engine
from costmodel.studies import Study, StudySource, load_study
from costmodel.studies.results import (
    CACHED_REQUESTS,
    HELD_BYTES,
    HELD_PARTS,
    PARALLELISMS,
    SERVED,
    STEP_BYTES,
)
from costmodel.studies.serving import SERVING
from costmodel.studies.training import LAYOUT, TRAINING
from costmodel.studies.written_units import axis_values, link_units, setting_units, units_with_links
from costmodel.sweeps.sweeper import with_best_layouts
from costmodel.timing.bounds import Bound, BoundFormula
from costmodel.timing.engine import CompiledEngine
from costmodel.timing.extras import served
from costmodel.timing.job_model import JobModel
from costmodel.timing.terms import memory_needed
from costmodel.workloads.transformer.accuracy import against_real_runs
from costmodel.workloads.transformer.layout import JobLayout
from schedules.synthesis import SYNTHESIZED


def explain(
    study: StudySource, overrides: Mapping[str, Any] | None = None, *, row: int | None = None
) -> Explanation:
    """Explain one point of a study: a path, a shipped study's name or a dict.

    `overrides` fixes settings, as in `sweep`, and `row` counts from 0 in the table that then remains.
    Without `row`, the best feasible row is explained (by the study's objectives, or else the time), or the
    first row of a very large grid. The explanation's notes say which.
    """
    study, engine = with_best_layouts(load_study(study, overrides)), CompiledEngine("auto")
    if row is not None:
        return explain_row(study, read_whole(row, "row", 0, study.n_points - 1), engine)
    row, why = default_row(study, engine)
    explanation = explain_row(study, row, engine)
    if not why:
        return explanation
    settings = set_options(study, study.n_points - 1 if row == 0 else 0)
    note = (
        f"Of the study's {study.n_points:,} points this is row {row}, {why}. "
        f"Pick another with --row, or with settings such as {settings}"
    )
    return replace(explanation, notes=(note, *explanation.notes))


def explain_row(study: Study, row: int, engine: Engine) -> Explanation:
    """`engine` is a `CompiledEngine`, which may already hold the row's structure."""
    point = Point(study, row, engine)
    notes = [SKIPPED.format(", ".join(point.choice.skipped))] if point.choice.skipped else []
    explanation = Explanation(
        study=study.name,
        row=row,
        n_points=study.n_points,
        point=axis_values(point.study),
        what=_what(point),
        algorithm=point.model.job.label if point.model else point.design.labels.get("algorithm", ""),
        time_s=point.time,
        reason=point.text("reason"),
        notes=tuple(notes),
        _as_text=as_text,
        _as_card=as_card,
    )
    if math.isinf(point.time):
        return _infeasible(explanation, point)

    assert point.model is not None
    model, values = point.model, PointValues(point.model.job)
    features = model.whole.features
    critical = find_critical_path(model)
    links = link_table(model, point.time)
    launch = values.launch if point.design.collective is not None else 0
    busy, why = (links.busy_s[0], f"the bytes on {links.link[0]}") if len(links) else (0, "no link is used")
    return replace(
        explanation,
        notes=(*_step_summary(point), *_serving_summary(point), *_cautions(point, model, critical), *notes),
        contended=model.contended,
        bottleneck=point.text("bottleneck"),
        breakdown=time_table(critical, features, values.features(features)),
        links=links,
        _link_units={
            level.name: units_with_links(study, name(f"{level.name}.bandwidth"), BANDWIDTH)
            for level in model.job.machine.levels
        },
        levels=level_table(links, model.job.machine),
        memories=_memory_table(model),
        schedule_bound=Bound(float(busy) + launch, why),
        collective_bound=BoundFormula(point.design).at_defaults(partial(units_with_links, study)),
        gains=gain_table(point),
        algorithms=_algorithm_table(point),
        formula=TimeFormula(Sums(values, features, study.places, link_units(study)), model.whole, critical),
    )


def _what(point: Point) -> str:
    design = point.design
    work = design.collective or design.settings.get("collective") or "a program"
    if "training.model" in design.settings:
        work = f"a training step of {design.settings['training.model']}"
    if "serving.model" in design.settings:
        work = f"a request to {design.settings['serving.model']}"
    if design.collective not in (None, "barrier"):
        work += f" of {setting_units(point.study, 'size').text(float(point.results['size']))}"
    groups = f"{len(design.groups):,} groups of " if len(design.groups) > 1 else ""
    return f"{work} on {groups}{counted(design.n_ranks, 'rank')} of {design.machine.name}"


def _step_summary(point: Point) -> Iterator[str]:
    """A summary of a training step. It reads the step directly, as a study may redefine a result's name."""
    split = point.results.step(with_kinds=True)
    if not split.is_step:
        return
    layout, memory = point.design.settings[TRAINING], float(point.results[STEP_BYTES])
    if LAYOUT in point.study.fixed:
        yield f"Its best layout is {described(layout.keys)}."
    kinds = {kind: time for kind in PARALLELISMS if (time := float(split.exposed(kind))) > 0}
    each = ", ".join(f"{kind} {format_time(time)}" for kind, time in kinds.items())
    exposed = f"{format_time(sum(kinds.values()))} ({each})" if kinds else format_time(0)
    yield (
        f"Computing takes {format_time(float(split.compute))}, the pipeline's bubble "
        f"{format_time(float(split.bubble))}, and exposed communication {exposed}. That is "
        f"{layout.seq * layout.global_batch / point.time:,.0f} tokens a second. "
        f"The fullest rank holds {format_size(memory)}."
    )


def _serving_summary(point: Point) -> Iterator[str]:
    if SERVING not in point.design.settings:
        return
    results = {key: float(served(point.results.outcome.priced, key)) for key in SERVED}
    time = {key: format_time(seconds) for key, seconds in results.items()}
    transfer = f", {time['ttft_s.transfer']} to send its cache" if results["ttft_s.transfer"] else ""
    stalls = f", of which {time['tpot_s.prefill']} goes to other requests' prompts"
    yield (
        f"The first token takes {time['ttft_s']} ({time['ttft_s.prefill']} of prefill{transfer} and "
        f"{time['ttft_s.queue']} of waiting), and each later one {time['tpot_s']}"
        f"{stalls if results['tpot_s.prefill'] else ''}. The deployment gives "
        f"{results['tokens_per_s']:,.0f} tokens a second, "
        f"or {results['tokens_per_s_per_gpu']:,.1f} for each GPU."
    )
    held = (f"{format_size(float(point.results[f'{HELD_BYTES}.{part}']))} of {part}" for part in HELD_PARTS)
    requests = counted(int(min(point.results[CACHED_REQUESTS], sys.maxsize)), "request")
    yield f"The fullest rank holds {', '.join(held)}. The caches have room for {requests}."


def _cautions(point: Point, model: JobModel, critical: CriticalPath) -> Iterator[str]:
    error = float(point.results.outcome.priced.error_estimate)
    if isinstance(layout := point.design.settings.get(TRAINING), JobLayout):
        agreement = f"to about {error:.1%}" if error >= 0.0005 else "to within 0.1%"
        yield f"Against the event engine: the two engines should agree on this time {agreement}."
        yield against_real_runs(point.design.machine, layout)
    elif SERVING in point.design.settings:
        yield (
            f"Against the simulator of requests: the two should agree to about {error:.1%}, which costmodel "
            "validate checks. Against real runs, expect 15% for each later token and 25% for the first."
        )
    elif error:
        why = _why_estimated(model)
        yield f"{why}, so the time is an estimate, good to about {error:.1%}. costmodel validate checks it."
    elif model.contended:
        yield "A link or memory is shared, but this time is exact and no estimate."
    choice = point.choice
    priced = {choice.jobs[index].without_depth for index in choice.prepared}
    unneeded = {job.without_depth: None for job in choice.jobs if job.without_depth not in priced}
    if unneeded and not choice.skipped and not any(job.estimate for job in choice.jobs):
        yield f"Bounds and trends rule these out, so they were not priced: {shortened(unneeded)}."
    if model.is_uncorrected:
        yield "The schedule is too large for the correction for shared links, so the estimate is rougher."
    if critical.sharing:
        yield "The part called sharing corrects the longest path for transfers that meet out of step."
    if critical.floor:
        yield f"The estimate fell below a floor, so that floor decides and has no phases: {critical.floor}."
    if point.results["extrapolated"]:
        yield "The point lies outside the measurements that the machine was fitted to."
    if SYNTHESIZED.name in model.job.algorithm:
        yield f"The schedule was made for {point.speeds_text()}."
    for sentence, algorithm in size_caveats(point.design, point.results):
        yield sentence.format(algorithm)
    yield from point.design.notes


def _infeasible(explanation: Explanation, point: Point) -> Explanation:
    for constraint in point.study.constraints:
        if explanation.reason == f"the constraint {constraint.title} fails":
            # Show the constraint's inputs, except those that use the time, which is now infinite.
            names = [
                key for key in constraint.expr.names if "time_s" not in point.study.results_in(name(key))
            ]
            values = shortened(f"{key} is {_shown(point.results[key])}" for key in names)
            if values:
                return replace(explanation, reason=f"{explanation.reason}: {values}")
            return replace(explanation, algorithms=_algorithm_table(point))
    is_unbuildable = any(explanation.reason == limit.reason for limit in point.design.machine.port_limits)
    if is_unbuildable or not point.models or SERVING in point.design.settings:
        return explanation
    # With several algorithms, the one that comes nearest to fitting says how much capacity would be enough.
    model = min(point.models, key=lambda model: _shortfall(_memory_table(model)))
    reason = _reason(model)
    if len(point.models) > 1:
        reason += f" (for {model.job.label}, which needs least)"
    return replace(
        explanation, reason=reason, memories=_memory_table(model), algorithms=_algorithm_table(point)
    )


def _shown(value: Any) -> str:
    return value.item() if isinstance(value, Labels) else f"{float(value):,.6g}"


def _shortfall(memories: pd.DataFrame) -> float:
    return float((memories.needed_bytes - memories.free_bytes).clip(lower=0).sum())


def _memory_table(model: JobModel) -> pd.DataFrame:
    """For each memory that holds slots or tensors: the bytes needed in its fullest instance, and free."""
    values = PointValues(model.job)
    rows = []
    for memory, (needed, _) in memory_needed(model.job, model.whole.slots).items():
        free = name(f"{memory}.capacity") - name(f"{memory}.reserved")
        rows.append((memory, values.value(needed), values.value(free)))
    return pd.DataFrame(rows, columns=["memory", "needed_bytes", "free_bytes"])


def _reason(model: JobModel) -> str:
    """Why a job does not fit, or empty text."""
    needs = memory_needed(model.job, model.whole.slots)
    for memory, needed, free in _memory_table(model).itertuples(index=False):
        if needed > free:
            sizes = format_size(needed), format_size(free)
            if sizes[0] == sizes[1]:
                sizes = f"{needed:,.0f} B", f"{free:,.0f} B"
            return "{}: they need {}, and {} is free".format(needs[memory][1], *sizes)
    return ""


def _algorithm_table(point: Point) -> pd.DataFrame:
    rows = [(model.job.label, time, model.contended, _reason(model)) for model, time in point.times.items()]
    table = pd.DataFrame(rows, columns=["algorithm", "time_s", "contended", "reason"])
    table = table.sort_values("time_s", kind="stable")
    without_depth = pd.Series([model.job.without_depth for model in point.times], dtype=str)[table.index]
    return table.assign(best_depth=~without_depth.duplicated()).reset_index(drop=True)


def _why_estimated(model: JobModel) -> str:
    if model.whole.errors and model.whole.parts[0].excerpt:
        return "Only an excerpt of this large schedule is timed, and only its links are listed"
    if model.whole.errors:
        return "Its operations are timed one by one"
    if any(part.compiled.hash_errors is not None for part in model.whole.parts):
        return "Flows are hashed onto uplinks, and this is the mean over hashes"
    return "A link or memory is shared"
