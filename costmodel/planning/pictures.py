"""Pictures of a training step: its pipeline, its memory, and predictions against measurements."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from costmodel.outputs.figures import new_figure, time_axis
from costmodel.programs.design import Design
from costmodel.studies import Study, load_study
from costmodel.studies.reader import StudySource
from costmodel.studies.training import SKEW, TRAINING
from costmodel.sweeps.pricing import Results
from costmodel.sweeps.sweeper import Sweeper
from costmodel.timing.graphs.pass_graph import Span
from costmodel.workloads.transformer.design import memory_of
from costmodel.workloads.transformer.layout import JobLayout
from costmodel.workloads.transformer.memory import held
from schedules.errors import InputError

_COLOURS = {
    "forward": "#3b75af",
    "backward": "#e1812c",
    "inputs": "#c03d3e",
    "weights": "#e6c229",
    "gradients": "#8e6bb8",
    "update": "#519e3e",
}
_HELD_COLOURS = ("#555555", "#8e6bb8", "#519e3e", "#3b75af")
_MOST_OUTLINED, _GIB = 200, 2**30


def priced_step(study: Study) -> tuple[Results, Design, JobLayout]:
    """Price a study's first point. Raises `InputError` if it has no training step, or an invalid layout."""
    if TRAINING not in (point := study.point(0)).fields:
        raise InputError(f"{point.name} has no training block.")
    sweeper = Sweeper(point)
    ((key, design),) = sweeper.structures.designs.items()
    if design.program is None:
        raise InputError(f"{design.reason}.")
    return sweeper.price(key, {}), design, design.settings[TRAINING]


def plot_step(study: StudySource, overrides: Mapping[str, Any] | None = None) -> Figure:
    """The timeline of each stage of a training study's first point, and each stage's memory."""
    results, design, layout = priced_step(load_study(study, overrides))
    memory = memory_of(design.machine)
    figure = new_figure(12, min(2.5 + 0.3 * layout.pp, 9))
    passes, bars = figure.subplots(1, 2, sharey=True, width_ratios=(3, 1))
    if np.isfinite(results["time_s"]):
        _draw_timeline(passes, results.step().timeline(), layout.pp)
    else:
        passes.text(
            0.5, 0.5, f"It cannot run: {results['reason'].item()}.", ha="center", transform=passes.transAxes
        )
    capacity = results[f"{memory}.capacity"] - results[f"{memory}.reserved"]
    by_stage = held(layout, layout.layer(float(results[SKEW])), np.arange(layout.pp))
    _draw_memory(
        bars, by_stage, layout.pp, capacity / design.machine.ranks_sharing(design.machine.memories[memory])
    )
    passes.set(ylabel="stage", ylim=(layout.pp - 0.5, -0.5), yticks=range(0, layout.pp, -(-layout.pp // 16)))
    shown = ("tp", "pp", "dp", "cp", "ep", "interleave", "micro_batch", "zero")
    figure.suptitle(
        f"{layout.model} on {design.machine.name}: " + ", ".join(f"{k} {layout.keys[k]}" for k in shown)
    )
    return figure


def _draw_timeline(axes: Axes, spans: list[Span], n_stages: int) -> None:
    outline = 0.4 if len(spans) <= _MOST_OUTLINED * n_stages else 0
    rows: dict[tuple[str, int], list[tuple[float, float]]] = {}
    for kind, stage, start, end, _ in spans:
        rows.setdefault((kind, stage), []).append((start, end - start))
    labelled = set[str]()
    for (kind, stage), bars in rows.items():
        band = (stage + 0.25, 0.2) if kind == "gradients" else (stage - 0.4, 0.65)
        label = "" if kind in labelled else kind
        axes.broken_barh(
            bars, band, facecolor=_COLOURS[kind], edgecolor="white", linewidth=outline, label=label
        )
        labelled.add(kind)
    axes.set(xlim=(0, None), xlabel="time")
    time_axis(axes.xaxis)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=6, frameon=False)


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
