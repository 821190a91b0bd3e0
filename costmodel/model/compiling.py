"""`compile`. Its settings are written out as keywords, so that editors and notebooks complete them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, cast

from costmodel import types
from costmodel.inputs.fields import read_choice
from costmodel.machines import MachineSource
from costmodel.model.model import Model
from costmodel.programs.caveats import warn_of
from costmodel.studies import load_study
from costmodel.sweeps.sweeper import with_best_layouts
from costmodel.timing.contention.planning import Mode
from costmodel.timing.engine import CompiledEngine
from costmodel.workloads.structures import Structures
from schedules.errors import InputError

DEFAULT_SIZE = 2**20
NOT_FOR_A_MODEL = ("sweep", "points", "samples", "metrics", "constraints", "columns")
_OWN = ("machine", "settings", "engine", "more")  # The arguments of `compile` that are not settings.
_SAY_THE_WORK = {
    "size",
    "n_elem",
    "program",
    "chakra",
    "training",
    "training.model",
    "serving",
    "serving.model",
}


def compile(
    machine: types.MachineName | MachineSource,
    settings: types.StudyDict | Mapping[str, Any] | None = None,
    *,
    engine: Literal["model", "exact", "rough"] = "model",
    # Start of the keywords that `make types` writes.
    let: Mapping[Any, float | str] | None = None,
    tensors: Mapping[Any, types.TensorDict | Mapping[str, Any]] | None = None,
    program: Sequence[Mapping[str, Any]] | None = None,
    training: types.TrainingDict | Mapping[str, Any] | None = None,
    serving: types.ServingDict | Mapping[str, Any] | None = None,
    collective: types.Collective | str | None = None,
    algorithm: types.AlgorithmName
    | str
    | Mapping[Any, types.AlgorithmName | str]
    | Callable[..., Any]
    | PathLike[str]
    | None = None,
    protocol: Literal["auto", "ll", "ll128", "simple", "low_latency", "high_throughput"] | str | None = None,
    dtype: types.Dtype | str | None = None,
    buffer_kind: str | None = None,
    chunks: int | str | None = None,
    root: int | str | None = None,
    over: str | Sequence[str] | None = None,
    concurrent: bool | str | None = None,
    groups: Mapping[Any, int | str] | None = None,
    group_axes: Mapping[Any, int | str | Sequence[int | str]] | None = None,
    ranks: int | str | None = None,
    nodes: int | str | None = None,
    members: Any | None = None,
    split: Any | None = None,
    mapping: Any | None = None,
    late: Mapping[Any, float | str] | None = None,
    traffic: Any | None = None,
    chakra: Any | None = None,
    comm_groups: Any | None = None,
    compute_time: Literal["recorded", "roofline"] | str | None = None,
    max_messages: int | str | None = None,
    top_k: int | str | None = None,
    experts: int | str | None = None,
    max_nodes: int | str | None = None,
    size: float | str | None = None,
    n_elem: float | str | None = None,
    home: str | None = None,
    slots: int | str | None = None,
    reduce_bandwidth: float | str | None = None,
    launch_latency: float | str | None = None,
    step_latency: float | str | None = None,
    send_overhead: float | str | None = None,
    compute_rate: float | str | None = None,
    reduce_energy: float | str | None = None,
    compute_energy: float | str | None = None,
    idle_power: float | str | None = None,
    # End of those keywords.
    **more: Any,
) -> Model:
    """Compile one structure, to price it at any number of points.

    `machine` and the settings are as in a study, and so are `let`, `tensors` and `program`. A setting with a
    dot in its name goes in the mapping. Without `size` or `n_elem`, the size is 1 MiB. `engine` is
    "model", "exact" or "rough". A training job with `layout: auto` takes the layout that is best at these
    settings, and keeps it at every point.
    """
    arguments = dict(locals())
    keywords = {key: value for key, value in arguments.items() if key not in _OWN and value is not None}
    document = {"machine": machine, **(settings or {}), **keywords, **more}
    given = {str(key).lower() for key in document}
    for key in given.intersection(NOT_FOR_A_MODEL):
        raise InputError(f"compile does not take {key}. Pass arrays to evaluate, or use costmodel.sweep.")
    if not given & _SAY_THE_WORK:
        document["size"] = DEFAULT_SIZE
    mode = cast(Mode, read_choice(engine, "engine", ("model", "exact", "rough")))
    study = with_best_layouts(load_study(document))
    model = Model(study, Structures(study).designs[()], CompiledEngine(mode))
    warn_of(model.caveats)
    return model
