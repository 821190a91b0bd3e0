"""`costmodel synthesize`: a schedule as an MSCCL file."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from costmodel.cli.options import MAX_STEPS, SET, STUDY, open_study
from costmodel.cli.terminal import say


def run(
    study: STUDY,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The .xml file to write. By default, standard output."),
    ] = None,
    assignments: SET = None,
    row: Annotated[int | None, typer.Option(help="The row of the study's table, from 0.")] = None,
    max_steps: MAX_STEPS = 64,
) -> None:
    """Find a schedule for the machine, or take that of the study's algorithm, and write it as MSCCL XML."""
    from costmodel.export import synthesize
    from costmodel.inputs.units import format_time
    from costmodel.outputs.wording import counted

    synthesis = synthesize(open_study(study, assignments), output, row=row, max_steps=max_steps)
    if output is None:
        print(synthesis.to_msccl(), end="", flush=True)
    schedule = synthesis.schedule
    say(
        f"{synthesis.algorithm} on {counted(schedule.n_ranks, 'rank')}, verified: "
        f"{counted(schedule.n_messages, 'message')} in {format_time(synthesis.time_s)}. "
        f"No algorithm can beat {format_time(synthesis.bound_s)}."
    )
    if synthesis.made_for:
        say(f"made for {synthesis.made_for}")
    for note in synthesis.notes:
        say(f"note: {note}")
    if output:
        say(f"wrote {output}")
