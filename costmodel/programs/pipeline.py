"""A pipeline: micro-batches that pass forward and backward through chunks of layers, on several stages."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from costmodel.inputs.expressions.arithmetic import Value, at_least, floor, larger, smaller
from costmodel.programs.passes import Pass, PipelineSchedule

T = TypeVar("T")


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

    def pieces_of_stage(self, stage: Value, is_mirrored: bool = False) -> Pieces[Value]:
        """How many of each piece a stage holds."""
        last = self.n_stages - 1
        pieces = Pieces(1 - at_least(stage, 1), self.layers_of_stage(stage), at_least(stage, last))
        if not is_mirrored:
            return pieces
        return Pieces(*(a + b for a, b in zip(pieces, self.pieces_of_stage(last - stage), strict=True)))


class Stage(NamedTuple):
    """What some ranks do, as indices into a program's operations. `on` is their set, in rising order.

    After `start`, a stage runs its passes one at a time: the block of each piece of the chunk, and then a
    send to the stage that has the next chunk. In a pair of passes, as many layers as both have run their
    `paired` blocks instead. In a chunk's last backward pass, each piece's `gradients` queue up behind its
    block, and run beside the rest. When all have ended, a mirrored stage exchanges them with its mirror, and
    `update` runs for each piece.

    Stages whose ranks lie alike on the machine have the same operations, written for the first of them.
    """

    on: int
    start: int
    passes: tuple[Pieces[int], ...]  # By `Pass`. The last two are there if the schedule splits backward.
    paired: tuple[int, ...]  # A layer's blocks in the first and in the second pass, if the schedule overlaps.
    gradients: Pieces[int]
    update: Pieces[int]
    sends: tuple[int, ...] = ()  # To NEXT, PREVIOUS and MIRROR, or -1 where there is none.

    @property
    def blocks(self) -> tuple[int, ...]:
        in_passes = (block for pieces in self.passes for block in pieces)
        return self.start, *in_passes, *self.paired, *self.gradients, *self.update


@dataclass(frozen=True, eq=False)
class Pipeline:
    """`interleave` is the count of chunks on a stage. It and `micro_batches` may be expressions."""

    title: str
    schedule: PipelineSchedule
    stages: tuple[Stage, ...]
    layers: int
    interleave: Value
    micro_batches: Value

    def receivers(self, stage: int) -> tuple[int, int, int]:
        return receivers_of(stage, len(self.stages))

    def steady_passes(self, stage: Stage) -> list[Pieces[int]]:
        """The blocks of a micro-batch in the steady state. Any other has the same work, and hides less."""
        if not self.schedule.overlaps:
            return [stage.passes[Pass.FORWARD], stage.passes[Pass.BACKWARD]]
        kinds = Pass.FORWARD, self.schedule.paired_backward
        pair = [stage.passes[k]._replace(layer=layer) for k, layer in zip(kinds, stage.paired, strict=True)]
        return [*pair, stage.passes[Pass.WEIGHTS]] if Pass.INPUTS in kinds else pair

    @property
    def stages_that_may_be_busiest(self) -> list[int]:
        """Those between the first and the last have no fewer layers the later they come."""
        last = len(self.stages) - 1
        if self.schedule.is_mirrored:
            return list(range(last + 1))
        latest_of_kind = {stage.blocks: s for s, stage in enumerate(self.stages[:last])}
        return sorted({0, *latest_of_kind.values(), last})


def receivers_of(stage: int, n_stages: int) -> tuple[int, int, int]:
    """The stages that are a stage's NEXT, PREVIOUS and MIRROR."""
    return (stage + 1) % n_stages, (stage - 1) % n_stages, n_stages - 1 - stage
