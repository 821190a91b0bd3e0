"""Reading the entries under `sweep`, a table of `points`, and `samples`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Expr, Scope, dimension_of, evaluate_number, number
from costmodel.inputs.fields import Fields, read_list, read_whole
from costmodel.inputs.limits import MAX_AXIS_VALUES, MAX_DRAWN_RANGES, MAX_DRAWN_VALUES
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import NUMBER, SIZE
from costmodel.machines.numbers import A_VARIABLE
from costmodel.studies.axes import Bounds, Choices, Column, Numbers, SweepAxis, check_structures
from costmodel.studies.points import Label, PointTable, check_whole_as_typed, linked_column, with_labels
from costmodel.studies.ranges import read_range, read_shapes
from costmodel.studies.settings import Settings, is_count, read_variable, shown, takes_mapping
from costmodel.studies.swept_names import is_linked
from schedules.errors import InputError, located

_SEARCH_POINTS = 9  # Of a range that gives only its ends, in a study that searches or samples.


@dataclass
class AxisReader:
    settings: Settings
    let: Mapping[str, Expr]
    ends_suffice: bool
    is_sampled: bool = False  # Whether samples will take the place of the ranges.
    n_structures: int = 1  # The least that the axes read so far make.

    def axis(self, fields: Fields, key: str) -> SweepAxis:
        value, title, place = fields.get(key), str(fields.written[key]).strip(), fields.place(key)
        check_whole_as_typed(fields, key, self.settings)
        if isinstance(value, Mapping) and not takes_mapping(key):
            return SweepAxis(key, (self._short_form(key, title, value, place),))
        if not hasattr(value, "__len__") or isinstance(value, str | Mapping):
            raise InputError(
                f"{key} is under sweep, so it needs a list. Write [{excerpt(value)}], or move it up."
            )
        if getattr(value, "ndim", 1) == 0 or not len(value):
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
        allowed, is_setting = self.settings.range_of(key), key in self.settings
        title = key if is_setting else title
        if not is_setting:
            values = values if _is_numeric_array(values) else with_labels(values, key)
        if allowed is not None or not is_setting:
            plain = _is_numeric_array(values) or all(type(value) in (int, float) for value in values)
            if (
                plain
                and (bare or allowed is None or allowed.dimension in (NUMBER, SIZE))
                and np.ndim(values) == 1
            ):
                array = _floats(values, key)
                if (wrong := np.flatnonzero(~(allowed or A_VARIABLE).allows(array))).size:
                    with located(places[wrong[0]] if places else ""):
                        (allowed or A_VARIABLE).check(array, key)
                return Numbers(key, title, array, allowed.dimension if allowed else NUMBER, place=place)

        codes, options = self._distinct(key, values, bare, places)
        if all(isinstance(option, Expr) and option.op == "number" for option in options) and (
            allowed or not is_setting
        ):
            dimensions = {option.dimension for option in options} - {NUMBER}
            if len(dimensions) > 1:
                raise InputError(f"the values of {key} have units of different kinds.")
            array = np.array([option.value for option in options])[codes]
            return Numbers(
                key,
                title,
                array,
                allowed.dimension if allowed else next(iter(dimensions), NUMBER),
                place=place,
            )
        if not is_setting:
            if None in options and any(isinstance(option, Expr) for option in options):
                raise InputError(f"{key} is missing from some entries. A variable needs a value in each.")
            options = [str(option) if option is not None else "" for option in options]
        texts = [shown(key, option) for option in options]
        if len(set(map(type, texts))) > 1:
            texts = [str(text) for text in texts]
        return Choices(
            key, title, codes, tuple(options), tuple(_told_apart(key, texts)), not is_setting, place
        )

    def _distinct(
        self, key: str, values: Any, bare: bool, places: Sequence[str]
    ) -> tuple[np.ndarray, list[Any]]:
        """Each distinct value is read once."""
        seen: dict[Any, int] = {}
        options, codes = list[Any](), np.empty(len(values), np.int64)
        for row, value in enumerate(values.tolist() if hasattr(values, "tolist") else values):
            mark = (
                (type(value), value)
                if isinstance(value, str | int | float | None)
                else repr(value)
                if isinstance(value, list | dict) and key != "machine"
                else id(value)
            )
            if mark not in seen:
                seen[mark] = len(options)
                if key in self.settings.structural:
                    check_structures(self.n_structures * len(seen), at_least=True)
                with located(places[row] if places else ""):
                    options.append(None if value is None else self._value(key, value, bare))
            codes[row] = seen[mark]
        return codes, options

    def _value(self, key: str, value: Any, bare: bool) -> Any:
        if key in self.settings:
            return self.settings.read(key, value, bare)
        if isinstance(value, bool):
            return number(value)
        return value if isinstance(value, Label | list) else read_variable(value, key)

    def _short_form(self, key: str, title: str, value: Mapping[str, Any], place: str) -> Column:
        if key.endswith(".shape") and "product" in Fields(value, key).written:
            return self._column(key, title, read_shapes(value, key), True, place)
        allowed, counts = (
            self.settings.range_of(key),
            is_count(key) or key == "root" or key.endswith(".shape"),
        )
        if key in self.settings and allowed is None and not counts:
            raise InputError(f"{key} is not a number, so it needs a list of values.")

        def constant(end: Any, bare: bool) -> Expr:
            expr = self.settings.read(key, end, bare) if allowed else read_variable(end, key)
            found = evaluate_number(expr, Scope(self.let))
            (allowed or A_VARIABLE).check(found, key)
            return number(found, allowed.dimension if allowed else self._dimension(expr))

        points = _SEARCH_POINTS if self.ends_suffice else None
        whole, only_ends = (
            counts or key == "n_elem",
            self.is_sampled and not (counts and key in self.settings),
        )
        values, dimension, bounds = read_range(value, key, constant, whole, points, only_ends)
        if counts and key in self.settings:
            values = values[np.concatenate([[True], values[1:] != values[:-1]])]  # Rounding repeats some.
            check_structures(self.n_structures * len(values), at_least=True)
            return self._column(key, title, list(map(int, values)), True, place)
        return Numbers(key, key if allowed else title, values, dimension, bounds, place)

    def _dimension(self, expr: Expr) -> Any:
        return dimension_of(expr, lambda name: self._dimension(self.let[name]))


def sampled(axes: list[SweepAxis], value: object) -> list[SweepAxis]:
    """The axes written as ranges, replaced by one of Sobol points between their ends."""
    fields = Fields(value if isinstance(value, Mapping) else {"points": value}, "samples", ("points", "seed"))
    count = fields.required("points", lambda v: read_whole(v, "samples", 1, MAX_AXIS_VALUES))
    seed = fields.optional("seed", lambda v: read_whole(v, "seed", 0), 0)
    ranged = {c: c.bounds for axis in axes for c in axis.columns if isinstance(c, Numbers) and c.bounds}
    if not ranged:
        raise InputError("samples needs an axis written as {from, to} to draw from.")
    draws = sobol(count, len(ranged), seed)
    columns = [
        replace(column, values=between(bounds, draws[:, k]), bounds=None)
        for k, (column, bounds) in enumerate(ranged.items())
    ]
    return [*(axis for axis in axes if axis.columns[0] not in ranged), SweepAxis("samples", tuple(columns))]


def sobol(count: int, n_ranges: int, seed: int) -> np.ndarray:
    """Scrambled Sobol points, a row for each: how far along each range it lies."""
    if count * n_ranges > MAX_DRAWN_VALUES or n_ranges > MAX_DRAWN_RANGES:
        raise InputError(
            f"{count:,} samples of {n_ranges:,} ranges are past the limit of {MAX_DRAWN_VALUES:,} values or "
            f"{MAX_DRAWN_RANGES:,} ranges. Take fewer."
        )
    from scipy.stats import qmc

    with warnings.catch_warnings(action="ignore"):  # Any count is fine, not only a power of two.
        return np.asarray(qmc.Sobol(n_ranges, rng=seed).random(count))


def between(bounds: Bounds, fractions: np.ndarray) -> np.ndarray:
    """The values that lie these fractions of the way from the low end to the high."""
    low, high, log, whole = bounds
    values = np.clip(low * (high / low) ** fractions if log else low + (high - low) * fractions, low, high)
    return np.rint(values) if whole else values


def _is_numeric_array(value: Any) -> bool:
    return getattr(getattr(value, "dtype", None), "kind", "") in ("i", "u", "f")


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


def _told_apart(key: str, texts: list[Any]) -> list[Any]:
    """Machines written in place may have no names of their own."""
    if key != "machine" or len(set(texts)) == len(texts):
        return texts
    return [f"{text} {k + 1}" if texts.count(text) > 1 else text for k, text in enumerate(texts)]
