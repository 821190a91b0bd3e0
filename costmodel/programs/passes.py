"""A pipeline schedule, which lists each stage's passes in order, and the table that it makes of them all."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

import numpy as np

from costmodel.inputs.expressions.arithmetic import Value
from schedules.arrays import Flags, Ints

NEXT, PREVIOUS, MIRROR = range(3)  # The stages that one can send to. The last is as far from the other end.
NOWHERE = -1


class Pass(IntEnum):
    """A backward pass is whole, or is split: the gradients of the inputs, and later those of the weights."""

    FORWARD = 0
    BACKWARD = 1
    INPUTS = 2
    WEIGHTS = 3


class Passes(NamedTuple):
    """A row for each pass. A forward pass that `starts_pair` runs together with the pass after it."""

    kind: Ints
    chunk: Ints
    micro_batch: Ints
    starts_pair: Flags


@dataclass(frozen=True)
class PipelineSchedule(ABC):
    """With `overlaps`, each pass of a pair communicates while the other computes.

    The counts that `live_passes` and `faults` take may be arrays, and those of the first also expressions.
    """

    overlaps: bool = False

    splits_backward: ClassVar[bool] = False
    paired_backward: ClassVar[Pass] = Pass.BACKWARD  # The second pass of a pair.
    sends_after_pair: ClassVar[bool] = False  # Whether the first one's output waits for the second to end.
    # Whether half of the micro-batches enter at the last stage, so each stage has its mirror's layers too.
    is_mirrored: ClassVar[bool] = False

    @abstractmethod
    def passes(self, stage: int, n_stages: int, interleave: int, micro_batches: int) -> Passes:
        """Those of one stage, in order. `interleave` is the count of its chunks."""

    @abstractmethod
    def live_passes(self, stage: Value, n_stages: int, interleave: Value, micro_batches: Value) -> Value:
        """The most forward passes whose activations a stage holds at once."""

    def live_losses(self, micro_batches: Value) -> Value:
        """The most micro-batches whose logits the stage with the loss holds at once."""
        return 1

    def faults(self, n_stages: Any, interleave: Any, micro_batches: Any) -> Iterator[tuple[Any, str]]:
        """For each rule: where it is broken, and what to say then, as a format for the layout."""
        yield (interleave > 1) & (n_stages == 1), "interleave {0.interleave} needs pp above 1"
        yield (
            (interleave > 1) & (micro_batches % n_stages > 0),
            "to interleave, pp {0.pp} must divide the count of micro-batches, {0.micro_batches:.0f}",
        )


class Table(NamedTuple):
    """All the passes of a pipeline, stage after stage, with the `stage` of each."""

    passes: Passes
    stage: Ints
    source: Ints  # The row of the pass whose output it receives, or -1.
    destination: Ints  # Where its own output goes: NEXT, PREVIOUS or NOWHERE.
    sent_after: Ints  # The row after which that is sent.
    ends_chunk: Flags  # Whether it completes the gradients of its chunk on its stage.
    partner: Ints  # The row of the pass that hides its communication, or -1.


def table_of(schedule: PipelineSchedule, n_stages: int, interleave: int, micro_batches: int) -> Table:
    by_stage = [schedule.passes(stage, n_stages, interleave, micro_batches) for stage in range(n_stages)]
    passes = Passes(*map(np.concatenate, zip(*by_stage, strict=True)))
    stage = np.repeat(np.arange(n_stages), [len(each.chunk) for each in by_stage])
    rows, n_chunks = np.arange(len(stage)), n_stages * interleave
    source, destination = _messages(passes, stage, n_stages, n_chunks, micro_batches)
    sent_after = rows + passes.starts_pair if schedule.sends_after_pair else rows

    adds_gradients = rows[(passes.kind == Pass.BACKWARD) | (passes.kind == Pass.WEIGHTS)]
    last_rows = np.full((n_stages, n_chunks), -1)
    np.maximum.at(last_rows, (stage[adds_gradients], passes.chunk[adds_gradients]), adds_gradients)
    ends_chunk = last_rows[stage, passes.chunk] == rows

    partner = np.full(len(rows), -1)
    if schedule.overlaps:
        firsts = rows[passes.starts_pair]
        firsts = firsts[~ends_chunk[firsts + 1]]  # Gradients are sent beside such a pass.
        partner[firsts], partner[firsts + 1] = firsts + 1, firsts
    return Table(passes, stage, source, destination, sent_after, ends_chunk, partner)


def _messages(
    passes: Passes, stage: Ints, n_stages: int, n_chunks: int, micro_batches: int
) -> tuple[Ints, Ints]:
    """The table's `source` and `destination`."""
    direction = np.array([0, 1, 1, 2])[passes.kind]  # Forward, backward, or neither.
    onward, chunk = np.array([1, -1, 0])[direction], passes.chunk + 1

    # The rows by direction, chunk and micro-batch, with a border of -1 on both sides of the chunks.
    rows = np.full((3, n_chunks + 2, micro_batches), -1)
    rows[direction, chunk, passes.micro_batch] = np.arange(len(stage))
    rows[2] = -1
    source = rows[direction, chunk - onward, passes.micro_batch]
    is_received = rows[direction, chunk + onward, passes.micro_batch] >= 0

    entered_at_the_end = passes.chunk % n_stages != stage
    way = np.where((onward > 0) != entered_at_the_end, NEXT, PREVIOUS)
    return source, np.where(is_received, way, NOWHERE)
