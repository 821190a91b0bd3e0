"""A design: one value for every structural setting, and the jobs to choose from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from costmodel.inputs.dtypes import dtype_itemsize, dtype_name
from costmodel.inputs.expressions import Expr, name, number
from costmodel.inputs.fields import Fields, read_choice, read_whole
from costmodel.inputs.units import TIME
from costmodel.machines import Machine, change_machine
from costmodel.machines.numbers import A_TIME, A_VARIABLE, Range, read_number
from costmodel.programs.candidates import Candidate
from costmodel.programs.collective import Call
from costmodel.programs.excerpts import Excerpt, split_of
from costmodel.programs.job import Job
from costmodel.programs.operations import Quantity
from costmodel.programs.program import Program
from costmodel.programs.ranks import count_nodes, read_groups, read_named_groups, with_groups_of_axes
from schedules.algorithm import Algorithm
from schedules.arrays import Ints
from schedules.errors import InputError
from schedules.steps.placing import Frame
from schedules.steps.schedule import LAUNCH, SIZE, Amount

# `algorithm: auto` skips a schedule with more steps that differ, unless it is given `max_messages`.
_MOST_STEPS_TRIED = 4_000_000
_NAMED_DELAYS = 16  # Up to this many late ranks are settings. Each is one more term in every path.


SENT_BYTES = "bytes sent"  # The size of an operation that is priced on its own, whatever program it is in.


class Option(NamedTuple):
    """One operation of a program, as a `design` of its own with a job for each algorithm and protocol.

    With a `size`, that design takes it as `SENT_BYTES`, and so serves other programs too. The operation runs
    only at the points where `needed` is not 0.
    """

    design: Design
    size: Expr | None = None
    needed: Expr = number(1)


@dataclass(frozen=True, eq=False)
class Design:
    """At each point the fastest feasible job counts. With nothing at all to run, `reason` says why.

    A program whose operations each choose how to run has no `jobs`. It has `options`, and `combine` makes
    the program's job from the index of one job of each. Such a design may have `alternatives`: other programs
    for the same work, with options of their own, whose jobs compete with its own.
    """

    machine: Machine
    settings: Mapping[str, Any] = field(repr=False)
    groups: Sequence[Ints] = field(repr=False)
    definitions: Mapping[str, Expr]
    ranges: Mapping[str, Range]
    labels: Mapping[str, str]  # Settings that are text, for expressions and tables.
    collective: str | None = None  # None for a program.
    jobs: tuple[Job, ...] = ()
    chooses: bool = False  # Whether the table says which job won.
    skipped: tuple[str, ...] = ()  # Algorithms that `auto` left out for their size.
    reason: str = ""
    borrowed: tuple[str, ...] = ()  # Algorithms that run on protocols that were meant for others.
    notes: tuple[str, ...] = ()  # What else a user should know about its results.
    program: Program | None = None  # Before any algorithm is chosen.
    quantities: Mapping[str, Quantity] = field(default_factory=dict, repr=False)  # Those that it names.
    options: tuple[Option, ...] = ()
    combine: Callable[[tuple[int, ...]], Job] | None = None
    alternatives: tuple[Design, ...] = ()
    named: tuple[tuple[Algorithm, Expr], ...] = ()  # The algorithms asked for by name, each with its bytes.

    @property
    def n_ranks(self) -> int:
        """The ranks in the largest group."""
        return max(map(len, self.groups))

    @property
    def n_nodes(self) -> int:
        """The nodes that the largest group spans."""
        return int(self.definitions["n_nodes"].value)


def start_design(settings: Mapping[str, Any], numbers: Mapping[str, Expr]) -> Design:
    """The machine, the ranks and the numbers, with no jobs yet.

    `settings` holds the structural settings, with a `Machine` as "machine". `numbers` defines the variables
    and whichever numeric settings the study gives.
    """
    machine: Machine = settings["machine"]
    changes = {key: value for key, value in settings.items() if key in machine.structural_settings}
    machine = change_machine(machine, changes) if changes else machine
    settings = with_groups_of_axes(machine, settings)
    groups = read_groups(machine, settings)
    machine = machine.used_by(groups)
    largest = max(groups, key=len)
    dtype = dtype_name(settings.get("dtype") or "fp16")
    buffer_kind = _buffer_kind(machine, settings.get("buffer_kind"))

    counts = {**machine.counts, "n_ranks": len(largest), "itemsize": dtype_itemsize(dtype)}
    counts["n_nodes"] = count_nodes(machine, largest)
    if settings.get("groups") is not None:
        counts |= {f"groups.{key}": size for key, size in read_named_groups(settings["groups"]).items()}
    ranges = dict.fromkeys(numbers, A_VARIABLE) | machine.ranges
    definitions = {**{key: number(count) for key, count in counts.items()}, **machine.definitions, **numbers}
    labels = {"machine": machine.name, "dtype": dtype, "buffer_kind": buffer_kind or ""}
    return Design(machine, settings, groups, definitions, ranges, labels)


def _buffer_kind(machine: Machine, value: object) -> str | None:
    if value is None:
        return next(iter(machine.memories), None)
    if not machine.memories:
        raise InputError(f'buffer_kind is "{value}", but the machine has no memories.')
    return read_choice(value, "buffer_kind", machine.memories)


def with_late_ranks(design: Design) -> tuple[Design, dict[int, Amount], dict[str, Quantity]]:
    """The design with a setting `late.RANK` for each late rank; the delays; and their quantities."""
    delays = {}
    if design.settings.get("late") is not None:
        fields = Fields(design.settings["late"], "late")
        delays = fields.each(lambda key, value: read_number(value, A_TIME, f"late.{key}", fields.bare))
    delays |= {
        key.removeprefix("late."): e for key, e in design.definitions.items() if key.startswith("late.")
    }
    by_rank = {
        read_whole(key, "a rank in late", 0, design.machine.n_ranks - 1): e for key, e in delays.items()
    }
    named = {
        rank: f"late.{rank}"
        for rank, delay in by_rank.items()
        if len(by_rank) <= _NAMED_DELAYS or delay.op != "number" or f"late.{rank}" in design.definitions
    }
    amounts = {
        rank: Amount(named[rank], 0, 1) if rank in named else Amount("late", 0, float(delay.value))
        for rank, delay in by_rank.items()
    }
    quantities = {key: Quantity(name(key)) for key in named.values()} | {"late": Quantity(number(1, TIME))}
    definitions = {**design.definitions, **{key: by_rank[rank] for rank, key in named.items()}}
    ranges = {**design.ranges, **dict.fromkeys(named.values(), A_TIME)}
    return replace(design, definitions=definitions, ranges=ranges), amounts, quantities


def collective_job(
    design: Design, candidate: Candidate, size: Expr, frame: Frame, delays: Mapping[str, Quantity]
) -> Job:
    """One collective on its own. `delays` has the quantities of the frame's late starts."""
    size_of = Quantity(size, dtype_itemsize(candidate.call.dtype))
    return Job(
        design.machine,
        **collective_steps(candidate.algorithm, candidate.call, frame),
        quantities={**delays, SIZE: size_of, LAUNCH: Quantity(name(LAUNCH))},
        definitions=design.definitions,
        ranges=design.ranges,
        buffer_kind=design.labels["buffer_kind"] or None,
        transports=(candidate.transport,),
        estimate=candidate.estimate,
        depth=candidate.depth,
    )


def collective_steps(algorithm: Algorithm, call: Call, frame: Frame) -> dict[str, Any]:
    """The fields of a job that say what its steps are."""
    return {
        "compact_schedule": partial(call.compact_schedule, algorithm, frame),
        "structure": (
            algorithm,
            call.key,
            frame.home,
            frame.launches,
            frame.only_ranks,
            tuple(frame.late.items()),
        ),
        "algorithm": algorithm.name,
        "all_to_alls": call.all_to_alls(algorithm),
        "rounds": max(map(algorithm.least_rounds, call.requests)),
        "split": partial(split_of, algorithm, call, frame),
    }


def job_of_excerpt(job: Job, excerpt: Excerpt) -> Job:
    whole = replace(job, **collective_steps(excerpt.algorithm, excerpt.call, excerpt.frame))
    return replace(whole, machine=excerpt.call.machine, split=None)


def rivals(design: Design, jobs: Sequence[Job], named: Algorithm | None) -> tuple[Job, ...]:
    """Jobs to choose among. Those that `auto` only tries are held to a size."""
    is_free = named is not None or design.settings.get("max_messages") is not None
    return tuple(
        job if is_free or job.estimate else replace(job, most_steps=_MOST_STEPS_TRIED) for job in jobs
    )
