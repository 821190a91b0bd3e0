"""What decides the time: the longest path with the correction for shared links, or else a floor."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from costmodel.explanation.figures import PointValues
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


class Decider(NamedTuple):
    """The time is `sharing` plus, for each phase in order, some multiples of the job's features."""

    phases: dict[str, Floats]
    sharing: float
    floor: str  # What the floor is, if one decides.
    vector: Floats  # All the phases together.
    residuals: list[float | None]  # What the correction adds to each part, or None where its floor decides.


def find_decider(model: JobModel) -> Decider:
    whole, tape, figures = model.whole, model.tape(), PointValues(model.job)
    points, columns = with_residuals(tape, Points({})), whole.features
    times = tape.tape.play(points, tuple(tape.part_times))
    shares = tape.tape.play(points, tape.shares([[k] for k in tape.part_times])) if whole.paths else times
    phases, sharing, floor, residuals = dict[str, Floats](), 0.0, "", list[float | None]()
    for place, (part, time, share) in enumerate(
        zip(whole.parts, times.tolist(), shares.tolist(), strict=True)
    ):
        features, spread = figures.features(part.features), embedding(part, columns)
        vectors, residual = part.compiled.floors, float(points.values.get(f"residual {place}", 0))
        own = _longest_path(part, model, features) if share else {}
        least = (vectors @ features).max(initial=0)
        counted = (part.compiled.paths.vectors @ features).max() if len(vectors) else time
        is_floor = time <= least * (1 + _ROUNDING) and abs(counted + residual - time) > _ROUNDING * time
        residuals.append(None if is_floor else residual)
        if is_floor and share:
            own = {part.title or WHOLE_RUN: (vector := vectors[np.argmax(vectors @ features)])}
            has_bytes = any(vector @ loads.T @ np.ones(len(loads)) for loads in part.compiled.loads.values())
            floor = "the busiest link's bytes" if has_bytes else "the longest path without its transfers"
        for phase, vector in own.items():
            title = f"{part.title}: {phase}" if part.size and phase != part.title else phase
            phases[title] = phases.get(title, 0) + share / time * vector @ spread
        rest = time - sum(vector @ features for vector in own.values())
        sharing += share / time * rest if share and abs(rest) > 100 * _ROUNDING * time else 0
    return Decider(phases, sharing, floor, sum(phases.values(), np.zeros(len(columns))), residuals)


def embedding(part: Component, columns: list[Feature]) -> Floats:
    """The matrix that takes multiples of a part's features to those of the whole job's."""
    return np.eye(len(columns))[[columns.index(feature) for feature in part.features]]


def time_table(decider: Decider, columns: list[Feature], features: Floats) -> pd.DataFrame:
    """A row for each phase and each level, memory or other part that takes time in it."""
    cells: dict[tuple[str, str], list[float]] = {}
    for phase, vector in decider.phases.items():
        seconds = vector * features
        for column in np.flatnonzero(seconds):
            term = columns[column].term
            cells.setdefault((phase, term.owner), [0.0, 0.0])[not term.is_latency] += seconds[column]
    if decider.sharing:
        cells[WHOLE_RUN, SHARING.owner] = [0.0, decider.sharing]
    rows = [(*key, *split, sum(split)) for key, split in cells.items()]
    return pd.DataFrame(rows, columns=["phase", "part", "latency_s", "bandwidth_s", "time_s"])


def _longest_path(part: Component, model: JobModel, features: Floats) -> dict[str, Floats]:
    if part.source is None and model.whole.paths is not None:
        vectors = part.compiled.paths.vectors
        return {part.title: vectors[np.argmax(vectors @ features)]}
    costs = CompactForm(part.job_in(model.job)).costs()
    graph, schedule, phases = build_graph(costs), costs.schedule, dict[str, Floats]()
    nodes = _sums_on_path(graph, graph.times(features))
    met = zip(schedule.phase[graph.step[nodes]].tolist(), (~graph.right[nodes]).tolist(), strict=True)
    for (phase, cost), count in Counter(met).items():
        vector, own = (
            phases.setdefault(schedule.phases[phase], np.zeros(len(features))),
            graph.classes.of(cost),
        )
        vector += count * own[np.argmax(own @ features)]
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
