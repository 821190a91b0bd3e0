"""A study of one point, priced as plain Python values."""

from __future__ import annotations

from typing import Any

import numpy as np

from costmodel.inputs.expressions import Labels, Scope
from costmodel.machines.library import ESTIMATE
from costmodel.programs.caveats import warn_of
from costmodel.programs.job import Engine
from costmodel.studies import Study
from costmodel.studies.results import PART_PREFIX
from costmodel.sweeps.sweeper import Sweeper
from schedules.errors import InputError


def price_one(study: Study, engine: Engine | str | None = None) -> dict[str, Any]:
    """What was asked, the table's one row, and as "breakdown" the parts of the time, largest first."""
    if (
        study.axes
        or study.columns
        or any(key in study.fields for key in ("program", "chakra", "training", "serving"))
    ):
        raise InputError(
            "one collective is priced here. For axes, columns, a program or a trace, use costmodel sweep."
        )
    sweeper = Sweeper(study, engine, breakdown=True)
    (design,) = sweeper.structures.designs.values()
    if design.collective is None:
        raise InputError(design.reason)
    row = {title: _plain(values) for title, values in sweeper.rows(np.zeros(1, np.int64)).items()}
    warn_of(sweeper.caveats)
    parts = {t.removeprefix(PART_PREFIX): row.pop(t) for t in list(row) if t.startswith(PART_PREFIX)}
    nonzero = [(part, time) for part, time in parts.items() if abs(time) > 0]  # `sharing` may be negative.
    size, library = float(Scope(design.definitions)["size"]), design.machine.library
    return {
        **{key: design.labels[key] for key in ("machine", "collective", "algorithm")},
        **({"library": library.name} if library and library.choice == ESTIMATE else {}),
        "size": int(size) if size.is_integer() else size,
        "n_ranks": design.n_ranks,
        "n_groups": len(design.groups),
        **row,
        "breakdown": dict(sorted(nonzero, key=lambda part: -part[1])),
    }


def _plain(values: Any) -> Any:
    return values.item() if isinstance(values, Labels) else np.asarray(values).item()
