"""Changing a study's settings before it is read, as `--set` does."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Mapping
from typing import Any

from costmodel.inputs.fields import Fields, is_list
from costmodel.inputs.units import parse_quantity
from costmodel.inputs.yaml_files import OVERRIDDEN, Located
from costmodel.studies.points import read_points
from costmodel.studies.settings import takes_list, takes_mapping
from costmodel.studies.training import ORDER, is_one_order
from schedules.errors import InputError

_ALTERNATIVES = {"size": "n_elem", "n_elem": "size"}
_BLOCKS = ("let", "metrics", "constraints", "columns", "plot", "objectives", "uncertain", "samples", "points")


def overridden(document: Mapping[str, Any], overrides: Mapping[str, Any]) -> Mapping[str, Any]:
    """One value fixes a setting or a variable, and a list or a range sweeps it.

    A swept setting keeps its column. For a key of a linked axis, a value picks the entries that have it, or,
    if none does, goes into all of them. The columns of `points` replace what the study gives for them.
    Bare numbers mean what they mean in the study itself.
    """
    given = Fields(overrides, "the settings")
    if "points" in given:
        document = _without_columns_of(given, document)
    top = Fields(document, "the study")
    result = _copy(document)
    sweep, let = (_copy(Fields(top.get(key) or {}, key).mapping) for key in ("sweep", "let"))
    for key, written in given.written.items():
        value = given.get(key)
        if key in _BLOCKS:
            _drop(result, key)
            result[key] = _block(key, value, top.get(key))
            continue
        is_axis = _makes_an_axis(key, value)
        if key in _ALTERNATIVES:
            _drop(result, _ALTERNATIVES[key])
            if _drop(sweep, _ALTERNATIVES[key]) and not is_axis:
                is_axis, value = True, [value]  # It takes over the other's column.
        if not is_axis and _set_in_linked_axis(sweep, key, value):
            continue
        in_let = _drop(let, key)
        _drop(result, key)
        swept = Fields(sweep, "sweep").written.get(key)
        if is_axis or swept is not None:
            _set(sweep, written if swept is None else swept, value if is_axis else [value])
        else:
            _set(let if in_let else result, written, value)
    for key, block in (("sweep", sweep), ("let", let)):
        if key not in given.written and (block or key in top.written):
            result[top.written.get(key, key)] = block
    return result


def _block(key: str, value: Any, written: Any) -> Any:
    """A path of points is relative to the working folder. For samples, what is not overridden is kept."""
    if key == "points" and isinstance(value, str | os.PathLike):
        return os.path.abspath(value)
    if key != "samples" or value is None:
        return value
    merged: dict[str, Any] = {}
    for samples in (written, value):
        fields = Fields(samples if isinstance(samples, Mapping) else {"points": samples}, "samples")
        merged |= {name: fields.get(name) for name in fields.written if name in fields}
    if "points" not in merged:
        raise InputError("a seed chooses among samples, and the study has none. Add --samples N.")
    return merged


def _without_columns_of(given: Fields, document: Mapping[str, Any]) -> Mapping[str, Any]:
    with warnings.catch_warnings(action="ignore"):  # The study warns when it reads the points again.
        names = set(read_points(given.get("points"), None).columns.written)
    names |= {_ALTERNATIVES[name] for name in names if name in _ALTERNATIVES}
    if both := sorted(names.intersection(given.written)):
        raise InputError(f"--set gives {both[0]}, and so do the points. Keep one.")
    top = _without(document, names)
    for block, written in Fields(top, "the study").written.items():
        if block in ("let", "sweep") and isinstance(top[written], Mapping):
            top[written] = _without(top[written], names)
            _drop_from_linked_axes(top[written], names)
    return top


def _drop_from_linked_axes(sweep: dict[Any, Any], names: Collection[str]) -> None:
    """Entries that become equal are merged, and an axis that is left with no names goes."""
    for axis, written in Fields(sweep, "sweep").written.items():
        entries = sweep[written]
        is_linked = isinstance(entries, list) and all(isinstance(entry, Mapping) for entry in entries)
        if not is_linked or takes_mapping(axis):
            continue
        rest = [_without(entry, names) for entry in entries]
        if entries and not any(rest):
            del sweep[written]
        elif rest != entries:
            sweep[written] = [entry for k, entry in enumerate(rest) if entry not in rest[:k]]


def _without(mapping: Mapping[Any, Any], names: Collection[str]) -> dict[Any, Any]:
    copy = _copy(mapping)
    for name in names:
        _drop(copy, name)
    return copy


def _makes_an_axis(key: str, value: Any) -> bool:
    if isinstance(value, Mapping):
        return not takes_mapping(key)
    if key == ORDER and is_list(value):
        return not is_one_order(value)
    return is_list(value) and not takes_list(key)


def _set_in_linked_axis(sweep: dict[Any, Any], key: str, value: Any) -> bool:
    for name, entries in sweep.items():
        if takes_mapping(str(name).lower()) or not isinstance(entries, list):
            continue
        rows = [Fields(entry, str(name)) for entry in entries if isinstance(entry, Mapping)]
        if any(key in row.written for row in rows):
            matching = [row.mapping for row in rows if _comparable(row.get(key)) == _comparable(value)]
            sweep[name] = matching or [_with_value(row, key, value) for row in rows]
            return True
    return False


def _with_value(row: Fields, key: str, value: Any) -> dict[Any, Any]:
    entry = _copy(row.mapping)
    _set(entry, row.written.get(key, key), value)
    return entry


def _comparable(value: Any) -> Any:
    try:
        quantity = parse_quantity(str(value))
    except InputError:
        quantity = None
    return quantity[0] if quantity else "".join(str(value).lower().replace("×", "x").split())


def _copy(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    return mapping.copy() if isinstance(mapping, Located) else dict(mapping)


def _set(mapping: dict[Any, Any], key: Any, value: Any) -> None:
    mapping[key] = value
    if isinstance(mapping, Located):
        mapping.lines[key] = OVERRIDDEN
        mapping.typed.pop(key, None)


def _drop(mapping: dict[Any, Any], key: str) -> bool:
    """Remove a key, in any letter case. Returns whether it was there."""
    written = Fields(mapping, "the study").written.get(key)
    mapping.pop(written, None)
    if isinstance(mapping, Located):
        mapping.lines.pop(written, None)
    return written is not None
