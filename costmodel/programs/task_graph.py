"""Many runs whose order is decided as they become ready, held as arrays."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from costmodel.programs.operations import Run
from schedules.arrays import Floats, Ints, Ragged

NO_STREAM = -1


@dataclass(frozen=True, eq=False)
class TaskGraph:
    """Each array has an entry for each task, and a task comes after all that it waits for.

    A task runs an `operation`, `times` over, on the set of ranks `on`, once the tasks `after` have ended. For
    a kernel or a delay `times` need not be whole. A receive names its send in `sent`, which is -1 for others.

    A task with a `stream` starts when all its ranks are ready for it and that stream is free on each, and
    holds the stream until it ends. Of the tasks that could start, the one with the least `priority` does.
    """

    title: str
    operation: Ints
    times: Floats
    on: Ints
    after: Ragged
    sent: Ints
    stream: Ints
    priority: Ints

    def __len__(self) -> int:
        return len(self.operation)

    def runs(self) -> list[Run]:
        """Each task once, whatever its `times`."""
        starts, earlier = self.after.starts.tolist(), self.after.values.tolist()
        after = [tuple(earlier[first:end]) for first, end in pairwise(starts)]
        others = (column.tolist() for column in (self.on, self.sent, self.stream, self.priority))
        return list(map(Run, self.operation.tolist(), after, *others))
