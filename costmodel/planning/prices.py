"""The times of the collectives of many layouts. Each is compiled once, and priced at all its sizes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from costmodel.inputs.expressions import name, number
from costmodel.inputs.units import SIZE
from costmodel.machines.numbers import A_SIZE
from costmodel.programs.choice import Choice
from costmodel.programs.design import Design
from costmodel.programs.job import Engine, Quantity
from costmodel.programs.program import Program
from costmodel.programs.program_jobs import with_program
from costmodel.workloads.transformer.design import sampled_ranks, sending
from costmodel.workloads.transformer.exchanges import Spacing
from costmodel.workloads.transformer.step import TrainingStep
from schedules.arrays import Floats
from schedules.steps.schedule import LAUNCH

_BYTES = "bytes sent"


class ExchangePrices:
    """On a design's machine, by the jobs that a study of any one layout would choose among."""

    def __init__(self, design: Design, engine: Engine) -> None:
        definitions = {**design.definitions, _BYTES: number(0, SIZE)}
        self._design = replace(design, definitions=definitions, ranges={**design.ranges, _BYTES: A_SIZE})
        self._engine, self._choices = engine, dict[tuple[Any, ...], Choice]()

    def times(self, step: TrainingStep, values: Mapping[str, Floats] | None = None) -> dict[str, Floats]:
        """By title, for an array of layouts. `values` are columns of settings, which add a leading axis."""
        gpus, values = step.layout.gpus, values or {}
        shape = np.broadcast_shapes(gpus.shape, *map(np.shape, values.values()))
        found, asked = dict[str, Floats](), dict[Choice, list[tuple[str, Any, Floats]]]()
        for title, (collective, grid, size, is_used, itemsize) in step.exchanges.items():
            if not len(rows := np.flatnonzero(np.broadcast_to(is_used, gpus.shape))):
                continue
            keys = np.stack([np.broadcast_to(own, gpus.shape)[rows] for own in (*grid, gpus, itemsize)])
            order = np.lexsort(keys)
            found[title], sizes = np.zeros(shape), np.broadcast_to(size, gpus.shape)
            for own in np.split(order, np.flatnonzero(np.diff(keys[:, order]).any(axis=0)) + 1):
                choice = self._choice(collective, *keys[:, own[0]].tolist())
                asked.setdefault(choice, []).append((title, rows[own], sizes[rows[own]]))
        for choice, users in asked.items():
            sizes = np.unique(np.concatenate([wanted for *_, wanted in users]))
            times = choice.fastest({**values, _BYTES: sizes})[0]
            for title, rows, wanted in users:
                found[title][..., rows] = times[..., np.searchsorted(sizes, wanted)]
        return found

    def _choice(self, collective: str, *numbers: int) -> Choice:
        machine, (*grid, gpus, itemsize) = self._design.machine, numbers
        ranks = sampled_ranks(machine, collective, Spacing(*grid), gpus)
        if (key := (collective, itemsize, ranks.shape, ranks.tobytes())) not in self._choices:
            operation = sending(machine, _BYTES, collective, ranks, itemsize)
            program = Program(machine.network, [np.unique(ranks)], [], ()).of_one(operation)
            quantities = {LAUNCH: Quantity(name(LAUNCH)), _BYTES: Quantity(name(_BYTES), itemsize)}
            design = with_program(self._design, program, quantities, {})
            alone = replace(design, jobs=design.options[0], options=()) if design.options else design
            self._choices[key] = Choice(alone, self._engine)
        return self._choices[key]
