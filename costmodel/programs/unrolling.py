"""Writing out a pipeline as a task graph, and a task graph as plain runs, which have steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from costmodel.inputs.expressions import Scope
from costmodel.inputs.expressions.arithmetic import Value
from costmodel.programs.counts import value_of
from costmodel.programs.operations import CollectiveOperation, Delay, Repeat, Run, Send
from costmodel.programs.passes import MIRROR, NOWHERE, Pass, Table, table_of
from costmodel.programs.pipeline import Partition, Pieces, Pipeline
from costmodel.programs.program import Operation, Program
from costmodel.programs.task_graph import NO_STREAM, TaskGraph
from schedules.arrays import Ints, Ragged
from schedules.errors import TooLarge

MAX_TASKS = 2_000_000

_After = tuple[int, ...]  # The tasks that something waits for.


def count_tasks(program: Program, scope: Scope) -> int:
    """About how many tasks a program's graph has, counted once for each rank that runs them."""
    graph = program.graph
    if isinstance(graph, Pipeline):
        return _Unroller(program, graph, scope).n_tasks * len(program.sets[graph.stages[0].on])
    assert graph is not None
    return int(np.array([len(ranks) for ranks in program.sets])[graph.on].sum())


def tasks_of(program: Program, scope: Scope) -> TaskGraph:
    """Raises `TooLarge` for more than any engine would take."""
    if (count := count_tasks(program, scope)) > MAX_TASKS:
        raise TooLarge(
            f"its ranks run about {count:,} operations, and at most {MAX_TASKS:,} are written out."
        )
    graph = program.graph
    assert graph is not None
    return _Unroller(program, graph, scope).tasks() if isinstance(graph, Pipeline) else graph


def _pieces_of_chunk(pieces: Pieces[int], chunk: int, layers: Sequence[int]) -> list[int]:
    """In the order of the forward pass. `layers` has the count in each chunk."""
    first = [pieces.embedding] if chunk == 0 else []
    last = [pieces.loss] if chunk == len(layers) - 1 else []
    return first + [pieces.layer] * layers[chunk] + last


class _Unroller:
    """A program's pipeline, with the counts that `scope` gives."""

    def __init__(self, program: Program, pipeline: Pipeline, scope: Scope) -> None:
        self._program, self._pipeline = program, pipeline
        self._count: Callable[[Value], int] = cache(lambda value: int(value_of(value, scope)))
        self._block = cache(self._new_block)
        self.interleave, self.micro_batches = map(self._count, (pipeline.interleave, pipeline.micro_batches))
        self._partition = Partition(pipeline.layers, len(pipeline.stages), self.interleave)
        self._layers = self._partition.layers_of_chunks()
        self._tasks: list[tuple[int, int, int]] = []  # Operation, set and `sent`.
        self._after: list[_After] = []

    @property
    def n_tasks(self) -> int:
        """About how many, without writing them."""
        stage = self._pipeline.stages[0]
        in_a_layer = sum(len(self._block(blocks.layer)[0]) for blocks in self._pipeline.steady_passes(stage))
        return self.micro_batches * (self._pipeline.layers * in_a_layer + 4 * self._partition.n_chunks)

    def tasks(self) -> TaskGraph:
        stages = self._pipeline.stages
        table = table_of(self._pipeline.schedule, len(stages), self.interleave, self.micro_batches)
        self._tasks, self._after = [], []
        ends = self._add_passes(table)
        if self._pipeline.schedule.is_mirrored:
            sent = [self._add(stage.sends[MIRROR], stage.on, ends[s])[0] for s, stage in enumerate(stages)]
            ends = [self._receive(sent[-1 - s], stage.on, (sent[s],)) for s, stage in enumerate(stages)]
        for row in np.flatnonzero(table.ends_chunk).tolist():
            s = table.stage[row]
            for block in _pieces_of_chunk(stages[s].update, table.passes.chunk[row], self._layers):
                ends[s] = self._run(block, stages[s].on, ends[s])

        (operation, on, sent), n = np.array(self._tasks).T, len(self._tasks)
        earlier = np.array([task for after in self._after for task in after], np.int64)
        waits = Ragged.from_lengths(np.array([len(after) for after in self._after]), earlier)
        return TaskGraph("", operation, np.ones(n), on, waits, sent, np.full(n, NO_STREAM), np.arange(n))

    def _add_passes(self, table: Table) -> list[_After]:
        """With their messages and the gradients. Returns the tasks that end all that, for each stage."""
        stages = self._pipeline.stages
        done = [self._run(stage.start, stage.on, ()) for stage in stages]  # What each stage last did.
        queue: list[_After] = [()] * len(stages)  # The gradients that each last sent.
        send_of: dict[int, int] = {}  # By row of the table.
        for row in _in_order(table):
            stage = stages[s := table.stage[row]]
            if table.source[row] >= 0:
                done[s] = self._receive(send_of[table.source[row]], stage.on, done[s])
            buckets = _pieces_of_chunk(stage.gradients, table.passes.chunk[row], self._layers)
            for block, bucket in zip(self._blocks_of_pass(table, row), buckets[::-1], strict=True):
                done[s] = self._run(block, stage.on, done[s])
                if table.ends_chunk[row] and self._block(bucket)[0]:
                    queue[s] = self._run(bucket, stage.on, done[s] + queue[s])
            for sender in (row - 1, row):
                if table.sent_after[sender] == row and table.destination[sender] != NOWHERE:
                    send_of[sender] = len(self._tasks)
                    done[s] = self._add(stage.sends[table.destination[sender]], stage.on, done[s])
        return [last + gradients for last, gradients in zip(done, queue, strict=True)]

    def _blocks_of_pass(self, table: Table, row: int) -> list[int]:
        """One for each piece of its chunk, in the order in which they run."""
        stage, kind, chunks = (
            self._pipeline.stages[table.stage[row]],
            table.passes.kind[row],
            table.passes.chunk,
        )
        blocks = _pieces_of_chunk(stage.passes[kind], chunks[row], self._layers)
        if (partner := table.partner[row]) >= 0:
            first_layer = int(chunks[row] == 0)
            n_paired = min(self._layers[chunks[row]], self._layers[chunks[partner]])
            blocks[first_layer : first_layer + n_paired] = [stage.paired[int(partner < row)]] * n_paired
        return blocks if kind == Pass.FORWARD else blocks[::-1]

    def _receive(self, send: int, on: int, after: _After) -> _After:
        return self._add(self._tasks[send][0], on, after, send)

    def _add(self, operation: int, on: int, after: _After, sent: int = -1) -> _After:
        self._tasks.append((operation, on, sent))
        self._after.append(after)
        return (len(self._tasks) - 1,)

    def _run(self, block: int, on: int, after: _After) -> _After:
        """Add the tasks of a block, and return those that end it."""
        (tasks, last), first = self._block(block), len(self._tasks)
        for operation, waits in tasks:
            self._add(operation, on, tuple([first + k for k in waits]) or after)
        return tuple([first + k for k in last]) or after

    def _new_block(self, index: int) -> tuple[list[tuple[int, _After]], _After]:
        """A block's tasks, each an operation with the earlier ones that it waits for, and its last tasks."""
        tasks: list[tuple[int, _After]] = []

        def write(index: int, after: _After) -> _After:
            block = self._program.operations[index]
            if not isinstance(block, Repeat):
                tasks.append((index, after))
                return (len(tasks) - 1,)
            for _ in range(self._count(block.times)):
                ends: list[_After] = []
                for run in block.runs:
                    waits = tuple(dict.fromkeys(task for k in run.after for task in ends[k]))
                    ends.append(write(run.operation, waits or after))
                after = tuple(dict.fromkeys(task for k in block.last_runs for task in ends[k])) or after
            return after

        return tasks, write(index, ())


def _in_order(table: Table) -> Iterator[int]:
    """The rows, each stage's in their order and each after its source's output is sent."""
    source, done = np.where(table.source < 0, -1, table.sent_after[table.source]).tolist(), {-1}
    waiting = [np.flatnonzero(table.stage == s)[::-1].tolist() for s in range(table.stage[-1] + 1)]
    while any(waiting):
        n_done = len(done)
        for rows in waiting:
            while rows and source[rows[-1]] in done:
                done.add(rows[-1])
                yield rows.pop()
        assert len(done) > n_done, "The pipeline schedule deadlocks."


def on_set(program: Program, operation: Operation, on: int, to: int = -1) -> Operation:
    """An operation that was written for one stage, as another runs it. A send goes `to` a further set."""
    if not isinstance(program.graph, Pipeline):
        return operation

    def moved(ranks: Ints, target: int) -> Ints:
        """To the same places in another stage's set."""
        written_for = next(each for each in program.sets[1:] if ranks.flat[0] in each)
        return program.sets[target][np.searchsorted(written_for, ranks)]

    if isinstance(operation, Send):
        return replace(
            operation, senders=moved(operation.senders, on), receivers=moved(operation.receivers, to)
        )
    if isinstance(operation, CollectiveOperation) and operation.groups[0][0] not in program.sets[on]:
        groups = {request: moved(members, on) for request, members in operation.call.groups.items()}
        return replace(operation, call=replace(operation.call, groups=groups))
    return operation


def as_runs(program: Program, tasks: TaskGraph) -> Program:
    """The program with a plain run for each task, and an operation for each set that runs one."""
    runs, operations = tasks.runs(), list[Operation]()
    receiver = {run.sent: run.on for run in runs if run.sent >= 0}

    @cache
    def placed(index: int, times: float, on: int, to: int) -> int:
        operation = on_set(program, program.operations[index], on, to)
        if isinstance(operation, Delay):
            operation = replace(operation, amount=operation.amount._replace(count=times))
        operations.append(operation)
        return len(operations) - 1

    plain: list[Run] = []
    for task, (run, times) in enumerate(zip(runs, tasks.times.tolist(), strict=True)):
        if run.sent >= 0:
            plain.append(run._replace(operation=plain[run.sent].operation))
        else:
            plain.append(run._replace(operation=placed(run.operation, times, run.on, receiver.get(task, -1))))
    return replace(program, operations=operations, runs=tuple(plain))
