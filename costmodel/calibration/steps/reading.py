"""Reading a table of measured training steps."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from costmodel.inputs.csv_files import CsvTable, read_csv
from costmodel.inputs.text import read_lines
from costmodel.inputs.units import read_flag
from costmodel.studies.architecture_reader import SIZES, read_model
from costmodel.studies.training import COUNTS, FLAGS, MODEL, read_training_setting
from costmodel.workloads.transformer.design import read_layout
from costmodel.workloads.transformer.layout import JobLayout
from schedules.errors import InputError, located

_REQUIRED = ("layers", "hidden", "heads", "vocab", "seq", "global_batch", "step_s")
_HARDWARE = ("tflops", "hbm_gbps", "hbm_gib", "nvlink_gbps", "node_gbps")
_MOST_TITLE_LINES = 50


class MeasuredStep(NamedTuple):
    """`hardware` has whichever the row gives of `generation` and the data sheet's columns."""

    place: str
    layout: JobLayout
    seconds: float
    peak_bytes: float  # NaN if it was not measured.
    hardware: Mapping[str, Any]


def holds_steps(path: str | os.PathLike[str]) -> bool:
    """Whether a file has the heading of a table of steps, and so is no benchmark of collectives."""
    if not os.path.isfile(path):  # A pipe can be read only once.
        return False
    lines = zip(range(_MOST_TITLE_LINES), read_lines(path), strict=False)
    return any(
        all(word in line.lower() for word in ("layers", "hidden", "heads", "seq")) for _, line in lines
    )


def read_steps(path: str | os.PathLike[str]) -> list[MeasuredStep]:
    """Runs that are marked `out_of_memory` have no time, and are left out."""
    table, steps = read_csv(path, _REQUIRED), []
    table = replace(table, whole=(*SIZES, *COUNTS))
    for index, row in enumerate(table.rows):
        with located(table.where(index)):
            is_out_of_memory = read_flag(row.get("out_of_memory") or False, "out_of_memory")
        if not is_out_of_memory:
            steps.append(_step(table, index))
    if not steps:
        raise InputError(f"{path} has no runs with a time.")
    return steps


def _step(table: CsvTable, index: int) -> MeasuredStep:
    row, place = table.rows[index], table.where(index)
    numeric = {*_REQUIRED, *SIZES, *COUNTS, *_HARDWARE, "peak_memory_gb"} - {"gated"}
    given: dict[str, Any] = {key: cell for key, cell in row.items() if cell}
    given |= {k: table.number(index, k) for k in row if k in numeric and (k in given or k in _REQUIRED)}
    with located(place):
        settings = {f"training.{key}": given[key] for key in COUNTS if key in given}
        settings[MODEL] = read_model({key: given[key] for key in SIZES if key in given})
        for key in given.keys() & {*FLAGS, "recompute", "dtype"}:
            settings[f"training.{key}"] = read_training_setting(f"training.{key}", given[key], None)
        layout = read_layout(settings)
        if given.get("gpus", layout.gpus) != layout.gpus:
            raise InputError(f"gpus is {given['gpus']:g}, but tp x pp x dp x cp is {layout.gpus}.")
        if layout.fault:
            raise InputError(f"{layout.fault}.")
        if given["step_s"] <= 0:
            raise InputError(f"step_s is {given['step_s']:g}. It must be above zero.")
    hardware = {key: given[key] for key in ("generation", *_HARDWARE) if key in given}
    return MeasuredStep(
        place, layout, given["step_s"], given.get("peak_memory_gb", math.nan) * 2**30, hardware
    )
