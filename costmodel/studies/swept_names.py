"""Whether a swept name is a setting, or a variable or a label of the study's.

It is the setting of that name if there is one, and its values suit it. A mistake in a setting's values must
stay an error, so values suit a setting as soon as one of them could have been written for it.
"""

from __future__ import annotations

import difflib
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from costmodel.inputs.expressions import Expr
from costmodel.inputs.fields import Fields, is_list
from costmodel.inputs.units import NUMBER, SIZE, parse_quantity
from costmodel.machines.machine import FAT_TREE_KEYS
from costmodel.studies.points import PointTable
from costmodel.studies.program_names import words_in
from costmodel.studies.settings import Settings, expressions_in, is_count, takes_mapping
from schedules.errors import InputError, located, suggest
from schedules.network.switched import FatTree

_WORDS = re.compile(r"[^\W\d][\w\- ]*")
_MAX_VALUES_TRIED = 100  # Distinct ones. A table may have a million labels.
_WITHOUT_FORMULAS = ("name", "description", "plot", "objectives", "uncertain", "points", "machine")


class _Swept(NamedTuple):
    name: str
    title: str
    values: Any  # A list, an array or a range, as it is written.
    bare: bool
    place: str
    in_table: bool  # Whether it is a column of `points` or of a linked axis, rather than an axis by itself.


class SweptNames:
    """The names under a study's `sweep` and `points`. `known` is what else an expression may use."""

    def __init__(
        self,
        top: Fields,
        sweep: Fields,
        points: PointTable | None,
        settings: Settings,
        known: Collection[str],
    ) -> None:
        self._top, self._settings = top, settings
        self._swept = list(_swept(sweep, points, settings))
        self._known = {*known, *(swept.name for swept in self._swept)}

    def variables_and_labels(self) -> set[str]:
        """Those that are not settings. Warns of any that has a setting's name, and refuses a misspelt one."""
        names = set()
        for swept in self._swept:
            if swept.name not in self._settings:
                with located(swept.place):
                    self._check_spelling(swept)
                names.add(swept.name)
            elif not self._is_setting(swept):
                place = f"{swept.place}: " if swept.place else ""
                warnings.warn(
                    f"{place}the values of {swept.title} do not suit the setting of that name, so it is "
                    "the study's own variable or label, and the setting does not change. Rename it, or write "
                    "values that the setting takes.",
                    stacklevel=2,
                )
                names.add(swept.name)
        return names

    def _is_setting(self, swept: _Swept) -> bool:
        if swept.name == "machine" or (self._suits(swept, swept.name) and self._may_apply(swept.name)):
            return True
        if swept.in_table:
            return "." in swept.name
        return swept.name not in self._used  # As a variable it would do nothing, so it is a faulty setting.

    def _may_apply(self, setting: str) -> bool:
        """False for a fat tree's key on a level that is a fat tree nowhere in the study."""
        level, _, key = setting.partition(".")
        topology = f"{level}.topology"
        if (
            key not in FAT_TREE_KEYS
            or topology in self._top
            or any(swept.name == topology for swept in self._swept)
        ):
            return True
        levels = (each for machine in self._settings.machines for each in machine.levels)
        return any(each.name == level and isinstance(each.topology, FatTree) for each in levels)

    def _check_spelling(self, swept: _Swept) -> None:
        """A table may have variables and labels beside its settings, but not what looks like a typo."""
        settings = self._settings
        settings.refuse_if_not_shared(swept.name)
        if not swept.in_table or swept.name in FAT_TREE_KEYS:  # Usual names, however like `x.radix` they are.
            return
        similar = difflib.get_close_matches(swept.name, [*settings.structural, *settings.given], cutoff=0.8)
        is_misspelt = any(self._suits(swept, setting) for setting in similar) and swept.name not in self._used
        if is_misspelt or "." in swept.name:
            raise InputError(f'"{swept.title}" is not a setting. {suggest(swept.name, settings.names)}')

    def _suits(self, swept: _Swept, setting: str) -> bool:
        tried: set[str] = set()
        for value in _values_of(swept.values):
            if value is None or repr(value) in tried:
                continue
            if self._could_be_for(setting, value, swept.bare):
                return True
            tried.add(repr(value))
            if len(tried) == _MAX_VALUES_TRIED:
                break
        return not tried

    def _could_be_for(self, setting: str, value: Any, bare: bool) -> bool:
        """False only for a word that the setting does not know, or a quantity of another dimension."""
        if not isinstance(value, str | int | float):
            return True
        is_word = isinstance(value, str) and _WORDS.fullmatch(value)
        try:
            read = self._settings.read(setting, value, bare)
        except InputError as error:
            if is_word:
                return "Did you mean" in str(error)
            return not self._is_of_another_kind(setting, value, bare)
        return not (is_word and isinstance(read, Expr) and not self._known.issuperset(read.names))

    def _is_of_another_kind(self, setting: str, value: Any, bare: bool) -> bool:
        try:
            quantity = parse_quantity(str(value))
        except InputError:
            return False
        # Where the machine has a value to replace, a missing or a wrong unit is a mistake.
        if quantity is None or setting in self._settings.given:
            return False
        allowed, dimension = self._settings.range_of(setting), quantity[1]
        if allowed is None:
            return not is_count(setting) or dimension != NUMBER
        needs_no_unit = bare or allowed.dimension == SIZE
        return dimension != allowed.dimension and not (dimension == NUMBER and needs_no_unit)

    @cached_property
    def _used(self) -> set[str]:
        """The names in the study's and the machines' expressions, except columns that only show a name."""
        blocks = {key: self._top.get(key) for key in self._top.written if key not in _WITHOUT_FORMULAS}
        columns = blocks.pop("columns", None)
        formulas = columns.values() if isinstance(columns, Mapping) else ()
        computed = [formula for formula in formulas if str(formula).strip().lower() not in self._known]
        in_machines = (expr for machine in self._settings.machines for expr in expressions_in(machine))
        return {*_words_in_values([blocks, computed]), *(name for expr in in_machines for name in expr.names)}


def is_linked(key: str, entries: Any, settings: Settings) -> bool:
    """Whether an axis is a list of mappings, each of which gives several names their values."""
    if not isinstance(entries, list | tuple):
        return False
    rows = [entry for entry in entries if isinstance(entry, Mapping)]
    if key not in settings or not rows:
        return bool(rows)
    # The axis has a setting's name, so the mappings may be its values, or a range that was put in a list.
    return not takes_mapping(key) and "." not in key and "from" not in Fields(rows[0], key)


def _swept(sweep: Fields, points: PointTable | None, settings: Settings) -> Iterator[_Swept]:
    for key, title in sweep.written.items():
        entries = sweep.get(key)
        with located(sweep.place(key)):
            if not is_linked(key, entries, settings):
                yield _Swept(key, str(title), entries, sweep.bare, sweep.place(key), False)
                continue
            rows = [Fields(entry, f"an entry of {key}") for entry in entries]
        for name in dict.fromkeys(name for row in rows for name in row.written):
            first = next(row for row in rows if name in row.written)
            values = [row.get(name) for row in rows]
            yield _Swept(name, str(first.written[name]), values, first.bare, first.place(name), True)
    if points is not None:
        columns, first_row = points.columns, next(iter(points.places), "")
        for name, title in columns.written.items():
            place = columns.place(name) or first_row
            yield _Swept(name, str(title), columns.get(name), columns.bare, place, True)


def _values_of(axis: Any) -> Iterator[Any]:
    """Of a range, its ends."""
    if isinstance(axis, Mapping):
        axis = [value for key, value in axis.items() if str(key).strip().lower() in ("from", "to")]
    if is_list(axis):
        yield from (value.item() if isinstance(value, np.generic) else value for value in axis)


def _words_in_values(value: Any) -> Iterator[str]:
    """As `words_in`, without the keys of mappings."""
    if isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _words_in_values(part)
    else:
        yield from words_in(value)
