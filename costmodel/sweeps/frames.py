"""A block of columns, and blocks as one pandas table."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from costmodel.inputs.expressions import LabelColumn, Labels
from costmodel.inputs.limits import MAX_TABLE_CELLS, MAX_TABLE_ROWS
from costmodel.sweeps.grid import Box
from schedules.arrays import Ints
from schedules.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


class TableBlock(NamedTuple):
    """Some rows of a table. Its columns, by title, are arrays and `Labels` that broadcast to `span.shape`."""

    span: Box | Ints
    columns: dict[str, Any]

    def flat(self, title: str) -> np.ndarray:
        """A column of numbers, or the codes of one of text, with an entry for each row."""
        values = self.columns[title]
        return np.broadcast_to(
            values.codes if isinstance(values, Labels) else values, self.span.shape
        ).reshape(-1)


def check_rows(n_rows: int, n_columns: int = 1) -> None:
    """Refuse a table too large to hold in memory."""
    for count, limit, what in (
        (n_rows, MAX_TABLE_ROWS, "rows"),
        (n_rows * n_columns, MAX_TABLE_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(
                f"the table would have {count:,} {what}, and the limit is {limit:,}. Keep the best with "
                "--top or --pareto, or stream it to a folder of Parquet files with -o FOLDER/."
            )


def to_frame(blocks: Iterable[TableBlock], n_rows: int, in_given_order: Collection[str] = ()) -> pd.DataFrame:
    """Text becomes categories, sorted unless `in_given_order`."""
    import pandas as pd

    columns: dict[str, Any] = {}
    start = 0
    for span, block in blocks:
        rows, shape = slice(start, start := start + span.size), span.shape
        check_rows(n_rows, len({*columns, *block}))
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
