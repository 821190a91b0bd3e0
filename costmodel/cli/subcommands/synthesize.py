"""`costmodel synthesize`: a schedule as an MSCCL file."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from costmodel.cli.options import SET, STUDY, open_study
from costmodel.outputs.escape import terminal_text


def run(
    study: STUDY,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The .xml file to write. By default, standard output."),
    ] = None,
    assignments: SET = None,
    row: Annotated[int | None, typer.Option(help="The row of the study's table, from 0.")] = None,
) -> None:
    """Find a schedule for the machine, or take that of the study's algorithm, and write it as MSCCL XML."""
    from costmodel.export import synthesize
    from costmodel.inputs.units import format_time
    from costmodel.outputs.wording import counted

    found = synthesize(open_study(study, assignments), output, row=row)
    if output is None:
        print(found.to_msccl(), end="", flush=True)
    schedule = found.schedule
    messages = [
        f"{found.algorithm} on {counted(schedule.n_ranks, 'rank')}, verified: "
        f"{counted(schedule.n_messages, 'message')} in {format_time(found.time_s)}. "
        f"No algorithm can beat {format_time(found.bound_s)}.",
        found.made_for and f"made for {found.made_for}",
        output and f"wrote {output}",
    ]
    for message in filter(None, messages):
        print(terminal_text(str(message)), file=sys.stderr)
