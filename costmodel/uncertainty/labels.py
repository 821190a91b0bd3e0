"""The effects of uncertain parameters in words, for the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from costmodel.outputs.readable import aligned

if TYPE_CHECKING:
    import pandas as pd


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
