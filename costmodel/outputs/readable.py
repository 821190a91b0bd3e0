"""Values and tables as a person reads them: aligned, rounded and with units."""

from __future__ import annotations

import math
import numbers
import textwrap
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from costmodel.inputs.display import PLAIN, Units
from costmodel.outputs.escape import terminal_text
from costmodel.outputs.wording import counted

if TYPE_CHECKING:
    import pandas as pd

    from costmodel.studies import Study
    from costmodel.sweeps.checking import Check
    from costmodel.sweeps.frames import Table

MOST_ROWS = 200  # A longer table is summarized.
_END_ROWS = 5
_MOST_NAMED = 4
_WIDEST_TEXT = 100
_NAME_WIDTH = 60
_UNBROKEN = "\0"  # Stands for a space at which a line may not wrap.


def value_text(value: Any, units: Units = PLAIN) -> str:
    """A cell: four digits with a unit, or up to six without one. NaN is blank."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return "" if value is None else terminal_text(str(value))
    return "" if math.isnan(value) else units.text(float(value))


def design_names(table: pd.DataFrame, study: Study, titles: Sequence[str]) -> list[str]:
    """Each row by its values in some columns, in lines of a width that suits a plot.

    A label of the user's stands alone, and in place of the settings that it names.
    """
    from costmodel.outputs.columns import is_label, meaning_of, naming_columns

    columns = []
    for title in naming_columns(table, study, [title for title in titles if title in table]):
        prefix, units = "" if is_label(title, study) else f"{title} ", meaning_of(title, study).units
        cells = [prefix + value_text(value, units) for value in table[title].tolist()]
        columns.append([cell.replace(" ", _UNBROKEN) for cell in cells])
    rows = zip(*columns, strict=True) if columns else [()] * len(table)
    return [textwrap.fill(", ".join(row), _NAME_WIDTH).replace(_UNBROKEN, " ") for row in rows]


def aligned(rows: Sequence[Sequence[object]], right: Collection[int] = (), indent: str = "") -> str:
    """Rows as a text table. The columns whose indices are in `right` are aligned to the right."""
    from rich.cells import cell_len

    cells = [[terminal_text(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = (gaps[k] + cell if k in right else cell + gaps[k] for k, cell in enumerate(row))
        lines.append(indent + "  ".join(padded).rstrip() + "\n")
    return "".join(lines)


def table_text(table: pd.DataFrame, study: Study | None = None) -> str:
    """Every row, or for a long table its two ends and the range of each column."""
    from costmodel.outputs.columns import meaning_of

    units = [meaning_of(str(title), study).units for title in table.columns]
    right = [k for k, dtype in enumerate(table.dtypes) if dtype.kind in "fiu"]
    header = [str(title) for title in table.columns]

    def rows(part: pd.DataFrame) -> list[list[str]]:
        columns = (column.tolist() for _, column in part.items())
        texts = ([_short(value_text(v, u)) for v in c] for c, u in zip(columns, units, strict=True))
        return [list(row) for row in zip(*texts, strict=True)]

    if len(table) <= MOST_ROWS:
        return aligned([header, *rows(table)], right)
    ends = [header, *rows(table.head(_END_ROWS)), ["..."] * len(header), *rows(table.tail(_END_ROWS))]
    ranges = [[str(t), _spread(column, u)] for (t, column), u in zip(table.items(), units, strict=True)]
    return (
        f"{aligned(ends, right)}\n{aligned(ranges)}\n"
        f"{len(table):,} rows. For all of them, give -o FILE or --format csv.\n"
    )


def summary_line(table: pd.DataFrame | Table, study: Study) -> str:
    """Such as "topologies: 33 points, 2 infeasible, time_s from 1.6 us to 3 ms"."""
    import numpy as np

    from costmodel.outputs.columns import meaning_of, time_column

    parts = [counted(len(table), "point")]
    title = time_column(list(table.columns), study)
    times = np.asarray(table[title]) if title and table[title].dtype.kind == "f" else np.empty(0)
    if infeasible := int(np.isinf(times).sum()):
        parts.append(f"{infeasible:,} infeasible")
    if title and (finite := times[np.isfinite(times)]).size:
        low, high = (value_text(v, meaning_of(title, study).units) for v in (finite.min(), finite.max()))
        parts.append(f"{title} {low}" if low == high else f"{title} from {low} to {high}")
    return terminal_text(f"{study.name}: {', '.join(parts)}")


def measured_error(checks: Collection[Check]) -> str:
    """The end of a summary line, for a sweep that was interpolated."""
    if not checks:
        return ""
    p95, worst = max(check.p95 for check in checks), max(check.worst for check in checks)
    solved = counted(sum(check.n_points for check in checks), "point")
    of_which = " of the worst structure" if len(checks) > 1 else ""
    errors = f"{p95:.1%} off at the 95th percentile{of_which} and {worst:.1%} at worst"
    return f"; against {solved} solved exactly, {errors}"


def _spread(column: pd.Series, units: Units) -> str:
    if column.dtype.kind not in "fiu":
        counts = column.value_counts()
        counts = counts[counts > 0]
        named = [
            f"{_short(str(value)) or '(blank)'} ({n:,})" for value, n in counts.head(_MOST_NAMED).items()
        ]
        if len(counts) > _MOST_NAMED:
            named.append(f"and {len(counts) - _MOST_NAMED:,} more")
        return ", ".join(named)
    finite = column[column.abs() < math.inf]
    parts = []
    if len(finite):
        low, middle, high = (value_text(v, units) for v in (finite.min(), finite.median(), finite.max()))
        parts.append(low if low == high else f"{low} to {high}, median {middle}")
    if infinite := int((column.abs() == math.inf).sum()):
        parts.append(f"{infinite:,} infinite")
    return "; ".join(parts)


def _short(text: str) -> str:
    return text if len(text) <= _WIDEST_TEXT else text[: _WIDEST_TEXT - 3] + "..."
