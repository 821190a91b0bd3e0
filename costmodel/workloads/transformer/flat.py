"""Writing every pass of every stage, for the event engine and for traces."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from costmodel.programs.collective import read_call
from costmodel.programs.operations import CollectiveOperation, Handover, Operation, Repeat, Run
from costmodel.programs.program import Program
from costmodel.workloads.transformer.exchanges import SEND, Exchange
from costmodel.workloads.transformer.layout import JobLayout
from costmodel.workloads.transformer.passes import Passes, Pieces
from costmodel.workloads.transformer.tasks import Beside, Repeated, Task, Waiting
from schedules.errors import TooLarge

MAX_PASSES = 200_000
Pass = tuple[bool, int, int]  # Whether it is backward, its chunk and its micro-batch.
_After = tuple[int, ...]


def stage_order(layout: JobLayout, stage: int) -> list[Pass]:
    """Some forward passes, then one forward and one backward in turn, then the rest backward."""
    p, v, total = layout.pp, layout.interleave, layout.micro_batches * layout.interleave

    def nth(k: int, is_backward: bool) -> Pass:
        turn = k // p % v
        return is_backward, (v - 1 - turn if is_backward else turn) * p + stage, k // (p * v) * p + k % p

    ahead = int(layout.warm_up(stage))
    order = [nth(k, False) for k in range(ahead)]
    for k in range(total):
        order += [nth(k + ahead, False)] * (k + ahead < total) + [nth(k, True)]
    return order


def awaited(layout: JobLayout, own: Pass) -> Pass | None:
    """The pass of another stage whose output it needs."""
    is_backward, chunk, batch = own
    source = chunk + 1 if is_backward else chunk - 1
    return (is_backward, source, batch) if 0 <= source < layout.chunks else None


def of_chunk(layout: JobLayout, pieces: Pieces, chunk: int) -> list[Any]:
    """Its pieces, in the order of the forward pass."""
    layers = [pieces.layer] * int(layout.chunk_layers(chunk))
    return [pieces.embedding] * (chunk == 0) + layers + [pieces.loss] * (chunk == layout.chunks - 1)


def every_pass(layout: JobLayout) -> Iterator[Pass]:
    """Each stage's in their order, and each after the one that it awaits."""
    if (count := 2 * layout.chunks * layout.micro_batches) > MAX_PASSES:
        raise TooLarge(f"the step has {count:,} passes, and at most {MAX_PASSES:,} are written out.")
    left, done = [stage_order(layout, stage)[::-1] for stage in range(layout.pp)], set[Pass | None]([None])
    while any(left):
        before = len(done)
        for own in left:
            while own and awaited(layout, own[-1]) in done:
                done.add(own[-1])
                yield own.pop()
        assert len(done) > before


class FlatWriter:
    """`parts` has each task once, on a sample of its groups, with its algorithm and protocol chosen."""

    def __init__(
        self, layout: JobLayout, passes: Passes, exchanges: Mapping[str, Exchange], parts: Program
    ) -> None:
        self._layout, self._passes, self._exchanges, self._parts = layout, passes, exchanges, parts
        self._stages = list(np.arange(layout.gpus).reshape(layout.pp, -1))
        self._titled = {operation.title: k for k, operation in enumerate(parts.operations)}
        self._operations = list(parts.operations)  # These come first, so that protocols keep their places.
        self._places: dict[tuple[object, ...], int] = {}

    def program(self) -> Program:
        layout, passes, runs = self._layout, self._passes, list[Run]()
        now: list[_After] = [self._write(runs, "step overhead", s, ()) for s in range(layout.pp)]
        queue, sent = list[_After]([()] * layout.pp), dict[Pass, int]()
        for own in every_pass(layout):
            is_backward, chunk, batch = own
            stage, onward = chunk % layout.pp, chunk - 1 if is_backward else chunk + 1
            if source := awaited(layout, own):
                runs.append(Run(runs[sent[source]].operation, now[stage], stage + 1, sent[source]))
                now[stage] = (len(runs) - 1,)
            tasks = of_chunk(layout, passes.backward if is_backward else passes.forward, chunk)
            buckets = of_chunk(layout, passes.buckets, chunk)
            for task, bucket in [*zip(tasks, buckets, strict=True)][:: -1 if is_backward else 1]:
                now[stage] = self._write(runs, Repeated(1, task), stage, now[stage])
                if is_backward and batch == layout.micro_batches - 1:
                    queue[stage] = self._write(runs, bucket, stage, (*now[stage], *queue[stage]))
            if 0 <= onward < layout.chunks:
                sent[own] = len(runs)
                runs.append(
                    Run(self._handover(stage, onward % layout.pp, is_backward), now[stage], stage + 1)
                )
                now[stage] = (sent[own],)
        for stage in range(layout.pp):
            after = (*now[stage], *queue[stage])
            for pieces in (passes.update, passes.gather):
                for chunk in range(stage, layout.chunks, layout.pp):
                    for task in of_chunk(layout, pieces, chunk):
                        after = self._write(runs, task, stage, after)
        sets = [np.arange(layout.gpus), *self._stages]
        return replace(self._parts, sets=sets, operations=self._operations, runs=tuple(runs))

    def _write(self, runs: list[Run], task: Task, stage: int, after: _After) -> _After:
        """The runs that end it."""
        if isinstance(task, str | Repeated):
            place = self._operation(task, stage) if isinstance(task, str) else self._block(task, stage)
            if place < 0:
                return after
            runs.append(Run(place, tuple(dict.fromkeys(after)), stage + 1))
            return (len(runs) - 1,)
        if isinstance(task, Waiting):
            return after
        if isinstance(task, Beside):
            ends = {end for own in task.tasks for end in self._write(runs, own, stage, after)}
            return tuple(sorted(ends.difference(after))) or after
        for own in task.tasks:
            after = self._write(runs, own, stage, after)
        return after

    def _block(self, task: Repeated, stage: int) -> int:
        if (key := (id(task.task), int(task.times), stage)) not in self._places:
            runs = list[Run]()
            if task.times:
                self._write(runs, task.task, stage, ())
            self._places[key] = self._added(Repeat("", tuple(runs), int(task.times))) if runs else -1
        return self._places[key]

    def _operation(self, title: str, stage: int) -> int:
        place = self._titled.get(title, -1)
        if place < 0 or not isinstance(sample := self._operations[place], CollectiveOperation):
            return place
        if (title, stage) not in self._places:
            ranks, call = self._stages[stage], sample.call
            groups = list(ranks[self._exchanges[title].grid.groups(len(ranks))])
            request = call.requests[0]
            own = read_call(call.machine, request.collective, groups, call.dtype, {"chunks": request.chunks})
            self._places[title, stage] = self._added(replace(sample, call=own))
        return self._places[title, stage]

    def _handover(self, stage: int, onward: int, is_backward: bool) -> int:
        if (key := (SEND, stage, onward, is_backward)) not in self._places:
            sample = self._operations[self._titled[SEND]]
            assert isinstance(sample, Handover)
            own = replace(sample, senders=self._stages[stage], receivers=self._stages[onward])
            self._places[key] = self._added(own)
        return self._places[key]

    def _added(self, operation: Operation) -> int:
        self._operations.append(operation)
        return len(self._operations) - 1
