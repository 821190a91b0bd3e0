"""`costmodel place`: print and draw tensors' shards, and each memory's use."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from costmodel.cli.options import SET, read_overrides
from costmodel.cli.terminal import say, show
from schedules.errors import InputError

_SHOWN = 16


def run(
    study: Annotated[
        str | None, typer.Argument(metavar="[STUDY]", help="A study with tensors. Or give --shape.")
    ] = None,
    assignments: SET = None,
    tensor: Annotated[str | None, typer.Option(help="List only this tensor, with all its shards.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw to a .png, .svg or .pdf file.")] = None,
    shape: Annotated[str | None, typer.Option(help="Without a study: a shape, such as 1024x512.")] = None,
    machine: Annotated[str | None, typer.Option(help="A preset or a file; sip6 by default.")] = None,
    placement: Annotated[
        list[str] | None,
        typer.Option(metavar="LEVEL=POLICY", help="Such as pe=column_wise, or one policy for all ranks."),
    ] = None,
    tile: Annotated[str | None, typer.Option(help="For a tiled policy, such as 256x128.")] = None,
    dtype: Annotated[str | None, typer.Option(help="fp16 by default.")] = None,
    memory: Annotated[str | None, typer.Option(help="The machine's home by default.")] = None,
) -> None:
    """Print and draw tensors' shards and each memory's use. Exits with 1 if they do not fit."""
    from costmodel.inputs.units import read_shape
    from costmodel.outputs.shards_text import describe
    from costmodel.studies import load_study
    from costmodel.workloads.tensors.survey import survey

    flags = {"shape": shape, "placement": placement or None, "tile": tile, "dtype": dtype, "memory": memory}
    given = [flag for flag, value in (flags | {"machine": machine}).items() if value is not None]
    if study is not None and given:
        raise InputError(f"--{given[0]} describes a tensor without a study. Change a study with --set.")
    if study is None and shape is None:
        raise InputError("Give a study, or a tensor: --shape 1024x512 --placement pe=column_wise.")
    if plot is not None:
        from costmodel.outputs.figures import check_figure_path

        check_figure_path(plot)
    entry: dict[str, Any] = flags | {"placement": _placement(placement or [])}
    entry |= {key: read_shape(entry[key], f"--{key}") for key in ("shape", "tile") if entry[key] is not None}
    source = {"machine": machine or "sip6", "tensors": {"tensor": entry}} if study is None else study
    opened = load_study(source, read_overrides(assignments))
    placed = survey(opened, tensor)

    if opened.n_points > 1:
        say(f"note: this is the first of {opened.n_points:,} points. Choose another with --set.")
    lines = describe(placed, None if len(placed.tensors) == 1 or tensor else _SHOWN)
    show(*lines)
    if plot is not None:
        from costmodel.outputs.figures import save_figure
        from costmodel.outputs.shards import draw

        save_figure(draw(placed), plot)
    if placed.overfull:
        say(f"failed: the tensors do not fit in {' or '.join(placed.overfull)}.")
        raise typer.Exit(1)


def _placement(options: list[str]) -> dict[str, str] | str:
    entries = [entry.strip() for option in options for entry in option.split(",")]
    if len(entries) == 1 and "=" not in entries[0]:
        return entries[0]
    policies = {}
    for entry in entries:
        level, equals, policy = (part.strip() for part in entry.partition("="))
        if not (level and equals and policy) or level in policies:
            raise InputError(
                f'--placement has "{entry}". Give each level one policy, such as pe=column_wise.'
            )
        policies[level] = policy
    return policies
