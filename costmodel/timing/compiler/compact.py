"""Writing out as little of a job's steps as stands for them all."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TypeVar

from costmodel.programs.job import Job
from costmodel.timing.compiler.costs import Costs, Traits
from costmodel.timing.compiler.graph import build_graph
from costmodel.timing.compiler.messages import NotCompact
from schedules.errors import InputError, TooLarge
from schedules.network.symmetry import Symmetry, find_symmetry
from schedules.steps.compact import FLAT, CompactSchedule, Extent

MAX_COMPILED_STEPS = 16_000_000  # Each takes up to 270 bytes, so these take 4 GiB.
LOOP_STEPS = 12_000  # Of a long loop, this many steps are written out. The solver sees no more of it.
WORTH_SYMMETRY = 1000  # A schedule with fewer steps compiles sooner than its symmetry is found.
# For a mean over hashes. Larger schedules vary less between seeds. No machine's own seed is so high.
_LEAST_SEEDS, _MOST_SEEDS, _STEPS_OF_ALL_SEEDS, _FIRST_SEED = 4, 24, 200_000, 2**32

T = TypeVar("T")


def structure_of(job: Job, draws_routes: bool = False) -> Hashable:
    """Jobs with equal values compile to the same thing, whatever their numbers, element type or protocol."""
    machine = job.machine
    shape = machine.levels, tuple(machine.memories.values()), machine.host, machine.home, machine.slots
    return job.structure, shape, job.buffer_kind, traits_of(job, draws_routes)


def traits_of(job: Job, draws_routes: bool) -> Traits:
    prefixes = ("", *(f"{protocol}." for protocol in job.machine.protocols))

    def has(key: str) -> bool:
        in_settings = any(prefix + key in job.definitions for prefix in prefixes)
        return in_settings or any(job.parameter(via, key) for via in range(len(job.transports)))

    levels = [level for level in job.machine.network.names if f"{level}.bandwidth" in job.definitions]
    ramps = tuple(level for level in levels if has(f"{level}.ramp"))
    hashed, overhead = job.hashed_levels, has("send_overhead")
    return Traits(
        ramps, overhead, any(job.transports), job.shares_reduction, hashed, draws_routes and bool(hashed)
    )


def check_size(steps: int, most: float) -> None:
    if steps > most:
        raise TooLarge(f"about {steps:,} of its steps differ, and the limit is {most:,.0f}.")


class CompactForm:
    """A job's steps for one rank of each orbit of its `symmetry`, with `loop_steps` of each long loop."""

    def __init__(self, job: Job, uses_symmetry: bool = True, draws_routes: bool = False) -> None:
        self.job, self._traits = job, traits_of(job, draws_routes)
        self._uses_symmetry = uses_symmetry and not self._traits.draws_routes  # Hashes follow no symmetry.
        self.schedule: CompactSchedule = job.compact_schedule()
        # A message that waits for a slot ties a pass to the next rank of the ring, which no skip allows for.
        self.loop_steps = math.inf if job.machine.slots else LOOP_STEPS

    @cached_property
    def symmetry(self) -> Symmetry:
        network, schedule = self.job.machine.network, self.schedule
        if self._uses_symmetry and schedule.count(FLAT) > WORTH_SYMMETRY:
            return find_symmetry(network, schedule.is_invariant_under, schedule.reach, schedule.crosses)
        return Symmetry(network)

    @property
    def n_steps(self) -> int:
        return self.schedule.count(Extent(self.symmetry.ranks, self.loop_steps))

    @property
    def n_steps_in_full(self) -> int:
        """With every pass of its loops."""
        return self.schedule.count(Extent(self.symmetry.ranks))

    def costs(self) -> Costs:
        """Those of the form that compiling takes, which only building its graph shows."""

        def checked(costs: Costs) -> Costs:
            build_graph(costs)
            return costs

        return self.compiled(checked)

    def with_seeds(self) -> list[Costs]:
        """The flat schedule on the real links of as many seeds as can be afforded, or of none."""
        job, traits = self.job, self._traits
        n_seeds = min(_MOST_SEEDS, _STEPS_OF_ALL_SEEDS // self.schedule.count(FLAT))
        if n_seeds < _LEAST_SEEDS:
            return []
        flat, symmetry, seeded = self.schedule.expand(), Symmetry(job.machine.network), []
        for seed in range(n_seeds):
            hashed = tuple(level._replace(seed=_FIRST_SEED + seed) for level in traits.hashed)
            drawn = traits._replace(hashed=hashed, draws_routes=True)
            seeded.append(Costs(flat, symmetry, job.machine, job.buffer_kind, drawn))
        return seeded

    def compiled(self, finish: Callable[[Costs], T], most_steps: float = math.inf) -> T:
        """`finish` of the smallest form that can stand for the whole: with all ranks or passes if need be."""
        job, symmetries = self.job, (Symmetry(self.job.machine.network), self.symmetry)
        forms = {
            self.schedule.count(Extent(symmetry.ranks, loop_steps)): (symmetry, loop_steps)
            for loop_steps in (math.inf, self.loop_steps)
            for symmetry in symmetries
        }
        for n_steps, (symmetry, loop_steps) in sorted(forms.items()):
            check_size(n_steps, most_steps)
            if n_steps > MAX_COMPILED_STEPS:
                raise TooLarge(
                    f"about {n_steps:,} of its steps differ, and the limit is {MAX_COMPILED_STEPS:,}. "
                    "Use fewer ranks or chunks, or an algorithm with fewer messages, such as hierarchical."
                )
            try:
                schedule = self.schedule.expand(Extent(symmetry.ranks, loop_steps))
                return finish(Costs(schedule, symmetry, job.machine, job.buffer_kind, self._traits))
            except NotCompact:
                continue
        raise InputError(f"{job.algorithm} has a receive that no earlier send matches. Check it with verify.")
