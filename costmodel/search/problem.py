"""`Problem`: a study as one batch objective, for any optimizer."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from costmodel.inputs.text import excerpt
from costmodel.machines import MachineSource
from costmodel.programs.job import Engine
from costmodel.search.landscape import Evaluated, Landscape
from costmodel.search.variables import Variable, axis_from_bound, variable_of, with_every_count
from costmodel.studies import StudySource, load_study
from costmodel.studies.axes import Column, Numbers, SweepAxis
from costmodel.studies.conditions import conditions_of
from costmodel.studies.workloads import objectives_of
from costmodel.sweeps.grid import parts_of_rows
from costmodel.sweeps.layout import Output
from costmodel.sweeps.stream import Stream
from costmodel.sweeps.sweeper import Sweeper, with_best_layouts
from costmodel.workloads.structures import Key
from schedules.arrays import Floats, Ints
from schedules.errors import InputError, suggest

if TYPE_CHECKING:
    import pandas as pd

Point = Mapping[str, Any]
_MOST_REMEMBERED = 4096  # Combinations of listed values.


class Evaluation(NamedTuple):
    """Arrays of the points' shape. `objectives` and `margins` have one more axis, the last."""

    objectives: Floats  # In their own units. The worst possible where the design cannot work.
    margins: Floats  # As a share of each constraint's size: at most 0 where it holds, or 0 for an equation.
    feasible: Any  # Whether the design works and meets every constraint.


class Designs(NamedTuple):
    """A row for each design: its entry along each axis, and the values of the continuous variables."""

    entries: Ints
    numbers: Floats


class Problem:
    """A study's axes as `variables`, with its `objectives` and `constraints`. It can be pickled.

    A point is a mapping from each variable's name to values, which broadcast, or an optimizer's array whose
    last axis has a coordinate for each variable. Each structure is compiled once, when it is first needed.
    """

    def __init__(self, study: StudySource, overrides: Mapping[str, Any] | None = None) -> None:
        self.study = study = with_best_layouts(with_every_count(load_study(study, overrides, to_search=True)))
        self.sweeper = Sweeper(study, "model")
        self.objectives, self.conditions = objectives_of(study), conditions_of(study)
        self.variables = tuple(variable_of(study, axis) for axis in study.axes)
        aims = [*(o.expr for o in self.objectives), *(c.formula.expr for c in self.conditions)]
        self.sampled = study.sampled_in(aims)  # The results of `uncertain` that the choice rests on.
        self._landscapes: dict[Key, Landscape] = {}
        self._listed: dict[tuple[int, ...], tuple[Landscape, dict[str, Any]]] = {}  # By a point's entries.

    @classmethod
    def from_bounds(
        cls, machine: MachineSource, bounds: Point, settings: Point | None = None, /, **more: Any
    ) -> Problem:
        """A bound is `(low, high)`, `(low, high, "log")`, a `range` of integers or a list of choices.

        The settings are as in a study, with its `objectives` (the time by default), `constraints`, `metrics`
        and `let`. One with a dot in its name goes in the mapping.
        """
        if not isinstance(bounds, Mapping) or not bounds:
            raise InputError('bounds is a mapping with at least one name, such as {"chunks": range(1, 9)}.')
        axes = {name: axis_from_bound(name, bound) for name, bound in bounds.items()}
        return cls({"machine": machine, **(settings or {}), **more, "sweep": axes})

    @property
    def constraints(self) -> tuple[str, ...]:
        """The constraint that each margin belongs to. One with `and` has a margin for each part."""
        return tuple(condition.formula.title for condition in self.conditions)

    @property
    def directions(self) -> list[str]:
        """For each objective, "minimize" or "maximize"."""
        return ["maximize" if objective.maximize else "minimize" for objective in self.objectives]

    @property
    def signs(self) -> Floats:
        """Factors that make every objective one to minimize."""
        return np.array([-1.0 if objective.maximize else 1.0 for objective in self.objectives])

    @property
    def continuous(self) -> list[int]:
        """The indices of the continuous variables."""
        return [k for k, variable in enumerate(self.variables) if variable.kind == "continuous"]

    def evaluate(self, point: Point | ArrayLike) -> Evaluation:
        is_named, x = self._read(point)
        shape = x.shape[:-1]
        if x.size == len(self.variables) > 0:
            evaluated = self._evaluate_one(x.ravel().tolist(), is_named)
        else:
            evaluated = self.evaluate_designs(self._designs_of(x, is_named))
        return Evaluation(
            (evaluated.scores * self.signs).reshape(*shape, len(self.objectives)),
            evaluated.margins.reshape(*shape, len(self.conditions)),
            evaluated.feasible.reshape(shape)[()],
        )

    def gradient(self, point: Point | ArrayLike) -> dict[str, Floats]:
        """The exact derivatives of the objectives, in the last axis, by each continuous variable's value."""
        shape, designs = self._designs(point)
        if not self.continuous:
            return {}
        slopes = np.empty((len(designs.numbers), len(self.objectives), len(self.continuous)))
        for landscape, listed, at in self.parts(designs.entries):
            slopes[at] = landscape.gradient(listed, designs.numbers[at])
        return {
            self.variables[index].name: slopes[..., k].reshape(*shape, len(self.objectives))
            for k, index in enumerate(self.continuous)
        }

    def decode(self, x: ArrayLike) -> dict[str, Any]:
        """The variables' values at an optimizer's coordinates, moved onto any equations."""
        shape, designs = self._designs(x)
        numbers = dict(zip(self.continuous, designs.numbers.T, strict=True))
        values = {}
        for k, variable in enumerate(self.variables):
            column = (
                numbers[k] if k in numbers else variable.value(np.add(designs.entries[:, k], variable.low))
            )
            values[variable.name] = column.reshape(shape)
        return values if shape else {name: value.item() for name, value in values.items()}

    def table(self, point: Point | ArrayLike) -> pd.DataFrame:
        """The rows that a sweep would give at these points, with a column for each objective."""
        stream = self.stream_of(self._designs(point)[1])
        if self.study.sampled_in(output.expr for output in stream.sweeper.layout):
            stream.sample()
        return stream.table()

    def __repr__(self) -> str:
        aims = ", ".join(f"{d} {o.title}" for d, o in zip(self.directions, self.objectives, strict=True))
        return (
            f"<Problem: {aims} over {', '.join(variable.name for variable in self.variables) or 'nothing'}>"
        )

    # What follows is for the searches and the adapters.

    def on(self, engine: Engine) -> Problem:
        """The same problem, priced by another engine."""
        other = copy.copy(self)
        other.sweeper, other._landscapes, other._listed = Sweeper(self.study, engine), {}, {}
        return other

    def key_of(self, entries: Sequence[int]) -> Key:
        """The structure of one design."""
        kinds = self.sweeper.structures.kinds
        return tuple(int(of_axis[entry]) for of_axis, entry in zip(kinds, entries, strict=True))

    def landscape(self, key: Key) -> Landscape:
        if self.sampled:
            raise InputError(
                f"{self.sampled[0]} comes from the samples of uncertain, which only costmodel optimize over "
                "listed values can aim at. Give each range a step or a factor, or use time_s."
            )
        if key not in self._landscapes:
            variables = [self.variables[k] for k in self.continuous]
            self._landscapes[key] = Landscape(self.sweeper, key, variables, self.objectives, self.conditions)
        return self._landscapes[key]

    def parts(self, entries: Ints) -> Iterator[tuple[Landscape, dict[str, Any], Ints]]:
        """Designs by structure: its landscape, the values of their listed axes, and their indices."""
        if not self.variables:
            yield self.landscape(()), {}, np.arange(len(entries))
            return
        for part in parts_of_rows(list(entries.T), self.sweeper.structures.kinds):
            yield self.landscape(part.key), self.sweeper.values(part.entries), part.index

    def evaluate_designs(self, designs: Designs, slopes: bool = False) -> Evaluated:
        parts = [
            (landscape.at(listed, designs.numbers[at], slopes), at)
            for landscape, listed, at in self.parts(designs.entries)
        ]
        order = np.argsort(np.concatenate([at for _, at in parts]))
        return Evaluated.joined([evaluated for evaluated, _ in parts]).take(order)

    def bracket(self, designs: Designs, reach: float) -> tuple[Floats, list[Evaluated]]:
        """As `Landscape.bracket`."""
        errors, evaluated, indices = zip(
            *(
                (*landscape.bracket(listed, designs.numbers[at], reach), at)
                for landscape, listed, at in self.parts(designs.entries)
            ),
            strict=True,
        )
        order = np.argsort(np.concatenate(indices))
        joined = [Evaluated.joined(parts).take(order) for parts in zip(*evaluated, strict=True)]
        return np.concatenate(errors)[order], joined

    def designs_at(self, x: Floats, repair: bool = True) -> Designs:
        """From points by coordinates."""
        entries = np.zeros(x.shape, np.int64)
        for k, variable in enumerate(self.variables):
            if variable.kind != "continuous":
                entries[:, k] = variable.entries(x[:, k])
        numbers = x[:, self.continuous]
        for landscape, listed, at in self.parts(entries):
            numbers[at] = landscape.numbers(
                landscape.repaired(listed, numbers[at], True) if repair else numbers[at]
            )
        return Designs(entries, numbers)

    def stream_of(self, designs: Designs) -> Stream:
        """The stream of a study whose rows are these designs, with a column for each objective."""
        numbers = dict(zip(self.continuous, designs.numbers.T, strict=True))
        columns: list[Column] = []
        for k, column in self.study.swept():
            taken = column.take(designs.entries[:, k])
            columns.append(
                replace(taken, values=numbers[k]) if isinstance(taken, Numbers) and k in numbers else taken
            )
        study = replace(
            self.study,
            axes=(SweepAxis("designs", tuple(columns)),) if columns else (),
            constraints=tuple(condition.formula for condition in self.conditions),
        )
        sweeper = Sweeper(study, self.sweeper.engine)
        present = {str(output.expr) for output in sweeper.layout}
        sweeper.layout += [Output(o.title, o.expr) for o in self.objectives if str(o.expr) not in present]
        return Stream(sweeper)

    def _evaluate_one(self, x: list[float], is_named: bool) -> Evaluated:
        """Most optimizers ask for one point at a time, so that case spares the sorting by structure."""
        entries = tuple(variable.entry(each) for variable, each in zip(self.variables, x, strict=True))
        if (known := self._listed.get(entries)) is None:
            if len(self._listed) >= _MOST_REMEMBERED:
                self._listed.clear()
            listed = self.sweeper.values([np.array(entry) for entry in entries])
            known = self._listed[entries] = self.landscape(self.key_of(entries)), listed
        landscape, listed = known
        numbers = np.array([[x[k] for k in self.continuous]])
        if not is_named:
            if landscape.has_equations:
                numbers = landscape.repaired(listed, numbers, only_equations=True)
            numbers = landscape.numbers(numbers)
        return landscape.at(listed, numbers)

    def _read(self, point: Point | ArrayLike) -> tuple[bool, Floats]:
        """Whether the continuous variables come as values, not coordinates; and the points as an array."""
        is_named = not isinstance(point, np.ndarray | list) and isinstance(point, (Mapping, _Table))
        x = self._named(point) if is_named else self._vectors(point)
        if 0 in x.shape[:-1]:
            raise InputError("there are no points. Give at least one.")
        return is_named, x

    def _designs(self, point: Point | ArrayLike) -> tuple[tuple[int, ...], Designs]:
        is_named, x = self._read(point)
        return x.shape[:-1], self._designs_of(x, is_named)

    def _designs_of(self, x: Floats, is_named: bool) -> Designs:
        x = x.reshape(math.prod(x.shape[:-1]), len(self.variables))
        designs = self.designs_at(x, repair=not is_named)
        return designs._replace(numbers=x[:, self.continuous]) if is_named else designs

    def _vectors(self, point: Any) -> Floats:
        names = ", ".join(variable.name for variable in self.variables)
        try:
            x = np.array(point, float)
        except (TypeError, ValueError):
            raise InputError(f'"{excerpt(point)}" is not a point. Give a mapping with {names}.') from None
        if x.shape[-1:] != (len(self.variables),) or not np.isfinite(x).all():
            raise InputError(
                f"x has shape {x.shape}. Its last axis needs a finite coordinate for each of {names}."
            )
        return x

    def _named(self, point: Any) -> Floats:
        """Values for continuous variables, and coordinates for the rest."""
        given = {str(name).strip().lower(): point[name] for name in point}
        known: dict[str, Variable] = {variable.name.lower(): variable for variable in self.variables}
        unknown = [name for name in given if name not in known]
        if unknown and not isinstance(point, _Table):  # A table may have other columns.
            name = unknown[0]
            raise InputError(f'"{excerpt(name)}" is not a variable of this problem. {suggest(name, known)}')
        if missing := [variable.name for name, variable in known.items() if name not in given]:
            raise InputError(f"the point has no value for {', '.join(missing)}.")
        return _stacked([variable.read(given[name]) for name, variable in known.items()])


@runtime_checkable
class _Table(Protocol):
    """A DataFrame, say, which is indexed by the names of its columns."""

    columns: Any


def _stacked(columns: Sequence[Floats]) -> Floats:
    try:
        return np.stack(np.broadcast_arrays(*columns), axis=-1) if columns else np.empty(0)
    except ValueError:
        shapes = ", ".join(str(column.shape) for column in columns)
        raise InputError(f"these shapes do not broadcast together: {shapes}.") from None
