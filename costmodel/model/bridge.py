"""What the JAX and PyTorch functions share: a model's result as a NumPy function of some arrays.

The framework only carries values in and out. The model does all the arithmetic, in double precision.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from costmodel.model.inputs import Inputs, check_is_mapping
from costmodel.model.labelled import is_labelled
from costmodel.timing.tape.points import Points
from schedules.errors import InputError

NO_SECOND_DERIVATIVE = (
    "a model has only first derivatives. Use an optimizer that needs no Hessian, such as Adam or L-BFGS."
)


class Bridged(NamedTuple):
    """A model's `evaluate` and `gradient`, and the result to ask them for."""

    evaluate: Callable[..., Any]
    gradient: Callable[..., dict[str, Any]]
    inputs: Inputs
    of: str

    def split(self, point: Mapping[str, Any] | None, tensor_type: type[Any]) -> tuple[Call, list[Any]]:
        """The call for a point, and its arguments: the values that are the framework's own arrays.

        Numbers, text and NumPy arrays stay with the call, and so never lose digits to the framework.
        """
        point = {} if point is None else point
        check_is_mapping(point)
        tensors, constants = {}, {}
        for name, value in point.items():
            key = self.inputs.key(name)
            if is_labelled(value):
                raise InputError(f"{name} is a labelled array. Only evaluate and gradient broadcast by name.")
            if isinstance(value, tensor_type):
                tensors[name] = value
            else:
                constants[name] = self.inputs.array(key, value)
        shapes = {name: tuple(value.shape) for name, value in (constants | tensors).items()}
        shape = Points({name: np.broadcast_to(0.0, each) for name, each in shapes.items()}).shape
        return Call(self, constants, tuple(tensors), shape), list(tensors.values())


@dataclass(frozen=True, eq=False)
class Call:
    """Its functions take an array for each of `names`. Axes before those of `shape` are a batch."""

    model: Bridged
    constants: Mapping[str, np.ndarray]
    names: tuple[str, ...]
    shape: tuple[int, ...]

    def padded(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """An argument's shape with as many axes as the result, so that a batch can go in front of each."""
        return (1,) * (len(self.shape) - len(shape)) + tuple(shape)

    def value(self, *arrays: np.ndarray) -> np.ndarray:
        return np.asarray(self.model.evaluate(self._point(arrays), self.model.of))

    def slopes(self, *arrays: np.ndarray) -> np.ndarray:
        """The derivative by each argument, along a new last axis.

        It is zero at an infeasible point. A NaN would reach every parameter that the points share, even
        from a point that the loss leaves out.
        """
        point = self._point(arrays)
        gradient = self.model.gradient(point, self.model.of)
        slopes = np.stack([gradient[name] for name in self.names], axis=-1)
        if np.isnan(slopes).any():
            slopes[np.isinf(self.model.evaluate(point))] = 0
        return slopes

    def _point(self, arrays: tuple[np.ndarray, ...]) -> dict[str, np.ndarray]:
        given = zip(self.names, arrays, strict=True)
        return {**self.constants, **{name: np.asarray(array, np.float64) for name, array in given}}
