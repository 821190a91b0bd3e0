"""A pipeline's table of passes as a graph of tasks, for any schedule and with each stage's own times.

Each task ends at

    max(end of one earlier task + a cost, end of another + a cost).

- A pass follows the stage's last pass, and the message from the pass before it.
- A message follows its pass, and the last message on its link.
- A piece's gradients follow its last backward pass, and the gradients before them.

A cost is a sum of multiples of a few inputs, such as one layer's forward time on one kind of stage.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from costmodel.programs.pipeline import Partition, Pieces, PipelineSchedule, table_of
from schedules.arrays import Floats, Ints
from schedules.errors import TooLarge

MAX_PASSES = 4_000_000
ORIGIN, NO_CHAIN = 0, -1
_FORWARD, _BACKWARD, _LAST_BACKWARD = _VARIANTS = range(3)  # The last is that of the last micro-batch.

Input = int  # The index of one of the walk's inputs, which are seconds.
Cost = tuple[tuple[Input, float], ...]  # Inputs, each with its multiple.


class SendInputs(NamedTuple):
    """A message takes `sender` of its stage's time, then `hold` of its link's, and arrives after `flight`."""

    sender: Input
    hold: Input
    flight: Input
    receiver: Input  # What it takes of the other stage's time, if it is there before that stage asks.


class StageInputs(NamedTuple):
    """The inputs that hold one stage's seconds. `sends` follow each variant of a pass."""

    start: Input
    forward: Pieces[Input]
    backward: Pieces[Input]
    last_backward: Pieces[Input]  # In the last micro-batch, when gradients are sent beside it.
    gradients: Pieces[Input]
    update: Pieces[Input]
    sends: tuple[SendInputs, SendInputs, SendInputs]
    sends_share_a_link: bool


@dataclass(frozen=True, eq=False)
class Shape:
    """All that decides a pipeline's tasks, apart from its counts of chunks and micro-batches."""

    schedule: PipelineSchedule
    stages: tuple[StageInputs, ...]
    layers: int


# Equal shapes are one object, by which their graphs are then quick to look up.
shape_of = lru_cache(maxsize=256)(Shape)


class Span(NamedTuple):
    kind: str  # forward, backward, gradients or update.
    stage: int
    start: float
    end: float
    about: dict[str, int]  # A pass's chunk and micro-batch.


class _Pass(NamedTuple):
    """The costs of one pass through a chunk."""

    work: Cost  # From its start until it has sent its message.
    after_stage: Cost  # The same, from the end of the stage's last pass.
    after_message: Cost  # And from when the message that it needs has left its link.
    hold: Cost


class _Bucket(NamedTuple):
    """The gradients of one piece of a chunk. Costs count from the end of the chunk's last backward pass."""

    sending: Cost
    first_sent: Cost  # When they would end if the queue were idle when the piece's first layer ended.
    last_sent: Cost | None  # The same for its last layer, if it has several.


class _Chunk(NamedTuple):
    passes: tuple[_Pass, ...]  # For each variant.
    buckets: tuple[_Bucket, ...]
    update: Cost


class PassGraph:
    """A task is one of the `rows`: an earlier task and a cost, another such pair, and its chain.

    A chain is the passes of one stage or the messages of one link, which follow each other by the first pair.
    `per_batch` has what one more micro-batch adds to each. `passes` has the task of each row of the `table`.
    """

    def __init__(self, shape: Shape, interleave: int, micro_batches: int) -> None:
        self._stages, self._micro_batches = shape.stages, micro_batches
        if (count := 2 * len(shape.stages) * interleave * micro_batches) > MAX_PASSES:
            raise TooLarge(f"the step has {count:,} passes, and at most {MAX_PASSES:,} are walked.")
        self.table = table_of(shape.schedule, len(shape.stages), interleave, micro_batches)
        self._kinds, self._kind_of = _chunks_of(shape, interleave)
        self.costs: dict[Cost, int] = {(): 0}
        self._row_arrays = [np.array([(ORIGIN, 0, ORIGIN, 0, NO_CHAIN)])]
        self._n_tasks = 1

        self.passes = self._add_passes()
        self._buckets: list[tuple[int, int, int, Cost]] = []  # Stage, chunk, task, and the cost of sending.
        self._updates: list[tuple[int, Cost]] = []  # Each stage's task, and its cost.
        self._add_ends()
        self.rows = np.concatenate(self._row_arrays, dtype=np.int32)
        self.per_batch = _per_batch(shape, interleave)

    def spans(self, ends: Floats, inputs: Floats) -> list[Span]:
        """At one point, from the end of each task."""

        def seconds(cost: Cost) -> float:
            return sum(n * float(inputs[k]) for k, n in cost)

        work = np.array([[seconds(each.work) for each in kind.passes] for kind in self._kinds])
        (is_backward, chunk, batch), pass_ends = self.table.passes, ends[self.passes]
        starts = pass_ends - work[self._kind_of[chunk], self._variants()]
        columns = (
            np.where(is_backward, "backward", "forward"),
            self.table.stage,
            starts,
            pass_ends,
            chunk,
            batch,
        )
        spans = [
            Span(kind, stage, start, end, {"chunk": c, "micro_batch": b})
            for kind, stage, start, end, c, b in zip(*(column.tolist() for column in columns), strict=True)
        ]
        for stage, c, task, cost in self._buckets:
            if seconds(cost):
                spans.append(Span("gradients", stage, ends[task] - seconds(cost), ends[task], {"chunk": c}))
        for stage, (task, cost) in enumerate(self._updates):
            spans.append(Span("update", stage, ends[task] - seconds(cost), ends[task], {}))
        return spans

    def _variants(self) -> Ints:
        is_backward, _, batch = self.table.passes
        return is_backward.astype(np.int8) + (is_backward & (batch == self._micro_batches - 1))

    def _add_passes(self) -> Ints:
        """With the stages' starts and the messages. Returns the task of each row of the table."""
        table, stages = self.table, self._stages
        numbered = np.array(
            [[list(map(self._number, each[1:])) for each in kind.passes] for kind in self._kinds]
        )
        after_stage, after_message, hold = numbered[self._kind_of[table.passes.chunk], self._variants()].T
        starts = self._add(ORIGIN, [self._number(_of(stage.start)) for stage in stages], ORIGIN, 0, NO_CHAIN)

        passes, senders = self._n_tasks + np.arange(len(table.stage)), np.flatnonzero(table.sends)
        messages = np.full(len(passes) + 1, ORIGIN)  # By the row that sends each. The last is for no source.
        messages[senders] = passes[-1] + 1 + np.arange(len(senders))
        before = _previous_in_chain(passes, table.stage, starts[table.stage])
        self._add(before, after_stage, messages[table.source], after_message, table.stage)

        links = _links(stages)[table.stage[senders], table.passes.is_backward[senders].astype(int)]
        before = _previous_in_chain(messages[senders], links, np.full(len(senders), ORIGIN))
        self._add(before, hold[senders], passes[senders], hold[senders], links)
        return passes

    def _add_ends(self) -> None:
        """Each stage's queue of gradients and then its update, and a last task that follows them all."""
        table, n_stages, rows = self.table, len(self._stages), list[tuple[int, ...]]()

        def add(*row: int) -> int:
            rows.append(row)
            return self._n_tasks + len(rows) - 1

        queues, updates = [ORIGIN] * n_stages, [Counter[int]() for _ in range(n_stages)]
        last_passes = np.flatnonzero(self._variants() == _LAST_BACKWARD)
        for chunk, done in zip(
            table.passes.chunk[last_passes].tolist(), self.passes[last_passes].tolist(), strict=True
        ):
            s, kind = chunk % n_stages, int(self._kind_of[chunk])
            updates[s][kind] += 1
            for bucket in self._kinds[kind].buckets:
                sending, first_sent = self._number(bucket.sending), self._number(bucket.first_sent)
                queues[s] = add(queues[s], sending, done, first_sent, NO_CHAIN)
                if bucket.last_sent is not None:
                    queues[s] = add(queues[s], 0, done, self._number(bucket.last_sent), NO_CHAIN)
                self._buckets.append((s, chunk, queues[s], bucket.sending))

        ends = self.passes[np.searchsorted(table.stage, np.arange(n_stages), "right") - 1].tolist()
        last = ORIGIN
        for s, counts in enumerate(updates):
            cost = _sum(*(_scaled(self._kinds[kind].update, n) for kind, n in counts.items()))
            self._updates.append((add(ends[s], self._number(cost), queues[s], self._number(cost), s), cost))
            last = add(last, 0, self._updates[s][0], 0, NO_CHAIN)
        self._add(*np.array(rows).T)

    def _number(self, cost: Cost) -> int:
        return self.costs.setdefault(cost, len(self.costs))

    def _add(self, *columns: Ints | list[int] | int) -> Ints:
        self._row_arrays.append(np.column_stack(np.broadcast_arrays(*columns)))
        self._n_tasks += len(self._row_arrays[-1])
        return np.arange(self._n_tasks - len(self._row_arrays[-1]), self._n_tasks)


@lru_cache(maxsize=1024)
def _chunks_of(shape: Shape, interleave: int) -> tuple[list[_Chunk], Ints]:
    """The distinct chunks, and the index among them of each chunk."""
    layers = Partition(shape.layers, len(shape.stages), interleave).layers_of_chunks()
    numbers: dict[StageInputs, int] = {}
    of_stage = [numbers.setdefault(stage, len(numbers)) for stage in shape.stages]
    distinct: list[StageInputs | None] = [*numbers, None]
    stage_of = [-1, *of_stage * interleave, -1]  # With none before the first chunk and after the last.
    kinds: dict[tuple[int, ...], int] = {}
    keys = zip(stage_of, stage_of[1:], stage_of[2:], layers, strict=False)
    kind_of = np.array([kinds.setdefault(key, len(kinds)) for key in keys])
    return [_chunk(distinct[a], distinct[b], distinct[c], n) for a, b, c, n in kinds], kind_of


@lru_cache(maxsize=4096)
def _chunk(before: StageInputs | None, stage: StageInputs, after: StageInputs | None, layers: int) -> _Chunk:
    """Of a chunk on `stage`, whose neighbours are on the stages `before` and `after`."""
    counts, passes = Pieces(int(before is None), layers, int(after is None)), []
    for variant, pieces in zip(_VARIANTS, (stage.forward, stage.backward, stage.last_backward), strict=True):
        source, destination = (before, after) if variant == _FORWARD else (after, before)
        work, hold = _sum(*map(_of, pieces, counts)), _sum()
        if destination:
            work, hold = _sum(work, _of(stage.sends[variant].sender)), _of(stage.sends[variant].hold)
        if source:
            message = source.sends[variant]
            passes.append(
                _Pass(work, _sum(work, _of(message.receiver)), _sum(work, _of(message.flight)), hold)
            )
        else:
            passes.append(_Pass(work, work, (), hold))

    # Counting back from the end of the pass, to when each piece's gradients are ready. Of several layers, the
    # queue is last idle either before the first one's or before the last one's.
    ready, buckets = _scaled(passes[_LAST_BACKWARD].work, -1), []
    for backward, gradients, n in reversed(
        list(zip(stage.last_backward, stage.gradients, counts, strict=True))
    ):
        if n:
            first_sent = _sum(ready, _of(backward), _of(gradients, n))
            ready = _sum(ready, _of(backward, n))
            buckets.append(
                _Bucket(_of(gradients, n), first_sent, _sum(ready, _of(gradients)) if n > 1 else None)
            )
    return _Chunk(tuple(passes), tuple(buckets), _sum(*map(_of, stage.update, counts)))


@lru_cache(maxsize=1024)
def _per_batch(shape: Shape, interleave: int) -> dict[int, Cost]:
    (kinds, kind_of), n_stages = _chunks_of(shape, interleave), len(shape.stages)
    links, costs = _links(shape.stages).tolist(), dict[int, Cost]()
    for (s, kind), n in Counter(
        zip(list(range(n_stages)) * interleave, kind_of.tolist(), strict=True)
    ).items():
        for variant in (_FORWARD, _BACKWARD):
            each = kinds[kind].passes[variant]
            for chain, cost in ((s, each.after_stage), (links[s][variant], each.hold)):
                costs[chain] = _sum(costs.get(chain, ()), _scaled(cost, n))
    return costs


def _links(stages: tuple[StageInputs, ...]) -> Ints:
    """The chains of each stage's forward and backward messages, which are numbered after the stages."""
    forward = len(stages) + 2 * np.arange(len(stages))
    return np.column_stack((forward, forward + [not stage.sends_share_a_link for stage in stages]))


def _of(index: int, multiple: float = 1) -> Cost:
    return ((index, multiple),)


def _scaled(cost: Cost, factor: float) -> Cost:
    return tuple([(index, factor * multiple) for index, multiple in cost])


@lru_cache(maxsize=4096)
def _sum(*costs: Cost) -> Cost:
    """With each input once."""
    totals: dict[int, float] = {}
    for cost in costs:
        for index, multiple in cost:
            totals[index] = totals.get(index, 0) + multiple
    return tuple(sorted(entry for entry in totals.items() if entry[1]))


def _previous_in_chain(tasks: Ints, chain: Ints, if_first: Ints) -> Ints:
    order, previous = np.argsort(chain, kind="stable"), if_first.copy()
    follows = np.flatnonzero(np.diff(chain[order]) == 0)
    previous[order[follows + 1]] = tasks[order[follows]]
    return previous
