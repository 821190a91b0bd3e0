"""Measured against predicted."""

from __future__ import annotations

import math
from typing import Any

import pandas as pd
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from costmodel.outputs.figures import new_figure, size_axis, time_axis
from costmodel.outputs.wording import counted

_Style = dict[str, Any]
_MARKERS = ("o", "x", "+", "^", "s", "v")
_LINES = ("-", "--", ":", "-.")


def draw(table: pd.DataFrame, title: str) -> Figure:
    """`table` has the measurements' columns and `predicted_us`. Marks are measured, and lines predicted."""
    collectives = list(table.groupby("collective"))
    groups = sorted(set(zip(table["ranks"], table["nodes"], strict=True)))
    palette = colormaps["tab10"] if len(groups) <= 10 else colormaps["viridis"].resampled(len(groups))
    colors = {group: palette(k) for k, group in enumerate(groups)}
    styles = {
        dtype: {"marker": _MARKERS[k % len(_MARKERS)], "linestyle": _LINES[k % len(_LINES)]}
        for k, dtype in enumerate(dict.fromkeys(table["dtype"]))
    }
    n_panels = len(collectives) + 1
    across = 2 if n_panels in (2, 4) else 3
    down = math.ceil(n_panels / across)
    figure = new_figure(4.3 * across + 1.8, 3.5 * down + 0.6)
    figure.suptitle(title)
    errors = figure.add_subplot(down, across, n_panels)
    for k, (collective, rows) in enumerate(collectives, 1):
        axes = figure.add_subplot(down, across, k)
        for (ranks, nodes, dtype), curve in rows.sort_values("bytes").groupby(["ranks", "nodes", "dtype"]):
            sizes, color, style = curve["bytes"].clip(lower=1), colors[ranks, nodes], styles[dtype]
            marks: _Style = {"marker": style["marker"], "linestyle": "", "color": color, "markersize": 3.5}
            line: _Style = {"linestyle": style["linestyle"], "marker": "_" if sizes.nunique() == 1 else ""}
            axes.plot(sizes, curve["time_us"] * 1e-6, fillstyle="none", **marks)
            axes.plot(sizes, curve["predicted_us"] * 1e-6, color=color, linewidth=1, **line)
            errors.plot(sizes, curve["predicted_us"] / curve["time_us"] - 1, alpha=0.5, **marks)
        _label(axes, str(collective), "time")
        time_axis(axes.yaxis, log=True)
    _label(errors, "all rows", "predicted / measured - 1")
    errors.axhline(0, color="black", linewidth=0.8)
    errors.yaxis.set_major_formatter(ticker.PercentFormatter(1))

    spans_nodes = table["nodes"].max() > 1
    entries: dict[str, _Style] = {
        f"{ranks} ranks, {counted(nodes, 'node')}" if spans_nodes else f"{ranks} ranks": {"color": color}
        for (ranks, nodes), color in colors.items()
    }
    for dtype, style in styles.items():
        entries[f"{dtype}, measured"] = {**style, "linestyle": "", "color": "gray", "fillstyle": "none"}
        entries[f"{dtype}, predicted"] = {**style, "marker": "", "color": "gray"}
    handles = [Line2D([], [], **style) for style in entries.values()]
    figure.legend(handles, list(entries), loc="outside right center", frameon=False, fontsize="small")
    return figure


def _label(axes: Axes, title: str, what: str) -> None:
    axes.set(title=title, xlabel="size", ylabel=what)
    size_axis(axes.xaxis)
    axes.tick_params(axis="x", labelrotation=30, labelsize="small")
    axes.grid(alpha=0.25)
