"""What happened when, and the critical path through it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

START = 0  # The index of the empty span that every timeline begins with.


class Interval(NamedTuple):
    """One activity, in seconds.

    On a lane it is "launch", "late", "compute", "load", "store", "send", "reduce" or "read", and `step` is
    that step. A message has a "drain" and a "flight", whose `step` is its send, and a "write", whose `step`
    is its receive. `cause` is the index in the timeline of the span whose end let this one start.
    """

    activity: str
    step: int
    start: float
    end: float
    parts: Mapping[str, float]  # Its length, split by the names that `Priced.parts` has.
    cause: int


def critical_path(timeline: Sequence[Interval], last: int) -> Iterator[Interval]:
    """The spans that led to `last` without a gap, latest first."""
    while last != START:
        yield timeline[last]
        last = timeline[last].cause


def add_parts(spans: Iterable[Interval]) -> dict[str, float]:
    parts: dict[str, float] = {}
    for span in spans:
        for name, seconds in span.parts.items():
            if seconds:
                parts[name] = parts.get(name, 0) + seconds
    return parts


def bottleneck(parts: Mapping[str, float]) -> str:
    """The level, memory or other owner with the most time, or empty text if no time passed."""
    owners: dict[str, float] = {}
    for name, seconds in parts.items():
        owner = name.removesuffix(".latency").removesuffix(".bandwidth")
        owners[owner] = owners.get(owner, 0) + seconds
    return max(owners, key=owners.__getitem__, default="")
