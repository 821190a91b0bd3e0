"""Text files, in the encodings and line endings that editors and shells produce."""

from __future__ import annotations

import codecs
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from costmodel.inputs.limits import MAX_LINE_LENGTH, MAX_LOG_BYTES, MAX_TEXT_BYTES
from schedules.errors import InputError

FilePath = str | os.PathLike[str]

_HEAD_BYTES = 4096
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # Before UTF-16, whose mark it starts with.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_OTHER_FORMATS = {
    b"\x1f\x8b": "is compressed with gzip. Unpack it first.",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd. Unpack it first.",
    b"\xfd7zXZ": "is compressed with xz. Unpack it first.",
    b"PK\x03\x04": "is a zip archive or a spreadsheet. Unpack it, or save the sheet as CSV.",
}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")  # Not white space, nor the escape that colours logs.


def read_text(path: FilePath, limit: int = MAX_TEXT_BYTES) -> str:
    """A whole file, with `\\n` line ends and no byte-order mark.

    Reads UTF-8, UTF-16, UTF-32 and Windows-1252. Raises `InputError` for a file that is missing, unreadable,
    binary or longer than `limit` bytes.
    """
    with _opened(path, limit) as file:
        data = file.read(limit + 1)
    if len(data) > limit:  # A pipe does not tell its size beforehand.
        raise _too_large(path, limit)
    encoding = _encoding(data[:_HEAD_BYTES], path)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8":
            raise InputError(f"{path} is damaged {encoding.upper()} text. Save it again as UTF-8.") from None
        text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    if "\0" in text:
        raise _binary(path)
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: FilePath) -> Iterator[str]:
    """The lines of a file, one at a time and without their ends, in bounded memory.

    Bytes that are not text become U+FFFD, and a line is cut at `MAX_LINE_LENGTH` characters. Raises
    `InputError` as `read_text` does, once iteration starts.
    """
    with _opened(path, MAX_LOG_BYTES) as file:
        encoding = _encoding(file.peek(_HEAD_BYTES)[:_HEAD_BYTES], path)
        with io.TextIOWrapper(file, encoding=encoding, errors="replace") as stream:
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


@contextmanager
def _opened(path: FilePath, limit: int) -> Iterator[io.BufferedReader]:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise InputError(f'"{excerpt(path)}" is not the name of a file.')
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Name a file in it.")
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise _too_large(path, limit)
            yield file
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except OSError as error:
        raise InputError(f"{excerpt(path, 300)} cannot be read: {error.strerror or error}.") from None
    except UnicodeEncodeError:
        raise InputError(f'"{excerpt(path)}" is not the name of a file.') from None


def _encoding(head: bytes, path: FilePath) -> str:
    """The encoding that a file's first bytes show. Raises `InputError` if they are not text."""
    for magic, problem in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise InputError(f"{path} {problem}")
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if head.startswith(mark)), "utf-8")
    if encoding == "utf-8":
        # Without a mark, UTF-16 shows as a zero in every other byte.
        even, odd = head[0::2].count(0), head[1::2].count(0)
        if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 20:
            encoding = "utf-16-le" if odd > even else "utf-16-be"
    sample = head.decode(encoding, errors="replace")
    if len(_CONTROL.findall(sample)) > max(2, len(sample) / 16):
        raise _binary(path)
    return encoding


def _binary(path: FilePath) -> InputError:
    return InputError(f"{path} is not a text file: it holds binary data.")


def _too_large(path: FilePath, limit: int) -> InputError:
    size = f"{limit // 2**20:,} MiB" if limit % 2**20 == 0 else f"{limit:,} bytes"
    return InputError(
        f"{path} is larger than {size}, the limit for a file of this kind. "
        "Check that it is the right file, or split it."
    )
