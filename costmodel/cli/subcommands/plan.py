"""`costmodel plan`: rank every layout of a training job."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from costmodel.cli.options import SET, read_overrides
from costmodel.cli.progress import progress_bar
from costmodel.cli.terminal import say

_SHOWN = 15  # Rows, on a terminal.
_SPLIT = ["tp", "pp", "dp", "cp", "ep"]


def run(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A config.json, or a name such as llama3-70b.")
    ],
    machine: Annotated[str, typer.Option("--machine", "-m", help="A preset or a file. It grows to --gpus.")],
    gpus: Annotated[int, typer.Option(min=1, help="The GPUs of the job.")],
    seq: Annotated[int, typer.Option(min=1, help="Tokens in a sequence.")],
    global_batch: Annotated[int, typer.Option(min=1, help="Sequences in a step.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A .csv or .parquet file.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the best layout's timeline and memory.")] = None,
    assignments: SET = None,
    top: Annotated[int | None, typer.Option(min=1, help="Keep so many of the fastest.")] = None,
    form: Annotated[
        Literal["table", "csv"] | None,
        typer.Option("--format", help="By default a table only on a terminal."),
    ] = None,
) -> None:
    """Rank every layout of a training job, and say what limits the best. Exits with 1 if none fits."""
    from costmodel.outputs.tables import check_table_path, print_table, write_table
    from costmodel.planning.planning import plan
    from costmodel.studies import load_study

    if output:
        check_table_path(output)
    if plot:
        from costmodel.outputs.figures import check_figure_path, save_figure

        check_figure_path(plot)
    with progress_bar(None, "Planning"):
        layouts = plan(model, machine, gpus, seq, global_batch, read_overrides(assignments))
    table = layouts.table[:top]
    if len(table) and output:
        write_table(table, output)
    elif len(table) and (form == "table" or (form is None and sys.stdout.isatty())):
        shown = table if top else table.drop_duplicates(_SPLIT)[:_SHOWN]
        narrow = shown.drop(columns=["parameters", *table.filter(like="exposed_s.")])
        print_table(narrow, load_study(layouts.study()), "table")
        if not top:
            print(f"Each row is the fastest of its {', '.join(_SPLIT)}. For all, give -o FILE or --top N.")
    elif len(table):
        print_table(table, form="csv")
    sys.stdout.flush()
    say(*layouts.verdict.split("\n"))
    if not len(table):
        raise typer.Exit(1)
    if plot:
        save_figure(layouts.plot(), plot)
