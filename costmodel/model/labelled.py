"""Points of xarray arrays, which broadcast by the names of their dimensions.

This module never imports xarray. A caller who has a labelled array has imported it already.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from costmodel.inputs.expressions.dimensions import in_words
from costmodel.inputs.unit_symbols import unit_attributes, unit_symbol
from costmodel.inputs.units import unit_factor
from costmodel.model.inputs import Inputs, check_is_mapping
from schedules.errors import InputError, located

_NO_UNIT = ("", "1", "dimensionless")


def is_labelled(value: object) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray | xarray.Variable)


def labelled_point(point: Any, inputs: Inputs) -> LabelledPoint | None:
    """None for a point of plain arrays. A Dataset gives its variables, and coordinates that are settings."""
    if (xarray := sys.modules.get("xarray")) is None or point is None:
        return None
    check_is_mapping(point)
    if isinstance(point, xarray.Dataset):
        point = {key: point[key] for key in point.variables if key in point.data_vars or key in inputs}
    return LabelledPoint(point, inputs) if any(is_labelled(value) for _, value in point.items()) else None


class LabelledPoint:
    """`arrays` is the same point for NumPy: each array has an axis for each of `dims`, in that order."""

    def __init__(self, point: Mapping[str, Any], inputs: Inputs) -> None:
        self._xarray, self._inputs = sys.modules["xarray"], inputs
        labelled = {name: self._in_base_units(name, v) for name, v in point.items() if is_labelled(v)}
        self._sizes = _sizes(labelled)
        self._coords = self._coordinates(labelled)
        self.arrays = {
            name: self._on_all_dims(labelled[name]) if name in labelled else self._scalar(name, value)
            for name, value in point.items()
        }

    def label(self, values: Any, name: str, units: str) -> Any:
        """A result as a DataArray."""
        shape = tuple(self._sizes.values())
        data = values if np.shape(values) == shape else values + np.zeros(shape)
        return self._xarray.DataArray(data, self._coords, tuple(self._sizes), name, unit_attributes(units))

    def _in_base_units(self, name: str, value: Any) -> Any:
        """As a DataArray of numbers, in bytes and seconds whatever its `units` attribute was."""
        array, key = self._xarray.DataArray(value), self._inputs.key(name)
        numbers, wanted = self._inputs.array(key, array.values), self._inputs.dimension(key)
        unit = str(array.attrs.get("units", "")).strip()
        if array.dtype.kind in "fiu" and unit not in (*_NO_UNIT, unit_symbol(wanted)):
            with located(f"the units of {name}"):
                factor, dimension = unit_factor(unit)
            if dimension != wanted:
                raise InputError(f'{name} has the units "{unit}", but it is {in_words(wanted)}.')
            numbers = numbers.astype(float) * factor
        return self._xarray.DataArray(
            numbers, array.coords, array.dims, attrs=unit_attributes(unit_symbol(wanted))
        )

    def _coordinates(self, labelled: Mapping[str, Any]) -> Any:
        """Those of all the arrays. An array along one dimension that has none becomes a coordinate itself."""
        try:
            coordinates = [array.coords.to_dataset() for array in labelled.values()]
            merged = self._xarray.merge(coordinates, compat="minimal", join="exact", combine_attrs="drop")
        except ValueError:
            raise InputError(
                f"the coordinates of {', '.join(labelled)} differ along a dimension that they share. "
                "Give them the same ones, as with xarray.align, or rename the dimension in one."
            ) from None
        for key in merged.coords:
            merged[key].attrs |= next(each[key].attrs for each in coordinates if key in each.coords)
        added = {
            name: array.variable
            for name, array in labelled.items()
            if array.ndim == 1 and not array.coords and name not in merged.coords
            if name not in self._sizes or array.dims == (name,)
        }
        return merged.assign_coords(added).coords

    def _on_all_dims(self, array: Any) -> np.ndarray:
        """With a length of 1 along the dimensions that it lacks, so that nothing is copied along them."""
        ordered = array.transpose(*(dim for dim in self._sizes if dim in array.dims)).values
        return ordered.reshape([array.sizes.get(dim, 1) for dim in self._sizes])

    def _scalar(self, name: str, value: Any) -> np.ndarray:
        array = self._inputs.array(self._inputs.key(name), value)
        if array.size != 1:
            raise InputError(
                f"{name} is a plain array among labelled ones, so its axes have no names to broadcast by. "
                f'Name them, as in xarray.DataArray(values, dims="{name}").'
            )
        return array.reshape(())


def _sizes(labelled: Mapping[str, Any]) -> dict[Hashable, int]:
    """The length of each dimension, in the order in which they first appear."""
    sizes: dict[Hashable, int] = {}
    owners: dict[Hashable, str] = {}
    for name, array in labelled.items():
        for dim, size in array.sizes.items():
            owners.setdefault(dim, name)
            if sizes.setdefault(dim, size) != size:
                raise InputError(
                    f'the dimension "{dim}" has {sizes[dim]:,} values in {owners[dim]} and {size:,} '
                    f"in {name}. For every combination of them, give each a dimension of its own."
                )
    return sizes
