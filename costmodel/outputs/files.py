"""Writing a file so that a failure never damages the one that was there."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from schedules.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that is renamed to `path` if the block succeeds.

    Missing folders are made. A full disk or an unwritable folder raises `InputError`.
    """
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.stem[:64]}.{secrets.token_hex(4)}.tmp{target.suffix}")
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"{path} cannot be written: it is not a regular file. Give a file's name.")
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        os.replace(temporary, target)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise InputError(f"{path} cannot be written: {cause}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Replace a file with UTF-8 text."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def check_output(path: str | os.PathLike[str], suffixes: Sequence[str], what: str) -> str:
    """Refuse, before any work, a name with another suffix or a place that is closed. Returns the suffix."""
    suffix = Path(path).suffix.lower()
    if suffix not in suffixes:
        endings = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}" if suffixes[1:] else suffixes[0]
        raise InputError(f"{path}: the name of {what} must end in {endings}.")
    target = os.path.realpath(path)
    folder = next(parent for parent in Path(target).parents if os.path.exists(parent))
    if os.path.exists(target) and not os.path.isfile(target):
        raise InputError(f"{path} cannot be written: it is not a regular file. Give a file's name.")
    if not folder.is_dir():
        raise InputError(f"{path} cannot be written: {folder} is not a folder.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{path} cannot be written: the folder {folder} is read-only.")
    return suffix
