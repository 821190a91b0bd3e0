"""When each stage runs each pass, from the times of a step's tasks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from costmodel.programs.design import Design
from costmodel.studies import Study
from costmodel.studies.training import TRAINING
from costmodel.sweeps.pricing import Results
from costmodel.sweeps.sweeper import Sweeper
from costmodel.workloads.transformer.exchanges import SEND
from costmodel.workloads.transformer.flat import Pass, awaited, every_pass, of_chunk
from costmodel.workloads.transformer.passes import Passes, Pieces
from costmodel.workloads.transformer.step import TrainingStep
from costmodel.workloads.transformer.tasks import seconds
from schedules.errors import InputError


class Busy(NamedTuple):
    kind: str  # forward, backward, gradients or update.
    stage: int
    start: float
    end: float
    about: dict[str, int]  # A pass's chunk and micro-batch.


def priced_step(study: Study) -> tuple[Results, Design, TrainingStep]:
    """Of a study's first point. Raises `InputError` if it has no step, or one that does not divide."""
    if TRAINING not in (point := study.point(0)).fields:
        raise InputError(f"{point.name} has no training block.")
    sweeper = Sweeper(point)
    ((key, design),) = sweeper.structures.designs.items()
    results = sweeper.price(key, {})
    if results.step.step is None:
        raise InputError(f"{design.reason}.")
    return results, design, results.step.step


def timeline(step: TrainingStep, exchanges: Mapping[str, Any]) -> list[Busy]:
    """`exchanges` has the seconds of each collective, by title."""
    layout, times, found = step.layout, {**step.kernels, **exchanges}, list[Busy]()
    took = Passes(*(Pieces(*(float(seconds(task, times)) for task in pieces)) for pieces in step.passes))
    now, queue = [float(times["step overhead"])] * layout.pp, [0.0] * layout.pp
    arrival = dict[Pass | None, float]({None: 0.0})
    for own in every_pass(layout):
        is_backward, chunk, batch = own
        stage = chunk % layout.pp
        start = now[stage] = max(now[stage], arrival[awaited(layout, own)])
        pieces = of_chunk(layout, took.backward if is_backward else took.forward, chunk)
        for piece, bucket in zip(pieces[::-1], of_chunk(layout, took.buckets, chunk)[::-1], strict=True):
            now[stage] += piece
            if bucket and is_backward and batch == layout.micro_batches - 1:
                sent = max(now[stage], queue[stage])
                queue[stage] = sent + bucket
                found.append(Busy("gradients", stage, sent, queue[stage], {"chunk": chunk}))
        arrival[own] = now[stage] + float(times.get(SEND, 0))
        about = {"chunk": chunk, "micro_batch": batch}
        found.append(Busy("backward" if is_backward else "forward", stage, start, now[stage], about))
    for stage in range(layout.pp):
        start, chunks = max(now[stage], queue[stage]), range(stage, layout.chunks, layout.pp)
        closing = sum(
            sum(of_chunk(layout, own, chunk)) for own in (took.update, took.gather) for chunk in chunks
        )
        found.append(Busy("update", stage, start, start + closing, {}))
    return found
