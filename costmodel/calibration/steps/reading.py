"""Reading a table of measured training steps."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from costmodel.calibration.steps.headings import (
    BOOLEAN,
    HARDWARE,
    MODEL_COUNTS,
    MODEL_FLAGS,
    PEAK,
    STEP,
    WHOLE,
    Heading,
    read_heading,
)
from costmodel.inputs.csv_files import CsvTable, read_csv
from costmodel.inputs.text import excerpt, read_lines
from costmodel.inputs.units import read_flag, read_quantity, read_shape, unit_factor
from costmodel.studies.architecture import Architecture
from costmodel.studies.architecture_reader import read_model, shipped_models
from costmodel.studies.training import COUNTS, FLAGS, MODEL, TEXTS, read_training_setting
from costmodel.workloads.transformer.design import read_layout
from costmodel.workloads.transformer.layout import JobLayout
from schedules.errors import InputError, located

_SIZES_NEEDED = ("layers", "hidden", "heads", "vocab")
_MOST_TITLE_LINES = 50
_NOT_GIVEN = ("", "none", "null", "n/a", "-")  # Megatron-LM prints None for an argument that is not set.


class MeasuredStep(NamedTuple):
    """`hardware` has whichever the row gives of `gpu`, `generation`, `domain`, `torus` and the data sheet."""

    place: str
    layout: JobLayout
    seconds: float
    peak_bytes: float  # NaN if it was not measured.
    hardware: Mapping[str, Any]


class StepTable(NamedTuple):
    """`unused` has the columns that no prediction depends on, and that nothing is checked against."""

    steps: list[MeasuredStep]
    unused: list[str]


def holds_steps(path: str | os.PathLike[str]) -> bool:
    """Whether a file has the heading of a table of steps, and so is no benchmark of collectives."""
    return os.path.isfile(path) and bool(_known_headings(path))  # A pipe can be read only once.


def read_steps(path: str | os.PathLike[str]) -> StepTable:
    """Runs that are marked `out_of_memory`, or whose time is "OOM", have no time, and are left out."""
    reader = _Reader(read_csv(path, _known_headings(path) if os.path.isfile(path) else ()))
    steps = [step for index in range(len(reader.table.rows)) if (step := reader.step(index))]
    if not steps:
        raise InputError(f"{path} has no runs with a time.")
    return StepTable(steps, reader.unused)


def _known_headings(path: str | os.PathLike[str]) -> list[str]:
    """Those of the first line that names a model and a sequence's length. They tell it from any title."""
    for _, line in zip(range(_MOST_TITLE_LINES), read_lines(path), strict=False):
        cells = (cell.strip().strip('#"').strip() for cell in re.split(r"[,;\t|]", line))
        known = {heading.key: cell for cell in cells if (heading := read_heading(cell))}
        if "seq" in known and known.keys() & {"model", *_SIZES_NEEDED}:
            return list(known.values())
    return []


class _Reader:
    def __init__(self, table: CsvTable) -> None:
        self._headings = {column: heading for column in table.columns if (heading := read_heading(column))}
        self._column_of: dict[str, str] = {}
        for column, (key, _) in self._headings.items():
            if (other := self._column_of.setdefault(key, column)) != column:
                raise InputError(f'{table.path}: "{other}" and "{column}" both give {key}. Keep one.')
        self.table = replace(table, whole=[self._column_of[key] for key in WHOLE if key in self._column_of])

        # With its sizes in the table, a model's name is only a label.
        self._has_sizes = self._column_of.keys() >= {*_SIZES_NEEDED}
        needed = ("seq", "global_batch", STEP, *(() if "model" in self._column_of else _SIZES_NEEDED))
        if missing := [key for key in needed if key not in self._column_of]:
            columns = excerpt(", ".join(table.columns), 200)
            raise InputError(f"{table.path} has no column {', '.join(missing)}. It has: {columns}.")
        of_model = ("model",) if self._has_sizes else (*MODEL_COUNTS, *MODEL_FLAGS)
        used = {
            column
            for key, column in self._column_of.items()
            if key not in (*of_model, PEAK, "gpu", "generation")
        }
        self.unused = [column for column in table.columns if column not in used]
        self._named_model = cache(self._read_named_model)

    def step(self, index: int) -> MeasuredStep | None:
        row, place = self.table.rows[index], self.table.where(index)
        if self._ran_out_of_memory(index):
            return None
        given = {
            heading.key: self._value(index, column)
            for column, heading in self._headings.items()
            if row[column].lower() not in _NOT_GIVEN
        }
        with located(place):
            for key in ("seq", "global_batch", STEP, *(_SIZES_NEEDED if self._has_sizes else ["model"])):
                if key not in given:
                    raise InputError(f"{self._column_of[key]} is empty.")
            if given[STEP] <= 0:
                raise InputError(f"{self._column_of[STEP]} is {given[STEP]:g}. It must be above zero.")
            model = _model_of_sizes(given) if self._has_sizes else self._named_model(given["model"])
            layout = _layout(model, given)
        hardware = {
            key: given[key] for key in ("gpu", "generation", "domain", "torus", *HARDWARE) if key in given
        }
        return MeasuredStep(place, layout, given[STEP], given.get(PEAK, math.nan) * 2**30, hardware)

    def _ran_out_of_memory(self, index: int) -> bool:
        row, column = self.table.rows[index], self._column_of.get("out_of_memory")
        if row[self._column_of[STEP]].lower() == "oom":
            return True
        return column is not None and row[column].lower() not in _NOT_GIVEN and self._value(index, column)

    def _value(self, index: int, column: str) -> Any:
        heading, cell = self._headings[column], self.table.rows[index][column]
        if heading.key in WHOLE:
            return self.table.number(index, column)
        number = self.table.plain(index, column) if heading.key in (STEP, PEAK, *HARDWARE) else None
        with located(self.table.where(index)):
            if heading.key in (STEP, PEAK, *HARDWARE):
                return _measurement(number or cell, column, heading)
            if heading.key in BOOLEAN:
                return cell == "1" if cell in ("0", "1") else read_flag(cell, column)
            return read_shape(cell, column) if heading.key == "torus" else cell

    def _read_named_model(self, written: str) -> Architecture:
        """A file beside the table or in the current folder. Failing those, a shipped model of that name."""
        beside = Path(self.table.path).parent
        for folder in (beside, Path()):
            if os.path.exists(folder / written):
                return read_model(written, folder)
        known = written.lower().removesuffix(".json").replace("_", "-")
        return read_model(known if known in shipped_models() else written, beside)


def _measurement(text: str, column: str, heading: Heading) -> float:
    """A time in seconds, and anything else in its heading's unit."""
    size_of_unit, dimension = unit_factor(heading.unit or "s")
    is_bare = re.fullmatch(r"[-+.\deE]+", text)
    with_unit = f"{text} {heading.unit}".strip() if is_bare else text
    if heading.key == STEP:
        return read_quantity(with_unit, dimension, column, likely_units=("s", "ms"))
    value = read_quantity(with_unit, dimension, column)
    if value <= 0:
        raise InputError(f"{column} is {text}. It must be above zero.")
    return value / size_of_unit


def _model_of_sizes(given: Mapping[str, Any]) -> Architecture:
    sizes = {key: given[key] for key in (*MODEL_COUNTS, *MODEL_FLAGS) if key in given}
    if "untie_embeddings_and_output_weights" in given:
        sizes["tied"] = not given["untie_embeddings_and_output_weights"]
    if "moe_ffn_hidden_size" in given and sizes.get("experts", 1) > 1:
        if "ffn" in sizes:
            sizes["dense_ffn"] = sizes["ffn"]
        sizes["ffn"] = given["moe_ffn_hidden_size"]
    if sizes.get("experts", 1) <= 1:  # Megatron-LM prints a moe_router_topk for dense models too.
        sizes = {key: size for key, size in sizes.items() if key not in ("experts", "top_k")}
    return read_model(sizes)


def _layout(model: Architecture, given: Mapping[str, Any]) -> JobLayout:
    keys = _from_megatron_lm(model, given) | {
        key: given[key] for key in (*COUNTS, *FLAGS, *TEXTS) if key in given
    }
    if given.get("fp8_format", "no").lower() not in ("no", "false", "0"):
        keys["dtype"] = "fp8"
    settings: dict[str, Any] = {MODEL: model}
    for key, value in keys.items():
        setting = f"training.{key}"
        settings[setting] = value if key in COUNTS else read_training_setting(setting, value, None)
    layout = read_layout(settings)
    if keys.get("gpus", layout.gpus) != layout.gpus:
        raise InputError(f"gpus is {keys['gpus']:g}, but tp x pp x dp x cp is {layout.gpus}.")
    if layout.fault:
        raise InputError(f"{layout.fault}.")
    return layout


def _from_megatron_lm(model: Architecture, given: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that follow from those of its arguments that say the same in another way."""
    keys: dict[str, Any] = {}
    if given.get("use_distributed_optimizer"):
        keys["zero"] = 1
    if given.get("fp16"):
        keys["dtype"] = "fp16"
    if in_a_chunk := given.get("num_layers_per_virtual_pipeline_stage"):
        keys["interleave"] = math.ceil(model.layers / (max(given.get("pp", 1), 1) * in_a_chunk))
    return keys
