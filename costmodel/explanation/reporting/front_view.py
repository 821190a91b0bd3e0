"""The data of the Pareto front that a reader clicks: each workload's designs, and those that they beat."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from costmodel.explanation.reporting.designs import study_of_designs
from costmodel.explanation.reporting.page_table import PageTable
from costmodel.explanation.reporting.parts import table_of
from costmodel.explanation.reporting.thinning import evenly_spaced
from costmodel.outputs.columns import is_label, naming_columns
from costmodel.outputs.plots import Front
from costmodel.outputs.plots.options import labels_of
from costmodel.outputs.readable import design_names
from costmodel.programs.job import Engine
from costmodel.search.rivals import MOST_RIVALS
from costmodel.studies import Study
from costmodel.sweeps.sweeper import Sweeper

MOST_ON_FRONT = 2000
_MOST_NAMED, _LONGEST_NAME = 12, 30  # Of one workload's designs, and in characters.


def front_view(front: Front, rivals: pd.DataFrame, engine: Engine) -> dict[str, Any]:
    """`rivals` are feasible designs, with the front's columns."""
    beaten, (x, y) = front.beaten(rivals), front.pairs[0]
    ours = front.table.iloc[evenly_spaced(len(front.table), MOST_ON_FRONT)]
    designs = pd.concat([ours, beaten] if len(beaten) else [ours], ignore_index=True)
    table = PageTable.priced(Sweeper(study_of_designs(front.study, designs), engine), np.arange(len(designs)))
    # The search has the last word on the columns that it gave, so that the page agrees with itself.
    table = replace(table, study=front.study, frame=table.frame.assign(**designs.dropna(axis="columns")))
    per = [title for title in front.per if designs[title].nunique() > 1]
    groups = [rows for _, rows in designs.groupby(per, observed=True, sort=False)] if per else [designs]
    workloads = [
        _workload(front, rows[rows.index < len(ours)], rows[rows.index >= len(ours)], per)
        for rows in groups
        if rows.index[0] < len(ours)
    ]
    return {
        "table": table.packed(labels_of(front.options)),
        "objectives": list(map(table.index, front.objectives)),
        "maximized": [table.index(title) for title, aim in front.objectives.items() if aim == "maximize"],
        "x": table.index(x),
        "y": table.index(y),
        "per": ", ".join(per),
        "workloads": workloads,
        "thinning": " ".join(_thinning(front, len(ours))),
    }


def _thinning(front: Front, n_drawn: int) -> Iterator[str]:
    if n_drawn < len(front.table):
        yield f"Of the front's {len(front.table):,} designs, {n_drawn:,} evenly spaced ones are drawn."
    if front.table.attrs["searched"] or front.study.n_points > MOST_RIVALS:
        yield f"The grey designs are those that it beats among {MOST_RIVALS:,} drawn at random."


def _workload(front: Front, ours: pd.DataFrame, beaten: pd.DataFrame, per: list[str]) -> dict[str, Any]:
    return {
        "name": ", ".join(table_of(ours.head(1)[per], front.study).rows[0]) if per else "",
        "front": ours.index.tolist(),
        "names": _short_names(front, ours),
        "beaten": beaten.index.tolist(),
        "nearby": replace(front, table=ours).nearby(beaten).index.tolist(),
    }


def _short_names(front: Front, designs: pd.DataFrame) -> list[str]:
    """By the user's labels, and then by settings that tell more designs apart, while the names fit."""
    if len(designs) > _MOST_NAMED:
        return []
    study, titles, names, told_apart = front.study, list[str](), list[str](), 1
    for title in sorted(naming_columns(designs, study, front.axes), key=lambda t: not is_label(t, study)):
        longer = _names(designs, study, [*titles, title])
        fits = is_label(title, study) or all(len(name) <= _LONGEST_NAME for name in longer)
        if fits and len(set(longer)) > told_apart:
            titles, names, told_apart = [*titles, title], longer, len(set(longer))
    return names


def _names(designs: pd.DataFrame, study: Study, titles: list[str]) -> list[str]:
    """A key of one of the study's blocks goes without the block's name: "tp 4", not "training.tp 4"."""
    names = design_names(designs, study, titles)
    for block, _, key in (title.partition(".") for title in titles):
        if key and block in study.fields:
            names = [name.replace(f"{block}.{key} ", f"{key} ") for name in names]
    return names
