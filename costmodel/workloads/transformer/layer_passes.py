"""One layer's passes as blocks, with the collectives of tp, cp and ep in their places."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

from costmodel.inputs.expressions import name
from costmodel.inputs.expressions.arithmetic import Value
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
    """A pass without its exchanges of tokens."""

    on_the_gpu: Work
    on_the_host: Work


class _Part(NamedTuple):
    """A share of a collective's bytes, and what that adds to its title."""

    share: Value = 1
    suffix: str = ""


_WHOLE = _Part()


class LayerPasses:
    """Where a collective is overlapped, one share of it runs beside the computing, and the rest after that.

    The rest stands for a piece that nothing can hide, and for the SMs that it takes from the kernels.
    """

    def __init__(self, blocks: Blocks, layout: JobLayout, layer: Layer) -> None:
        self._blocks, self._layout, self._layer, self._batch = blocks, layout, layer, layout.batch
        self._work, self.alone = cache(self._new_work), cache(self._new_alone)
        self._tp_collectives = cache(self._new_tp_collectives)

    def _new_alone(self, kind: Pass) -> Work:
        """A pass that waits for its exchanges."""
        blocks = self._blocks
        if kind == Pass.WEIGHTS:
            return blocks.in_turn(*kernels_of(kind, self._gemms(BACKWARD)))
        (dispatch, combine), work = self._exchanges(_WHOLE), self._work(kind)
        itself = blocks.beside(blocks.in_turn(dispatch, work.on_the_gpu, combine), work.on_the_host)
        if kind == Pass.FORWARD:
            return itself
        return blocks.in_turn(self._recomputed(self.alone(Pass.FORWARD)), itself)

    def paired(self, backward: Pass) -> tuple[Work, Work]:
        """A forward and a backward pass of different micro-batches, whose four exchanges run beside them.

        As in Megatron-LM, a whole backward pass hides three of them, since it is about twice as long.
        """
        blocks, (hidden, exposed) = self._blocks, _parts("compute.ep_hidden")
        dispatch, combine = both = self._exchanges(hidden)

        def overlapped(kind: Pass, *exchanges: Work) -> Work:
            work = self._work(kind)
            hiding = blocks.beside(work.on_the_gpu, blocks.in_turn(*exchanges))
            return blocks.beside(blocks.in_turn(hiding, *self._exchanges(exposed)), work.on_the_host)

        recomputed = self._recomputed(overlapped(Pass.FORWARD, *both))
        if backward == Pass.BACKWARD:
            first, second = overlapped(Pass.FORWARD, combine), overlapped(backward, dispatch, *both)
        else:
            first, second = overlapped(Pass.FORWARD, *both), overlapped(backward, *both)
        return first, blocks.in_turn(recomputed, second)

    def tp_gather(self, part: _Part = _WHOLE) -> Work:
        return self._tp("all_gather", part) if self._layout.sequence_parallel else None

    def tp_sum(self, part: _Part = _WHOLE) -> Work:
        return self._tp("reduce_scatter" if self._layout.sequence_parallel else "all_reduce", part)

    def _new_work(self, kind: Pass) -> _Work:
        blocks, layer, batch = self._blocks, self._layer, self._batch
        direction = FORWARD if kind == Pass.FORWARD else BACKWARD
        gemms = kernels_of(kind, self._gemms(direction))
        elementwise = [layer.elementwise(batch, direction), *layer.quantization(batch, direction)]
        elementwise += self._sorting

        # The host launches kernels while the GPU runs earlier ones, but a share of each is not hidden.
        n_launches = layer.launches(direction) + layer.quantization_launches(direction)
        launches = name("compute.kernel_launch") * n_launches
        if n_launches := layer.expert_launches(direction):
            launches += name("compute.expert_launch") * n_launches
        unhidden, delay = name("compute.unhidden_launches"), blocks.operations.delay
        kernels = [*gemms, *layer.attention(batch, direction), *elementwise]
        on_the_host = blocks.in_turn(
            delay(f"{direction.name} launches", launches),
            *(kernel.scaled(unhidden, f"unhidden {kernel.title}") for kernel in kernels),
        )
        on_the_gpu = blocks.in_turn(
            self._with_tp_collectives(gemms),
            self._attention(direction),
            *elementwise,
            delay(f"unhidden {direction.name} launches", unhidden * launches),
            self._wait_for_counts(),
        )
        return _Work(on_the_gpu, on_the_host)

    def _gemms(self, direction: Direction) -> list[Kernel]:
        dense, *experts = self._layer.gemms(self._batch, direction)
        return [dense, *(kernel.scaled(1 / name("compute.expert_efficiency")) for kernel in experts)]

    def _with_tp_collectives(self, gemms: Sequence[Kernel]) -> Work:
        """Even without `tp_overlap`, a few of the GEMMs may run beside them."""
        blocks, few = self._blocks, name("compute.tp_overlap")
        hidden, waited_for = None, self._tp_collectives(_WHOLE)
        if self._layout.tp_overlap and waited_for is not None:
            hidden, waited_for = map(self._tp_collectives, _parts("compute.tp_hidden"))
        first = blocks.in_turn(*(kernel.scaled(few, f"{kernel.title} beside tp") for kernel in gemms))
        rest = blocks.in_turn(*(kernel.scaled(1 - few) for kernel in gemms))
        return blocks.in_turn(blocks.beside(first, waited_for), blocks.beside(rest, hidden))

    def _recomputed(self, forward_pass: Work) -> Work:
        """What comes before a backward pass."""
        blocks, layout = self._blocks, self._layout
        cheap_modules = self._layer.recomputation(self._batch) if layout.flash else []
        return blocks.in_turn(
            blocks.repeated(layout.recomputes(FULL), forward_pass),
            blocks.repeated(layout.recomputes(SELECTIVE), self._attention(FORWARD), *cheap_modules),
        )

    def _attention(self, direction: Direction) -> Work:
        """Keys and values are gathered beside it, and backward their gradients are scattered."""
        blocks, groups, size = self._blocks, self._layout.groups("cp"), self._layer.context_bytes(self._batch)
        collectives = ["all_gather"] if direction is FORWARD else ["all_gather", "reduce_scatter"]
        exchange = blocks.in_turn(*(blocks.collective(f"cp {each}", groups, size) for each in collectives))
        return blocks.beside(blocks.in_turn(*self._layer.attention(self._batch, direction)), exchange)

    def _exchanges(self, part: _Part) -> tuple[Work, Work]:
        """Tokens go to their experts as narrow as the GEMMs take them, and come back in 16 bits."""
        layout, routing, groups = self._layout, self._layout.model.routing, self._layout.expert_groups("ep")
        if routing is None or self._layer.routed_share == 0:
            return None, None
        size, element = self._layer.dispatch_bytes(self._batch) * part.share, ELEMENT_BYTES[layout.dtype]
        if layout.dispatch == DEEPEP:
            there, back, size = "dispatch", "combine", size / routing.top_k  # Each token counts once.
        else:
            there, back, routing = "all_to_all", "all_to_all", None
        return (
            self._blocks.collective(
                f"ep {there}{part.suffix}", groups, size * element / 2, math.ceil(element), routing
            ),
            self._blocks.collective(f"ep {back}{part.suffix}", groups, size, 2, routing),
        )

    @property
    def _has_all_to_all(self) -> bool:
        return self._layout.ep > 1 and self._layout.dispatch != DEEPEP and self._layer.routed_share != 0

    @cached_property
    def _sorting(self) -> list[Kernel]:
        received = self._layer.dispatch_bytes(self._batch) * self._layer.etp
        return (
            [Kernel("sorting tokens by expert", 0, _SORTING_BYTES * received)] if self._has_all_to_all else []
        )

    def _wait_for_counts(self) -> Work:
        """The host needs the counts of tokens to start an all-to-all, so it cannot run ahead of the GPU."""
        if not self._has_all_to_all:
            return None
        seconds = name("compute.all_to_all_sync") * self._layer.routed_share
        return self._blocks.operations.delay("wait for the counts of tokens", seconds)

    def _new_tp_collectives(self, part: _Part) -> Work:
        """A gather and a sum around each block. Where layers differ, the mean one has a fraction of those."""
        blocks, n_sums = self._blocks, self._n_tp_sums(self._layer)
        count = max(1, round(self._n_tp_sums(self._layout.layer())))
        each = part if n_sums == count else _Part(part.share * n_sums / count, f" layer{part.suffix}")
        around_blocks = blocks.repeated(count, self.tp_gather(each), self.tp_sum(each)) if n_sums else None
        return blocks.in_turn(around_blocks, self._pooling(part))

    @property
    def _pools_tokens(self) -> bool:
        """Whether the experts lie on other groups than the rest of the layer."""
        layout = self._layout
        return layout.model.experts > 1 and (layout.ep > 1 or layout.expert_tp != layout.tp)

    def _n_tp_sums(self, layer: Layer) -> Value:
        """With sequence parallelism, a rank routes the tokens that it holds. Shared experts need them all."""
        layout, routing = self._layout, self._layout.model.routing
        needs_all_tokens = not routing or routing.shared_ffn or layout.model.parallel
        if self._pools_tokens and layout.sequence_parallel and not needs_all_tokens:
            return layer.tp_sums - layer.routed_share
        return layer.tp_sums

    def _pooling(self, part: _Part) -> Work:
        """The ranks of etp pool their tokens, and sum the outputs."""
        blocks, layout, size = self._blocks, self._layout, self._layer.dispatch_bytes(self._batch)
        if not (self._pools_tokens and size):
            return None
        size *= layout.expert_tp * part.share
        if layout.ep == 1:  # Tokens are pooled before they are copied for each of their experts.
            size /= layout.model.top_k
        titles = (f"tp {each} experts{part.suffix}" for each in ("all_gather", "reduce_scatter"))
        return blocks.in_turn(*(blocks.collective(each, layout.expert_groups("tp"), size) for each in titles))

    def _tp(self, collective: str, part: _Part) -> Work:
        size = self._layer.activation_bytes(self._batch) * part.share
        return self._blocks.collective(f"tp {collective}{part.suffix}", self._layout.groups("tp"), size)


def _parts(setting: str) -> tuple[_Part, _Part]:
    """The share of an overlapped collective that is hidden, and the rest."""
    return _Part(name(setting), " hidden"), _Part(1 - name(setting), " exposed")


def kernels_of(kind: Pass, gemms: Sequence[Kernel]) -> list[Kernel]:
    """What a pass runs of its direction's GEMMs. Half of the backward ones are for the weights."""
    if kind in (Pass.FORWARD, Pass.BACKWARD):
        return list(gemms)
    return [kernel.scaled(0.5, f"{kernel.title} for {kind.name.lower()}") for kernel in gemms]
