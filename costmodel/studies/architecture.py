"""The shape of a decoder-only transformer, and the count of its parameters."""

from __future__ import annotations

from typing import Any, NamedTuple

Matrix = tuple[Any, Any]  # Its inputs and its outputs.


class Latent(NamedTuple):
    """Multi-head latent attention: the low-rank widths, and the width of each key's RoPE part."""

    query: int
    key_value: int
    rotary: int


class Architecture(NamedTuple):
    """`ffn` is one expert's width. The first `dense_layers` have one network of `dense_ffn` in their place.

    `vectors` counts the norms and biases of one layer, and `router_vectors` those of its router.
    """

    name: str
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    ffn: int
    gated: bool
    vocab: int
    head_dim: int
    value_dim: int
    vectors: int
    final_vectors: int
    experts: int = 1
    top_k: int = 1
    shared_experts: int = 0
    router_vectors: int = 0
    dense_layers: int = 0
    dense_ffn: int = 0
    tied: bool = False
    positions: int = 0  # The number of learned position embeddings.
    latent: Latent | None = None

    def __str__(self) -> str:
        return self.name

    @property
    def routed_layers(self) -> int:
        return self.layers - self.dense_layers if self.experts > 1 else 0

    @property
    def dense_width(self) -> int:
        """The widths of the feed-forward networks that every token passes, summed over the layers."""
        if self.experts == 1:
            return self.layers * self.ffn
        return self.dense_layers * self.dense_ffn + self.routed_layers * self.shared_experts * self.ffn

    @property
    def per_width(self) -> int:
        """The parameters of a feed-forward network for each unit of its width."""
        return (3 if self.gated else 2) * self.hidden

    def attention(self, heads: Any, kv_heads: Any) -> list[Matrix]:
        """The matrices of some of a layer's heads."""
        out = heads * self.value_dim, self.hidden
        if self.latent is None:
            return [(self.hidden, (heads + 2 * kv_heads) * self.head_dim), out]
        query, key_value, rotary = self.latent
        return [
            (self.hidden, query + key_value + rotary),
            (query, heads * self.head_dim),
            (key_value, heads * (self.head_dim - rotary + self.value_dim)),
            out,
        ]

    @property
    def parameters(self) -> int:
        tables = (self.vocab * (1 if self.tied else 2) + self.positions) * self.hidden
        vectors = self.layers * self.vectors + self.routed_layers * self.router_vectors + self.final_vectors
        return self._in_matrices(self.experts) + tables + vectors

    def operations_per_token(self, seq: Any) -> Any:
        """FLOPs of forward and backward, with causal attention and no recomputation.

        A weight costs 2 forward and 4 backward. Attention's two GEMMs cost 2 * (head_dim + value_dim) for
        each head and key, over seq / 2 keys on average, and again twice that backward.
        """
        attention = self.layers * self.heads * (self.head_dim + self.value_dim) * seq
        return 6 * (self._in_matrices(self.top_k) + self.vocab * self.hidden) + 3 * attention

    def _in_matrices(self, experts: int) -> int:
        attention = sum(rows * columns for rows, columns in self.attention(self.heads, self.kv_heads))
        routed = experts * self.ffn * self.per_width + self.experts * self.hidden
        return int(self.layers * attention + self.dense_width * self.per_width + self.routed_layers * routed)
