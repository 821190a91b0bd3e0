"""A folder of Parquet files that is one table, and that an interrupted run can finish.

Part `k` holds the rows of block `k`, and appears by a rename or not at all. So the parts that are there are
the whole record of progress, and the manifest only says whose they are.
"""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from costmodel.outputs.files import replacing
from schedules.errors import InputError

FORMAT = 1
MANIFEST = "_manifest.json"  # Readers of Parquet skip names that start with _ or a dot.
_KIND = "costmodel sweep"
_LEFTOVER = re.compile(r"\.(part-\d+|_manifest)\.[0-9a-f]{8}\.tmp\.(parquet|json)")
_PART = re.compile(r"part-\d+\.parquet")
_DIFFERENCES = {
    "study": "another study, or this one before it, its machine, its points or its algorithm changed",
    "where": "this study with another --where",
    "breakdown": "this study with another choice of --breakdown",
    "engine": "this study on another engine",
    "release": "this study by another release of costmodel",
}


class Folder:
    """Made by `claim`. `block_size` is that of the run that started the folder."""

    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path, self._manifest = path, manifest
        self.block_size: int = manifest["block_size"]

    def finished_parts(self, n_parts: int) -> dict[int, int]:
        """The rows in each part that is there and whole."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        rows = {}
        for name in filter(_PART.fullmatch, os.listdir(self.path)):
            index = int(name.removeprefix("part-").removesuffix(".parquet"))
            if index < n_parts and name == _part_name(index, n_parts):
                with suppress(OSError, pa.ArrowException):
                    rows[index] = pq.read_metadata(self.path / name).num_rows
        return rows

    def write_part(self, index: int, n_parts: int, content: bytes) -> None:
        _write(self.path / _part_name(index, n_parts), content)

    def note(self, **facts: Any) -> None:
        """Add to the manifest."""
        if facts.items() - {key: self._manifest.get(key) for key in facts}.items():
            self._manifest |= facts
            _write(self.path / MANIFEST, json.dumps(self._manifest, indent=2).encode() + b"\n")


@contextmanager
def claim(path: Path, identity: Mapping[str, Any], block_size: int) -> Iterator[Folder]:
    """A new or empty folder, or one that a run of the same `identity` started. Any other is left alone."""
    try:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file, not a folder. Give another name.")
        path.mkdir(parents=True, exist_ok=True)
        names = sorted(os.listdir(path))
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
    with _locked(path):
        if (path / MANIFEST).exists():
            manifest = _read_manifest(path, identity)
        elif others := [name for name in names if not name.startswith(".")]:
            raise InputError(
                f"{path} already holds other files, such as {others[0]}. Give a new or an empty folder."
            )
        else:
            manifest = {"kind": _KIND, "format": FORMAT, **identity, "block_size": block_size}
        for name in filter(_LEFTOVER.fullmatch, names):
            with suppress(OSError):
                (path / name).unlink()
        yield Folder(path, manifest)


def _read_manifest(path: Path, identity: Mapping[str, Any]) -> dict[str, Any]:
    advice = "Give another folder, or delete this one to start again."
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
    except (OSError, ValueError, RecursionError):
        manifest = None
    if not isinstance(manifest, dict) or manifest.get("kind") != _KIND:
        raise InputError(f"{path / MANIFEST} is damaged, or is not a sweep's. Give a new or an empty folder.")
    if manifest.get("format") != FORMAT:
        found = manifest.get("format")
        raise InputError(f"{path} has format {found}, and this release writes format {FORMAT}. {advice}")
    for key, difference in _DIFFERENCES.items():
        if manifest.get(key) != identity[key]:
            raise InputError(f"{path} holds a sweep of {difference}. {advice}")
    if type(manifest.get("block_size")) is not int or manifest["block_size"] < 1:
        raise InputError(f"{path / MANIFEST} is damaged: it has no block_size. {advice}")
    return manifest


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system frees the lock when its process dies, so none is ever stale."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another run is writing to {path}. Wait for it, or stop it.") from None
        except OSError:
            pass  # Some network file systems have no locks.
        yield
    finally:
        os.close(descriptor)


def _part_name(index: int, n_parts: int) -> str:
    """Of one width, since readers take the files in the order of their names."""
    return f"part-{index:0{max(5, len(str(n_parts)))}d}.parquet"


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # Or a power cut could leave the name without the content.
