"""A sweep's table as an xarray Dataset, with a dimension for each axis of the grid."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from costmodel.inputs.optional import require
from costmodel.inputs.unit_symbols import result_unit, unit_attributes, unit_symbol
from costmodel.inputs.units import NUMBER
from costmodel.outputs.columns import meaning_of
from costmodel.studies import Study, StudySource, load_study
from costmodel.studies.axes import Choices, Column, Numbers, SweepAxis
from costmodel.studies.scoping import written_name
from costmodel.sweeps.frames import check_rows
from schedules.arrays import Ints
from schedules.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

_ADVICE = "Give the study and the overrides that were swept, and keep the table's index."


def to_dataset(
    table: pd.DataFrame, study: StudySource, overrides: Mapping[str, Any] | None = None
) -> xr.Dataset:
    """The table that `sweep` gave for `study` and `overrides`, or some of its rows, laid out on the grid.

    The swept settings are the coordinates, and the other columns the variables. Each has a `units` attribute
    unless it is a plain number or text. A row goes where its index says, and missing rows are NaN.
    """
    xarray, study = require("xarray"), load_study(study, overrides)
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            "to_dataset takes a table and then its study, as in to_dataset(sweep(study), study)."
        )
    check_rows(study.n_points, len(table.columns))
    rows = _row_numbers(table, study)
    dims = [_dimension_name(axis) for axis in study.axes]
    coords: dict[str, Any] = {}
    for dim, axis in zip(dims, study.axes, strict=True):
        coords |= _coordinates(dim, axis)

    swept = {column.name: (k, column) for k, column in study.swept()}
    variables = {}
    for title in table.columns:
        values = table[title].to_numpy()
        k, column = swept.get(meaning_of(str(title), study).name, (0, None))
        if column is not None and _repeats(values, column, np.unravel_index(rows, study.shape)[k]):
            continue
        name = f"{title}_value" if title in (*coords, *dims) else title
        variables[name] = (dims, _on_grid(values, rows, study), unit_attributes(_unit(str(title), study)))
    return xarray.Dataset(variables, coords, {"study": study.name})


def _row_numbers(table: pd.DataFrame, study: Study) -> Ints:
    rows = table.index.to_numpy()
    if rows.dtype.kind not in "iu" or not table.index.is_unique:
        raise InputError(f"the table's index is not the numbers of its rows. {_ADVICE}")
    if (outside := rows[(rows < 0) | (rows >= study.n_points)]).size:
        raise InputError(
            f"the study has {study.n_points:,} points, so it has no row {outside[0]:,}. {_ADVICE}"
        )
    return rows


def _dimension_name(axis: SweepAxis) -> str:
    first = axis.columns[0]
    return first.title if first.name == axis.name else written_name(axis.name)


def _coordinates(dim: str, axis: SweepAxis) -> dict[str, Any]:
    """One for each column. Where settings move together, the user's label for their entries is the index."""
    coords = {}
    for column in axis.columns:
        unit = unit_symbol(column.dimension) if isinstance(column, Numbers) else ""
        coords[column.title] = (dim, _entries(column), unit_attributes(unit))
        if isinstance(column, Choices) and column.is_label and len(column.options) == len(axis):
            coords.setdefault(dim, coords[column.title])
    return coords


def _entries(column: Column) -> np.ndarray:
    if isinstance(column, Choices):
        return np.array(column.shown)[column.codes]
    return column.values.astype(np.int64) if column.is_whole else column.values


def _repeats(values: np.ndarray, column: Column, entries: Ints) -> bool:
    """Whether a table's copy of a swept setting says only what the coordinate does.

    It says more where the axis lists expressions and the table has their values. Raises `InputError` if the
    two disagree, since the table is then of another grid.
    """
    expected = _entries(column)
    is_text = expected.dtype.kind == "U"
    if is_text != (values.dtype.kind in "OU"):
        return False
    if is_text:
        agrees = pd.isna(values) | (values == expected.astype(object)[entries])
    else:
        agrees = np.isclose(values, expected[entries], rtol=1e-9, atol=0)  # It may have been through a CSV.
    if not agrees.all():
        raise InputError(f"the table's {column.title} is not that of the study's grid. {_ADVICE}")
    return True


def _on_grid(values: np.ndarray, rows: Ints, study: Study) -> np.ndarray:
    if len(rows) == study.n_points:
        grid = np.empty(study.n_points, values.dtype)
    else:
        grid = np.full(study.n_points, np.nan, float if values.dtype.kind in "fiub" else object)
    grid[rows] = values
    return grid.reshape(study.shape)


def _unit(title: str, study: Study) -> str:
    """Empty where it is not certain, as for a metric that multiplies `busbw_GBps`, a plain number."""
    meaning = meaning_of(title, study)
    if result := study.results.get(meaning.name):
        return result_unit(result.title, result.dimension)
    if any(result_unit(key, NUMBER) for key in meaning.results):
        return ""
    return unit_symbol(meaning.dimension)
