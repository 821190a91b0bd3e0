"""Single points of a study: their design, their name, and the job that the model chooses there."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

import numpy as np

from costmodel.inputs.expressions import Scope
from costmodel.programs.design import Design
from costmodel.programs.job import Job
from costmodel.studies import Study, StudySource, load_study
from costmodel.studies.written_units import axis_values
from costmodel.workloads.structures import Structures
from schedules.errors import InputError


def design_of(source: StudySource) -> Design:
    """The design of a study of one point, whose definitions hold that point's numbers."""
    study = load_study(source)
    if study.n_points != 1:
        axes = [axis for axis in study.axes if len(axis) > 1]
        example = axis_values(study.point(0))
        settings = " ".join(
            f"--set {shlex.quote(f'{title}={example[title]}')}"
            for title in (axis.columns[0].title for axis in axes)
        )
        raise InputError(
            f"the study has {study.n_points:,} points, and this takes one. Choose it, as in {settings}"
        )
    (design,) = Structures(study).designs.values()
    return design


def point_name(point: Study) -> str:
    return ", ".join(f"{title}={value}" for title, value in axis_values(point).items()) or point.name


def chosen_job(jobs: Sequence[Job], results: Scope) -> Job | None:
    """The job that won at the one point of `results`, or None if none is feasible."""
    code = np.asarray(results["chosen"].codes).item()
    return jobs[code - 1] if code else None
