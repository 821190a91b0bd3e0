"""Pricing the layouts of a training job, for a plan or for a study that asks for the best at each point."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from costmodel.inputs.expressions import name, number
from costmodel.inputs.units import NUMBER
from costmodel.layouts.ranking import ranked
from costmodel.layouts.search import Prices, Searched, search
from costmodel.layouts.space import SEARCHED, Space, settings_of
from costmodel.programs.activity import doing
from costmodel.programs.design import Design
from costmodel.studies import Study
from costmodel.studies.axes import Choices, Column, Numbers, SweepAxis
from costmodel.studies.results import STEP_BYTES
from costmodel.studies.training import HEADROOM, LAYOUT, SHORTLIST, TRAINING, USUAL_HEADROOM
from costmodel.sweeps.frames import Columns
from costmodel.sweeps.layout import Output
from costmodel.workloads.structures import axis_kinds, started_design
from costmodel.workloads.transformer.design import read_layout, ready_to_train
from costmodel.workloads.transformer.layout import NUMERIC
from costmodel.workloads.transformer.sizing import KEEPS_ITS_SIZE, outermost_shape, unfit
from schedules.arrays import Ints
from schedules.errors import InputError

_SEARCHED_POINTS = 8  # Of each structure. Its other points choose among the winners of these.
_MAX_SEARCHES = 200
_TIME_AND_MEMORY = Output("time", name("time_s")), Output("memory", name(STEP_BYTES))


class Rows(Protocol):
    """A `Sweeper`."""

    def rows(self, rows: Ints, outputs: Sequence[Output] | None = None) -> Columns: ...


class LayoutSearch:
    """The search at some points of a study that share a structure: `entries` has theirs on each axis.

    `given` narrows keys to lists of values. `open_study` is called for each batch of layouts, with a study
    whose axes are those points and those layouts.
    """

    def __init__(
        self,
        study: Study,
        entries: Sequence[Ints],
        open_study: Callable[[Study], Rows],
        given: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        started, numbers = started_design(study, [int(each[0]) for each in entries])
        if "training.gpus" not in started.settings:
            raise InputError(f"{LAYOUT} auto needs training.gpus, the count of GPUs to lay the job out on.")
        job, gpus = read_layout(started.settings), started.settings["training.gpus"]
        fixed = {key: [job.keys[key]] for key in SEARCHED if f"{TRAINING}.{key}" in started.settings}
        self.design = ready_to_train(started, numbers, gpus)
        self.space = Space(job, self.design.machine, gpus, {**fixed, **(given or {})})
        self._study, self._open_study = _study_of_points(study, entries, started, self.design), open_study

    @property
    def obstacle(self) -> str:
        """Why the machine cannot run the job in any layout, if that is so."""
        return unfit(self.design.machine, self.space.job.dtype, self.space.gpus)

    def run(self, exhaustive: bool = False) -> Searched:
        return search(self.space, self._price, exhaustive)

    def _price(self, layouts: pd.DataFrame) -> Prices:
        study = replace(self._study, axes=(*self._study.axes, _axis_of(layouts)))
        columns = self._open_study(study).rows(np.arange(study.n_points), _TIME_AND_MEMORY)
        time, memory = (np.broadcast_to(columns[each.title], study.n_points) for each in _TIME_AND_MEMORY)
        return Prices(time.reshape(-1, len(layouts)), memory.reshape(-1, len(layouts)))


def with_shortlist(study: Study, open_study: Callable[[Study], Rows]) -> Study:
    """With the layouts that win somewhere in the study. Each of its points then takes the fastest."""
    of_each_axis = [
        [np.flatnonzero(kinds == kind) for kind in range(len(firsts))]
        for kinds, firsts in (axis_kinds(axis, study.structural) for axis in study.axes)
    ]
    if (n_structures := math.prod(map(len, of_each_axis))) > _MAX_SEARCHES:
        raise InputError(
            f"{LAYOUT} auto searches each of the study's {n_structures:,} structures for some seconds, "
            f"and the limit is {_MAX_SEARCHES}. Sweep fewer machines, shapes or counts at once."
        )
    shortlist: list[dict[str, Any]] = []
    for k, entries in enumerate(itertools.product(*of_each_axis)):
        with doing("searching layouts", f"structure {k + 1:,} of {n_structures:,}"):
            for layout in _winners(LayoutSearch(study, _spread(entries), open_study)):
                if layout not in shortlist:
                    shortlist.append(layout)
    return replace(study, fixed={**study.fixed, SHORTLIST: tuple(shortlist)})


def _winners(layout_search: LayoutSearch) -> list[dict[str, Any]]:
    """The best layout at each point. Where none runs, the smallest is there to say why."""
    if layout_search.obstacle:
        return []
    layouts, prices = layout_search.run()
    winners = []
    for time, memory in zip(*prices, strict=True):
        order = ranked(layout_search.space.job, layouts, time, memory)
        winners.append(settings_of(layouts.iloc[order[0] if len(order) else np.argmin(memory)]))
    return winners


def _spread(entries: Sequence[Ints]) -> list[Ints]:
    """All the points of a small grid. Of a large one: both ends of each axis, and a seeded few between."""
    if math.prod(map(len, entries)) <= _SEARCHED_POINTS:
        return [np.ravel(each) for each in np.meshgrid(*entries, indexing="ij")]
    evenly = [each[np.linspace(0, len(each) - 1, _SEARCHED_POINTS).round().astype(int)] for each in entries]
    for k, each in enumerate(evenly):
        np.random.default_rng(k).shuffle(each[1:-1])
    return evenly


def _study_of_points(study: Study, entries: Sequence[Ints], started: Design, ready: Design) -> Study:
    """Some points of one structure along one axis, with no layout and no constraints."""
    # The machine has all its changes already. Caches know it by its identity, so all layouts must share it.
    replaced = {LAYOUT, *(f"{TRAINING}.{key}" for key in SEARCHED), *ready.machine.structural_settings}
    fixed = {key: value for key, value in started.settings.items() if key not in replaced}
    if outermost_shape(ready.machine) in started.settings:
        fixed[KEEPS_ITS_SIZE] = True
    columns = [c.take(entries[k]) for k, c in study.swept() if c.name not in started.settings]
    return replace(
        study,
        fixed=fixed | {"machine": ready.machine},
        numbers={HEADROOM: number(USUAL_HEADROOM), **study.numbers},
        axes=(SweepAxis("point", tuple(columns)),) if columns else (),
        constraints=(),
        columns=None,
        pinned=study.pinned.intersection(column.name for column in columns),
    )


def _axis_of(layouts: pd.DataFrame) -> SweepAxis:
    """Keys that do not change the program are swept as numbers, so that layouts share compiled programs."""
    columns: list[Column] = []
    for key in SEARCHED:
        setting, values = f"{TRAINING}.{key}", layouts[key].to_numpy()
        if key in NUMERIC:
            columns.append(Numbers(setting, key, values.astype(float), NUMBER))
        else:
            options, codes = np.unique(values, return_inverse=True)
            columns.append(Choices(setting, key, codes, tuple(options.tolist()), tuple(options.tolist())))
    return SweepAxis("layout", tuple(columns))
