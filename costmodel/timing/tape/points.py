"""Arrays that broadcast together, seen by the kernels as one table of points with rows and columns."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from costmodel.inputs.limits import MAX_EVALUATED_POINTS
from costmodel.timing.threads import thread_count
from schedules.errors import InputError

_WIDE = 256  # With this many columns, what is done once a row costs little for each point.
_WIDEST_COPY = 2**14
_SHARED_WORK = 3_000_000  # Instructions times points below which waking another thread does not pay.
_TASK_WORK = 400_000_000  # A task is at most a tenth of a second or so, which keeps Ctrl-C prompt.


class Points:
    """Numbers and arrays by name, which broadcast together."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = {name: np.asarray(value, np.float64) for name, value in values.items()}
        shapes = {array.shape for array in self.values.values()} - {()}
        try:
            self.shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
        except ValueError:
            listed = ", ".join(f"{name} {array.shape}" for name, array in self.values.items() if array.ndim)
            raise InputError(f"these shapes do not broadcast together: {listed}.") from None
        self.size = math.prod(self.shape)
        if self.size > MAX_EVALUATED_POINTS:
            raise InputError(
                f"the arrays make {self.size:,} points, and one call takes {MAX_EVALUATED_POINTS:,}. "
                "Evaluate them in parts, or use a sweep with top."
            )
        self._tables: dict[bool, Sheet] = {}

    def table(self, is_fused: bool = False) -> Sheet:
        """The interpreter pays for each row, and so takes wide ones.

        A fused loop takes any that spare a copy.
        """
        if is_fused not in self._tables:
            split, width = len(self.shape), 1
            is_dense = all(array.size in (1, self.size) for array in self.values.values())
            while split and (width < _WIDE or is_dense):
                if is_fused and not is_dense and width > 1 and width * self.shape[split - 1] > _WIDEST_COPY:
                    break
                split -= 1
                width *= self.shape[split]
            self._tables[is_fused] = Sheet(self, split)
        return self._tables[is_fused]

    def in_parts(self, most: int) -> Iterator[tuple[tuple[slice, ...], Points]]:
        """Runs of the longest axis with about `most` points each, and the index of each."""
        if self.size <= most:
            yield (), self
            return
        axis = int(np.argmax(self.shape))
        from_end = axis - len(self.shape)  # Arrays with fewer axes line up at their last.
        varying = {k: a for k, a in self.values.items() if a.ndim >= -from_end and a.shape[from_end] > 1}
        for first, end in _cut(self.shape[axis], -(-self.size // most)):
            run: tuple[Any, ...] = (..., slice(first, end), *[slice(None)] * ~from_end)
            index = (*[slice(None)] * axis, slice(first, end))
            yield index, Points(self.values | {key: array[run] for key, array in varying.items()})


class Sheet:
    """The axes from `split` on are the columns, and the others the rows.

    An array that is the same along the rows or the columns is not expanded along them.
    """

    def __init__(self, points: Points, split: int) -> None:
        self._shape, self._split, self.width = points.shape, split, math.prod(points.shape[split:])
        self.rows = points.size // self.width
        self._laid_out = {name: self._lay_out(array) for name, array in points.values.items()}

    def sources(self, inputs: Mapping[str, int]) -> np.ndarray:
        """The table of sources that the kernels take. It is valid while this object lives."""
        table = np.zeros((len(inputs) + 1, 3), np.int64)
        for name, (array, row_step, column_step) in self._laid_out.items():
            if name in inputs:
                row = inputs[name]
                table[row, 0], table[row, 1], table[row, 2] = address_of(array), row_step, column_step
        return table

    def boxes(self, instructions: int) -> list[tuple[int, int, int, int]]:
        """The table cut into tasks: first row, end row, first column, end column."""
        rows, work = self.rows, self.rows * self.width * instructions
        if work < _SHARED_WORK:
            return [(0, rows, 0, self.width)]
        tasks = thread_count() * -(-work // (_TASK_WORK * thread_count()))
        across = -(-tasks // rows) if rows < 4 * tasks else 1
        return [(*down, *along) for down in _cut(rows, tasks) for along in _cut(self.width, across)]

    def _lay_out(self, array: np.ndarray) -> tuple[np.ndarray, int, int]:
        whole, split = self._shape, self._split
        if array.size == 1:
            return array, 0, 0
        if array.shape == whole and array.flags.c_contiguous:
            return array, self.width * (self.rows > 1), 1
        array = array.reshape((1,) * (len(whole) - array.ndim) + array.shape)
        array = array[tuple(slice(None) if step else slice(1) for step in array.strides)]
        outer, inner = array.shape[:split], array.shape[split:]
        by_row, by_column = math.prod(outer) > 1, math.prod(inner) > 1
        shape = (whole[:split] if by_row else outer) + (whole[split:] if by_column else inner)
        row_step = (self.width if by_column else 1) if by_row else 0
        return np.ascontiguousarray(np.broadcast_to(array, shape)), row_step, int(by_column)


def address_of(array: np.ndarray) -> int:
    """Of a contiguous array. NumPy's own way is slow enough to matter in a call on a few points."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except TypeError:  # It is read-only.
        return array.ctypes.data


def _cut(length: int, parts: int) -> list[tuple[int, int]]:
    parts = min(parts, length)
    return [(length * k // parts, length * (k + 1) // parts) for k in range(parts)]
