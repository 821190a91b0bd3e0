"""`costmodel trace`: the event engine's timeline of one point."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from costmodel.cli.options import SET, STUDY, open_study
from costmodel.cli.progress import progress_bar
from costmodel.cli.terminal import say
from schedules.errors import InputError


def run(
    study: STUDY,
    assignments: SET = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The Chrome trace to write, a .json file.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="The Gantt picture to write: .png, .svg or .pdf.")] = None,
) -> None:
    """Simulate one point, and write its timeline for Perfetto or as a picture."""
    if output is None and plot is None:
        raise InputError("there is nothing to write. Give -o trace.json, --plot gantt.png, or both.")
    if output and output.suffix.lower() != ".json":
        raise InputError(f"{output}: a trace is written as JSON. Give a name that ends in .json.")

    from costmodel.inputs.units import format_time
    from validation import trace, write_chrome_trace, write_gantt
    from validation.traces.gantt import check_picture_name

    if plot:
        check_picture_name(plot)
    with progress_bar(None, "Simulating"):
        timeline = trace(open_study(study, assignments))
    messages = [f"{timeline.title}: {format_time(timeline.run.time)}"]
    if output:
        write_chrome_trace(timeline, output)
        messages.append(f"wrote {output}; open it at ui.perfetto.dev")
    if plot:
        write_gantt(timeline, plot)
        messages.append(f"wrote {plot}")
    say(*messages)
