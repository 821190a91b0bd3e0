"""`costmodel import`: a machine file from another tool's files."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from costmodel.cli.terminal import say
from costmodel.outputs.wording import counted
from schedules.errors import InputError


def run(
    files: Annotated[
        list[Path],
        typer.Argument(help="NCCL's topology dump, or ASTRA-sim's network and system files; and any trace."),
    ],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The machine file to write.")] = None,
    nodes: Annotated[int | None, typer.Option(help="How many of the dump's nodes there are.")] = None,
    study: Annotated[
        Path | None, typer.Option(help="Also write a study: of the trace, or else of a range of sizes.")
    ] = None,
) -> None:
    """Write a machine file from NCCL's topology dump or ASTRA-sim's inputs."""
    from costmodel.importing import import_machine

    if study and not output:
        raise InputError("a study needs the machine in a file. Add -o machine.yaml.")
    imported = import_machine(files, nodes)
    messages = [f"note: {note}" for note in imported.notes]
    if output:
        imported.write(output, study)
        command = ["sweep", str(study)] if study else ["predict", "-m", str(output), "--size", "1GiB"]
        ranks = counted(imported.machine.n_ranks, "rank")
        messages.append(f"Wrote {output}, of {ranks}. Try: costmodel {shlex.join(command)}")
    else:
        print(imported.text, end="", flush=True)
    say(*messages)
