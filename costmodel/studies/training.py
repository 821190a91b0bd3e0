"""The settings of a `training` block. Each key stands for the setting `training.KEY`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from costmodel.inputs.dtypes import dtype_name
from costmodel.inputs.fields import is_list, read_choice, read_list, read_name
from costmodel.inputs.units import NUMBER, TIME, read_flag
from costmodel.machines.numbers import A_FACTOR, A_TIME, Range
from costmodel.studies.architecture_reader import read_model
from costmodel.studies.blocks import flattened
from costmodel.studies.goodput import CHECKPOINT, MTBF, RESTART, TOKENS
from costmodel.studies.work import AUTO
from schedules.errors import InputError

TRAINING = "training"
MODEL, SKEW, ORDER = "training.model", "training.skew", "training.order"
RECOMPUTE, DTYPES = ("none", "selective", "full"), ("bf16", "fp16", "fp8", "fp4")
DEEPEP, ALL_TO_ALL = DISPATCHES = ("deepep", "all_to_all")
SCHEDULES = ("1f1b", "gpipe", "zero_bubble", "dualpipe")
AXES = ("tp", "cp", "ep", "dp", "pp")
DEFAULT_ORDER, PP_INSIDE_DP = "-".join(AXES), "tp-cp-ep-pp-dp"
LAYOUT, HEADROOM = "training.layout", "training.headroom"
SHORTLIST = "shortlisted layouts"  # With LAYOUT, once the search has run: the settings of each.
# The share of memory that a search leaves for what is not counted: the CUDA context, NCCL's buffers and the
# allocator's fragmentation.
USUAL_HEADROOM = 0.1

COUNTS = (
    *("seq", "global_batch", "micro_batch", "tp", "pp", "dp", "cp", "ep", "etp"),
    *("interleave", "zero", "shard", "gpus"),
)
FLAGS = ("sequence_parallel", "flash", "ep_overlap", "tp_overlap")
TEXTS = ("recompute", "dtype", "schedule", "dispatch", "order")
_A_PAUSE = A_TIME._replace(likely_units=("s", "min"))
TRAINING_NUMBERS = {
    SKEW: Range(NUMBER, 1, 1e6, "It is the busiest rank's load over the mean: 1 or more."),
    MTBF: Range(
        TIME, 1, A_TIME.most, "It is one GPU's mean time between failures, such as 50000 h.", ("h", "d")
    ),
    CHECKPOINT: _A_PAUSE,
    RESTART: _A_PAUSE,
    TOKENS: A_FACTOR,
    HEADROOM: Range(NUMBER, 0, 0.9, "It is the share of memory to leave free, such as 10%."),
}
_STRUCTURE = ("model", "layout", *COUNTS, *FLAGS, *TEXTS)
KEYS = (*_STRUCTURE, *(key.removeprefix(f"{TRAINING}.") for key in TRAINING_NUMBERS))

TRAINING_COUNTS = tuple(f"{TRAINING}.{key}" for key in COUNTS)
TRAINING_STRUCTURE = tuple(f"{TRAINING}.{key}" for key in _STRUCTURE)
# What is run, rather than how.
TRAINING_WORK = (MODEL, SKEW, TOKENS, "training.seq", "training.global_batch")

CHOICES = {"recompute": RECOMPUTE, "schedule": SCHEDULES, "dispatch": (AUTO, *DISPATCHES)}
OTHER_NAMES = {"alltoall": ALL_TO_ALL, "flex": DEEPEP, "hybridep": DEEPEP, "zb_h1": "zero_bubble"}
FP4_NAMES = ("fp4", "nvfp4", "mxfp4", "e2m1")
_MAGNITUDES = {"k": "e3", "m": "e6", "b": "e9", "t": "e12"}


def read_training_setting(key: str, value: Any, folder: Path | None) -> Any:
    """Read a `training.KEY` setting that is not numeric."""
    short_key = key.removeprefix(f"{TRAINING}.")
    if key == MODEL:
        return read_model(value, folder)
    if key == ORDER:
        return read_order(value)
    if key == LAYOUT:
        return read_choice(read_name(value, key).replace("best", AUTO), key, (AUTO,))
    if short_key in FLAGS:
        return read_flag(value, key)
    word = read_name(value, key).replace("-", "_")
    if short_key == "dtype":
        return (
            "fp4" if word in FP4_NAMES else read_choice(dtype_name(word.replace("mxfp8", "fp8")), key, DTYPES)
        )
    return read_choice(OTHER_NAMES.get(word, word), key, CHOICES[short_key])


def read_order(value: Any) -> str:
    """All five axes as Megatron-LM writes them, such as "tp-cp-ep-pp-dp", from text or a list of some.

    One that is left out comes right after the axis before it in the default order. pp then comes last.
    """
    written = read_list(value, ORDER) if is_list(value) else re.findall(r"\w+", read_name(value, ORDER))
    axes = [read_choice(axis, f"an axis of {ORDER}", AXES) for axis in written]
    for axis in axes:
        if axes.count(axis) > 1:
            raise InputError(f"{ORDER} has {axis} twice. Write each axis once, as in {DEFAULT_ORDER}.")
    for k, axis in enumerate(AXES):
        if axis not in axes:
            after_its_neighbour = axes.index(AXES[k - 1]) + 1 if k else 0
            axes.insert(len(axes) if axis == "pp" else after_its_neighbour, axis)
    return "-".join(axes)


def is_one_order(values: Any) -> bool:
    """Whether a list is the axes of one order, and not several orders."""
    return all(isinstance(value, str) and value.strip().isalpha() for value in values)


def token_count(value: Any) -> Any:
    """With a power of ten for the letter in a count such as 15T or 300B. Any other value stays as it is."""
    match = (
        re.fullmatch(r"\s*([\d.]+)\s*([kmbt])\s*", value, re.IGNORECASE) if isinstance(value, str) else None
    )
    return match[1] + _MAGNITUDES[match[2].lower()] if match else value


def flatten_training(document: Mapping[str, Any]) -> Mapping[str, Any]:
    """A study with the keys of its `training` block as settings. `training: true` stays as a mark."""
    return flattened(document, TRAINING, KEYS)
