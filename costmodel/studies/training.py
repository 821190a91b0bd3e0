"""The settings of a `training` block. Each key stands for the setting `training.KEY`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from costmodel.inputs.dtypes import dtype_name
from costmodel.inputs.fields import Fields, read_choice
from costmodel.inputs.units import NUMBER, read_flag
from costmodel.inputs.yaml_files import Located
from costmodel.machines.numbers import Range
from costmodel.studies.architecture_reader import read_model
from schedules.errors import InputError, located

TRAINING = "training"
MODEL, SKEW = "training.model", "training.skew"
RECOMPUTE, DTYPES = ("none", "selective", "full"), ("bf16", "fp16", "fp8")
COUNTS = ("seq", "global_batch", "micro_batch", "tp", "pp", "dp", "cp", "ep", "interleave", "zero", "gpus")
FLAGS = ("sequence_parallel", "flash")
KEYS = ("model", *COUNTS, *FLAGS, "recompute", "dtype", "skew")

TRAINING_COUNTS = tuple(f"{TRAINING}.{key}" for key in COUNTS)
TRAINING_NUMBERS = {SKEW: Range(NUMBER, 1, 1e6, "It is the busiest rank's load over the mean: 1 or more.")}
TRAINING_STRUCTURE = tuple(f"{TRAINING}.{key}" for key in KEYS if key != "skew")
TRAINING_WORK = (MODEL, SKEW, "training.seq", "training.global_batch")  # What is run, rather than how.


def read_training_setting(key: str, value: Any, folder: Path | None) -> Any:
    """Read a `training.KEY` setting that is not numeric."""
    short_key = key.removeprefix(f"{TRAINING}.")
    if key == MODEL:
        return read_model(value, folder)
    if short_key in FLAGS:
        return read_flag(value, key)
    if short_key == "dtype":
        return read_choice(dtype_name(value), key, DTYPES)
    return read_choice(value, key, RECOMPUTE)


def flatten_training(document: Mapping[str, Any]) -> Mapping[str, Any]:
    """A study with the keys of its `training` block as settings. `training: true` stays as a mark."""
    top = Fields(document, "the study")
    if top.get(TRAINING) is True or not (TRAINING in top.written or _names_a_model(top)):
        return document
    result = document.copy() if isinstance(document, Located) else dict(document)
    result[top.written.get(TRAINING, TRAINING)] = True
    with located(top.place(TRAINING)):
        block = Fields(top.get(TRAINING) if TRAINING in top.written else {}, TRAINING, KEYS)
    for key, written in block.written.items():
        if (setting := f"{TRAINING}.{key}") in top.written:
            with located(top.place(setting)):
                raise InputError(f"{setting} is set twice. Keep one.")
        result[setting] = block.get(key)
        if isinstance(result, Located) and isinstance(block.mapping, Located):
            result.lines[setting] = block.mapping.lines.get(written, block.mapping.line)
    return result


def _names_a_model(top: Fields) -> bool:
    sweep = top.get("sweep")
    return MODEL in top.written or (isinstance(sweep, Mapping) and MODEL in sweep)
