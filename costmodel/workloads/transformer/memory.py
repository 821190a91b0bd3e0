"""The bytes that the ranks of a training stage hold at their peak."""

from __future__ import annotations

from costmodel.inputs.expressions.arithmetic import Value, at_least, larger, where
from costmodel.workloads.transformer.layer import Layer
from costmodel.workloads.transformer.layout import FULL, NONE, SELECTIVE, JobLayout
from costmodel.workloads.transformer.pipelines.one_f_one_b import OneFOneB

_LOGIT_BYTES = 6  # In 16 bits, and in fp32 for the loss.


def held(layout: JobLayout, layer: Layer, stage: Value) -> dict[str, Value]:
    """Weights take 2 bytes, gradients 4, and Adam 12. With `zero` 3 only the fp32 weights are kept."""
    n_layers = layout.partition.layers_of_stage(stage)
    n_tables = 1 - at_least(stage, 1) + at_least(stage, layout.pp - 1)
    if layout.pp == 1 and layout.model.tied:
        n_tables = 1
    dense, routed = n_layers * layer.dense + n_tables * layer.table, n_layers * layer.experts
    whole, sharded = dense + routed, dense / layout.copies + routed / layout.expert_copies

    one_layer = layer.dense + layer.experts
    fetched = one_layer + larger(one_layer, at_least(n_tables, 1) * layer.table)  # In use, and on its way.
    weight_bytes = 3 if layout.dtype == "fp8" else 2  # An fp8 copy is kept beside the 16-bit one.
    return {
        "weights": weight_bytes * where(layout.has_zero(3), fetched, whole),
        "gradients": 4 * where(layout.has_zero(2), sharded, whole),
        "optimizer": 12 * where(layout.has_zero(1), sharded, whole),
        "activations": _activations(layout, layer, stage, n_layers),
    }


def stages_that_may_be_fullest(layout: JobLayout) -> list[Value]:
    """Among stages with as many layers, an earlier one holds more."""
    return [0] if layout.pp == 1 else [0, layout.partition.first_full_stage, layout.pp - 1]


def _activations(layout: JobLayout, layer: Layer, stage: Value, n_layers: Value) -> Value:
    """Those of the live micro-batches, and of the layer or the loss that is being worked on."""
    model, tokens, at_norms = layout.model, layout.batch.tokens, layer.tokens_between_gemms(layout.batch)
    operand: Value = 1 if layout.dtype == "fp8" else 2  # The bytes of an input that only a GEMM needs again.
    if layout.flash:
        operand *= 1 - layout.recomputes(SELECTIVE)  # Those are then computed again.
    of_a_layer, scores = layer.stored_bytes(layout.batch, operand), layer.stored_score_bytes(layout.batch)

    is_full, keeps_scores = layout.recomputes(FULL), layout.recomputes(NONE)
    kept = where(is_full, 2 * model.streams * model.hidden * at_norms, of_a_layer) + keeps_scores * scores
    recomputed = is_full * of_a_layer + (1 - keeps_scores) * scores
    logits = at_least(stage, layout.pp - 1) * (_LOGIT_BYTES * layer.vocab * tokens)
    live_chunks = OneFOneB().live_passes(stage, layout.pp, layout.interleave, layout.micro_batches)
    return kept * (live_chunks * n_layers / layout.interleave) + larger(recomputed, logits)
