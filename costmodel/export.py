"""The verified schedule of one point of a study, to look at or to write for MSCCL."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from costmodel.explanation.point import Point, set_options
from costmodel.inputs.fields import read_whole
from costmodel.inputs.units import format_size
from costmodel.outputs.files import check_output, write_text
from costmodel.programs.candidates import candidates
from costmodel.programs.collective import read_call
from costmodel.programs.sites import speeds_of
from costmodel.studies import Study, StudySource, load_study
from costmodel.timing.engine import CompiledEngine
from schedules.checking import verify
from schedules.custom.loading import MAX_ALGORITHM_BYTES
from schedules.custom.msccl_writer import to_msccl
from schedules.errors import InputError
from schedules.steps.schedule import Schedule
from schedules.synthesis import SYNTHESIZED


@dataclass(frozen=True)
class Synthesized:
    """`schedule` is one group's, and `made_for` names the bandwidths if it depends on them."""

    algorithm: str
    time_s: float
    bound_s: float
    made_for: str
    schedule: Schedule = field(repr=False)

    def to_msccl(self) -> str:
        return to_msccl(self.schedule, self.algorithm, self.made_for and f"Made for {self.made_for}.")


def synthesize(
    study: StudySource,
    path: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    row: int | None = None,
) -> Synthesized:
    """The schedule of one collective, which is written to `path` as MSCCL XML if that is given.

    It is that of the study's `algorithm`, or `synthesized` if it names none. `overrides` or `row` must leave
    one point. Raises `InputError`.
    """
    if path is not None:
        check_output(path, [".xml"], "an MSCCL file")
    study = load_study(study, overrides)
    if "program" in study.fields or "tensors" in study.fields:
        raise InputError("a schedule is made for one collective, and the study has a program.")
    if "algorithm" not in {*study.fixed, *(column.name for _, column in study.swept())}:
        study = load_study(study, {"algorithm": SYNTHESIZED.name})
    synthesized = _of_point(Point(study, _row(study, row), CompiledEngine("auto")))
    if path is not None:
        write_text(path, text := synthesized.to_msccl())
        if len(text) > MAX_ALGORITHM_BYTES:
            warnings.warn(
                f"{path} has {format_size(len(text))}, and costmodel itself reads no file above "
                f"{format_size(MAX_ALGORITHM_BYTES)}.",
                stacklevel=2,
            )
    return synthesized


def _row(study: Study, row: int | None) -> int:
    if row is None and study.n_points > 1:
        raise InputError(
            f"the study has {study.n_points:,} points, and this takes one. "
            f"Choose it with --row, or as in {set_options(study, 0)}"
        )
    return read_whole(row or 0, "row", 0, study.n_points - 1)


def _of_point(point: Point) -> Synthesized:
    design = point.design
    if point.model is None or design.collective is None:
        raise InputError(f"the point is infeasible: {point.text('reason')}.")
    call = read_call(
        design.machine, design.collective, design.groups, design.labels["dtype"], design.settings
    )
    named = next((algorithm for algorithm, _ in design.named), None)
    with warnings.catch_warnings(action="ignore"):  # Building the design already gave these warnings.
        eligible = candidates(call, named, design.settings, design.definitions, {}).eligible
    winner = eligible[[job.label for job in design.jobs].index(point.model.job.label)]
    if len(winner.call.requests) > 1:
        raise InputError(
            f"the groups need {len(winner.call.requests):,} different schedules, and a file holds one. "
            "Name one group with members."
        )
    (request,) = winner.call.requests
    schedule = winner.algorithm.build(request, follow_data=True)
    verify(schedule)
    uses_speeds = request.site is not None and winner.algorithm.looks_at_links(request)
    made_for = str(speeds_of(design.machine, design.settings, design.definitions)) if uses_speeds else ""
    time = point.times[point.model]
    return Synthesized(winner.algorithm.name, time, float(point.results["bound_s"]), made_for, schedule)
