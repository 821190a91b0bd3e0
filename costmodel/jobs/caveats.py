"""What a user should know about results that are still worth giving."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

SKIPPED = "auto skipped {}: too many messages. Raise max_messages, or name one, to price them."
UNCORRECTED = (
    "{}: too large for the correction for shared links, so bytes are only counted round by round. "
    "That is exact on symmetric patterns, and rougher on others."
)
BORROWED = (
    "{}: the machine has no one protocol for this, so it borrows another's figures, held to the links' "
    "bandwidth. The time is a rough one."
)

Caveat = tuple[str, str]  # One of the sentences above, and an algorithm that it holds for.


def warn_of(caveats: Iterable[Caveat]) -> None:
    """One warning for each sentence."""
    names: dict[str, dict[str, None]] = {}
    for sentence, algorithm in caveats:
        names.setdefault(sentence, {})[algorithm] = None
    for sentence, algorithms in names.items():
        warnings.warn(sentence.format(", ".join(algorithms)), stacklevel=3)
