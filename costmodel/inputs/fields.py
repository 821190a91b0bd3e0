"""Reading the keys and simple values of a mapping, with the location in every message."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from costmodel.inputs.text import excerpt
from costmodel.inputs.units import NUMBER, read_quantity
from costmodel.inputs.yaml_files import Located, where
from schedules.errors import InputError, located, suggest

T = TypeVar("T")


class Fields:
    """A mapping whose keys ignore letter case. With `known`, any other key is refused."""

    def __init__(self, mapping: object, what: str, known: Collection[str] | None = None) -> None:
        if not isinstance(mapping, Mapping):
            shown = "empty" if mapping is None else f'"{excerpt(mapping)}"'
            raise InputError(f"{what} is {shown}. Write it as names with values, such as name: value.")
        self.mapping, self.what = mapping, what
        self.bare = not isinstance(mapping, Located)  # In Python, numbers need no unit.
        self.written: dict[str, Any] = {}
        for written in mapping:
            key = str(written).strip().lower()
            with located(where(mapping, written)):
                if key in self.written:
                    raise InputError(f'"{written}" is set twice in {what}. Keep one.')
                if known is not None and key not in known:
                    raise InputError(f'"{excerpt(written)}" is not a key of {what}. {suggest(key, known)}')
            self.written[key] = written

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def get(self, key: str) -> Any:
        return self.mapping[self.written[key]] if key in self.written else None

    def place(self, key: str | None = None) -> str:
        return where(self.mapping, self.written.get(key or ""))

    def optional(self, key: str, read: Callable[[Any], T], default: Any = None) -> T:
        return self.required(key, read) if key in self else default

    def each(self, read: Callable[[str, Any], T]) -> dict[str, T]:
        """`read` of every key and its value."""
        return {key: self.required(key, partial(read, key)) for key in self.written}

    def required(self, key: str, read: Callable[[Any], T]) -> T:
        with located(self.place(key)):
            if key not in self:
                raise InputError(f'{self.what} needs "{key}".')
            return read(self.get(key))


def read_whole(value: object, name: str, least: int = 1, most: int = 2**62) -> int:
    number = read_quantity(value, NUMBER, name)
    if not number.is_integer() or not least <= number <= most:
        bounds = f"from {least} " + ("up" if most == 2**62 else f"to {most:,}")
        raise InputError(f"{name} is {excerpt(value)}. Write a whole number {bounds}.")
    return int(number)


def read_name(value: object, name: str) -> str:
    """A name, in lower case."""
    if not isinstance(value, str | numbers.Real) or not str(value).strip():
        raise InputError(f'{name} is "{excerpt(value)}". Write a name.')
    return str(value).strip().lower()


def read_choice(value: object, name: str, choices: Collection[str]) -> str:
    choice = read_name(value, name)
    if choice not in choices:
        raise InputError(f'{name} is "{excerpt(value)}", which is not known. {suggest(choice, choices)}')
    return choice


def is_list(value: object) -> bool:
    """Whether it is a list, a tuple, a range, or an array with an axis."""
    return isinstance(value, list | tuple | range) or np.ndim(value) > 0  # type: ignore[arg-type]


def read_list(value: Any, name: str) -> list[Any]:
    """A list, from a list, a tuple, a range or an array."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, list | tuple | range):
        raise InputError(f'{name} is "{excerpt(value)}". Write a list, such as [a, b].')
    return list(value)


def one_or_more(value: Any, name: str) -> list[Any]:
    return [value] if isinstance(value, str | numbers.Real) else read_list(value, name)
