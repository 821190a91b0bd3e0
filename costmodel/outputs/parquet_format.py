"""Blocks of a table as Arrow and Parquet, with the same columns and types whichever rows they hold."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from costmodel.inputs.expressions import Labels
from costmodel.studies.results import PART_PREFIX
from costmodel.sweeps.frames import TableBlock
from schedules.errors import InputError

_TEXT = pa.dictionary(pa.int32(), pa.string())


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
            arrays.append(_dictionary(values, block.span.shape))
        elif np.can_cast(np.asarray(values).dtype, wanted := field.type.to_pandas_dtype()):
            arrays.append(
                pa.array(np.ascontiguousarray(np.broadcast_to(values, block.span.shape), wanted).ravel())
            )
        else:
            raise InputError(
                f"{field.name} has a value too large for its column of whole numbers. Scale it down."
            )
    return pa.Table.from_arrays(arrays, schema=schema)


def parquet_options(table: pa.Table) -> dict[str, Any]:
    """Times hardly ever repeat, so looking for a dictionary of them would only cost time and space."""
    sample = table.take(np.arange(0, len(table), max(1, len(table) // 1000) | 1))
    return {
        "use_dictionary": [
            title
            for title, column in zip(sample.column_names, sample.columns, strict=True)
            if not pa.types.is_floating(column.type) or len(column.unique()) <= len(column) / 2
        ]
    }


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **parquet_options(table))
    return bytes(sink.getvalue())


def _dictionary(labels: Labels, shape: tuple[int, ...]) -> pa.Array:
    """With each name that is used once, and no others."""
    used = np.flatnonzero(np.bincount(np.ravel(labels.codes)))
    names: dict[str, int] = {}
    places = np.zeros(len(labels.names), np.int32)
    places[used] = [names.setdefault(labels.names[code], len(names)) for code in used]
    codes = np.broadcast_to(places[labels.codes], shape).reshape(-1)
    return pa.DictionaryArray.from_arrays(np.ascontiguousarray(codes), pa.array(list(names), pa.string()))
