"""Which rows of a study do the same work, and so compete."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Expr
from costmodel.inputs.fields import one_or_more
from costmodel.studies import Study
from costmodel.studies.axes import Choices, Numbers
from costmodel.studies.objectives import Objective, read_objectives
from costmodel.studies.program_names import names_in
from costmodel.studies.serving import SERVING_WORK
from costmodel.studies.settings import expressions_in
from costmodel.studies.training import TRAINING_WORK
from costmodel.studies.work import ROUTING
from schedules.arrays import Ints
from schedules.errors import InputError, suggest

_WORK = (
    "collective", "size", "n_elem", "dtype", "ranks", "nodes", "over", "members", "traffic", "late", "chakra",
    *ROUTING,
)  # fmt: skip


def objectives_of(study: Study) -> tuple[Objective, ...]:
    """The study's objectives, or else the least time."""
    return read_objectives(
        study.fields.get("objectives") if "objectives" in study.fields else "time_s", study
    )


def workload_names(study: Study, per: Any = None) -> tuple[str, ...]:
    """The swept names that say what is run, rather than on what or how. `per` names them instead."""
    swept = [column.name for _, column in study.swept()]
    if per is not None:
        names = [study.key(part) for entry in one_or_more(per, "per") for part in str(entry).split(",")]
        if names == ["none"]:
            return ()
        for name in names:
            if name not in swept:
                raise InputError(f'per names "{name}", which is not swept. {suggest(name, [*swept, "none"])}')
        return tuple(name for name in swept if name in names)

    definitions = {name: expressions_in(value) for name, value in {**study.fixed, **study.numbers}.items()}
    for _, column in study.swept():
        if isinstance(column, Choices):
            definitions[column.name] = [option for option in column.options if isinstance(option, Expr)]
    variables = {*study.numbers, *(c.name for _, c in study.swept() if isinstance(c, Numbers))}
    work = {
        name
        for name in (*swept, *definitions)
        if name.partition(".")[0] in _WORK or name in (*TRAINING_WORK, *SERVING_WORK)
    }
    work |= (names_in(study, "tensors", "program") & variables) - study.structural
    while more := {used for name in work for e in definitions.get(name, ()) for used in e.names} - work:
        work |= more
    objectives = {str(objective.expr) for objective in objectives_of(study)}
    return tuple(name for name in swept if name in work - objectives)


class Workloads:
    """Numbers the workloads of a study's rows, in the order of its grid."""

    def __init__(self, study: Study, names: Sequence[str]) -> None:
        self._shape = study.shape
        self._codes: dict[int, Ints] = {}  # By axis: a number for each entry, equal where the work is equal.
        for k, column in study.swept():
            if column.name in names:
                values = column.codes if isinstance(column, Choices) else column.values
                self._codes[k] = _numbered(self._codes.get(k, 0) * len(column) + _numbered(values))

    @property
    def count(self) -> int:
        return math.prod(int(codes.max()) + 1 for codes in self._codes.values())

    def of(self, rows: Ints) -> Ints:
        """The number of each row's workload."""
        workloads = np.zeros(len(rows), np.int64)
        for k, codes in self._codes.items():
            entries = rows // int(np.prod(self._shape[k + 1 :], dtype=np.int64)) % self._shape[k]
            workloads = workloads * len(codes) + codes[entries]
        return workloads


def by_workload(workloads: Ints) -> list[Ints]:
    """The indices of each workload's rows."""
    order = np.argsort(workloads, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(workloads[order])) + 1) if len(order) else []


def _numbered(values: np.ndarray) -> Ints:
    """Equal values get equal numbers, in order of first appearance."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]
