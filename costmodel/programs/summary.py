"""A program so regular that its time follows from those of its operations by a formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from costmodel.programs.flattening import Sequenced
from costmodel.programs.program import Program
from schedules.arrays import Ints
from schedules.steps.compact import FLAT, Extent
from schedules.steps.schedule import Schedule


@dataclass(frozen=True, eq=False)
class Summary:
    """A `CompactSchedule` that writes its program only when steps are asked for.

    `parts` runs each operation once, on a sample of its ranks. `time` gives the whole's from their times,
    by sums, multiples and maxima. A rank runs each `counts` times, and `copies` of its sample make the job.
    """

    parts: Program
    time: Callable[[Sequence[Any]], Any]
    counts: Sequence[float]
    copies: Sequence[float]
    doubt: float  # The relative error to expect of `time`.
    write: Callable[[], Program]

    @property
    def n_runs(self) -> float:
        """Of operations, on all its ranks together."""
        return sum(self.counts) * len(self.parts.ranks)

    @cached_property
    def _whole(self) -> Sequenced:
        return Sequenced(self.write())

    @property
    def program(self) -> Program:
        return self._whole.program

    @property
    def width(self) -> int:
        return self._whole.width

    @property
    def reach(self) -> int:
        return self._whole.reach

    def is_invariant_under(self, move: Ints) -> bool:
        return self._whole.is_invariant_under(move)

    def count(self, extent: Extent = FLAT) -> int:
        return self._whole.count(extent)

    def expand(self, extent: Extent = FLAT) -> Schedule:
        return self._whole.expand(extent)
