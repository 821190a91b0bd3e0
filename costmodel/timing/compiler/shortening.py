"""Writing out as little of a job's steps as stands for them all."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TypeVar

from costmodel.programs.job import Job
from costmodel.timing.compiler.costs import Costs, Traits
from costmodel.timing.compiler.graph import build_graph
from costmodel.timing.compiler.messages import Unfoldable
from schedules.errors import InputError, TooLarge
from schedules.network.symmetry import Symmetry, find_symmetry
from schedules.steps.compact import FLAT, CompactSchedule, Extent

LOOP_STEPS = 12_000  # Of a long loop, this much is written out. The fluid solver sees no more of it.
WORTH_FOLDING = 1000  # Steps.
T = TypeVar("T")


def structure_of(job: Job) -> Hashable:
    """Jobs with equal values compile to the same thing, whatever their numbers, element type or protocol."""
    m = job.machine
    shape = m.levels, tuple(m.memories.values()), m.host, m.home, m.slots
    return job.structure, shape, job.buffer_kind, traits_of(job)


def traits_of(job: Job) -> Traits:
    owners = ("", *(f"{protocol}." for protocol in job.machine.protocols))

    def has(key: str) -> bool:
        of_transports = (job.figure(via, key) for via in range(len(job.transports)))
        return any(owner + key in job.definitions for owner in owners) or any(of_transports)

    names = job.machine.network.names
    ramped = tuple(
        level for level in names if f"{level}.bandwidth" in job.definitions and has(f"{level}.ramp")
    )
    return Traits(ramped, has("send_overhead"), any(job.transports), job.shares_reduction)


def check_size(steps: int, most: float) -> None:
    if steps > most:
        raise TooLarge(f"about {steps:,} of its steps differ, and the limit is {most:,.0f}.")


class ShortForm:
    """A job's outline, and the classes of its ranks."""

    def __init__(self, job: Job, folds: bool = True) -> None:
        self.job, self._folds = job, folds
        self.outline: CompactSchedule = job.outline()
        # A message that waits for a slot ties a pass to the station after it, which no skip allows for.
        self.loop_steps = math.inf if job.machine.slots else LOOP_STEPS

    @cached_property
    def fold(self) -> Symmetry:
        network, outline = self.job.machine.network, self.outline
        folds = self._folds and outline.count(FLAT) > WORTH_FOLDING
        return (
            find_symmetry(network, outline.is_invariant_under, outline.reach) if folds else Symmetry(network)
        )

    @property
    def n_steps(self) -> int:
        return self.outline.count(Extent(self.fold.ranks, self.loop_steps))

    def classified(self) -> Costs:
        return self.compiled(lambda costs: (build_graph(costs), costs)[1])

    def write_loops(self, most_steps: int) -> None:
        """Leave no pass out, if that takes no more than so many steps."""
        if self.outline.count(Extent(self.fold.ranks)) <= most_steps:
            self.loop_steps = math.inf

    def compiled(self, finish: Callable[[Costs], T], most_steps: float = math.inf) -> T:
        """`finish` of the shortest form that can stand for the whole."""
        job, whole = self.job, Symmetry(self.job.machine.network)
        forms = [(fold, steps) for steps in (self.loop_steps, math.inf) for fold in (self.fold, whole)]
        sizes = {self.outline.count(Extent(fold.ranks, steps)): (fold, steps) for fold, steps in forms[::-1]}
        for size, (fold, steps) in sorted(sizes.items()):
            check_size(size, most_steps)
            try:
                schedule = self.outline.expand(Extent(fold.ranks, steps))
                return finish(Costs(schedule, fold, job.machine, job.buffer_kind, traits_of(job)))
            except Unfoldable:
                continue
        raise InputError(f"{job.algorithm} has a receive that no earlier send matches. Check it with verify.")
