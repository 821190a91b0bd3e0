"""What a plan comes to, in words."""

from __future__ import annotations

import pandas as pd

from costmodel.inputs.units import format_size, format_time
from costmodel.planning.layouts import SEARCHED
from costmodel.studies.results import PARALLELISMS

_LOSSES = {
    "bubble_s": "the pipeline's bubble",
    **{f"exposed_s.{kind}": f"exposed {kind} communication" for kind in PARALLELISMS},
}


def of_the_best(table: pd.DataFrame, n_layouts: int, capacity: float) -> str:
    best = table.iloc[0]
    losses = sorted(((best[key] / best.time_s, words) for key, words in _LOSSES.items()), reverse=True)
    named = [f"{words} ({share:.1%})" for share, words in losses[:3] if share >= 0.001]
    computing = best.compute_s / best.time_s
    limit = "computing" if computing >= losses[0][0] else losses[0][1]
    lines = [
        f"{len(table):,} of {n_layouts:,} layouts fit. The fastest is {_described(best)}.",
        f"A step takes {format_time(best.time_s)}: {best.tokens_per_s:,.0f} tokens a second, at an MFU of "
        f"{best.mfu:.1%}. It holds {format_size(best.memory_bytes)} of {format_size(capacity)}.",
        f"It is limited by {limit}. Computing takes {computing:.1%} of the step"
        + (f", and most of the rest goes to {', '.join(named)}." if named else "."),
    ]
    if best.recompute != "none":
        lines.append("Part of that computing is done twice, to save memory.")
    return "\n".join(lines)


def of_the_smallest(layout: pd.Series, n_layouts: int, capacity: float) -> str:
    held = layout.memory_bytes
    return (
        f"None of the {n_layouts:,} layouts fits. The smallest is {_described(layout)}.\n"
        f"It needs {format_size(held)} on a GPU, which is {format_size(held - capacity)} more than the "
        f"{format_size(capacity)} that there is. Take more GPUs, or shorter sequences."
    )


def _described(layout: pd.Series) -> str:
    shown = [key for key in SEARCHED if key not in ("cp", "ep", "interleave") or layout[key] > 1]
    return ", ".join(f"{key} {str(layout[key]).lower()}" for key in shown)
