"""A block of a log as arrays. Arrow finds equal substrings, so that Python reads each only once."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from costmodel.comms.logs.formats import INFO, thread_of
from costmodel.inputs.limits import MAX_LINE_LENGTH, MAX_LOG_BYTES
from schedules.arrays import Ints
from schedules.text_files import FilePath, open_text

_BLOCK_LENGTH = 1 << 21
_MAX_PREFIX_LENGTH = 300  # Characters of `host:pid:tid [device]`.
_DIGIT_VALUES = np.full(256, 16, np.uint8)  # By byte, and 16 for what is no hexadecimal digit.
_DIGIT_VALUES[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


def read_blocks(path: FilePath) -> Iterator[str]:
    """A log, many whole lines at a time, each with its `\\n`. A line of megabytes is cut."""
    with open_text(path, MAX_LOG_BYTES) as stream:
        while block := stream.read(_BLOCK_LENGTH):
            last = rest = stream.readline(MAX_LINE_LENGTH)
            while rest and not rest.endswith("\n"):
                rest = stream.readline(MAX_LINE_LENGTH)
            yield block + (last.removesuffix("\n") + "\n")


class TextColumn(NamedTuple):
    """Row k holds `values[codes[k]]`, and `firsts` has the first row of each value."""

    values: list[str]
    codes: Ints
    firsts: Ints

    def matches(self, pattern: re.Pattern[str]) -> np.ndarray:
        """Whether each row begins with a pattern."""
        return np.array(list(map(bool, map(pattern.match, self.values))), bool)[self.codes]


class LogBlock:
    """Whole lines. There is a row for the first INFO message of each line that has one.

    By row: `lines` has its line's number, `starts` and `ends` the offsets of its message, and `prefixes` the
    two words before that, which should end in `host:pid:tid [device]`. `threads` goes with `prefixes.values`,
    and `thread_ids` has each row's index in it, the same for equal threads, or -1 if the prefix is illegible.

    `gaps` has the offsets of all white space. A message's first word ends at `gaps[first_gaps[row]]`.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        data = text.encode("ascii", "replace") + bytes(16)  # A byte for each character, and padding.
        self._buffer, self._bytes = pa.py_buffer(data), np.frombuffer(data, np.uint8)
        # At each offset, the eight bytes from there as one integer, so that a word takes one comparison.
        self._next_eight_bytes: Ints = np.ndarray(len(text) + 8, "<u8", data, strides=(1,))
        self.gaps = np.flatnonzero(self._bytes[: len(text)] <= ord(" "))
        self.line_starts = np.append(0, np.flatnonzero(self._bytes == ord("\n")) + 1)

        markers = np.flatnonzero(self._bytes == ord("F")) - INFO.index("F")  # A letter that is rare in logs.
        markers = markers[markers >= 0]
        markers = markers[self.has(markers, INFO[:8]) & self.has(markers + 8, INFO[8:])]
        lines = np.searchsorted(self.line_starts, markers, "right") - 1
        is_first = np.diff(lines, prepend=-1) > 0
        self.shared_lines = lines[~is_first]  # With more than one message.
        markers, self.lines = markers[is_first], lines[is_first]
        self.starts, self.ends = markers + len(INFO), self.line_starts[self.lines + 1] - 1
        gap = np.searchsorted(self.gaps, markers)
        self.first_gaps = gap + INFO.count(" ")

        two_words_back = np.where(gap > 1, self.gaps[np.maximum(gap - 2, 0)] + 1, 0)
        earliest = np.maximum(markers - _MAX_PREFIX_LENGTH, self.line_starts[self.lines])
        self.prefixes = self.column(np.maximum(two_words_back, earliest), markers)
        self.threads = list(map(thread_of, self.prefixes.values))
        ids = {thread: index for index, thread in enumerate(self.threads)} | {None: -1}
        self.thread_ids = np.array([ids[thread] for thread in self.threads], np.int64)[self.prefixes.codes]

    def line(self, number: int) -> str:
        return self.text[self.line_starts[number] : self.line_starts[number + 1] - 1]

    def has(self, starts: Ints, word: str) -> np.ndarray:
        """Whether a word of up to eight characters stands at each offset."""
        mask = (1 << 8 * len(word)) - 1
        return self._next_eight_bytes[starts] & mask == int.from_bytes(word.encode(), "little")

    def numbers(self, starts: Ints, ends: Ints, base: int, most_digits: int) -> tuple[Ints, np.ndarray]:
        """Substrings of the text as numbers, and whether each is one."""
        lengths = ends - starts
        values, is_number = np.zeros_like(starts), (lengths > 0) & (lengths <= most_digits)
        for from_end in range(lengths.max(initial=0, where=is_number), 0, -1):
            digits = _DIGIT_VALUES.take(self._bytes.take(ends - from_end))
            digits *= lengths >= from_end  # A mask: shorter numbers get leading zeros.
            is_number &= digits < base
            values *= base
            values += digits
        return values, is_number

    def column(self, starts: Ints, ends: Ints) -> TextColumn:
        """Substrings of the text, which must come in order."""
        encoded = self._substrings(starts, ends).dictionary_encode()
        codes = _numpy(encoded.indices, np.int32)[::2].astype(np.int64)
        return TextColumn(encoded.dictionary.to_pylist(), codes, _firsts(codes))

    def matching(self, starts: Ints, ends: Ints, pattern: str) -> Ints:
        """The indices of the substrings in which a pattern is found."""
        if not len(starts):
            return starts
        substrings = self._substrings(starts, ends).take(_arrow(np.arange(0, 2 * len(starts), 2)))
        return _numpy(pc.indices_nonzero(pc.match_substring_regex(substrings, pattern)), np.int64)

    def _substrings(self, starts: Ints, ends: Ints) -> pa.Array:
        """The text, not copied: each substring, and then what lies before the next as a null."""
        offsets = np.append(np.column_stack((starts, ends)), len(self.text))
        valid = bytes([0b01010101]) * (len(starts) // 4 + 1)
        buffers = [pa.py_buffer(valid), pa.py_buffer(offsets), self._buffer]
        return pa.Array.from_buffers(pa.large_string(), 2 * len(starts), buffers, len(starts))


def distinct(*columns: Ints) -> tuple[Ints, Ints]:
    """A code for each row of some columns, the same for equal rows; and the first row with each code."""
    codes = _codes(columns[0])
    for column in columns[1:]:
        codes = _codes(codes * len(column) + _codes(column))
    return codes, _firsts(codes)


def indices_by_number(numbers: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct number, with the indices where it stands. Small numbers take a radix sort."""
    order = np.argsort(numbers.astype(np.min_scalar_type(numbers.max(initial=0))), kind="stable")
    starts = np.flatnonzero(np.diff(numbers[order], prepend=-1))
    for number, (start, end) in zip(
        numbers[order[starts]].tolist(), pairwise([*starts.tolist(), len(order)]), strict=True
    ):
        yield number, order[start:end]


def _codes(numbers: Ints) -> Ints:
    return _numpy(_arrow(numbers).dictionary_encode().indices, np.int32).astype(np.int64)


def _firsts(codes: Ints) -> Ints:
    """Arrow gives codes in the order of first appearance."""
    highest = np.maximum.accumulate(codes)
    return np.searchsorted(highest, np.arange(highest[-1] + 1 if len(codes) else 0))


# Arrow's own conversions import pandas, which takes longer than reading most logs.
def _arrow(numbers: Ints) -> pa.Array:
    return pa.Array.from_buffers(
        pa.int64(), len(numbers), [None, pa.py_buffer(np.ascontiguousarray(numbers))]
    )


def _numpy(numbers: pa.Array, dtype: type) -> Ints:
    return np.frombuffer(numbers.buffers()[1] or b"", dtype, len(numbers))
