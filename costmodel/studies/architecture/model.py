"""A model as a stack of layers, and the counts of its parameters and FLOPs."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from costmodel.inputs.expressions.arithmetic import Value
from costmodel.studies.architecture.attention import Attention
from costmodel.studies.architecture.batch import Batch
from costmodel.studies.architecture.block import Block, Matrix, weights_in
from costmodel.studies.architecture.mlp import Experts
from schedules.errors import InputError

MOST_LAYERS, WIDEST = 10_000, 2**24

Blocks = tuple[Block, ...]  # One layer's, in order.


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """`stack` has the blocks of each layer, from the first layer to the last."""

    name: str = ""
    hidden: int
    vocab: int
    stack: tuple[Blocks, ...]
    tied: bool = False  # The head uses the embedding's weights.
    positions: int = 0  # The number of learned position embeddings.
    norms: int = 0  # In each layer. With 0, there is one for each block.
    norm_bias: bool = False
    parallel: bool = False  # A layer's blocks all read its input, and their outputs are summed once.
    streams: int = 1  # Copies of the residual stream, which hyper-connections mix around each block.
    # The dtypes in which the dense and the expert weights are published.
    checkpoint: tuple[str, str] = field(default=("bf16", "bf16"), compare=False)

    def __post_init__(self) -> None:
        if sum(isinstance(block, Experts) for block in self.blocks) > 1:
            raise InputError("the model has two different blocks of experts. All routed layers must use one.")

    def __str__(self) -> str:
        return self.name

    @property
    def layers(self) -> int:
        return len(self.stack)

    @cached_property
    def layer_kinds(self) -> Counter[Blocks]:
        """Each distinct layer, with its count."""
        return Counter(self.stack)

    @cached_property
    def blocks(self) -> Counter[Block]:
        """Each distinct block, with its count."""
        return Counter(block for layer in self.stack for block in layer)

    @cached_property
    def heads(self) -> int:
        """What `tp` must divide. Where blocks differ, it is the greatest common divisor of their heads."""
        return math.gcd(*(block.split_heads for block in self.blocks)) or self.hidden

    @cached_property
    def kv_heads(self) -> int:
        """What `tp` must divide, or be a multiple of."""
        counts = [block.kv_heads for block in self.blocks if isinstance(block, Attention)]
        return math.gcd(*counts) or self.heads

    @cached_property
    def routing(self) -> Experts | None:
        """The block of the routed layers."""
        return next((block for block in self.blocks if isinstance(block, Experts)), None)

    @property
    def experts(self) -> int:
        return self.routing.experts if self.routing else 1

    @property
    def top_k(self) -> int:
        return self.routing.top_k if self.routing else 1

    @property
    def routed_layers(self) -> int:
        return self.blocks[self.routing] if self.routing else 0

    @cached_property
    def parameters(self) -> int:
        in_blocks = sum(count * block.parameters for block, count in self.blocks.items())
        around_blocks = sum(count * self.vectors_in(layer) for layer, count in self.layer_kinds.items())
        tables = (self.vocab * (1 if self.tied else 2) + self.positions) * self.hidden
        final = self._norm_parameters
        if self.streams > 1:  # The streams are mixed into one.
            final += self.streams * self.streams * self.hidden + self.streams + 1
        return in_blocks + around_blocks + self._stream_weights + tables + final

    @cached_property
    def active_weights(self) -> int:
        """The weights that one token is multiplied by, with the head's."""
        in_blocks = sum(count * block.active_weights for block, count in self.blocks.items())
        return in_blocks + self._stream_weights + self.vocab * self.hidden

    def operations_per_token(self, seq: Value) -> Value:
        """FLOPs of forward and backward, over only the keys that the masks show, with no recomputation.

        A weight costs 2 forward, and the backward pass costs twice the forward pass.
        """
        token = Batch.of_sequences(1, seq)
        mixing = sum(n * work.flops for block, n in self.blocks.items() for work in block.mixing(token, 1))
        return 3 * (2 * self.active_weights + mixing)

    def norms_in(self, layer: Blocks) -> int:
        return self.norms or len(layer)

    def vectors_in(self, layer: Blocks) -> int:
        """A layer's parameters outside its blocks and matrices: norms, and the hyper-connections' biases."""
        biases_and_scales = sum(matrix.outputs + 3 for matrix in self.stream_matrices)
        return int(self.norms_in(layer) * self._norm_parameters + len(layer) * biases_and_scales)

    @property
    def stream_matrices(self) -> list[Matrix]:
        """For each block, what weighs the streams: into it, out of it, and into each other."""
        if self.streams == 1:
            return []
        return [Matrix(self.streams * self.hidden, (2 + self.streams) * self.streams, replicated=True)]

    @property
    def _stream_weights(self) -> int:
        return int(self.blocks.total() * weights_in(self.stream_matrices))

    @property
    def _norm_parameters(self) -> int:
        return 2 * self.hidden if self.norm_bias else self.hidden
