"""`costmodel verify`: check that an algorithm does its collective."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from costmodel.cli.options import EXPERTS, MAX_NODES, MAX_STEPS, TOP_K
from costmodel.cli.progress import progress_bar
from costmodel.cli.terminal import say, show
from costmodel.outputs.wording import counted
from schedules.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Iterator

    from schedules import Schedule
    from schedules.algorithm import Algorithm
    from schedules.site import Site


def run(
    algorithm: Annotated[str, typer.Argument(help="A built-in, an MSCCL file.xml or file.py:function.")],
    collective: Annotated[str | None, typer.Option(help="By default the file's own, or all_reduce.")] = None,
    ranks: Annotated[int | None, typer.Option(help="By default the file's own, or 8.")] = None,
    shape: Annotated[str | None, typer.Option(help="Levels, innermost first, such as 8x4.")] = None,
    machine: Annotated[
        str | None, typer.Option("--machine", "-m", help="A preset or a file: check it on those links.")
    ] = None,
    over: Annotated[
        str | None, typer.Option(help="The machine's levels that take part, such as cube,sip.")
    ] = None,
    chunks: Annotated[int, typer.Option(help="The pipeline's depth.")] = 1,
    root: Annotated[str | None, typer.Option(help="A rank, or for lrab center or corner.")] = None,
    top_k: TOP_K = None,
    experts: EXPERTS = None,
    max_nodes: MAX_NODES = None,
    steps: Annotated[bool, typer.Option("--print", help="Print every step, even of a wrong one.")] = False,
    max_steps: MAX_STEPS = 64,
) -> None:
    """Check that an algorithm delivers every contribution once, with no deadlock or race."""
    from costmodel.inputs.units import read_shape
    from costmodel.programs.collective import read_routing
    from schedules import VerificationError, build, format_schedule, verify
    from schedules.custom import CustomAlgorithm
    from schedules.custom.building import algorithm_of, build_on

    if ranks is not None and shape is not None:
        raise InputError("--ranks and --shape both give the number of ranks. Leave one out.")
    if machine is not None and shape is not None:
        raise InputError("--machine and --shape both give the levels. Leave one out.")
    if machine is None and over is not None:
        raise InputError("--over names levels of a machine. Give --machine too.")
    chosen = algorithm_of(algorithm)
    if chunks > 1 and not chosen.pipelined:
        say(f"warning: {chosen.name} does not use chunks.")
    group = ranks if shape is None else read_shape(shape, "--shape")
    routing = read_routing({"top_k": top_k, "experts": experts, "max_nodes": max_nodes})
    try:
        with progress_bar(None, "Verifying"):
            for site in [None] if machine is None else _sites(machine, over, ranks, chosen):
                if site is None:
                    schedule = build(chosen, collective, group, _root(root), chunks, routing)
                else:
                    schedule = build_on(site, chosen, collective, _root(root), chunks, routing)
                    _check_switches(site, schedule)
                if not isinstance(chosen, CustomAlgorithm):  # A user's own is verified as it is built.
                    verify(schedule)
                if site and not site.was_seen:  # It never looked at the links, so all groups are alike.
                    break
    except VerificationError as error:
        if steps and error.schedule is not None:
            show(*format_schedule(error.schedule).split("\n"))
        say(f"failed: {error}")
        raise typer.Exit(1) from None
    if steps:
        show(*format_schedule(schedule).split("\n"))
    _check_runtime_limits(chosen, max_steps)
    assert schedule.request is not None
    of_machine = f" of {machine}" if machine else ""
    show(
        f"{chosen.name} is a correct {schedule.request.collective} on {counted(schedule.n_ranks, 'rank')}"
        f"{of_machine}: {counted(len(schedule), 'step')}, "
        f"{counted(schedule.n_messages, 'message')}, "
        f"{counted(schedule.n_lanes, 'lane')}."
    )


def _check_runtime_limits(algorithm: Algorithm, max_steps: int) -> None:
    """An MSCCL file must also be one that its runtimes can load."""
    from schedules.custom import CustomAlgorithm
    from schedules.custom.msccl import MscclFile
    from schedules.custom.msccl_limits import (
        NO_LIMITS,
        DoesNotLoad,
        check_gpu,
        collective_notes,
        header_notes,
    )

    source = algorithm.source if isinstance(algorithm, CustomAlgorithm) else None
    if not isinstance(source, MscclFile) or max_steps == NO_LIMITS:
        return
    program = source.program
    try:
        for rank, blocks in sorted(program.gpus.items()):
            check_gpu(rank, blocks, program.n_ranks, max_steps)
    except DoesNotLoad as error:
        say(
            f"failed: {algorithm.name} is a correct {program.collective}, but would not load: {error}. "
            "--max-steps gives another limit for a thread block, and 0 checks no limit."
        )
        raise typer.Exit(1) from None
    for note in (*header_notes(program), *collective_notes(program.collective, program.root)):
        say(f"note: {note}")


def _sites(source: str, over: str | None, ranks: int | None, algorithm: Algorithm) -> Iterator[Site]:
    """One group of ranks for each distinct set of links."""
    from costmodel.machines import load_machine
    from costmodel.programs.ranks import read_groups
    from costmodel.programs.sites import speeds_of
    from schedules.custom import CustomAlgorithm
    from schedules.site import Site

    machine = load_machine(source)
    if ranks is None and over is None and isinstance(algorithm, CustomAlgorithm):
        ranks = algorithm.default_ranks
    groups = read_groups(machine, {"ranks": ranks, "over": over and over.split(",")})
    speeds, known = speeds_of(machine, {}, machine.definitions), set[bytes]()
    for members in groups:
        site = Site(machine.network, members, speeds)
        if not known or site.digest not in known:
            yield site
            known.add(site.digest)


def _check_switches(site: Site, schedule: Schedule) -> None:
    from costmodel.programs.sites import MachineSpeeds
    from schedules.network.streams import levels_of

    assert isinstance(site.speeds, MachineSpeeds)
    for team in schedule.teams.values():
        for index in levels_of(site.network, site.members[team.ranks]):
            if not (level := site.speeds.levels[index]).in_network:
                raise InputError(f"an in-network step needs {level.name}.in_network: true.")


def _root(text: str | None) -> int | str | None:
    try:
        return None if text is None else int(text)
    except ValueError:
        return text
