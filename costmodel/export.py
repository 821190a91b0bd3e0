"""The verified schedule of one point of a study, to look at or to write for MSCCL."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from costmodel.explanation.point import Point, set_options
from costmodel.inputs.fields import read_whole
from costmodel.inputs.units import format_size, format_time
from costmodel.outputs.files import check_output, write_text
from costmodel.outputs.wording import counted
from costmodel.programs.candidates import candidates
from costmodel.programs.collective import read_call
from costmodel.programs.ranks import groups_with_the_dead
from costmodel.studies import Study, StudySource, load_study
from costmodel.timing.engine import CompiledEngine
from schedules.algorithm import Algorithm
from schedules.checking import verify
from schedules.collectives import COLLECTIVES
from schedules.custom.loading import MAX_ALGORITHM_BYTES, msccl_algorithm
from schedules.custom.msccl_limits import DEFAULT_MAX_STEPS, DoesNotLoad, collective_notes
from schedules.custom.msccl_writer import MscclLayout, why_inexpressible
from schedules.errors import InputError
from schedules.steps.schedule import Schedule
from schedules.synthesis import SYNTHESIZED


@dataclass(frozen=True)
class Synthesized:
    """`schedule` is one group's, and `made_for` names the bandwidths if it depends on them.

    `time_s` is that of the file. `notes` say what the runtimes' limits cost, and what to know to run it.
    """

    algorithm: str
    time_s: float
    bound_s: float
    made_for: str
    schedule: Schedule = field(repr=False)
    notes: tuple[str, ...] = ()
    _layout: MscclLayout | None = field(default=None, repr=False, compare=False)

    def to_msccl(self) -> str:
        layout = self._layout or MscclLayout(self.schedule, self.algorithm, DEFAULT_MAX_STEPS)
        return layout.text(self.made_for and f"Made for {self.made_for}.")


class _Fitted(NamedTuple):
    time_s: float
    layout: MscclLayout


def synthesize(
    study: StudySource,
    path: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    row: int | None = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> Synthesized:
    """The schedule of one collective, which is written to `path` as MSCCL XML if that is given.

    It is that of the study's `algorithm`, or `synthesized` if it names none. `overrides` or `row` must leave
    one point. It is made to fit the runtimes' limits, with `max_steps` in a thread block; 0 lifts them all.
    Raises `InputError`.
    """
    if path is not None:
        check_output(path, [".xml"], "an MSCCL file")
    study = load_study(study, overrides)
    if "program" in study.fields or "tensors" in study.fields:
        raise InputError("a schedule is made for one collective, and the study has a program.")
    if "algorithm" not in {*study.fixed, *(column.name for _, column in study.swept())}:
        study = load_study(study, {"algorithm": SYNTHESIZED.name})
    synthesized = _of_point(Point(study, _row(study, row), CompiledEngine("auto")), max_steps)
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


def _of_point(point: Point, max_steps: int) -> Synthesized:
    design = point.design
    if point.model is None or design.collective is None:
        raise InputError(f"the point is infeasible: {point.text('reason')}.")
    groups = groups_with_the_dead(design.machine, design.settings)
    call = read_call(design.machine, design.collective, groups, design.labels["dtype"], design.settings)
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
    uses_speeds = request.site is not None and winner.algorithm.looks_at_links(request)
    made_for = point.speeds_text() if uses_speeds else ""
    time, name = point.times[point.model], winner.algorithm.name
    notes, layout = collective_notes(request.collective, request.root), None
    if not why_inexpressible(schedule, name):  # Any other can still be looked at.
        fitted = _fastest_that_loads(point, winner.algorithm, schedule, max_steps)
        if fitted.layout.is_split or fitted.layout.schedule is not schedule:
            notes.insert(0, _cost_of_limits(fitted, schedule, time, max_steps))
        time, layout, schedule = fitted.time_s, fitted.layout, fitted.layout.schedule
    verify(schedule)
    bound = float(point.results["bound_s"])
    return Synthesized(name, time, bound, made_for, schedule, tuple(notes), layout)


def _fastest_that_loads(point: Point, algorithm: Algorithm, schedule: Schedule, max_steps: int) -> _Fitted:
    """Halve the chunks until the file loads, and then while it has split lanes and gets no slower."""
    assert point.model is not None
    fits, obstacle = list[_Fitted](), ""
    for tried in _with_fewer_chunks(algorithm, schedule):
        try:
            layout = MscclLayout(tried, algorithm.name, max_steps)
        except DoesNotLoad as error:
            obstacle = str(error)
            continue
        if tried is schedule and not layout.is_split:
            return _Fitted(point.times[point.model], layout)
        file = msccl_algorithm(algorithm.name, layout.text(), algorithm.name)
        with warnings.catch_warnings(action="ignore"):  # Such as that a file does not use `chunks`.
            priced = Point(point.study_with("algorithm", file), 0, point.engine)
        if priced.model is None:
            obstacle = priced.text("reason")
            continue
        fits.append(_Fitted(priced.times[priced.model], layout))
        if not layout.is_split or (len(fits) > 1 and fits[-1].time_s > fits[-2].time_s):
            break
    if not fits:
        raise InputError(
            f"{algorithm.name} cannot be written so that MSCCL's runtimes load it, even with more thread "
            f"blocks or fewer chunks: {obstacle}. Choose another algorithm or fewer ranks. For a file that "
            "only a simulator will read, give --max-steps 0."
        )
    return min(reversed(fits), key=lambda fit: fit.time_s)


def _with_fewer_chunks(algorithm: Algorithm, schedule: Schedule) -> Iterator[Schedule]:
    """The schedule itself, and then the algorithm's with half as many chunks each time."""
    yield schedule
    request, data = schedule.request, schedule.data
    assert request is not None and data is not None
    chunks, fewest = request.chunks, 1
    if algorithm.name == SYNTHESIZED.name:  # Asked for one chunk, it chooses how many.
        blocks = 1 if COLLECTIVES[request.collective].rooted else schedule.n_ranks
        chunks, fewest = data.pieces // blocks, 2
    while algorithm.pipelined and chunks > fewest:
        chunks = max(fewest, chunks // 2)
        yield algorithm.build(replace(request, chunks=chunks), follow_data=True)


def _cost_of_limits(fitted: _Fitted, unlimited: Schedule, unlimited_s: float, max_steps: int) -> str:
    layout = fitted.layout
    assert layout.schedule.data is not None and unlimited.data is not None
    changes = []
    if layout.schedule is not unlimited:
        changes.append(
            f"{counted(layout.schedule.data.pieces, 'chunk')} instead of {unlimited.data.pieces:,}"
        )
    if layout.is_split:
        changes.append(
            f"{counted(layout.n_blocks, 'thread block')} on {counted(layout.n_channels, 'channel')}"
        )
    return (
        f"to keep within the runtimes' limits ({counted(max_steps, 'step')} in a thread block), the file has "
        f"{', and '.join(changes)}. It takes {format_time(fitted.time_s)}, against "
        f"{format_time(unlimited_s)} with no limits ({fitted.time_s / (unlimited_s or 1) - 1:+.1%})."
    )
