"""A study's `training` settings as a design."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from costmodel.inputs.expressions import Expr, name, number
from costmodel.inputs.expressions.arithmetic import as_definitions, as_expr, larger
from costmodel.inputs.fields import read_whole
from costmodel.inputs.units import SIZE, TIME
from costmodel.machines import Machine
from costmodel.machines.compute import shipped_compute
from costmodel.programs.design import Design
from costmodel.programs.program_jobs import with_program
from costmodel.programs.ranks import RANK_SETTINGS
from costmodel.programs.roofline import Roofline
from costmodel.programs.sites import SWEPT
from costmodel.studies.goodput import CHECKPOINT, RESTART
from costmodel.studies.results import (
    KERNEL_PREFIX,
    STEP_BYTES,
    STEP_DISPATCH,
    STEP_IDLE,
    STEP_OPERATIONS,
    STEP_PARAMETERS,
)
from costmodel.studies.training import (
    COUNTS,
    DISPATCHES,
    FLAGS,
    HEADROOM,
    LAYOUT,
    MODEL,
    RECOMPUTE,
    SHORTLIST,
    SKEW,
    TEXTS,
    TRAINING,
    TRAINING_NUMBERS,
    USUAL_HEADROOM,
)
from costmodel.studies.work import AUTO
from costmodel.workloads.transformer import tori
from costmodel.workloads.transformer.layer import ATTENTION, FP4_MATMUL, FP8_MATMUL, MATMUL, expected_maximum
from costmodel.workloads.transformer.layout import NUMERIC, JobLayout
from costmodel.workloads.transformer.memory import held, stages_that_may_be_fullest
from costmodel.workloads.transformer.placement import Placement, placements, ranks_wanted
from costmodel.workloads.transformer.sizing import grown, on_a_slice, unfit
from costmodel.workloads.transformer.training import training_step
from schedules.errors import InputError

_NOT_WITH_TRAINING = ("collective", "algorithm", "traffic", "groups", "dtype", *RANK_SETTINGS)
TPU = "tpu"
_LARGEST = {"zero": 3, "seq": 2**30, "global_batch": 2**30}


def training_design(design: Design, numbers: Mapping[str, Expr]) -> Design:
    """A started design, with the step that its settings describe. `numbers` are those it was started with."""
    return (_with_best_layout if LAYOUT in design.settings else _with_layout)(design, numbers)


def _with_layout(design: Design, numbers: Mapping[str, Expr]) -> Design:
    settings = design.settings
    layout = read_layout(settings)
    gpus = settings.get("training.gpus", layout.gpus)
    reason = layout.fault if gpus == layout.gpus else f"tp x pp x dp x cp cannot make {gpus:,} GPUs"
    if reason:
        return replace(_with_keys(ready_to_train(design, numbers, gpus), layout), reason=reason)
    design = _with_keys(ready_to_train(design, numbers, ranks_wanted(design.machine, layout)), layout)
    if reason := unfit(design.machine, layout.dtype, gpus):
        return replace(design, reason=reason)
    # A plan gives these keys as numbers that differ from point to point.
    varying: dict[str, Any] = {
        key: name(setting) for key in NUMERIC if (setting := f"{TRAINING}.{key}") in settings.get(SWEPT, ())
    }
    return with_step(on_a_slice(design, numbers, layout), replace(layout, **varying))


def _with_best_layout(design: Design, numbers: Mapping[str, Expr]) -> Design:
    """The shortlisted layouts that suit the design are its alternatives."""
    settings = dict(design.settings)
    if SHORTLIST not in settings:
        raise InputError(
            f"this takes one layout, and {LAYOUT} is auto. Give its keys, as a plan's study has them."
        )
    shortlist = settings.pop(SHORTLIST)
    agreeing = (each for each in shortlist if all(settings.get(key, each[key]) == each[key] for key in each))
    tried = [_with_layout(replace(design, settings=settings | each), numbers) for each in agreeing]
    if not (usable := [each for each in tried if not each.reason]):
        layout, gpus = read_layout(settings), settings["training.gpus"]
        design = _with_keys(ready_to_train(design, numbers, gpus), layout)
        reason = unfit(design.machine, layout.dtype, gpus) or f"no layout makes {gpus:,} GPUs"
        return replace(design, reason=reason)
    first, *others = (each for one in usable for each in (replace(one, alternatives=()), *one.alternatives))
    return replace(first, alternatives=tuple(others))


def _with_keys(design: Design, layout: JobLayout) -> Design:
    """With a name for each key of the layout, and for the results that need no pricing."""
    keys = layout.keys | {"gpus": layout.gpus, "etp": layout.expert_tp, "ep_overlap": bool(layout.ep_overlap)}
    keys |= {"shard": layout.copies.shard, "dtype": layout.dtype, "recompute": RECOMPUTE[layout.recompute]}
    counts = {f"{TRAINING}.{key}": number(keys[key]) for key in (*COUNTS, *FLAGS)}
    counts |= {
        STEP_PARAMETERS: number(layout.model.parameters),
        STEP_OPERATIONS: number(layout.model.operations_per_token(layout.seq)),
        STEP_BYTES: number(math.nan, SIZE),
    }
    labels = {f"{TRAINING}.{key}": str(keys[key]) for key in TEXTS}
    return replace(design, definitions={**design.definitions, **counts}, labels={**design.labels, **labels})


def with_step(design: Design, layout: JobLayout) -> Design:
    """A design that is `ready_to_train`, with the step of a layout that keeps all the rules.

    Each further placement and each further dispatcher is one of its alternatives.
    """
    machine, candidates = design.machine, placements(design.machine, layout)
    if layout.ep_overlap is None:
        groups = layout.expert_groups("ep")
        is_across = layout.ep > 1 and all(each.crosses_domains(groups) for each in candidates)
        layout = replace(layout, ep_overlap=is_across)
    roofline, rates = _roofline(machine, layout)
    layer = layout.layer(name(SKEW))
    by_stage = (sum(held(layout, layer, stage).values()) for stage in stages_that_may_be_fullest(layout))
    counts = as_definitions(STEP_BYTES, as_expr(larger(*by_stage), SIZE))
    counts |= layout.stage_layers.definitions
    counts |= {"n_ranks": number(layout.gpus), "training.ep_overlap": number(layout.ep_overlap)}
    design = replace(
        design,
        definitions={**design.definitions, **rates, **counts},
        settings={**design.settings, TRAINING: layout},
    )

    dispatches = DISPATCHES if layout.dispatch == AUTO and layout.ep > 1 else (layout.dispatch,)
    first, *others = (
        _with_program(design, replace(layout, dispatch=dispatch), placement, roofline)
        for placement in candidates
        for dispatch in dispatches
    )
    definitions = {key: expr for each in (*others, first) for key, expr in each.definitions.items()}
    return replace(first, definitions=definitions, alternatives=tuple(others))


def _with_program(design: Design, layout: JobLayout, placement: Placement, roofline: Roofline) -> Design:
    machine, memory = design.machine, memory_of(design.machine)
    program, quantities = training_step(placement, layout, layout.layer(name(SKEW)))
    needed = name(STEP_BYTES) / (1 - name(HEADROOM))
    resident = {memory: needed * machine.ranks_sharing(machine.memories[memory])}
    design = replace(design, definitions={**design.definitions, STEP_IDLE: number(placement.n_idle)})
    design = with_program(design, program, quantities, resident, roofline=roofline)
    labels = {"algorithm": AUTO, STEP_DISPATCH: layout.dispatch if layout.ep > 1 else ""}
    return replace(design, labels={**design.labels, **labels})


def _roofline(machine: Machine, layout: JobLayout) -> tuple[Roofline, dict[str, Expr]]:
    """With the definitions of its rates. Ranks that share a memory share its bandwidth."""
    # All copies of the model wait for the slowest.
    slowdown = 1 + name("compute.replica_spread") * expected_maximum(layout.cp * layout.dp)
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
    by_kind = {
        MATMUL: matmul,
        FP8_MATMUL: 2 * matmul * name("compute.fp8_efficiency"),
        FP4_MATMUL: 4 * matmul * name("compute.fp4_efficiency"),
        ATTENTION: attention,
    }
    return Roofline(by_kind, bandwidth, name("compute.unhidden_traffic")), rates


def memory_of(machine: Machine, workload: str = TRAINING) -> str:
    """The memory that holds a rank's tensors."""
    if not machine.memories:
        raise InputError(
            f"{workload} needs a memory, and {machine.name} has none. "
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
    keys |= {key: given[key] for key in (*FLAGS, "schedule", "dispatch", "order") if key in given}
    recompute = RECOMPUTE.index(given.get("recompute", "none"))
    return JobLayout(settings[MODEL], given.get("dtype", "bf16"), recompute=recompute, **keys)


def ready_to_train(design: Design, numbers: Mapping[str, Expr], n_ranks: int) -> Design:
    """With the parameters of its GPU, and with more nodes if it needs them and the study gives no count."""
    machine, rate = design.machine, design.definitions["compute_rate"]
    memory_of(machine)
    if rate.op == "number" and rate.value == math.inf:
        raise InputError(f"training needs compute_rate, such as 989 TFLOP/s, and {machine.name} has none.")
    design = grown(design, numbers, n_ranks)
    defaults = {SKEW: number(1), CHECKPOINT: number(0, TIME), RESTART: number(0, TIME)}
    defaults[HEADROOM] = number(USUAL_HEADROOM if LAYOUT in design.settings else 0)
    defaults |= shipped_compute(chip_family(machine))
    return replace(
        design, definitions={**defaults, **design.definitions}, ranges={**design.ranges, **TRAINING_NUMBERS}
    )


def chip_family(machine: Machine) -> str | None:
    """Whose `compute` parameters it takes. Chips that are joined by a torus, with no library, are TPUs."""
    if machine.library:
        return machine.library.gpu
    return TPU if tori.torus_level(machine) == 0 and machine.levels[0].topology.wraps else None
