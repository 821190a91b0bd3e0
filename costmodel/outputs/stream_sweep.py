"""`stream_sweep`: a table of any size, written a block at a time."""

from __future__ import annotations

import copy
import itertools
import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from costmodel.inputs.expressions import Expr
from costmodel.outputs.files import replacing
from costmodel.outputs.folder import Folder, claim
from costmodel.outputs.parquet_format import parquet_bytes, parquet_options, schema_of, to_arrow
from costmodel.outputs.tables import check_table_path, is_folder
from costmodel.programs.caveats import warn_of
from costmodel.programs.job import Engine
from costmodel.studies import StudySource, load_study
from costmodel.studies.results import PART_PREFIX, parts_of_time
from costmodel.studies.workloads import objectives_of
from costmodel.sweeps.fingerprint import digest, fingerprint, release
from costmodel.sweeps.frames import TableBlock
from costmodel.sweeps.grid import BLOCK_POINTS, Box, Boxes, rows_of
from costmodel.sweeps.selection import read_selection
from costmodel.sweeps.stream import Stream, open_stream
from costmodel.sweeps.sweeper import Progress, Sweeper
from costmodel.timing.engine import CompiledEngine

_MOST_SMALL_PARTS = 1000  # More structures than this do not each get a file of the folder.


class Streamed(NamedTuple):
    rows: int  # In the whole output.
    resumed_points: int = 0  # Those that an earlier run had done.


def stream_sweep(
    study: StudySource,
    path: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    where: str | list[str] | None = None,
    breakdown: bool = False,
    engine: Engine | str | None = None,
    scheduler: Any = None,
    threads: int | None = None,
    block_size: int = BLOCK_POINTS,
    progress: Progress | None = None,
) -> Streamed:
    """Write `sweep`'s table, or its rows that meet `where`, without holding it in memory.

    `path` is a .csv or .parquet file, or else a folder, which gets a Parquet file for each block. Called
    again on a folder, it works out only the blocks that are missing. The rest is as for `reduce_sweep`.
    """
    _suffix_of(path)
    study = load_study(study, overrides)
    condition = read_selection(study, where=where).where
    with open_stream(Sweeper(study, engine, breakdown), scheduler, threads, block_size, progress) as stream:
        return write_stream(stream, path, condition)


def write_stream(stream: Stream, path: str | os.PathLike[str], condition: Expr | None) -> Streamed:
    if (suffix := _suffix_of(path)) is None:
        return _to_folder(stream, condition, Path(path))
    with replacing(path) as temporary, temporary.open("wb") as file:
        stream.sample(needed_for=[condition] if condition else [])
        rows = (_to_csv if suffix == ".csv" else _to_parquet)(stream, condition, file)
    stream.warn()
    return Streamed(rows)


def _suffix_of(path: str | os.PathLike[str]) -> str | None:
    """None for a folder. Raises `InputError` for a file that cannot take a table."""
    return None if is_folder(path) or not Path(path).suffix else check_table_path(path)


def _schema(stream: Stream) -> pa.Schema:
    """That of the first row, with every part that a breakdown on the study's machines can have."""
    unwatched = copy.copy(stream)
    unwatched.progress = None
    (schema,) = unwatched.blocks(schema_of, [np.zeros(1, np.int64)])
    parts = [PART_PREFIX + part for machine in stream.study.machines for part in parts_of_time(machine)]
    unseen = [part for part in dict.fromkeys(parts) if stream.sweeper.breakdown and part not in schema.names]
    return pa.schema([*schema, *(pa.field(part, pa.float64()) for part in unseen)])


def _to_csv(stream: Stream, where: Expr | None, file: BinaryIO) -> int:
    rows = 0
    blocks = stream.blocks(partial(_csv, _schema(stream)), where=where)
    for index, ((header, *lines), count) in enumerate(blocks):
        file.writelines(lines if index else (header, *lines))
        rows += count
    return rows


def _to_parquet(stream: Stream, where: Expr | None, file: BinaryIO) -> int:
    tables, rows = stream.blocks(partial(to_arrow, _schema(stream)), where=where), 0
    first = next(tables)
    with pq.ParquetWriter(file, first.schema, **parquet_options(first)) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
            rows += len(table)
    return rows


def _to_folder(stream: Stream, where: Expr | None, path: Path) -> Streamed:
    """Tasks encode the blocks and this process writes them, so workers need not see its files."""
    study, sweeper, block_size = stream.study, stream.sweeper, stream.block_size
    identity = {
        "study": fingerprint(study),
        "where": where and str(where),
        "breakdown": sweeper.breakdown,
        "engine": _name_of(sweeper.engine),
        "release": release(),
        "uncertain": stream.uncertainty and digest((stream.uncertainty, objectives_of(study)[0])),
    }
    run, n_structures = sweeper.structures.run_length, len(sweeper.structures.designs)
    if run * n_structures == study.n_points and n_structures <= _MOST_SMALL_PARTS:
        block_size = min(block_size, run)  # Each structure's rows are consecutive, so a file holds one.
    with claim(path, identity, block_size, name=study.name, points=study.n_points) as folder:
        boxes = Boxes(study.shape, folder.block_size)
        finished = folder.finished_parts(len(boxes))
        rows, resumed = sum(finished.values()), sum(boxes[index].size for index in finished)
        if resumed < study.n_points:
            stream.sample(needed_for=[where] if where else [])
        if stream.progress:
            stream.progress(resumed)
        missing = (index for index in range(len(boxes)) if index not in finished)
        for index, (content, count) in _parts(stream, where, folder, boxes, missing):
            folder.write_part(index, content)
            rows += count
        folder.finish(rows)
    if folder.schema:  # A resumed run. The check for idle axes would compile every structure again.
        warn_of(stream.runner.caveats)
    else:
        stream.warn()
    return Streamed(rows, resumed)


def _parts(
    stream: Stream, where: Expr | None, folder: Folder, boxes: Boxes, indices: Iterator[int]
) -> Iterator[tuple[int, tuple[bytes, int]]]:
    """Each box's index, with its Parquet bytes and its number of rows.

    A box that compiles several new structures takes long. It is saved a structure at a time, so that an
    interrupted run loses little.
    """
    schema, uncompiled = folder.schema or _schema(stream), set(stream.sweeper.structures.designs)

    def compiles_several(index: int) -> bool:
        keys = {part.key for part in stream.sweeper.parts(boxes[index])} if uncompiled else set()
        n_new = len(keys & uncompiled)
        uncompiled.difference_update(keys)
        return n_new > 1

    for in_pieces, stretch in itertools.groupby(indices, compiles_several):
        if in_pieces:
            yield from (
                (index, _from_pieces(stream, where, folder, schema, index, boxes[index])) for index in stretch
            )
        else:
            box_indices, ahead = itertools.tee(stretch)
            spans = map(boxes.__getitem__, ahead)
            yield from zip(
                box_indices, stream.blocks(partial(_parquet, schema), spans, where=where), strict=True
            )


def _from_pieces(
    stream: Stream, where: Expr | None, folder: Folder, schema: pa.Schema, index: int, box: Box
) -> tuple[bytes, int]:
    grid = rows_of(box).reshape(box.shape)
    spans = [grid[part.index].ravel() for part in stream.sweeper.parts(box)]
    missing = [k for k in range(len(spans)) if not folder.has_piece(index, k)]
    if stream.progress:
        stream.progress(box.size - sum(len(spans[k]) for k in missing))
    made = stream.blocks(partial(_piece, schema), (spans[k] for k in missing), where=where)
    for k, content in zip(missing, made, strict=True):
        folder.write_piece(index, k, content)
    table = pa.concat_tables(folder.read_piece(index, k) for k in range(len(spans)))
    table = table.take(np.argsort(table.column(0).to_numpy())).remove_column(0)
    return parquet_bytes(table), len(table)


def _piece(schema: pa.Schema, block: TableBlock) -> bytes:
    return parquet_bytes(to_arrow(schema, block).add_column(0, " row ", pa.array(rows_of(block.span))))


def _parquet(schema: pa.Schema, block: TableBlock) -> tuple[bytes, int]:
    return parquet_bytes(to_arrow(schema, block)), block.span.size


def _csv(schema: pa.Schema, block: TableBlock) -> tuple[list[bytes], int]:
    """The header, then the lines."""
    from costmodel.outputs.csv_format import csv_batches

    return list(csv_batches(to_arrow(schema, block).to_pandas())), block.span.size


def _name_of(engine: Engine) -> str:
    if isinstance(engine, CompiledEngine):
        return engine.mode
    return engine.__name__ if isinstance(engine, type) else type(engine).__name__
