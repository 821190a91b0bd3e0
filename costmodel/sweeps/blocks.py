"""Blocks of a table with the same columns and types, whichever rows they hold."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from costmodel.inputs.expressions import Labels
from costmodel.model.job_model import SHARING, JobModel
from costmodel.model.terms import part_of
from costmodel.studies.results import PART_PREFIX, parts_of_time
from costmodel.sweeps.grid import Box
from costmodel.sweeps.selection import Selection
from costmodel.sweeps.sweeper import Columns, Sweeper
from schedules.arrays import Ints
from schedules.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

Block = tuple[tuple[int, ...], Columns]  # A shape, and columns that broadcast to it.


def first_row(sweeper: Sweeper, _: None = None) -> Columns:
    """The table's first row, with every column that any row has. It is the pattern for all blocks."""
    columns = sweeper.rows(np.zeros(1, np.int64))
    if sweeper.breakdown:
        columns |= {title: np.zeros(1) for title in _part_titles(sweeper) if title not in columns}
    return columns


def rows_block(pattern: Columns, sweeper: Sweeper, rows: Ints) -> Block:
    if not len(rows):
        return (0,), {title: _no_rows(values) for title, values in pattern.items()}
    return (len(rows),), _like(pattern, sweeper.rows(rows))


def box_block(pattern: Columns, selection: Selection, sweeper: Sweeper, box: Box) -> Block:
    """The rows of a box that meet the selection's condition."""
    if selection.where is not None and len(rows := selection.of_box(sweeper, box).rows) < box.size:
        return rows_block(pattern, sweeper, rows)
    return box.shape, _like(pattern, sweeper.block(box))


def to_arrow(block: Block, pattern: Columns) -> pa.Table:
    import pyarrow as pa

    shape, columns = block
    arrays = {}
    for title, values in columns.items():
        if isinstance(values, Labels):
            arrays[title] = _dictionary(values, shape)
            continue
        wanted = np.asarray(pattern[title]).dtype
        if not np.can_cast(np.asarray(values).dtype, wanted):
            raise InputError(f"{title} has a value too large for its column of whole numbers. Scale it down.")
        arrays[title] = pa.array(np.broadcast_to(values, shape).astype(wanted, order="C").reshape(-1))
    return pa.table(arrays)


def size_of(block: Block) -> int:
    return math.prod(block[0])


def _dictionary(labels: Labels, shape: tuple[int, ...]) -> pa.Array:
    """With each name that is used once, and no others."""
    import pyarrow as pa

    used = np.flatnonzero(np.bincount(np.ravel(labels.codes)))
    names: dict[str, int] = {}
    places = np.zeros(len(labels.names), np.int32)
    places[used] = [names.setdefault(labels.names[code], len(names)) for code in used]
    codes = np.broadcast_to(places[labels.codes], shape).reshape(-1)
    return pa.DictionaryArray.from_arrays(np.ascontiguousarray(codes), pa.array(list(names), pa.string()))


def _like(pattern: Columns, columns: Columns) -> Columns:
    """A part of the time that no row of this block has is zero."""
    assert columns.keys() <= pattern.keys(), "a column was not foreseen"
    return {title: columns.get(title, np.float64(0)) for title in pattern}


def _no_rows(values: Any) -> Any:
    if isinstance(values, Labels):
        return Labels(np.zeros(0, np.int32), ("",))
    return np.zeros(0, np.asarray(values).dtype)


def _part_titles(sweeper: Sweeper) -> list[str]:
    """A compiled model has the same parts at every point. Another engine may come up with any."""
    parts: dict[str, Any] = {}
    for key, design in sweeper.structures.designs.items():
        for pricer in sweeper.choice(key).pricers:
            if isinstance(pricer, JobModel):
                parts |= dict.fromkeys(map(part_of, pricer.tape().terms))
                parts |= dict.fromkeys([SHARING] * bool(pricer.compiled.correction))
            else:
                parts |= dict.fromkeys(parts_of_time(design.machine))
    return [PART_PREFIX + part for part in parts]
