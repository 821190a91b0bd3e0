"""What one rank has of a layer. Where a model has dense layers and routed ones, this is their mean."""

from __future__ import annotations

from typing import Any

import numpy as np

from costmodel.studies.architecture import Matrix
from costmodel.workloads.transformer.layout import JobLayout


class Shard:
    """`layer`, `experts` and `table` are counts of parameters. The table is the embedding or the output."""

    def __init__(self, layout: JobLayout) -> None:
        model, tp = layout.model, layout.tp
        self.heads, self.kv_heads = model.heads / tp, np.maximum(model.kv_heads / tp, 1)
        self.queries = self.heads * model.head_dim
        self.keys_and_values = self.kv_heads * (model.head_dim + model.value_dim)
        self.attended = self.heads * model.value_dim
        self.vocab = model.vocab / tp
        self.routed = model.routed_layers / model.layers
        self.width, self.expert_width = model.dense_width / model.layers / tp, self.routed * model.ffn / tp
        self.n_experts = model.experts / layout.ep
        self._hidden, self.inputs = model.hidden, 2 if model.gated else 1
        self.matrices = model.attention(self.heads, self.kv_heads)
        self.matrices += self.network(self.width) if np.any(model.dense_width) else []
        self.matrices += [(model.hidden, self.routed * model.experts)] if model.experts > 1 else []

        self.layer = sum(rows * columns for rows, columns in self.matrices) + model.vectors
        self.experts = self.n_experts * self.expert_width * model.per_width
        self.table = self.vocab * model.hidden
        self.copies = layout.dp * layout.cp  # The ranks that hold the same part of a layer.
        self.expert_copies = self.copies // layout.ep

    def network(self, width: Any) -> list[Matrix]:
        """The matrices of a feed-forward network."""
        return [(self._hidden, self.inputs * width), (width, self._hidden)]
