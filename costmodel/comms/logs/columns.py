"""A block of a log as arrays. Arrow finds equal stretches of text, so that Python reads each only once."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from costmodel.comms.logs.formats import INFO, printer_of
from costmodel.inputs.limits import MAX_LINE_LENGTH, MAX_LOG_BYTES
from schedules.arrays import Ints
from schedules.text_files import FilePath, open_text

_BLOCK_LENGTH = 1 << 21
_MOST_SIGNED = 300  # Characters of `host:pid:tid [device]`.
_DIGITS = np.full(256, 16, np.uint8)
_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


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

    def fits(self, pattern: re.Pattern[str]) -> np.ndarray:
        """Whether each row begins with a pattern."""
        return np.array(list(map(bool, map(pattern.match, self.values))), bool)[self.codes]


class LogBlock:
    """Whole lines. There is a row for the first INFO message of each line that has one.

    `lines` has each row's line, `starts` and `ends` the places of its message, and `signatures` the two words
    before it, which should end in `host:pid:tid [device]`; `printers` goes with their values. `threads` has a
    number for each row's printer, and -1 for none. `gaps` has the places between words and lines, and
    `first_gaps` the index in it of the end of each message's first word.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        data = text.encode("ascii", "replace") + bytes(16)  # A byte for each character.
        self._buffer, self._bytes = pa.py_buffer(data), np.frombuffer(data, np.uint8)
        self._eights: Ints = np.ndarray(len(text) + 8, "<u8", data, strides=(1,))
        self.gaps = np.flatnonzero(self._bytes[: len(text)] <= ord(" "))
        self.line_starts = np.append(0, np.flatnonzero(self._bytes == ord("\n")) + 1)
        marks = np.flatnonzero(self._bytes == ord("F")) - INFO.index("F")
        marks = marks[marks >= 0]
        marks = marks[self.has(marks, INFO[:8]) & self.has(marks + 8, INFO[8:])]
        lines = np.searchsorted(self.line_starts, marks, "right") - 1
        is_first = np.diff(lines, prepend=-1) > 0
        self.shared_lines = lines[~is_first]  # With more than one message.
        marks, self.lines = marks[is_first], lines[is_first]
        self.starts, self.ends = marks + len(INFO), self.line_starts[self.lines + 1] - 1
        gap = np.searchsorted(self.gaps, marks)
        self.first_gaps = gap + INFO.count(" ")
        signed = np.where(gap > 1, self.gaps[np.maximum(gap - 2, 0)] + 1, 0)
        earliest = np.maximum(marks - _MOST_SIGNED, self.line_starts[self.lines])
        self.signatures = self.column(np.maximum(signed, earliest), marks)
        self.printers = list(map(printer_of, self.signatures.values))
        numbers = {printer: number for number, printer in enumerate(self.printers)} | {None: -1}
        self.threads = np.array([numbers[p] for p in self.printers], np.int64)[self.signatures.codes]

    def line(self, number: int) -> str:
        return self.text[self.line_starts[number] : self.line_starts[number + 1] - 1]

    def has(self, starts: Ints, word: str) -> np.ndarray:
        """Whether a word of up to eight characters stands at each place."""
        mask = (1 << 8 * len(word)) - 1
        return self._eights[starts] & mask == int.from_bytes(word.encode(), "little")

    def numbers(self, starts: Ints, ends: Ints, base: int, most_digits: int) -> tuple[Ints, np.ndarray]:
        """Stretches of the text as numbers, and whether each is one."""
        lengths = ends - starts
        values, is_number = np.zeros_like(starts), (lengths > 0) & (lengths <= most_digits)
        for place in range(lengths.max(initial=0, where=is_number), 0, -1):
            digits = _DIGITS.take(self._bytes.take(ends - place)) * (lengths >= place)
            is_number &= digits < base
            values *= base
            values += digits
        return values, is_number

    def column(self, starts: Ints, ends: Ints) -> TextColumn:
        """Stretches of the text, which come in order."""
        encoded = self._stretches(starts, ends).dictionary_encode()
        codes = _numpy(encoded.indices, np.int32)[::2].astype(np.int64)
        return TextColumn(encoded.dictionary.to_pylist(), codes, _firsts(codes))

    def matching(self, starts: Ints, ends: Ints, pattern: str) -> Ints:
        """The indices of the stretches in which a pattern is found."""
        if not len(starts):
            return starts
        stretches = self._stretches(starts, ends).take(_arrow(np.arange(0, 2 * len(starts), 2)))
        return _numpy(pc.indices_nonzero(pc.match_substring_regex(stretches, pattern)), np.int64)

    def _stretches(self, starts: Ints, ends: Ints) -> pa.Array:
        """The text, not copied: each stretch, and then what lies before the next as a null."""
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


def runs(numbers: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct number, with the places where it stands."""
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
