"""`costmodel plan`: rank the layouts of a training job."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from costmodel.cli.options import SET, read_overrides
from costmodel.cli.progress import progress_bar
from costmodel.cli.terminal import say
from schedules.errors import InputError

if TYPE_CHECKING:
    from costmodel.planning.planning import TrainingPlan

_SHOWN = 15  # Rows, on a terminal.
_RESULTS = ("time_s", "tokens_per_s", "mfu", "memory_bytes", "bubble_s", "exposed_s", "train_days")


def run(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A config.json, or a name such as llama3-70b.")
    ],
    machine: Annotated[str, typer.Option("--machine", "-m", help="A preset or a file. It grows to --gpus.")],
    gpus: Annotated[int, typer.Option(min=1, help="The GPUs of the job.")],
    seq: Annotated[int, typer.Option(min=1, help="Tokens in a sequence.")],
    global_batch: Annotated[int, typer.Option(min=1, help="Sequences in a step.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A .csv or .parquet file.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the row's timeline and memory.")] = None,
    assignments: SET = None,
    top: Annotated[int | None, typer.Option(min=1, help="Keep so many of the best.")] = None,
    row: Annotated[
        int | None, typer.Option(min=0, help="The row to draw and to give flags for. By default the best.")
    ] = None,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Price every layout. A large job needs some keys fixed.")
    ] = False,
    form: Annotated[
        Literal["table", "csv", "megatron"] | None,
        typer.Option("--format", help="By default a table only on a terminal. megatron prints only flags."),
    ] = None,
) -> None:
    """Rank a training job's layouts, with Megatron-LM's flags for the best. Exits with 1 if none fits."""
    from costmodel.outputs.tables import check_table_path, print_table, write_table
    from costmodel.planning.planning import plan

    if output:
        check_table_path(output)
    if plot:
        from costmodel.outputs.figures import check_figure_path, save_figure

        check_figure_path(plot)
    with progress_bar(None, "Planning"):
        layouts = plan(model, machine, gpus, seq, global_batch, read_overrides(assignments), None, exhaustive)
    table = layouts.table[:top]
    if table.empty:
        say(*layouts.verdict.split("\n"))
        raise typer.Exit(1)
    if output:
        write_table(table, output)
    if form == "megatron":
        print(layouts.megatron_flags(row))
    elif form == "table" or (form is None and not output and sys.stdout.isatty()):
        _print_briefly(layouts, top)
    elif form or not output:
        print_table(table, form="csv")
    sys.stdout.flush()
    say(*layouts.verdict.split("\n"))
    if form != "megatron" and (row is not None or layouts.table.megatron.any()):
        say(_flags_line(layouts, row))
    if plot:
        save_figure(layouts.plot(row or 0), plot)


def _print_briefly(layouts: TrainingPlan, top: int | None) -> None:
    from costmodel.layouts.space import Split, telling_keys
    from costmodel.outputs.tables import print_table
    from costmodel.studies import load_study

    table = layouts.table[:top] if top else layouts.table.drop_duplicates(list(Split._fields))[:_SHOWN]
    results = [title for title in _RESULTS if title in table]
    shown = table[[*telling_keys(table.to_dict("records")), *results]].reset_index(names="row")
    print_table(shown, load_study(layouts.study()), "table")
    if not top:
        print(f"Each row is the best of its {', '.join(Split._fields)}. For more, give -o FILE or --top N.")


def _flags_line(layouts: TrainingPlan, row: int | None) -> str:
    from costmodel.planning.verdicts import first_for_megatron

    if row is None:
        row = first_for_megatron(layouts.table)
    layouts.study(row)  # It refuses a row that is not there.
    try:
        return f"Megatron-LM's flags for row {row}: {layouts.megatron_flags(row)}"
    except InputError as error:
        return f"Row {row} has no flags: {error}"
