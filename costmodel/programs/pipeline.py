"""A pipeline: micro-batches that pass forward and backward through chunks of layers, on several stages."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from costmodel.inputs.expressions.arithmetic import Value, at_least, floor, larger, smaller
from schedules.arrays import Ints

T = TypeVar("T")


class Passes(NamedTuple):
    """A table with a row for each pass: whether it is backward, its chunk and its micro-batch."""

    is_backward: np.ndarray
    chunk: Ints
    micro_batch: Ints


# From a stage, the count of stages, the chunks on each and the micro-batches, to that stage's passes in
# order.
PipelineSchedule = Callable[[int, int, int, int], Passes]


class Pieces(NamedTuple, Generic[T]):
    """Something for each part of a model. The first chunk has the embedding, and the last the loss."""

    embedding: T
    layer: T
    loss: T


@dataclass(frozen=True)
class Partition:
    """Layers cut into `n_stages` x `interleave` chunks. Stage s has chunks s, s + `n_stages` and so on.

    Where they do not divide, some chunks have one layer less: the last, which has the loss, and then the
    first ones, which hold the most activations. `interleave` may be an array or an expression.
    """

    layers: int
    n_stages: int
    interleave: Value

    @cached_property
    def n_chunks(self) -> Value:
        return self.n_stages * self.interleave

    @cached_property
    def _longest(self) -> Value:
        return floor((self.layers - 1) / self.n_chunks) + 1

    @cached_property
    def _n_short(self) -> Value:
        return self._longest * self.n_chunks - self.layers

    @cached_property
    def _n_leading(self) -> Value:
        """The short chunks at the start."""
        return larger(self._n_short - 1, 0)

    @cached_property
    def _short_rounds(self) -> Value:
        return floor(self._n_leading / self.n_stages)

    @cached_property
    def first_full_stage(self) -> Value:
        """From this stage on, all but the last have the most layers."""
        return self._n_leading - self._short_rounds * self.n_stages

    def layers_of_chunks(self) -> list[int]:
        """For an `interleave` that is one number."""
        chunks = np.arange(self.n_chunks + 1)
        before = smaller(chunks * self._longest - smaller(chunks, self._n_leading), self.layers)
        return np.diff(before).astype(int).tolist()

    def layers_of_stage(self, stage: Value) -> Value:
        leading = self._short_rounds + 1 - at_least(stage, self.first_full_stage)
        last = at_least(stage, self.n_stages - 1) * at_least(self._n_short, 1)
        return self.interleave * self._longest - leading - last


class Stage(NamedTuple):
    """What some ranks do, as indices into a program's operations. `on` is their set.

    After `start`, a stage runs its passes one at a time: the `forward` or the `backward` block of each piece
    of the chunk, and then a send to the stage that has the next chunk. In the last micro-batch, each piece's
    `gradients` queue up behind its backward block, and run beside the rest. When all have ended, `update`
    runs for each piece.

    Stages whose ranks lie alike on the machine have the same operations, written for the first of them.
    """

    on: int
    start: int
    forward: Pieces[int]
    backward: Pieces[int]
    gradients: Pieces[int]
    update: Pieces[int]
    sends: tuple[int, int]  # Of a forward and of a backward pass, or -1 where there is none.

    @property
    def blocks(self) -> tuple[int, ...]:
        return self.start, *self.forward, *self.backward, *self.gradients, *self.update


@dataclass(frozen=True, eq=False)
class Pipeline:
    """`interleave` is the count of chunks on a stage. It and `micro_batches` may be expressions."""

    title: str
    schedule: PipelineSchedule
    stages: tuple[Stage, ...]
    layers: int
    interleave: Value
    micro_batches: Value


class Table(NamedTuple):
    """All the passes of a pipeline, stage after stage, with the `stage` of each.

    `source` is the row of the pass whose output each one receives, or -1. `sends` says whether another pass
    receives its own.
    """

    passes: Passes
    stage: Ints
    source: Ints
    sends: np.ndarray


def table_of(schedule: PipelineSchedule, n_stages: int, interleave: int, micro_batches: int) -> Table:
    by_stage = [schedule(stage, n_stages, interleave, micro_batches) for stage in range(n_stages)]
    passes = Passes(*map(np.concatenate, zip(*by_stage, strict=True)))
    stage = np.repeat(np.arange(n_stages), [len(each.chunk) for each in by_stage])

    # The rows by direction, chunk and micro-batch, with a border of -1 on both sides of the chunks.
    rows = np.full((2, n_stages * interleave + 2, micro_batches), -1)
    direction, chunk = passes.is_backward.astype(int), passes.chunk + 1
    rows[direction, chunk, passes.micro_batch] = np.arange(len(stage))
    onward = np.where(passes.is_backward, -1, 1)
    source = rows[direction, chunk - onward, passes.micro_batch]
    return Table(passes, stage, source, rows[direction, chunk + onward, passes.micro_batch] >= 0)
