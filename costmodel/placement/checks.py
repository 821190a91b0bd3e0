"""Checks on the arguments of placements, allocators and messages. Each gives the value in plain form."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from schedules.errors import InputError, suggest


def whole(value: Any, what: str, least: int = 0) -> int:
    """A whole number of at least `least`, as a plain int. NumPy's integers and floats such as 48e9 pass."""
    if type(value) is int and value >= least:
        return value
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number: Any = value
        if number >= least and number != float("inf") and int(number) == number:
            return int(number)
    raise InputError(f"{what} is {value!r}. It must be a whole number, {least} or more.")


def text(value: object, what: str) -> str:
    """A string that is not blank."""
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{what} is {value!r}. It must be a name, as text.")
    return value


def choice(value: object, what: str, known: tuple[str, ...]) -> str:
    """One of the known names, in any letter case."""
    name = str(value).strip().lower()
    if name not in known:
        raise InputError(f'{what} is "{value}", which is unknown. {suggest(name, known)}')
    return name


def items(values: Any, what: str, *kinds: type) -> tuple[Any, ...]:
    """A list or other iterable as a tuple. With `kinds`, each item must be one of them."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{what} is {values!r}. It must be a tuple or a list.")
    result = tuple(values)
    for index, item in enumerate(result):
        if kinds and not isinstance(item, kinds):
            wanted = " or ".join(kind.__name__ for kind in kinds)
            raise InputError(f"{what}[{index}] is a {type(item).__name__}. It must be a {wanted}.")
    return result


def dimensions(shape: object, what: str = "shape") -> tuple[int, ...]:
    """A tensor's shape: a tuple of whole numbers, each 1 or more."""
    return tuple(whole(size, f"{what}[{axis}]", 1) for axis, size in enumerate(items(shape, what)))


def settle(record: object, **values: object) -> None:
    """Store checked values in a frozen record, from its `__post_init__`."""
    for name, value in values.items():
        object.__setattr__(record, name, value)


def settle_whole(record: object, *names: str, least: int = 0) -> None:
    """Check that the named fields of a frozen record are whole numbers, and store them as plain ints."""
    for name in names:
        value = getattr(record, name)
        if type(value) is not int or value < least:
            object.__setattr__(record, name, whole(value, f"{type(record).__name__}.{name}", least))
