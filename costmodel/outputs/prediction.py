"""One priced point, for people and as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

from costmodel.inputs.units import ENERGY, format_physical, format_size, format_time
from costmodel.outputs.escape import terminal_text
from costmodel.outputs.readable import aligned


def prediction_json(point: Mapping[str, Any]) -> str:
    """JSON has no infinity, so the time of an infeasible point is null."""
    finite = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in point.items()}
    return json.dumps(finite, indent=2) + "\n"


def prediction_text(point: Mapping[str, Any]) -> str:
    size = "" if point["collective"] == "barrier" else f" of {format_size(point['size'])}"
    ranks = f"{point['n_ranks']:,} rank{'s' * (point['n_ranks'] != 1)}"
    ranks = f"{point['n_groups']:,} groups of up to {ranks}" if point["n_groups"] > 1 else ranks
    heading = terminal_text(f"{point['collective']}{size} on {ranks} of {point['machine']}") + "\n"
    if not point["feasible"]:
        return heading + aligned([["  infeasible", point["reason"]]])

    time, automatic = point["time_s"], point["algorithm"] == "auto"
    chooser = f"as {point['library']} would choose" if "library" in point else "the fastest tried"
    rows = [
        ["time", format_time(time) + " (an estimate: links or memories are shared)" * point["contended"]],
        ["bound", format_time(point["bound_s"]) if "bound_s" in point else ""],
        ["energy", format_physical(point["energy_J"], ENERGY) if "energy_J" in point else ""],
        ["algorithm", f"{point['chosen']} ({chooser})" if automatic else point["algorithm"]],
        ["protocol", point.get("chosen_protocol", "")],
        ["algbw", f"{point['algbw_GBps']:.4g} GB/s" if size else ""],
        ["busbw", f"{point['busbw_GBps']:.4g} GB/s" if size else ""],
        ["bottleneck", point["bottleneck"]],
        ["note", "outside what this machine was fitted to" * point.get("extrapolated", False)],
    ]
    parts = [
        [f"  {name}", format_time(part), f"{part / time:.0%}"] for name, part in point["breakdown"].items()
    ]
    text = heading + aligned([[f"  {name}", value] for name, value in rows if value])
    return text + ("where the time goes\n" + aligned(parts, right=(1, 2)) if parts else "")
