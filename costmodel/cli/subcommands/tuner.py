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
    nodes: Annotated[
        list[str] | None,
        typer.Option(metavar="N", help="Spread the ranks over so many nodes. Once, or for each --ranks."),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The .conf file to write.")] = None,
    dtype: Annotated[str, typer.Option(help="The element type that matters most.")] = "bf16",
    error: Annotated[
        str | None, typer.Option(help="Keep NCCL's choice within this share, such as 10%.")
    ] = None,
    no_fp8: Annotated[
        bool, typer.Option("--no-fp8", help="The job sums no fp8, so rules may name long rings.")
    ] = False,
) -> None:
    """Write the fastest algorithm and protocol for each range of sizes, for NCCL's tuner plugin."""
    from costmodel.cli.progress import progress_bar
    from costmodel.tuning import tuner

    if output:
        check_output(output, (".conf", ".csv", ".txt"), "a tuner's file")
    with progress_bar(None, "Tuning"):
        tuning = tuner(
            machine,
            _counts(ranks),
            nodes=_counts(nodes),
            dtype=dtype,
            error=error,
            fp8=False if no_fp8 else None,
        )
    if output:
        tuning.save(output)
    else:
        sys.stdout.write(tuning.to_conf())
        sys.stdout.flush()
    say(*(f"warning: {note}" for note in tuning.notes), *str(tuning).split("\n"))


def _counts(given: list[str] | None) -> list[str] | None:
    return [count for text in given for count in text.split(",")] if given else None
