"""Writing a file so that a failure never damages the one that was there."""

from __future__ import annotations

import os
import secrets
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from schedules.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that is renamed to `path` if the block succeeds.

    Missing folders are made. The new file takes the permissions of the one that it replaces, and is never
    more open. A read-only file, a full disk or an unwritable folder raises `InputError`.
    """
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.stem[:64]}.{secrets.token_hex(4)}.tmp{target.suffix}")
    try:
        earlier = _replaceable(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        if earlier:
            temporary.touch(0o600)
        yield temporary
        if earlier:
            with suppress(OSError, AttributeError):  # chown needs privileges, and Windows lacks it.
                os.chown(temporary, -1, earlier.st_gid)
                os.chown(temporary, earlier.st_uid, -1)
            with suppress(PermissionError):  # Some file systems have no permissions to set.
                temporary.chmod(stat.S_IMODE(earlier.st_mode))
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
    """Refuse, before any work, a name with another suffix or an unwritable path. Returns the suffix."""
    suffix = Path(path).suffix.lower()
    if suffix not in suffixes:
        endings = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}" if suffixes[1:] else suffixes[0]
        raise InputError(f"{path}: the name of {what} must end in {endings}.")
    target = os.path.realpath(path)
    folder = next(parent for parent in Path(target).parents if os.path.exists(parent))
    _replaceable(path)
    if not folder.is_dir():
        raise InputError(f"{path} cannot be written: {folder} is not a folder.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{path} cannot be written: the folder {folder} is read-only.")
    return suffix


def _replaceable(path: str | os.PathLike[str]) -> os.stat_result | None:
    """The file that is there, if any. A rename would replace even a read-only one, so that is refused."""
    if not os.path.exists(path):
        return None
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} cannot be written: it is not a regular file. Give a file's name.")
    if not (status.st_mode & 0o222 and os.access(path, os.W_OK)):
        raise InputError(
            f"{path} cannot be written: it is read-only. Give another name, or make it writable."
        )
    return status
