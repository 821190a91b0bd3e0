"""Reading a model: Hugging Face's config.json, a shipped name, or its sizes written in place."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from costmodel.inputs.fields import Fields, one_or_more, read_whole
from costmodel.inputs.text import excerpt, read_text
from costmodel.inputs.units import read_flag
from costmodel.inputs.yaml_files import load_yaml
from costmodel.studies.architecture import Architecture, Latent
from schedules.errors import InputError, located, suggest

SIZES = ("layers", "hidden", "heads", "kv_heads", "ffn", "gated", "vocab", "experts", "top_k")
_EXPERT_COUNTS = ("num_local_experts", "num_experts", "n_routed_experts")
_MOST_LAYERS, _WIDEST = 10_000, 2**24


def read_model(value: object, folder: Path | None = None) -> Architecture:
    """A shipped name wins over a file, as a machine's does. A folder stands for the config.json in it."""
    if isinstance(value, Architecture):
        return value
    if isinstance(value, Mapping):
        fields = Fields(value, "the model")
        return _of_config(fields, "model") if "model_type" in fields else _of_sizes(value)
    if not isinstance(value, str | os.PathLike):
        raise InputError(f'the model is "{excerpt(value)}". Write a path, a shipped name or its sizes.')
    if (known := str(value).strip().lower().replace("_", "-")) in shipped_models():
        return _of_config(Fields(shipped_models()[known], known), known)
    path = (folder or Path()) / os.path.expanduser(value)
    if not os.path.exists(path) and path.suffix.lower() != ".json":
        raise InputError(
            f'"{value}" is neither a file nor a shipped model. {suggest(known, shipped_models())}'
        )
    path = path / "config.json" if os.path.isdir(path) else path
    try:
        config = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path} is not JSON: {error}.") from None
    with located(str(path)):
        title = path.name.removesuffix(".json").removesuffix("config").rstrip(".")
        return _of_config(Fields(config, "the model"), title or os.fspath(value))


@cache
def shipped_models() -> dict[str, Any]:
    return dict(load_yaml(Path(__file__).parents[1] / "data" / "models.yaml"))


class _Sizes:
    def __init__(self, fields: Fields) -> None:
        self.fields = fields

    def whole(self, key: str, default: int | None = None, least: int = 1, most: int = _WIDEST) -> int:
        if default is not None and key not in self.fields:
            return default
        return self.fields.required(key, lambda value: read_whole(value, key, least, most))

    def flag(self, key: str, default: bool = False) -> bool:
        return self.fields.optional(key, lambda value: read_flag(value, key), default)

    def only(self, key: str, *understood: object) -> None:
        if key in self.fields and self.fields.get(key) not in understood:
            raise InputError(f"{key} is {excerpt(self.fields.get(key))}, which is not modelled.")

    def head_dim(self, hidden: int, heads: int) -> int:
        if "head_dim" not in self.fields and hidden % heads:
            raise InputError(f"{heads} heads do not divide a width of {hidden}. Give head_dim.")
        return self.whole("head_dim", hidden // heads)


def _of_sizes(value: Mapping[str, Any]) -> Architecture:
    sizes = _Sizes(Fields(value, "the model", (*SIZES, "name", "head_dim", "tied")))
    layers = sizes.whole("layers", most=_MOST_LAYERS)
    hidden, heads = sizes.whole("hidden"), sizes.whole("heads")
    width, experts = sizes.head_dim(hidden, heads), sizes.whole("experts", 1)
    model = Architecture(
        "", layers, hidden, heads, sizes.whole("kv_heads", heads), sizes.whole("ffn", 4 * hidden),
        sizes.flag("gated"), sizes.whole("vocab"), width, width, 2 * hidden, hidden, experts,
        sizes.whole("top_k", 1 if experts == 1 else None), tied=sizes.flag("tied"),
    )  # fmt: skip
    return _checked(model._replace(name=sizes.fields.optional("name", str, f"{model.parameters / 1e9:.4g}B")))


def _of_config(fields: Fields, title: str) -> Architecture:
    kind = fields.get("model_type")
    if not isinstance(kind, str) or kind not in _FAMILIES:
        problem = (
            f'the architecture "{excerpt(kind)}" is not understood' if kind else "there is no model_type"
        )
        raise InputError(
            f"{problem}. Those that are understood: {', '.join(_FAMILIES)}. "
            f"For another, write its sizes in a study: {', '.join(SIZES)}."
        )
    classes = ["gpt2lmheadmodel", *(f"{name.replace('_', '')}forcausallm" for name in _FAMILIES)]
    for name in one_or_more(fields.get("architectures") or classes, "architectures"):
        if str(name).lower() not in classes:
            raise InputError(f'the architecture "{excerpt(name)}" is not understood as a causal {kind}.')
    sizes = _Sizes(fields)
    model = _FAMILIES[kind](sizes)
    if model.experts == 1:
        for key in _EXPERT_COUNTS:
            sizes.only(key, 0, 1)
    return _checked(model._replace(name=title))


def _checked(model: Architecture) -> Architecture:
    if model.heads % model.kv_heads:
        raise InputError(f"{model.kv_heads} heads of keys and values do not divide {model.heads} heads.")
    if model.top_k > model.experts:
        raise InputError(f"each token goes to {model.top_k} experts, but there are {model.experts}.")
    return model


def _gpt2(sizes: _Sizes) -> Architecture:
    sizes.only("add_cross_attention", False)
    hidden, heads = sizes.whole("n_embd"), sizes.whole("n_head")
    ffn, width = sizes.whole("n_inner", 4 * hidden), sizes.head_dim(hidden, heads)
    return Architecture(
        "", sizes.whole("n_layer", most=_MOST_LAYERS), hidden, heads, heads, ffn, False,
        sizes.whole("vocab_size"), width, width, 9 * hidden + ffn, 2 * hidden,
        tied=sizes.flag("tie_word_embeddings", True), positions=sizes.whole("n_positions"),
    )  # fmt: skip


def _llama(sizes: _Sizes, width: int | None = None) -> Architecture:
    hidden, heads = sizes.whole("hidden_size"), sizes.whole("num_attention_heads")
    kv_heads, ffn = sizes.whole("num_key_value_heads", heads), sizes.whole("intermediate_size")
    width = width or sizes.head_dim(hidden, heads)
    biases = (heads + 2 * kv_heads) * width + hidden if sizes.flag("attention_bias") else 0
    if sizes.flag("mlp_bias"):
        biases += 2 * ffn + hidden
    return Architecture(
        "", sizes.whole("num_hidden_layers", most=_MOST_LAYERS), hidden, heads, kv_heads, ffn, True,
        sizes.whole("vocab_size"), width, width, 2 * hidden + biases, hidden,
        tied=sizes.flag("tie_word_embeddings"),
    )  # fmt: skip


def _grouped(sizes: _Sizes, width: int | None = None) -> Architecture:
    """As Llama, but num_key_value_heads is required: here its default is not the number of heads."""
    sizes.whole("num_key_value_heads")
    return _llama(sizes, width)


def _qwen2(sizes: _Sizes) -> Architecture:
    model = _grouped(sizes)
    return model._replace(vectors=2 * model.hidden + (model.heads + 2 * model.kv_heads) * model.head_dim)


def _qwen3(sizes: _Sizes) -> Architecture:
    model = _grouped(sizes, sizes.whole("head_dim"))
    return model._replace(vectors=model.vectors + 2 * model.head_dim)  # Norms on queries and keys.


def _mixtral(sizes: _Sizes) -> Architecture:
    return _grouped(sizes)._replace(
        experts=sizes.whole("num_local_experts", least=2), top_k=sizes.whole("num_experts_per_tok")
    )


def _qwen3_moe(sizes: _Sizes) -> Architecture:
    sizes.only("decoder_sparse_step", 1)
    sizes.only("mlp_only_layers", [])
    experts = "num_local_experts" if "num_local_experts" in sizes.fields else "num_experts"
    return _qwen3(sizes)._replace(
        ffn=sizes.whole("moe_intermediate_size"),
        experts=sizes.whole(experts, least=2),
        top_k=sizes.whole("num_experts_per_tok"),
    )


def _deepseek_v3(sizes: _Sizes) -> Architecture:
    """Without its multi-token prediction layer."""
    sizes.only("moe_layer_freq", 1)
    sizes.only("attention_bias", False)
    model, experts = _llama(sizes, sizes.whole("v_head_dim")), sizes.whole("n_routed_experts", least=2)
    latent = Latent(*map(sizes.whole, ("q_lora_rank", "kv_lora_rank", "qk_rope_head_dim")))
    return model._replace(
        head_dim=sizes.whole("qk_nope_head_dim") + latent.rotary,
        vectors=model.vectors + latent.query + latent.key_value,
        ffn=sizes.whole("moe_intermediate_size"),
        experts=experts,
        top_k=sizes.whole("num_experts_per_tok"),
        shared_experts=sizes.whole("n_shared_experts", least=0),
        router_vectors=experts,
        dense_layers=sizes.whole("first_k_dense_replace", None, 0, model.layers),
        dense_ffn=model.ffn,
        latent=latent,
    )


_FAMILIES: dict[str, Callable[[_Sizes], Architecture]] = {
    "llama": _llama,
    "mistral": _grouped,
    "mixtral": _mixtral,
    "qwen2": _qwen2,
    "qwen3": _qwen3,
    "qwen3_moe": _qwen3_moe,
    "deepseek_v3": _deepseek_v3,
    "gpt2": _gpt2,
}
