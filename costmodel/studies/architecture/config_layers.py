"""From a config's keys to the blocks of its layers.

Most functions give one block for each layer. Their keyword arguments are what a family's code fixes, and its
config does not say.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from costmodel.inputs.fields import Fields, read_choice, read_whole
from costmodel.studies.architecture.attention import (
    Attention,
    CompressedAttention,
    LatentAttention,
    SparseAttention,
)
from costmodel.studies.architecture.block import Block
from costmodel.studies.architecture.config import Config
from costmodel.studies.architecture.mlp import Experts, Mlp
from costmodel.studies.architecture.model import MOST_LAYERS, WIDEST
from costmodel.studies.architecture.recurrent import LinearAttention, Mamba
from schedules.errors import InputError

FULL, SLIDING, CHUNKED = "full_attention", "sliding_attention", "chunked_attention"
LINEAR, SPARSE, HEAVY = "linear_attention", "compressed_sparse_attention", "heavily_compressed_attention"

Pattern = Callable[[Config], list[str]]  # Each layer's type, for a config that does not list them.


def all_sliding(config: Config) -> list[str]:
    """Without a window, these are full attention."""
    return [SLIDING] * config.layers


def full_every(period: int | str, others: str = SLIDING) -> Pattern:
    """The last layer of each period has full attention. The period is a number, or the key that holds it."""

    def pattern(config: Config) -> list[str]:
        n = config.whole(period) if isinstance(period, str) else period
        return [others if (index + 1) % n else FULL for index in range(config.layers)]

    return pattern


def late_layers_slide(config: Config) -> list[str]:
    first = config.size("max_window_layers")
    return [SLIDING if index >= first else FULL for index in range(config.layers)]


def early_even_layers_slide(config: Config) -> list[str]:
    end = config.size("max_window_layers")
    return [SLIDING if index < end and index % 2 == 0 else FULL for index in range(config.layers)]


def rotary_layers_are_chunked(config: Config) -> list[str]:
    """Despite its name, no_rope_layers has a 1 for each layer with RoPE."""
    if has_rope := config.wholes("no_rope_layers"):
        return [CHUNKED if flag else FULL for flag in config.of_each_layer("no_rope_layers", has_rope)]
    return full_every("no_rope_layer_interval", CHUNKED)(config)


def attention(config: Config, pattern: Pattern = all_sliding, **fixed: Any) -> Sequence[Block]:
    """Grouped-query attention, among any windowed, chunked or linear layers."""
    full = _full_attention(config, **fixed)
    window = config.size("sliding_window") if config.flag("use_sliding_window", if_unknown=True) else 0
    by_type: dict[str, Block] = {
        FULL: full,
        "attention": full,
        SLIDING: replace(full, window=window),
        CHUNKED: replace(full, chunk=config.size("attention_chunk_size")),
    }
    if config.knows("linear_num_value_heads"):
        by_type[LINEAR] = _linear_attention(config)
    types = config.choices("layer_types", by_type) or pattern(config)
    return [by_type[each] for each in config.of_each_layer("layer_types", types)]


def _full_attention(config: Config, **fixed: Any) -> Attention:
    heads, bias = config.whole("num_attention_heads"), config.flag("attention_bias")
    head_dim = config.size("head_dim") or config.hidden // heads
    if not head_dim:
        raise InputError(f"{heads} heads are too many for a width of {config.hidden}. Give head_dim.")
    block = Attention(
        hidden=config.hidden,
        heads=heads,
        kv_heads=config.size("num_key_value_heads") or heads,
        head_dim=head_dim,
        qkv_bias=bias or config.flag("qkv_bias"),
        output_bias=bias,
    )
    block = replace(block, **fixed)
    return block if config.flag("use_qk_norm", if_unknown=True) else replace(block, qk_norm="none")


def _linear_attention(config: Config) -> LinearAttention:
    return LinearAttention(
        hidden=config.hidden,
        heads=config.whole("linear_num_value_heads"),
        head_dim=config.whole("linear_value_head_dim"),
        groups=config.whole("linear_num_key_heads"),
        key_dim=config.whole("linear_key_head_dim"),
        conv=config.whole("linear_conv_kernel_dim"),
    )


def latent_attention(config: Config) -> Sequence[Block]:
    """It is sparse in a family that has an indexer."""
    sizes: dict[str, Any] = {
        "hidden": config.hidden,
        "heads": config.whole("num_attention_heads"),
        "q_rank": config.size("q_lora_rank"),
        "kv_rank": config.whole("kv_lora_rank"),
        "nope_dim": config.whole("qk_nope_head_dim"),
        "rope_dim": config.whole("qk_rope_head_dim"),
        "value_dim": config.whole("v_head_dim"),
        "bias": config.flag("attention_bias"),
    }
    if not config.knows("index_topk"):
        return [LatentAttention(**sizes)] * config.layers
    # Layers that reuse another's indexer.
    config.only("indexer_types", ["full"] * config.layers)
    config.only("index_topk_pattern", "F" * config.layers)
    config.only("index_topk_freq", 1)
    return [SparseAttention(**sizes, **_indexer(config))] * config.layers


def _indexer(config: Config) -> dict[str, Any]:
    return {
        "index_heads": config.whole("index_n_heads"),
        "index_dim": config.whole("index_head_dim"),
        "top_keys": config.whole("index_topk"),
    }


def compressed_attention(config: Config) -> Sequence[Block]:
    config.only("num_key_value_heads", 1)
    sliding = CompressedAttention(
        hidden=config.hidden,
        heads=config.whole("num_attention_heads"),
        head_dim=config.whole("head_dim"),
        q_rank=config.whole("q_lora_rank"),
        output_groups=config.whole("o_groups"),
        output_rank=config.whole("o_lora_rank"),
        window=config.whole("sliding_window"),
    )
    rates = {SPARSE: 4, HEAVY: 128} | (config.read("compress_rates", _read_rates) or {})
    by_type = {
        SLIDING: sliding,
        SPARSE: replace(sliding, ratio=config.size("compress_rate_csa") or rates[SPARSE], **_indexer(config)),
        HEAVY: replace(sliding, ratio=config.size("compress_rate_hca") or rates[HEAVY]),
    }
    types = config.choices("layer_types", by_type) or _compression_types(config)
    return [by_type[each] for each in config.of_each_layer("layer_types", types)]


def _read_rates(value: object, name: str) -> dict[str, int]:
    return Fields(value, name, (SPARSE, HEAVY)).each(lambda key, rate: read_whole(rate, key, 1, WIDEST))


def _compression_types(config: Config) -> list[str]:
    by_ratio = {"0": SLIDING, "4": SPARSE, "128": HEAVY}
    if ratios := config.choices("compress_ratios", by_ratio):
        return [by_ratio[ratio] for ratio in config.of_each_layer("compress_ratios", ratios)]
    return [SPARSE if index > 2 and index % 2 else HEAVY for index in range(config.layers)]


def mlp(config: Config, **fixed: Any) -> Sequence[Block]:
    return [_mlp(config, **fixed)] * config.layers


def _mlp(config: Config, **fixed: Any) -> Mlp:
    if config.knows("n_inner"):
        ffn = config.size("n_inner") or 4 * config.hidden
    else:
        ffn = config.whole("intermediate_size")
    return replace(Mlp(hidden=config.hidden, ffn=ffn, gated=True, bias=config.flag("mlp_bias")), **fixed)


def experts(config: Config, **fixed: Any) -> Sequence[Block]:
    """Experts in the routed layers, and an MLP in the others."""
    is_routed = _routed_layers(config)
    by_routing: dict[bool, Block] = {}
    if any(is_routed):
        by_routing[True] = _experts(config, **fixed)
    if not all(is_routed):
        by_routing[False] = _mlp(config)
    return [by_routing[each] for each in is_routed]


def experts_and_one_shared(config: Config) -> Sequence[Block]:
    """The shared expert is as wide as a routed one."""
    return experts(config, shared_ffn=config.whole("moe_intermediate_size"))


def _routed_layers(config: Config) -> list[bool]:
    config.only("moe_layer_freq", 1)
    layers = range(config.layers)
    if not config.size("num_experts"):
        return [False for _ in layers]
    if types := config.choices("mlp_layer_types", ("dense", "sparse")):
        return [each == "sparse" for each in config.of_each_layer("mlp_layer_types", types)]
    if (listed := config.wholes("moe_layers")) is not None:
        return [index in listed for index in layers]
    first, step = config.size("first_k_dense_replace"), config.size("decoder_sparse_step") or 1
    dense = config.wholes("mlp_only_layers") or []
    return [index >= first and (index + 1) % step == 0 and index not in dense for index in layers]


def _experts(config: Config, **fixed: Any) -> Experts:
    ffn = config.whole(
        "moe_intermediate_size" if config.knows("moe_intermediate_size") else "intermediate_size"
    )
    groups = config.size("n_group")
    block = Experts(
        hidden=config.hidden,
        experts=config.whole("num_experts"),
        top_k=config.whole("num_experts_per_tok"),
        ffn=ffn,
        gated=True,
        shared_ffn=config.size("shared_expert_intermediate_size") or config.size("n_shared_experts") * ffn,
        shared_bias=config.flag("mlp_bias"),
        latent=config.size("moe_latent_size"),
        groups=groups,
        top_groups=min(config.size("topk_group"), groups),
    )
    return replace(block, **fixed)


_NEMOTRON_LETTERS = {"m": "mamba", "*": "attention", "-": "mlp", "e": "moe"}


def nemotron_h_blocks(config: Config) -> Sequence[Block]:
    """Each layer is one block. The list of their types says how many there are."""
    builders: dict[str, Callable[[], Block]] = {
        "mamba": lambda: _mamba(config),
        LINEAR: lambda: _mamba(config),
        "attention": lambda: _full_attention(config),
        FULL: lambda: _full_attention(config),
        "mlp": lambda: _mlp(config, gated=False),
        "moe": lambda: _experts(config, gated=False, router_bias=True),
    }
    types = config.choices("layer_types", builders) or config.read("hybrid_override_pattern", _read_letters)
    if not types or len(types) > MOST_LAYERS:
        raise InputError(
            f"hybrid_override_pattern or layers_block_type must list 1 to {MOST_LAYERS:,} layers."
        )
    by_type = {each: builders[each]() for each in dict.fromkeys(types)}
    return [by_type[each] for each in types]


def _read_letters(value: object, name: str) -> list[str]:
    letters = (read_choice(letter, f"a letter of {name}", _NEMOTRON_LETTERS) for letter in str(value).strip())
    return [_NEMOTRON_LETTERS[letter] for letter in letters]


def _mamba(config: Config) -> Mamba:
    return Mamba(
        hidden=config.hidden,
        heads=config.whole("mamba_num_heads"),
        head_dim=config.whole("mamba_head_dim"),
        groups=config.whole("n_groups"),
        key_dim=config.whole("ssm_state_size"),
        conv=config.whole("conv_kernel"),
        bias=config.flag("use_bias"),
        conv_bias=config.flag("use_conv_bias"),
    )
