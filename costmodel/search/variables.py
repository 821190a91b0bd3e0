"""What a search may choose: one variable for each axis of a study."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from costmodel.inputs.fields import Fields
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import NUMBER, Dimension, read_quantity
from costmodel.studies import Study, load_study
from costmodel.studies.axes import Bounds, Choices, Numbers, SweepAxis
from costmodel.studies.ranges import between
from costmodel.studies.scoping import written_name
from costmodel.studies.settings import is_count
from schedules.arrays import Floats
from schedules.errors import InputError, suggest


@dataclass(frozen=True)
class Variable:
    """An axis of a study, and its coordinate in an optimizer's vector.

    A continuous variable's coordinate runs from 0 at `low` to 1 at `high`, by equal ratios if `log`. Sizes
    are `whole`. An integer variable's is its value, and a categorical one's its index in `choices`.
    """

    name: str
    kind: Literal["continuous", "integer", "categorical"]
    low: float
    high: float
    log: bool = False
    whole: bool = False
    choices: tuple[Any, ...] = ()
    dimension: Dimension = field(default=NUMBER, repr=False)

    @property
    def bounds(self) -> tuple[float, float]:
        """Of the coordinate."""
        return (0.0, 1.0) if self.kind == "continuous" else (self.low, self.high)

    def value(self, coordinates: Floats) -> np.ndarray:
        """Coordinates past the bounds are clipped, and those of a discrete variable rounded."""
        if self.kind == "continuous":
            fractions = np.minimum(np.maximum(coordinates, 0), 1)  # On a few points `clip` is slower.
            values = between(Bounds(self.low, self.high, self.log, self.whole), fractions)
            return np.where(coordinates >= 1, self.high, values)
        entries = self.entries(coordinates)
        return np.array(self.choices)[entries] if self.choices else entries + int(self.low)

    def coordinate(self, values: Floats) -> Floats:
        """Of a continuous variable's values."""
        if self.log:
            return np.log(values / self.low) / np.log(self.high / self.low)
        return (values - self.low) / (self.high - self.low)

    def entries(self, coordinates: Floats) -> np.ndarray:
        """The indices along the axis of a discrete variable."""
        return (np.rint(np.clip(coordinates, self.low, self.high)) - self.low).astype(np.int64)

    def entry(self, coordinate: float) -> int:
        """As `entries`, for one point. It is 0 for a continuous variable."""
        if self.kind == "continuous":
            return 0
        return round(min(max(coordinate, self.low), self.high)) - int(self.low)

    def stretch(self, values: Floats) -> Floats:
        """The derivative of a continuous variable's value by its coordinate."""
        if self.log:
            return values * np.log(self.high / self.low)
        return np.full_like(values, self.high - self.low)

    def read(self, given: Any) -> Floats:
        """From a user's values: a continuous variable's numbers, or the coordinates of any other."""
        array = np.asarray(given)
        if self.kind == "categorical":
            distinct, indices = np.unique(array, return_inverse=True)
            coordinates = np.array([self._index(value) for value in distinct.tolist()], float)
            return coordinates[indices].reshape(array.shape)
        if array.dtype.kind not in "fiu":
            numbers = [
                read_quantity(value, self.dimension, self.name, bare=True) for value in array.ravel().tolist()
            ]
            array = np.reshape(numbers, array.shape)
        wrong = ~((array >= self.low) & (array <= self.high))
        if self.kind == "integer":
            wrong |= array % 1 != 0
        if wrong.any():
            what = "a whole number" if self.kind == "integer" else "a number"
            raise InputError(
                f"{self.name} is {array[wrong][0]:g}. Give {what} from {self.low:g} to {self.high:g}."
            )
        return array.astype(float)

    def _index(self, value: Any) -> int:
        known, wanted = list(self.choices), value
        if isinstance(known[0], str):
            known, wanted = [choice.lower() for choice in known], str(value).strip().lower()
        elif isinstance(value, str):
            wanted = read_quantity(value, self.dimension, self.name, bare=True)
        if wanted not in known:
            advice = suggest(value, map(str, self.choices))
            raise InputError(f'{self.name} is "{excerpt(value)}", which is not one of its choices. {advice}')
        return known.index(wanted)


def spacing_of(study: Study, name: str) -> str | None:
    """Which of "points", "step" and "factor" a range under `sweep` has, or "". None if it is no range."""
    written = Fields(study.fields.get("sweep") or {}, "sweep").get(written_name(name))
    if not isinstance(written, Mapping) or "from" not in (fields := Fields(written, name)):
        return None
    return next((key for key in ("points", "step", "factor") if key in fields), "")


def with_every_count(study: Study) -> Study:
    """A count written with only its ends takes every whole number between them, or on a log scale doubles."""
    overrides = {}
    for _, column in study.swept():
        counts = is_count(column.name) or column.name == "root" or column.name.endswith(".shape")
        if (counts or column.name in study.structural) and spacing_of(study, column.name) == "":
            written = Fields(study.fields.get("sweep"), "sweep").get(written_name(column.name))
            listed = column.values if isinstance(column, Numbers) else np.array(column.shown)
            if listed[0] < listed[-1] and listed[0] % 1 == 0:
                is_log = str(Fields(written, column.name).get("scale")).lower() == "log"
                overrides[column.title] = written.copy()
                overrides[column.title].update({"factor": 2} if is_log else {"step": 1})
    return load_study(study, overrides)


def variable_of(study: Study, axis: SweepAxis, is_listed: bool = False) -> Variable:
    """A range is continuous unless it has a step or a factor, or changes the schedule."""
    column = axis.columns[0]
    if len(axis.columns) > 1 or column.name != axis.name:
        return Variable(written_name(axis.name), "integer", 0, len(axis) - 1)
    if isinstance(column, Numbers) and column.bounds and column.bounds.low < column.bounds.high:
        is_free = spacing_of(study, column.name) not in ("step", "factor")
        if is_free and not is_listed and column.name not in study.structural:
            return Variable(column.title, "continuous", *column.bounds, dimension=column.dimension)
    if isinstance(column, Choices):
        values, dimension = np.array(column.shown)[column.codes], NUMBER
    else:
        values, dimension = column.values, column.dimension
    if len(values) > 1 and values.dtype.kind in "if" and values[0] % 1 == 0 and (np.diff(values) == 1).all():
        return Variable(column.title, "integer", int(values[0]), int(values[-1]), dimension=dimension)
    return Variable(
        column.title, "categorical", 0, len(axis) - 1, choices=tuple(values.tolist()), dimension=dimension
    )


def axis_from_bound(name: str, bound: Any) -> Any:
    """What stands under `sweep` for a bound written in Python: a pair is a range."""
    if not isinstance(bound, tuple):
        return bound
    if len(bound) not in (2, 3):
        raise InputError(
            f'the bounds of {name} have {len(bound)} parts. Write (low, high) or (low, high, "log").'
        )
    return dict(zip(("from", "to", "scale"), bound, strict=False))
