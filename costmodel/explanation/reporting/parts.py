"""What a report is made of: tables of text, and pictures that need no file."""

from __future__ import annotations

import base64
import io
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from costmodel.explanation.text import SectionTable
from costmodel.inputs.display import Units
from costmodel.outputs.columns import meaning_of
from costmodel.outputs.readable import value_text
from costmodel.studies import Study


class Picture(NamedTuple):
    source: str  # A data URI.
    description: str
    width: int  # In pixels of the page, at which its text is as large as the page's.


def picture_of(figure: Figure, description: str) -> Picture:
    """As PNG, whose size does not grow with the points drawn."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=160)
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    return Picture(source, description, round(100 * figure.get_figwidth()))


def table_of(rows: pd.DataFrame, study: Study) -> SectionTable:
    """Rows of a study's table, with units. Columns that would only say that all is well are left out."""
    titles = [title for title in rows.columns if meaning_of(title, study).name not in ("feasible", "reason")]
    units = {title: meaning_of(title, study).units for title in titles}
    columns = [[cell_text(value, title, units[title]) for value in rows[title].tolist()] for title in titles]
    align = "".join(">" if rows[title].dtype.kind in "fiu" else "<" for title in titles)
    return SectionTable(titles, align, list(zip(*columns, strict=True)))


def cell_text(value: object, title: str, units: Units) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if title in ("win_rate", "feasible_rate"):
        return f"{value:.0%}"
    return value_text(value, units)
