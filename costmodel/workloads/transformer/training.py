"""A training step as a program: a pipeline whose stages run their layers on their real groups."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import cache, cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from costmodel.inputs.expressions import name
from costmodel.inputs.expressions.arithmetic import Value, where
from costmodel.programs.groups import class_of
from costmodel.programs.operations import Kernel, Quantity
from costmodel.programs.passes import MIRROR, NEXT, PREVIOUS, Pass
from costmodel.programs.pipeline import Pieces, Pipeline, Stage, receivers_of
from costmodel.programs.program import Program
from costmodel.workloads.transformer.blocks import Blocks, Operations, Work
from costmodel.workloads.transformer.layer import BACKWARD, ELEMENT_BYTES, FORWARD, Layer
from costmodel.workloads.transformer.layer_passes import LayerPasses, kernels_of
from costmodel.workloads.transformer.layout import Copies, JobLayout, Spacing
from costmodel.workloads.transformer.placement import Placement

_GATHER_BYTES = 8  # For each sharded weight: it is received, passed on, and copied out of the buffer.
_SCATTER_BYTES = 12  # For each sharded gradient: it is copied into the buffer, received, added and passed on.
_ADAM_BYTES = 38  # For each parameter: the gradient's norm, the update in fp32, a 16-bit copy, and zeroing.


def training_step(
    placement: Placement, layout: JobLayout, layer: Layer
) -> tuple[Program, dict[str, Quantity]]:
    """The program, and the sizes and delays that it names. A collective's title starts with "tp" or such."""
    operations, schedule = Operations(placement), layout.pipeline_schedule
    placed_alike, alike_sends = _alike_stages(placement, schedule.is_mirrored)
    kinds, written = list(zip(placed_alike, layout.stage_layers.first_alike, strict=True)), {}
    for placed, like in dict.fromkeys(kinds):
        writer = _StageWriter(Blocks(operations, placed), layout, layout.on_stage(layer, like))
        written[placed, like] = writer.stage()
    send_activations = cache(
        partial(operations.send, "pp send", layer.boundary_bytes(layout.batch) / layout.tp)
    )
    send_gradients = cache(partial(operations.send, "pp gradients", _mirrored_bytes(layout, layer)))
    stages = []
    for s, ends in enumerate(alike_sends):
        sends = (
            send_activations(*ends[NEXT]),
            send_activations(*ends[PREVIOUS]),
            send_gradients(*ends[MIRROR]),
        )
        stages.append(written[kinds[s]]._replace(on=s + 1, sends=sends))
    pipeline = Pipeline(
        "step", schedule, tuple(stages), layout.model.layers, layout.interleave, layout.micro_batches
    )
    program = Program.of_graph(placement.machine.network, operations.sets, operations.written, pipeline)
    return program, operations.quantities


def _updated_by_a_rank(layout: JobLayout, parameters: Value, copies: Copies) -> Value:
    """Of some parameters, those that a rank updates."""
    return parameters / (1 + layout.has_zero(1) * (copies.shard - 1))


def _mirrored_bytes(layout: JobLayout, layer: Layer) -> Value:
    """The gradients that a rank exchanges with its mirror: those that it updates, of two mean stages."""
    if not layout.pipeline_schedule.is_mirrored:
        return 0
    dense = _updated_by_a_rank(layout, layout.model.layers * layer.dense + 2 * layer.table, layout.copies)
    routed = _updated_by_a_rank(layout, layout.model.layers * layer.experts, layout.expert_copies)
    return _gradient_bytes(layout) * 2 * (dense + routed) / layout.pp


def _gradient_bytes(layout: JobLayout) -> int:
    """Once a step, Megatron-LM sums the gradients of bf16 in fp32."""
    return 2 if layout.dtype == "fp16" else 4


class _Sharding(NamedTuple):
    """A collective on the parameters of each piece, and the kernel that copies a layer's for it."""

    collective: Pieces[Work]
    copying: Work


class _StageWriter:
    def __init__(self, blocks: Blocks, layout: JobLayout, layer: Layer) -> None:
        self._blocks, self._layout, self._layer = blocks, layout, layer
        self._passes = LayerPasses(blocks, layout, layer)

    def stage(self) -> Stage:
        blocks, schedule = self._blocks, self._layout.pipeline_schedule
        # All wait for the longest of the ranks' delays, whose mean is the n-th harmonic number times one's.
        longest = float(np.reciprocal(np.arange(1.0, self._layout.gpus + 1)).sum())
        start = blocks.operations.delay("step overhead", name("compute.step_overhead") * longest)

        kinds = list(Pass) if schedule.splits_backward else [Pass.FORWARD, Pass.BACKWARD]
        paired = []
        if schedule.overlaps:
            pair = zip(
                (Pass.FORWARD, schedule.paired_backward),
                self._passes.paired(schedule.paired_backward),
                strict=True,
            )
            paired = [blocks.index(self._with_sharding(kind, work)) for kind, work in pair]
        *passes, gradients, update = (
            Pieces(*map(blocks.index, pieces))
            for pieces in (*map(self._pass, kinds), self._gradients(), self._update())
        )
        return Stage(blocks.on, start, tuple(passes), tuple(paired), gradients, update)

    def _pass(self, kind: Pass) -> Pieces[Work]:
        blocks, layer, batch, passes = self._blocks, self._layer, self._layout.batch, self._passes
        of_layer = self._with_sharding(kind, passes.alone(kind))
        if kind == Pass.FORWARD:
            fetch = self._fetch.collective
            loss = blocks.beside(blocks.in_turn(*layer.head(batch, FORWARD)), fetch.loss)
            embedding = blocks.in_turn(fetch.embedding, *layer.embedding(batch, FORWARD), passes.tp_sum())
            return Pieces(embedding, of_layer, blocks.in_turn(passes.tp_gather(), loss))

        head, softmax = layer.head(batch, BACKWARD)
        embedding = None
        loss = blocks.in_turn(*kernels_of(kind, [head]), None if kind == Pass.WEIGHTS else softmax)
        if kind != Pass.INPUTS:
            scatter = self._scatter.collective
            embedding = blocks.in_turn(*layer.embedding(batch, BACKWARD), scatter.embedding)
            loss = blocks.beside(loss, scatter.loss)
        if kind != Pass.WEIGHTS:
            embedding = blocks.in_turn(passes.tp_gather(), embedding)
            loss = blocks.in_turn(loss, passes.tp_sum())
        return Pieces(embedding, of_layer, loss)

    def _with_sharding(self, kind: Pass, work: Work) -> Work:
        """ZeRO 3 fetches weights a layer ahead. ZeRO 2 and 3 scatter gradients a layer behind."""
        blocks, needed = self._blocks, []
        if kind != Pass.WEIGHTS:
            needed.append(self._fetch)
        if kind in (Pass.BACKWARD, Pass.WEIGHTS):
            needed.append(self._scatter)
        return blocks.beside(
            blocks.in_turn(work, *(each.copying for each in needed)),
            blocks.in_turn(*(each.collective.layer for each in needed)),
        )

    def _gradients(self) -> Pieces[Work]:
        """Below ZeRO 2, whole gradients are summed once a step. With ZeRO, so are the shards of replicas."""
        layout, itemsize = self._layout, _gradient_bytes(self._layout)
        summed = self._of_weights(layout.zero_is(0), "all_reduce", itemsize, lambda copies: copies.spacing)
        scattered = self._of_weights(layout.zero_is(1), "reduce_scatter", itemsize)
        among_replicas = self._of_weights(
            layout.has_zero(1), "all_reduce", itemsize, lambda copies: copies.replicating, of_shards=True
        )
        return Pieces(*map(self._blocks.in_turn, summed, scattered, among_replicas))

    def _update(self) -> Pieces[Work]:
        """The optimizer's step. With ZeRO 1 or 2, the new weights are then gathered."""
        layout, layer = self._layout, self._layer
        dense = _updated_by_a_rank(layout, layer.dense, layout.copies)
        experts = _updated_by_a_rank(layout, layer.experts, layout.expert_copies)
        of_layer = Kernel("update layer", 0, _ADAM_BYTES * (dense + experts))
        of_table = Kernel(
            "update table", 0, _ADAM_BYTES * _updated_by_a_rank(layout, layer.table, layout.copies)
        )
        gather = self._of_weights(layout.zero_is(1) + layout.zero_is(2), "all_gather", self._weight_bytes)
        return Pieces(*map(self._blocks.in_turn, (of_table, of_layer, of_table), gather))

    @property
    def _weight_bytes(self) -> int:
        """Weights are gathered in fp8 where the GEMMs need no more."""
        return math.ceil(ELEMENT_BYTES[self._layout.dtype])

    @cached_property
    def _fetch(self) -> _Sharding:
        copied = _GATHER_BYTES * self._weight_bytes / 2
        return self._sharding(3, "all_gather", self._weight_bytes, "copied weights", copied)

    @cached_property
    def _scatter(self) -> _Sharding:
        return self._sharding(2, "reduce_scatter", 2, "copied gradients", _SCATTER_BYTES)

    def _sharding(self, zero: int, collective: str, itemsize: int, copy: str, bytes_each: float) -> _Sharding:
        """From ZeRO stage `zero` on."""
        layout, layer = self._layout, self._layer
        sharded = where(layout.copies.shard > 1, layer.dense, 0)
        sharded = sharded + where(layout.expert_copies.shard > 1, layer.experts, 0)
        copying = Kernel(copy, 0, bytes_each * sharded) if sharded else None
        times = layout.has_zero(zero)
        return _Sharding(self._of_weights(times, collective, itemsize), self._blocks.repeated(times, copying))

    def _of_weights(
        self,
        times: Value,
        collective: str,
        itemsize: int,
        groups_of: Callable[[Copies], Spacing] = lambda copies: copies.sharing,
        of_shards: bool = False,
    ) -> Pieces[Work]:
        """A collective on the parameters of each piece, among some of the ranks that hold copies of them."""
        blocks, layout, layer = self._blocks, self._layout, self._layer
        if times == 0:
            return Pieces(None, None, None)

        def of(what: str, count: Value, copies: Copies, itemsize: int) -> Work:
            if of_shards:
                what, count = f"shards of {what}", count / copies.shard
            return blocks.collective(f"dp {collective} {what}", groups_of(copies), itemsize * count, itemsize)

        dense = of("layer", layer.dense, layout.copies, itemsize)
        experts = of("experts", layer.experts, layout.expert_copies, itemsize)
        table = blocks.repeated(times, of("table", layer.table, layout.copies, max(itemsize, 2)))
        return Pieces(table, blocks.repeated(times, dense, experts), table)


_Ends = tuple[int, int]  # A stage that sends, and the one that receives.


@lru_cache(maxsize=256)
def _alike_stages(placement: Placement, is_mirrored: bool) -> tuple[list[int], list[list[_Ends]]]:
    """For each stage, the first that lies alike on the machine. The same for each of its sends."""
    machine, stages = placement.machine, placement.stages
    first_stage: dict[Hashable, int] = {}
    first_ends: dict[Hashable, _Ends] = {}

    def ends_like(sender: int, receiver: int) -> _Ends:
        return first_ends.setdefault(
            class_of(machine, stages[[sender, receiver]].ravel()), (sender, receiver)
        )

    def sends_of(s: int) -> list[_Ends]:
        following, previous, mirror = receivers_of(s, len(stages))
        return [
            ends_like(s, following),
            ends_like(s, previous),
            ends_like(s, mirror) if is_mirrored else (s, s),
        ]

    first_alike = [first_stage.setdefault(class_of(machine, ranks), s) for s, ranks in enumerate(stages)]
    return first_alike, [sends_of(s) for s in range(len(stages))]
