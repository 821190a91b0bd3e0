"""A picture of tensors' shards and of each memory's use."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from costmodel.inputs.units import format_size
from costmodel.outputs.figures import new_figure
from costmodel.workloads.tensors.survey import PlacedTensor, Survey, Use
from schedules.errors import InputError

MAX_TENSORS = 48
_ACROSS = 4
_MOST_LABELS = 16  # Along one side of a tensor.


def draw(survey: Survey) -> Figure:
    """A panel for each tensor, with each shard in its rank's colour, above a bar for each memory."""
    if len(survey.tensors) > MAX_TENSORS:
        raise InputError(f"a picture holds up to {MAX_TENSORS} tensors. Choose one with --tensor.")
    across = min(len(survey.tensors), _ACROSS)
    down = math.ceil(len(survey.tensors) / across)
    heights = [4.5 if across == 1 else 3.0] * down
    if survey.memories:
        heights.append(0.6 + 0.3 * len(survey.memories))
    figure = new_figure(max(8, 3.6 * across), sum(heights) + 0.5)
    grid = figure.add_gridspec(len(heights), across, height_ratios=heights)
    for index, tensor in enumerate(survey.tensors):
        _draw_tensor(figure.add_subplot(grid[divmod(index, across)]), tensor, 90 // min(across, 2))
    if survey.memories:
        _draw_memories(figure.add_subplot(grid[-1, :]), survey.memories)
    return figure


def _draw_tensor(axes: Axes, tensor: PlacedTensor, title_width: int) -> None:
    parts, height, width = tensor.parts, math.prod(tensor.shape[:-1]), tensor.shape[-1]
    order = {rank: index for index, rank in enumerate(sorted(set(tensor.ranks)))}
    palette = colormaps["Set3"]
    edges = [(p.cols.start, p.cols.stop, p.rows.start, p.rows.stop) for p in parts]
    corners = [
        [(left, top), (right, top), (right, bottom), (left, bottom)] for left, right, top, bottom in edges
    ]
    sides = max(len({p.rows.start for p in parts}), len({p.cols.start for p in parts}))
    colours = [palette(order[rank] % palette.N) for rank in tensor.ranks]
    axes.add_collection(
        PolyCollection(corners, facecolors=colours, edgecolors="0.3", linewidths=0.6 if sides <= 64 else 0)
    )
    if sides <= _MOST_LABELS:
        for rank, (left, right, top, bottom) in zip(tensor.ranks, edges, strict=True):
            middle = (left + right) / 2, (top + bottom) / 2
            axes.text(*middle, str(rank), ha="center", va="center", fontsize=9 if sides <= 8 else 6)
    axes.set(xlim=(0, width), ylim=(height, 0), xlabel="column", ylabel="row")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(4, integer=True))
    axes.set_title(textwrap.fill(tensor.summary, title_width), fontsize=9)


def _draw_memories(axes: Axes, uses: Sequence[Use]) -> None:
    shares = [min(use.used / use.capacity, 1) if use.capacity else float(use.used > 0) for use in uses]
    colours = ["salmon" if use.used > use.capacity else "lightskyblue" for use in uses]
    axes.barh(range(len(uses)), 1, color="0.92")
    axes.barh(range(len(uses)), shares, color=colours)
    for index, use in enumerate(uses):
        capacity = "unlimited" if math.isinf(use.capacity) else format_size(use.capacity)
        verdict = ": does not fit" if use.used > use.capacity else ""
        axes.text(0.01, index, f"{format_size(use.used)} of {capacity} per {use.per}{verdict}", va="center")
    axes.set_yticks(range(len(uses)), [use.memory for use in uses])
    axes.set(xlim=(0, 1), ylim=(len(uses) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_title("The fullest copy of each memory (a number on a shard above is its rank)", fontsize=9)
