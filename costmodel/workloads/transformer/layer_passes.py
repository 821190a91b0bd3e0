"""One layer's passes as blocks, with the collectives of tp, cp and ep in their places."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

from costmodel.inputs.expressions import call, name
from costmodel.programs.operations import Kernel
from costmodel.programs.passes import Pass
from costmodel.studies.training import DEEPEP
from costmodel.workloads.transformer.blocks import Blocks, Work
from costmodel.workloads.transformer.layer import BACKWARD, ELEMENT_BYTES, FORWARD, Direction, Layer
from costmodel.workloads.transformer.layout import FULL, SELECTIVE, JobLayout

# For each byte of a 16-bit token that an all-to-all delivers. They arrive by sender, so they are read and
# written to sort them by expert, and again on their way back.
_SORTING_BYTES = 4


class _Work(NamedTuple):
    """A pass without its exchanges. They can run beside what is `hiding`, but `unhiding` needs the memory."""

    hiding: Work
    unhiding: Work
    on_the_host: Work


class LayerPasses:
    def __init__(self, blocks: Blocks, layout: JobLayout, layer: Layer) -> None:
        self._blocks, self._layout, self._layer, self._batch = blocks, layout, layer, layout.batch
        self._work, self.alone = cache(self._new_work), cache(self._new_alone)

    def _new_alone(self, kind: Pass) -> Work:
        """A pass that waits for its exchanges."""
        blocks = self._blocks
        if kind == Pass.WEIGHTS:
            return blocks.in_turn(*kernels_of(kind, self._layer.gemms(self._batch, BACKWARD)))
        dispatch, combine = self._exchanges
        hiding, unhiding, on_the_host = self._work(kind)
        itself = blocks.beside(blocks.in_turn(dispatch, hiding, unhiding, combine), on_the_host)
        if kind == Pass.FORWARD:
            return itself
        return blocks.in_turn(self._recomputed(self.alone(Pass.FORWARD)), itself)

    def paired(self, backward: Pass) -> tuple[Work, Work]:
        """A forward and a backward pass of different micro-batches, whose four exchanges run beside them.

        As in Megatron-LM, a whole backward pass hides three of them, since it is about twice as long.
        """
        dispatch, combine = both = self._exchanges
        if backward == Pass.BACKWARD:
            beside_forward, beside_backward = [combine], [dispatch, *both]
        else:
            beside_forward, beside_backward = [*both], [*both]
        recomputed = self._recomputed(self._overlapped(Pass.FORWARD, both))
        return (
            self._overlapped(Pass.FORWARD, beside_forward),
            self._blocks.in_turn(recomputed, self._overlapped(backward, beside_backward)),
        )

    def tp_gather(self, share: float = 1) -> Work:
        return self._tp("all_gather", share) if self._layout.sequence_parallel else None

    def tp_sum(self, share: float = 1) -> Work:
        return self._tp("reduce_scatter" if self._layout.sequence_parallel else "all_reduce", share)

    def _overlapped(self, kind: Pass, exchanges: Sequence[Work]) -> Work:
        blocks, (hiding, unhiding, on_the_host) = self._blocks, self._work(kind)
        on_the_gpu = blocks.in_turn(blocks.beside(hiding, blocks.in_turn(*exchanges)), unhiding)
        return blocks.beside(on_the_gpu, on_the_host)

    def _new_work(self, kind: Pass) -> _Work:
        blocks, layer, batch = self._blocks, self._layer, self._batch
        direction = FORWARD if kind == Pass.FORWARD else BACKWARD
        gemms = kernels_of(kind, layer.gemms(batch, direction))
        elementwise = [layer.elementwise(batch, direction), *self._sorting]

        overlap = name("compute.tp_overlap")
        if self._layout.tp_overlap:
            overlap = call("max", overlap, name("compute.tp_pipelining"))
        beside_tp = (kernel.scaled(overlap, f"{kernel.title} beside tp") for kernel in gemms)
        hiding = blocks.in_turn(
            blocks.beside(blocks.in_turn(*beside_tp), self._tp_collectives),
            self._attention(direction),
            *(kernel.scaled(1 - overlap) for kernel in gemms),
        )

        # The host launches kernels while the GPU runs earlier ones, but a share of each is not hidden.
        launches = name("compute.kernel_launch") * layer.launches(direction)
        unhidden, delay = name("compute.unhidden_launches"), blocks.operations.delay
        kernels = [*gemms, *layer.attention(batch, direction), *elementwise]
        on_the_host = blocks.in_turn(
            delay(f"{direction.name} launches", launches),
            *(kernel.scaled(unhidden, f"unhidden {kernel.title}") for kernel in kernels),
        )
        unhiding = blocks.in_turn(
            *elementwise, delay(f"unhidden {direction.name} launches", unhidden * launches)
        )
        return _Work(hiding, unhiding, on_the_host)

    def _recomputed(self, forward_pass: Work) -> Work:
        """What comes before a backward pass."""
        blocks, layout = self._blocks, self._layout
        selective = [
            self._attention(FORWARD),
            *(self._layer.recomputation(self._batch) if layout.flash else ()),
        ]
        return blocks.in_turn(
            blocks.repeated(layout.recomputes(FULL), forward_pass),
            blocks.repeated(layout.recomputes(SELECTIVE), *selective),
        )

    def _attention(self, direction: Direction) -> Work:
        """Keys and values are gathered beside it, and backward their gradients are scattered."""
        blocks, groups, size = self._blocks, self._layout.groups("cp"), self._layer.context_bytes(self._batch)
        collectives = ["all_gather"] if direction is FORWARD else ["all_gather", "reduce_scatter"]
        exchange = blocks.in_turn(*(blocks.collective(f"cp {each}", groups, size) for each in collectives))
        return blocks.beside(blocks.in_turn(*self._layer.attention(self._batch, direction)), exchange)

    @cached_property
    def _exchanges(self) -> tuple[Work, Work]:
        """Tokens go to their experts as narrow as the GEMMs take them, and come back in 16 bits."""
        layout, routing, groups = self._layout, self._layout.model.routing, self._layout.expert_groups("ep")
        if routing is None:
            return None, None
        size, narrowing = self._layer.dispatch_bytes(self._batch), ELEMENT_BYTES[layout.dtype] / 2
        collective, itemsize = self._blocks.collective, math.ceil(ELEMENT_BYTES[layout.dtype])
        if layout.dispatch == DEEPEP:  # Its size counts each token once.
            return (
                collective("ep dispatch", groups, size / routing.top_k * narrowing, itemsize, routing),
                collective("ep combine", groups, size / routing.top_k, 2, routing),
            )
        return collective("ep all_to_all", groups, size * narrowing, itemsize), collective(
            "ep all_to_all", groups, size
        )

    @cached_property
    def _sorting(self) -> list[Kernel]:
        if self._layout.ep == 1 or self._layout.dispatch == DEEPEP:
            return []
        received = self._layer.dispatch_bytes(self._batch) * self._layer.etp
        return [Kernel("sorting tokens by expert", 0, _SORTING_BYTES * received)]

    @cached_property
    def _tp_collectives(self) -> Work:
        """A gather and a sum around each block. Ranks of etp pool their tokens, and sum the outputs."""
        blocks, layout, layer = self._blocks, self._layout, self._layer
        n_sums, pooling, routing = layer.tp_sums, None, layout.model.routing
        if routing and (layout.ep > 1 or layer.etp != layout.tp):
            if layout.sequence_parallel and not routing.shared_ffn and not layout.model.parallel:
                n_sums -= layer.routed_share  # Each rank routes the tokens that it already holds.
            size = layer.dispatch_bytes(self._batch) * layer.etp
            if layout.ep == 1:  # Tokens are pooled before they are copied for each of their experts.
                size /= routing.top_k
            titles, groups = (
                ("tp all_gather experts", "tp reduce_scatter experts"),
                layout.expert_groups("tp"),
            )
            pooling = blocks.in_turn(*(blocks.collective(title, groups, size) for title in titles))
        # Where layers differ, the mean one has a fraction of a sum.
        count = max(1, round(n_sums))
        return blocks.in_turn(
            blocks.repeated(count, self.tp_gather(n_sums / count), self.tp_sum(n_sums / count)), pooling
        )

    def _tp(self, collective: str, share: float) -> Work:
        title = f"tp {collective}" if share == 1 else f"tp {collective} layer"
        size = self._layer.activation_bytes(self._batch) * share
        return self._blocks.collective(title, self._layout.groups("tp"), size)


def kernels_of(kind: Pass, gemms: Sequence[Kernel]) -> list[Kernel]:
    """What a pass runs of its direction's GEMMs. Half of the backward ones are for the weights."""
    if kind in (Pass.FORWARD, Pass.BACKWARD):
        return list(gemms)
    return [kernel.scaled(0.5, f"{kernel.title} for {kind.name.lower()}") for kernel in gemms]
