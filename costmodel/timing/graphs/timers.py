"""Which timer a job takes, and whether it is small enough to be solved exactly where that timer is rough."""

from __future__ import annotations

import math
from functools import partial
from typing import Protocol

from costmodel.inputs.expressions import Expr, Scope
from costmodel.programs.counts import total_counts
from costmodel.programs.job import Job
from costmodel.programs.operations import CollectiveOperation, Send
from costmodel.programs.pipeline import Pipeline
from costmodel.programs.program_jobs import on_other_groups
from costmodel.programs.task_graph import TaskGraph
from costmodel.programs.unrolling import count_tasks
from costmodel.timing.graphs.footprint import Footprint
from costmodel.timing.graphs.model import GraphModel
from costmodel.timing.graphs.pipelines import PipelineTimer
from costmodel.timing.graphs.tasks import TaskTimer
from costmodel.timing.job_model import JobModel
from schedules.errors import NotApplicable, TooLarge

# Up to so many steps on all its ranks, a job compiles whole in a second or two, and a point takes
# milliseconds.
SMALL_STEPS = 400_000
_STEPS_A_TASK = 3  # At least, on each of its ranks.


class Compiler(Protocol):
    """What these need of the engine."""

    def alone(self, job: Job) -> JobModel: ...

    def solved(self, job: Job) -> JobModel: ...

    def footprint(self, job: Job) -> Footprint | None: ...


def graph_model(job: Job, engine: Compiler, whole_steps: float, may_solve: bool) -> GraphModel:
    """A job of up to `whole_steps` is solved wherever it has any error."""
    assert job.program is not None
    graph = job.program.graph
    if isinstance(graph, Pipeline):
        timer: PipelineTimer | TaskTimer = _pipeline_timer(job)
    else:
        assert graph is not None
        timer = _task_timer(job, graph, engine)

    # A plan's one program stands for many counts of passes, and so has no one set of steps.
    if not may_solve or (isinstance(graph, Pipeline) and isinstance(graph.interleave, Expr)):
        return GraphModel(job, timer, engine.alone)
    least_steps = _least_steps(job)
    if least_steps <= whole_steps and _n_steps(job) <= whole_steps:
        return GraphModel(
            job, timer, engine.alone, partial(_solved, job, engine, whole_steps), solved_above=0
        )
    solve = partial(_solved, job, engine, SMALL_STEPS) if least_steps <= SMALL_STEPS else None
    return GraphModel(job, timer, engine.alone, solve)


def without_network(job: Job) -> GraphModel:
    """Of a pipeline, only for its `seconds_without_network`, which need nothing compiled."""

    def refuse(_: Job) -> JobModel:
        raise AssertionError("This model prices no communication.")

    return GraphModel(job, _pipeline_timer(job), refuse)


def _pipeline_timer(job: Job) -> PipelineTimer:
    program = job.program
    assert program is not None and isinstance(program.graph, Pipeline)
    return PipelineTimer(program, program.graph, {index: alone.levels for index, alone in job.parts.items()})


def _task_timer(job: Job, tasks: TaskGraph, engine: Compiler) -> TaskTimer:
    assert job.program is not None
    compiled, footprints = {}, []
    for index, alone in job.parts.items():
        operation = job.program.operations[index]
        assert isinstance(operation, CollectiveOperation | Send)
        compiled[index] = engine.alone(alone).whole.parts[0].compiled
        footprints.append(engine.footprint(on_other_groups(alone, operation)))
    return TaskTimer(job.program, tasks, compiled, footprints)


def _least_steps(job: Job) -> float:
    """Of the whole job as one schedule. Counting them exactly takes seconds for a long trace."""
    assert job.program is not None
    scope = Scope(job.definitions)
    least = _STEPS_A_TASK * count_tasks(job.program, scope)
    if not isinstance(job.program.graph, TaskGraph):
        return least
    counts = total_counts(job.program, scope)
    return max(least, sum(counts.get(index, 0) * _n_steps(alone) for index, alone in job.parts.items()))


def _n_steps(job: Job) -> float:
    try:
        return job.compact_schedule().count()
    except (NotApplicable, TooLarge):
        return math.inf


def _solved(job: Job, engine: Compiler, most_steps: float) -> JobModel | None:
    try:
        model = engine.solved(job.flat) if _n_steps(job) <= most_steps else None
    except TooLarge:
        return None
    return None if model is None or model.is_uncorrected else model
