"""Picking out of a block of a log its calls, as columns, and the few other lines that are of use."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from costmodel.comms.logs import formats
from costmodel.comms.logs.columns import LogBlock, TextColumn
from costmodel.comms.logs.formats import Thread
from costmodel.comms.logs.setups import ChannelLine, read_channel
from schedules.arrays import Ints


class CallColumns(NamedTuple):
    """The rows of a block that are calls, and their fields."""

    rows: Ints
    names: TextColumn  # Such as `AllReduce:`.
    op_counts: Ints
    elements: Ints
    details: TextColumn  # Such as `datatype 7 op 0 root 0`.
    comms: TextColumn  # Such as `comm 0x50 [nranks=4]`.


def calls_in(block: LogBlock) -> CallColumns:
    """The messages that `formats.CALL` describes, read by counting words. They are

    AllReduce: opCount 1f sendbuff 0x1 recvbuff 0x2 count 64 datatype 7 op 0 root 0 comm 0x50 [nranks=4]
    0          1       2  3        4   5        6   7     8  9       10 11 12 13 14 15   16   17
    """
    gaps = block.gaps
    rows = np.flatnonzero(block.has(gaps[block.first_gaps], " opCount"))
    name_gap = block.first_gaps[rows]
    has_third_buffer = block.has(gaps.take(name_gap + 6, mode="clip"), " acc ")  # RCCL adds it.
    buffers_gap = name_gap + np.where(has_third_buffer, 8, 6)
    last_gap = buffers_gap + 11
    is_whole = (last_gap < len(gaps)) & (gaps.take(last_gap, mode="clip") <= block.ends[rows])
    rows, name_gap, buffers_gap = rows[is_whole], name_gap[is_whole], buffers_gap[is_whole]
    calls, is_valid = _fields(block, rows, name_gap, buffers_gap)
    if not is_valid.all():
        calls, _ = _fields(block, rows[is_valid], name_gap[is_valid], buffers_gap[is_valid])
    return calls


def _fields(block: LogBlock, rows: Ints, name_gap: Ints, buffers_gap: Ints) -> tuple[CallColumns, np.ndarray]:
    """The fields, given the gaps that end the name and the buffers; and whether each row's are valid."""
    gaps = block.gaps
    count_ends, detail_ends = gaps[buffers_gap + 2], gaps[buffers_gap + 8]
    op_counts, has_op_count = block.numbers(gaps[name_gap + 1] + 1, gaps[name_gap + 2], 16, 16)
    elements, has_elements = block.numbers(gaps[buffers_gap + 1] + 1, count_ends, 10, 15)
    names = block.column(block.starts[rows], gaps[name_gap])
    details = block.column(count_ends + 1, detail_ends)
    comms = block.column(detail_ends + 1, gaps[buffers_gap + 11])
    is_valid = has_op_count & has_elements & block.has(gaps[buffers_gap], " count ")
    is_valid &= (
        names.matches(formats.CALL_NAME)
        & details.matches(formats.CALL_DETAILS)
        & comms.matches(formats.CALL_COMM)
    )
    return CallColumns(rows, names, op_counts, elements, details, comms), is_valid


def messages_in(block: LogBlock, calls: CallColumns, pattern: str) -> tuple[Ints, Ints, list[str]]:
    """The other messages that have a prefix and match a pattern: their rows, and `texts[codes]` for each."""
    rows = np.delete(np.arange(len(block.lines)), calls.rows)
    rows = rows[block.thread_ids[rows] >= 0]
    texts = block.column(block.starts[rows], block.ends[rows])
    firsts = rows[texts.firsts]
    kept = np.isin(texts.codes, block.matching(block.starts[firsts], block.ends[firsts], pattern))
    return rows[kept], texts.codes[kept], texts.values


def events_in(
    block: LogBlock, rows: Ints, codes: Ints, texts: list[str]
) -> Iterator[tuple[int, Thread, str | list[ChannelLine]]]:
    """The messages `texts[codes]` in order, each with its row and thread.

    Channel lines are most of an init, so a thread's run of them comes as one list, at the row of the first.
    """
    by_thread = np.argsort(block.thread_ids[rows], kind="stable")
    rows, codes = rows[by_thread], codes[by_thread]
    channels = {code: read_channel(texts[code]) for code in np.flatnonzero(np.bincount(codes)).tolist()}
    channel_lines: list[Any] = list(map(channels.__getitem__, codes.tolist()))  # None for other messages.
    is_channel = np.isin(codes, [code for code, channel in channels.items() if channel])
    has_same_thread = np.diff(block.thread_ids[rows], prepend=-1) == 0
    continues_run = is_channel & np.roll(is_channel, 1) & has_same_thread
    starts = np.flatnonzero(~continues_run)
    ends, first_rows = np.append(starts, len(rows))[1:], rows[starts]
    events = np.array([first_rows, block.thread_ids[first_rows], codes[starts], starts, ends])
    for row, thread_id, code, start, end in events[:, np.argsort(first_rows)].T.tolist():
        yield row, block.threads[thread_id], channel_lines[start:end] if channel_lines[start] else texts[code]


def lines_in(block: LogBlock, calls: CallColumns, pattern: str, has_prefix: bool) -> list[str]:
    """The lines that hold a pattern and no call: those whose prefix says who printed them, or the others."""
    is_wanted = np.full(len(block.line_starts) - 1, not has_prefix)
    is_wanted[block.lines[block.thread_ids >= 0]] = has_prefix
    is_wanted[block.lines[calls.rows]] = False
    lines = np.flatnonzero(is_wanted)
    matching = block.matching(block.line_starts[lines], block.line_starts[lines + 1], pattern)
    return [block.line(number) for number in lines[matching].tolist()]
