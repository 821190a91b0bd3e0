"""A block such as `training`, whose keys stand for settings such as `training.tp`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from costmodel.inputs.fields import Fields
from costmodel.inputs.yaml_files import Located
from schedules.errors import InputError, located

Keys = Collection[str]


def flattened(
    document: Mapping[str, Any], block: str, keys: Keys, inner: Mapping[str, Keys] = {}
) -> Mapping[str, Any]:
    """A study with the keys of a block and its `inner` ones as settings. `BLOCK: true` stays as a mark."""
    top = Fields(document, "the study")
    if top.get(block) is True or not (block in top.written or _names_a_model(top, block)):
        return document
    result = document.copy() if isinstance(document, Located) else dict(document)
    result[top.written.get(block, block)] = True
    with located(top.place(block)):
        outer = Fields(top.get(block) if block in top.written else {}, block, keys)
    for fields, key in _entries(outer, inner):
        if (setting := f"{fields.what}.{key}") in top.written:
            with located(top.place(setting)):
                raise InputError(f"{setting} is set twice. Keep one.")
        result[setting] = fields.get(key)
        if isinstance(result, Located) and isinstance(fields.mapping, Located):
            result.lines[setting] = fields.mapping.lines.get(fields.written[key], fields.mapping.line)
    return result


def _entries(outer: Fields, inner: Mapping[str, Keys]) -> Iterator[tuple[Fields, str]]:
    for key in outer.written:
        if key not in inner:
            yield outer, key
            continue
        with located(outer.place(key)):
            fields = Fields(outer.get(key), f"{outer.what}.{key}", inner[key])
        yield from ((fields, each) for each in fields.written)


def _names_a_model(top: Fields, block: str) -> bool:
    sweep, model = top.get("sweep"), f"{block}.model"
    return model in top.written or (isinstance(sweep, Mapping) and model in sweep)
