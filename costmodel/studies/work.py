"""Reading what a study runs: its collective, its algorithm and its size."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from costmodel.inputs.fields import read_choice, read_name
from costmodel.machines.numbers import A_COUNT, A_SIZE
from schedules import algorithms
from schedules.algorithm import Algorithm
from schedules.collectives import COLLECTIVES
from schedules.steps.schedule import SIZE

AUTO = "auto"
RECORDED, ROOFLINE = "recorded", "roofline"  # What a trace's compute nodes may take.
WORK_NUMBERS = {SIZE: A_SIZE, "n_elem": A_COUNT}


def read_collective(value: object) -> str:
    spelling = read_name(value, "collective").replace("-", "_").replace(" ", "_")
    joined = {name.replace("_", ""): name for name in COLLECTIVES}
    return joined.get(spelling.replace("_", "")) or read_choice(value, "collective", COLLECTIVES)


def read_algorithm(value: Any, folder: Path | None) -> Algorithm | None:
    """A built-in's name, an MSCCL file, `file.py:function` or a function. None stands for `auto`."""
    if value is None or isinstance(value, Algorithm):
        return value
    if (
        callable(value)
        or isinstance(value, Path)
        or any(part in str(value).lower() for part in (".xml", ".py"))
    ):
        from schedules import custom

        return (
            custom.function_algorithm(value) if callable(value) else custom.load_algorithm(str(value), folder)
        )
    name = read_name(value, "algorithm").replace("-", "_")
    return algorithms.find(name) or algorithms.find(
        read_choice(name, "algorithm", (AUTO, *algorithms.by_name()))
    )
