"""One transformer layer on one rank: its kernels and the bytes of its collectives, for any batch of tokens.

Training, prefill and decode differ only in the `Batch`. Activations take 2 bytes. A kernel's bytes are all
its reads and writes, with nothing fused. Where a model has dense layers and routed ones, this is their mean.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from costmodel.inputs.expressions.arithmetic import Value
from costmodel.programs.operations import Kernel
from costmodel.studies.architecture import Architecture, Matrix

MATMUL, FP8_MATMUL, ATTENTION = "matmul", "fp8 matmul", "attention"  # The kinds of kernel.

_FLASH_BLOCK = 256  # Tokens. The blocks on the diagonal of the causal mask are computed whole.
_LAUNCHES, _ROUTING_LAUNCHES = 14, 10  # Kernels in a layer's forward pass.
# For each hidden element of a token: two norms read and write it (8), two residual sums read two and write
# one (12), and their dropout writes a mask (2).
_NORM_BYTES = 22
_PERMUTE_BYTES = (
    8  # The same for a routed token, which is read and written on its way to its expert and back.
)
_MERGE_BYTES = 12  # For each output of attention to another rank's keys: written, and added in fp32.


class Direction(NamedTuple):
    """What differs between the forward and the backward pass."""

    name: str
    gemms: int  # For each matrix. Backward there is one for the input's gradient and one for the weight's.
    weight_bytes: int  # Traffic for each weight. Backward it is read, and its fp32 gradient read and written.
    flash_work: float  # Backward, flash attention has five GEMMs to the forward pass's two.
    score_bytes: int  # For each score without flash: the GEMMs, a causal softmax and dropout.
    logit_bytes: int  # Forward, a copy in fp32 and its softmax. Backward, its gradient, back in 16 bits.
    table_bytes: int  # For each weight of the embedding, whose gradient is dense.


FORWARD = Direction(
    "forward", gemms=1, weight_bytes=2, flash_work=1, score_bytes=12, logit_bytes=10, table_bytes=0
)
BACKWARD = Direction(
    "backward", gemms=2, weight_bytes=10, flash_work=2.5, score_bytes=17, logit_bytes=8, table_bytes=12
)


class Batch(NamedTuple):
    """The `tokens` that a rank works on, of sequences that are `context` tokens long.

    A token attends to `keys` others on average. The keys and values of `cached` tokens are read from memory.
    """

    tokens: Value
    context: Value
    keys: Value
    cached: Value = 0

    @classmethod
    def of_sequences(cls, tokens: Value, length: Value) -> Batch:
        """For training or prefill, where the causal mask hides half of the keys."""
        return cls(tokens, length, (length + _FLASH_BLOCK) / 2)

    @classmethod
    def of_next_tokens(cls, sequences: Value, context: Value) -> Batch:
        """For decode: one token of each sequence, which attends to all that came before."""
        return cls(sequences, context, context, sequences * context)


class Layer:
    """`dense`, `experts` and `table` count the rank's parameters. The table is the embedding or the head.

    `skew` is the tokens that reach the busiest rank's experts, over the mean.
    """

    def __init__(
        self,
        model: Architecture,
        tp: int = 1,
        cp: int = 1,
        ep: int = 1,
        *,
        sequence_parallel: bool = False,
        flash: bool = True,
        dtype: str = "bf16",
        skew: Value = 1,
    ) -> None:
        self.model, self.tp, self.cp, self.ep = model, tp, cp, ep
        self.sequence_parallel, self.flash, self.dtype = sequence_parallel, flash, dtype
        self.skew = skew if ep > 1 else 1  # A rank that has every expert gets the mean.

        self.heads, kv_heads = model.heads / tp, max(model.kv_heads / tp, 1)
        # Widths, in elements for each token.
        self.queries = self.heads * model.head_dim
        self.keys_and_values = kv_heads * (model.head_dim + model.value_dim)
        self.attended = self.heads * model.value_dim
        self.vocab = model.vocab / tp
        self.routed_share = model.routed_layers / model.layers
        self.mlp_width = model.dense_width / model.layers / tp
        self.expert_width = self.routed_share * model.ffn / tp
        self.mlp_inputs = 2 if model.gated else 1
        self.n_experts = model.experts / ep

        self._matrices = model.attention(self.heads, kv_heads)
        if model.dense_width:
            self._matrices += self._mlp(self.mlp_width)
        if model.experts > 1:
            self._matrices.append((model.hidden, self.routed_share * model.experts))  # The router.
        self.dense = sum(rows * columns for rows, columns in self._matrices) + model.vectors
        self.experts = self.n_experts * self.expert_width * model.per_width
        self.table = self.vocab * model.hidden

    def gemms(self, batch: Batch, direction: Direction) -> list[Kernel]:
        kind = FP8_MATMUL if self.dtype == "fp8" else MATMUL
        kernels = [_gemms(f"{direction.name} GEMMs", batch.tokens, self._matrices, direction, kind)]
        if self.model.experts > 1:
            tokens = self._routed_tokens(batch) / self.n_experts
            of_one = _gemms(
                f"{direction.name} experts", tokens, self._mlp(self.expert_width), direction, kind
            )
            kernels.append(of_one.scaled(self.n_experts))
        return kernels

    def attention(self, batch: Batch, direction: Direction) -> list[Kernel]:
        title, flops_a_key = f"{direction.name} attention", 2 * (self.queries + self.attended) * batch.tokens
        cache = 2 * self.keys_and_values * batch.cached
        if self.flash:
            kernels = [Kernel(title, flops_a_key * batch.keys * direction.flash_work, cache, ATTENTION)]
        else:
            scores = direction.score_bytes * self.heads * batch.context * batch.tokens
            kernels = [Kernel(title, flops_a_key * batch.context * direction.gemms, cache)]
            kernels.append(Kernel(f"{direction.name} softmax", 0, scores))
        if self.cp > 1:
            merged = _MERGE_BYTES * (self.cp - 1) * self.attended * batch.tokens
            kernels.append(Kernel(f"{direction.name} merge of attention", 0, merged))
        return kernels

    def elementwise(self, batch: Batch, direction: Direction) -> Kernel:
        """Two norms and two residual sums, the rotary positions, the activation function, and routing."""
        hidden, activation = self.model.hidden, 2 * (self.mlp_inputs + 1)
        traffic = _NORM_BYTES * hidden * self.tokens_between_gemms(batch)
        traffic += (4 * (self.queries + self.keys_and_values) + activation * self.mlp_width) * batch.tokens
        if self.model.experts > 1:
            traffic += (
                activation * self.expert_width + _PERMUTE_BYTES * self.routed_share * hidden
            ) * self._routed_tokens(batch)
        return Kernel(f"{direction.name} elementwise", 0, direction.gemms * traffic)

    def launches(self, direction: Direction) -> float:
        """How many kernels and collectives the host starts."""
        collectives = 0 if self.tp == 1 else 4 if self.sequence_parallel else 2
        return direction.gemms * (_LAUNCHES + _ROUTING_LAUNCHES * self.routed_share + collectives)

    def embedding(self, batch: Batch, direction: Direction) -> list[Kernel]:
        traffic = 4 * self.model.hidden * batch.tokens + direction.table_bytes * self.table
        return [Kernel(f"{direction.name} embedding", 0, traffic)]

    def head(self, batch: Batch, direction: Direction) -> list[Kernel]:
        """The logits, and the softmax over them."""
        logits = _gemms(
            f"{direction.name} head", batch.tokens, [(self.model.hidden, self.vocab)], direction, MATMUL
        )
        return [
            logits,
            Kernel(f"{direction.name} loss", 0, direction.logit_bytes * self.vocab * batch.tokens),
        ]

    def activation_bytes(self, batch: Batch) -> Value:
        """The layer's input or output, which tensor parallelism sums."""
        return 2 * self.model.hidden * batch.tokens

    def context_bytes(self, batch: Batch) -> Value:
        """The keys and values that context parallelism gathers."""
        return 2 * self.keys_and_values * self.cp * batch.tokens

    def dispatch_bytes(self, batch: Batch) -> Value:
        """What the rank sends to experts."""
        return 2 * self.model.hidden / self.tp * self.routed_share * self._routed_tokens(batch)

    def tokens_between_gemms(self, batch: Batch) -> Value:
        """Those that the rank holds where heads are not split, as at the norms."""
        return batch.tokens / self.tp if self.sequence_parallel else batch.tokens

    def _routed_tokens(self, batch: Batch) -> Value:
        return self.skew * (self.model.top_k * batch.tokens)

    def _mlp(self, width: float) -> list[Matrix]:
        return [(self.model.hidden, self.mlp_inputs * width), (width, self.model.hidden)]


def _gemms(title: str, tokens: Value, matrices: Sequence[Matrix], direction: Direction, kind: str) -> Kernel:
    weights, edges = sum(a * b for a, b in matrices), sum(a + b for a, b in matrices)
    traffic = 2 * direction.gemms * edges * tokens + direction.weight_bytes * weights
    return Kernel(title, 2 * direction.gemms * weights * tokens, traffic, kind)
