"""What the headings of a table of measured steps may be, and the units of their cells."""

from __future__ import annotations

import re
from typing import NamedTuple

from costmodel.studies.architecture_reader import SIZES
from costmodel.studies.training import COUNTS, FLAGS, TEXTS

STEP, PEAK = "step_s", "peak_memory_gb"
MODEL_COUNTS = (
    *(key for key in SIZES if key != "gated"),
    "head_dim",
    "window",
    "dense_layers",
    "shared_experts",
)
MODEL_FLAGS = ("gated", "tied")
# Those of Megatron-LM's arguments that are no key of ours under another name.
OTHER_COUNTS = ("moe_ffn_hidden_size", "num_layers_per_virtual_pipeline_stage")
OTHER_FLAGS = ("use_distributed_optimizer", "untie_embeddings_and_output_weights", "bf16", "fp16")
# The data sheet, each column with the unit of a bare number.
HARDWARE = {
    "tflops": "TFLOP/s",
    "hbm_gbps": "GB/s",
    "hbm_gib": "GiB",
    "nvlink_gbps": "GB/s",
    "node_gbps": "Gb/s",
    "nic_gbps": "Gb/s",
}

WHOLE = (*MODEL_COUNTS, *COUNTS, *OTHER_COUNTS, "domain")
BOOLEAN = (*MODEL_FLAGS, *FLAGS, *OTHER_FLAGS, "out_of_memory")
_WORDS = (*TEXTS, "model", "fp8_format", "gpu", "generation", "torus")
_UNITS = {PEAK: "GiB", **HARDWARE}

# First as in Megatron-LM's arguments, and then as other frameworks and people write them.
_OTHER_NAMES = {
    "layers": "num_layers num_hidden_layers",
    "hidden": "hidden_size",
    "heads": "num_attention_heads num_heads",
    "kv_heads": "num_query_groups num_kv_heads num_key_value_heads",
    "head_dim": "kv_channels",
    "ffn": "ffn_hidden_size intermediate_size",
    "gated": "swiglu gated_linear_unit",
    "vocab": "vocab_size padded_vocab_size",
    "experts": "num_experts num_moe_experts",
    "top_k": "moe_router_topk num_experts_per_tok",
    "seq": "seq_length seq_len sequence_length",
    "global_batch": "global_batch_size gbs",
    "micro_batch": "micro_batch_size mbs",
    "gpus": "world_size num_gpus n_gpus",
    "tp": "tensor_model_parallel_size tensor_parallel_size tp_size",
    "pp": "pipeline_model_parallel_size pipeline_parallel_size pp_size",
    "dp": "data_parallel_size dp_size",
    "cp": "context_parallel_size cp_size",
    "ep": "expert_model_parallel_size expert_parallel_size ep_size",
    "etp": "expert_tensor_parallel_size etp_size",
    "interleave": "virtual_pipeline_model_parallel_size num_virtual_stages_per_pipeline_rank vp vpp vp_size",
    "recompute": "recompute_granularity",
    "zero": "zero_stage",
    "flash": "use_flash_attn",
    "tp_overlap": "tp_comm_overlap",
    "ep_overlap": "overlap_moe_expert_parallel_comm",
    "dispatch": "moe_token_dispatcher_type",
    "dtype": "precision",
    "fp8_format": "fp8",
}
_KEYS = {key: key for key in (*WHOLE, *BOOLEAN, *_WORDS, *_UNITS)}
_KEYS |= {other: key for key, others in _OTHER_NAMES.items() for other in others.split()}
_A_TIME = re.compile(
    r"(?:step|time|(?:train_)?step_time|iter(?:ation)?_time|(?:elapsed_)?time_per_(?:iteration|step))"
    r"(?:_(?P<unit>s|ms|secs?|seconds))?"
)


class Heading(NamedTuple):
    """The `key` that a column stands for, and the `unit` of a number in it that has none."""

    key: str
    unit: str = ""


def read_heading(column: str) -> Heading | None:
    """None for one that is not known. It may be written as a flag is, or with a time's unit in brackets."""
    words = "_".join(re.findall(r"[a-z0-9]+", column.lower()))
    if words != "step" and (time := _A_TIME.fullmatch(words)):  # A column of steps numbers them.
        return Heading(STEP, time["unit"] or "")
    return Heading(_KEYS[words], _UNITS.get(_KEYS[words], "")) if words in _KEYS else None
