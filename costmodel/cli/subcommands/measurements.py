"""`costmodel measurements`: benchmark output to one table."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from costmodel.cli.reading_report import reading_report
from costmodel.cli.terminal import say
from costmodel.outputs.files import write_text
from schedules.errors import InputError


def run(
    files: Annotated[list[Path], typer.Argument(help="Logs, nccl-tests JSON or CSV files.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The CSV file to write.")] = None,
    collective: Annotated[str | None, typer.Option(help="For runs that do not name theirs.")] = None,
    ranks: Annotated[int | None, typer.Option(help="Ranks in all, in place of the file's.")] = None,
    nodes: Annotated[int | None, typer.Option(help="Nodes, in place of the file's.")] = None,
) -> None:
    """Turn nccl-tests, rccl-tests and OSU output into one table of timings."""
    from costmodel.measurements import read_measurements

    if output and output.suffix.lower() in (".parquet", ".json", ".xlsx"):
        raise InputError(f"{output}: measurements are written as CSV. Give a name that ends in .csv.")
    measurements = read_measurements(files, collective, ranks, nodes)
    text = measurements.table.to_csv(index=False, lineterminator="\n")
    if output is None:
        sys.stdout.write(text)
        sys.stdout.flush()
    elif os.path.exists(output) and any(os.path.samefile(output, file) for file in files):
        raise InputError(f"{output} is also one of the files to read. Give the output another name.")
    else:
        write_text(output, text)
    say(*reading_report(measurements))
