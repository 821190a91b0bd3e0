"""From a file's bytes to text, for all three packages."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from schedules.errors import InputError

FilePath = str | os.PathLike[str]

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_SAMPLE_BYTES = 2**18  # How much of a streamed file decides its encoding.


def whole_text(path: FilePath, limit: int, advice: str = "") -> str:
    """A whole file, with `\\n` line ends and no byte-order mark.

    Raises `InputError` for a file that is missing, unreadable, binary or longer than `limit` bytes. `advice`
    says what to do about the last.
    """
    with open_bytes(path, limit, advice) as file:
        data = file.read(limit + 1)
    if len(data) > limit:  # A pipe does not tell its size beforehand.
        raise _too_large(path, limit, advice)
    text = io.TextIOWrapper(io.BytesIO(data), encoding_of(data, path), errors="replace").read()
    if "\0" in text or text.endswith("\ufffd"):  # Binary, or cut off inside a character.
        raise _not_text(path)
    return text.replace("\ufeff", "")


@contextmanager
def open_text(path: FilePath, limit: int) -> Iterator[io.TextIOWrapper]:
    """A file too long to hold, in the encoding of its start. Bytes that do not fit that become U+FFFD."""
    with open_bytes(path, limit) as file:
        yield io.TextIOWrapper(file, encoding_of(file.peek(), path), errors="replace")


@contextmanager
def open_bytes(path: FilePath, limit: int, advice: str = "") -> Iterator[io.BufferedReader]:
    """A file of up to `limit` bytes. Its `peek()` is a fair sample for `encoding_of`."""
    if os.path.isdir(_checked_name(path)):
        raise InputError(f"{path} is a folder. Name a file in it.")
    try:
        with cast(io.BufferedReader, open(path, "rb", _SAMPLE_BYTES)) as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise _too_large(path, limit, advice)
            yield file
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except OSError as error:
        raise InputError(f"{str(path)[:300]} cannot be read: {error.strerror or error}.") from None


def encoding_of(data: bytes, path: FilePath) -> str:
    """The name of the codec for `data`, which is the file `path` or its start."""
    # Most files are ASCII, and loading chardet's models takes 0.1 s. UTF-16 has a zero in every ASCII letter.
    if data.isascii() and b"\0" not in data[:2]:
        return "utf-8"
    import chardet

    encoding = chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise _not_text(path)
    return encoding


def _checked_name(path: FilePath) -> FilePath:
    try:
        is_name = (name := os.fsencode(path)) and b"\0" not in name
    except (TypeError, UnicodeError):
        is_name = False
    if not is_name:
        raise InputError(f"{path!r:.60} is not the name of a file.")
    return path


def _not_text(path: FilePath) -> InputError:
    return InputError(
        f"{path} is not a text file: it holds binary data or damaged text. If it is a zip or gzip archive, "
        "unpack it. Save a spreadsheet as CSV, and other text as UTF-8."
    )


def _too_large(path: FilePath, limit: int, advice: str) -> InputError:
    size = f"{limit // 2**20:,} MiB" if limit % 2**20 == 0 else f"{limit:,} bytes"
    return InputError(
        f"{path} is larger than {size}, the limit for a file of this kind. "
        + (advice or "Check that it is the right file, or split it.")
    )
