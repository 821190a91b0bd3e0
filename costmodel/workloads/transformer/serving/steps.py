"""A worker's steps as blocks of a program: the layer's kernels, and its collectives on their real groups."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from costmodel.inputs.expressions import Expr, name
from costmodel.inputs.expressions.arithmetic import Value, as_expr, ceiling, larger, smaller, sqrt
from costmodel.machines.energy import OPERATIONS
from costmodel.machines.library import LOW_LATENCY
from costmodel.programs.collective import Call, read_call
from costmodel.programs.counts import counts_in_block
from costmodel.programs.design import Design
from costmodel.programs.operations import CollectiveOperation, Delay, Kernel, Quantity, Repeat, Run, Send
from costmodel.programs.program import Operation, Program
from costmodel.studies.architecture.attention import Attention
from costmodel.workloads.transformer.blocks import routed_as
from costmodel.workloads.transformer.layer import ATTENTION, FORWARD, GEMM_KINDS, MATMUL, Batch
from costmodel.workloads.transformer.serving.deployment import Deployment, Workers
from costmodel.workloads.transformer.serving.kernels import (
    ELEMENTWISE,
    EXPERTS,
    gemm_dtype,
    launches,
    memory_of_kind,
)
from costmodel.workloads.transformer.serving.traffic import Step, Traffic
from schedules.arrays import Ints
from schedules.collectives import ROUTED
from schedules.network.groups import groups_over
from schedules.steps.schedule import Amount

DRAFT_LAYERS = "serving.draft_layers"
_CONTEXTS = 16  # Where attention is chunked its cost is a sawtooth, and is averaged over so many contexts.

Work = int | None  # An operation by its index, or nothing.


class Written(NamedTuple):
    """A block, and what one run of it by one worker takes."""

    block: int
    share_of_groups: Value  # Its collectives are written on the groups of all the workers.
    used: dict[str, Value]  # The operations of its kernels, and their bytes in each memory.


class Blocks:
    """The operations of a deployment's program. Each block that is `named` has a name for its time."""

    def __init__(self, design: Design, ranks: Ints) -> None:
        self.machine, self._ranks, self._buffer_kind = design.machine, ranks, design.labels["buffer_kind"]
        self.operations: list[Operation] = []
        self.quantities: dict[str, Quantity] = {}
        self.written: dict[Expr, Written] = {}

    @property
    def program(self) -> Program:
        return Program(self.machine.network, [self._ranks], self.operations, ())

    def named(self, block: Work, share_of_groups: Value = 1, used: dict[str, Value] | None = None) -> Expr:
        assert block is not None
        time = name(f"block {len(self.written)} s")
        self.written[time] = Written(block, share_of_groups, used or {})
        return time

    def add(self, operation: Operation) -> int:
        self.operations.append(operation)
        return len(self.operations) - 1

    def quantity(self, title: str, value: Value, itemsize: int = 1) -> str:
        key = f"{title} ({len(self.operations)})"
        self.quantities[key] = Quantity(as_expr(value), itemsize)
        return key

    def delay(self, title: str, seconds: Value) -> int:
        return self.add(Delay(title, Amount(self.quantity(f"{title} s", seconds), 0, 1)))

    def send(self, title: str, senders: Ints, receivers: Ints, size: Value, itemsize: int = 1) -> Work:
        """`size` bytes between each pair. They go in as many messages as the receive slots need."""
        machine, memory, n_messages = self.machine, self._buffer_kind, 1
        if machine.slots and memory:
            channels = int(np.bincount(receivers // machine.ranks_sharing(machine.memories[memory])).max())
            slot = (name(f"{memory}.capacity") - name(f"{memory}.reserved")) / (machine.slots * channels)
            n_messages = larger(ceiling(size / slot), 1)
        quantity = self.quantity(f"{title} bytes", size / n_messages, itemsize)
        return self.in_turn(self.add(Send(title, senders, receivers, quantity, None)), times=n_messages)

    def in_turn(self, *work: Work, times: Value = 1) -> Work:
        indices = [] if times == 0 else [index for index in work if index is not None]
        runs = tuple(Run(index, (k - 1,) if k else ()) for k, index in enumerate(indices))
        return self.add(Repeat("", runs, times)) if runs else None

    def beside(self, *work: Work) -> Work:
        return self.add(Repeat("", tuple(Run(index, ()) for index in work if index is not None)))


class _Tokens(NamedTuple):
    """Those of a step's busiest attention group, and the mean of the groups that share its experts."""

    busiest: Value
    mean: Value


class StepWriter:
    """For a pool of workers, which has a row of `ranks` for each.

    A pipeline has a batch in each stage, and moves on when the slowest has ended. So a step is the busiest
    batch's pass through `pp` stages that each have as many layers as the fullest.
    """

    def __init__(
        self, blocks: Blocks, deployment: Deployment, pool: Workers, ranks: Ints, traffic: Traffic
    ) -> None:
        self._blocks, self._deployment, self._pool, self._ranks = blocks, deployment, pool, ranks
        self._traffic, self._model = traffic, deployment.model
        # Real tokens favour some experts, and the fewer a rank has, the less that averages out.
        usual_skew = 1 + name("compute.serving_expert_imbalance") * math.log2(pool.ep)
        self._skew = usual_skew if traffic.skew is None else traffic.skew
        self._layer = deployment.layer(pool, self._skew)
        self._n_layers = pool.pp * math.ceil(self._model.layers / pool.pp)
        storage, machine = deployment.storage, blocks.machine
        self._dtype = gemm_dtype(machine, storage.weights)
        self._expert_dtype = gemm_dtype(machine, storage.experts or storage.weights)
        self._launches = launches(self._model, self._dtype, self._expert_dtype)
        self._calls: dict[tuple[str, tuple[int, ...]], Call] = {}

    def time(self, step: Step) -> Expr:
        """Write a step, and give the name of its time."""
        blocks, pool, traffic = self._blocks, self._pool, self._traffic
        has_prompts, decodes = step.prompt_tokens != 0, step.sequences != 0
        title = "decode" if not has_prompts else "mixed" if decodes else "prefill"
        busiest = step.sequences * traffic.width + step.prompt_tokens if decodes else step.prompt_tokens
        tokens = self._tokens(busiest, step.tokens)
        prompts = step.prompt_tokens / step.chunk if has_prompts else 0
        sampled = step.sequences * traffic.width + prompts if decodes else prompts

        layer = self._layer_pass(title, tokens, list(self._attention(step)))
        if has_prompts and not self._deployment.is_static:
            # No captured graph replays a step of a new shape.
            host = blocks.delay(
                f"{title}: launches",
                name("compute.serving_kernel_launch") * self._launches * _is_prefill(step),
            )
            layer = blocks.beside(layer, host)
        scheduling = name("compute.serving_step_overhead")
        scheduling += name("compute.serving_sequence_overhead") * (step.sequences + prompts)
        block = blocks.in_turn(
            blocks.delay(f"{title}: scheduling", scheduling),
            blocks.in_turn(layer, times=self._n_layers),
            blocks.in_turn(self._to_the_next_stage(title, busiest), times=pool.pp - 1),
            self._head(title, sampled),
            self._drafts(step) if decodes else None,
        )
        assert block is not None
        filled = step.tokens / (pool.groups * busiest) if pool.groups > 1 else 1
        return blocks.named(block, filled / pool.workers, self._used(block, filled, step.tokens))

    def _tokens(self, busiest: Value, in_all: Value) -> _Tokens:
        pool = self._pool
        if pool.attention_dp == 1:
            return _Tokens(busiest, busiest)
        of_another = larger(in_all - busiest, 0) / (pool.groups - 1)
        return _Tokens(busiest, (busiest + (pool.attention_dp - 1) * of_another) / pool.attention_dp)

    def _layer_pass(self, title: str, tokens: _Tokens, attention: list[Kernel]) -> Work:
        """With overlap, each half of the batch computes while the other's tokens are on their way."""
        blocks, share = self._blocks, self._layer.routed_share
        if not (self._deployment.overlaps and self._pool.attention_dp > 1 and share):
            exchanges = blocks.in_turn(*self._exchanges(title, tokens), times=share)
            return blocks.in_turn(self._computing(title, tokens, attention), exchanges)
        half = _Tokens(tokens.busiest / 2, tokens.mean / 2)
        computing = self._computing(title, half, [kernel.scaled(0.5) for kernel in attention])
        exchanges = blocks.in_turn(*self._exchanges(title, half), times=share)
        return blocks.in_turn(blocks.beside(computing, exchanges), times=2)

    def _computing(self, title: str, tokens: _Tokens, attention: list[Kernel]) -> Work:
        blocks, layer, pool = self._blocks, self._layer, self._pool
        batch = Batch.of_sequences(tokens.busiest, 1)
        dense = layer.gemms(batch, FORWARD)[0]
        experts = layer.gemms(Batch.of_sequences(tokens.mean, 1), FORWARD)[1:]
        kernels = [
            replace(dense, kind=GEMM_KINDS[self._dtype]),
            *attention,
            *(replace(kernel, kind=EXPERTS + GEMM_KINDS[self._expert_dtype]) for kernel in experts),
            replace(layer.elementwise(batch, FORWARD), kind=ELEMENTWISE),
        ]
        latency = name("compute.serving_kernel_latency") * self._launches
        latency += name("compute.serving_block_latency") * layer.tp_sums
        tp_sum = self._collective(title, "tp all_reduce", (pool.tp,), layer.activation_bytes(batch))
        return blocks.in_turn(
            *(self._kernel(title, kernel) for kernel in kernels),
            blocks.delay(f"{title}: kernel latency", latency),
            blocks.in_turn(tp_sum, times=layer.tp_sums),
        )

    def _attention(self, step: Step) -> Iterator[Kernel]:
        layer = self._layer
        if step.prompt_tokens != 0:
            prompts, is_prefill = step.prompt_tokens / step.chunk, _is_prefill(step)
            batches = {
                "prompts": Batch.of_chunks(prompts * is_prefill, step.chunk, step.past),
                "cached prompts": Batch.of_next_tokens(prompts * (1 - is_prefill), step.past + 1),
            }
            for what, batch in batches.items():
                for kernel in layer.attention(batch, FORWARD):
                    yield replace(kernel, title=f"{kernel.title} of {what}", kind=ATTENTION)
        if step.sequences != 0:
            yield from self._decode_attention(step, self._traffic.width)

    def _decode_attention(self, step: Step, new: Value) -> Iterator[Kernel]:
        contexts = [step.context]
        if any(isinstance(block, Attention) and block.chunk for block in self._model.blocks):
            traffic = self._traffic
            of_inputs, of_outputs = traffic.input_tokens * traffic.length_spread, traffic.output_tokens / 2
            reach = smaller(sqrt(of_inputs * of_inputs + of_outputs * of_outputs), step.context)
            contexts = [step.context + reach * ((2 * k + 1) / _CONTEXTS - 1) for k in range(_CONTEXTS)]
        batches = (Batch.of_next_tokens(step.sequences / len(contexts), context, new) for context in contexts)
        for alike in zip(*(self._layer.attention(batch, FORWARD) for batch in batches), strict=True):
            flops, traffic_bytes = sum(k.flops for k in alike), sum(k.bytes for k in alike)
            yield Kernel(alike[0].title, flops, traffic_bytes, ATTENTION)

    def _exchanges(self, title: str, tokens: _Tokens) -> Iterator[Work]:
        """Tokens go to their experts and back. With one attention group, every rank has them all already."""
        pool, routing = self._pool, self._model.routing
        if routing is None or pool.attention_dp == 1:
            return
        own = routing.expert.hidden * tokens.busiest / pool.tp  # The elements that one rank routes.
        if pool.ep > 1:
            itemsize, spacing = 2 if self._expert_dtype == "bf16" else 1, (pool.etp, pool.ep)
            yield self._collective(title, "ep dispatch", spacing, own * itemsize * self._skew, itemsize)
            yield self._collective(title, "ep combine", spacing, own * 2 * self._skew)
        # The ranks that split an expert by tensor pool their tokens, and sum their results.
        pooled = routing.expert.hidden * tokens.mean / pool.tp * min(routing.top_k, pool.ep) * pool.etp
        yield self._collective(title, "etp all_gather", (pool.etp,), 2 * pooled)
        yield self._collective(title, "etp reduce_scatter", (pool.etp,), 2 * pooled)

    def _head(self, title: str, tokens: Value) -> Work:
        logits, softmax = self._layer.head(Batch.of_sequences(tokens, 1), FORWARD)
        sampling = replace(softmax, title="sampling", kind=ELEMENTWISE)
        return self._blocks.in_turn(
            self._kernel(title, replace(logits, kind=MATMUL)), self._kernel(title, sampling)
        )

    def _drafts(self, step: Step) -> Work:
        """Each guess takes a pass through a few layers like the model's own, and through its head."""
        if self._traffic.speculative_tokens == 0:
            return None
        blocks, tokens = self._blocks, _Tokens(step.sequences, step.sequences)
        layer = self._layer_pass("draft", tokens, list(self._decode_attention(step, 1)))
        layers = blocks.in_turn(layer, times=name(DRAFT_LAYERS))
        return blocks.in_turn(
            layers, self._head("draft", step.sequences), times=self._traffic.speculative_tokens
        )

    def _to_the_next_stage(self, title: str, tokens: Value) -> Work:
        if self._pool.pp == 1:
            return None
        size = self._layer.boundary_bytes(Batch.of_sequences(tokens, 1)) / self._pool.tp
        stages = self._ranks.reshape(len(self._ranks), self._pool.pp, -1)
        # A rank may be at only one end of a send, so it has every other boundary: with those between nodes.
        first = 0 if self._pool.pp == 2 else 1
        senders, receivers = stages[:, first:-1:2].ravel(), stages[:, first + 1 :: 2].ravel()
        return self._blocks.send(f"{title}: pp send", senders, receivers, size, 2)

    def _kernel(self, title: str, kernel: Kernel) -> int:
        what = kernel.title.removeprefix(f"{FORWARD.name} ")
        return self._blocks.add(replace(kernel, title=f"{title}: {what}"))

    def _collective(
        self, title: str, what: str, spacing: tuple[int, ...], size: Value, itemsize: int = 2
    ) -> Work:
        """Its groups lie along the last of some innermost dimensions of a worker's ranks."""
        if spacing[-1] == 1:
            return None
        if (what, spacing) not in self._calls:
            self._calls[what, spacing] = self._call(what.split()[1], spacing, itemsize)
        quantity = self._blocks.quantity(f"{title}: {what} bytes", size, itemsize)
        operation = CollectiveOperation(f"{title}: {what}", self._calls[what, spacing], None, quantity, None)
        wait = self._blocks.delay(f"{title}: wait for {what}", name("compute.serving_collective_wait"))
        return self._blocks.in_turn(wait, self._blocks.add(operation))

    def _call(self, collective: str, spacing: tuple[int, ...], itemsize: int) -> Call:
        ranks = self._ranks.ravel()
        groups = ranks[groups_over([*spacing, len(ranks) // math.prod(spacing)], [len(spacing) - 1])]
        call = read_call(
            self._blocks.machine, collective, list(groups), "fp8" if itemsize == 1 else "bf16", {}
        )
        if collective == "all_reduce":
            return replace(call, protocol=LOW_LATENCY)
        return routed_as(call, self._model.routing if collective in ROUTED else None)

    def _used(self, block: int, filled: Value, tokens: Value) -> dict[str, Value]:
        """Every batch reads the weights, but on average computes the share `filled` of the busiest's work."""
        blocks, pool, used = self._blocks, self._pool, defaultdict[str, Value](int)
        passes = pool.stage_ranks * (smaller(tokens, pool.pp) if pool.pp > 1 else 1)
        for index, count in counts_in_block(blocks.program, block).items():
            if isinstance(kernel := blocks.operations[index], Kernel):
                is_pooled = kernel.kind.startswith(EXPERTS) and pool.pp == 1
                used[OPERATIONS] += count * kernel.flops * (pool.ranks if is_pooled else pool.ranks * filled)
                memory = memory_of_kind(self._deployment.memories, kernel.kind)
                used[f"{memory}.bytes"] += count * kernel.bytes * passes
        return used


def _is_prefill(step: Step) -> Value:
    """1, or 0 where a prompt has only its last token left to compute, which decode's kernels do."""
    return smaller(step.chunk - 1, 1)


def cache_transfer(
    blocks: Blocks, deployment: Deployment, sender: Ints, receiver: Ints, tokens: Value
) -> Expr:
    """Write the send of a request's cache between two workers' ranks, and give the name of its time.

    It goes from the last attention group of one to the first of the other. Each receiver gets all that it
    holds, so a cache that `tp` cannot split is sent once for each.
    """
    prefill, decode = deployment.prefill, deployment.decode
    assert prefill is not None
    senders = sender.reshape(prefill.pp, -1)[:, -prefill.tp :].ravel()
    receivers = receiver.reshape(decode.pp, -1)[:, : decode.tp].ravel()
    in_all = deployment.model.layers * deployment.layer(decode).cache_bytes(tokens) * decode.tp
    senders, receivers = Send.paired(senders, receivers)
    return blocks.named(blocks.send("cache transfer", senders, receivers, in_all / len(senders)))
