"""What each stage of a training step does when, with the communication that delays it marked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from costmodel.timing.graphs.pass_graph import Span
from schedules.arrays import Floats

GRADIENTS = "gradients"  # They are sent beside the passes.
EXPOSED, WAITING = "exposed communication", "waiting on communication"


class Intervals(NamedTuple):
    """In order, and not overlapping. Times are seconds from the start of the step."""

    starts: Floats
    ends: Floats

    def between(self, start: float, end: float) -> Intervals:
        shown = (self.ends > start) & (self.starts < end)
        return Intervals(self.starts[shown], self.ends[shown])

    def shares(self, edges: Floats) -> Floats:
        """How much of each slice of time, from one edge to the next, they cover."""
        covered = np.cumsum(self.ends - self.starts)
        times = np.column_stack(self).ravel()
        so_far = np.column_stack((np.append(0, covered[:-1]), covered)).ravel()
        return np.diff(np.interp(edges, times, so_far)) / np.diff(edges)


class StageTimeline(NamedTuple):
    """`activities` are by kind: those of the passes, the update, `GRADIENTS`, `EXPOSED` and `WAITING`."""

    passes: Intervals  # Each whole, with its communication.
    activities: dict[str, Intervals]


def stage_timelines(spans: Sequence[Span], without_network: Sequence[Span]) -> list[StageTimeline]:
    """From a step's spans, and those of the same step if sending took no time."""
    stages = zip(_by_stage(spans), _by_stage(without_network), strict=True)
    ends = [max(span.end for span in step) for step in (spans, without_network)]
    return [_timeline(real, ideal, *ends) for real, ideal in stages]


def _by_stage(spans: Sequence[Span]) -> list[list[Span]]:
    stages: dict[int, list[Span]] = {}
    for span in spans:
        stages.setdefault(span.stage, []).append(span)
    return [stages[stage] for stage in sorted(stages)]


def _timeline(spans: list[Span], ideal_spans: list[Span], end: float, ideal_end: float) -> StageTimeline:
    """What a pass takes over its time without a network is exposed. That is put at the end of the pass."""
    work = [span for span in spans if span.kind != GRADIENTS]
    real, ideal = _intervals(work), _intervals([span for span in ideal_spans if span.kind != GRADIENTS])
    computed = np.minimum(real.starts + (ideal.ends - ideal.starts), real.ends)
    kinds = np.array([span.kind for span in work])
    activities = {
        kind: Intervals(real.starts[kinds == kind], computed[kinds == kind])
        for kind in dict.fromkeys(kinds.tolist())
    }
    activities[EXPOSED] = Intervals(computed, real.ends)
    activities[WAITING] = _waits(real, end, _gaps(ideal, ideal_end))
    activities[GRADIENTS] = _intervals([span for span in spans if span.kind == GRADIENTS])
    lasting = {kind: _lasting(intervals, end) for kind, intervals in activities.items()}
    return StageTimeline(real, {kind: each for kind, each in lasting.items() if len(each.starts)})


def _waits(work: Intervals, end: float, ideal_gaps: Floats) -> Intervals:
    """The idle time that communication adds to the bubble, shared among the gaps by how much each grew."""
    gaps = _gaps(work, end)
    growth = np.maximum(gaps - ideal_gaps, 0)
    added = max(gaps.sum() - ideal_gaps.sum(), 0)
    resumes = np.append(work.starts, end)
    return Intervals(resumes - growth * (added / (growth.sum() or 1)), resumes)


def _gaps(work: Intervals, end: float) -> Floats:
    """The idle time before each interval, and after the last."""
    return np.append(work.starts, end) - np.append(0, work.ends)


def _intervals(spans: list[Span]) -> Intervals:
    return Intervals(np.array([span.start for span in spans]), np.array([span.end for span in spans]))


def _lasting(intervals: Intervals, step_time: float) -> Intervals:
    """Without those that are only rounding errors."""
    lasts = intervals.ends - intervals.starts > 1e-12 * step_time
    return Intervals(intervals.starts[lasts], intervals.ends[lasts])
