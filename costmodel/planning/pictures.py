"""Pictures of a training step: its pipeline, its memory, and predictions against measurements."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from costmodel.inputs.units import format_time
from costmodel.outputs.figures import new_figure, time_axis
from costmodel.planning.timeline import EXPOSED, GRADIENTS, WAITING, StageTimeline, stage_timelines
from costmodel.programs.design import Design
from costmodel.studies import Study, load_study
from costmodel.studies.reader import StudySource
from costmodel.studies.results import PARALLELISMS
from costmodel.studies.training import SKEW, TRAINING
from costmodel.sweeps.pricing import Results
from costmodel.sweeps.sweeper import Sweeper, with_best_layouts
from costmodel.sweeps.training import StepSplit
from costmodel.workloads.transformer.design import memory_of
from costmodel.workloads.transformer.layout import JobLayout
from costmodel.workloads.transformer.memory import held
from schedules.errors import InputError

_COLOURS = {
    "forward": "#3b75af",
    "backward": "#eda94a",
    "inputs": "#eda94a",
    "weights": "#8fcfc5",
    "update": "#519e3e",
    EXPOSED: "#c9252d",
    WAITING: "#f3b5b8",
    GRADIENTS: "#8e6bb8",
}
_LEGEND = {"inputs": "backward: inputs", "weights": "backward: weights", GRADIENTS: "gradients being sent"}
_HELD_COLOURS = ("#555555", "#8e6bb8", "#519e3e", "#3b75af")
_GIB = 2**30
_MOST_PASSES = 200  # On one stage. With more, a pass is under five pixels wide.
_CLOSE_UP = 60  # The passes of one stage in a close-up.
_MOST_SLICES, _PASSES_A_SLICE = 200, 8


def priced_step(study: Study) -> tuple[Results, Design, JobLayout]:
    """Price a study's first point. Raises `InputError` if it has no training step, or an invalid layout."""
    if TRAINING not in (point := with_best_layouts(study).point(0)).fields:
        raise InputError(f"{point.name} has no training block.")
    sweeper = Sweeper(point)
    ((key, design),) = sweeper.structures.designs.items()
    if design.program is None:
        raise InputError(f"{design.reason}.")
    results = sweeper.price(key, {})
    return results, results.design, results.design.settings[TRAINING]


def plot_step(study: StudySource, overrides: Mapping[str, Any] | None = None) -> Figure:
    """The timeline of each stage of a training study's first point, and each stage's memory."""
    results, design, layout = priced_step(load_study(study, overrides))
    memory = memory_of(design.machine)
    stages, step = [], results.step(with_kinds=True)
    if np.isfinite(results["time_s"]):
        stages = stage_timelines(step.timeline(), step.timeline(with_network=False))
    is_crowded = any(len(stage.passes.starts) > _MOST_PASSES for stage in stages)
    height = min(1.6 + 0.3 * layout.pp, 6)
    figure = new_figure(12, 1.4 + height * (2 if is_crowded else 1))
    grid = figure.add_gridspec(2 if is_crowded else 1, 4)
    passes = figure.add_subplot(grid[0, :3])
    bars = figure.add_subplot(grid[0, 3], sharey=passes)
    if not stages:
        reason = textwrap.fill(f"It cannot run: {results['reason'].item()}.", 90)
        passes.text(0.5, 0.5, reason, ha="center", transform=passes.transAxes)
    elif is_crowded:
        _draw_shares(passes, stages)
        _draw_close_ups(figure.add_subplot(grid[1, :2]), figure.add_subplot(grid[1, 2:]), stages)
    else:
        _draw_passes(passes, stages, 0, _end_of(stages))
    if stages:
        _add_legend(passes, stages)
        figure.supxlabel(_split_text(step, float(results["time_s"])), fontsize=10)
    capacity = results[f"{memory}.capacity"] - results[f"{memory}.reserved"]
    by_stage = held(layout, layout.layer(float(results[SKEW])), np.arange(layout.pp))
    _draw_memory(
        bars, by_stage, layout.pp, capacity / design.machine.ranks_sharing(design.machine.memories[memory])
    )
    bars.set_ylim(layout.pp - 0.5, -0.5)
    bars.tick_params(labelleft=False)
    shown = ("tp", "pp", "dp", "cp", "ep", "interleave", "micro_batch", "zero")
    figure.suptitle(
        f"{layout.model} on {design.machine.name}: " + ", ".join(f"{k} {layout.keys[k]}" for k in shown)
    )
    return figure


def _split_text(step: StepSplit, time: float) -> str:
    compute, bubble = float(step.compute), float(step.bubble)
    kinds = [
        f"{kind} {format_time(part)}" for kind in PARALLELISMS if (part := float(step.exposed(kind))) > 0
    ]
    return (
        f"The step takes {format_time(time)}: computing {format_time(compute)}, the bubble "
        f"{format_time(bubble)}, and communication {format_time(max(time - compute - bubble, 0))}"
        + (f" ({', '.join(kinds)})." if kinds else ".")
        + " White is the bubble, or at the start the step's overhead."
    )


def _end_of(stages: list[StageTimeline]) -> float:
    return max(float(stage.passes.ends[-1]) for stage in stages)


def _band(stage: int, kind: str) -> tuple[float, float]:
    """Where a stage's bars start on the y axis, and their height."""
    return (stage + 0.28, 0.15) if kind == GRADIENTS else (stage - 0.4, 0.65)


def _draw_passes(axes: Axes, stages: list[StageTimeline], start: float, end: float) -> None:
    """A bar for each pass between two times."""
    for index, stage in enumerate(stages):
        for kind, intervals in stage.activities.items():
            starts, ends = intervals.between(start, end)
            bars = list(zip(starts, ends - starts, strict=True))
            axes.broken_barh(bars, _band(index, kind), facecolor=_COLOURS[kind], linewidth=0, snap=False)
        top, height = _band(index, EXPOSED)
        axes.vlines(stage.passes.between(start, end).starts, top, top + height, "white", linewidth=0.4)
    _frame(axes, len(stages), start, end, "time")


def _draw_shares(axes: Axes, stages: list[StageTimeline]) -> None:
    """For passes too narrow to see: each slice of time is filled by how the stage spends it."""
    longest = max(np.median(stage.passes.ends - stage.passes.starts) for stage in stages)
    n_slices = int(np.clip(_end_of(stages) / (_PASSES_A_SLICE * longest), 1, _MOST_SLICES))
    edges = np.linspace(0, _end_of(stages), n_slices + 1)
    for index, stage in enumerate(stages):
        filled = np.zeros(n_slices)
        for kind in (kind for kind in _COLOURS if kind in stage.activities):
            (top, height), shares = _band(index, kind), stage.activities[kind].shares(edges)
            baseline = top + height * (1 if kind == GRADIENTS else 1 - filled)
            axes.stairs(baseline - height * shares, edges, baseline=baseline, fill=True, color=_COLOURS[kind])
            filled = filled + shares
    n_passes = sum(len(stage.passes.starts) - 1 for stage in stages)  # Each stage ends with its update.
    label = f"time ({n_passes:,} passes: each slice is filled by the shares of its time)"
    _frame(axes, len(stages), 0, edges[-1], label)


def _draw_close_ups(first: Axes, last: Axes, stages: list[StageTimeline]) -> None:
    """The start and the end of the step, pass by pass."""
    starts = max((stage.passes.starts for stage in stages), key=len)
    _draw_passes(first, stages, 0, starts[_CLOSE_UP])
    _draw_passes(last, stages, starts[-_CLOSE_UP], _end_of(stages))
    first.set_xlabel("the start of the step, pass by pass")
    last.set(xlabel="its end", ylabel="")


def _frame(axes: Axes, n_stages: int, start: float, end: float, label: str) -> None:
    axes.set(xlim=(start, end), xlabel=label, ylabel="stage", ylim=(n_stages - 0.5, -0.5))
    axes.set_yticks(range(0, n_stages, -(-n_stages // 16)))
    time_axis(axes.xaxis)


def _add_legend(axes: Axes, stages: list[StageTimeline]) -> None:
    kinds = [kind for kind in _COLOURS if any(kind in stage.activities for stage in stages)]
    patches = [Patch(color=_COLOURS[kind], label=_LEGEND.get(kind, kind)) for kind in kinds]
    axes.legend(handles=patches, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)


def _draw_memory(axes: Axes, by_stage: Mapping[str, Any], n_stages: int, capacity: float) -> None:
    stages, left = np.arange(n_stages), np.zeros(n_stages)
    for (what, size), colour in zip(by_stage.items(), _HELD_COLOURS, strict=True):
        axes.barh(stages, size / _GIB, 0.7, left, color=colour, label=what)
        left = left + size / _GIB
    if np.isfinite(capacity):
        axes.axvline(capacity / _GIB, color="firebrick", linestyle="--")
    axes.set(xlabel="GiB on each GPU (dashed: capacity)")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


def plot_accuracy(series: Mapping[str, tuple[Any, Any]]) -> Figure:
    """Each series has measured seconds, and predicted ones."""
    figure = new_figure(7, 6)
    axes = figure.subplots()
    for title, (measured, predicted) in series.items():
        axes.scatter(measured, predicted, 14, alpha=0.7, linewidths=0, label=title)
    every = np.concatenate([np.ravel(pair) for pair in series.values()])
    ends = np.array([0.8 * every.min(), 1.25 * every.max()])
    axes.fill_between(ends, 0.9 * ends, 1.1 * ends, color="0.85", zorder=0, label="within 10%")
    axes.set(xlabel="measured step", ylabel="predicted step")
    time_axis(axes.xaxis, log=True)
    time_axis(axes.yaxis, log=True)
    axes.legend(frameon=False)
    return figure
