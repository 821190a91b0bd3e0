"""The error for bad input, shared by all three packages."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_STARTS_WITH_LINE = re.compile(r"[^:\n]+:\d+: ")


class InputError(ValueError):
    """Something the user gave cannot be used. The message says where, what was found and what would work."""


class NotApplicable(InputError):
    """An algorithm cannot run on this collective, network or group. A sweep keeps the row as infeasible."""


class TooLarge(InputError):
    """A schedule is past a limit. `auto` skips the algorithm; asked for by name, it stops the run."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put a place, such as `study.yaml:14`, before the message of an `InputError` from the block."""
    try:
        yield
    except InputError as error:
        if place and not _STARTS_WITH_LINE.match(str(error)):
            error.args = (f"{place}: {error}",)
        raise


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a misspelt one, or else lists the known names."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    if nearest:
        return f'Did you mean "{nearest[0]}"?'
    if not names:
        return "There is none to choose from."
    return f"Choose from: {', '.join(names[:24])}{', ...' if len(names) > 24 else ''}."
