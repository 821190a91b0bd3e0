"""The bytes that the ranks of a training stage hold at their peak."""

from __future__ import annotations

from costmodel.inputs.expressions.arithmetic import Value, at_least, larger, smaller, where
from costmodel.programs.pipeline import Pieces
from costmodel.workloads.transformer.layer import ELEMENT_BYTES, Layer
from costmodel.workloads.transformer.layout import FULL, NONE, SELECTIVE, JobLayout

_LOGIT_BYTES = 6  # In 16 bits, and in fp32 for the loss.
# Measured runs with more tokens in a pass have no room for that, so they must fuse the loss. That writes its
# gradient over the 16-bit logits.
_MOST_UNFUSED_TOKENS, _FUSED_LOGIT_BYTES = 8192, 2


def held(layout: JobLayout, layer: Layer, stage: Value) -> dict[str, Value]:
    """Weights take 2 bytes, gradients 4, and Adam 12. With `zero` 3 only the fp32 weights are kept.

    A narrower weight is kept twice, as it is and transposed. The embedding and the head stay in 16 bits.
    """
    layer = layout.on_stage(layer, stage)
    pieces = layout.partition.pieces_of_stage(stage, layout.pipeline_schedule.is_mirrored)
    n_tables = pieces.embedding + pieces.loss
    if layout.model.tied:
        n_tables = smaller(n_tables, 1)
    tables, dense, routed = n_tables * layer.table, pieces.layer * layer.dense, pieces.layer * layer.experts
    whole = tables + dense + routed
    sharded = (tables + dense) / layout.copies.shard + routed / layout.expert_copies.shard

    weight_bytes = min(2, 2 * ELEMENT_BYTES[layout.dtype])
    one_layer = weight_bytes * (layer.dense + layer.experts)
    on_its_way = larger(one_layer, 2 * at_least(n_tables, 1) * layer.table)
    kept, in_use = _activations(layout, layer, stage, pieces)
    gradients = 4 * where(layout.has_zero(2), sharded, whole)
    # FSDP allocates gradients in the first backward pass. If that is the only one, they replace activations.
    is_one_pass = layout.has_zero(3) * (1 - at_least(layout.micro_batches, 2))
    return {
        "weights": where(
            layout.has_zero(3), one_layer + on_its_way, 2 * tables + weight_bytes * (dense + routed)
        ),
        "gradients": gradients - is_one_pass * smaller(gradients, kept),
        "optimizer": 12 * where(layout.has_zero(1), sharded, whole),
        "activations": kept + in_use,
    }


def stages_that_may_be_fullest(layout: JobLayout) -> list[Value]:
    """Among stages with the same layers, an earlier one holds more."""
    if layout.pipeline_schedule.is_mirrored:
        return list(range(layout.pp // 2))
    if layout.stage_layers.differ:
        return sorted({*layout.stage_layers.first_equal, layout.pp - 1})
    return [0] if layout.pp == 1 else [0, layout.partition.first_full_stage, layout.pp - 1]


def _activations(layout: JobLayout, layer: Layer, stage: Value, pieces: Pieces[Value]) -> tuple[Value, Value]:
    """Those of the live micro-batches, and those of the layer or the loss that is being worked on."""
    batch, schedule, operand = layout.batch, layout.pipeline_schedule, ELEMENT_BYTES[layout.dtype]
    activations, scores = layer.stored_bytes(batch, operand), layer.stored_score_bytes(batch)
    is_full, is_selective = layout.recomputes(FULL), layout.recomputes(SELECTIVE)
    dropped = is_selective * layer.recomputed_bytes(batch, operand) if layout.flash else 0
    inputs = 2 * layout.model.streams * layout.model.hidden * layer.tokens_between_gemms(batch)
    kept = where(is_full, inputs, activations - dropped) + layout.recomputes(NONE) * scores
    recomputed = is_full * activations + dropped + (1 - layout.recomputes(NONE)) * scores

    n_losses = pieces.loss * schedule.live_losses(layout.micro_batches)
    unfused = _LOGIT_BYTES * smaller(batch.tokens, _MOST_UNFUSED_TOKENS)
    logits = n_losses * (layer.vocab * larger(unfused, _FUSED_LOGIT_BYTES * batch.tokens))
    n_chunks = 2 if schedule.is_mirrored else layout.interleave
    live_chunks = schedule.live_passes(stage, layout.pp, layout.interleave, layout.micro_batches)
    return kept * (live_chunks * pieces.layer / n_chunks), larger(recomputed, logits)
