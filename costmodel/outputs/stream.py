"""`stream_sweep`: a table of any size, written a block at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

from costmodel.inputs.fields import read_whole
from costmodel.jobs.job import Engine
from costmodel.outputs.files import replacing
from costmodel.outputs.folder import claim
from costmodel.outputs.tables import check_table_path, is_folder
from costmodel.studies import StudySource, load_study
from costmodel.sweeps.blocks import Block, box_block, first_row, size_of, to_arrow
from costmodel.sweeps.fingerprint import fingerprint, release
from costmodel.sweeps.grid import BLOCK_POINTS, Box, Boxes
from costmodel.sweeps.reduce import warn_if_uncertain, warn_of_sweep
from costmodel.sweeps.runners import Runner, once, open_runner, share
from costmodel.sweeps.selection import Selection, read_selection
from costmodel.sweeps.sweeper import Columns, Progress, Sweeper
from costmodel.sweeps.table import to_frame

R = TypeVar("R")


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
    engine: Engine | None = None,
    scheduler: Any = None,
    threads: int | None = None,
    block_size: int = BLOCK_POINTS,
    progress: Progress | None = None,
) -> Streamed:
    """Write `sweep`'s table, or its rows that meet `where`, without holding it in memory.

    `path` is a .csv or .parquet file, or else a folder, which gets a Parquet file for each block. Called
    again on a folder, it works out only the blocks that are missing. The rest is as for `reduce_sweep`.
    """
    to_folder = is_folder(path) or not Path(path).suffix
    suffix = None if to_folder else check_table_path(path)
    study = load_study(study, overrides)
    selection, block_size = read_selection(study, where=where), read_whole(block_size, "block_size")
    sweeper = Sweeper(study, engine, breakdown)
    warn_if_uncertain(study)
    with open_runner(sweeper, scheduler, threads) as runner:
        stream = _Stream(sweeper, runner, selection, progress or (lambda count: None))
        block_size = share(runner, study.n_points, block_size)
        if to_folder:
            streamed = stream.to_folder(Path(path), block_size)
        else:
            with replacing(path) as temporary, temporary.open("wb") as file:
                write = stream.to_csv if suffix == ".csv" else stream.to_parquet
                streamed = write(file, Boxes(study.shape, block_size))
        warn_of_sweep(runner)
    return streamed


class _Stream:
    """Tasks encode the blocks and this process writes them, so workers need not see its files."""

    def __init__(self, sweeper: Sweeper, runner: Runner, selection: Selection, progress: Progress) -> None:
        self.sweeper, self.runner, self.selection, self.progress = sweeper, runner, selection, progress

    def to_folder(self, path: Path, block_size: int) -> Streamed:
        study, engine = self.sweeper.study, self.sweeper.engine
        identity = {
            "study": fingerprint(study),
            "where": self.selection.where and str(self.selection.where),
            "breakdown": self.sweeper.breakdown,
            "engine": getattr(engine, "__name__", type(engine).__name__),
            "release": release(),
        }
        with claim(path, identity, block_size) as folder:
            boxes = Boxes(study.shape, folder.block_size)
            finished = folder.finished_parts(len(boxes))
            rows, resumed = sum(finished.values()), sum(boxes[index].size for index in finished)
            self.progress(resumed)
            missing = (index for index in range(len(boxes)) if index not in finished)
            todo = (boxes[index] for index in range(len(boxes)) if index not in finished)
            for index, (content, count) in zip(missing, self._encoded(_as_parquet, todo), strict=True):
                # Not before there is a part: a run that fails at once leaves the folder free for the next.
                folder.note(
                    name=study.name, points=study.n_points, parts=len(boxes), rows=None, complete=False
                )
                folder.write_part(index, len(boxes), content)
                rows += count
            folder.note(rows=rows, complete=True)
        return Streamed(rows, resumed)

    def to_csv(self, file: BinaryIO, boxes: Boxes) -> Streamed:
        rows = 0
        for index, ((header, *lines), count) in enumerate(self._encoded(_as_csv, boxes)):
            file.writelines(lines if index else (header, *lines))
            rows += count
        return Streamed(rows)

    def to_parquet(self, file: BinaryIO, boxes: Boxes) -> Streamed:
        import pyarrow.parquet as pq

        tables = iter(self._encoded(to_arrow, boxes))
        table, rows = next(tables)
        with pq.ParquetWriter(file, table.schema) as writer:
            writer.write_table(table)
            for table, count in tables:
                writer.write_table(table)
                rows += count
        return Streamed(rows)

    def _encoded(
        self, encode: Callable[[Block, Columns], R], boxes: Iterable[Box]
    ) -> Iterable[tuple[R, int]]:
        """Each box as `encode` gives it, with its count of rows."""
        task = partial(_encode_box, encode, once(self.runner, first_row, None), self.selection)
        for content, n_rows, n_points in self.runner.map(task, boxes):
            yield content, n_rows
            self.progress(n_points)


def _encode_box(
    encode: Callable[[Block, Columns], R], pattern: Columns, selection: Selection, sweeper: Sweeper, box: Box
) -> tuple[R, int, int]:
    block = box_block(pattern, selection, sweeper, box)
    return encode(block, pattern), size_of(block), box.size


def _as_parquet(block: Block, pattern: Columns) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    pq.write_table(to_arrow(block, pattern), sink)
    return bytes(sink.getvalue())


def _as_csv(block: Block, _: Columns) -> list[bytes]:
    """The header, then the lines."""
    from costmodel.outputs.csv_format import csv_batches

    return list(csv_batches(to_frame([block], size_of(block))))
