"""The bytes that a stage's ranks hold at their peak."""

from __future__ import annotations

from typing import Any

import numpy as np

from costmodel.workloads.transformer.layout import FULL, NONE, SELECTIVE, JobLayout
from costmodel.workloads.transformer.shard import Shard
from costmodel.workloads.transformer.tasks import larger

_LOGIT_BYTES = 6  # In 16 bits, and in fp32 for the loss.
_SCORE_BYTES = 5  # Without flash: the softmax, the dropout's mask and its output.


def gradient_bytes(layout: JobLayout) -> Any:
    """Of a gradient on the network. Whole ones in bf16 are summed in fp32, as Megatron-LM does."""
    return np.where((layout.zero < 2) & (layout.dtype != "fp16"), 4, 2)


def held(layout: JobLayout, shard: Shard, stage: Any, skew: Any) -> dict[str, Any]:
    """Weights take 2 bytes, gradients 4, and Adam 12. With `zero` 3 only the fp32 weights last."""
    layers, is_last = layout.stage_layers(stage), stage == layout.pp - 1
    tables = 1.0 * (stage == 0) + is_last - ((layout.pp == 1) & layout.model.tied)
    dense, routed = layers * shard.layer + tables * shard.table, layers * shard.experts
    whole, sharded = dense + routed, dense / shard.copies + routed / shard.expert_copies
    layer, zero = shard.layer + shard.experts, layout.zero
    weight = 3 if layout.dtype == "fp8" else 2
    return {
        "weights": weight * np.where(zero < 3, whole, layer + np.maximum(layer, (tables > 0) * shard.table)),
        "gradients": 4 * np.where(zero < 2, whole, sharded),
        "optimizer": 12 * np.where(zero < 1, whole, sharded),
        "activations": _activations(layout, shard, stage, skew),
    }


def fullest(layout: JobLayout, shard: Shard, skew: Any) -> Any:
    """Among stages of as many layers, an earlier one holds more."""
    stages = 0, layout.first_full_stage, layout.pp - 1
    return larger(*(sum(held(layout, shard, stage, skew).values()) for stage in stages))


def _activations(layout: JobLayout, shard: Shard, stage: Any, skew: Any) -> Any:
    """As Korthikanti and others count them (arXiv 2205.05198), for any heads and feed-forward network."""
    model, tokens = layout.model, layout.tokens
    operand: Any = 1 if layout.dtype == "fp8" else 2  # The bytes of an input that only a product needs again.
    operand *= 1.0 - ((layout.recompute == SELECTIVE) & layout.flash)  # Those are then computed again.
    network = 2 * shard.inputs + operand
    layer = (4 + 2 * operand) * model.hidden * layout.own_tokens + tokens * (
        2 * (shard.queries + shard.keys_and_values + shard.attended) + network * shard.width
    )
    if model.experts > 1:
        routed = network * shard.expert_width + (2 + operand) * shard.routed * model.hidden / layout.tp
        layer = skew * (tokens * model.top_k * routed) + layer
    scores = (1.0 - layout.flash) * _SCORE_BYTES * tokens * layout.seq * shard.heads
    is_full, keeps_scores = 1.0 * (layout.recompute == FULL), 1.0 * (layout.recompute == NONE)
    kept = layer * (1 - is_full) + (is_full * 2 * model.hidden * layout.own_tokens + keeps_scores * scores)
    passes = np.minimum(layout.warm_up(stage) + 1, layout.micro_batches * layout.interleave)
    recomputed = layer * is_full + (1 - keeps_scores) * scores
    logits = (stage == layout.pp - 1) * _LOGIT_BYTES * tokens * shard.vocab
    return kept * (passes * layout.stage_layers(stage) / layout.interleave) + larger(recomputed, logits)
