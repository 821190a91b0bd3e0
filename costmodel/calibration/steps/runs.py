"""Predicting measured steps on one machine, for many values of its figures at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from costmodel.calibration.steps.reading import MeasuredStep
from costmodel.inputs.expressions import Scope
from costmodel.machines import Machine
from costmodel.planning.layouts import SEARCHED
from costmodel.planning.prices import ExchangePrices
from costmodel.programs.design import start_design
from costmodel.programs.job import Engine
from costmodel.workloads.transformer.design import ready_to_train, unfit
from costmodel.workloads.transformer.layout import JobLayout
from costmodel.workloads.transformer.step import TrainingStep, figures_of
from schedules.arrays import Floats
from schedules.errors import InputError

_SIZES = (
    "layers",
    "hidden",
    "heads",
    "kv_heads",
    "ffn",
    "vocab",
    "head_dim",
    "value_dim",
    "vectors",
    "final_vectors",
)


class Runs:
    """Runs whose models differ only in their sizes are one array of layouts."""

    def __init__(self, steps: Sequence[MeasuredStep], machine: Machine, engine: Engine) -> None:
        self.design = ready_to_train(
            start_design({"machine": machine}, {}), {}, max(s.layout.gpus for s in steps)
        )
        self._prices, self._count = ExchangePrices(self.design, engine), len(steps)
        alike: dict[Any, list[int]] = {}
        for index, (place, layout, *_) in enumerate(steps):
            if reason := unfit(self.design.machine, layout.dtype, layout.gpus):
                raise InputError(f"{place}: {reason}.")
            rest = (own for key, own in layout.model._asdict().items() if key not in ("name", *_SIZES))
            alike.setdefault((*rest, layout.dtype), []).append(index)
        self._groups = [(rows, _stacked([steps[k].layout for k in rows])) for rows in alike.values()]
        self._exchanges: dict[int, dict[str, Floats]] = {}

    def times(self, values: Mapping[str, Floats]) -> Floats:
        """`values` has a column of each setting. The result has their rows, and a column for each run."""
        figures, found = (
            self._figures(values),
            np.empty((max(map(len, values.values()), default=1), self._count)),
        )
        of_network = {key: own for key, own in values.items() if key not in figures}
        for group, (rows, layouts) in enumerate(self._groups):
            step = TrainingStep(layouts, figures)
            if not of_network and group not in self._exchanges:
                self._exchanges[group] = self._prices.times(step)
            found[:, rows] = step.time(
                self._prices.times(step, of_network) if of_network else self._exchanges[group]
            )
        return found

    def memory(self) -> Floats:
        found = np.empty(self._count)
        for rows, layouts in self._groups:
            found[rows] = TrainingStep(layouts, self._figures({})).memory
        return found

    def _figures(self, values: Mapping[str, Floats]) -> dict[str, Any]:
        return figures_of(self.design.machine, Scope(self.design.definitions, values).__getitem__)


def _stacked(layouts: Sequence[JobLayout]) -> JobLayout:
    def columns(records: Sequence[Any], keys: Sequence[str]) -> dict[str, Any]:
        return {key: np.array([getattr(record, key) for record in records]) for key in keys}

    model = layouts[0].model._replace(**columns([layout.model for layout in layouts], _SIZES))
    return replace(layouts[0], model=model, **columns(layouts, ("seq", "global_batch", "flash", *SEARCHED)))
