"""A table of results to a file, or to standard output."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TextIO

from costmodel.outputs.files import check_output, replacing
from schedules.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from costmodel.studies import Study
    from costmodel.sweeps.frames import Table

_STANDARD_OUTPUT = ("-", "/dev/stdout", "/dev/fd/1")


def is_folder(path: str | os.PathLike[str]) -> bool:
    """A name that ends in a slash, or a folder that exists."""
    return os.fspath(path).endswith(("/", os.sep)) or os.path.isdir(path)


def check_table_path(path: str | os.PathLike[str]) -> str:
    """Refuse a path that `write_table` would refuse. Call it before the work. Returns the suffix."""
    if os.fspath(path) in _STANDARD_OUTPUT:
        raise InputError(
            f"{path} is not a file. For CSV on standard output, give --format csv in place of -o."
        )
    return check_output(path, (".csv", ".parquet"), "a table")


def write_table(table: pd.DataFrame | Table, path: str | os.PathLike[str]) -> None:
    """Replace a .csv or .parquet file. The index is left out."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from costmodel.outputs.parquet_format import parquet_options, schema_of, to_arrow
    from costmodel.sweeps.frames import Table

    suffix = check_table_path(path)
    if isinstance(table, Table) and (suffix == ".csv" or table.attrs):
        table = table.frame
    with replacing(path) as temporary, open(temporary, "wb") as file:
        if suffix == ".csv":
            from costmodel.outputs.csv_format import csv_batches

            file.writelines(csv_batches(table))
            return
        if isinstance(table, Table):
            columns = to_arrow(schema_of(table.block), table.block)
        else:
            columns = pa.Table.from_pandas(table, preserve_index=False, nthreads=1)
        pq.write_table(columns, file, write_statistics=False, **parquet_options(columns))


def print_table(
    table: pd.DataFrame,
    study: Study | None = None,
    form: Literal["table", "csv"] | None = None,
    file: TextIO | None = None,
    only_in_csv: Sequence[str] = (),
) -> None:
    """On a terminal, aligned and in the study's units, or a summary if it is long; elsewhere, all as CSV.

    `form` forces either. `file` is standard output by default. The aligned table leaves out the columns
    `only_in_csv`.
    """
    file = file or sys.stdout
    if form == "table" or (form is None and file.isatty()):
        from costmodel.outputs.readable import table_text

        file.write(table_text(table.drop(columns=list(only_in_csv)), study))
    else:
        from costmodel.outputs.csv_format import csv_batches

        file.writelines(batch.decode() for batch in csv_batches(table))
    file.flush()
