"""`costmodel serve`: rank the deployments of a model."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from costmodel.cli.options import SET, read_overrides
from costmodel.cli.progress import progress_bar
from costmodel.cli.terminal import say

_SHOWN = 10  # Rows, on a terminal.


def run(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A config.json, or a name such as llama3-70b.")
    ],
    machine: Annotated[str, typer.Option("--machine", "-m", help="A preset or a file. It grows to --gpus.")],
    gpus: Annotated[int, typer.Option(min=1, help="The most GPUs to use.")],
    input_tokens: Annotated[int, typer.Option("--input", min=1, help="Tokens in a mean prompt.")],
    output_tokens: Annotated[int, typer.Option("--output", min=1, help="Tokens in a mean answer.")],
    ttft: Annotated[str | None, typer.Option(help="The longest mean time to the first token, as 2s.")] = None,
    tpot: Annotated[str | None, typer.Option(help="The longest mean time per output token, as 30ms.")] = None,
    file: Annotated[Path | None, typer.Option("-o", "--table", help="A .csv or .parquet file.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Plot tokens/s per GPU against per user.")] = None,
    assignments: SET = None,
    top: Annotated[int | None, typer.Option(min=1, help="Keep so many of the best.")] = None,
    form: Annotated[
        Literal["table", "csv"] | None,
        typer.Option("--format", help="By default a table only on a terminal."),
    ] = None,
) -> None:
    """Rank a model's deployments, and say what limits the best. Exits with 1 if none meets the targets."""
    from costmodel.deploying.serving import serve, varying_columns
    from costmodel.outputs.tables import check_table_path, print_table, write_table
    from costmodel.studies import load_study

    if file:
        check_table_path(file)
    if plot:
        from costmodel.outputs.figures import check_figure_path, save_figure

        check_figure_path(plot)
    with progress_bar(None, "Searching"):
        plan = serve(
            model, machine, gpus, input_tokens, output_tokens, ttft, tpot, read_overrides(assignments)
        )
    table = plan.table[:top]
    if file:
        write_table(table, file)
    elif len(table) and (form == "table" or (form is None and sys.stdout.isatty())):
        print_table(varying_columns(table[: top or _SHOWN]), load_study(plan.study()), "table")
    elif len(table):
        print_table(table, form="csv")
    say(*plan.verdict.split("\n"))
    if plot and len(plan.front):
        save_figure(plan.plot(), plot)
    if not len(table):
        raise typer.Exit(1)
