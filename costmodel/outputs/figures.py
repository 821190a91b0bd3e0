"""Figures that need no display and keep no global state, and axes in readable units."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Mapping
from typing import Any

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from costmodel.inputs.display import PLAIN, Units
from costmodel.inputs.units import BANDWIDTH, SIZE, TIME
from costmodel.outputs.files import check_output, replacing
from costmodel.outputs.readable import value_text

_UNDATED: dict[str, Any] = {".png": None, ".svg": {"Date": None}, ".pdf": {"CreationDate": None}}
_MOST_TICKS = 8


class _PlainFigure(Figure):
    """Draws every text as it is written, so that a dollar sign in a user's name starts no formula."""

    def draw(self, renderer: Any) -> None:
        for axis in self.findobj(Axis):
            if isinstance(axis.get_major_formatter(), ticker.LogFormatter):  # It writes formulas.
                _write_ticks(axis, PLAIN)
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


def plain_legend(owner: Axes | Figure, marks: Mapping[str, Any], **options: Any) -> None:
    """A legend of some marks by name. Matplotlib's own would drop a name that starts with an underscore."""
    legend = owner.legend(list(marks.values()), ["-"] * len(marks), **options)
    for text, name in zip(legend.get_texts(), marks, strict=True):
        text.set_text(name)


def unit_axis(axis: Axis, units: Units, log: bool = False, ticks: Collection[float] = ()) -> None:
    """Give `axes.xaxis` or `axes.yaxis` ticks that are round in some units, or else these few `ticks`."""
    if log:
        is_x = axis is axis.axes.xaxis
        (axis.axes.set_xscale if is_x else axis.axes.set_yscale)("log")
        axis.set_minor_locator(ticker.NullLocator())
    if ticks:
        axis.set_major_locator(ticker.FixedLocator(list(ticks)))
    else:
        axis.set_major_locator(_LogTicks(units) if log else _LinearTicks(units))
    _write_ticks(axis, units)


def round_values(units: Units, low: float, high: float) -> list[float]:
    """The ticks for a log axis between two positive values."""
    return [tick for tick in _LogTicks(units).tick_values(low, high) if low <= tick <= high]


def size_axis(axis: Axis, log: bool = True) -> None:
    """Bytes as B, KiB and MiB."""
    unit_axis(axis, Units(SIZE), log)


def time_axis(axis: Axis, log: bool = False) -> None:
    """Seconds as ns, us and ms."""
    unit_axis(axis, Units(TIME), log)


def bandwidth_axis(axis: Axis, log: bool = False) -> None:
    """Bytes a second as GB/s."""
    unit_axis(axis, Units(BANDWIDTH), log)


def _write_ticks(axis: Axis, units: Units) -> None:
    axis.set_major_formatter(ticker.FuncFormatter(lambda v, _: value_text(v, units) if v else "0"))
    axis.set_minor_formatter(ticker.NullFormatter())


class _LinearTicks(ticker.Locator):
    """Values that are round in the unit shown: 100 Gb/s, not 10 GB/s."""

    def __init__(self, units: Units) -> None:
        self.units = units

    def __call__(self) -> Any:
        assert self.axis is not None
        return self.tick_values(*self.axis.get_view_interval())

    def tick_values(self, vmin: float, vmax: float) -> Any:
        factor = self.units.unit_for(max(abs(vmin), abs(vmax))).factor
        space = self.axis.get_tick_space() if isinstance(self.axis, Axis) else _MOST_TICKS
        locator = ticker.MaxNLocator(min(max(space, 2), _MOST_TICKS), steps=[1, 2, 2.5, 5, 10])
        return [factor * tick for tick in locator.tick_values(vmin / factor, vmax / factor)]


class _LogTicks(_LinearTicks):
    """Round values on a log axis of any span: powers of the base, with 2 and 5 between if those are few."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        low, high = sorted((vmin, vmax))
        if low <= 0 or high < 4 * low:
            return [tick for tick in super().tick_values(low, high) if tick > 0]
        base, one = (2, 1) if self.units.is_binary else (10, self.units.unit_for(low).factor)
        first, last = (math.floor(math.log(end / one, base) + 1e-9) for end in (low, high))
        stride = math.ceil((last - first + 1) / _MOST_TICKS)
        if base == 2 and stride > 2:  # So that the ticks fall on 1 KiB, 1 MiB and 1 GiB.
            stride = 5 * math.ceil(stride / 5)
        factors = (1, 2, 5) if base == 10 and high < 1000 * low else (1,)
        powers = [one * float(base) ** k for k in range(first, last + 1) if k % stride == 0]
        return [factor * power for power in powers for factor in factors]

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        locator = ticker.LogLocator()
        locator.set_axis(self.axis)
        return locator.nonsingular(v0, v1)
