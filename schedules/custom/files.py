"""The text of an algorithm's file, however its editor saved it."""

from __future__ import annotations

import codecs
import os

from schedules.errors import InputError

MAX_ALGORITHM_BYTES = 64 * 2**20


def read_source(path: str) -> str:
    """The text, with `\\n` line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Name a file in it.")
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_ALGORITHM_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{path!r} is not the name of a file.") from None
    if len(data) > MAX_ALGORITHM_BYTES:
        raise InputError(
            f"{path} is larger than {MAX_ALGORITHM_BYTES // 2**20} MiB, the limit for an algorithm. "
            "Write it as a Python function, which serves any number of ranks."
        )
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError:
        text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text file: it holds binary data.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    # Without a mark, UTF-16 shows as a zero beside the first character.
    if data.startswith((codecs.BOM_UTF16_BE, b"\0")):
        return "utf-16-be"
    return "utf-16-le" if data.startswith(codecs.BOM_UTF16_LE) or data[1:2] == b"\0" else "utf-8"
