"""A pipeline's table of passes as a graph of tasks, for any schedule and with each stage's own times.

Each task ends at

    max(end of one earlier task + a cost, end of another + a cost).

- A pass follows the stage's last pass, and the message from the pass before it.
- A message follows its pass, and the last message on its link.
- A piece's gradients follow its last backward pass, and the gradients before them.
- An update follows its stage's passes and gradients, and any gradients from its mirror.

A cost is a sum of multiples of a few inputs, such as one layer's forward time on one kind of stage.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from costmodel.programs.passes import NOWHERE, PREVIOUS, Pass, PipelineSchedule, table_of
from costmodel.programs.pipeline import Partition, Pieces
from schedules.arrays import Floats, Ints
from schedules.errors import TooLarge

MAX_PASSES = 4_000_000
ORIGIN, NO_CHAIN = 0, -1
_LAST_SEND = 2  # Of `StageInputs.sends`.

Input = int  # The index of one of the walk's inputs, which are seconds.
Cost = tuple[tuple[Input, float], ...]  # Inputs, each with its multiple.


class SendInputs(NamedTuple):
    """A message takes `sender` of its stage's time, then `hold` of its link's, and arrives after `flight`."""

    sender: Input
    hold: Input
    flight: Input
    receiver: Input  # What it takes of the other stage's time, if it is there before that stage asks.


class StageInputs(NamedTuple):
    """The inputs that hold the seconds of a `Stage`.

    `sends` go to the next stage, to the previous one, and to that one again while gradients are sent too.
    """

    start: Input
    passes: tuple[Pieces[Input], ...]
    paired: tuple[Input, ...]
    last_backward: Pieces[Input]  # When gradients are sent beside it.
    gradients: Pieces[Input]
    update: Pieces[Input]
    sends: tuple[SendInputs, SendInputs, SendInputs]
    to_mirror: Input  # The last of the stage's inputs.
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
    kind: str  # That of a pass in lower case, or else gradients or update.
    stage: int
    start: float
    end: float
    about: dict[str, int]  # A pass's chunk and micro-batch.


class _Pass(NamedTuple):
    """All that decides the costs of one pass through a chunk."""

    stage: StageInputs
    kind: int
    counts: Pieces[int]
    n_paired: int  # The layers that run beside those of another pass.
    ends_chunk: bool
    received: SendInputs | None
    sent: SendInputs | None

    @property
    def pieces(self) -> Pieces[Input]:
        if self.ends_chunk and self.kind == Pass.BACKWARD:
            return self.stage.last_backward
        return self.stage.passes[self.kind]


class _PassCosts(NamedTuple):
    work: Cost  # From its start until it has sent its message.
    after_stage: Cost  # The same, from the end of the stage's last pass.
    after_message: Cost  # And from when the message that it needs has left its link.
    hold: Cost


class _Bucket(NamedTuple):
    """The gradients of one piece of a chunk. Costs count from the end of the chunk's last backward pass."""

    sending: Cost
    first_sent: Cost  # When they would end if the queue were idle when the piece's first layer ended.
    last_sent: Cost | None  # The same for its last layer, if it has several.


class PassGraph:
    """A task is one of the `rows`: an earlier task and a cost, another such pair, and its chain.

    A chain is the passes of one stage or the messages of one link, which follow each other by the first pair.
    `passes` has the task of each row of the `table`.
    """

    def __init__(self, shape: Shape, interleave: int, micro_batches: int) -> None:
        self._shape, self._stages = shape, shape.stages
        if (count := 2 * len(shape.stages) * interleave * micro_batches) > MAX_PASSES:
            raise TooLarge(f"the step has {count:,} passes, and at most {MAX_PASSES:,} are walked.")
        self.table = table_of(shape.schedule, len(shape.stages), interleave, micro_batches)
        self._distinct, self._which = self._distinct_passes(interleave)
        self.costs: dict[Cost, int] = {(): 0}
        self._row_arrays = [np.array([(ORIGIN, 0, ORIGIN, 0, NO_CHAIN)])]
        self._n_tasks = 1

        self.passes = self._add_passes()
        self._buckets: list[tuple[int, int, int, Cost]] = []  # Stage, chunk, task, and the cost of sending.
        self._updates: list[tuple[int, Cost]] = []  # Each stage's task, and its cost.
        self._add_ends()
        self.rows = np.concatenate(self._row_arrays, dtype=np.int32)

    @cached_property
    def work_of_chains(self) -> Floats:
        """For each chain and each input: how often it is among the costs of the chain's tasks."""
        multiples = np.zeros((len(self.costs), 1 + max(stage.to_mirror for stage in self._stages)))
        for cost, number in self.costs.items():
            for index, multiple in cost:
                multiples[number, index] = multiple
        _, cost_numbers, _, _, chains = self.rows[self.rows[:, -1] != NO_CHAIN].T
        n_chains, n_costs = 3 * len(self._stages), len(self.costs)
        counts = np.bincount(chains * n_costs + cost_numbers, minlength=n_chains * n_costs)
        return counts.reshape(n_chains, n_costs) @ multiples

    def spans(self, ends: Floats, inputs: Floats) -> list[Span]:
        """At one point, from the end of each task."""

        def seconds(cost: Cost) -> float:
            return sum(n * float(inputs[k]) for k, n in cost)

        work = np.array([seconds(_costs_of(each).work) for each in self._distinct])
        (kind, chunk, batch, _), pass_ends = self.table.passes, ends[self.passes]
        titles = np.array([each.name.lower() for each in Pass])[kind]
        columns = titles, self.table.stage, pass_ends - work[self._which], pass_ends, chunk, batch
        spans = [
            Span(title, stage, start, end, {"chunk": c, "micro_batch": b})
            for title, stage, start, end, c, b in zip(*(column.tolist() for column in columns), strict=True)
        ]
        for stage, c, task, cost in self._buckets:
            if seconds(cost):
                spans.append(Span("gradients", stage, ends[task] - seconds(cost), ends[task], {"chunk": c}))
        for stage, (task, cost) in enumerate(self._updates):
            spans.append(Span("update", stage, ends[task] - seconds(cost), ends[task], {}))
        return spans

    def _distinct_passes(self, interleave: int) -> tuple[list[_Pass], Ints]:
        """Also the index among them of each row of the table."""
        table, stages, (kind, chunk, *_) = self.table, self._stages, self.table.passes
        layers = np.array(Partition(self._shape.layers, len(stages), interleave).layers_of_chunks())[chunk]
        is_first, is_last = chunk == 0, chunk == len(stages) * interleave - 1
        n_paired = np.where(table.partner < 0, 0, np.minimum(layers, layers[table.partner]))
        first_alike = np.array([stages.index(stage) for stage in stages])[table.stage]

        # Messages by their sender's stage and their index among its sends. The last stands for none.
        messages = [*(send for stage in stages for send in stage.sends), None]
        which_send = np.where(
            table.ends_chunk & (table.destination == PREVIOUS), _LAST_SEND, table.destination
        )
        sent = np.where(table.destination == NOWHERE, len(messages) - 1, 3 * first_alike + which_send)
        received = np.where(table.source < 0, len(messages) - 1, sent[table.source])

        columns = np.array(
            (first_alike, kind, is_first, layers, is_last, n_paired, table.ends_chunk, received, sent)
        )
        keys = np.ravel_multi_index(tuple(columns), columns.max(axis=1) + 1)
        _, examples, which = np.unique(keys, return_index=True, return_inverse=True)
        distinct = [
            _Pass(stages[s], k, Pieces(*counts), paired, bool(ends), messages[a], messages[b])
            for s, k, *counts, paired, ends, a, b in columns[:, examples].T.tolist()
        ]
        return distinct, which

    def _add_passes(self) -> Ints:
        """With the stages' starts and the messages. Returns the task of each row of the table."""
        table, stages = self.table, self._stages
        numbered = np.array([list(map(self._number, _costs_of(each)[1:])) for each in self._distinct])
        after_stage, after_message, hold = numbered[self._which].T
        starts = self._add(ORIGIN, [self._number(_of(stage.start)) for stage in stages], ORIGIN, 0, NO_CHAIN)

        passes, senders = self._n_tasks + np.arange(len(table.stage)), np.flatnonzero(table.destination >= 0)
        messages = np.full(len(passes) + 1, ORIGIN)  # By the row that sends each. The last is for no source.
        messages[senders] = passes[-1] + 1 + np.arange(len(senders))
        before = _previous_in_chain(passes, table.stage, starts[table.stage])
        self._add(before, after_stage, messages[table.source], after_message, table.stage)

        links = _links(stages)[table.stage[senders], table.destination[senders]]
        before = _previous_in_chain(messages[senders], links, np.full(len(senders), ORIGIN))
        self._add(before, hold[senders], passes[table.sent_after[senders]], hold[senders], links)
        return passes

    def _add_ends(self) -> None:
        """Each stage's queue of gradients and then its update, and a last task that follows them all."""
        table, stages, rows = self.table, self._stages, list[tuple[int, ...]]()

        def add(*row: int) -> int:
            rows.append(row)
            return self._n_tasks + len(rows) - 1

        queues, held = [ORIGIN] * len(stages), [list[Pieces[int]]() for _ in stages]
        columns = table.stage, table.passes.chunk, self.passes, self._which
        buckets = {k: _buckets_of(self._distinct[k]) for k in set(self._which[table.ends_chunk].tolist())}
        for s, chunk, done, k in zip(*(column[table.ends_chunk].tolist() for column in columns), strict=True):
            held[s].append(self._distinct[k].counts)
            for bucket in buckets[k]:
                sending, first_sent = self._number(bucket.sending), self._number(bucket.first_sent)
                queues[s] = add(queues[s], sending, done, first_sent, NO_CHAIN)
                if bucket.last_sent is not None:
                    queues[s] = add(queues[s], 0, done, self._number(bucket.last_sent), NO_CHAIN)
                self._buckets.append((s, chunk, queues[s], bucket.sending))

        ends = self.passes[np.searchsorted(table.stage, np.arange(len(stages)), "right") - 1].tolist()
        if self._shape.schedule.is_mirrored:
            sending_times = [self._number(_of(stage.to_mirror)) for stage in stages]
            sent = [add(ends[s], cost, queues[s], cost, NO_CHAIN) for s, cost in enumerate(sending_times)]
            queues = [add(queues[s], 0, sent[-1 - s], 0, NO_CHAIN) for s in range(len(stages))]
        last = ORIGIN
        for s, stage in enumerate(stages):
            cost = _sum(*map(_of, stage.update, map(sum, zip(*held[s], strict=True))))
            self._updates.append((add(ends[s], self._number(cost), queues[s], self._number(cost), s), cost))
            last = add(last, 0, self._updates[s][0], 0, NO_CHAIN)
        self._add(*np.array(rows).T)

    def _number(self, cost: Cost) -> int:
        return self.costs.setdefault(cost, len(self.costs))

    def _add(self, *columns: Ints | list[int] | int) -> Ints:
        self._row_arrays.append(np.column_stack(np.broadcast_arrays(*columns)))
        self._n_tasks += len(self._row_arrays[-1])
        return np.arange(self._n_tasks - len(self._row_arrays[-1]), self._n_tasks)


@lru_cache(maxsize=8192)
def _costs_of(one: _Pass) -> _PassCosts:
    alone = one.counts._replace(layer=one.counts.layer - one.n_paired)
    work, hold = _sum(*map(_of, one.pieces, alone)), _sum()
    if one.n_paired:
        work = _sum(work, _of(one.stage.paired[one.kind != Pass.FORWARD], one.n_paired))
    if one.sent:
        work, hold = _sum(work, _of(one.sent.sender)), _of(one.sent.hold)
    if not one.received:
        return _PassCosts(work, work, (), hold)
    return _PassCosts(
        work, _sum(work, _of(one.received.receiver)), _sum(work, _of(one.received.flight)), hold
    )


@lru_cache(maxsize=4096)
def _buckets_of(last: _Pass) -> tuple[_Bucket, ...]:
    # Counting back from the end of the pass, to when each piece's gradients are ready. Of several layers, the
    # queue is last idle either before the first one's or before the last one's.
    ready, buckets = _scaled(_costs_of(last).work, -1), []
    for backward, gradients, n in reversed(
        list(zip(last.pieces, last.stage.gradients, last.counts, strict=True))
    ):
        if n:
            first_sent = _sum(ready, _of(backward), _of(gradients, n))
            ready = _sum(ready, _of(backward, n))
            buckets.append(
                _Bucket(_of(gradients, n), first_sent, _sum(ready, _of(gradients)) if n > 1 else None)
            )
    return tuple(buckets)


def _links(stages: tuple[StageInputs, ...]) -> Ints:
    """The chains of each stage's messages to the next and to the previous, numbered after the stages."""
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
