"""The times of a rank's kernels, from their operations and their memory traffic.

Activations take 2 bytes. The counts of bytes are the reads and writes of each kernel, unfused.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from costmodel.studies.architecture import Matrix
from costmodel.workloads.transformer.layout import JobLayout
from costmodel.workloads.transformer.shard import Shard
from costmodel.workloads.transformer.tasks import larger

Namer = Callable[[str, Any], Any]

_FLASH_BLOCK = 256  # Tokens. The blocks on the diagonal are computed whole.
_FLASH_BACKWARD = 2.5  # Five products to the forward pass's two.
_SCORE_BYTES = 12, 17  # For each score without flash, in each pass: products, a causal softmax and dropout.
_LOGIT_BYTES = 10, 8  # For each logit: a copy in fp32 and its softmax; and its gradient, back in 16 bits.
_MERGE_BYTES = 12  # For each output of attention to another rank's keys: written, and added in fp32.
_GATHER_BYTES = 8  # For each sharded weight: it is received, passed on, and copied out of the buffer.
_SCATTER_BYTES = 12  # For each sharded gradient: it is copied into the buffer, received, added and passed on.
_ADAM_BYTES = 38  # For each parameter: the gradient's norm, the update in fp32, a 16-bit copy, and zeroing.
_KERNELS, _ROUTING_KERNELS = 14, 10  # In a layer's forward pass. The backward pass has twice as many.


class Roofline:
    """`figures` has the `compute.*` settings, `training.skew`, and the GPU's `rate` and `bandwidth`.

    `named` is given each value that others rest on, with a title, and returns what stands for it.
    """

    def __init__(self, layout: JobLayout, shard: Shard, figures: Mapping[str, Any], named: Namer) -> None:
        self._layout, self._shard, self._figures, self._named = layout, shard, figures, named
        slowness = 1 + figures["compute.replica_spread"] * _most_of(shard.copies)  # All wait for the slowest.
        self._rate, self._flash_rate, self._bandwidth = (
            named(f"{what} rate", figures[peak] * figures[f"compute.{what}_efficiency"] / slowness)
            for what, peak in (("matmul", "rate"), ("attention", "rate"), ("memory", "bandwidth"))
        )

    def times(self) -> dict[str, Any]:
        """Seconds, by title. Those of a layer and of the tables are for one micro-batch."""
        layout, shard, figures, found = self._layout, self._shard, self._figures, dict[str, Any]()
        overlap, logits = figures["compute.tp_overlap"], layout.tokens * shard.vocab
        unhidden = figures["compute.unhidden_launches"]  # The host cannot always run ahead of the GPU.
        for passes, way in ((1, "forward"), (2, "backward")):
            products = self._named(f"{way} products s", self._layer_products(passes))
            attention = self._attention(passes)
            rest = passes * self._elementwise() / self._bandwidth
            launches = figures["compute.kernel_launch"] * (passes * self._kernels())
            output = self._products(layout.tokens, [(layout.model.hidden, shard.vocab)], passes, self._rate)
            looked_up = 4 * layout.tokens * layout.model.hidden + (passes - 1) * 12 * shard.table
            found |= {
                f"{way} products beside tp": products * overlap,
                f"{way} layer": products * (1 - overlap) + rest + unhidden * launches,
                f"{way} attention": attention,
                f"{way} launches": launches + unhidden * (products + attention + rest),
                f"{way} embedding": looked_up / self._bandwidth,
                f"{way} loss": output + _LOGIT_BYTES[passes - 1] * logits / self._bandwidth,
            }
        found["recomputed activations"] = self._elementwise() / self._bandwidth * (1.0 * layout.flash)
        dense, routed = (np.where(layout.zero > 0, n, 1) for n in (shard.copies, shard.expert_copies))
        sharded = shard.layer * (shard.copies > 1) + shard.experts * (shard.expert_copies > 1)
        return found | {
            "copied weights": _GATHER_BYTES * sharded / self._bandwidth,
            "copied gradients": _SCATTER_BYTES * sharded / self._bandwidth,
            "update layer": _ADAM_BYTES * (shard.layer / dense + shard.experts / routed) / self._bandwidth,
            "update table": _ADAM_BYTES * shard.table / dense / self._bandwidth,
            # All wait for the longest of the ranks' pauses.
            "step overhead": figures["compute.step_overhead"] * _harmonic(layout.gpus),
        }

    def _kernels(self) -> Any:
        layout = self._layout
        collectives = (layout.tp > 1) * np.where(layout.sequence_parallel, 4, 2)
        return _KERNELS + _ROUTING_KERNELS * self._shard.routed + collectives

    def _layer_products(self, passes: int) -> Any:
        layout, shard, rate = self._layout, self._shard, self._rate
        if layout.dtype == "fp8":
            rate = 2 * rate * self._figures["compute.fp8_efficiency"]
        dense = self._products(layout.tokens, shard.matrices, passes, rate)
        if layout.model.experts == 1:
            return dense
        each = self._figures["training.skew"] * (layout.tokens * layout.model.top_k / shard.n_experts)
        return dense + self._products(each, shard.network(shard.expert_width), passes, rate) * shard.n_experts

    def _products(self, tokens: Any, matrices: Iterable[Matrix], passes: int, rate: Any) -> Any:
        """The backward pass has two products for each, and adds to a gradient in fp32."""
        weights, edges = sum(a * b for a, b in matrices), sum(a + b for a, b in matrices)
        traffic = tokens * (2 * passes * edges) + (2 if passes == 1 else 10) * weights
        return self._bounded(tokens * (2 * passes * weights) / rate, traffic / self._bandwidth)

    def _bounded(self, arithmetic: Any, traffic: Any) -> Any:
        """The longer of the two, and the part of the shorter that it does not hide."""
        unhidden = self._figures["compute.unhidden_traffic"]
        return larger(arithmetic + unhidden * traffic, traffic + unhidden * arithmetic)

    def _attention(self, passes: int) -> Any:
        layout, shard = self._layout, self._shard
        each = 2 * layout.tokens * (shard.queries + shard.attended)  # Operations for each key.
        causal = each * (layout.seq + _FLASH_BLOCK) / 2 * (1 if passes == 1 else _FLASH_BACKWARD)
        flash = causal / self._flash_rate
        scores = _SCORE_BYTES[passes - 1] * layout.tokens * layout.seq * shard.heads
        plain = passes * each * layout.seq / self._rate + scores / self._bandwidth
        merged = _MERGE_BYTES * (layout.cp - 1) * layout.tokens * shard.attended / self._bandwidth
        return flash * (1.0 * layout.flash) + plain * (1.0 - layout.flash) + merged

    def _elementwise(self) -> Any:
        """Bytes, forward: two norms and two residual sums, positions, the activation, and routing."""
        layout, shard, model = self._layout, self._shard, self._layout.model
        activation = 2 * (shard.inputs + 1)
        dense = 22 * model.hidden * layout.own_tokens + layout.tokens * (
            4 * (shard.queries + shard.keys_and_values) + activation * shard.width
        )
        if layout.model.experts == 1:
            return dense
        routed = (
            layout.tokens * model.top_k * (activation * shard.expert_width + 8 * shard.routed * model.hidden)
        )
        return self._figures["training.skew"] * routed + dense


def _most_of(count: Any) -> Any:
    """The mean of the largest of so many draws from a standard normal distribution, by Blom's formula."""
    from scipy.special import ndtri

    return ndtri((count - 0.375) / (count + 0.25))


def _harmonic(count: Any) -> Any:
    """The same for an exponential distribution of mean 1."""
    from scipy.special import digamma

    return digamma(count + 1) + np.euler_gamma
