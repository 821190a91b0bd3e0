"""`costmodel calibrate`: fit a machine to benchmark output."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from costmodel.cli.options import SET, read_overrides
from costmodel.cli.terminal import say
from costmodel.outputs.files import check_output
from schedules.errors import InputError


def run(
    files: Annotated[list[Path], typer.Argument(help="Logs, CSV files, or JSON of nccl-tests or vLLM.")],
    machine: Annotated[str, typer.Option(help="The machine to start from: a preset or a file.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The machine file to write.")] = None,
    free: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Fit only this setting. May be repeated.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw measured against predicted in this file.")] = None,
    algorithm: Annotated[str | None, typer.Option(help="The algorithm that was measured, if known.")] = None,
    collective: Annotated[str | None, typer.Option(help="For runs that do not name theirs.")] = None,
    ranks: Annotated[int | None, typer.Option(help="Ranks in all, in place of the file's.")] = None,
    nodes: Annotated[int | None, typer.Option(help="Nodes, in place of the file's.")] = None,
    held_out: Annotated[bool, typer.Option(help="Also measure the error on rows left out.")] = True,
    seed: Annotated[int, typer.Option(help="For the fit's random starts.")] = 0,
    assignments: SET = None,
) -> None:
    """Fit a machine to benchmarks of collectives, training steps or serving runs, and give its error."""
    from costmodel.calibration import Calibration, calibrate
    from costmodel.calibration.serving.calibrating import ServingCalibration, calibrate_serving
    from costmodel.calibration.serving.reading import holds_serving
    from costmodel.calibration.steps.calibrating import StepCalibration, calibrate_steps
    from costmodel.calibration.steps.reading import holds_steps
    from costmodel.cli.reading_report import reading_report
    from costmodel.measurements import read_measurements
    from costmodel.outputs.figures import check_figure_path, save_figure

    if output:
        check_output(output, (".yaml", ".yml"), "a machine")
        if os.path.exists(output) and any(os.path.exists(f) and os.path.samefile(output, f) for f in files):
            raise InputError(f"{output} is also one of the files to read. Give the output another name.")
    if plot:
        check_figure_path(plot)
    names = [name for given in free for name in given.split(",")] if free else None
    title = output.stem if output else None
    result: Calibration | StepCalibration | ServingCalibration
    serves, trains = any(map(holds_serving, files)), any(map(holds_steps, files))
    if (serves or trains) and (algorithm or collective or ranks or nodes):
        what = "serving runs" if serves else "training steps"
        raise InputError(f"--algorithm, --collective, --ranks and --nodes do not go with {what}.")
    if assignments and not serves:
        raise InputError("--set gives the keys that serving runs lack, and these files have no such runs.")
    if serves:
        settings = read_overrides(assignments)
        result = calibrate_serving(files, machine, names, settings, held_out=held_out, name=title)
    elif trains:
        result = calibrate_steps(files, machine, names, held_out=held_out, name=title)
    else:
        measurements = read_measurements(files, collective, ranks, nodes)
        say(*reading_report(measurements))
        result = calibrate(
            measurements,
            machine,
            names,
            algorithm=algorithm,
            held_out=held_out,
            sources=files,
            name=title,
            seed=seed,
        )
    if output:
        result.save(output)
    else:
        sys.stdout.write(result.to_yaml())
        sys.stdout.flush()
    if plot:
        save_figure(result.plot(), plot)
    say(*(f"warning: {note}" for note in result.notes), *str(result).split("\n"))
