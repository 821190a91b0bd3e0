"""What doubling each resource, or halving each delay, would buy. Each is priced, not extrapolated."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from costmodel.explanation.point import Point
from costmodel.inputs.expressions import name
from costmodel.inputs.units import BANDWIDTH, RATE, TIME
from costmodel.machines import Machine
from costmodel.machines.numbers import RATIOS
from costmodel.programs.job import Detail
from costmodel.programs.mix_jobs import MixJob
from schedules.errors import NotApplicable, TooLarge

_CHANGES = {2.0: "double", 0.5: "halve"}
_ROUNDING = 1e-12
# A candidate this many times slower cannot win: one change at most halves a time, and the rest is a margin.
_OUT_OF_REACH = 2.5


def gain_table(point: Point) -> pd.DataFrame:
    """A row for each change, made alone, the best first. Constraints are not applied."""
    held = _held(point)
    set_by_study = {setting: value for setting, value in held.items() if setting in point.study.places}
    rows = [*_numeric(point, held), *_structural(point, set_by_study)]
    table = pd.DataFrame(rows, columns=["setting", "change", "time_s", "algorithm"])
    saved = 1 - table.time_s / point.time if point.time else 0 * table.time_s
    table.insert(3, "saved", saved.where(saved.abs() > _ROUNDING, 0.0))
    return table.sort_values("saved", ascending=False, kind="stable", ignore_index=True)


def _held(point: Point) -> dict[str, float]:
    """The values of the settings that expressions define, to keep fixed while another setting changes.

    Otherwise a fixed budget would cancel the gain. A slot bandwidth that defaults to its memory's bandwidth
    is left to follow it.
    """
    design = point.design
    following = {
        f"{memory}.slot_bandwidth": name(f"{memory}.bandwidth") for memory in design.machine.memories
    }
    return {
        setting: float(point.results[setting])
        for setting, expr in design.definitions.items()
        if (setting in design.machine.ranges or (setting in design.ranges and setting in point.study.places))
        and expr.op != "number"
        and following.get(setting) != expr
    }


def _numeric(point: Point, held: dict[str, float]) -> Iterator[tuple[str, str, float, str]]:
    design, factors = point.design, {}
    for setting, allowed in design.machine.ranges.items():
        if setting not in design.definitions or not 0 < (value := float(point.results[setting])) < math.inf:
            continue
        if design.definitions[setting].op != "number" and setting not in held:
            continue
        if allowed.dimension in (BANDWIDTH, RATE) or setting.endswith(".capacity"):
            factors[setting] = 2.0
        elif allowed.dimension == TIME:
            factors[setting] = 0.5
        elif setting.endswith(RATIOS) and value > 1:
            has_spare_ports = not point.choice.unbuildable(held | {setting: value / 2})
            if has_spare_ports:
                factors[setting] = 0.5
    if not factors:
        return
    changed = {
        setting: float(point.results[setting]) * np.where(np.arange(len(factors)) == k, factor, 1.0)
        for k, (setting, factor) in enumerate(factors.items())
    }
    # A library may not choose the fastest, and a mix's formula holds only at its own point.
    if point.model and (point.model.job.estimate is not None or isinstance(point.model.job, MixJob)):
        chosen_times, winners = point.choice.fastest(held | changed)
        for (setting, factor), time, winner in zip(factors.items(), chosen_times, winners, strict=True):
            yield setting, _CHANGES[factor], float(time), point.choice.jobs[winner].label
        return
    rivals = [m for m, time in point.times.items() if not _OUT_OF_REACH * point.time < time < math.inf]
    times = np.array([model.price(held | changed, Detail.TIME).time for model in rivals])
    for (setting, factor), by_rival in zip(factors.items(), times.T, strict=True):
        yield setting, _CHANGES[factor], float(by_rival.min()), rivals[by_rival.argmin()].job.label


def _structural(point: Point, held: dict[str, float]) -> Iterator[tuple[str, str, float, str]]:
    """These need a new compile, so only the winner is priced. The machine's expressions follow the change."""
    for setting, change, value in _structural_changes(point.design.machine):
        try:
            if job := point.job_with(setting, value):
                yield setting, change, float(point.engine(job).price(held, Detail.TIME).time), job.label
        except (NotApplicable, TooLarge):
            continue


def _structural_changes(machine: Machine) -> Iterator[tuple[str, str, Any]]:
    if machine.slots:
        yield "slots", "double", min(2 * machine.slots, 2**31 - 1)
    for level, most_rails in zip(machine.levels, machine.network.strides, strict=False):
        if 2 * level.rails <= most_rails:
            yield f"{level.name}.rails", "double", 2 * level.rails
        for key, factor in (("bandwidth", 2.0), ("latency", 0.5)):
            if any(getattr(link, key) for link in level.links):
                links = [link.written() for link in level.links]
                links = [link | {key: link[key] * factor} if key in link else link for link in links]
                yield f"{level.name}.links", f"{_CHANGES[factor]} the {key} of", links
