"""The error for bad input, shared by all three packages."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user gave cannot be used. The message says where, what was found and what would work."""


class NotApplicable(InputError):
    """An algorithm cannot run on this collective, network or group. A sweep keeps the row as infeasible."""


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a misspelt one, or else lists the known names."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    if nearest:
        return f'Did you mean "{nearest[0]}"?'
    if not names:
        return "There is none to choose from."
    return f"Choose from: {', '.join(names[:24])}{', ...' if len(names) > 24 else ''}."
