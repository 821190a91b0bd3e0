"""Picking out of a block of a log its calls, as columns, and the few other lines that are of use."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from costmodel.comms.logs import formats
from costmodel.comms.logs.columns import LogBlock, TextColumn
from costmodel.comms.logs.formats import Printer
from costmodel.comms.logs.setups import ChannelLine, read_channel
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


def messages_in(block: LogBlock, calls: CallColumns, pattern: str) -> tuple[Ints, Ints, list[str]]:
    """The rows of the other signed messages that match a pattern, and the place of each in some texts."""
    rows = np.delete(np.arange(len(block.lines)), calls.rows)
    rows = rows[block.threads[rows] >= 0]
    texts = block.column(block.starts[rows], block.ends[rows])
    firsts = rows[texts.firsts]
    kept = np.isin(texts.codes, block.matching(block.starts[firsts], block.ends[firsts], pattern))
    return rows[kept], texts.codes[kept], texts.values


def turns_in(
    block: LogBlock, rows: Ints, codes: Ints, texts: list[str]
) -> Iterator[tuple[int, Printer, str | list[ChannelLine]]]:
    """The messages `texts[codes]` in order, with row and printer. A thread's channel lines come together."""
    order = np.argsort(block.threads[rows], kind="stable")
    rows, codes = rows[order], codes[order]
    channels = {code: read_channel(texts[code]) for code in np.flatnonzero(np.bincount(codes)).tolist()}
    said: list[Any] = list(map(channels.__getitem__, codes.tolist()))
    is_channel = np.isin(codes, [code for code, channel in channels.items() if channel])
    goes_on = is_channel & np.roll(is_channel, 1) & (np.diff(block.threads[rows], prepend=-1) == 0)
    starts = np.flatnonzero(~goes_on)
    firsts = rows[starts]
    turns = np.array([firsts, block.threads[firsts], codes[starts], starts, np.append(starts, len(rows))[1:]])
    for row, thread, code, start, end in turns[:, np.argsort(firsts)].T.tolist():
        yield row, block.printers[thread], said[start:end] if said[start] else texts[code]


def lines_in(block: LogBlock, calls: CallColumns, pattern: str, signed: bool) -> list[str]:
    """The lines that hold a pattern and no call: those whose prefix says who printed them, or the others."""
    is_wanted = np.full(len(block.line_starts) - 1, not signed)
    is_wanted[block.lines[block.threads >= 0]] = signed
    is_wanted[block.lines[calls.rows]] = False
    lines = np.flatnonzero(is_wanted)
    found = block.matching(block.line_starts[lines], block.line_starts[lines + 1], pattern)
    return [block.line(number) for number in lines[found].tolist()]
