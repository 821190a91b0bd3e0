"""A training step as a program: a pipeline whose stages run their layers on their real groups."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from costmodel.inputs.expressions import Expr, name
from costmodel.inputs.expressions.arithmetic import Value, as_expr
from costmodel.machines import Machine
from costmodel.programs.collective import Call
from costmodel.programs.groups import class_of
from costmodel.programs.operations import CollectiveOperation, Delay, Kernel, Quantity, Repeat, Run, Send
from costmodel.programs.pipeline import Pieces, Pipeline, Stage
from costmodel.programs.program import Operation, Program
from costmodel.workloads.transformer.layer import BACKWARD, FORWARD, Direction, Layer
from costmodel.workloads.transformer.layout import FULL, SELECTIVE, JobLayout
from costmodel.workloads.transformer.pipelines.one_f_one_b import OneFOneB
from schedules.arrays import Ints
from schedules.collectives import Request
from schedules.network.groups import Group, by_shape, groups_over
from schedules.steps.schedule import Amount

_GATHER_BYTES = 8  # For each sharded weight: it is received, passed on, and copied out of the buffer.
_SCATTER_BYTES = 12  # For each sharded gradient: it is copied into the buffer, received, added and passed on.
_ADAM_BYTES = 38  # For each parameter: the gradient's norm, the update in fp32, a 16-bit copy, and zeroing.

Work = int | Kernel | None  # An operation by its index, a kernel, or nothing.


class Spacing(NamedTuple):
    """A group has `size` ranks that lie `stride` apart. It may have `times` such runs, `gap` runs apart."""

    stride: int
    size: int
    gap: int = 1
    times: int = 1


def training_step(machine: Machine, layout: JobLayout, layer: Layer) -> tuple[Program, dict[str, Quantity]]:
    """The program, and the sizes and delays that it names. A collective's title starts with "tp" or such."""
    step = _Step(machine, layout, layer)
    first_alike, first_alike_sends = _alike_stages(machine, layout.gpus // layout.pp, layout.pp)
    written = {s: _StageWriter(step, s).stage() for s in dict.fromkeys(first_alike)}
    send = cache(step.send)
    stages = tuple(
        written[first_alike[s]]._replace(on=s + 1, sends=(send(*forward), send(*backward), -1))
        for s, (forward, backward) in enumerate(first_alike_sends)
    )
    pipeline = Pipeline(
        "step", OneFOneB(), stages, layout.model.layers, layout.interleave, layout.micro_batches
    )
    return Program.of_graph(machine.network, step.sets, step.operations, pipeline), step.quantities


class _Step:
    """What the stages of one step have in common. Methods that add an operation return its index."""

    def __init__(self, machine: Machine, layout: JobLayout, layer: Layer) -> None:
        self.machine, self.layout, self.layer = machine, layout, layer
        ranks = np.arange(layout.gpus)
        self.sets = [ranks, *ranks.reshape(layout.pp, -1)]  # All the ranks, and then each stage's.
        self.operations: list[Operation] = []
        self.quantities: dict[str, Quantity] = {}
        self._by_title: dict[str, int] = {}

    def add(self, operation: Operation) -> int:
        self.operations.append(operation)
        return len(self.operations) - 1

    def once(self, operation: Kernel | Delay) -> int:
        """A kernel or a delay is the same on every stage, and is known by its title."""
        if operation.title not in self._by_title:
            self._by_title[operation.title] = self.add(operation)
        return self._by_title[operation.title]

    def delay(self, title: str, seconds: Expr) -> int:
        self.quantities[title] = Quantity(seconds)
        return self.once(Delay(title, Amount(title, 0, 1)))

    def send(self, sender: int, receiver: int) -> int:
        """Each rank of a stage sends its share of the activations to the same rank of another."""
        if sender == receiver:
            return -1
        size = self.layer.boundary_bytes(self.layout.batch) / self.layout.tp
        self.quantities["pp send"] = Quantity(as_expr(size), 2)
        return self.add(Send("pp send", self.sets[sender + 1], self.sets[receiver + 1], "pp send", None))


class _StageWriter:
    """The blocks of one stage.

    Collectives on groups of one rank, and work that is repeated 0 times, drop out.
    """

    def __init__(self, step: _Step, stage: int) -> None:
        self._step, self._on, self._layout, self._layer = step, stage + 1, step.layout, step.layer
        self._collectives: dict[str, int] = {}

    def stage(self) -> Stage:
        # All wait for the longest of the ranks' delays, whose mean is the n-th harmonic number times one's.
        longest = float(np.reciprocal(np.arange(1.0, self._layout.gpus + 1)).sum())
        start = self._step.delay("step overhead", name("compute.step_overhead") * longest)
        forward_layer = self._layer_pass(FORWARD)
        forward, backward, gradients, update = (
            Pieces(*map(self._index, pieces))
            for pieces in (
                self._forward(forward_layer),
                self._backward(forward_layer),
                self._gradients(),
                self._update(),
            )
        )
        return Stage(self._on, start, (forward, backward), (), gradients, update)

    def _forward(self, layer_pass: Work) -> Pieces[Work]:
        """With ZeRO 3, weights are fetched a layer ahead."""
        layer, batch = self._layer, self._layout.batch
        fetch, copy_out = self._sharded(3, "all_gather", "copied weights", _GATHER_BYTES)
        return Pieces(
            self._in_turn(fetch.embedding, *layer.embedding(batch, FORWARD), self._tp_sum()),
            self._beside(self._in_turn(copy_out, layer_pass), fetch.layer),
            self._in_turn(
                self._tp_gather(), self._beside(self._in_turn(*layer.head(batch, FORWARD)), fetch.loss)
            ),
        )

    def _backward(self, forward_pass: Work) -> Pieces[Work]:
        """From ZeRO 2, gradients are scattered a layer behind, in every micro-batch."""
        layout, layer, batch = self._layout, self._layer, self._layout.batch
        fetch, copy_out = self._sharded(3, "all_gather", "copied weights", _GATHER_BYTES)
        scatter, copy_in = self._sharded(2, "reduce_scatter", "copied gradients", _SCATTER_BYTES)
        activations = replace(layer.elementwise(batch, FORWARD), title="recomputed activations")
        on_the_gpu = self._in_turn(
            copy_out,
            self._repeated(layout.recomputes(FULL), forward_pass),
            self._repeated(
                layout.recomputes(SELECTIVE), self._attention(FORWARD), activations if layout.flash else None
            ),
            self._layer_pass(BACKWARD),
            copy_in,
        )
        return Pieces(
            self._in_turn(self._tp_gather(), *layer.embedding(batch, BACKWARD), scatter.embedding),
            self._beside(on_the_gpu, self._in_turn(fetch.layer, scatter.layer)),
            self._in_turn(
                self._beside(self._in_turn(*layer.head(batch, BACKWARD)), scatter.loss), self._tp_sum()
            ),
        )

    def _gradients(self) -> Pieces[Work]:
        """Below ZeRO 2, whole gradients are summed once a step. Megatron-LM sends those of bf16 in fp32."""
        layout, itemsize = self._layout, 2 if self._layout.dtype == "fp16" else 4
        summed = self._of_weights(layout.zero_is(0), "all_reduce", itemsize)
        scattered = self._of_weights(layout.zero_is(1), "reduce_scatter", itemsize)
        return Pieces(*map(self._in_turn, summed, scattered))

    def _update(self) -> Pieces[Work]:
        """The optimizer's step. With ZeRO 1 or 2, the new weights are then gathered."""
        layout, layer = self._layout, self._layer
        dense, routed = (1 + layout.has_zero(1) * (n - 1) for n in (layout.copies, layout.expert_copies))
        of_layer = Kernel("update layer", 0, _ADAM_BYTES * (layer.dense / dense + layer.experts / routed))
        of_table = Kernel("update table", 0, _ADAM_BYTES * layer.table / dense)
        gather = self._of_weights(layout.zero_is(1) + layout.zero_is(2), "all_gather", 2)
        return Pieces(*map(self._in_turn, (of_table, of_layer, of_table), gather))

    def _layer_pass(self, direction: Direction) -> Work:
        layout, layer, batch = self._layout, self._layer, self._layout.batch
        gemms, elementwise = layer.gemms(batch, direction), layer.elementwise(batch, direction)
        overlap = name("compute.tp_overlap")
        # Tokens that have gone to their experts are summed once for each expert.
        further_experts = layout.model.top_k - 1 if layout.ep > 1 else 0
        n_sums = round(layer.tp_sums + layer.routed_share * further_experts)
        experts = self._collective(
            "ep", "all_to_all", Spacing(layout.tp * layout.cp, layout.ep), layer.dispatch_bytes(batch)
        )

        # The host launches kernels while the GPU runs earlier ones, but a share of each is not hidden.
        launches, unhidden = (
            name("compute.kernel_launch") * layer.launches(direction),
            name("compute.unhidden_launches"),
        )
        kernels = [*gemms, *layer.attention(batch, direction), elementwise]
        on_the_host = self._in_turn(
            self._step.delay(f"{direction.name} launches", launches),
            *(kernel.scaled(unhidden, f"unhidden {kernel.title}") for kernel in kernels),
        )
        on_the_gpu = self._in_turn(
            self._beside(
                self._in_turn(*(kernel.scaled(overlap, f"{kernel.title} beside tp") for kernel in gemms)),
                self._repeated(n_sums, self._tp_gather(), self._tp_sum()),
            ),
            self._attention(direction),
            experts,
            *(kernel.scaled(1 - overlap) for kernel in gemms),
            elementwise,
            self._step.delay(f"unhidden {direction.name} launches", unhidden * launches),
            experts,
        )
        return self._beside(on_the_gpu, on_the_host)

    def _attention(self, direction: Direction) -> Work:
        """Keys and values are gathered beside it, and backward their gradients are scattered."""
        layout, layer = self._layout, self._layer
        spacing, size = Spacing(layout.tp, layout.cp), layer.context_bytes(layout.batch)
        collectives = ["all_gather"] if direction is FORWARD else ["all_gather", "reduce_scatter"]
        exchange = self._in_turn(*(self._collective("cp", each, spacing, size) for each in collectives))
        return self._beside(self._in_turn(*layer.attention(layout.batch, direction)), exchange)

    def _tp_gather(self) -> Work:
        return self._tp("all_gather") if self._layout.sequence_parallel else None

    def _tp_sum(self) -> Work:
        return self._tp("reduce_scatter" if self._layout.sequence_parallel else "all_reduce")

    def _tp(self, collective: str) -> Work:
        size = self._layer.activation_bytes(self._layout.batch)
        return self._collective("tp", collective, Spacing(1, self._layout.tp), size)

    def _sharded(self, zero: int, collective: str, copy: str, bytes_each: int) -> tuple[Pieces[Work], Work]:
        """From ZeRO stage `zero` on: a collective on each piece's parameters, and the copy for a layer."""
        layout, layer = self._layout, self._layer
        sharded = (layer.dense if layout.copies > 1 else 0) + (
            layer.experts if layout.expert_copies > 1 else 0
        )
        copying = Kernel(copy, 0, bytes_each * sharded) if sharded else None
        return self._of_weights(layout.has_zero(zero), collective, 2), self._repeated(
            layout.has_zero(zero), copying
        )

    def _of_weights(self, times: Value, collective: str, itemsize: int) -> Pieces[Work]:
        """A collective on the parameters of each piece, among the ranks that hold copies of them."""
        layout, layer = self._layout, self._layer
        if times == 0:
            return Pieces(None, None, None)
        copies = Spacing(layout.tp, layout.copies)
        expert_copies = Spacing(layout.tp, layout.cp, gap=layout.ep, times=layout.dp // layout.ep)
        dense, experts, table = (
            self._collective("dp", collective, spacing, itemsize * count, f" {what}", itemsize)
            for what, count, spacing in (
                ("layer", layer.dense, copies),
                ("experts", layer.experts, expert_copies),
                ("table", layer.table, copies),
            )
        )
        of_table = self._repeated(times, table)
        return Pieces(of_table, self._repeated(times, dense, experts), of_table)

    def _collective(
        self, kind: str, collective: str, spacing: Spacing, size: Value, what: str = "", itemsize: int = 2
    ) -> Work:
        if spacing.size * spacing.times == 1 or size == 0:
            return None
        step, title, dtype = self._step, f"{kind} {collective}{what}", "fp32" if itemsize == 4 else "bf16"
        if (quantity := f"{title} in {dtype}") not in self._collectives:
            ranks = step.sets[self._on]
            call = _call(step.machine, int(ranks[0]), len(ranks), spacing, collective, dtype)
            step.quantities[quantity] = Quantity(as_expr(size), itemsize)
            self._collectives[quantity] = step.add(CollectiveOperation(title, call, None, quantity, None))
        return self._collectives[quantity]

    def _in_turn(self, *work: Work) -> Work:
        return self._repeated(1, *work)

    def _repeated(self, times: Value, *work: Work) -> Work:
        indices = [] if times == 0 else [self._index(each) for each in work if each is not None]
        if not indices or (times == 1 and len(indices) == 1):
            return indices[0] if indices else None
        runs = (Run(index, (k - 1,) if k else (), self._on) for k, index in enumerate(indices))
        return self._step.add(Repeat("", tuple(runs), times))

    def _beside(self, one: Work, other: Work) -> Work:
        if one is None or other is None:
            return other if one is None else one
        return self._step.add(
            Repeat("", tuple(Run(self._index(each), (), self._on) for each in (one, other)))
        )

    def _index(self, work: Work) -> int:
        if work is None:
            return self._step.add(Repeat("", ()))
        return self._step.once(work) if isinstance(work, Kernel) else work


@lru_cache(maxsize=4096)
def _call(machine: Machine, first: int, n_ranks: int, spacing: Spacing, collective: str, dtype: str) -> Call:
    """On the groups of a stage that starts at the rank `first`."""
    shapes = _groups(machine, first, n_ranks, spacing)
    return Call(
        machine, {Request(collective, shape, "center"): rows for shape, rows in shapes.items()}, dtype
    )


@lru_cache(maxsize=1024)
def _groups(machine: Machine, first: int, n_ranks: int, spacing: Spacing) -> dict[Group, Ints]:
    return by_shape(machine.network, first + groups_over([*spacing, n_ranks // math.prod(spacing)], (1, 3)))


_Boundary = tuple[int, int]  # A stage that sends, and the one that receives.


@lru_cache(maxsize=256)
def _alike_stages(machine: Machine, n_ranks: int, n_stages: int) -> tuple[list[int], list[list[_Boundary]]]:
    """For each stage, the first that lies alike on the machine. The same for its two sends."""
    stages = np.arange(n_ranks * n_stages).reshape(n_stages, -1)
    first_stage: dict[object, int] = {}
    first_boundary: dict[object, _Boundary] = {}

    def boundary_like(*ends: int) -> _Boundary:
        return first_boundary.setdefault(class_of(machine, stages[list(ends)].ravel()), (ends[0], ends[1]))

    return (
        [first_stage.setdefault(class_of(machine, ranks), s) for s, ranks in enumerate(stages)],
        [[boundary_like(s, (s + step) % n_stages) for step in (1, -1)] for s in range(n_stages)],
    )
