"""Reading the point that a caller gives a model: its names, its units and its arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from costmodel.inputs import expressions
from costmodel.inputs.display import Units
from costmodel.inputs.expressions import Scope
from costmodel.inputs.expressions.dimensions import in_words
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import TIME, Dimension, read_quantity
from costmodel.programs.design import Design
from costmodel.studies import Study
from costmodel.studies.scoping import written_name
from costmodel.studies.settings import STRUCTURAL
from costmodel.studies.work import WORK_NUMBERS
from costmodel.studies.written_units import units_of
from schedules.errors import InputError, suggest


def check_is_mapping(point: object) -> None:
    if not hasattr(point, "keys"):
        raise InputError('a point is a mapping from settings to values, such as {"size": sizes}.')


class Inputs:
    """The numeric settings and variables of one design. `ranges` has them by key."""

    def __init__(self, study: Study, design: Design) -> None:
        self._study, self._design = study, design
        self.ranges = {
            key: allowed
            for key, allowed in design.ranges.items()
            if key in design.definitions and key not in study.structural | study.shadowed
        }
        self._structural = {*STRUCTURAL, *design.machine.structural_settings, *study.structural}
        # The one of size and n_elem that the study does not give is turned into the other.
        itemsize = float(design.definitions["itemsize"].value)
        twin = ("size", "n_elem", 1 / itemsize) if "n_elem" in study.places else ("n_elem", "size", itemsize)
        self._twins = {twin[0]: twin[1:]} if design.collective else {}

    @property
    def defaults(self) -> dict[str, float]:
        scope = Scope(self._design.definitions)
        return {written_name(key): float(scope[key]) for key in self.ranges if key not in self._twins}

    def __contains__(self, written: object) -> bool:
        return self._study.key(written) in self.ranges

    def key(self, written: object) -> str:
        """Raises `InputError`, with the cause, for a name that a point cannot have."""
        key = self._study.key(written)
        if key in self._structural or key.startswith("groups."):
            raise InputError(
                f"{key} changes the schedule, so evaluate cannot vary it. Give it to compile, or sweep it."
            )
        if key not in self.ranges:
            if key in self._design.ranges or key.startswith("late."):
                raise InputError(
                    f"{key} is not part of this model. Give it a value in compile, to vary it here."
                )
            raise InputError(
                f'"{excerpt(written)}" is not a setting of this model. {suggest(key, self.ranges)}'
            )
        return key

    def dimension(self, key: str) -> Dimension:
        return self._study.dimensions.get(key, self.ranges[key].dimension)

    def units(self, key: str) -> Units:
        """Those that the user gave it in."""
        return units_of(self._study, expressions.name(key), self.dimension(key))

    def factor(self, written: object) -> float:
        """What `read` multiplies this name's values by. It is 1 except between `size` and `n_elem`."""
        return self._twins.get(self._study.key(written), ("", 1.0))[1]

    def read(self, point: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The point's arrays by key, in its order."""
        check_is_mapping(point)
        values: dict[str, np.ndarray] = {}
        for written, value in point.items():
            key = written if written in self.ranges else self.key(written)
            array = self.array(key, value)
            if key in self._twins:
                self.ranges[key].check(array, key)
                key, array = self._twins[key][0], array * self._twins[key][1]
            if key in values:
                twice = "size and n_elem are both given" if key in WORK_NUMBERS else f"{key} is given twice"
                raise InputError(f"{twice}. Keep one.")
            values[key] = array
        return values

    def array(self, key: str, value: Any) -> np.ndarray:
        """Numbers in bytes and seconds, from numbers or from text with a unit."""
        try:
            array = np.asarray(value)
        except ValueError:
            raise InputError(f"{key} is a ragged list. Give a number or an array.") from None
        except (TypeError, RuntimeError):  # As JAX and PyTorch refuse a value that they are tracing.
            advice = "To differentiate through a model, call model.to_jax() or model.to_torch()"
            if isinstance(value, list | tuple):
                advice += ", and give that function one array, from jax.numpy.stack or torch.stack"
            raise InputError(f"{key} is a {type(value).__name__} that NumPy cannot read. {advice}.") from None
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise InputError(f"{key} has masked values. Fill them, or leave those points out.")
        if array.dtype.kind in "fiu":
            return array
        if array.dtype.kind in "mM":  # As a list, these would be counts of nanoseconds.
            if array.dtype.kind == "m" and self.dimension(key) == TIME:
                return array / np.timedelta64(1, "s")
            raise InputError(f"{key} holds {array.dtype} values, but it is {in_words(self.dimension(key))}.")
        quantities = [read_quantity(v, self.dimension(key), key, bare=True) for v in array.ravel().tolist()]
        return np.array(quantities).reshape(array.shape)
