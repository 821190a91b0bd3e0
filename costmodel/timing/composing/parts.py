"""The parts of one program, each compiled when it is first asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from costmodel.programs.job import Job
from costmodel.programs.operations import (
    CollectiveOperation,
    Repeat,
    Run,
    Send,
)
from costmodel.programs.program import Program
from costmodel.programs.program_jobs import job_within
from costmodel.timing.compiler.compact import CompactForm
from costmodel.timing.compiler.compiled import Compiled
from costmodel.timing.compiler.features import Term
from costmodel.timing.compiler.paths import Paths
from costmodel.timing.compiler.slots import SlotBytes, slot_bytes
from costmodel.timing.composing.composition import Component, most_slots
from schedules.errors import TooLarge

_ROOM_STEPS = 4_000_000
Compile = Callable[[Job, float], Compiled]  # Raises `TooLarge` past the steps that it is given.


class Parts:
    """Methods give places in `found`."""

    def __init__(self, job: Job, program: Program, compile_job: Compile) -> None:
        self.found: list[Component] = []
        self._job, self._program, self._compile = job, program, compile_job
        self._places: dict[Hashable, int] = {}

    def operation(self, run: Run) -> int:
        """A handover's part has both its ends."""
        operation = self._program.operations[run.operation]
        return self._compiled(run.operation, operation.title, lambda: self._program.of_one(operation, run.on))

    def end(self, run: Run) -> int:
        """What a handover takes of a sender, or of a receiver that comes after its message."""
        handover, place = self._program.operations[run.operation], self.operation(run)
        assert isinstance(handover, Send)
        whole, buffer, receives = self.found[place], self._job.buffer_kind, run.sent >= 0
        terms = [Term("launch", "delay")]
        if handover.memory:
            terms += [Term(handover.memory, "latency"), Term(handover.memory, "bandwidth")]
        if not receives:
            terms.append(Term("step", "overhead"))
        elif buffer:
            terms += [Term(buffer, "latency"), Term(buffer, "slot bandwidth")]
        features = whole.compiled.features
        own = Compiled(features, Paths.of(np.array([[terms.count(f.term.plain) for f in features]], float)))
        return self._place((place, receives), lambda: replace(whole, compiled=own, source=None))

    def joint(self, source: Program, most_steps: float) -> int:
        return self._compiled(source.key, "", lambda: source, most_steps)

    def delay(self, title: str, owner: str, quantity: str) -> int:
        return self._place((title, quantity), lambda: Component.of_delay(title, owner, quantity))

    def load(self, place: int, owner: str) -> int:
        """The time for which a part keeps the busiest link of a level, or a memory, busy."""
        part = self.found[place]
        busy = Compiled(part.compiled.features, Paths.of(part.compiled.loads_on(owner)))
        return self._place((place, owner), lambda: replace(part, compiled=busy, source=None))

    def owners(self, place: int) -> set[str]:
        """All that a part uses and another could take from it."""
        compiled = self.found[place].compiled
        return {
            *compiled.owners,
            *["reduce"] * (self._job.shares_reduction and "reduce.bytes" in compiled.usage),
        }

    def room(self, places: Sequence[int]) -> SlotBytes | None:
        """The slots of the whole program's channels or, if it is too large for that, of its neediest part."""
        job, program, slots = self._job, self._program, self._job.machine.slots
        if not job.buffer_kind or not slots:
            return None
        few = [
            replace(op, times=min(op.times, slots)) if isinstance(op, Repeat) else op
            for op in program.operations
        ]
        try:
            whole = job_within(job, replace(program, operations=few), job.transports, alone=False)
            return CompactForm(whole).compiled(slot_bytes, _ROOM_STEPS)
        except TooLarge:
            return most_slots([self.found[k] for k in places])

    def _compiled(
        self, key: Hashable, title: str, source: Callable[[], Program], most: float = math.inf
    ) -> int:
        def part() -> Component:
            program, known = source(), self._program.transports
            vias = tuple(known.index(each) if each in known else 0 for each in program.transports)
            job, first = (
                job_within(self._job, program, program.transports),
                program.operations[program.runs[0].operation],
            )
            size = ""
            if isinstance(first, CollectiveOperation) and job.quantities is not self._job.quantities:
                size = first.quantity
            return Component(title, self._compile(job, most), program, vias, size)

        return self._place(key, part)

    def _place(self, key: Hashable, make: Callable[[], Component]) -> int:
        if key not in self._places:
            self.found.append(make())
            self._places[key] = len(self.found) - 1
        return self._places[key]
