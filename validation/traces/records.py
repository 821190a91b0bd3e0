"""What a trace holds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from validation.engine import Simulated


class Slice(NamedTuple):
    """A span on a track. A drain lasts until `end`, and its message then flies until `arrival`."""

    name: str
    category: str
    start: float
    end: float
    critical: bool  # Whether it is on the critical path.
    details: dict[str, Any]
    arrival: float | None = None
    sends: int | None = None  # A number for the message, which is its receive's step.
    receives: int | None = None


class Track(NamedTuple):
    """Slices in the order of time, no two of which overlap."""

    rank: int
    name: str
    slices: list[Slice]


@dataclass(frozen=True)
class Trace:
    """One simulated point. Tracks come rank by rank."""

    title: str
    run: Simulated
    tracks: list[Track] = field(repr=False)
