"""`costmodel tuner`: write a file for NCCL's example tuner plugin."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from costmodel.cli.terminal import say
from costmodel.outputs.files import check_output


def run(
    machine: Annotated[str, typer.Option("--machine", "-m", help="A preset or a file, with a library.")],
    ranks: Annotated[
        list[str] | None,
        typer.Option(metavar="N", help="A communicator's ranks; all by default. May be repeated."),
    ] = None,
    nodes: Annotated[int | None, typer.Option(help="Spread the ranks evenly over so many nodes.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The .conf file to write.")] = None,
    dtype: Annotated[str, typer.Option(help="The element type that matters most.")] = "bf16",
    error: Annotated[
        str | None, typer.Option(help="Keep NCCL's choice within this share, such as 10%.")
    ] = None,
) -> None:
    """Write the fastest algorithm and protocol for each range of sizes, for NCCL's tuner plugin."""
    from costmodel.cli.progress import progress_bar
    from costmodel.tuning import tuner

    if output:
        check_output(output, (".conf", ".csv", ".txt"), "a tuner's file")
    counts = [count for given in ranks for count in given.split(",")] if ranks else None
    with progress_bar(None, "Tuning"):
        tuning = tuner(machine, counts, nodes=nodes, dtype=dtype, error=error)
    if output:
        tuning.save(output)
    else:
        sys.stdout.write(tuning.to_conf())
        sys.stdout.flush()
    say(*(f"warning: {note}" for note in tuning.notes), *str(tuning).split("\n"))
