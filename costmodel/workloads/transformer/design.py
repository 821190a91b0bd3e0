"""A study's `training` settings as a design."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Expr, name, number
from costmodel.inputs.fields import read_whole
from costmodel.inputs.shipped import shipped
from costmodel.inputs.units import SIZE
from costmodel.machines import Machine
from costmodel.machines.compute import shipped_compute
from costmodel.programs.collective import read_call
from costmodel.programs.design import Design, start_design
from costmodel.programs.job import Job, Quantity
from costmodel.programs.operations import CollectiveOperation, Handover, Operation, Pause, Run, Sending
from costmodel.programs.program import Program
from costmodel.programs.program_jobs import with_program
from costmodel.programs.ranks import RANK_SETTINGS
from costmodel.programs.summary import Summary
from costmodel.studies.results import STEP_BYTES, STEP_OPERATIONS, STEP_PARAMETERS, STEP_PREFIX
from costmodel.studies.training import COUNTS, FLAGS, MODEL, RECOMPUTE, SKEW, TRAINING, TRAINING_NUMBERS
from costmodel.workloads.transformer.exchanges import HANDOVER, Spacing
from costmodel.workloads.transformer.flat import FlatWriter
from costmodel.workloads.transformer.layout import JobLayout
from costmodel.workloads.transformer.pipeline import Pipeline
from costmodel.workloads.transformer.step import TrainingStep, figures_of, memory_of
from schedules.arrays import Ints
from schedules.errors import InputError
from schedules.network.switched import FatTree
from schedules.steps.schedule import LAUNCH, Amount

_NOT_WITH_TRAINING = ("collective", "algorithm", "traffic", "late", "groups", "dtype", *RANK_SETTINGS)
_LARGEST = {"zero": 3, "seq": 2**30, "global_batch": 2**30}
# The error to expect: of a plain pipeline, an interleaved one, and dp beside groups that leave nodes.
_DOUBTS = 0.005, 0.02, 0.05


def training_design(design: Design, numbers: Mapping[str, Expr]) -> Design:
    """A started design, with the step that its settings describe. `numbers` are those it was started with."""
    settings = design.settings
    layout = read_layout(settings)
    gpus = settings.get("training.gpus", layout.gpus)
    design = ready_to_train(design, numbers, gpus)
    counts = {f"{TRAINING}.{key}": number(getattr(layout, key)) for key in (*COUNTS, *FLAGS)}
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
    definitions = dict(design.definitions)

    def named(title: str, value: Expr) -> Expr:
        definitions[STEP_PREFIX + title] = value
        return name(STEP_PREFIX + title)

    step = TrainingStep(layout, figures_of(design.machine, name), named)
    return _with_step(replace(design, definitions=definitions), step)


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
    own = {
        key: read_whole(given[key], f"training.{key}", int(key != "zero"), _LARGEST.get(key, 2**20))
        for key in COUNTS
        if key in given
    }
    if gpus := own.pop("gpus", 0):
        own.setdefault("dp", max(1, gpus // math.prod(own.get(key, 1) for key in ("tp", "pp", "cp"))))
    own |= {key: given[key] for key in FLAGS if key in given}
    recompute = RECOMPUTE.index(given.get("recompute", "none"))
    return JobLayout(settings[MODEL], given.get("dtype", "bf16"), recompute=recompute, **own)


def ready_to_train(design: Design, numbers: Mapping[str, Expr], gpus: int) -> Design:
    """With the figures of its GPU, and with more nodes if it needs them and the study gives no count."""
    machine, outer = design.machine, design.machine.levels[-1]
    memory_of(machine)
    rate, shape = design.definitions["compute_rate"], f"{outer.name}.shape"
    if rate.op == "number" and rate.value == math.inf:
        raise InputError(f"training needs compute_rate, such as 989 TFLOP/s, and {machine.name} has none.")
    if gpus > machine.n_ranks and shape not in design.settings and (larger := _grown(machine, gpus)):
        count = "x".join(map(str, larger))
        if machine.name not in shipped("machines"):
            warnings.warn(f"{machine.name} is too small, so {shape} is taken to be {count}.", stacklevel=2)
        grown = start_design({**design.settings, shape: larger}, numbers)
        definitions = {**design.definitions, **grown.definitions, "ranks": number(grown.machine.n_ranks)}
        design = replace(grown, definitions=definitions, labels={**design.labels, shape: count})
    defaults = {SKEW: number(1), **shipped_compute(machine.library.gpu if machine.library else None)}
    return replace(
        design, definitions={**defaults, **design.definitions}, ranges={**design.ranges, **TRAINING_NUMBERS}
    )


def _grown(machine: Machine, gpus: int) -> tuple[int, ...]:
    """A shape for the outermost level that makes room, or none. A lone switch is a node, and cannot grow."""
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
        return lacking + " and no network of nodes to grow, as dgx_h100 has" * (not _grown(machine, gpus))
    if dtype == "fp8" and machine.library and machine.library.gpu == "ampere":
        return "ampere has no fp8 products"
    return ""


def sending(machine: Machine, title: str, collective: str, ranks: Ints, itemsize: int) -> Operation:
    """`ranks` has a row for each group, or for each sender and its receiver."""
    if collective == HANDOVER:
        return Handover(title, ranks[:, 0], ranks[:, 1], title, None)
    call = read_call(machine, collective, list(ranks), "fp32" if itemsize == 4 else "bf16", {})
    return CollectiveOperation(title, call, None, title, None)


def sampled_ranks(machine: Machine, collective: str, grid: Spacing, gpus: int) -> Ints:
    """Those on which an exchange is priced."""
    grid = Spacing(*map(int, grid))
    return grid.boundary(machine.network) if collective == HANDOVER else grid.sample(machine.network, gpus)


def _with_step(design: Design, step: TrainingStep) -> Design:
    machine, layout = design.machine, step.layout
    quantities = {LAUNCH: Quantity(name(LAUNCH))} | {title: Quantity(t) for title, t in step.kernels.items()}
    operations: list[Operation] = [Pause(title, Amount(title, 0, 1)) for title in step.kernels]
    for title, (collective, grid, size, is_used, itemsize) in step.exchanges.items():
        if is_used:
            ranks = sampled_ranks(machine, collective, grid, layout.gpus)
            operations.append(sending(machine, title, collective, ranks, int(itemsize)))
            quantities[title] = Quantity(_as_expr(size), int(itemsize))
    runs = tuple(Run(k, ()) for k in range(len(operations)))
    parts = Program(machine.network, [np.arange(layout.gpus)], operations, runs, joins=False)
    memory, held = memory_of(machine), _as_expr(step.memory)
    design = replace(
        design,
        definitions={**design.definitions, STEP_BYTES: held, "n_ranks": number(layout.gpus)},
        settings={**design.settings, TRAINING: layout},
    )
    design = with_program(
        design, parts, quantities, {memory: held * machine.ranks_sharing(machine.memories[memory])}
    )
    whole = partial(_whole_job, step)
    return replace(
        design,
        labels={**design.labels, "algorithm": "auto"},
        jobs=tuple(map(whole, design.jobs)),
        combine=design.combine and partial(_combined, design.combine, whole),
    )


def _as_expr(size: Any) -> Expr:
    return size if isinstance(size, Expr) else number(size, SIZE)


def _combined(combine: Callable[[tuple[int, ...]], Job], whole: Callable[[Job], Job], picks: Any) -> Job:
    return whole(combine(picks))


def _whole_job(step: TrainingStep, job: Job) -> Job:
    """From the job that runs each task once."""
    outline = partial(_summary, step, job.outline().program)  # type: ignore[attr-defined]
    return replace(job, outline=outline, structure=("program", step.layout, job.structure))


def _summary(step: TrainingStep, parts: Program) -> Summary:
    layout, counts, titles = step.layout, step.counts(), [op.title for op in parts.operations]

    def time(times: Sequence[Any]) -> Any:
        return Pipeline(layout, step.passes, dict(zip(titles, times, strict=True))).time

    samples = [len(op.pairs[1]) if isinstance(op, Sending) else layout.gpus for op in parts.operations]
    writer = FlatWriter(layout, step.passes, step.exchanges, parts)
    copies = [layout.gpus / ranks for ranks in samples]
    return Summary(
        parts,
        time,
        [counts[title] for title in titles],
        copies,
        _DOUBTS[2 if step.shares_links else int(layout.interleave > 1)],
        writer.program,
    )
