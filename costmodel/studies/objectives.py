"""What makes one design better than another: a study's `objectives`, or those of a flag."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from costmodel.inputs.expressions import Expr, parse
from costmodel.inputs.text import excerpt
from costmodel.studies import Study
from costmodel.studies.names import resolved
from schedules.errors import InputError, located

_DIRECTION = re.compile(r"(min|max)(?:imi[sz]e|imum)?", re.IGNORECASE)
# "max busbw_GBps" and "max (a + b)" have a direction, and "max(a, b)" calls a function.
_PREFIXED = re.compile(rf"{_DIRECTION.pattern}(?:\s*:\s*|\s+)(\S.*)", re.IGNORECASE | re.DOTALL)


class Objective(NamedTuple):
    title: str  # As written, without its direction.
    expr: Expr
    maximize: bool = False


def read_objectives(value: Any, study: Study) -> tuple[Objective, ...]:
    """Read and check objectives. Each is minimized unless it says otherwise.

    `value` is a name or an expression, with `min` or `max` before it or not; several of those, in a list or
    between commas; `{minimize: [...], maximize: [...]}`; or `{cost: min, busbw_GBps: max}`.
    """
    is_from_study = value is not None and value is study.fields.get("objectives")
    with located(study.fields.place("objectives") if is_from_study else ""):
        objectives = tuple(
            Objective(title, resolved(expr, f'the objective "{excerpt(title)}"', study), maximize)
            for title, expr, maximize in _objectives(value, None)
        )
        if not objectives:
            raise InputError("no objective is given. Name one, such as time_s or max busbw_GBps.")
        for k, (title, expr, _) in enumerate(objectives):
            if study.is_text(expr):
                raise InputError(f'the objective "{title}" is text. Name a number, such as time_s.')
            if any(str(expr) == str(earlier.expr) for earlier in objectives[:k]):
                raise InputError(f'the objective "{title}" is given twice. Keep one.')
    return objectives


def _objectives(value: Any, maximize: bool | None) -> Iterator[Objective]:
    if isinstance(value, Objective):
        yield _objective(value.title, value.maximize)
    elif isinstance(value, str):
        yield from (_objective(text, maximize) for text in _between_commas(value))
    elif isinstance(value, list | tuple):
        for entry in value:
            yield from _objectives(entry, maximize)
    elif isinstance(value, Mapping) and maximize is None:
        for key, entry in value.items():
            if (direction := _direction(key)) is not None:
                yield from _objectives(entry, direction)
            elif (direction := _direction(entry)) is not None:
                yield from _objectives(key, direction)
            else:
                raise InputError(
                    f'the objective "{excerpt(key)}: {excerpt(entry)}" has no direction. '
                    "Write NAME: min, NAME: max, minimize: [NAMES] or maximize: [NAMES]."
                )
    elif value is not None:
        raise InputError(f'the objective "{excerpt(value)}" is not a name or an expression, such as time_s.')


def _objective(text: str, maximize: bool | None) -> Objective:
    if _direction(text) is not None:
        raise InputError(f'the objective "{text}" needs a name after it, such as {text} busbw_GBps.')
    match = _PREFIXED.fullmatch(text)
    is_call = match and match[2].startswith("(") and len(_between_commas(match[2][1:])) > 1  # max (a, b)
    if match and not is_call:
        says_max, text = match[1].lower() == "max", match[2]
        if maximize not in (None, says_max):
            raise InputError(f'the objective "{excerpt(text)}" is both minimized and maximized. Keep one.')
        maximize = says_max
    expr = parse(text)
    if not expr.names:
        raise InputError(f'the objective "{excerpt(text)}" is a constant. Name a result, such as time_s.')
    return Objective(text, expr, bool(maximize))


def _direction(word: Any) -> bool | None:
    """True for a word that says to maximize, False to minimize, and None for any other."""
    match = _DIRECTION.fullmatch(word.strip()) if isinstance(word, str) else None
    return match[1].lower() == "max" if match else None


def _between_commas(text: str) -> list[str]:
    """The parts of a list, leaving alone the commas inside brackets."""
    parts, depth, start = [], 0, 0
    for index, character in enumerate(text):
        if character == "(":
            depth += 1
        elif character == ")":
            depth -= 1
        elif character == "," and not depth:
            parts.append(text[start:index])
            start = index + 1
    return [part.strip() for part in (*parts, text[start:]) if part.strip()]
