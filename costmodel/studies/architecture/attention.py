"""Softmax attention: full, windowed, chunked, latent, sparse and compressed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from costmodel.inputs.expressions.arithmetic import Value, smaller
from costmodel.studies.architecture.batch import CAUSAL, Batch, Mask, Phase
from costmodel.studies.architecture.block import (
    Block,
    Cache,
    Matrix,
    Method,
    Mixing,
    Scores,
    Stored,
    check_divides,
    heads_on_rank,
)
from schedules.errors import InputError

QK_NORMS = ("none", "head", "all")  # Whether the norms of queries and keys are as wide as a head, or as all.

_ROTARY_BYTES = 4  # An element is read and written.
_GATE_BYTES = 6  # Two are read and one is written.


@dataclass(frozen=True, kw_only=True)
class Attention(Block):
    """Grouped-query attention. A `gate` scales each output, and `sinks` are one more logit for each head."""

    launches = 8

    heads: int
    kv_heads: int
    head_dim: int
    window: int = 0
    chunk: int = 0
    qkv_bias: bool = False
    output_bias: bool = False
    qk_norm: str = "none"
    gate: bool = False
    sinks: bool = False

    def __post_init__(self) -> None:
        check_divides(self.kv_heads, "heads of keys and values", self.heads)
        if self.window and self.chunk:
            raise InputError("attention has both a window and a chunk. Keep one.")

    @property
    def split_heads(self) -> int:
        return self.heads

    def matrices(self, tp: int) -> list[Matrix]:
        return [Matrix(self.hidden, self._projected(tp)), Matrix(self._queries(tp), self.hidden)]

    @property
    def vectors(self) -> int:
        normed_heads = {"none": 0, "head": 2, "all": self.heads + self.kv_heads}[self.qk_norm]
        biases = self.qkv_bias * round(self._projected(1)) + self.output_bias * self.hidden
        return normed_heads * self.head_dim + biases + self.sinks * self.heads

    def elementwise_bytes(self, tp: int) -> Value:
        rotary = _ROTARY_BYTES * (self._queries(tp) + self._keys_and_values(tp))
        return rotary + _GATE_BYTES * self._gates(tp)

    def stored(self, tp: int) -> Stored:
        return Stored(self._projected(tp) + self._queries(tp), self._gates(tp))

    def scores(self, tp: int) -> Scores:
        return Scores(self.heads / tp, self._queries(tp), self._queries(tp))

    def mixing(self, batch: Batch, tp: int) -> list[Mixing]:
        mask = Mask(self.window, self.chunk)
        title = "local attention" if self.window or self.chunk else "attention"
        flops = self.scores(tp).flops * batch.tokens * mask.mean_keys(batch)
        return [Mixing(title, Method.SOFTMAX, flops, self._keys_and_values(tp) * mask.cached_keys(batch))]

    def caches(self, tp: int) -> list[Cache]:
        return [Cache(self._keys_and_values(tp), Mask(self.window, self.chunk).limit)]

    def context_width(self, tp: int, cp: int) -> Value:
        return cp * self._keys_and_values(tp)

    def _queries(self, tp: int) -> Value:
        return self.heads / tp * self.head_dim

    def _keys_and_values(self, tp: int) -> Value:
        return 2 * heads_on_rank(self.kv_heads, tp) * self.head_dim

    def _gates(self, tp: int) -> Value:
        return self._queries(tp) if self.gate else 0

    def _projected(self, tp: int) -> Value:
        return self._queries(tp) + self._keys_and_values(tp) + self._gates(tp)


@dataclass(frozen=True, kw_only=True)
class LatentAttention(Block):
    """Multi-head latent attention (DeepSeek-V2, arXiv 2405.04434).

    Every head's keys and values are expanded from one latent of `kv_rank`. A key has `rope_dim` more
    elements, which all heads share. Those two are the cache, which `tp` therefore cannot split. Queries pass
    through `q_rank`, unless it is 0.
    """

    launches = 12

    heads: int
    kv_rank: int
    nope_dim: int
    rope_dim: int
    value_dim: int
    q_rank: int = 0
    bias: bool = False

    @property
    def split_heads(self) -> int:
        return self.heads

    def matrices(self, tp: int) -> list[Matrix]:
        to_latents = Matrix(self.hidden, self.q_rank + self._latent, replicated=True)
        return [to_latents, *self.expansions(tp), Matrix(self.scores(tp).outputs, self.hidden)]

    def expansions(self, tp: int) -> list[Matrix]:
        heads, queries, _ = self.scores(tp)
        return [
            Matrix(self.q_rank or self.hidden, queries),
            Matrix(self.kv_rank, heads * (self.nope_dim + self.value_dim)),
        ]

    @property
    def vectors(self) -> int:
        return self.q_rank + self.kv_rank + self.bias * (self.q_rank + self._latent + self.hidden)

    def elementwise_bytes(self, tp: int) -> Value:
        return _ROTARY_BYTES * (self.scores(tp).queries + self._keys_and_values(tp))

    def stored(self, tp: int) -> Stored:
        _, queries, outputs = self.scores(tp)
        ranks = self.q_rank + self.kv_rank
        return Stored(ranks + queries + self._keys_and_values(tp) + outputs, ranks)

    def scores(self, tp: int) -> Scores:
        heads = self.heads / tp
        return Scores(heads, heads * (self.nope_dim + self.rope_dim), heads * self.value_dim)

    def mixing(self, batch: Batch, tp: int) -> list[Mixing]:
        flops = (
            self._absorbed_flops(batch, tp, CAUSAL) if batch.is_decode else self._expanded_flops(batch, tp)
        )
        return [Mixing("attention", Method.SOFTMAX, flops, self._latent * CAUSAL.cached_keys(batch))]

    def caches(self, tp: int) -> list[Cache]:
        return [Cache(self._latent)]

    def context_width(self, tp: int, cp: int) -> Value:
        return cp * self._keys_and_values(tp)

    @property
    def _latent(self) -> int:
        return self.kv_rank + self.rope_dim

    def _keys_and_values(self, tp: int) -> Value:
        return self.heads / tp * (self.nope_dim + self.rope_dim + self.value_dim)

    def _expanded_flops(self, batch: Batch, tp: int) -> Value:
        """Ordinary attention, after the cached latents have been expanded again."""
        expansion = 2 * self.kv_rank * self.heads / tp * (self.nope_dim + self.value_dim)
        attention = self.scores(tp).flops * batch.tokens * CAUSAL.mean_keys(batch)
        return attention + expansion * CAUSAL.cached_keys(batch)

    def _absorbed_flops(self, batch: Batch, tp: int, mask: Mask) -> Value:
        """The expanding matrix is applied to queries and outputs, so heads attend to the bare latents."""
        return 2 * self.heads / tp * (self._latent + self.kv_rank) * batch.tokens * mask.mean_keys(batch)


class Indexer(NamedTuple):
    """Scores every key with a few narrow heads, and picks the `top_keys`. Every rank of `tp` runs all of it.

    There is one key for each `ratio` tokens.
    """

    heads: int
    dim: int
    top_keys: int
    ratio: int = 1

    def matrices(self, hidden: int, q_rank: int) -> list[Matrix]:
        """Those of its queries, and of its heads' weights."""
        return [
            Matrix(q_rank, self.heads * self.dim, replicated=True),
            Matrix(hidden, self.heads, replicated=True),
        ]

    def mixing(self, batch: Batch) -> Mixing:
        flops = 2 * self.heads * self.dim / self.ratio * batch.tokens * CAUSAL.mean_keys(batch)
        return Mixing("indexer", Method.INDEX, flops, self.cache.width * CAUSAL.cached_keys(batch))

    @property
    def cache(self) -> Cache:
        return Cache(self.dim / self.ratio)

    @property
    def mask(self) -> Mask:
        """The picked keys are as many as those of this window."""
        return Mask(window=self.top_keys * self.ratio)

    def cached_keys(self, batch: Batch) -> Value:
        """The cached keys that a batch picks. Each of a sequence's new tokens may pick others."""
        if batch.phase is Phase.WHOLE:
            return 0
        return smaller(CAUSAL.cached_keys(batch) / self.ratio, self.top_keys * batch.tokens)


@dataclass(frozen=True, kw_only=True)
class SparseAttention(LatentAttention):
    """Latent attention over the `top_keys` that an indexer picks, as in DeepSeek-V3.2."""

    launches = 18

    index_heads: int
    index_dim: int
    top_keys: int

    def matrices(self, tp: int) -> list[Matrix]:
        keys = Matrix(self.hidden, self.index_dim, replicated=True)
        return [*super().matrices(tp), keys, *self._indexer.matrices(self.hidden, self.q_rank or self.hidden)]

    @property
    def vectors(self) -> int:
        return super().vectors + 2 * self.index_dim  # The keys' LayerNorm.

    def stored(self, tp: int) -> Stored:
        activations, operands = super().stored(tp)
        return Stored(activations + (self.index_heads + 1) * self.index_dim, operands)

    def mixing(self, batch: Batch, tp: int) -> list[Mixing]:
        indexer = self._indexer
        flops = self._absorbed_flops(batch, tp, indexer.mask)
        if not batch.is_decode:  # On a short sequence, expanded attention under a mask is less work.
            flops = smaller(flops, self._expanded_flops(batch, tp))
        cached = self._latent * indexer.cached_keys(batch)
        return [Mixing("attention", Method.SOFTMAX, flops, cached), indexer.mixing(batch)]

    def caches(self, tp: int) -> list[Cache]:
        return [*super().caches(tp), self._indexer.cache]

    @property
    def _indexer(self) -> Indexer:
        return Indexer(self.index_heads, self.index_dim, self.top_keys)


@dataclass(frozen=True, kw_only=True)
class CompressedAttention(Block):
    """DeepSeek-V4's attention. All heads share one vector of `head_dim` for a token, as key and as value.

    A token sees a `window` of those, and one pooled vector for each `ratio` earlier tokens, unless that is 0.
    With `top_keys`, an indexer picks among the pooled vectors, and each pools two overlapping groups of
    tokens. The outputs pass through `output_rank` in each of `output_groups`.
    """

    launches = 18

    heads: int
    head_dim: int
    q_rank: int
    output_groups: int
    output_rank: int
    window: int
    ratio: int = 0
    top_keys: int = 0
    index_heads: int = 0
    index_dim: int = 0

    def __post_init__(self) -> None:
        check_divides(self.output_groups, "groups of outputs", self.heads)
        indexing = (self.top_keys, self.index_heads, self.index_dim)
        if any(indexing) and not (all(indexing) and self.ratio):
            raise InputError("an indexer needs all of ratio, top_keys, index_heads and index_dim.")

    @property
    def split_heads(self) -> int:
        return self.heads

    def matrices(self, tp: int) -> list[Matrix]:
        queries = self.scores(tp).queries
        matrices = [
            Matrix(self.hidden, self.q_rank + self.head_dim + 2 * self._pooled, replicated=True),
            *self.expansions(tp),
            Matrix(queries, self.output_rank),
            Matrix(self._output_ranks(tp), self.hidden),
        ]
        if self.top_keys:
            matrices += self._indexer.matrices(self.hidden, self.q_rank)
        return matrices

    def expansions(self, tp: int) -> list[Matrix]:
        return [Matrix(self.q_rank, self.scores(tp).queries)]

    @property
    def vectors(self) -> int:
        norms, sinks = self.q_rank + self.head_dim, self.heads
        if self.ratio:
            norms += self.head_dim + self.index_dim
        return norms + sinks + self.ratio * self._pooled  # A bias for each position in a group.

    def elementwise_bytes(self, tp: int) -> Value:
        """The outputs are rotated too, since the values are the rotated keys."""
        return _ROTARY_BYTES * (2 * self.scores(tp).queries + self.head_dim) + _GATE_BYTES * self._pooled

    def stored(self, tp: int) -> Stored:
        shared = self.q_rank + self.head_dim + 2 * self._pooled + self.index_heads * self.index_dim
        return Stored(shared + 2 * self.scores(tp).queries, self.q_rank + self._output_ranks(tp))

    def scores(self, tp: int) -> Scores:
        heads = self.heads / tp
        return Scores(heads, heads * self.head_dim, heads * self.head_dim)

    def mixing(self, batch: Batch, tp: int) -> list[Mixing]:
        window, indexing = Mask(self.window), []
        keys, cached = window.mean_keys(batch), window.cached_keys(batch)
        if self.top_keys:
            indexing = [self._indexer.mixing(batch)]
            keys = keys + self._indexer.mask.mean_keys(batch) / self.ratio
            cached = cached + self._indexer.cached_keys(batch)
        elif self.ratio:
            keys = keys + CAUSAL.mean_keys(batch) / self.ratio
            cached = cached + CAUSAL.cached_keys(batch) / self.ratio
        flops = self.scores(tp).flops * batch.tokens * keys
        return [Mixing("attention", Method.SOFTMAX, flops, self.head_dim * cached), *indexing]

    def caches(self, tp: int) -> list[Cache]:
        window = Cache(self.head_dim, self.window)
        return [window, Cache((self.head_dim + self.index_dim) / self.ratio)] if self.ratio else [window]

    def state_bytes(self, tp: int) -> Value:
        """The values and gates of the tokens that are yet to be pooled, in fp32."""
        return 4 * 2 * self._pooled * self.ratio * self._overlap

    def context_width(self, tp: int, cp: int) -> Value:
        return cp * sum(cache.width for cache in self.caches(tp))

    @property
    def _overlap(self) -> int:
        return 2 if self.top_keys else 1

    @property
    def _pooled(self) -> int:
        """The width of a token's values for pooling, with the indexer's. Its gates are as wide."""
        return self._overlap * (self.head_dim + self.index_dim) if self.ratio else 0

    @property
    def _indexer(self) -> Indexer:
        return Indexer(self.index_heads, self.index_dim, self.top_keys, self.ratio)

    def _output_ranks(self, tp: int) -> Value:
        return heads_on_rank(self.output_groups, tp) * self.output_rank
