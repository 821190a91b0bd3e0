"""`compile`, which reads a machine and settings as a study of one design."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, cast

from costmodel.inputs.fields import read_choice
from costmodel.machines import MachineSource
from costmodel.model.model import Model
from costmodel.programs.caveats import warn_of
from costmodel.studies import load_study
from costmodel.timing.contention.planning import Mode
from costmodel.timing.engine import CompiledEngine
from costmodel.workloads.structures import Structures
from schedules.errors import InputError

DEFAULT_SIZE = 2**20
NOT_FOR_A_MODEL = ("sweep", "points", "samples", "metrics", "constraints", "columns")


def compile(
    machine: MachineSource,
    settings: Mapping[str, Any] | None = None,
    *,
    engine: Literal["model", "exact", "rough"] = "model",
    **more: Any,
) -> Model:
    """Compile one structure, to price it at any number of points.

    `machine` and the settings are as in a study, and so are `let`, `tensors` and `program`. A setting with a
    dot in its name goes in the mapping. Without `size` or `n_elem`, the size is 1 MiB. `engine` is
    "model", "exact" or "rough".
    """
    document = {"machine": machine, **(settings or {}), **more}
    given = {str(key).lower() for key in document}
    for key in given.intersection(NOT_FOR_A_MODEL):
        raise InputError(f"compile does not take {key}. Pass arrays to evaluate, or use costmodel.sweep.")
    if not given & {"size", "n_elem", "program", "chakra", "training", "training.model"}:
        document["size"] = DEFAULT_SIZE
    study = load_study(document)
    mode = cast(Mode, read_choice(engine, "engine", ("model", "exact", "rough")))
    model = Model(study, Structures(study).designs[()], CompiledEngine(mode))
    warn_of(model.caveats)
    return model
