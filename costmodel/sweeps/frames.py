"""A block of columns, and blocks as one table."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from costmodel.inputs.expressions import LabelColumn, Labels
from costmodel.inputs.limits import MAX_TABLE_CELLS, MAX_TABLE_ROWS
from costmodel.sweeps.grid import Box
from schedules.arrays import Ints
from schedules.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from costmodel.sweeps.checking import Check

Columns = dict[str, Any]  # By title: arrays and `Labels`, which broadcast to the shape of their block.


class TableBlock(NamedTuple):
    """Some rows of a table."""

    span: Box | Ints
    columns: Columns

    def flat(self, title: str) -> np.ndarray:
        """A column of numbers, or the codes of one of text, with an entry for each row."""
        values = self.columns[title]
        if isinstance(values, Labels):
            values = values.codes
        return np.broadcast_to(values, self.span.shape).reshape(-1)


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


def put(columns: Columns, part: Columns, index: Any, shape: tuple[int, ...]) -> None:
    """Write `part` into `columns` at `index`. A new column has `shape`, and starts as zeros or empty text."""
    for title, values in part.items():
        if isinstance(values, Labels):
            columns[title] = columns.get(title) or LabelColumn(shape)
            columns[title].put(index, values)
            continue
        if columns.get(title) is None:
            columns[title] = np.zeros(shape, np.asarray(values).dtype)
        columns[title] = columns[title].astype(np.result_type(columns[title], values), copy=False)
        columns[title][index] = values


def joined(blocks: Iterable[TableBlock], shape: tuple[int, ...]) -> Columns:
    """The flat columns of blocks that follow one another: the boxes of a grid, or lists of rows."""
    columns: Columns = {}
    start = 0
    for span, part in blocks:
        check_rows(math.prod(shape), len({*columns, *part}))
        if isinstance(span, Box):
            index = tuple(slice(entries.start, entries.stop) for entries in span.ranges)
        else:
            index = (slice(start, start + span.size),)
            start += span.size
        put(columns, part, index, shape)
    return {
        title: Labels(c.labels.codes.ravel(), c.labels.names) if isinstance(c, LabelColumn) else c.ravel()
        for title, c in columns.items()
    }


@dataclass
class Table:
    """Rows in memory, with flat columns. Writing them to Parquet needs no pandas, which is slow to load."""

    block: TableBlock  # Its span is a box for the whole grid, or else the rows' numbers.
    in_given_order: Collection[str] = ()  # The columns of text whose categories are not sorted.
    attrs: dict[str, Any] = field(default_factory=dict)
    checks: Collection[Check] = ()  # The errors measured in each structure that was interpolated.

    def __post_init__(self) -> None:
        columns = self.block.columns
        for title, column in columns.items():
            if isinstance(column, Labels):
                columns[title] = column.tidied(sort=title not in self.in_given_order)

    def __len__(self) -> int:
        return self.block.span.size

    @property
    def columns(self) -> Columns:
        return self.block.columns

    def __getitem__(self, title: str) -> np.ndarray:
        return self.block.flat(title)

    @cached_property
    def frame(self) -> pd.DataFrame:
        import pandas as pd

        span = self.block.span
        columns = {
            title: pd.Categorical.from_codes(c.codes, c.names, validate=False) if isinstance(c, Labels) else c
            for title, c in self.columns.items()
        }
        frame = pd.DataFrame(columns, None if isinstance(span, Box) else span, copy=False)
        frame.attrs |= self.attrs
        return frame
