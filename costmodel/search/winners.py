"""The map of which algorithm wins, by size and rank count."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from costmodel.inputs.display import PLAIN, Units
from costmodel.inputs.units import SIZE
from costmodel.outputs.columns import meaning_of
from costmodel.outputs.readable import value_text
from costmodel.studies import Study, StudySource, load_study
from schedules.errors import InputError, suggest

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_SIZES = ("size", "n_elem")
_RANK_COUNTS = ("ranks", "nodes", "n_ranks")
_GAP_COLOR = "0.92"
_MOST_TICKS = 16
_MOST_PANELS = 12
_MOST_CELLS = 1_000_000


def map_axes(titles: Collection[str], x: str | None = None, y: str | None = None) -> tuple[str, str]:
    """Of a table's columns, or a study's axes, the two that a map runs along."""
    shapes = [title for title in titles if title.endswith(".shape")]
    axes = []
    for given, usual, what in ((x, _SIZES, "size"), (y, (*_RANK_COUNTS, *shapes), "ranks")):
        if given is not None and given not in titles:
            raise InputError(f'the table has no column "{given}". {suggest(given, titles)}')
        axes.append(given or next((title for title in usual if title in titles), ""))
        if not axes[-1]:
            raise InputError(
                f"the map of winners runs over size and ranks, and {what} is not swept. Sweep it."
            )
    return axes[0], axes[1]


def plot_winners(
    table: pd.DataFrame, study: StudySource | None = None, *, x: str | None = None, y: str | None = None
) -> Figure:
    """Colour each size and rank count by the algorithm of its fastest row, from `sweep` or `optimize`.

    The algorithm may be `auto` or swept. `x` and `y` name other columns. Each collective has a panel.
    """
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    from costmodel.outputs.figures import new_figure, plain_legend

    loaded = None if study is None else load_study(study, to_search=True)
    x, y = map_axes(list(table.columns), x, y)
    if "time_s" not in table or not {"chosen", "algorithm"} & set(table):
        raise InputError("the map of winners needs time_s, and algorithm set to auto or swept.")
    apart = [
        t
        for t in ("collective", "machine", "dtype")
        if t in table and t not in (x, y) and table[t].nunique() > 1
    ]
    across, down = _ordered(table[x]), _ordered(table[y])
    panels = list(table.groupby(apart, observed=True, sort=False)) if apart else [((), table)]
    if len(panels) > _MOST_PANELS or len(across) * len(down) > _MOST_CELLS:
        raise InputError(
            f"the map would have {len(panels)} panels of {len(across):,} by {len(down):,} cells. The limits "
            f"are {_MOST_PANELS} panels and {_MOST_CELLS:,} cells. Fix an axis, or give it fewer values."
        )
    winners = [
        part[np.isfinite(part["time_s"])].sort_values("time_s", kind="stable").drop_duplicates([x, y])
        for _, part in panels
    ]
    names = sorted({name for rows in winners for name in _algorithms(rows)})
    colors = [
        *colormaps["tab10"](range(10)),
        *colormaps["tab20"](range(1, 20, 2)),
        *colormaps["tab20b"](range(20)),
    ]
    colors = [colors[k % len(colors)] for k in range(max(len(names), 1))]

    wide = min(len(panels), 2)
    tall = math.ceil(len(panels) / wide)
    figure, has_gaps = new_figure(3 + 6.5 * wide, 1.3 + 3.7 * tall), False
    for k, ((key, _), rows) in enumerate(zip(panels, winners, strict=True)):
        cells = np.full((len(down), len(across)), np.nan)
        cells[down.get_indexer(rows[y]), across.get_indexer(rows[x])] = list(
            map(names.index, _algorithms(rows))
        )
        has_gaps |= bool(np.isnan(cells).any())
        axes = figure.add_subplot(tall, wide, k + 1)
        lines = 0.6 if max(cells.shape) <= 60 else 0
        palette = ListedColormap(colors).with_extremes(bad=_GAP_COLOR)
        axes.pcolormesh(cells, cmap=palette, vmin=-0.5, vmax=len(colors) - 0.5, edgecolors="white", lw=lines)
        for axis, title, values in ((axes.xaxis, x, across), (axes.yaxis, y, down)):
            units = _units(title, loaded)
            ticks = np.arange(0, len(values), math.ceil(len(values) / _MOST_TICKS))
            axis.set_ticks(ticks + 0.5, [value_text(value, units) for value in values[ticks].tolist()])
            axis.set_label_text(title)
        axes.tick_params("x", labelrotation=45)
        axes.set_title(", ".join(map(str, key)), fontsize=10)
    keys = list(zip(names, colors, strict=False))
    if has_gaps:
        keys.append(("nothing feasible", _GAP_COLOR))
    patches = {name: Patch(color=color) for name, color in keys}
    plain_legend(figure, patches, loc="outside right center", frameon=False)
    figure.suptitle(f"{loaded.name}: the fastest algorithm" if loaded else "The fastest algorithm")
    return figure


def _units(title: str, study: Study | None) -> Units:
    if study:
        return meaning_of(title, study).units
    return Units(SIZE) if title == "size" else PLAIN


def _ordered(column: pd.Series) -> pd.Index:
    import pandas as pd

    return pd.Index(column.drop_duplicates().sort_values().tolist())


def _algorithms(rows: pd.DataFrame) -> list[str]:
    """With the protocol after a slash, where there is one."""
    parts = [next(title for title in ("chosen", "algorithm") if title in rows)]
    parts += [title for title in ("chosen_protocol", "protocol") if title in rows][:1]
    return ["/".join(filter(None, map(str, names))) for names in zip(*(rows[t] for t in parts), strict=True)]
