"""The groups of ranks that a trace's collectives name."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from costmodel.inputs.fields import read_list, read_whole
from costmodel.inputs.text import excerpt, read_text
from schedules.errors import InputError, located

Groups = dict[str, tuple[int, ...]]
_EXAMPLE = 'Write names with lists of ranks, such as {"1": [0, 1], "2": [2, 3]}.'


@dataclass(frozen=True)
class CommGroups:
    name: str
    members: tuple[tuple[str, tuple[int, ...]], ...]

    def __str__(self) -> str:
        return self.name


def read_comm_groups(value: Any, folder: Path | None) -> CommGroups:
    """From the path of ASTRA-sim's JSON file, or from what such a file holds."""
    if isinstance(value, Mapping):
        return CommGroups("comm_groups", tuple(_groups(value.items()).items()))
    if not isinstance(value, str | os.PathLike):
        raise InputError(f'comm_groups is "{excerpt(value)}". Name a JSON file. Or: {_EXAMPLE}')
    text = read_text(path := (folder or Path()) / os.path.expanduser(value))
    with located(str(path)):
        try:
            pairs = json.loads(text, object_pairs_hook=tuple)
        except (ValueError, RecursionError) as error:
            raise InputError(f"this is not JSON: {excerpt(error, 100)}. {_EXAMPLE}") from None
        if not isinstance(pairs, tuple):
            raise InputError(f"this has no groups. {_EXAMPLE}")
        return CommGroups(os.fspath(value), tuple(_groups(pairs).items()))


def groups_in_metadata(text: str) -> Groups:
    """PyTorch lists its process groups as JSON within a node's inputs. One with no ranks has them all."""
    try:
        entries = json.loads(text[text.index("[{") : text.rindex("}]") + 2])
        return {str(entry["pg_name"]): tuple(map(int, entry["ranks"])) for entry in entries}
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):  # It is about something else.
        return {}


def _groups(pairs: Iterable[tuple[Any, Any]]) -> Groups:
    groups = Groups()
    for written, listed in pairs:
        what = f'the group "{excerpt(name := str(written).strip())}"'
        if name in groups:
            raise InputError(f"{what} is there twice. Keep one.")
        groups[name] = tuple(
            rank if type(rank) is int and rank >= 0 else read_whole(rank, f"a rank of {what}", 0)
            for rank in read_list(listed, what)
        )
        if not groups[name]:
            raise InputError(f"{what} is empty. {_EXAMPLE}")
        if len(set(groups[name])) < len(groups[name]):
            raise InputError(f"{what} has rank {Counter(groups[name]).most_common(1)[0][0]} twice.")
    return groups
