"""One layer on one rank: its kernels, its memory and the bytes of its collectives, for any batch of tokens.

Training, prefill and decode differ only in the `Batch`. Activations take 2 bytes. A kernel's bytes are all
its reads and writes, with nothing fused. Where a model's layers differ, a `Layer` is their mean.
"""

from __future__ import annotations

import copy
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from statistics import NormalDist
from typing import NamedTuple

from costmodel.inputs.expressions.arithmetic import Value, exp, larger, smaller, sqrt
from costmodel.programs.operations import Kernel
from costmodel.studies.architecture import Architecture
from costmodel.studies.architecture.batch import Batch as Batch
from costmodel.studies.architecture.block import Block, Cache, Matrix, Method, Mixing, weights_in
from costmodel.studies.architecture.mlp import Experts
from costmodel.studies.architecture.model import Blocks

MATMUL, FP8_MATMUL, FP4_MATMUL, ATTENTION = "matmul", "fp8 matmul", "fp4 matmul", "attention"  # Kernel kinds.
GEMM_KINDS = {"bf16": MATMUL, "fp16": MATMUL, "fp8": FP8_MATMUL, "fp4": FP4_MATMUL}
# NVFP4 has an 8-bit scale for every 16 elements.
ELEMENT_BYTES = {"bf16": 2, "fp16": 2, "fp8": 1, "fp4": 0.5 + 1 / 16}

_FLASH_BLOCK = 256  # Tokens. The blocks on the diagonal of the causal mask are computed whole.
_NORM_BYTES = 4  # For each hidden element of a token, which a norm reads and writes.
_RESIDUAL_BYTES = 7  # A residual sum reads two and writes one, and its dropout writes a mask.
_STREAM_BYTES = 6  # Hyper-connections read each stream before a block, and read and write it after.
_PERMUTE_BYTES = 8  # A routed token is read and written on its way to its expert, and on its way back.
_RING_LAUNCHES = 3  # For each other rank of cp: its keys' exchange, attention to them, and a merge.
_STORED_SCORE_BYTES = 5  # Without flash: the softmax, the dropout's mask and its output.


class Direction(NamedTuple):
    """What differs between the forward and the backward pass."""

    name: str
    gemms: int  # For each matrix. Backward there is one for the input's gradient and one for the weight's.
    gradient_bytes: int  # For each weight. Backward, its fp32 gradient is read and written.
    flash_work: float  # Backward, flash attention has five GEMMs to the forward pass's two.
    score_bytes: int  # For each score without flash: the GEMMs, a causal softmax and dropout.
    logit_bytes: int  # Forward, a copy in fp32 and its softmax. Backward, its gradient, back in 16 bits.
    table_bytes: int  # For each weight of the embedding, whose gradient is dense.


FORWARD = Direction(
    "forward", gemms=1, gradient_bytes=0, flash_work=1, score_bytes=12, logit_bytes=10, table_bytes=0
)
BACKWARD = Direction(
    "backward", gemms=2, gradient_bytes=8, flash_work=2.5, score_bytes=17, logit_bytes=8, table_bytes=12
)


class Storage(NamedTuple):
    """The dtypes that are read from memory. The embedding and the head stay in 16 bits."""

    weights: str = "bf16"
    cache: str = "bf16"
    experts: str | None = None  # The routed experts' weights, if they differ from the others.


class Layer:
    """The mean of a model's layers. `of_layers` and `of_kinds` give the mean of only some, such as a stage's.

    `dense`, `experts` and `table` count the rank's parameters. The table is the embedding or the head.
    `dtype` is what the GEMMs compute in. `skew` is the tokens that reach the busiest rank's experts, over the
    mean.

    Experts are laid out as in Megatron-LM. Each rank of `tp` routes its share of the tokens to the `ep` ranks
    that share out the experts. There, `etp` ranks pool their tokens, and each runs its slice of the experts
    on all of them. `etp` is `tp` by default.
    """

    def __init__(
        self,
        model: Architecture,
        tp: int = 1,
        cp: int = 1,
        ep: int = 1,
        *,
        etp: int | None = None,
        sequence_parallel: bool = False,
        flash: bool = True,
        dtype: str = "bf16",
        storage: Storage | None = None,
        skew: Value = 1,
    ) -> None:
        self.model, self.tp, self.cp, self.ep, self.etp = model, tp, cp, ep, etp or tp
        self.sequence_parallel, self.flash, self.dtype = sequence_parallel, flash, dtype
        self.storage = storage or Storage()
        self.skew = skew if ep > 1 else 1  # A rank that has every expert gets the mean.
        self.vocab = model.vocab / tp
        self.table = self.vocab * model.hidden
        self.n_experts = model.experts / ep
        self._kinds: Mapping[Blocks, Value] = model.layer_kinds
        self._n_layers = model.layers

    def of_layers(self, indices: Iterable[int]) -> Layer:
        """The mean of the layers at these positions in the model. Of none, it is the mean of all."""
        layer = copy.copy(self)
        layer._kinds = Counter(self.model.stack[index] for index in indices) or self.model.layer_kinds
        layer._n_layers = sum(layer._kinds.values())
        return layer

    def of_kinds(self, shares: Mapping[Blocks, Value]) -> Layer:
        """The mean of these kinds of layer. Their shares add up to 1, and may be arrays or expressions."""
        layer = copy.copy(self)
        layer._kinds, layer._n_layers = shares, 1
        return layer

    # What the rank holds.

    @property
    def dense(self) -> Value:
        in_blocks = self._over_blocks(lambda block: weights_in(self._matrices(block)) + block.vectors)
        return in_blocks + self._over_layers(self.model.vectors_in)

    @property
    def experts(self) -> Value:
        if not (routing := self._routing):
            return 0
        return self.routed_share * self.n_experts * routing.expert.parameters / self.etp

    @property
    def routed_share(self) -> Value:
        """The share of the layers that have experts."""
        return self._over_blocks(lambda block: isinstance(block, Experts))

    @property
    def weight_bytes(self) -> Value:
        return self.dense * ELEMENT_BYTES[self.storage.weights] + self.experts * self._expert_weight_bytes

    def cache_bytes(self, context: Value) -> Value:
        """What inference keeps for one sequence of `context` tokens: its cache and its state."""

        def elements(cache: Cache) -> Value:
            return cache.width * (context if cache.limit == math.inf else smaller(context, cache.limit))

        return self._over_caches(elements) + self.state_bytes

    @property
    def cache_bytes_per_token(self) -> Value:
        """What one more token adds, while no window is full."""
        return self._over_caches(lambda cache: cache.width)

    @property
    def state_bytes(self) -> Value:
        """The part of `cache_bytes` that a sequence of any length takes."""
        return self._over_blocks(lambda block: block.state_bytes(self.tp))

    def stored_bytes(self, batch: Batch, operand_bytes: Value = 2) -> Value:
        """What the backward pass needs, as Korthikanti and others count it (arXiv 2205.05198), less scores.

        An element that only a GEMM reads again takes `operand_bytes`, such as 1 in fp8.
        """
        activations = self._over_blocks(lambda block: block.stored(self.tp).activations)
        operands = self._over_blocks(lambda block: block.stored(self.tp).operands)
        stored = (2 * activations + operand_bytes * operands) * batch.tokens

        streams = self.model.streams if self.model.streams > 1 else 0
        norm_inputs = self._over_layers(self.model.norms_in) + streams * self._over_layers(len)
        block_inputs = self.tp_sums  # Parallel blocks share an input, as they share a sum.
        around_blocks = (2 * norm_inputs + operand_bytes * block_inputs) * self.model.hidden
        stored += around_blocks * self.tokens_between_gemms(batch)

        if routing := self._routing:
            inside = routing.expert.stored(self.etp)
            # The router's weights are applied inside the expert, so its output is not needed again.
            inputs = routing.expert.hidden / self.etp
            of_a_token = 2 * inside.activations + operand_bytes * (inside.operands + inputs)
            stored += self.routed_share * of_a_token * self.routed_tokens(batch)
        return stored

    def recomputed_bytes(self, batch: Batch, operand_bytes: Value = 2) -> Value:
        """The part of `stored_bytes` that `recomputation` makes again."""
        norms = operand_bytes * self.tp_sums * self.model.hidden * self.tokens_between_gemms(batch)
        expanded = self._over_blocks(lambda block: sum(each.outputs for each in block.expansions(self.tp)))
        recomputed = norms + 2 * expanded * batch.tokens
        if routing := self._routing:
            activated = operand_bytes * routing.expert.stored(self.etp).operands
            recomputed += self.routed_share * activated * self.routed_tokens(batch)
        return recomputed

    def stored_score_bytes(self, batch: Batch) -> Value:
        """The scores that the backward pass needs, without flash attention."""
        if self.flash:
            return 0
        heads = self._over_blocks(lambda block: block.scores(self.tp).heads)
        return _STORED_SCORE_BYTES * heads * batch.context * batch.tokens

    # Its kernels.

    def gemms(self, batch: Batch, direction: Direction) -> list[Kernel]:
        """A kernel for the matrices that every token passes, and one for any routed experts."""
        kernels = [self._dense_gemms(batch, direction)]
        if routing := self._routing:
            kernels.append(self._expert_gemms(routing, batch, direction))
        return kernels

    def attention(self, batch: Batch, direction: Direction) -> list[Kernel]:
        """The work between tokens: attention of each kind, indexers and scans."""
        by_title: dict[str, Kernel] = {}
        for block, share in self._block_shares().items():
            for work in block.mixing(batch, self.tp):
                for kernel in self._mixing_kernels(block, work, batch, direction):
                    by_title[kernel.title] = _joined(by_title.get(kernel.title), kernel.scaled(share))
        return list(by_title.values())

    def elementwise(self, batch: Batch, direction: Direction) -> Kernel:
        """Norms and residual sums, the rotary positions, the activation function, and routing."""
        residual = _RESIDUAL_BYTES if self.model.streams == 1 else _STREAM_BYTES * self.model.streams
        n_norms, n_blocks = self._over_layers(self.model.norms_in), self._over_layers(len)
        around_blocks = _NORM_BYTES * n_norms + residual * n_blocks
        traffic = around_blocks * self.model.hidden * self.tokens_between_gemms(batch)
        traffic += self._over_blocks(lambda block: block.elementwise_bytes(self.tp)) * batch.tokens
        if routing := self._routing:
            of_a_token = routing.expert.elementwise_bytes(self.etp) + _PERMUTE_BYTES * routing.expert.hidden
            traffic += self.routed_share * of_a_token * self.routed_tokens(batch)
        return Kernel(f"{direction.name} elementwise", 0, direction.gemms * traffic)

    def quantization(self, batch: Batch, direction: Direction) -> list[Kernel]:
        """In training, narrowing each GEMM's input, and backward the gradient of its output."""
        if ELEMENT_BYTES[self.dtype] == 2:
            return []

        def width(matrices: list[Matrix]) -> Value:
            return sum(matrix.inputs if direction is FORWARD else matrix.outputs for matrix in matrices)

        elements = self._over_blocks(lambda block: width(self._matrices(block))) * batch.tokens
        if routing := self._routing:
            elements += (
                self.routed_share * width(routing.expert.matrices(self.etp)) * self.routed_tokens(batch)
            )
        of_one = 2 + 2 * ELEMENT_BYTES[self.dtype]  # It is read, and written as it is and transposed.
        return [Kernel(f"{direction.name} quantization", 0, of_one * elements)]

    def recomputation(self, batch: Batch) -> list[Kernel]:
        """What is cheap to run again, and Megatron-LM can: its modules layernorm, moe_act and mla_up_proj."""
        traffic = _NORM_BYTES * self.tp_sums * self.model.hidden * self.tokens_between_gemms(batch)
        if routing := self._routing:
            traffic += (
                self.routed_share * routing.expert.elementwise_bytes(self.etp) * self.routed_tokens(batch)
            )
        kernels = [Kernel("recomputed activations", 0, traffic)]
        flops = self._over_blocks(lambda block: _gemm_work(block.expansions(self.tp), FORWARD).flops)
        if flops:
            edges = self._over_blocks(lambda block: _gemm_work(block.expansions(self.tp), FORWARD).bytes)
            kind = GEMM_KINDS[self.dtype]
            kernels.append(Kernel("recomputed projections", flops * batch.tokens, edges * batch.tokens, kind))
        return kernels

    def launches(self, direction: Direction) -> Value:
        """How many kernels and collectives the host starts."""
        launches = self._over_blocks(lambda block: block.launches)
        if self.tp > 1:
            launches += self.tp_sums * (2 if self.sequence_parallel else 1)
        if self.cp > 1:
            attentions = self._over_blocks(lambda block: block.scores(self.tp).heads != 0)
            launches += _RING_LAUNCHES * (self.cp - 1) * attentions
        return direction.gemms * launches

    def quantization_launches(self, direction: Direction) -> Value:
        """Those of `quantization`: one for each matrix."""
        if ELEMENT_BYTES[self.dtype] == 2:
            return 0
        launches = self._over_blocks(lambda block: len(self._matrices(block)))
        if routing := self._routing:
            launches += self.routed_share * len(routing.expert.matrices(self.etp))
        return direction.gemms * launches

    def expert_launches(self, direction: Direction) -> Value:
        """The GEMMs of single experts, which Transformer Engine starts one by one."""
        if not (routing := self._routing):
            return 0
        return direction.gemms * len(routing.expert.matrices(self.etp)) * self.n_experts * self.routed_share

    def embedding(self, batch: Batch, direction: Direction) -> list[Kernel]:
        traffic = 4 * self.model.hidden * batch.tokens + direction.table_bytes * self.table
        return [Kernel(f"{direction.name} embedding", 0, traffic)]

    def head(self, batch: Batch, direction: Direction) -> list[Kernel]:
        """The logits, and the softmax over them."""
        flops, traffic = _gemm_work([Matrix(self.model.hidden, self.vocab)], direction)
        weights = (2 + direction.gradient_bytes) * self.table
        return [
            Kernel(f"{direction.name} head", flops * batch.tokens, traffic * batch.tokens + weights, MATMUL),
            Kernel(f"{direction.name} loss", 0, direction.logit_bytes * self.vocab * batch.tokens),
        ]

    # What it sends.

    @property
    def tp_sums(self) -> Value:
        """How often tensor parallelism sums `activation_bytes`: after each block, with those of experts."""
        return 1 if self.model.parallel else self._over_layers(len)

    def activation_bytes(self, batch: Batch) -> Value:
        """A block's input or output."""
        return 2 * self.model.hidden * batch.tokens

    def boundary_bytes(self, batch: Batch) -> Value:
        """What passes from layer to layer, and so from stage to stage."""
        return self.model.streams * self.activation_bytes(batch)

    def context_bytes(self, batch: Batch) -> Value:
        """The keys and values that context parallelism gathers."""
        return 2 * self._over_blocks(lambda block: block.context_width(self.tp, self.cp)) * batch.tokens

    def dispatch_bytes(self, batch: Batch) -> Value:
        """What the rank sends to experts, in 16 bits, as a mean over routed and dense layers."""
        if not (routing := self._routing):
            return 0
        return 2 * routing.expert.hidden / self.etp * self.routed_share * self.routed_tokens(batch)

    # Counts of tokens and experts.

    def tokens_between_gemms(self, batch: Batch) -> Value:
        """Those that the rank holds where heads are not split, as at the norms."""
        return batch.tokens / self.tp if self.sequence_parallel else batch.tokens

    def routed_tokens(self, batch: Batch) -> Value:
        """Those that the rank's experts work on in a routed layer. A token counts once for each expert."""
        return self.skew * (self.model.top_k * self.etp / self.tp * batch.tokens)

    def touched_experts(self, batch: Batch) -> Value:
        """The experts that get any token, on the rank of `ep` that has the most, if routing is uniform.

        Each of n tokens misses an expert with probability 1 - top_k / experts, so a rank's count is about
        binomial.
        """
        if self.model.top_k == self.model.experts:
            return self.n_experts
        tokens = self.ep * self.etp / self.tp * batch.tokens
        root_of_missed = exp(math.log1p(-self.model.top_k / self.model.experts) / 2 * tokens)
        mean = self.n_experts * (1 - root_of_missed * root_of_missed)
        if self.ep == 1:
            return mean
        deviation = sqrt(larger(mean, 1e-12)) * root_of_missed  # The root has no derivative at 0.
        return smaller(mean + expected_maximum(self.ep) * deviation, self.n_experts)

    def _dense_gemms(self, batch: Batch, direction: Direction) -> Kernel:
        """With sequence parallelism, a replicated matrix sees only the rank's share of the tokens."""
        flops: Value = 0.0
        traffic = weights = flops
        for block, share in self._block_shares().items():
            for matrix in self._matrices(block):
                seen = share / self.tp if matrix.replicated and self.sequence_parallel else share
                of_a_token = _gemm_work([matrix], direction)
                flops += seen * of_a_token.flops
                traffic += seen * of_a_token.bytes
                weights += share * matrix.inputs * matrix.outputs
        weight_bytes = weights * (ELEMENT_BYTES[self.storage.weights] + direction.gradient_bytes)
        title, kind = f"{direction.name} GEMMs", GEMM_KINDS[self.dtype]
        return Kernel(title, flops * batch.tokens, traffic * batch.tokens + weight_bytes, kind)

    def _expert_gemms(self, routing: Experts, batch: Batch, direction: Direction) -> Kernel:
        matrices, tokens = routing.expert.matrices(self.etp), self.routed_tokens(batch)
        flops, traffic = _gemm_work(matrices, direction)
        of_one = weights_in(matrices) * (self._expert_weight_bytes + direction.gradient_bytes)
        traffic = traffic * tokens + of_one * self.touched_experts(batch)
        kernel = Kernel(f"{direction.name} experts", flops * tokens, traffic, GEMM_KINDS[self.dtype])
        return kernel.scaled(self.routed_share)

    def _mixing_kernels(self, block: Block, work: Mixing, batch: Batch, direction: Direction) -> list[Kernel]:
        title = f"{direction.name} {work.title}"
        traffic = ELEMENT_BYTES[self.storage.cache] * work.cached + direction.gemms * work.state_bytes
        if work.method is not Method.SOFTMAX:
            kind = GEMM_KINDS[self.dtype] if work.method is Method.INDEX else ATTENTION
            return [Kernel(title, direction.gemms * work.flops, traffic, kind)]
        scores = block.scores(self.tp)
        if self.flash:
            masked = 0 if batch.is_decode else _FLASH_BLOCK / 2 * scores.flops * batch.tokens
            return [Kernel(title, direction.flash_work * (work.flops + masked), traffic, ATTENTION)]
        pairs = batch.context * batch.tokens  # Every score is computed, and then masked.
        return [
            Kernel(title, direction.gemms * scores.flops * pairs, traffic),
            Kernel(f"{direction.name} softmax", 0, direction.score_bytes * scores.heads * pairs),
        ]

    @property
    def _routing(self) -> Experts | None:
        return self.model.routing if any(self.model.routing in blocks for blocks in self._kinds) else None

    @property
    def _expert_weight_bytes(self) -> float:
        return ELEMENT_BYTES[self.storage.experts or self.storage.weights]

    def _matrices(self, block: Block) -> list[Matrix]:
        return [*block.matrices(self.tp), *self.model.stream_matrices]

    def _block_shares(self) -> dict[Block, Value]:
        """How often each block occurs in a layer, on average."""
        counts = defaultdict[Block, Value](int)
        for blocks, count in self._kinds.items():
            for block in blocks:
                counts[block] += count
        return {block: count / self._n_layers for block, count in counts.items()}

    def _over_layers(self, amount: Callable[[Blocks], Value]) -> Value:
        amounts = [amount(blocks) for blocks in self._kinds]
        if all(isinstance(each, int | float) and each == amounts[0] for each in amounts):
            return float(amounts[0])  # It is a number, even if the shares are not.
        total = sum(count * each for count, each in zip(self._kinds.values(), amounts, strict=True))
        return total / self._n_layers

    def _over_blocks(self, amount: Callable[[Block], Value]) -> Value:
        return self._over_layers(lambda blocks: sum(map(amount, blocks)))

    def _over_caches(self, elements: Callable[[Cache], Value]) -> Value:
        in_all = self._over_blocks(lambda block: sum(map(elements, block.caches(self.tp))))
        return ELEMENT_BYTES[self.storage.cache] * in_all


def expected_maximum(n_draws: int) -> float:
    """The mean of the largest of some draws from the standard normal distribution, by Blom's formula."""
    return NormalDist().inv_cdf((n_draws - 0.375) / (n_draws + 0.25))


class _Work(NamedTuple):
    flops: Value
    bytes: Value


def _gemm_work(matrices: list[Matrix], direction: Direction) -> _Work:
    """For one token, without reading the weights."""
    edges = sum(matrix.inputs + matrix.outputs for matrix in matrices)
    return _Work(2 * direction.gemms * weights_in(matrices), 2 * direction.gemms * edges)


def _joined(kernel: Kernel | None, other: Kernel) -> Kernel:
    if kernel is None:
        return other
    return Kernel(kernel.title, kernel.flops + other.flops, kernel.bytes + other.bytes, kernel.kind)
