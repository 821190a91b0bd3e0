"""Reading the entries under `sweep`, and a table of `points`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Expr, Scope, dimension_of, evaluate_number, number
from costmodel.inputs.fields import Fields, is_list, read_list
from costmodel.inputs.limits import MAX_AXIS_VALUES
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import NUMBER, SIZE
from costmodel.machines.numbers import A_VARIABLE
from costmodel.studies.axes import Choices, Column, Numbers, SweepAxis, check_structures
from costmodel.studies.points import Label, PointTable, check_whole_as_typed, linked_column, with_labels
from costmodel.studies.ranges import read_range, read_shapes
from costmodel.studies.settings import Settings, is_count, read_variable, shown, takes_mapping
from costmodel.studies.swept_names import is_linked
from schedules.errors import InputError, located

_SEARCH_POINTS = 9  # Of a range that gives only its ends, in a study that searches or samples.
_MOST_WRITTEN = 256  # Of an axis's values, how many are kept as typed.


@dataclass
class AxisReader:
    settings: Settings
    let: Mapping[str, Expr]
    spacing_optional: bool  # Whether a range may leave out its spacing.
    is_sampled: bool = False  # Whether samples will take the place of the ranges.
    n_structures: int = 1  # A lower bound, from the axes read so far.

    def axis(self, fields: Fields, key: str) -> SweepAxis:
        value, title, place = fields.get(key), str(fields.written[key]).strip(), fields.place(key)
        check_whole_as_typed(fields, key, self.settings)
        if isinstance(value, Mapping) and not takes_mapping(key):
            return SweepAxis(key, (self._range_column(key, title, value, place),))
        if not isinstance(value, Sized) or isinstance(value, str | Mapping):
            raise InputError(
                f"{key} is under sweep, so it needs a list. Write [{excerpt(value)}], or move it up."
            )
        if (isinstance(value, np.ndarray) and value.ndim == 0) or not len(value):
            raise InputError(f"the axis {key} is empty. Give it at least one value.")
        if len(value) > MAX_AXIS_VALUES:
            raise InputError(f"{key} has more than {MAX_AXIS_VALUES:,} values, the limit for an axis.")
        if _is_numeric_array(value):
            return SweepAxis(key, (self._column(key, title, np.asarray(value), True, place),))
        entries = read_list(value, key) if key in self.settings else with_labels(value, key)
        if is_linked(key, entries, self.settings):
            return self._linked(key, entries)
        if key in self.settings and any(entry is None for entry in entries):
            raise InputError(f"the axis {key} has an empty value.")
        return SweepAxis(key, (self._column(key, title, entries, fields.bare, place),))

    def table(self, points: PointTable) -> SweepAxis:
        """One axis with all the columns. Numbers need no units."""
        fields, places = points.columns, points.places
        columns = []
        for key, given in points.read(self.settings).items():
            title, values = fields.written[key], given if _is_numeric_array(given) else read_list(given, key)
            if self.settings.range_of(key) is not None and isinstance(values, list):
                _check_no_gaps(key, values, places)
            columns.append(
                self._table_column(key, str(title), values, fields.bare, fields.place(key), places)
            )
        if len({len(column) for column in columns}) != 1 or not len(columns[0]):
            raise InputError("points needs at least one row, and columns of equal length.")
        return SweepAxis("points", tuple(columns))

    def _linked(self, key: str, entries: list[Any]) -> SweepAxis:
        rows = [Fields(entry, f"an entry of {key}") for entry in entries]
        titles = {name: str(written) for row in reversed(rows) for name, written in row.written.items()}
        places, columns = [row.place() for row in rows], []
        for name in dict.fromkeys(name for row in rows for name in row.written):
            place = next(row.place(name) for row in rows if name in row.written)
            values = linked_column(rows, name)
            for row, row_place in zip(rows, places, strict=True):
                with located(row_place):
                    check_whole_as_typed(row, name, self.settings)
            columns.append(self._table_column(name, titles[name], values, rows[0].bare, place, places))
        if not columns:
            raise InputError(f"the entries of {key} are empty.")
        return SweepAxis(key, tuple(columns))

    def _table_column(
        self, key: str, title: str, values: Any, bare: bool, place: str, places: Sequence[str]
    ) -> Column:
        with located(place or (places[0] if places else "")):
            return self._column(key, title, values, bare, place, places)

    def _column(
        self, key: str, title: str, values: Any, bare: bool, place: str, places: Sequence[str] = ()
    ) -> Column:
        """`places` has the location of each value, where they come from the rows of a table."""
        allowed, is_setting = self.settings.range_of(key), key in self.settings
        if is_setting:
            title = key
        elif not _is_numeric_array(values):
            values = with_labels(values, key)
        may_be_numbers = allowed is not None or not is_setting

        limits = allowed or A_VARIABLE
        if may_be_numbers and (bare or limits.dimension in (NUMBER, SIZE)) and _are_plain_numbers(values):
            array = _floats(values, key)
            if (wrong := np.flatnonzero(~limits.allows(array))).size:
                with located(places[wrong[0]] if places else ""):
                    limits.check(array, key)
            return Numbers(key, title, array, limits.dimension, place=place)

        codes, options = self._distinct(key, values, bare, places)
        if may_be_numbers and all(isinstance(option, Expr) and option.op == "number" for option in options):
            dimensions = {option.dimension for option in options} - {NUMBER}
            if len(dimensions) > 1:
                raise InputError(f"the values of {key} have units of different kinds.")
            dimension = allowed.dimension if allowed else next(iter(dimensions), NUMBER)
            array = np.array([option.value for option in options])[codes]
            return Numbers(key, title, array, dimension, place=place, written=_texts(values))

        if not is_setting:
            if None in options and any(isinstance(option, Expr) for option in options):
                raise InputError(f"{key} is missing from some entries. A variable needs a value in each.")
            options = [str(option) if option is not None else "" for option in options]
        texts = [shown(key, option) for option in options]
        if len(set(map(type, texts))) > 1:
            texts = [str(text) for text in texts]
        texts = _made_distinct(key, texts)
        return Choices(key, title, codes, tuple(options), tuple(texts), not is_setting, place, _texts(values))

    def _distinct(
        self, key: str, values: Any, bare: bool, places: Sequence[str]
    ) -> tuple[np.ndarray, list[Any]]:
        """Returns each value's index among the distinct values, and the distinct values, parsed."""
        seen: dict[Hashable, int] = {}
        options, codes = list[Any](), np.empty(len(values), np.int64)
        for row, value in enumerate(read_list(values, key)):
            identity = _identity(key, value)
            if identity not in seen:
                seen[identity] = len(options)
                if key in self.settings.structural:
                    check_structures(self.n_structures * len(seen), at_least=True)
                with located(places[row] if places else ""):
                    options.append(None if value is None else self._value(key, value, bare))
            codes[row] = seen[identity]
        return codes, options

    def _value(self, key: str, value: Any, bare: bool) -> Any:
        if key in self.settings:
            return self.settings.read(key, value, bare)
        if isinstance(value, bool):
            return number(value)
        return value if isinstance(value, Label | list) else read_variable(value, key)

    def _range_column(self, key: str, title: str, value: Mapping[str, Any], place: str) -> Column:
        if key.endswith(".shape") and "product" in Fields(value, key).written:
            return self._column(key, title, read_shapes(value, key), True, place)
        allowed, is_setting = self.settings.range_of(key), key in self.settings
        is_whole = is_count(key) or key == "root" or key.endswith(".shape")
        is_structural = is_setting and allowed is None
        if is_structural and not is_whole:
            raise InputError(f"{key} is not a number, so it needs a list of values.")

        def constant(end: Any, bare: bool) -> Expr:
            expr = self.settings.read(key, end, bare) if allowed else read_variable(end, key)
            result = evaluate_number(expr, Scope(self.let))
            (allowed or A_VARIABLE).check(result, key)
            return number(result, allowed.dimension if allowed else self._dimension(expr))

        values, dimension, bounds = read_range(
            value,
            key,
            constant,
            whole=is_whole or key == "n_elem",
            default_points=_SEARCH_POINTS if self.spacing_optional else None,
            only_ends=self.is_sampled and not is_structural,
        )
        if is_structural:
            values = values[np.concatenate([[True], values[1:] != values[:-1]])]  # Rounding repeats some.
            check_structures(self.n_structures * len(values), at_least=True)
            return self._column(key, title, list(map(int, values)), True, place)
        ends = _texts([Fields(value, key).get(end) for end in ("from", "to")])
        return Numbers(key, key if allowed else title, values, dimension, bounds, place, ends)

    def _dimension(self, expr: Expr) -> Any:
        return dimension_of(expr, lambda name: self._dimension(self.let[name]))


def _texts(values: Any) -> tuple[str, ...]:
    distinct = dict.fromkeys(value for value in values if isinstance(value, str))
    return tuple(distinct)[:_MOST_WRITTEN]


def _is_numeric_array(value: Any) -> bool:
    """Whether it is an array, a Series or the like, of numbers."""
    return (
        not isinstance(value, list | tuple | range)
        and is_list(value)
        and np.asarray(value).dtype.kind in "iuf"
    )


def _are_plain_numbers(values: Any) -> bool:
    if _is_numeric_array(values):
        return np.ndim(values) == 1
    return all(type(value) in (int, float) for value in values)


def _identity(key: str, value: Any) -> Hashable:
    """Equal for two entries of an axis that need be read only once."""
    if isinstance(value, str | int | float | None):
        return type(value).__name__, value
    if isinstance(value, list | dict) and key != "machine":
        return repr(value)
    return id(value)


def _floats(values: Any, key: str) -> np.ndarray:
    try:
        return np.array(values, np.float64)
    except OverflowError:
        raise InputError(f"{key} has a number that is too large.") from None


def _check_no_gaps(key: str, values: list[Any], places: Sequence[str]) -> None:
    for row, value in enumerate(values):
        if value is None or (isinstance(value, str) and value.lower() in ("n/a", "na", "null", "none")):
            with located(places[row] if places else ""):
                raise InputError(
                    f"{key} is {value or 'empty'}. A point needs a value in each column of numbers."
                )


def _made_distinct(key: str, texts: list[Any]) -> list[Any]:
    """Machines written in place may all have the default name, so number those."""
    if key != "machine" or len(set(texts)) == len(texts):
        return texts
    return [f"{text} {k + 1}" if texts.count(text) > 1 else text for k, text in enumerate(texts)]
