"""Growing or reshaping a machine so that it holds a training job."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from costmodel.inputs.expressions import Expr, number
from costmodel.inputs.shipped import shipped
from costmodel.machines import Machine, change_machine
from costmodel.programs.design import Design, start_design
from costmodel.workloads.transformer import tori
from costmodel.workloads.transformer.layout import JobLayout
from costmodel.workloads.transformer.placement import axes_of
from schedules.network.switched import FatTree

# A setting that marks a machine whose outermost shape the study gave, so that it must not grow.
KEEPS_ITS_SIZE = "keeps its size"
LACKING_GEMMS = {"ampere": ("fp8", "fp4"), "hopper": ("fp4",), "cdna3": ("fp4",)}


def grown(design: Design, numbers: Mapping[str, Expr], n_ranks: int) -> Design:
    """With a larger outermost level if it lacks ranks, unless the study gives that level's shape."""
    machine, key = design.machine, outermost_shape(design.machine)
    if n_ranks <= machine.n_ranks or key in design.settings or KEEPS_ITS_SIZE in design.settings:
        return design
    if not (shape := _grown_shape(machine, n_ranks)):
        return design
    if machine.name not in shipped("machines"):
        warnings.warn(f"{machine.name} is too small, so {key} is taken to be {_text(shape)}.", stacklevel=2)
    design = _reshaped(design, numbers, key, shape)
    return replace(design, labels={**design.labels, key: _text(shape)})


def on_a_slice(design: Design, numbers: Mapping[str, Expr], layout: JobLayout) -> Design:
    """If no block of a torus has just the job's chips, it gets its own, as optical switches wire one."""
    machine, level = design.machine, design.machine.levels[0]
    if tori.torus_level(machine) != 0 or not level.topology.wraps or level.links or level.topology.failed:
        return design
    if not 1 < layout.gpus < level.size or tori.embedding(machine.network, axes_of(layout)):
        return design
    shape = tori.slice_for(len(level.topology.axes), axes_of(layout)[0], int(layout.gpus))
    note = (
        f"No block of the {_text(level.topology.shape)} torus has {layout.gpus:,} chips, "
        f"so the job is given a slice that is a {_text(shape)} torus."
    )
    return replace(_reshaped(design, numbers, f"{level.name}.shape", shape), notes=(*design.notes, note))


def outermost_shape(machine: Machine) -> str:
    return f"{machine.levels[-1].name}.shape"


def unfit(machine: Machine, dtype: str, gpus: int) -> str:
    """Why a machine cannot run a job, whatever its layout."""
    if gpus > machine.n_live_ranks and machine.network.has_dead_members:
        return f"the job takes {gpus:,} ranks, and {machine.name} has {machine.n_live_ranks:,} that are alive"
    if gpus > machine.n_ranks:
        lacking = f"the job takes {gpus:,} ranks, and {machine.name} has {machine.n_ranks:,}"
        if _grown_shape(machine, gpus):
            return lacking
        return f"{lacking} and no network of nodes to grow, as dgx_h100 has"
    if machine.library and dtype in LACKING_GEMMS.get(machine.library.gpu, ()):
        return f"{machine.library.gpu} has no {dtype} GEMMs"
    return ""


def _grown_shape(machine: Machine, n_ranks: int) -> tuple[int, ...]:
    """A shape for the outermost level that has enough ranks, or none.

    A lone switch is a node, and cannot grow. Nor can a machine with dead members, as that would replace them.
    """
    if machine.network.has_dead_members:
        return ()
    outer, kind = machine.levels[-1], str(machine.document["levels"][-1]["topology"]).lower()
    shape, members = list(outer.topology.shape), -(-n_ranks * outer.size // machine.n_ranks)
    if kind == "torus":
        while math.prod(shape) < members:
            shape[shape.index(min(shape))] *= 2
        return tuple(shape)
    if isinstance(outer.topology, FatTree) or (kind == "switch" and len(machine.levels) > 1):
        return (*shape[:-1], -(-members // math.prod(shape[:-1])))
    return ()


def _reshaped(design: Design, numbers: Mapping[str, Expr], key: str, shape: tuple[int, ...]) -> Design:
    machine = _with_shape(design.machine, key, shape)
    to_apply = {k: value for k, value in design.settings.items() if k not in machine.structural_settings}
    started = start_design({**to_apply, "machine": machine}, numbers)
    return replace(
        design,
        machine=started.machine,
        groups=started.groups,
        settings={**design.settings, key: shape},
        definitions={**design.definitions, **started.definitions, "ranks": number(machine.n_ranks)},
    )


@lru_cache(maxsize=64)
def _with_shape(machine: Machine, key: str, shape: tuple[int, ...]) -> Machine:
    """Caches know a machine by its identity, so the layouts of a plan must get the same one."""
    return change_machine(machine, {key: shape})


def _text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
