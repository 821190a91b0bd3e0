"""What sets the time: the longest path plus the correction for shared links, or a lower bound (floor)."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from costmodel.explanation.values import PointValues
from costmodel.timing.compiler.compact import CompactForm
from costmodel.timing.compiler.features import Feature
from costmodel.timing.compiler.graph import TimingGraph, build_graph
from costmodel.timing.composing.composition import Component
from costmodel.timing.job_model import JobModel, with_residuals
from costmodel.timing.job_tape import SHARING
from costmodel.timing.tape.points import Points
from schedules.arrays import Floats

WHOLE_RUN = "whole run"  # The phase of what belongs to no one step.
_ROUNDING = 1e-11


class CriticalPath(NamedTuple):
    """The time is `sharing` plus, for each phase in order, some multiples of the job's features."""

    phases: dict[str, Floats]
    sharing: float
    floor: str  # Describes the lower bound, if one sets the time.
    vector: Floats  # All the phases together.
    residuals: list[float | None]  # What the correction adds to each part, or None where a floor sets it.


def find_critical_path(model: JobModel) -> CriticalPath:
    whole, tape = model.whole, model.tape()
    values = PointValues(model.job)
    points = with_residuals(tape, Points({}))
    times = tape.tape.play(points, tuple(tape.part_times))
    shares = tape.tape.play(points, tape.shares([[k] for k in tape.part_times])) if whole.paths else times
    phases: dict[str, Floats] = {}
    residuals: list[float | None] = []
    sharing, floor = 0.0, ""
    # A part's share is the seconds that it contributes to the whole job's critical path.
    for k, (part, time, share) in enumerate(zip(whole.parts, times.tolist(), shares.tolist(), strict=True)):
        features, floors = values.features(part.features), part.compiled.floors
        residual = float(points.values.get(f"residual {k}", 0))
        highest_floor = (floors @ features).max(initial=0)
        longest = (part.compiled.paths.vectors @ features).max() if len(floors) else time
        is_floor = (
            time <= highest_floor * (1 + _ROUNDING) and abs(longest + residual - time) > _ROUNDING * time
        )
        residuals.append(None if is_floor else residual)
        if not share:
            continue
        if is_floor:
            vector = floors[np.argmax(floors @ features)]
            by_phase = {part.title or WHOLE_RUN: vector}
            has_bytes = any(vector @ loads.T @ np.ones(len(loads)) for loads in part.compiled.loads.values())
            floor = "the busiest link's bytes" if has_bytes else "the longest path without its transfers"
        else:
            by_phase = _longest_path(part, model, features)
        to_whole = embedding(part, whole.features)
        for phase, vector in by_phase.items():
            title = f"{part.title}: {phase}" if part.size and phase != part.title else phase
            phases[title] = phases.get(title, 0) + share / time * vector @ to_whole
        rest = time - sum(vector @ features for vector in by_phase.values())
        if abs(rest) > 100 * _ROUNDING * time:
            sharing += share / time * rest
    return CriticalPath(
        phases, sharing, floor, sum(phases.values(), np.zeros(len(whole.features))), residuals
    )


def embedding(part: Component, columns: list[Feature]) -> Floats:
    """The matrix that takes multiples of a part's features to those of the whole job's."""
    return np.eye(len(columns))[[columns.index(feature) for feature in part.features]]


def time_table(critical: CriticalPath, columns: list[Feature], features: Floats) -> pd.DataFrame:
    """A row for each phase and each level, memory or other part that takes time in it."""
    cells: dict[tuple[str, str], list[float]] = {}
    for phase, vector in critical.phases.items():
        seconds = vector * features
        for column in np.flatnonzero(seconds):
            term = columns[column].term
            split = cells.setdefault((phase, term.owner), [0.0, 0.0])  # Latency, bandwidth.
            split[0 if term.is_latency else 1] += seconds[column]
    if critical.sharing:
        cells[WHOLE_RUN, SHARING.owner] = [0.0, critical.sharing]
    rows = [(*key, *split, sum(split)) for key, split in cells.items()]
    return pd.DataFrame(rows, columns=["phase", "part", "latency_s", "bandwidth_s", "time_s"])


def _longest_path(part: Component, model: JobModel, features: Floats) -> dict[str, Floats]:
    if not (part.source or part.excerpt) and model.whole.paths is not None:
        vectors = part.compiled.paths.vectors
        return {part.title: vectors[np.argmax(vectors @ features)]}
    costs = CompactForm(part.job_in(model.job)).costs()
    graph, schedule = build_graph(costs), costs.schedule
    phases: dict[str, Floats] = {}
    nodes = _sums_on_path(graph, graph.times(features))
    on_path = zip(schedule.phase[graph.step[nodes]].tolist(), (~graph.right[nodes]).tolist(), strict=True)
    for (phase, cost), count in Counter(on_path).items():
        options = graph.classes.of(cost)
        vector = phases.setdefault(schedule.phases[phase], np.zeros(len(features)))
        vector += count * options[np.argmax(options @ features)]
    return phases


def _sums_on_path(graph: TimingGraph, times: Floats) -> list[int]:
    """The nodes that add a cost, from the start to the end."""
    nodes, node = [], len(times) - 1
    while node:
        left, right = int(graph.left[node]), int(graph.right[node])
        if right < 0:
            nodes.append(node)
        node = left if right < 0 or times[left] >= times[right] else right
    return nodes[::-1]
