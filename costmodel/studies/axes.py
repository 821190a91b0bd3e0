"""The axes of a grid. An axis has a column for each setting or variable that moves along it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from costmodel.inputs.limits import MAX_STRUCTURES
from costmodel.inputs.units import NUMBER, SIZE, Dimension
from schedules.arrays import Floats, Ints
from schedules.errors import InputError


class Bounds(NamedTuple):
    """The ends of an axis written as `{from, to}`, for searches and samples that go between its points."""

    low: float
    high: float
    log: bool
    whole: bool  # Whether only whole numbers make sense, as for bytes.


@dataclass(frozen=True, eq=False)
class Numbers:
    """A numeric setting or a variable."""

    name: str
    title: str  # The name as the table has it.
    values: Floats
    dimension: Dimension
    bounds: Bounds | None = None
    place: str = ""
    written: tuple[str, ...] = ()  # Some of its values as they were typed, which tell the user's units.

    def __len__(self) -> int:
        return len(self.values)

    def take(self, entries: Ints) -> Numbers:
        return replace(self, values=self.values[entries], bounds=None)

    @property
    def is_whole(self) -> bool:
        if self.dimension not in (NUMBER, SIZE):
            return False
        return bool(((self.values % 1 == 0) & (abs(self.values) < 2**62)).all())


@dataclass(frozen=True, eq=False)
class Choices:
    """Anything else: entry `i` is `options[codes[i]]`, where None leaves a setting at its default.

    That is a structural setting, a numeric one whose entries are expressions, or a label of the user's.
    """

    name: str
    title: str
    codes: Ints
    options: tuple[Any, ...]
    shown: tuple[Any, ...]  # Each option as the table has it.
    is_label: bool = False
    place: str = ""
    written: tuple[str, ...] = ()  # As for `Numbers`.

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, entries: Ints) -> Choices:
        used, codes = np.unique(self.codes[entries], return_inverse=True)
        options, shown = (tuple(part[k] for k in used) for part in (self.options, self.shown))
        return replace(self, codes=codes, options=options, shown=shown)


Column = Numbers | Choices


@dataclass(frozen=True, eq=False)
class SweepAxis:
    name: str
    columns: tuple[Column, ...]

    def __len__(self) -> int:
        return len(self.columns[0])

    def take(self, entries: Any) -> SweepAxis:
        return SweepAxis(self.name, tuple(column.take(np.asarray(entries)) for column in self.columns))


def check_structures(count: int, at_least: bool = False) -> None:
    if count > MAX_STRUCTURES:
        how_many = f"at least {count:,}" if at_least else f"{count:,}"
        raise InputError(
            f"the study has {how_many} distinct structures, each compiled on its own, "
            f"and the limit is {MAX_STRUCTURES:,}. Sweep fewer shapes, algorithms or counts at once."
        )
