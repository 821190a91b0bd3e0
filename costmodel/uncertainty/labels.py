"""Designs and effects in words, for plots and the terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from costmodel.inputs.units import Dimension
from costmodel.outputs.columns import meaning_of
from costmodel.outputs.readable import aligned, value_text
from costmodel.studies import Study

if TYPE_CHECKING:
    import pandas as pd

_NAME_WIDTH = 60
_UNBROKEN = "\0"  # Stands for a space at which a line may not wrap.


def dimension_in(title: str, study: Study) -> Dimension:
    return meaning_of(title, study).dimension


def design_names(table: pd.DataFrame, study: Study, titles: Sequence[str]) -> list[str]:
    """Each row by its values in some columns, in lines of a width that suits a plot."""
    columns = []
    for title in titles:
        if title in table:
            dimension = dimension_in(title, study)
            cells = [f"{title} {value_text(value, dimension)}" for value in table[title].tolist()]
            columns.append([cell.replace(" ", _UNBROKEN) for cell in cells])
    rows = zip(*columns, strict=True) if columns else [()] * len(table)
    return [textwrap.fill(", ".join(row), _NAME_WIDTH).replace(_UNBROKEN, " ") for row in rows]


def effects_text(table: pd.DataFrame) -> str:
    """The ranking in `attrs["effects"]`, as lines."""
    effects = table.attrs["effects"]
    if not effects:
        return "No design is feasible, so no setting has an effect.\n"

    def cell(title: str, value: str | float) -> str:
        if isinstance(value, str):
            return value
        return f"{value:+.1%}" if title.startswith("at_") else f"{value:.1%}"

    rows = [list(effects[0]), *([cell(*item) for item in effect.items()] for effect in effects)]
    heading = "Effect on the time as each setting alone crosses its range, averaged over designs:\n"
    return heading + aligned(rows, range(2, len(rows[0])))
