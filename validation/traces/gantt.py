"""A trace as a picture: a band for each rank, and in it a row for each track."""

from __future__ import annotations

import os
import textwrap
from collections import defaultdict
from itertools import cycle, groupby
from pathlib import Path
from typing import TYPE_CHECKING

from costmodel.inputs.units import format_time
from costmodel.outputs.files import replacing
from schedules.errors import InputError
from validation.traces.records import Trace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = (".png", ".svg", ".pdf")
_IN_FLIGHT = "in flight"
_COLOURS = {
    _IN_FLIGHT: "#cfe0f0",
    "launch": "#999999",
    "late": "#5f5f5f",
    "load": "#8c564b",
    "store": "#c49c94",
    "slot write": "#ffbb78",
    "slot read": "#ff7f0e",
    "reduce": "#2ca02c",
    "compute": "#bcbd22",
    "forward": "#3b75af",
    "backward": "#e1812c",
    "gradients": "#8e6bb8",
    "update": "#519e3e",
}
_LEVEL_COLOURS = ("#1f77b4", "#9467bd", "#17becf", "#e377c2")
_MOST_LABELS = 48
_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))

Box = list[tuple[float, float]]


def check_picture_name(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: a picture's name ends in one of {', '.join(_FORMATS)}.")


def write_gantt(trace: Trace, path: str | os.PathLike[str]) -> None:
    """Write a PNG, SVG or PDF file, by the name's ending."""
    check_picture_name(path)
    with replacing(path) as temporary:
        gantt(trace).savefig(temporary, dpi=130)


def gantt(trace: Trace) -> Figure:
    """Bars are coloured by activity, and a line follows the critical path."""
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure

    unit, seconds = next((pair for pair in _UNITS if trace.run.time >= pair[1]), _UNITS[-1])
    ranks, boxes, path = _lay_out(trace, seconds)
    figure = Figure(figsize=(12, min(14, 2.5 + 0.09 * len(trace.tracks))), layout="constrained")
    axes, level_colours = figure.add_subplot(), cycle(_LEVEL_COLOURS)
    for category in [*_COLOURS, *sorted(set(boxes) - set(_COLOURS))]:
        if category in boxes:
            colour = _COLOURS.get(category) or next(level_colours)
            many = len(boxes[category]) > 5000
            bars = PolyCollection(
                boxes[category], color=colour, linewidths=0, label=category, rasterized=many
            )
            axes.add_collection(bars)
    if path:
        axes.plot(*zip(*path, strict=True), color="#d62728", linewidth=0.9, label="critical path")
    if boxes or path:
        figure.legend(loc="outside right upper", frameon=False)

    every = -(-len(ranks) // _MOST_LABELS) or 1
    axes.set_yticks([row + 0.5 for row in range(0, len(ranks), every)], map(str, ranks[::every]))
    axes.hlines(range(0, len(ranks), every), 0, trace.run.time / seconds, color="#dddddd", linewidth=0.5)
    axes.tick_params(axis="y", length=0)
    axes.set(xlim=(0, trace.run.time / seconds or 1), ylim=(len(ranks) or 1, 0))
    axes.set(
        xlabel=f"Time ({unit})", ylabel="Rank (lanes, then channels, then slot writes)" if path else "Rank"
    )
    axes.set_title(textwrap.fill(f"{trace.title}: {format_time(trace.run.time)}", 100), parse_math=False)
    return figure


def _lay_out(trace: Trace, seconds: float) -> tuple[list[int], dict[str, list[Box]], Box]:
    """The ranks, the bars by category, and the corners of the critical path. A rank's band is 1 high."""
    ranks, boxes = [], defaultdict(list)
    critical: dict[tuple[float, float], float] = {}
    for band, (rank, group) in enumerate(groupby(trace.tracks, lambda track: track.rank)):
        ranks.append(rank)
        tracks = list(group)
        height = 0.86 / len(tracks)
        for row, track in enumerate(tracks):
            top = band + 0.07 + row * height
            for piece in track.slices:
                bars = [(piece.category, piece.start, piece.end), (_IN_FLIGHT, piece.end, piece.arrival or 0)]
                for category, start, end in bars:
                    if end > start:
                        left, right, bottom = start / seconds, end / seconds, top + 0.9 * height
                        boxes[category].append([(left, top), (right, top), (right, bottom), (left, bottom)])
                if piece.critical:  # An in-network step is on every member; the line takes the first.
                    critical.setdefault((piece.start, piece.end), top + 0.45 * height)
    path = [(time / seconds, y) for times, y in sorted(critical.items()) for time in times]
    return ranks, boxes, path
