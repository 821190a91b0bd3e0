"""A machine as a notebook shows it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from costmodel import cards
from costmodel.inputs.display import Units
from costmodel.machines.library import LIBRARY
from costmodel.machines.numbers import HOST_NUMBERS, LEVEL_NUMBERS, MACHINE_NUMBERS, MEMORY_NUMBERS, Range
from schedules.steps.schedule import HOST

_MOST_LISTED = 8  # The entries of a longer list are only counted.


def machine_card(title: str, document: Mapping[str, Any]) -> str:
    """From the machine's document, so that each value is shown as its author wrote it."""
    memories = [{"name": name, **memory} for name, memory in document.get("memories", {}).items()]
    settings = {key: _text(document[key], MACHINE_NUMBERS.get(key)) for key in _settings_in(document)}
    for key, value in document.get(HOST, {}).items():
        settings[f"{HOST}.{key}"] = _text(value, HOST_NUMBERS.get(key))
    if library := document.get(LIBRARY):
        settings[LIBRARY] = f"{library['name']} on {library['gpu']}"
    if protocols := document.get("protocols"):
        settings["protocols"] = _text(list(protocols))
    return cards.card(
        title,
        cards.paragraph(str(document.get("description", ""))),
        cards.section("Levels, innermost first", _table(document["levels"], LEVEL_NUMBERS), is_open=True),
        cards.section("Memories", _table(memories, MEMORY_NUMBERS), is_open=True),
        cards.section("Other settings", cards.table(("setting", "value"), settings.items()), is_open=True),
    )


def _settings_in(document: Mapping[str, Any]) -> list[str]:
    return [key for key in (*MACHINE_NUMBERS, "home", "slots") if key in document]


def _table(parts: Sequence[Mapping[str, Any]], numbers: Mapping[str, Range]) -> str:
    """A row for each level or memory, and a column for each key that any of them has."""
    keys = list(dict.fromkeys(["name", *(key for part in parts for key in part)]))
    return cards.table(keys, [[_text(part.get(key), numbers.get(key)) for key in keys] for part in parts])


def _text(value: Any, allowed: Range | None = None) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if allowed and isinstance(value, int | float):  # Python may give a number with no unit.
        return Units(allowed.dimension).text(value)
    if not isinstance(value, list | tuple):
        return str(value)
    if len(value) > _MOST_LISTED or any(isinstance(entry, Mapping) for entry in value):
        return f"{len(value):,} listed"
    return ", ".join(map(str, value))
