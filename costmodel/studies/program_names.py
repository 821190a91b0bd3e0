"""The variables that change a program's schedule, read from its text before any design is made."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from costmodel.inputs.fields import Fields, is_list
from costmodel.inputs.limits import MAX_NESTING
from costmodel.studies.axes import Choices
from costmodel.studies.work import ROUTING
from schedules.collectives import ROUTED
from schedules.errors import InputError

if TYPE_CHECKING:
    from costmodel.studies.study import Study

_TEXT_KEYS = (
    "dtype",
    "memory",
    "placement",
    "to",
    "algorithm",
    "over",
    "launch",
    "collective",
    "root",
    "protocol",
)
_COUNT_KEYS = ("repeat", "chunks", "tile", "root", "at", "from", "to", *ROUTING)


def text_variables(study: Study, known: Collection[str]) -> set[str]:
    """The labels that stand for a policy, a memory and so on, and the names under `let` that do.

    `let` reads a bare word as a name, so there it is text if it is none of the `known` names.
    """
    labels = {c.name for _, c in study.swept() if isinstance(c, Choices) and c.is_label}
    texts: set[str] = set()
    for word in _words(study, _TEXT_KEYS):
        chain = [word]  # The word, the variable that it names, the one that that names, and so on.
        while (expr := study.numbers.get(chain[-1])) and expr.op == "name" and expr.value not in chain:
            chain.append(str(expr.value))
        if chain[-1] in labels or (expr and expr.op == "text"):
            texts.update(chain)
        elif chain[-1] not in known or chain[-1] in ("dtype", "algorithm", "buffer_kind"):
            texts.update(chain[:-1])
    return texts


def count_variables(study: Study) -> list[str]:
    """The numeric variables and settings that repeats, chunks, tiles, roots and sets of ranks are made of."""
    known = {*study.numbers, *(column.name for _, column in study.swept())}
    return [word for word in _words(study, _COUNT_KEYS) if word in known]


def routes_tokens(top: Fields, sweep: Fields, points: Fields | None) -> bool:
    """Whether a study has a dispatch or a combine: as a step, or as a `collective` that is fixed or swept."""
    program = top.get("program")
    if list(_values(program, ROUTED, 0)):
        return True
    axes = (sweep.get(key) for key in sweep.written)
    linked = [
        axis for axis in axes if isinstance(axis, list | tuple) and axis and isinstance(axis[0], Mapping)
    ]
    given = [block.get("collective") for block in (top, sweep, points) if block is not None]
    given += _values([program, *linked], ("collective",), 0)
    names = (name for value in given for name in (value if is_list(value) else [value]))
    return any(str(name).strip().lower() in ROUTED for name in names)


def _words(study: Study, keys: tuple[str, ...]) -> Iterator[str]:
    tensors = study.fields.get("tensors")
    entries = [*(tensors.values() if isinstance(tensors, Mapping) else ()), study.fields.get("program")]
    for value in _values(entries, keys, 0):
        yield from map(study.key, words_in(list(value.values()) if isinstance(value, Mapping) else value))


def _values(entry: Any, keys: tuple[str, ...], depth: int) -> Iterator[Any]:
    if depth > MAX_NESTING:
        raise InputError(f"the program is nested more than {MAX_NESTING} deep. Flatten it.")
    if isinstance(entry, list | tuple):
        for part in entry:
            yield from _values(part, keys, depth + 1)
    elif isinstance(entry, Mapping):
        for written, value in entry.items():
            if (key := str(written).strip().lower()) in keys:
                yield value
            elif key == "steps":
                yield from _values(value, keys, depth + 1)


def names_in(study: Study, *blocks: str) -> set[str]:
    """Everything that could be a name in some of a study's blocks."""
    return set(map(study.key, words_in([study.fields.get(block) for block in blocks])))


def words_in(value: Any) -> Iterator[str]:
    """Everything that could be a name, in all the text under a value."""
    if isinstance(value, Mapping):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        for part in value:
            yield from words_in(part)
    elif isinstance(value, str):
        yield from re.findall(r"[^\W\d][\w.]*", value.lower())
