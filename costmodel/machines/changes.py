"""Applying changes to a machine's document: those of a file that `extends` it, or a study's settings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from costmodel.inputs.fields import Fields, read_list, read_name
from costmodel.inputs.yaml_files import Located
from costmodel.machines.levels import inherited_keys
from schedules.errors import InputError, located, suggest
from schedules.steps.schedule import HOST

_BLOCKS_OF_NAMED_PARTS = ("memories", "protocols")
_NOT_INHERITED = ("name", "description")


def extended(document: Mapping[str, Any], fields: Fields) -> dict[str, Any]:
    """`document` with the keys of a machine that extends it. An empty value takes a key away.

    The result keeps the lines of the extending file, so that a message points at what the user wrote.
    """
    settings = {key: fields.get(key) for key in fields.written if "." in key}
    result = _merged({key: value for key, value in document.items() if key not in _NOT_INHERITED}, fields)
    for key in ("extends", *settings):
        del result[key]
    for key in fields.written:
        with located(fields.place(key)):
            if key == "levels":
                result[key] = _levels(document[key], read_list(fields.get(key), key))
            elif isinstance(fields.get(key), Mapping) and key in document and key != "calibration":
                result[key] = _merged(
                    document[key], Fields(fields.get(key), key), key in _BLOCKS_OF_NAMED_PARTS
                )
    return with_settings(result, settings, fields)


def with_settings(
    document: Mapping[str, Any], settings: Mapping[str, Any], source: Fields | None = None
) -> dict[str, Any]:
    """`document` with settings such as `node.shape`. `source` is where they were written."""
    result = _copy(document)
    result["levels"] = list(document["levels"])
    # For each part that a setting can name: the list or mapping that holds it, and its index or key there.
    owners: dict[str, tuple[Any, Any]] = {
        _name_of(level): (result["levels"], k) for k, level in enumerate(result["levels"])
    }
    for key in _BLOCKS_OF_NAMED_PARTS:
        if isinstance(result.get(key), Mapping):
            result[key] = _copy(result[key])
            owners |= {str(part).strip().lower(): (result[key], part) for part in result[key]}
    if any(setting.startswith("compute.") for setting in settings):
        result.setdefault("compute", {})
    owners |= {key: (result, key) for key in (HOST, "library", "compute") if key in result}

    changes: dict[str, dict[str, Any]] = {}
    for setting, value in settings.items():
        owner = max((owner for owner in owners if setting.startswith(owner + ".")), key=len, default=None)
        if owner is not None:
            key = setting.removeprefix(owner + ".")
            change = changes.setdefault(owner, _empty_like(source.mapping if source else {}))
            change[key] = value
            if source and isinstance(change, Located):
                change.line = change.lines[key] = _line(source, setting)
        elif source:
            with located(source.place(setting)):
                part = setting.partition(".")[0]
                raise InputError(f'"{part}" is not a part of the machine. {suggest(part, owners)}')
        else:
            result[setting] = value
    for owner, change in changes.items():
        container, index = owners[owner]
        merge = _level if container is result["levels"] else _merged
        container[index] = merge(container[index], Fields(change, owner))
    return result


def _levels(inherited: list[Any], entries: list[Any]) -> list[Any]:
    """A new level goes just inside the next known one that is listed, or else outside them all."""
    levels = list(inherited)
    pending: list[Any] = []  # New levels that wait for the next known one.
    listed: set[str] = set()
    for entry in entries:
        fields, name = Fields(entry, "a level"), _name_of(entry)
        names = [level.get("name") for level in levels]
        if name in names and name not in listed:
            index = names.index(name)
            levels[index : index + 1] = [*pending, _level(levels[index], fields)]
            pending = []
        elif name not in names and "topology" not in fields:
            with located(fields.place("name")):
                raise InputError(
                    f'the machine that is extended has no level "{name}", and a new one needs a topology. '
                    + suggest(name, names)
                )
        else:
            pending.append(entry)
        listed.add(name)
    return levels + pending


def _level(inherited: Mapping[str, Any], changes: Fields) -> dict[str, Any]:
    return _merged(inherited_keys(Fields(inherited, "a level"), changes), changes)


def _name_of(level: object) -> str:
    return Fields(level, "a level").required("name", lambda value: read_name(value, "name"))


def _merged(inherited: Mapping[str, Any], fields: Fields, by_part: bool = False) -> dict[str, Any]:
    """`inherited` with the keys of `fields`. With `by_part`, each entry is merged in turn, not replaced."""
    result = _empty_like(fields.mapping)
    before = Fields(inherited, fields.what)
    inherited = {key: before.get(key) for key in before.written}
    result.update(inherited)
    for key in fields.written:
        result[key] = value = fields.get(key)
        if isinstance(result, Located):
            result.lines[key] = _line(fields, key)
        if value is None and key in inherited:
            del result[key]
        elif by_part and key in inherited:
            with located(fields.place(key)):
                result[key] = _merged(inherited[key], Fields(value, key))
    return result


def _empty_like(mapping: Mapping[str, Any]) -> dict[str, Any]:
    """An empty mapping from the same place."""
    return Located((), mapping.file, mapping.line) if isinstance(mapping, Located) else {}


def _copy(mapping: Mapping[str, Any]) -> dict[str, Any]:
    return mapping.copy() if isinstance(mapping, Located) else dict(mapping)


def _line(fields: Fields, key: str) -> int:
    assert isinstance(fields.mapping, Located)
    return fields.mapping.lines.get(fields.written[key], fields.mapping.line)
