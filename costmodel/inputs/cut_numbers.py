"""Where commas separate values, a number typed with a comma is cut in two, as in `[1,024 KiB]`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from costmodel.inputs.limits import MAX_NUMBER_LENGTH
from costmodel.inputs.units import UNIT_PATTERN

# Nobody writes a value as `024`, so a comma before such a group is inside a number, wherever it stands.
NUMBER_WITH_COMMAS = re.compile(r"[+-]?[0-9]{1,3}(?:,[0-9]{3}){0,6},0[0-9]{2}(?:,[0-9]{3}){0,6}(?![0-9])")
_HALVES = re.compile(
    rf"(?P<head>[+-]?\d{{1,3}}),(?P<tail>(?P<digits>\d+)(?:\.\d+)?\s*(?P<unit>{UNIT_PATTERN})?)"
)


class Entry(NamedTuple):
    """An entry of a list as typed. It is `tight` if only a comma, with no space, follows the one before."""

    text: str
    tight: bool


def cut_in_list(entries: Sequence[Entry]) -> str:
    """A message if the commas seem to have cut numbers apart, or "". `[64,128,256]` is three numbers."""
    tight = [_halves(before, after) for before, after in pairwise(entries) if after.tight]
    suspects = [halves for halves in tight if halves]
    grouped = [halves for halves in suspects if len(halves["digits"]) == 3]
    if cuts := [halves for halves in grouped if halves["unit"] or NUMBER_WITH_COMMAS.match(halves[0])]:
        return _message(cuts)
    if not suspects or len(suspects) < len(tight):
        return ""
    has_decimal_commas = all(halves["unit"] for halves in suspects)  # `[1,5 MiB, 2,5 MiB]`
    has_two_kinds_of_comma = len(grouped) == len(tight) < len(entries) - 1  # `[512, 1,536]`
    if has_decimal_commas or (has_two_kinds_of_comma and not _is_ordered(entries)):
        return _message(suspects)
    return ""


def cut_pair(before: Entry, after: Entry) -> str:
    """A message if two entries may be the halves of one number, or ""."""
    halves = _halves(before, after) if after.tight else None
    return _message([halves]) if halves else ""


def without_commas(number: str) -> str:
    """What to write instead: `1024` for `1,024`, but `1.5` for `1,5` and `0.025` for `0,025`."""
    is_grouped = re.match(r"[+-]?[1-9]\d*,\d{3}(?!\d)", number)
    return number.replace(",", "" if is_grouped else ".")


def _halves(before: Entry, after: Entry) -> re.Match[str] | None:
    return _HALVES.fullmatch(f"{before.text},{after.text[:MAX_NUMBER_LENGTH]}")


def _message(cuts: Sequence[re.Match[str]]) -> str:
    first = cuts[0]
    others = f", and {len(cuts) - 1:,} more likewise" if len(cuts) > 1 else ""
    return (
        f'a comma cuts "{first[0]}" into two values, {first["head"]} and {first["tail"]}{others}. '
        f'For one number write "{without_commas(first[0])}"; for two, put a space after the comma.'
    )


def _is_ordered(entries: Sequence[Entry]) -> bool:
    numbers = [int(entry.text) for entry in entries if re.fullmatch(r"\d{1,30}", entry.text)]
    return numbers in (sorted(numbers), sorted(numbers, reverse=True))
