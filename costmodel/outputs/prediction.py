"""One priced point, for people and as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

from costmodel.inputs.units import ENERGY, format_physical, format_size, format_time
from costmodel.machines.library import FRAMEWORK_WIRES
from costmodel.outputs.escape import terminal_text
from costmodel.outputs.readable import aligned
from costmodel.outputs.wording import counted


def prediction_json(point: Mapping[str, Any]) -> str:
    """JSON has no infinity, so the time of an infeasible point is null."""
    finite = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in point.items()}
    return json.dumps(finite, indent=2) + "\n"


def prediction_text(point: Mapping[str, Any]) -> str:
    is_barrier = point["collective"] == "barrier"
    size = "" if is_barrier else f" of {format_size(point['size'])}"
    ranks = counted(point["n_ranks"], "rank")
    if point["n_groups"] > 1:
        ranks = f"{point['n_groups']:,} groups of up to {ranks}"
    heading = terminal_text(f"{point['collective']}{size} on {ranks} of {point['machine']}") + "\n"
    if not point["feasible"]:
        return heading + aligned([["infeasible", point["reason"]]], indent="  ")

    time = point["time_s"]
    caveat = " (an estimate: links or memories are shared)" if point.get("error_estimate") else ""
    rows = [
        ["time", format_time(time) + caveat],
        ["bound", format_time(point["bound_s"]) if "bound_s" in point else ""],
        ["energy", format_physical(point["energy_J"], ENERGY) if "energy_J" in point else ""],
        ["algorithm", _algorithm_text(point)],
        ["protocol", point.get("chosen_protocol", "")],
        ["algbw", "" if is_barrier else f"{point['algbw_GBps']:.4g} GB/s"],
        ["busbw", "" if is_barrier else f"{point['busbw_GBps']:.4g} GB/s"],
        ["bottleneck", point["bottleneck"]],
        ["note", "outside what this machine was fitted to" if point.get("extrapolated") else ""],
    ]
    text = heading + aligned([[name, value] for name, value in rows if value], indent="  ")
    if parts := [
        [name, format_time(part), f"{part / time:.0%}"] for name, part in point["breakdown"].items()
    ]:
        text += "where the time goes\n" + aligned(parts, right=(1, 2), indent="  ")
    return text


def _algorithm_text(point: Mapping[str, Any]) -> str:
    if point["algorithm"] != "auto":
        return str(point["algorithm"])
    if point.get("chosen_protocol") in FRAMEWORK_WIRES and "library" in point:
        chooser = "a framework's own kernel"
    elif "library" in point:
        chooser = f"as {point['library']} would choose"
    else:
        chooser = "the fastest tried"
    return f"{point['chosen']} ({chooser})"
