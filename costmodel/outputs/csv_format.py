"""A table as CSV, a batch of rows at a time, with no Python object for a number."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from costmodel.outputs.escape import csv_text

_BATCH_ROWS = 2**16


def csv_batches(table: pd.DataFrame, header: bool = True) -> Iterator[bytes]:
    """UTF-8 lines. Floats have the fewest digits that read back the same, and NaN is an empty cell.

    Arrow's own writer quotes all text or none, and spells flags in lower case, so the lines are joined here.
    """
    if header:
        yield (",".join(_cell(title) for title in table.columns) + "\n").encode()
    empty = '""' if table.shape[1] == 1 else ""  # Readers skip a line with nothing on it.
    for start in range(0, len(table), _BATCH_ROWS):
        cells = [_cells(column) for _, column in table.iloc[start : start + _BATCH_ROWS].items()]
        cells = [pc.fill_null(column, empty) for column in cells]
        lines = pc.binary_join_element_wise(*cells, ",")
        (text,) = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
        yield text.as_buffer().to_pybytes() + b"\n"


def _cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "fiu":
        encoded = pa.array(column, from_pandas=True).dictionary_encode()  # Axes repeat a few values.
        return encoded.dictionary.cast(pa.string()).take(encoded.indices)
    codes, values = pd.factorize(column)
    texts = pa.array([_cell(value) or None for value in values], pa.string())
    return texts.take(pa.array(codes, mask=np.asarray(codes) < 0))


def _cell(value: object) -> str:
    text = csv_text(value) if isinstance(value, str) else str(value)
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in ',"\r\n') else text
