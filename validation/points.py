"""Single points of a study: their design, their name, and the job that the model chooses there."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

import numpy as np

from costmodel.designs.design import Design
from costmodel.designs.job import Job
from costmodel.expressions import Labels, Scope
from costmodel.inputs.units import exact_text
from costmodel.studies import Study, StudySource, load_study
from costmodel.studies.axes import Numbers
from costmodel.studies.structures import Structures
from schedules.errors import InputError


def design_of(source: StudySource) -> Design:
    """The design of a study of one point, whose definitions hold that point's numbers."""
    study = load_study(source)
    if study.n_points != 1:
        axes = [axis for axis in study.axes if len(axis) > 1]
        example = point_values(study.point(0))
        settings = " ".join(
            f"--set {shlex.quote(f'{title}={example[title]}')}"
            for title in (axis.columns[0].title for axis in axes)
        )
        raise InputError(
            f"the study has {study.n_points:,} points, and this takes one. Choose it, as in {settings}"
        )
    (design,) = Structures(study).designs.values()
    return design


def point_values(point: Study) -> dict[str, str]:
    """What a study of one point has on each of its axes, as a study file would write it."""
    return {
        column.title: exact_text(float(column.values[0]), column.dimension)
        if isinstance(column, Numbers)
        else str(column.shown[column.codes[0]])
        for _, column in point.swept()
    }


def point_name(point: Study) -> str:
    return ", ".join(f"{title}={value}" for title, value in point_values(point).items()) or point.name


def chosen_job(jobs: Sequence[Job], results: Scope) -> Job | None:
    """The job that won at the one point of `results`, or None if none is feasible."""
    chosen = (text_of(results["chosen"]), text_of(results["chosen_protocol"]))
    return next((job for job in jobs if (job.algorithm, job.protocol or "") == chosen), None)


def text_of(labels: Labels) -> str:
    """The text in a column of one point."""
    return labels.names[np.asarray(labels.codes).item()]
