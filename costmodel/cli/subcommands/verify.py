"""`costmodel verify`: check that an algorithm does its collective."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from costmodel.outputs.escape import terminal_text
from schedules.errors import InputError


def run(
    algorithm: Annotated[str, typer.Argument(help="A built-in, an MSCCL file.xml or file.py:function.")],
    collective: Annotated[str | None, typer.Option(help="By default the file's own, or all_reduce.")] = None,
    ranks: Annotated[int | None, typer.Option(help="By default the file's own, or 8.")] = None,
    shape: Annotated[str | None, typer.Option(help="Levels, innermost first, such as 8x4.")] = None,
    chunks: Annotated[int, typer.Option(help="The pipeline's depth.")] = 1,
    root: Annotated[str | None, typer.Option(help="A rank, or for lrab center or corner.")] = None,
    show: Annotated[bool, typer.Option("--print", help="Print every step, even of a wrong one.")] = False,
) -> None:
    """Check that an algorithm delivers every contribution once, with no deadlock or race."""
    from costmodel.inputs.units import read_shape
    from schedules import VerificationError, build, format_schedule, verify
    from schedules.custom import CustomAlgorithm
    from schedules.custom.building import algorithm_of

    if ranks is not None and shape is not None:
        raise InputError("--ranks and --shape both give the number of ranks. Leave one out.")
    found = algorithm_of(algorithm)
    if chunks > 1 and not found.pipelined:
        print(terminal_text(f"warning: {found.name} does not use chunks."), file=sys.stderr)
    group = ranks if shape is None else read_shape(shape, "--shape")
    try:
        schedule = build(found, collective, group, _root(root), chunks)
        if not isinstance(found, CustomAlgorithm):  # A user's own is verified as it is built.
            verify(schedule)
    except VerificationError as error:
        if show and error.schedule is not None:
            _print(format_schedule(error.schedule))
        print(terminal_text(f"failed: {error}"), file=sys.stderr)
        raise typer.Exit(1) from None
    if show:
        _print(format_schedule(schedule))
    assert schedule.request is not None
    _print(
        f"{found.name} is a correct {schedule.request.collective} on {_count(schedule.n_ranks, 'rank')}: "
        f"{_count(len(schedule), 'step')}, {_count(schedule.n_messages, 'message')}, "
        f"{_count(schedule.n_lanes, 'lane')}."
    )


def _root(text: str | None) -> int | str | None:
    try:
        return None if text is None else int(text)
    except ValueError:
        return text


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _print(text: str) -> None:
    print("\n".join(map(terminal_text, text.split("\n"))), flush=True)
