"""What decides the time: the longest path with the correction for shared links, or else a floor."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from costmodel.jobs.job import Detail
from costmodel.model.compiler.costs import Costs
from costmodel.model.compiler.graph import TimingGraph, build_graph
from costmodel.model.job_model import SHARING, JobModel
from schedules.arrays import Floats
from schedules.steps.schedule import Schedule

WHOLE_RUN = "whole run"  # The phase of what belongs to no one step.
_ROUNDING = 1e-11


class Decider(NamedTuple):
    """The time is `sharing` plus, for each phase in order, some multiples of the features."""

    phases: dict[str, Floats]
    sharing: float
    floor: str  # What the floor is, if one decides.
    vector: Floats  # All the phases together.


def find_decider(model: JobModel, schedule: Schedule, costs: Costs, features: Floats) -> Decider:
    priced = model.price({}, Detail.BREAKDOWN)
    time, sharing = float(priced.time), float((priced.parts or {}).get(SHARING, 0))
    phases = _longest_path(schedule, costs, features)
    vector = sum(phases.values(), np.zeros(len(features)))
    floors = model.compiled.floors
    if len(floors):
        floor = floors[np.argmax(floors @ features)]
        if abs(floor @ features - time) + _ROUNDING * time < abs(vector @ features + sharing - time):
            terms = (feature.term for feature, count in zip(costs.features, floor, strict=True) if count)
            is_load = any(term in costs.resources.terms for term in terms)
            what = "the busiest link's bytes" if is_load else "the longest path without its transfers"
            return Decider({WHOLE_RUN: floor}, 0.0, what, floor)
    return Decider(phases, sharing, "", vector)


def time_table(decider: Decider, costs: Costs, features: Floats) -> pd.DataFrame:
    """A row for each phase and each level, memory or other part that takes time in it."""
    cells: dict[tuple[str, str], list[float]] = {}
    for phase, vector in decider.phases.items():
        seconds = vector * features
        for column in np.flatnonzero(seconds):
            term = costs.features[column].term
            cells.setdefault((phase, term.owner), [0.0, 0.0])[not term.is_latency] += seconds[column]
    if decider.sharing:
        cells[WHOLE_RUN, SHARING] = [0.0, decider.sharing]
    rows = [(*key, *split, sum(split)) for key, split in cells.items()]
    return pd.DataFrame(rows, columns=["phase", "part", "latency_s", "bandwidth_s", "time_s"])


def _longest_path(schedule: Schedule, costs: Costs, features: Floats) -> dict[str, Floats]:
    graph, seconds = build_graph(schedule, costs, costs.stages), costs.vectors @ features
    class_costs = np.zeros(len(costs.starts) - 1)
    np.maximum.at(class_costs, np.repeat(np.arange(len(class_costs)), np.diff(costs.starts)), seconds)
    nodes = _sums_on_path(graph, graph.times(class_costs))
    met = zip(schedule.phase[graph.step[nodes]].tolist(), (~graph.right[nodes]).tolist(), strict=True)
    phases: dict[str, Floats] = {}
    for (phase, cost), count in Counter(met).items():
        first, end = costs.starts[cost : cost + 2]
        vector = phases.setdefault(schedule.phases[phase], np.zeros(len(features)))
        vector += count * costs.vectors[first + seconds[first:end].argmax()]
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
