"""Blocks of columns as one pandas table."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from costmodel.inputs.expressions import LabelColumn, Labels
from costmodel.inputs.limits import MAX_TABLE_ROWS
from schedules.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def check_rows(n_rows: int) -> None:
    """Refuse a table too long to hold in memory."""
    if n_rows > MAX_TABLE_ROWS:
        raise InputError(
            f"the table would have {n_rows:,} rows, and the limit is {MAX_TABLE_ROWS:,}. "
            "Keep the best with --top or --pareto, or stream it to a folder of Parquet files with -o FOLDER/."
        )


def to_frame(
    blocks: Iterable[tuple[tuple[int, ...], dict[str, Any]]],
    n_rows: int,
    in_given_order: Collection[str] = (),
) -> pd.DataFrame:
    """Each block is its shape and its columns. Text becomes categories, sorted unless `in_given_order`."""
    import pandas as pd

    columns: dict[str, Any] = {}
    start = 0
    for shape, block in blocks:
        rows = slice(start, start := start + math.prod(shape))
        for title, values in block.items():
            if isinstance(values, Labels):
                columns[title] = columns.get(title) or LabelColumn((n_rows,))
                columns[title].put_block(rows, shape, values)
                continue
            if title not in columns:
                columns[title] = np.zeros(n_rows, np.asarray(values).dtype)
            columns[title] = columns[title].astype(np.result_type(columns[title], values), copy=False)
            columns[title][rows].reshape(shape)[...] = values
    for title, column in columns.items():
        if isinstance(column, LabelColumn):
            columns[title] = _categories(column.labels, title in in_given_order)
    return pd.DataFrame(columns, copy=False)


def _categories(labels: Labels, in_given_order: bool) -> pd.Categorical:
    import pandas as pd

    used = np.flatnonzero(np.bincount(labels.codes, minlength=len(labels.names))).tolist()
    used.sort(key=None if in_given_order else labels.names.__getitem__)
    places = np.zeros(len(labels.names), np.min_scalar_type(-len(labels.names)))
    places[used] = np.arange(len(used))
    return pd.Categorical.from_codes(places[labels.codes], [labels.names[k] for k in used], validate=False)
