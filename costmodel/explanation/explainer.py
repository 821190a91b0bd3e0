"""`explain`: putting the parts of an explanation together."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from costmodel.explanation.figures import PointValues
from costmodel.explanation.formula import TimeFormula
from costmodel.explanation.gains import gain_table
from costmodel.explanation.links import level_table, link_table
from costmodel.explanation.path import Decider, find_decider, time_table
from costmodel.explanation.point import Point, default_row
from costmodel.explanation.record import Explanation
from costmodel.explanation.sums import Sums
from costmodel.explanation.text import as_text
from costmodel.inputs.expressions import Labels, name
from costmodel.inputs.fields import read_whole
from costmodel.inputs.units import format_size, format_time
from costmodel.outputs.wording import counted, shortened
from costmodel.programs.caveats import SKIPPED, UNSHARED, size_caveats, unshared_memories
from costmodel.programs.job import Engine
from costmodel.programs.sites import speeds_of
from costmodel.studies import Study, StudySource, load_study
from costmodel.studies.results import PARALLELISMS, STEP_BYTES
from costmodel.studies.study import axis_values
from costmodel.studies.training import TRAINING
from costmodel.timing.bounds import Bound, BoundFormula
from costmodel.timing.engine import CompiledEngine
from costmodel.timing.job_model import JobModel
from costmodel.timing.terms import memory_needed
from schedules.synthesis import SYNTHESIZED


def explain(
    study: StudySource, overrides: Mapping[str, Any] | None = None, *, row: int | None = None
) -> Explanation:
    """Explain one point of a study: a path, a shipped study's name or a dict.

    `overrides` fixes settings, as in `sweep`, and `row` counts from 0 in the table that then remains. Without
    it, the best feasible row is taken (by the study's objectives, or else the time), or
    the first of a very large grid; the explanation's notes say which.
    """
    study, engine = load_study(study, overrides), CompiledEngine()
    if row is not None:
        return explain_row(study, read_whole(row, "row", 0, study.n_points - 1), engine)
    row, why = default_row(study, engine)
    found = explain_row(study, row, engine)
    if not why:
        return found
    last = axis_values(study.point(study.n_points - 1 if row == 0 else 0))
    titles = [axis.columns[0].title for axis in study.axes if len(axis) > 1]
    settings = " ".join(f"--set {shlex.quote(f'{title}={last[title]}')}" for title in titles)
    note = (
        f"Of the study's {study.n_points:,} points this is row {row}, {why}. "
        f"Pick another with --row, or with settings such as {settings}"
    )
    return replace(found, notes=(note, *found.notes))


def explain_row(study: Study, row: int, engine: Engine) -> Explanation:
    """`engine` is a `CompiledEngine`, which may already hold the row's structure."""
    point = Point(study, row, engine)
    notes = [SKIPPED.format(", ".join(point.choice.skipped))] * bool(point.choice.skipped)
    algorithm = point.model.job.label if point.model else point.design.labels.get("algorithm", "")
    found = Explanation(
        study.name, row, study.n_points, axis_values(point.study), _what(point), algorithm, point.time,
        point.text("reason"), tuple(notes), _words=as_text,
    )  # fmt: skip
    if math.isinf(point.time):
        return _infeasible(found, point)

    assert point.model is not None
    model, job, figures = point.model, point.model.job, PointValues(point.model.job)
    columns, decider, links = model.whole.features, find_decider(model), link_table(model, point.time)
    is_collective = point.design.collective is not None
    busy, why = (links.busy_s[0], f"the bytes on {links.link[0]}") if len(links) else (0, "no link is used")
    return replace(
        found,
        notes=(*_of_a_step(point), *_cautions(point, model, decider), *notes),
        contended=model.contended,
        bottleneck=point.text("bottleneck"),
        breakdown=time_table(decider, columns, figures.features(columns)),
        links=links,
        levels=level_table(links, job.machine),
        memories=_memory_table(model),
        schedule_bound=Bound(float(busy) + (figures.launch if is_collective else 0), why),
        collective_bound=BoundFormula(point.design).at_defaults(),
        gains=gain_table(point),
        algorithms=_algorithm_table(point),
        formula=TimeFormula(Sums(figures, columns, study.places), model.whole, decider),
    )


def _what(point: Point) -> str:
    design = point.design
    work = design.collective or design.settings.get("collective") or "a program"
    if "training.model" in design.settings:
        work = f"a training step of {design.settings['training.model']}"
    if design.collective not in (None, "barrier"):
        work += f" of {format_size(float(point.results['size']))}"
    groups = f"{len(design.groups):,} groups of " * (len(design.groups) > 1)
    return f"{work} on {groups}{counted(design.n_ranks, 'rank')} of {design.machine.name}"


def _of_a_step(point: Point) -> Iterator[str]:
    """The results of a training step, whatever names the study has taken for itself."""
    split = point.results.step(with_kinds=True)
    if not split.is_step:
        return
    layout, memory = point.design.settings[TRAINING], float(point.results[STEP_BYTES])
    kinds = {kind: time for kind in PARALLELISMS if (time := float(split.exposed(kind))) > 0}
    each = ", ".join(f"{kind} {format_time(time)}" for kind, time in kinds.items())
    exposed = f"{format_time(sum(kinds.values()))} ({each})" if kinds else format_time(0)
    yield (
        f"Computing takes {format_time(float(split.compute))}, the pipeline's bubble "
        f"{format_time(float(split.bubble))}, and exposed communication {exposed}. That is "
        f"{layout.seq * layout.global_batch / point.time:,.0f} tokens a second. "
        f"The fullest rank holds {format_size(memory)}."
    )


def _cautions(point: Point, model: JobModel, decider: Decider) -> Iterator[str]:
    if error := float(point.results.outcome.priced.error_estimate):
        why = "Its operations are timed one by one" if model.whole.errors else "A link or memory is shared"
        yield f"{why}, so the time is an estimate, good to about {error:.1%}. costmodel validate checks it."
    elif model.contended:
        yield "A link or memory is shared, but this time is exact and no estimate."
    choice = point.choice
    unneeded = {job.label: None for k, job in enumerate(choice.jobs) if k not in choice.prepared}
    if unneeded and not choice.skipped and not any(job.estimate for job in choice.jobs):
        yield f"A bound shows that these are slower, so they were not priced: {shortened(unneeded)}."
    if model.is_uncorrected:
        yield "The schedule is too large for the correction for shared links, so the estimate is rougher."
    if decider.sharing:
        yield "The part called sharing corrects the longest path for transfers that meet out of step."
    if decider.floor:
        yield f"The estimate fell below a floor, so that floor decides and has no phases: {decider.floor}."
    if point.results["extrapolated"]:
        yield "The point lies outside the measurements that the machine was fitted to."
    if SYNTHESIZED.name in model.job.algorithm:
        design = point.design
        yield f"The schedule was made for {speeds_of(design.machine, design.settings, design.definitions)}."
    for sentence, algorithm in size_caveats(point.design, point.results):
        yield sentence.format(algorithm)
    yield from point.design.notes
    if memories := ", ".join(unshared_memories(point.design, [model.job])):
        yield UNSHARED.format(memories)


def _infeasible(found: Explanation, point: Point) -> Explanation:
    for constraint in point.study.constraints:
        if found.reason == f"the constraint {constraint.title} fails":
            # The time of a point that is ruled out is infinite, which says nothing of why.
            names = [
                key for key in constraint.expr.names if "time_s" not in point.study.results_in(name(key))
            ]
            values = shortened(f"{key} is {_shown(point.results[key])}" for key in names)
            reason = f"{found.reason}: {values}" if values else found.reason
            return replace(
                found, reason=reason, algorithms=found.algorithms if values else _algorithm_table(point)
            )
    if not point.models:
        return found
    # With several algorithms, the one that comes nearest to fitting says how much room would be enough.
    model = min(point.models, key=lambda model: _shortfall(_memory_table(model)))
    reason = _reason(model) + (
        f" (for {model.job.label}, which needs least)" if len(point.models) > 1 else ""
    )
    return replace(found, reason=reason, memories=_memory_table(model), algorithms=_algorithm_table(point))


def _shown(value: Any) -> str:
    return value.item() if isinstance(value, Labels) else f"{float(value):,.6g}"


def _shortfall(memories: pd.DataFrame) -> float:
    return float((memories.needed_bytes - memories.free_bytes).clip(lower=0).sum())


def _memory_table(model: JobModel) -> pd.DataFrame:
    """For each memory that holds slots or tensors: the bytes in its fullest copy, and those that it has."""
    figures = PointValues(model.job)
    rows = [
        (
            memory,
            figures.value(needed),
            figures.value(name(f"{memory}.capacity") - name(f"{memory}.reserved")),
        )
        for memory, (needed, _) in memory_needed(model.job, model.whole.slots).items()
    ]
    return pd.DataFrame(rows, columns=["memory", "needed_bytes", "free_bytes"])


def _reason(model: JobModel) -> str:
    """Why a job does not fit, or empty text."""
    needs = memory_needed(model.job, model.whole.slots)
    for memory, needed, free in _memory_table(model).itertuples(index=False):
        if needed > free:
            sizes = format_size(needed), format_size(free)
            sizes = sizes if sizes[0] != sizes[1] else (f"{needed:,.0f} B", f"{free:,.0f} B")
            return "{}: they need {}, and {} is free".format(needs[memory][1], *sizes)
    return ""


def _algorithm_table(point: Point) -> pd.DataFrame:
    rows = [(model.job.label, time, model.contended, _reason(model)) for model, time in point.times.items()]
    table = pd.DataFrame(rows, columns=["algorithm", "time_s", "contended", "reason"])
    return table.sort_values("time_s", kind="stable", ignore_index=True)
