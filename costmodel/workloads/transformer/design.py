"""A study's `training` settings as a design."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from statistics import NormalDist
from typing import Any

from costmodel.inputs.expressions import Expr, name, number
from costmodel.inputs.expressions.arithmetic import as_definitions, as_expr, larger
from costmodel.inputs.fields import read_whole
from costmodel.inputs.shipped import shipped
from costmodel.inputs.units import SIZE
from costmodel.machines import Machine
from costmodel.machines.compute import shipped_compute
from costmodel.programs.design import Design, start_design
from costmodel.programs.program_jobs import with_program
from costmodel.programs.ranks import RANK_SETTINGS
from costmodel.programs.roofline import Roofline
from costmodel.programs.sites import SWEPT
from costmodel.studies.results import KERNEL_PREFIX, STEP_BYTES, STEP_OPERATIONS, STEP_PARAMETERS
from costmodel.studies.training import COUNTS, FLAGS, MODEL, RECOMPUTE, SKEW, TRAINING, TRAINING_NUMBERS
from costmodel.workloads.transformer.layer import ATTENTION, FP8_MATMUL, MATMUL
from costmodel.workloads.transformer.layout import NUMERIC, JobLayout
from costmodel.workloads.transformer.memory import held, stages_that_may_be_fullest
from costmodel.workloads.transformer.training import training_step
from schedules.errors import InputError
from schedules.network.switched import FatTree

_NOT_WITH_TRAINING = ("collective", "algorithm", "traffic", "groups", "dtype", *RANK_SETTINGS)
_LARGEST = {"zero": 3, "seq": 2**30, "global_batch": 2**30}


def training_design(design: Design, numbers: Mapping[str, Expr]) -> Design:
    """A started design, with the step that its settings describe. `numbers` are those it was started with."""
    settings = design.settings
    layout = read_layout(settings)
    gpus = settings.get("training.gpus", layout.gpus)
    design = ready_to_train(design, numbers, gpus)
    keys = layout.keys | {"gpus": layout.gpus}
    counts = {f"{TRAINING}.{key}": number(keys[key]) for key in (*COUNTS, *FLAGS)}
    counts |= {
        STEP_PARAMETERS: number(layout.model.parameters),
        STEP_OPERATIONS: number(layout.model.operations_per_token(layout.seq)),
        STEP_BYTES: number(math.nan, SIZE),
    }
    labels = {"training.dtype": layout.dtype, "training.recompute": RECOMPUTE[layout.recompute]}
    design = replace(design, definitions={**design.definitions, **counts}, labels={**design.labels, **labels})
    if gpus != layout.gpus:
        return replace(design, reason=f"tp x pp x dp x cp cannot make {gpus:,} GPUs")
    if reason := layout.fault or unfit(design.machine, layout.dtype, gpus):
        return replace(design, reason=reason)
    # A plan gives these keys as numbers that differ from point to point.
    varying: dict[str, Any] = {
        key: name(setting) for key in NUMERIC if (setting := f"{TRAINING}.{key}") in settings.get(SWEPT, ())
    }
    return with_step(design, replace(layout, **varying))


def with_step(design: Design, layout: JobLayout) -> Design:
    """A design that is `ready_to_train`, with the step of a layout that keeps all the rules."""
    machine, layer = design.machine, layout.layer(name(SKEW))
    program, quantities = training_step(machine, layout, layer)
    roofline, rates = _roofline(machine, layout)
    by_stage = (sum(held(layout, layer, stage).values()) for stage in stages_that_may_be_fullest(layout))
    counts = {**as_definitions(STEP_BYTES, as_expr(larger(*by_stage), SIZE)), "n_ranks": number(layout.gpus)}
    design = replace(
        design,
        definitions={**design.definitions, **rates, **counts},
        settings={**design.settings, TRAINING: layout},
    )
    memory = memory_of(machine)
    resident = {memory: name(STEP_BYTES) * machine.ranks_sharing(machine.memories[memory])}
    design = with_program(design, program, quantities, resident, roofline=roofline)
    return replace(design, labels={**design.labels, "algorithm": "auto"})


def _roofline(machine: Machine, layout: JobLayout) -> tuple[Roofline, dict[str, Expr]]:
    """With the definitions of its rates. Ranks that share a memory share its bandwidth."""
    # All copies of the model wait for the slowest. Blom's formula gives the mean of the largest of n draws.
    slowest = NormalDist().inv_cdf((layout.copies - 0.375) / (layout.copies + 0.25))
    slowdown = 1 + name("compute.replica_spread") * slowest
    memory = memory_of(machine)
    peaks = {
        "matmul": name("compute_rate"),
        "attention": name("compute_rate"),
        "memory": name(f"{memory}.bandwidth") / machine.ranks_sharing(machine.memories[memory]),
    }
    rates = {
        f"{KERNEL_PREFIX}{what} rate": peak * name(f"compute.{what}_efficiency") / slowdown
        for what, peak in peaks.items()
    }
    matmul, attention, bandwidth = map(name, rates)
    by_kind = {MATMUL: matmul, ATTENTION: attention, FP8_MATMUL: 2 * matmul * name("compute.fp8_efficiency")}
    return Roofline(by_kind, bandwidth, name("compute.unhidden_traffic")), rates


def memory_of(machine: Machine) -> str:
    """The memory that holds a rank's tensors."""
    if not machine.memories:
        raise InputError(
            f"training needs a memory, and {machine.name} has none. "
            "Add one, such as memories: {hbm: {bandwidth: 3350 GB/s, capacity: 80 GiB}}."
        )
    return machine.home or next(iter(machine.memories))


def read_layout(settings: Mapping[str, Any]) -> JobLayout:
    """With `training.gpus` and no `training.dp`, dp takes the ranks that are left."""
    for key in _NOT_WITH_TRAINING:
        if key in settings:
            advice = "Write training.dtype." if key == "dtype" else "The layout decides that."
            raise InputError(f"{key} does not go with training. {advice}")
    given = {key.removeprefix("training."): v for key, v in settings.items() if key.startswith("training.")}
    for key in ("model", "seq", "global_batch"):
        if key not in given:
            raise InputError(f'training needs "{key}".')
    keys = {
        key: read_whole(given[key], f"training.{key}", int(key != "zero"), _LARGEST.get(key, 2**20))
        for key in COUNTS
        if key in given
    }
    if gpus := keys.pop("gpus", 0):
        keys.setdefault("dp", max(1, gpus // math.prod(keys.get(key, 1) for key in ("tp", "pp", "cp"))))
    keys |= {key: given[key] for key in FLAGS if key in given}
    recompute = RECOMPUTE.index(given.get("recompute", "none"))
    return JobLayout(settings[MODEL], given.get("dtype", "bf16"), recompute=recompute, **keys)


def ready_to_train(design: Design, numbers: Mapping[str, Expr], gpus: int) -> Design:
    """With the parameters of its GPU, and with more nodes if it needs them and the study gives no count."""
    machine, outer = design.machine, design.machine.levels[-1]
    memory_of(machine)
    rate, shape = design.definitions["compute_rate"], f"{outer.name}.shape"
    if rate.op == "number" and rate.value == math.inf:
        raise InputError(f"training needs compute_rate, such as 989 TFLOP/s, and {machine.name} has none.")
    if gpus > machine.n_ranks and shape not in design.settings and (grown_shape := _grown(machine, gpus)):
        count = "x".join(map(str, grown_shape))
        if machine.name not in shipped("machines"):
            warnings.warn(f"{machine.name} is too small, so {shape} is taken to be {count}.", stacklevel=2)
        grown = start_design({**design.settings, shape: grown_shape}, numbers)
        definitions = {**design.definitions, **grown.definitions, "ranks": number(grown.machine.n_ranks)}
        design = replace(grown, definitions=definitions, labels={**design.labels, shape: count})
    defaults = {SKEW: number(1), **shipped_compute(machine.library.gpu if machine.library else None)}
    return replace(
        design, definitions={**defaults, **design.definitions}, ranges={**design.ranges, **TRAINING_NUMBERS}
    )


def _grown(machine: Machine, gpus: int) -> tuple[int, ...]:
    """A shape for the outermost level that has enough ranks, or none.

    A lone switch is a node, and cannot grow.
    """
    outer, kind = machine.levels[-1], str(machine.document["levels"][-1]["topology"]).lower()
    shape, members = list(outer.topology.shape), -(-gpus * outer.size // machine.n_ranks)
    if kind == "torus":
        while math.prod(shape) < members:
            shape[shape.index(min(shape))] *= 2
        return tuple(shape)
    if isinstance(outer.topology, FatTree) or (kind == "switch" and len(machine.levels) > 1):
        return (*shape[:-1], -(-members // math.prod(shape[:-1])))
    return ()


def unfit(machine: Machine, dtype: str, gpus: int) -> str:
    """Why a machine cannot run a job, whatever its layout."""
    if gpus > machine.n_ranks:
        lacking = f"the job takes {gpus:,} ranks, and {machine.name} has {machine.n_ranks:,}"
        return (
            lacking
            if _grown(machine, gpus)
            else f"{lacking} and no network of nodes to grow, as dgx_h100 has"
        )
    if dtype == "fp8" and machine.library and machine.library.gpu == "ampere":
        return "ampere has no fp8 GEMMs"
    return ""
