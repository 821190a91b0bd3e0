"""The parts of one program, each compiled when it is first asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from costmodel.programs.job import Job
from costmodel.programs.operations import CollectiveOperation, Repeat, Run, Send
from costmodel.programs.program import Program
from costmodel.programs.program_jobs import job_within
from costmodel.timing.compiler.compact import CompactForm
from costmodel.timing.compiler.compiled import Compiled
from costmodel.timing.compiler.paths import Paths
from costmodel.timing.compiler.slots import SlotBytes, slot_bytes
from costmodel.timing.composing.composition import Component, most_slots
from costmodel.timing.terms import end_of_send
from schedules.errors import TooLarge

_MOST_STEPS_FOR_SLOTS = 4_000_000
Compile = Callable[[Job, float], Compiled]  # Raises `TooLarge` past the steps that it is given.


class Parts:
    """Methods return indices into `components`."""

    def __init__(self, job: Job, program: Program, compile_job: Compile) -> None:
        self.components: list[Component] = []
        self._job, self._program, self._compile = job, program, compile_job
        self._indices: dict[Hashable, int] = {}

    def operation(self, run: Run) -> int:
        """A send's part has both its ends."""
        operation = self._program.operations[run.operation]
        return self._compiled(run.operation, operation.title, lambda: self._program.of_one(operation, run.on))

    def end(self, run: Run) -> int:
        """What a send takes of a sender, or of a receiver that comes after its message."""
        send, index = self._program.operations[run.operation], self.operation(run)
        assert isinstance(send, Send)
        whole, receives = self.components[index], run.sent >= 0
        features = whole.compiled.features
        end = Compiled(features, Paths.of(end_of_send(features, send, self._job.buffer_kind, receives)))
        return self._index_of((index, receives), lambda: replace(whole, compiled=end, source=None))

    def joint(self, source: Program, most_steps: float) -> int:
        return self._compiled(source.key, "", lambda: source, most_steps)

    def delay(self, title: str, owner: str, quantity: str) -> int:
        return self._index_of((title, quantity), lambda: Component.of_delay(title, owner, quantity))

    def load(self, index: int, owner: str) -> int:
        """The time for which a part keeps the busiest link of a level, or a memory, busy."""
        part = self.components[index]
        busy = Compiled(part.compiled.features, Paths.of(part.compiled.loads_on(owner)))
        return self._index_of((index, owner), lambda: replace(part, compiled=busy, source=None))

    def owners(self, index: int) -> set[str]:
        """All that a part uses and another could take from it."""
        compiled = self.components[index].compiled
        reduces = self._job.shares_reduction and "reduce.bytes" in compiled.usage
        return {*compiled.owners, "reduce"} if reduces else set(compiled.owners)

    def slots(self, indices: Sequence[int]) -> SlotBytes | None:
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
            return CompactForm(whole).compiled(slot_bytes, _MOST_STEPS_FOR_SLOTS)
        except TooLarge:
            return most_slots([self.components[k] for k in indices])

    def _compiled(
        self, key: Hashable, title: str, source: Callable[[], Program], most: float = math.inf
    ) -> int:
        def part() -> Component:
            program, known = source(), self._program.transports
            vias = tuple(known.index(each) if each in known else 0 for each in program.transports)
            job = job_within(self._job, program, program.transports)
            first = program.operations[program.runs[0].operation]
            size = ""
            if isinstance(first, CollectiveOperation) and job.quantities is not self._job.quantities:
                size = first.quantity
            return Component(title, self._compile(job, most), program, vias, size)

        return self._index_of(key, part)

    def _index_of(self, key: Hashable, make: Callable[[], Component]) -> int:
        if key not in self._indices:
            self.components.append(make())
            self._indices[key] = len(self.components) - 1
        return self._indices[key]
