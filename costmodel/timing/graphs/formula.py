"""The critical path of a pipeline or a task graph as a formula, for `explain`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from costmodel.inputs.expressions import Scope
from costmodel.programs.counts import counts_in_block, total_counts
from costmodel.programs.job import Job
from costmodel.programs.operations import CollectiveOperation, Delay, Send, Transport
from costmodel.programs.pipeline import Pipeline
from costmodel.programs.program_jobs import as_in
from costmodel.timing.compiler.compiled import Compiled
from costmodel.timing.compiler.paths import Paths
from costmodel.timing.composing.composition import Component, Composition, most_slots
from costmodel.timing.graphs.measures import LATE, TIME, Measure, vectors_of
from costmodel.timing.job_model import JobModel


def formula_of_path(
    job: Job, models: Mapping[int, JobModel], weights: Mapping[Measure, float], error: float
) -> JobModel:
    """The sum of measures times their `weights`. `models` has each collective and send that runs.

    `error` is the share of that by which the timer may be off.
    """
    program = job.program
    assert program is not None
    counts, transports = total_counts(program, Scope(job.definitions)), list[Transport | None]()
    alone: dict[int, Component] = {}
    for index, model in models.items():
        whole, sample = program.operations[index], model.job.operation
        assert isinstance(whole, CollectiveOperation | Send) and isinstance(
            sample, CollectiveOperation | Send
        )
        size = job.quantities[whole.quantity].value
        sample = replace(sample, title=whole.title, quantity=whole.quantity)
        of_sample, of_whole = (program.of_one(as_in(model.job, each, size)) for each in (sample, whole))
        compiled = model.whole.parts[0].compiled
        alone[index] = Component(
            whole.title, compiled, of_sample, (len(transports),), whole.quantity, of_whole
        )
        transports += of_whole.transports

    parts, multiples, runs = list[Component](), list[float](), list[float]()
    for (index, what), weight in weights.items():
        if what == LATE:
            amount = program.late[index]
            parts.append(Component.of_delay("late start", "late", amount.quantity))
            weight *= amount.count
        elif isinstance(operation := program.operations[index], Delay):
            parts.append(Component.of_delay(operation.title, "compute", operation.amount.quantity))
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
        runs.append(counts[index] / _n_sets(job, index) if what == TIME and index in models else 0)
    if not parts:
        parts, multiples, runs = [Component("", Compiled([], Paths.of(np.zeros((1, 0)))))], [0], [0]

    errors = [[(k, error * multiple)] for k, multiple in enumerate(multiples) if error and multiple]
    whole_job = Composition(parts, runs, most_slots(parts), Paths.of(np.array([multiples], float)), errors)
    return JobModel(replace(job, transports=tuple(transports) or (None,)), whole_job)


def _n_sets(job: Job, index: int) -> int:
    """How many sets of ranks share the runs of an operation between them."""
    assert job.program is not None
    program, pipeline = job.program, job.program.graph
    if not isinstance(pipeline, Pipeline):
        return 1
    blocks = {
        block
        for stage in pipeline.stages
        for block in stage.blocks
        if index in counts_in_block(program, block)
    }
    return sum(index in stage.sends or not blocks.isdisjoint(stage.blocks) for stage in set(pipeline.stages))
