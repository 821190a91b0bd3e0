"""Blocks that keep a state of fixed size in place of a cache: Mamba-2 and linear attention."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from costmodel.inputs.expressions.arithmetic import Value
from costmodel.studies.architecture.batch import Batch, Phase
from costmodel.studies.architecture.block import (
    Block,
    Matrix,
    Method,
    Mixing,
    Stored,
    check_divides,
    heads_on_rank,
)

_STATE_BYTES = 4  # The state is in fp32.
_STATE_MOVES = 4  # A chunk's state is written, read and rewritten with the earlier ones', and read again.


@dataclass(frozen=True, kw_only=True)
class Recurrent(Block):
    """Each head's state is a matrix of `key_dim` by `head_dim`. Keys write to it, and queries read it.

    The heads of each of `groups` share their keys and queries. Those and the values first pass a convolution
    over `conv` tokens, and the output is gated and normed. Decode updates the state token by token. Training
    and prefill scan chunks of tokens, with GEMMs inside each.
    """

    launches = 12
    scan_chunk: ClassVar[int]  # Tokens.
    gates_per_head: ClassVar[int]
    flops_per_state: ClassVar[int]  # For each token, and each element of the state.

    heads: int
    head_dim: int
    groups: int
    key_dim: int
    conv: int = 4

    def __post_init__(self) -> None:
        check_divides(self.groups, "groups", self.heads)

    @abstractmethod
    def _flops_in_chunk(self, tp: int) -> Value:
        """For each pair of tokens in a chunk."""

    @property
    def split_heads(self) -> int:
        return self.heads

    def matrices(self, tp: int) -> list[Matrix]:
        return [Matrix(self.hidden, self._projected(tp)), Matrix(self._values(tp), self.hidden)]

    def elementwise_bytes(self, tp: int) -> Value:
        """The convolution reads and writes. The gated norm reads two elements and writes one."""
        return 4 * self._convolved(tp) + 6 * self._values(tp)

    def stored(self, tp: int) -> Stored:
        """The chunks' states are computed again in the backward pass."""
        return Stored(self._projected(tp) + self._convolved(tp) + self._values(tp), self._values(tp))

    def mixing(self, batch: Batch, tp: int) -> list[Mixing]:
        flops = self.flops_per_state * self._state(tp)
        traffic = 2 * (self._convolved(tp) + self._values(tp))
        if not batch.is_decode:
            flops += self.scan_chunk * self._flops_in_chunk(tp)
            traffic += _STATE_MOVES * _STATE_BYTES * self._state(tp) / self.scan_chunk
        kept = 0 if batch.phase is Phase.WHOLE else 2 * self.state_bytes(tp) * batch.sequences
        return [Mixing("scan", Method.SCAN, flops * batch.tokens, state_bytes=traffic * batch.tokens + kept)]

    def state_bytes(self, tp: int) -> Value:
        """With the convolution's last inputs, in 16 bits."""
        return _STATE_BYTES * self._state(tp) + 2 * max(self.conv - 1, 0) * self._convolved(tp)

    def context_width(self, tp: int, cp: int) -> Value:
        """Ranks trade tokens for heads before the scan, and trade back after it."""
        return self._projected(tp) + self._values(tp)

    def _values(self, tp: int) -> Value:
        return self.heads / tp * self.head_dim

    def _keys(self, tp: int) -> Value:
        return heads_on_rank(self.groups, tp) * self.key_dim

    def _state(self, tp: int) -> Value:
        return self._values(tp) * self.key_dim

    def _convolved(self, tp: int) -> Value:
        return self._values(tp) + 2 * self._keys(tp)

    def _projected(self, tp: int) -> Value:
        return self._convolved(tp) + self._values(tp) + self.gates_per_head * self.heads / tp


@dataclass(frozen=True, kw_only=True)
class Mamba(Recurrent):
    """Mamba-2 (arXiv 2405.21060). Its B, C and x are the keys, queries and values."""

    scan_chunk = 128
    gates_per_head = 1  # The time step.
    flops_per_state = 4  # An update and a read.

    bias: bool = False
    conv_bias: bool = True

    @property
    def vectors(self) -> int:
        convolution = (self.conv + self.conv_bias) * self._convolved(1)
        biases = self.bias * (self._projected(1) + self.hidden)
        return round(convolution + biases + self._values(1) + 3 * self.heads)  # The norm; A, D and dt's bias.

    def _flops_in_chunk(self, tp: int) -> Value:
        return 2 * (self._keys(tp) + self._values(tp))


@dataclass(frozen=True, kw_only=True)
class LinearAttention(Recurrent):
    """Gated DeltaNet (arXiv 2412.06464), as in Qwen3-Next."""

    scan_chunk = 64
    gates_per_head = 2  # The decay, and the strength of the update.
    flops_per_state = 6  # A read by the key, an update, and a read by the query.

    @property
    def vectors(self) -> int:
        norm, decay = self.head_dim, 2 * self.heads
        return round(self.conv * self._convolved(1)) + norm + decay

    def _flops_in_chunk(self, tp: int) -> Value:
        """Keys meet keys and queries, the delta rule is applied to keys and values, and values are summed."""
        return 2 * self.heads / tp * (3 * self.key_dim + 2 * self.head_dim)
