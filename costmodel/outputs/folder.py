"""A folder of Parquet files that is one table, and that an interrupted run can finish.

Part `k` holds the rows of block `k`, and appears by a rename or not at all. So the parts that are there are
the whole record of progress, and the manifest only says whose they are. A part that takes long is
first saved in pieces, which readers do not see.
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

import pyarrow as pa
import pyarrow.parquet as pq

from costmodel.outputs.files import replacing
from schedules.errors import InputError

FORMAT = 2
MANIFEST = "_manifest.json"  # Readers of Parquet skip names that start with _ or a dot.
_PIECES = "_pieces"
_KIND = "costmodel sweep"
_LEFTOVER = re.compile(r"\.(part-\d+|_manifest)\.[0-9a-f]{8}\.tmp\.(parquet|json)")
_PART = re.compile(r"part-\d+\.parquet")
_DIFFERENCES = {
    "study": "another study, or this one before it, its machine, its points or its algorithm changed",
    "where": "this study with another --where",
    "breakdown": "this study with another choice of --breakdown",
    "engine": "this study on another engine",
    "uncertain": "this study with other uncertain parameters",
}


class Folder:
    """Made by `claim`. `block_size` is that of the run that started the folder."""

    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path, self._manifest = path, manifest
        self.block_size: int = manifest["block_size"]
        self.schema: pa.Schema | None = None  # A folder keeps the columns that it was started with.
        self._n_parts = 0

    def finished_parts(self, n_parts: int) -> dict[int, int]:
        """The rows in each part that is there and whole. Call it first: it also finds their `schema`."""
        self._n_parts, rows = n_parts, {}
        for name in filter(_PART.fullmatch, os.listdir(self.path)):
            index = int(name.removeprefix("part-").removesuffix(".parquet"))
            if index < n_parts and name == self._part(index).name and (part := _metadata(self.path / name)):
                rows[index], self.schema = part.num_rows, self.schema or part.schema.to_arrow_schema()
        for path in () if self.schema else (self.path / _PIECES).glob("part-*"):
            if piece := _metadata(path):
                self.schema = piece.schema.to_arrow_schema().remove(0)
                break
        return rows

    def write_part(self, index: int, content: bytes) -> None:
        self._write(self._part(index), content)
        self._drop_pieces(f"{self._part(index).stem}.*")

    def has_piece(self, index: int, piece: int) -> bool:
        return _metadata(self._piece(index, piece)) is not None

    def write_piece(self, index: int, piece: int, content: bytes) -> None:
        """It has its rows' numbers as one more column, the first."""
        self._write(self._piece(index, piece), content)

    def read_piece(self, index: int, piece: int) -> pa.Table:
        with pq.ParquetFile(self._piece(index, piece)) as file:
            return file.read()

    def finish(self, rows: int) -> None:
        self._note(rows=rows, complete=True)
        self._drop_pieces("part-*")
        with suppress(OSError):
            (self.path / _PIECES).rmdir()

    def _part(self, index: int) -> Path:
        """Names are of one width, since readers take the files in their order."""
        return self.path / f"part-{index:0{max(5, len(str(self._n_parts)))}d}.parquet"

    def _piece(self, index: int, piece: int) -> Path:
        return self.path / _PIECES / f"{self._part(index).stem}.{piece}.parquet"

    def _drop_pieces(self, pattern: str) -> None:
        for path in [path for start in ("", ".") for path in (self.path / _PIECES).glob(start + pattern)]:
            with suppress(OSError):
                path.unlink()

    def _write(self, path: Path, content: bytes) -> None:
        # Not before there are rows: a run that fails at once leaves the folder free for the next.
        self._note(parts=self._n_parts, rows=None, complete=False)
        _write(path, content)

    def _note(self, **facts: Any) -> None:
        if facts.items() - {key: self._manifest.get(key) for key in facts}.items():
            self._manifest |= facts
            _write(self.path / MANIFEST, json.dumps(self._manifest, indent=2).encode() + b"\n")


@contextmanager
def claim(path: Path, identity: Mapping[str, Any], block_size: int, **facts: Any) -> Iterator[Folder]:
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
            manifest = {"kind": _KIND, "format": FORMAT, **identity, "block_size": block_size, **facts}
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
    # Before the study, since another release may give the same study another fingerprint, and other times.
    if (manifest.get("format"), manifest.get("release")) != (FORMAT, identity["release"]):
        raise InputError(
            f"{path} holds a sweep from another release of costmodel. It has format {manifest.get('format')} "
            f"from release {manifest.get('release') or 'unknown'}, and this is format {FORMAT} from release "
            f"{identity['release'] or 'unknown'}. Its rows can be read, but not added to. {advice}"
        )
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


def _metadata(path: Path) -> pq.FileMetaData | None:
    """None unless the file is there and whole."""
    with suppress(OSError, pa.ArrowException):
        return pq.read_metadata(path)
    return None


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # Or a power cut could leave the name without the content.
