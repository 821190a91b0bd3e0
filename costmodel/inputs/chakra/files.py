"""Finding and reading the files of a trace: `PREFIX.<rank>.et`, gzipped or not."""

from __future__ import annotations

import gzip
import hashlib
import os
import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from costmodel.inputs.limits import MAX_TRACE_FILE_BYTES, MAX_TRACE_RANKS
from costmodel.inputs.text import excerpt
from schedules.errors import InputError, located
from schedules.text_files import open_bytes

if TYPE_CHECKING:
    from costmodel.inputs.chakra.records import RankFile

RANK_FILE = re.compile(r"(?P<prefix>.+)\.(?P<rank>[0-9]+)\.et(\.gz)?", re.IGNORECASE)
_TOO_LARGE = "Record fewer steps."


@dataclass(frozen=True, eq=False)
class ChakraTrace:
    """`paths` and `files` are by rank. Ranks whose files hold the same bytes share one `RankFile`."""

    name: str
    prefix: str
    paths: tuple[str, ...] = field(repr=False)
    files: tuple[RankFile, ...] = field(repr=False)
    digest: str = field(repr=False)

    def __str__(self) -> str:
        return self.name

    def at(self, rank: int, index: int) -> str:
        """A node, as a message names it."""
        return f"{self.paths[rank]}, {self.files[rank].node(index)}"

    def missing(self, rank: int) -> str:
        return _missing(self.prefix, rank)


def read_trace(value: Any, folder: Path | None) -> ChakraTrace:
    """From its prefix, any one of its files, or a folder that holds just the one trace."""
    from costmodel.inputs.chakra.records import Decoder

    if not isinstance(value, str | os.PathLike) or not os.fspath(value).strip():
        raise InputError(f'chakra is "{excerpt(value)}". Write the path of its files, less the ".0.et".')
    prefix, paths = _find((folder or Path()) / os.path.expanduser(value))
    decoder, known, digests = Decoder(), dict[bytes, "RankFile"](), list[bytes]()
    for path in paths:
        data = _unpacked(path)
        digests.append(digest := hashlib.sha256(data).digest())
        if digest not in known:
            with located(path):
                known[digest] = decoder.decode(data)
    whole = hashlib.sha256(b"".join(digests)).hexdigest()
    return ChakraTrace(os.fspath(value), prefix, paths, tuple(known[digest] for digest in digests), whole)


def _find(given: Path) -> tuple[str, tuple[str, ...]]:
    one = RANK_FILE.fullmatch(given.name)
    folder, prefix = given.parent, one["prefix"] if one else given.name.removesuffix(".")
    traces = _traces_in(folder)
    if prefix not in traces and os.path.isdir(given):
        folder, traces = given, _traces_in(given)
        if len(traces) != 1:
            raise InputError(f"{given} is a folder with {_listed(traces)}. Write the prefix of a trace.")
        (prefix,) = traces
    whole, by_rank = str(folder / prefix), traces.get(prefix, {})
    if not by_rank:
        raise InputError(f"{_missing(whole, 0)}. Its folder has {_listed(traces)}.")
    if max(by_rank) >= MAX_TRACE_RANKS:
        raise InputError(f"{whole} has a rank {max(by_rank):,}, and the limit is {MAX_TRACE_RANKS:,} ranks.")
    for rank in range(max(by_rank) + 1):
        if rank not in by_rank:
            raise InputError(f"{_missing(whole, rank)}, though the trace goes on to rank {max(by_rank)}.")
        first, *others = sorted(by_rank[rank])
        for other in others:  # Such as what `gunzip --keep` leaves.
            if _unpacked(str(folder / first)) != _unpacked(str(folder / other)):
                raise InputError(f"{folder / first} and {other} are both rank {rank}, and differ. Keep one.")
    return whole, tuple(str(folder / min(by_rank[rank])) for rank in range(len(by_rank)))


def _traces_in(folder: Path) -> dict[str, dict[int, list[str]]]:
    try:
        names = os.listdir(folder)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"the trace's folder {excerpt(folder, 300)} cannot be read: {cause}.") from None
    traces: dict[str, dict[int, list[str]]] = {}
    for match in filter(None, map(RANK_FILE.fullmatch, names)):
        if not match[0].startswith("._"):  # What macOS adds to an archive.
            traces.setdefault(match["prefix"], {}).setdefault(int(match["rank"]), []).append(match[0])
    return traces


def _listed(traces: dict[str, Any]) -> str:
    names = excerpt(", ".join(sorted(traces)), 200)
    return f"the trace{'s' * (len(traces) > 1)} {names}" if traces else "no file named PREFIX.RANK.et"


def _missing(prefix: str, rank: int) -> str:
    return f"{prefix}.{rank}.et is missing"


def _unpacked(path: str) -> bytes:
    with open_bytes(path, MAX_TRACE_FILE_BYTES, _TOO_LARGE) as file:
        stream = gzip.open(file) if file.peek().startswith(b"\x1f\x8b") else file  # noqa: SIM115
        try:
            data = stream.read(MAX_TRACE_FILE_BYTES + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise InputError(f"{path}: the gzip file is cut off or damaged. Copy it again.") from None
    if len(data) > MAX_TRACE_FILE_BYTES:
        raise InputError(
            f"{path} unpacks to more than {MAX_TRACE_FILE_BYTES >> 20} MiB, which is the limit. {_TOO_LARGE}"
        )
    return data
