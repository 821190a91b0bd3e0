"""Blocks of a table as Arrow and Parquet, with the same columns and types whichever rows they hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from costmodel.inputs.expressions import Labels
from costmodel.studies.results import PART_PREFIX
from costmodel.sweeps.frames import TableBlock
from schedules.errors import InputError

_TEXT = pa.dictionary(pa.int32(), pa.string())
_DTYPES = {pa.from_numpy_dtype(dtype): dtype for dtype in map(np.dtype, "?bhilqfd")}


def schema_of(block: TableBlock) -> pa.Schema:
    return pa.schema(
        (title, _TEXT if isinstance(values, Labels) else pa.from_numpy_dtype(np.asarray(values).dtype))
        for title, values in block.columns.items()
    )


def to_arrow(schema: pa.Schema, block: TableBlock) -> pa.Table:
    """With just the schema's columns. A part of the time that no row of the block has is zero."""
    if not block.span.size:
        return schema.empty_table()
    for title in block.columns.keys() - set(schema.names):
        if title.startswith(PART_PREFIX):
            raise InputError(f"the rows written so far have no column {title}. Start again in a new place.")
    arrays = []
    for field in schema:
        values = block.columns.get(field.name, np.float64(0))
        if isinstance(values, Labels):
            codes, names = values.tidied()
            arrays.append(pa.DictionaryArray.from_arrays(_numbers(codes, block, np.int32), _texts(names)))
        elif np.can_cast(np.asarray(values).dtype, wanted := _DTYPES[field.type]):
            arrays.append(_numbers(values, block, wanted))
        else:
            raise InputError(
                f"{field.name} has a value too large for its column of whole numbers. Scale it down."
            )
    return pa.Table.from_arrays(arrays, schema=schema)


def parquet_options(table: pa.Table) -> dict[str, Any]:
    """Dictionary-encode only the columns that repeat. For times it would only cost time and space."""

    def repeats(column: pa.ChunkedArray) -> bool:
        if column.type != pa.float64() or not len(column):
            return True
        first = column.chunk(0)
        values = np.frombuffer(first.buffers()[1], float, len(first), 8 * first.offset)
        stride = len(first) // 1000 | 1  # Odd, so as not to fall in step with an axis of 2^k values.
        sample = values[::stride]
        return len(np.unique(sample)) <= len(sample) / 2

    titles = [
        title for title, column in zip(table.column_names, table.columns, strict=True) if repeats(column)
    ]
    return {"use_dictionary": titles}


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **parquet_options(table))
    return bytes(sink.getvalue())


# `pa.array` would import pandas, which takes as long as a million points do.
def _numbers(values: Any, block: TableBlock, dtype: Any) -> pa.Array:
    flat = np.ascontiguousarray(np.broadcast_to(values, block.span.shape), dtype).ravel()
    data = np.packbits(flat, bitorder="little") if flat.dtype == bool else flat
    return pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(data)])


def _texts(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(
        pa.string(), len(texts), [None, *map(pa.py_buffer, (offsets, b"".join(encoded)))]
    )
