"""The families of Hugging Face configs, and which one a config belongs to.

To add a family, give it an entry in `FAMILIES`, and its keys with their defaults in data/families.yaml.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from costmodel.inputs.fields import Fields, one_or_more
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import read_flag
from costmodel.inputs.yaml_files import load_yaml
from costmodel.studies.architecture.block import Block
from costmodel.studies.architecture.checkpoint import checkpoint_dtypes
from costmodel.studies.architecture.config import EXPERT_COUNTS, Aliases, Config
from costmodel.studies.architecture.config_layers import (
    LINEAR,
    attention,
    compressed_attention,
    early_even_layers_slide,
    experts,
    experts_and_one_shared,
    full_every,
    late_layers_slide,
    latent_attention,
    mlp,
    nemotron_h_blocks,
    rotary_layers_are_chunked,
)
from costmodel.studies.architecture.inline import SIZES
from costmodel.studies.architecture.model import Architecture
from schedules.errors import InputError

Column = Callable[[Config], Sequence[Block]]  # One block for each layer.


@dataclass(frozen=True)
class Family:
    """What gives each layer's first block, and its second. `norms` and the flags are an `Architecture`'s.

    `aliases` gives the names that the family's files have for a key of data/families.yaml.
    """

    first: Column
    second: Column | None
    norms: int = 0
    norm_bias: bool = False
    parallel: bool = False
    aliases: Aliases = field(default_factory=dict)


_biased_mlp = partial(mlp, gated=False, bias=True)
_balanced_experts = partial(experts, router_bias=True)  # A bias on the router's scores evens out the load.
_qwen_experts = partial(experts, shared_gate=True)
_qwen_hybrid = partial(
    attention, pattern=full_every("full_attention_interval", LINEAR), qk_norm="head", gate=True
)
_QWEN2 = Family(partial(attention, pattern=late_layers_slide, qkv_bias=True), mlp)
_QWEN3 = Family(partial(attention, pattern=late_layers_slide, qk_norm="head"), mlp)
_QWEN3_MOE = Family(partial(attention, qk_norm="head"), experts)

FAMILIES = {
    "cohere": Family(partial(attention, qk_norm="all"), mlp, norms=1, parallel=True),
    "cohere2": Family(
        partial(attention, pattern=full_every("sliding_window_pattern")), mlp, norms=1, parallel=True
    ),
    "deepseek_v2": Family(latent_attention, experts),
    "deepseek_v3": Family(latent_attention, _balanced_experts),
    "deepseek_v32": Family(latent_attention, _balanced_experts),
    "deepseek_v4": Family(
        compressed_attention,
        _balanced_experts,
        aliases={"moe_intermediate_size": ("moe_intermediate_size", "intermediate_size")},
    ),
    "gemma": Family(attention, mlp),
    "gemma2": Family(partial(attention, pattern=full_every(2)), mlp, norms=4),
    "gemma3_text": Family(
        partial(attention, pattern=full_every("sliding_window_pattern"), qk_norm="head"), mlp, norms=4
    ),
    "glm4_moe": Family(partial(attention, qk_norm="head", output_bias=False), _balanced_experts),
    "glm4_moe_lite": Family(latent_attention, _balanced_experts),
    "glm_moe_dsa": Family(latent_attention, _balanced_experts),
    "gpt2": Family(
        partial(attention, qkv_bias=True, output_bias=True),
        _biased_mlp,
        norm_bias=True,
        aliases={
            "hidden_size": ("n_embd", "hidden_size"),
            "num_hidden_layers": ("n_layer", "num_hidden_layers"),
            "num_attention_heads": ("n_head", "num_attention_heads"),
            "n_positions": ("n_positions", "max_position_embeddings"),
        },
    ),
    "gpt_neox": Family(attention, _biased_mlp, norm_bias=True),
    "gpt_oss": Family(
        partial(attention, pattern=full_every(2), sinks=True), partial(experts, bias=True, router_bias=True)
    ),
    "granite": Family(attention, mlp),
    "granitemoe": Family(attention, experts),
    "llama": Family(attention, mlp),
    "llama4_text": Family(
        partial(attention, pattern=rotary_layers_are_chunked),
        experts_and_one_shared,
        aliases={
            "intermediate_size": ("intermediate_size_mlp",),
            "moe_intermediate_size": ("intermediate_size",),
            "decoder_sparse_step": ("interleave_moe_layer_step",),
        },
    ),
    "minimax_m2": Family(partial(attention, qk_norm="all"), _balanced_experts),
    "ministral": Family(attention, mlp),
    "ministral3": Family(attention, mlp),
    "mistral": Family(attention, mlp),
    "mixtral": Family(attention, experts),
    "nemotron": Family(attention, partial(mlp, gated=False), norm_bias=True),
    "nemotron_h": Family(
        nemotron_h_blocks,
        None,
        aliases={
            "n_groups": ("n_groups", "mamba_n_groups"),
            "conv_kernel": ("conv_kernel", "mamba_d_conv"),
            "use_conv_bias": ("use_conv_bias", "mamba_conv_bias"),
            "shared_expert_intermediate_size": ("moe_shared_expert_intermediate_size",),
        },
    ),
    "olmo2": Family(partial(attention, qk_norm="all"), mlp),
    "olmo3": Family(partial(attention, pattern=full_every(4), qk_norm="all"), mlp),
    "olmoe": Family(partial(attention, qk_norm="all"), experts),
    "phi3": Family(attention, mlp),
    "qwen2": _QWEN2,
    "qwen2_5_vl_text": _QWEN2,
    "qwen2_moe": Family(partial(attention, pattern=early_even_layers_slide), _qwen_experts),
    "qwen3": _QWEN3,
    "qwen3_5_text": Family(_qwen_hybrid, mlp),
    "qwen3_5_moe_text": Family(_qwen_hybrid, _qwen_experts),
    "qwen3_moe": _QWEN3_MOE,
    "qwen3_next": Family(_qwen_hybrid, _qwen_experts),
    "qwen3_vl_text": _QWEN3,
    "qwen3_vl_moe_text": _QWEN3_MOE,
}

# Other model types, with the family of their text decoder.
_OTHER_TYPES = {name.removesuffix("_text"): name for name in FAMILIES if name.endswith("_text")}
_OTHER_TYPES |= {"kimi_k2": "deepseek_v3", "kimi_k25": "deepseek_v3", "mistral3": "mistral"}
_BY_TYPE = {name: name for name in FAMILIES} | _OTHER_TYPES
_BY_CLASS = {"gpt2lmheadmodel": "gpt2"} | {
    name.replace("_", "") + task: family
    for name, family in _BY_TYPE.items()
    for task in ("forcausallm", "forconditionalgeneration")
}
_TIED = "tie_word_embeddings"


def is_config(fields: Fields) -> bool:
    return any(key in fields for key in ("model_type", "architectures", "text_config"))


def read_config(fields: Fields, name: str) -> Architecture:
    """The text decoder, without a vision tower or layers that predict further tokens."""
    if "text_config" in fields:
        decoder = fields.required("text_config", lambda value: Fields(value, "text_config"))
        kind = _family_of(decoder if is_config(decoder) else fields)
    else:
        decoder, kind = fields, _family_of(fields)
        _check_is_causal(fields, kind)
    family = FAMILIES[kind]
    config = Config(decoder, {_TIED: False, **family_defaults()[kind]}, family.aliases)
    _refuse_what_is_not_modelled(config)
    columns = [column(config) for column in (family.first, family.second) if column]
    return Architecture(
        name=name,
        hidden=config.hidden,
        vocab=config.whole("vocab_size"),
        stack=tuple(zip(*columns, strict=True)),
        tied=fields.optional(_TIED, partial(read_flag, name=_TIED), config.flag(_TIED)),
        positions=config.size("n_positions"),
        norms=family.norms,
        norm_bias=family.norm_bias,
        parallel=config.flag("use_parallel_residual", if_unknown=family.parallel),
        streams=config.size("hc_mult") or 1,
        checkpoint=checkpoint_dtypes(fields, decoder),
    )


@cache
def family_defaults() -> dict[str, dict[str, Any]]:
    defaults: dict[str, dict[str, Any]] = {}
    for kind, entry in load_yaml(Path(__file__).parents[2] / "data" / "families.yaml").items():
        inherited = defaults[entry["like"]] if "like" in entry else {}
        defaults[kind] = inherited | {key: value for key, value in entry.items() if key != "like"}
    return defaults


def _family_of(fields: Fields) -> str:
    """By `model_type`. A model that only renames another is known by its class in `architectures`."""
    kind, classes = fields.get("model_type"), _classes(fields)
    if isinstance(kind, str) and kind.strip().lower() in _BY_TYPE:
        return _BY_TYPE[kind.strip().lower()]
    for name in classes:
        if name.lower() in _BY_CLASS:
            return _BY_CLASS[name.lower()]
    if kind or classes:
        problem = f'the architecture "{excerpt(kind or classes[0])}" is not understood'
    else:
        problem = "there is no model_type"
    raise InputError(
        f"{problem}. Those that are understood: {', '.join(sorted(FAMILIES))}. "
        f"For another, write it inline in a study, by its sizes ({', '.join(SIZES)}) or by its blocks."
    )


def _classes(fields: Fields) -> list[str]:
    return [str(name) for name in one_or_more(fields.get("architectures") or [], "architectures")]


def _check_is_causal(fields: Fields, kind: str) -> None:
    for name in _classes(fields):
        if name.lower() not in _BY_CLASS:
            raise InputError(f'the architecture "{excerpt(name)}" is not understood as a causal {kind}.')


def _refuse_what_is_not_modelled(config: Config) -> None:
    config.only("add_cross_attention", False)
    config.only("use_bidirectional_attention", False)
    if "vision_config" in config.fields and "hidden_size" not in config.fields:
        raise InputError('the model needs "text_config", which has the sizes of its decoder.')
    if not config.knows("num_experts"):
        for key in EXPERT_COUNTS:
            config.only(key, 0, 1)
