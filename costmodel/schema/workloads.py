"""The schemas of what a study can run in place of one collective."""

from __future__ import annotations

from collections.abc import Mapping

from costmodel.machines.numbers import Range
from costmodel.schema.values import (
    COUNT,
    DTYPE,
    FLAG,
    MAPPING,
    SHAPE,
    TEXT,
    Schema,
    block,
    choice,
    either,
    list_of,
    one_or_more,
    quantity,
    suggested,
)
from costmodel.studies import serving, training
from costmodel.studies.architecture_reader import shipped_models
from costmodel.workloads.tensors.reader import OF_ANY_STEP, STEP_KINDS
from costmodel.workloads.tensors.tensors import TENSOR_KEYS

STEP_REFERENCE = {"$ref": "#/definitions/step"}


def model_blocks() -> dict[str, Schema]:
    """The blocks that run a transformer, by their keys."""
    return {training.TRAINING: _training(), serving.SERVING: _serving()}


def tensor() -> Schema:
    return block("Tensor", TENSOR_KEYS, {"shape": SHAPE, "dtype": DTYPE, "memory": TEXT, "copies": COUNT})


def step() -> Schema:
    """One step of a program, with the keys of every kind."""
    keys = (*STEP_KINDS, *OF_ANY_STEP, *(key for of_kind in STEP_KINDS.values() for key in of_kind))
    values = {
        "steps": list_of(STEP_REFERENCE),
        "after": one_or_more(TEXT),
        "repeat": COUNT,
        "background": FLAG,
    }
    return block("Step", keys, values)


def _training() -> Schema:
    values = {
        **_numbers(training.TRAINING_NUMBERS),
        **dict.fromkeys(training.COUNTS, COUNT),
        **dict.fromkeys(training.FLAGS, FLAG),
        **{key: choice(names, training.OTHER_NAMES) for key, names in training.CHOICES.items()},
        "model": _model(),
        "dtype": suggested(training.DTYPES),
        "order": one_or_more(TEXT),
    }
    return block("Training", training.KEYS, values)


def _serving() -> Schema:
    counts = dict.fromkeys(serving.LAYOUT, COUNT)
    values = {
        **_numbers(serving.SERVING_NUMBERS),
        **counts,
        **dict.fromkeys(("weights_dtype", "experts_dtype", "kv_dtype"), suggested(serving.DTYPES)),
        **dict.fromkeys(("weights_memory", "kv_memory"), TEXT),
        "model": _model(),
        "batching": choice(serving.BATCHINGS),
        "overlap": FLAG,
        "prefill": block("Prefill", serving.LAYOUT, counts),
    }
    return block("Serving", serving.KEYS, values)


def _model() -> Schema:
    return either(suggested(shipped_models()), MAPPING)


def _numbers(table: Mapping[str, Range]) -> dict[str, Schema]:
    """By their keys within their block."""
    return {key.partition(".")[2]: quantity(allowed) for key, allowed in table.items()}
