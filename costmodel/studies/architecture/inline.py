"""A model that is written in a study: by its sizes, or block by block."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from costmodel.inputs.fields import Fields, is_list, one_or_more, read_choice, read_list, read_whole
from costmodel.inputs.units import read_flag
from costmodel.studies.architecture.attention import (
    QK_NORMS,
    Attention,
    CompressedAttention,
    LatentAttention,
    SparseAttention,
)
from costmodel.studies.architecture.block import Block
from costmodel.studies.architecture.mlp import Experts, Mlp
from costmodel.studies.architecture.model import MOST_LAYERS, WIDEST, Architecture, Blocks
from costmodel.studies.architecture.recurrent import LinearAttention, Mamba
from schedules.errors import InputError, located

SIZES = ("layers", "hidden", "heads", "kv_heads", "ffn", "gated", "vocab", "experts", "top_k")
KINDS: dict[str, type[Block]] = {
    "attention": Attention,
    "latent_attention": LatentAttention,
    "sparse_attention": SparseAttention,
    "compressed_attention": CompressedAttention,
    "linear_attention": LinearAttention,
    "mamba": Mamba,
    "mlp": Mlp,
    "experts": Experts,
}
_EXPERT_SIZES = ("shared_experts", "dense_layers", "dense_ffn")
_DERIVED = ("stack", "checkpoint")
_MODEL_KEYS = tuple(field.name for field in dataclasses.fields(Architecture) if field.name not in _DERIVED)


def read_inline(value: Mapping[str, Any]) -> Architecture:
    has_blocks = "blocks" in Fields(value, "the model")
    keys = ("layers", "blocks") if has_blocks else (*SIZES, "head_dim", "window", *_EXPERT_SIZES, "blocks")
    fields = Fields(value, "the model", tuple(dict.fromkeys((*keys, *_MODEL_KEYS))))
    hidden = _whole(fields, "hidden")
    stack = _stack_of_blocks(fields, hidden) if has_blocks else _stack_of_sizes(fields, hidden)
    model = Architecture(stack=tuple(stack), **_arguments(Architecture, fields, ("name", *_DERIVED)))
    return dataclasses.replace(model, name=fields.optional("name", str, f"{model.parameters / 1e9:.4g}B"))


def _stack_of_sizes(fields: Fields, hidden: int) -> list[Blocks]:
    """Attention and an MLP in every layer. With experts, only the first `dense_layers` have a plain MLP."""
    layers = _whole(fields, "layers", most=MOST_LAYERS)
    attention = Attention(hidden=hidden, window=_whole(fields, "window", 0), **_heads(fields, hidden))
    ffn = _whole(fields, "ffn", 4 * hidden)
    gated = fields.optional("gated", partial(read_flag, name="gated"), False)
    mlp = Mlp(hidden=hidden, ffn=_whole(fields, "dense_ffn", ffn), gated=gated)
    n_experts = _whole(fields, "experts", 1)
    experts = Experts(
        hidden=hidden,
        experts=n_experts,
        top_k=_whole(fields, "top_k", 1 if n_experts == 1 else None),
        ffn=ffn,
        gated=gated,
        shared_ffn=_whole(fields, "shared_experts", 0) * ffn,
    )
    if n_experts == 1:
        for key in _EXPERT_SIZES:
            if fields.get(key):
                with located(fields.place(key)):
                    raise InputError(f'{key} goes with "experts", and the model has none.')
        return [(attention, mlp)] * layers
    n_dense = _whole(fields, "dense_layers", 0, layers)
    return [(attention, mlp if index < n_dense else experts) for index in range(layers)]


def _stack_of_blocks(fields: Fields, hidden: int) -> list[Blocks]:
    named = fields.required("blocks", lambda value: Fields(value, "blocks"))
    blocks = named.each(partial(_block, hidden))
    return fields.required("layers", partial(_layers, blocks))


def _block(hidden: int, name: str, value: object) -> Block:
    """A block that is named after its kind need not state it."""
    title = f'the block "{name}"'
    fields = Fields(value, title)
    if name in KINDS and "kind" not in fields:
        kind = KINDS[name]
    else:
        kind = KINDS[fields.required("kind", lambda kind: read_choice(kind, "kind", KINDS))]
    keys = [field.name for field in dataclasses.fields(kind) if field.name != "hidden"]
    fields = Fields(value, title, ("kind", *keys))
    derived = {"hidden": hidden, **(_heads(fields, hidden) if kind is Attention else {})}
    return kind(**derived, **_arguments(kind, fields, derived))


def _layers(blocks: Mapping[str, Block], value: object) -> list[Blocks]:
    """Each entry is a layer's blocks, or `{repeat, layers}`."""
    if not is_list(value) or not (entries := read_list(value, "layers")):
        raise InputError("with blocks, layers is a list, such as [{repeat: 32, layers: [[attention, mlp]]}].")
    stack: list[Blocks] = []
    for entry in entries:
        if isinstance(entry, Mapping):
            group = Fields(entry, "a repeat", ("repeat", "layers"))
            times = _whole(group, "repeat", most=MOST_LAYERS)
            layers = group.required("layers", partial(_layers, blocks))
        elif names := one_or_more(entry, "a layer"):
            times, layers = 1, [tuple(blocks[read_choice(name, "a block", blocks)] for name in names)]
        else:
            raise InputError("a layer has no blocks.")
        if len(stack) + times * len(layers) > MOST_LAYERS:
            raise InputError(f"the model has more than {MOST_LAYERS:,} layers, which is the limit.")
        stack += layers * times
    return stack


def _heads(fields: Fields, hidden: int) -> dict[str, Any]:
    heads = _whole(fields, "heads")
    if "head_dim" not in fields and hidden % heads:
        raise InputError(f"{heads} heads do not divide a width of {hidden}. Give head_dim.")
    return {
        "heads": heads,
        "kv_heads": _whole(fields, "kv_heads", heads),
        "head_dim": _whole(fields, "head_dim", hidden // heads),
    }


def _arguments(record: type[Any], fields: Fields, skipped: Collection[str]) -> dict[str, Any]:
    """The fields of a dataclass, each read by the type of its default. Those with none are whole numbers."""
    arguments: dict[str, Any] = {}
    for field in dataclasses.fields(record):
        key, default = field.name, field.default
        if key in skipped:
            continue
        if isinstance(default, bool):
            arguments[key] = fields.optional(key, partial(read_flag, name=key), default)
        elif key == "qk_norm":
            arguments[key] = fields.optional(key, partial(read_choice, name=key, choices=QK_NORMS), default)
        else:
            arguments[key] = _whole(fields, key, default if isinstance(default, int) else None)
    return arguments


def _whole(fields: Fields, key: str, default: int | None = None, most: int = WIDEST) -> int:
    """A key may be 0 only if that is its default."""
    if default is not None and key not in fields:
        return default
    return fields.required(key, lambda value: read_whole(value, key, 0 if default == 0 else 1, most))
