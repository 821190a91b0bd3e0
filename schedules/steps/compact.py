"""A schedule before it is expanded, so that what repeats among ranks and rounds can be left out."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from schedules.arrays import Ints
from schedules.steps.schedule import Schedule


class Extent(NamedTuple):
    """How much of a schedule to expand: the steps of `ranks` (ascending; None for all).

    A long loop has only about `loop_steps` steps written, and its other passes counted in `Schedule.skips`.
    """

    ranks: Ints | None = None
    loop_steps: float = float("inf")


FLAT = Extent()


class CompactSchedule(Protocol):
    """Steps that can be counted, tested for symmetry and expanded in part, without writing them all."""

    @property
    def width(self) -> int:
        """How many lanes and channel numbers it takes."""

    @property
    def reach(self) -> int:
        """One more than the last rank that has a step."""

    def is_invariant_under(self, move: Ints) -> bool:
        """Whether each rank `r` does what rank `move[r]` does, step for step, with its peers moved alike."""

    def crosses(self, position: Ints) -> bool:
        """Whether a message joins two ranks that differ in `position`, which has a value for each rank."""

    def count(self, extent: Extent = FLAT) -> int:
        """About how many steps `expand` gives."""

    def expand(self, extent: Extent = FLAT) -> Schedule:
        """By default the flat schedule. Raises `TooLarge` before it takes the memory."""
