"""The critical path of a pipeline or a task graph as a formula, for `explain`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Scope
from costmodel.programs.counts import counts_by_stage, counts_in_block, sends_of_stage, total_counts, value_of
from costmodel.programs.job import Job
from costmodel.programs.operations import CollectiveOperation, Delay, Send, Transport
from costmodel.programs.pipeline import Pipeline
from costmodel.programs.program import Program
from costmodel.programs.program_jobs import as_in
from costmodel.programs.unrolling import on_set
from costmodel.timing.compiler.compiled import Compiled
from costmodel.timing.compiler.paths import Paths
from costmodel.timing.composing.composition import Component, Composition, most_slots
from costmodel.timing.graphs.measures import LATE, TIME, Measure, vectors_of
from costmodel.timing.job_model import JobModel


def formula_of_path(
    job: Job,
    models: Mapping[int, JobModel],
    weights: Mapping[Measure, float],
    error: float,
    counts: Mapping[int, float] | None = None,
    owners: Mapping[int, str] = {},
) -> JobModel:
    """The sum of measures times their `weights`. `models` has each collective and send that runs.

    `error` is the share of that by which the timer may be off. A program with no graph needs the `counts`
    of its collectives and sends. A delay counts as computing, unless it has another of `owners`.
    """
    program = job.program
    assert program is not None
    placed, transports = _placed(program, Scope(job.definitions), counts), list[Transport | None]()
    alone: dict[int, Component] = {}
    for index, model in models.items():
        whole, sample = program.operations[index], model.job.operation
        assert isinstance(whole, CollectiveOperation | Send) and isinstance(
            sample, CollectiveOperation | Send
        )
        size = job.quantities[whole.quantity].value
        sample = replace(sample, title=whole.title, quantity=whole.quantity)
        of_sample = program.of_one(as_in(model.job, sample, size))
        everywhere = [(program.of_one(as_in(model.job, each, size)), n) for each, n in placed[index]]
        compiled = model.whole.parts[0].compiled
        alone[index] = Component(
            whole.title, compiled, of_sample, (len(transports),), whole.quantity, everywhere
        )
        transports += of_sample.transports

    parts, multiples, runs = list[Component](), list[float](), list[float]()
    for (index, what), weight in weights.items():
        if what == LATE:
            amount = program.late[index]
            parts.append(Component.of_delay("late start", "late", amount.quantity))
            weight *= amount.count
        elif isinstance(operation := program.operations[index], Delay):
            owner, quantity = owners.get(index, "compute"), operation.amount.quantity
            parts.append(Component.of_delay(operation.title, owner, quantity, owner in job.machine.memories))
        elif index not in models:
            continue
        elif what == TIME:
            parts.append(alone[index])
        elif weight:
            compiled = Compiled(alone[index].compiled.features, Paths.of(vectors_of(models[index], what)))
            parts.append(replace(alone[index], compiled=compiled, source=None))
        else:
            continue
        multiples.append(weight)
        runs.append(sum(n for _, n in placed[index]) if what == TIME and index in models else 0)
    if not parts:
        parts, multiples, runs = [Component("", Compiled([], Paths.of(np.zeros((1, 0)))))], [0], [0]

    errors = [[(k, error * multiple)] for k, multiple in enumerate(multiples) if error and multiple]
    whole_job = Composition(parts, runs, most_slots(parts), Paths.of(np.array([multiples], float)), errors)
    return JobModel(replace(job, transports=tuple(transports) or (None,)), whole_job)


def _placed(
    program: Program, scope: Scope, totals: Mapping[int, float] | None
) -> dict[int, list[tuple[Any, float]]]:
    """Each operation on every set of ranks that runs it, with how often it runs there."""
    pipeline, placed = program.graph, defaultdict[int, list[tuple[Any, float]]](list)
    if not isinstance(pipeline, Pipeline):
        for index, count in (total_counts(program, scope) if totals is None else totals).items():
            placed[index].append((program.operations[index], count))
        return placed
    stages = pipeline.stages
    for s, (stage, blocks) in enumerate(zip(stages, counts_by_stage(program, pipeline, scope), strict=True)):
        counts = Counter[int]()
        for block in blocks.keys() - set(stage.sends):
            for index, count in counts_in_block(program, block).items():
                counts[index] += blocks[block] * value_of(count, scope)
        for index, count in (+counts).items():
            placed[index].append((on_set(program, program.operations[index], stage.on), count))
        sends = zip(stage.sends, sends_of_stage(pipeline, s, scope), pipeline.receivers(s), strict=True)
        for send, count, receiver in sends:
            if send >= 0 and count:
                receivers = stages[receiver].on
                placed[send].append((on_set(program, program.operations[send], stage.on, receivers), count))
    return placed
