"""A machine file in the making, in which every parameter says where it comes from."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from costmodel.inputs.formats import FORMAT
from costmodel.inputs.text import excerpt

_WIDTH = 110
_COMMENT_COLUMN = 34


class Sourced(NamedTuple):
    """A value as YAML has it, and the comment beside it."""

    value: object
    comment: str


def read(value: object, origin: str) -> Sourced:
    return Sourced(value, f"read: {origin}")


def assumed(value: object, reason: str) -> Sourced:
    return Sourced(value, f"assumed: {reason}")


@dataclass
class MachineDraft:
    """`machine` holds mappings, lists and `Sourced` values. `study` has the settings that go with it."""

    machine: dict[str, Any] = field(default_factory=dict)
    study: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def commented_yaml(paragraphs: list[str], document: Mapping[str, Any]) -> str:
    """The paragraphs as comments, and then the document. Only comments may hold text from a user's file."""
    top = [
        textwrap.fill(
            excerpt(text, 2000), _WIDTH, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False
        )
        for text in paragraphs
    ]
    return "\n".join([*top, f"format: {FORMAT}", *_lines(document, "", "")]) + "\n"


def _lines(mapping: Mapping[str, Any], first: str, indent: str) -> Iterator[str]:
    """`first` replaces the indent of the first key: in a list's entry, it holds the dash."""
    for index, (key, value) in enumerate(mapping.items()):
        start = f"{indent if index else first}{key}:"
        if isinstance(value, Mapping):
            yield start
            yield from _lines(value, indent + "  ", indent + "  ")
        elif isinstance(value, list):
            yield start
            for entry in value:
                if isinstance(entry, Mapping):
                    yield from _lines(entry, indent + "  - ", indent + "    ")
                else:
                    yield _line(indent + "  -", entry)
        else:
            yield _line(start, value)


def _line(start: str, value: object) -> str:
    if not isinstance(value, Sourced):
        return f"{start} {value}"
    setting = f"{start} {value.value}".ljust(_COMMENT_COLUMN - 2)
    return f"{setting}  # {excerpt(value.comment, 200)}"
