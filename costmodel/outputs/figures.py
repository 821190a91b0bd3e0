"""Figures that need no display and keep no global state, and axes in readable units."""

from __future__ import annotations

import math
import os
from collections.abc import Collection
from typing import Any

from matplotlib import ticker
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from costmodel.inputs.units import BANDWIDTH, NUMBER, SIZE, TIME, Dimension
from costmodel.outputs.files import check_output, replacing
from costmodel.outputs.readable import value_text

_UNDATED: dict[str, Any] = {".png": None, ".svg": {"Date": None}, ".pdf": {"CreationDate": None}}
_MOST_TICKS = 8


class _PlainFigure(Figure):
    """Draws every text as it is written, so that a dollar sign in a user's name starts no formula."""

    def draw(self, renderer: Any) -> None:
        for axis in self.findobj(Axis):
            if isinstance(axis.get_major_formatter(), ticker.LogFormatter):  # It writes formulas.
                _write_ticks(axis, NUMBER)
        for text in self.findobj(Text):
            text.set_parse_math(False)
        super().draw(renderer)


def new_figure(width: float = 8, height: float = 5) -> Figure:
    """An empty figure, in inches, that lays itself out. Add to it with `figure.subplots()`."""
    figure = _PlainFigure(figsize=(width, height), dpi=130, layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def check_figure_path(path: str | os.PathLike[str]) -> str:
    """Refuse a path that `save_figure` would refuse. Call it before the work. Returns the suffix."""
    return check_output(path, tuple(_UNDATED), "a picture")


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Replace a .png, .svg or .pdf file."""
    suffix = check_figure_path(path)
    with replacing(path) as temporary:
        figure.savefig(temporary, format=suffix[1:], metadata=_UNDATED[suffix])


def unit_axis(axis: Axis, dimension: Dimension, log: bool = False, ticks: Collection[float] = ()) -> None:
    """Label `axes.xaxis` or `axes.yaxis` in readable units. A few `ticks` replace the automatic ones."""
    if log:
        is_x = axis is axis.axes.xaxis
        (axis.axes.set_xscale if is_x else axis.axes.set_yscale)("log")
        axis.set_major_locator(_LogTicks(2 if dimension == SIZE else 10))
        if dimension == SIZE or ticks:
            axis.set_minor_locator(ticker.NullLocator())
    if ticks:
        axis.set_major_locator(ticker.FixedLocator(list(ticks)))
    _write_ticks(axis, dimension)


def size_axis(axis: Axis, log: bool = True) -> None:
    """Bytes as B, KiB and MiB."""
    unit_axis(axis, SIZE, log)


def time_axis(axis: Axis, log: bool = False) -> None:
    """Seconds as ns, us and ms."""
    unit_axis(axis, TIME, log)


def bandwidth_axis(axis: Axis, log: bool = False) -> None:
    """Bytes a second as GB/s."""
    unit_axis(axis, BANDWIDTH, log)


def _write_ticks(axis: Axis, dimension: Dimension) -> None:
    axis.set_major_formatter(ticker.FuncFormatter(lambda v, _: value_text(v, dimension) if v else "0"))
    axis.set_minor_formatter(ticker.NullFormatter())


class _LogTicks(ticker.Locator):
    """Round values on a log axis of any span: powers of the base, with 2 and 5 between if those are few."""

    def __init__(self, base: int) -> None:
        self.base = base

    def __call__(self) -> Any:
        assert self.axis is not None
        return self.tick_values(*self.axis.get_view_interval())

    def tick_values(self, vmin: float, vmax: float) -> Any:
        low, high = sorted((vmin, vmax))
        if low <= 0 or high < 4 * low:
            return [tick for tick in ticker.MaxNLocator(6).tick_values(low, high) if tick > 0]
        first, last = math.floor(math.log(low, self.base)), math.floor(math.log(high, self.base))
        stride = math.ceil((last - first + 1) / _MOST_TICKS)
        if self.base == 2 and stride > 2:  # So that the ticks fall on 1 KiB, 1 MiB and 1 GiB.
            stride = 5 * math.ceil(stride / 5)
        factors = (1, 2, 5) if self.base == 10 and high < 1000 * low else (1,)
        return [f * float(self.base) ** k for k in range(first, last + 1) if k % stride == 0 for f in factors]

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        locator = ticker.LogLocator()
        locator.set_axis(self.axis)
        return locator.nonsingular(v0, v1)
