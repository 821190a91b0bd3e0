"""Text files within this package's limits, and text quoted in messages."""

from __future__ import annotations

from collections.abc import Iterator

from costmodel.inputs.limits import MAX_LINE_LENGTH, MAX_LOG_BYTES, MAX_TEXT_BYTES
from schedules.text_files import FilePath, open_text, whole_text


def read_text(path: FilePath, limit: int = MAX_TEXT_BYTES) -> str:
    """A whole file, with `\\n` line ends. Raises `InputError` if it is not text, or past `limit` bytes."""
    return whole_text(path, limit)


def read_lines(path: FilePath) -> Iterator[str]:
    """The lines of a file, one at a time and without their ends, in bounded memory.

    A line is cut at `MAX_LINE_LENGTH` characters. Raises `InputError` as `read_text` does, once iteration
    starts.
    """
    with open_text(path, MAX_LOG_BYTES) as stream:
        while line := stream.readline(MAX_LINE_LENGTH):
            rest = line
            while rest and not rest.endswith("\n"):
                rest = stream.readline(MAX_LINE_LENGTH)
            yield line.removesuffix("\n").replace("\ufeff", "").replace("\0", "")


def excerpt(value: object, length: int = 60) -> str:
    """A value as one short line, to be quoted in a message."""
    try:
        text = str(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return "a huge number"
    shown = "".join(character if character.isprintable() else " " for character in text[:length])
    return shown + "..." if len(text) > length else shown
