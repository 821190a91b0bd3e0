"""The settings of a `serving` block. Each key stands for the setting `serving.KEY`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from costmodel.inputs.dtypes import dtype_name
from costmodel.inputs.fields import read_choice, read_name
from costmodel.inputs.units import NUMBER, read_flag
from costmodel.machines.numbers import A_FACTOR, A_SHARE, Range
from costmodel.studies.architecture_reader import read_model
from costmodel.studies.blocks import flattened
from schedules.errors import InputError

SERVING, MODEL, PREFILL = "serving", "serving.model", "serving.prefill"
OVERLAP = "serving.overlap"
BATCHINGS = ("continuous", STATIC := "static")
DTYPES = ("bf16", "fp16", "fp8", "fp4")
LAYOUT = ("workers", "tp", "pp", "ep", "attention_dp")

_A_COUNT = Range(NUMBER, 1, 2**30, "It must be 1 or more.")
_A_FRACTION = Range(NUMBER, 0, 1, "It is a share, from 0 to 1.")
_TRAFFIC = {
    "input_tokens": _A_COUNT,
    "output_tokens": _A_COUNT,
    "length_spread": _A_FRACTION,
    "prefix_cache_hits": _A_FRACTION,
    "request_rate": A_FACTOR._replace(advice="It is requests a second, and must be above zero."),
    "requests": _A_COUNT,
    "acceptance_rate": _A_FRACTION,
    "skew": Range(NUMBER, 1, 1e6, "It is the busiest rank's load over the mean: 1 or more."),
}
_CHOSEN = {
    "concurrency": _A_COUNT,
    "max_batch_tokens": _A_COUNT,
    "max_sequences": _A_COUNT,
    "memory_share": A_SHARE,
    "speculative_tokens": Range(NUMBER, 0, 1024, "It must be from 0 to 1,024."),
    "draft_layers": Range(NUMBER, 0, 1024, "It must be from 0 to 1,024."),
}
_TEXTS = ("batching", "weights_dtype", "experts_dtype", "kv_dtype", "weights_memory", "kv_memory", "overlap")
KEYS = ("model", *_TRAFFIC, *_CHOSEN, *_TEXTS, *LAYOUT, "prefill")

SERVING_NUMBERS = {f"{SERVING}.{key}": allowed for key, allowed in (_TRAFFIC | _CHOSEN).items()}
SERVING_COUNTS = tuple(f"{block}.{key}" for block in (SERVING, PREFILL) for key in LAYOUT)
SERVING_STRUCTURE = (MODEL, *SERVING_COUNTS, *(f"{SERVING}.{key}" for key in _TEXTS))
SERVING_WORK = (MODEL, *(f"{SERVING}.{key}" for key in _TRAFFIC))  # What is served, rather than how.
DEFAULTS = {
    "serving.length_spread": 0.1,
    "serving.prefix_cache_hits": 0,
    "serving.draft_layers": 1,
    # vLLM 0.36's on an H100: engine/arg_utils.py and config/cache.py.
    "serving.max_batch_tokens": 8192,
    "serving.max_sequences": 1024,
    "serving.memory_share": 0.92,
}
_FOUR_BITS = ("fp4", "nvfp4", "mxfp4", "e2m1")


def read_serving_setting(key: str, value: Any, folder: Path | None) -> Any:
    """Read a `serving.KEY` setting that is neither numeric nor a count."""
    if key == MODEL:
        return read_model(value, folder)
    if key == OVERLAP:
        return read_flag(value, key)
    if key.endswith("_dtype"):
        return read_stored_dtype(value, key)
    return read_choice(value, key, BATCHINGS) if key == "serving.batching" else read_name(value, key)


def read_stored_dtype(value: Any, key: str) -> str:
    word = read_name(value, key)
    with suppress(InputError):  # The choices say more than the list of all element types.
        word = "fp4" if word in _FOUR_BITS else dtype_name(word)
    return read_choice(word, key, DTYPES)


def flatten_serving(document: Mapping[str, Any]) -> Mapping[str, Any]:
    """A study with the keys of its `serving` block, and of `prefill` within that, as settings."""
    return flattened(document, SERVING, KEYS, {"prefill": LAYOUT})
