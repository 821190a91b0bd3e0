"""Picking out of a block of a log its calls, as columns, and the few other lines that are of use."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from costmodel.comms.logs import formats
from costmodel.comms.logs.columns import LogBlock, TextColumn
from schedules.arrays import Ints

_CALL_WORDS = 18  # From the call's name to `[nranks=4]`.


class CallColumns(NamedTuple):
    """The rows of a block that are calls, and their fields."""

    rows: Ints
    names: TextColumn  # Such as `AllReduce:`.
    op_counts: Ints
    elements: Ints
    details: TextColumn  # Such as `datatype 7 op 0 root 0`.
    comms: TextColumn  # Such as `comm 0x50 [nranks=4]`.


def calls_in(block: LogBlock) -> CallColumns:
    """The messages that `formats.CALL` describes, read by the places of their words."""
    gaps = block.gaps
    rows = np.flatnonzero(block.has(gaps[block.first_gaps], " opCount"))
    name = block.first_gaps[rows]
    extra = 2 * block.has(gaps.take(name + 6, mode="clip"), " acc ")  # RCCL's third buffer.
    last = name + extra + _CALL_WORDS - 1
    whole = (last < len(gaps)) & (gaps.take(last, mode="clip") <= block.ends[rows])
    calls, sound = _fields(block, rows[whole], name[whole], (name + extra + 6)[whole])
    if not sound.all():
        whole[whole] = sound
        calls, _ = _fields(block, rows[whole], name[whole], (name + extra + 6)[whole])
    return calls


def _fields(block: LogBlock, rows: Ints, name: Ints, buffers: Ints) -> tuple[CallColumns, np.ndarray]:
    """The fields, given the gaps that end the name and the buffers; and whether each row's are sound."""
    gaps = block.gaps
    count_ends, detail_ends = gaps[buffers + 2], gaps[buffers + 8]
    op_counts, has_op_count = block.numbers(gaps[name + 1] + 1, gaps[name + 2], 16, 16)
    elements, has_elements = block.numbers(gaps[buffers + 1] + 1, count_ends, 10, 15)
    names = block.column(block.starts[rows], gaps[name])
    details = block.column(count_ends + 1, detail_ends)
    comms = block.column(detail_ends + 1, gaps[buffers + 11])
    sound = has_op_count & has_elements & block.has(gaps[buffers], " count ")
    sound &= (
        names.fits(formats.CALL_NAME) & details.fits(formats.CALL_DETAILS) & comms.fits(formats.CALL_COMM)
    )
    return CallColumns(rows, names, op_counts, elements, details, comms), sound


def messages_in(block: LogBlock, calls: CallColumns, pattern: str) -> tuple[Ints, TextColumn]:
    """The rows of the other messages that match a pattern, and their texts."""
    rows = np.delete(np.arange(len(block.lines)), calls.rows)
    texts = block.column(block.starts[rows], block.ends[rows])
    firsts = rows[texts.firsts]
    rows = rows[np.isin(texts.codes, block.matching(block.starts[firsts], block.ends[firsts], pattern))]
    return rows, block.column(block.starts[rows], block.ends[rows])


def lines_in(block: LogBlock, calls: CallColumns, pattern: str) -> list[str]:
    """The lines that hold a pattern and no call, whoever printed them."""
    lines = np.delete(np.arange(len(block.line_starts) - 1), block.lines[calls.rows])
    found = block.matching(block.line_starts[lines], block.line_starts[lines + 1], pattern)
    return [block.line(number) for number in lines[found].tolist()]
