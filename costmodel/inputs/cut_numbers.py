"""Numbers that a list's commas cut in two, as in `[1,024 KiB, 2,048 KiB]`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from costmodel.inputs.units import UNIT_PATTERN

_HEAD = re.compile(r"[+-]?\d{1,3}")
_TAIL = re.compile(rf"(?P<digits>\d+)(?:\.\d+)?\s*(?P<unit>{UNIT_PATTERN})?")


class Entry(NamedTuple):
    """An entry of a list as typed. It is `tight` if only a comma parts it from the one before."""

    text: str
    tight: bool


def cut_number(entries: Sequence[Entry]) -> str:
    """A message if the commas seem to have cut numbers apart, or "". `[64,128,256]` is three numbers."""
    joins = [(k, _tail(*pair)) for k, pair in enumerate(pairwise(entries), 1) if pair[1].tight]
    if not (cuts := {k: tail for k, tail in joins if tail}):
        return ""
    thousands = [k for k, tail in cuts.items() if len(tail["digits"]) == 3]
    sure = [k for k in thousands if cuts[k]["unit"] or cuts[k]["digits"].startswith("0")]
    if not sure and len(cuts) == len(joins):
        with_units = all(tail["unit"] for tail in cuts.values())
        # Someone who puts a space after some commas, and none after others, may mean two things by them.
        is_unordered = len(thousands) == len(cuts) < len(entries) - 1 and _is_unordered(entries)
        sure = list(cuts) if with_units or is_unordered else []
    return cut_pair(entries[sure[0] - 1], entries[sure[0]], len(sure) - 1) if sure else ""


def cut_pair(before: Entry, after: Entry, more: int = 0) -> str:
    """A message if two entries may be the halves of one number, or ""."""
    if not (after.tight and (match := _tail(before, after))):
        return ""
    head, tail = before.text, after.text
    joined = f"{head}{'' if len(match['digits']) == 3 else '.'}{tail}"
    others = f", and {more:,} more likewise" if more else ""
    return (
        f'a comma cuts "{head},{tail}" into two values, {head} and {tail}{others}. '
        f'For one number write "{joined}"; for two, put a space after the comma.'
    )


def _tail(before: Entry, after: Entry) -> re.Match[str] | None:
    return _TAIL.fullmatch(after.text[:100]) if _HEAD.fullmatch(before.text) else None


def _is_unordered(entries: Sequence[Entry]) -> bool:
    numbers = [int(entry.text) for entry in entries if re.fullmatch(r"\d{1,30}", entry.text)]
    return numbers not in (sorted(numbers), sorted(numbers, reverse=True))
