"""What a plan says of its best layout or, where none fits, of its smallest."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd

from costmodel.inputs.expressions import Scope
from costmodel.inputs.units import format_size, format_time
from costmodel.layouts import megatron
from costmodel.layouts.ranking import NEAR_TIE
from costmodel.layouts.space import Space, described, layout_of
from costmodel.programs.design import Design
from costmodel.studies.results import PARALLELISMS
from costmodel.studies.training import HEADROOM
from costmodel.workloads.transformer.design import memory_of

_LOSSES = {
    "bubble_s": "the pipeline's bubble",
    **{f"exposed_s.{kind}": f"exposed {kind} communication" for kind in PARALLELISMS},
}


class MemoryLimit(NamedTuple):
    """The bytes that one rank has, and the share of them that a layout must leave free."""

    capacity: float
    headroom: float

    @classmethod
    def of(cls, design: Design) -> MemoryLimit:
        scope, memory = Scope(design.definitions), memory_of(design.machine)
        sharing = design.machine.ranks_sharing(design.machine.memories[memory])
        capacity = float(scope[f"{memory}.capacity"] - scope[f"{memory}.reserved"]) / sharing
        return cls(capacity, float(scope[HEADROOM]))

    @property
    def usable(self) -> float:
        return self.capacity * (1 - self.headroom)

    @property
    def percentage(self) -> str:
        return f"{100 * self.headroom:.3g}%"


def on_best(
    table: pd.DataFrame, space: Space, n_layouts: int, is_exhaustive: bool, limit: MemoryLimit
) -> str:
    best = table.iloc[0]
    priced = f"all {n_layouts:,}" if is_exhaustive else f"the {n_layouts:,} most promising"
    losses = sorted(((best[key] / best.time_s, words) for key, words in _LOSSES.items()), reverse=True)
    named = [f"{words} ({share:.1%})" for share, words in losses[:3] if share >= 0.001]
    computing = best.compute_s / best.time_s
    lines = [
        f"Of {priced} layouts, the best that leaves {limit.percentage} of the memory free "
        f"is {described(best)}.",
        f"A step takes {format_time(best.time_s)}: {best.tokens_per_s:,.0f} tokens a second, at an MFU of "
        f"{best.mfu:.1%}. It holds {format_size(best.memory_bytes)} of {format_size(limit.capacity)}.",
        f"It is limited by {'computing' if computing >= losses[0][0] else losses[0][1]}. "
        f"Computing takes {computing:.1%} of the step"
        + (f", and most of the rest goes to {', '.join(named)}." if named else "."),
    ]
    if best.recompute != "none":
        lines.append("Part of that computing is done twice, to save memory.")
    if (fastest := int(table.time_s.argmin())) > 0:
        lines.append(f"Row {fastest} is faster by less than {NEAR_TIE:.0%}, and less simple.")
    if not best.megatron:
        lines.append(f"Megatron-LM {megatron.obstacle(layout_of(space.job, best), space.machine)}.")
    if row := first_for_megatron(table):
        other = table.iloc[row]
        slower = other.time_s / best.time_s - 1
        lines[-1] += f" The best that it runs is row {row}, {slower:.1%} slower: {described(other)}."
    return "\n".join(lines)


def on_smallest(layout: pd.Series, held: float, n_layouts: int, limit: MemoryLimit) -> str:
    there_is = f"the {format_size(limit.capacity)} that there is"
    if held > limit.capacity:
        lack, remedy = f"is {format_size(held - limit.capacity)} more than {there_is}", "shorter sequences"
    else:
        lack, remedy = f"leaves free less than {limit.percentage} of {there_is}", "a smaller headroom"
    return (
        f"None of the {n_layouts:,} layouts fits. The smallest is {described(layout)}.\n"
        f"It needs {format_size(held)} on a GPU, which {lack}. Take more GPUs, or {remedy}."
    )


def first_for_megatron(table: pd.DataFrame) -> int:
    """The best row that Megatron-LM runs, or 0 if it runs none."""
    return int(table.megatron.argmax()) if len(table) else 0
