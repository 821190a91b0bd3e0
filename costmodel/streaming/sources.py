"""Giving a study its points from outside: a file of them, or Sobol samples."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import Any

from costmodel.inputs.csv_files import read_csv
from costmodel.inputs.fields import Fields, read_whole
from costmodel.inputs.limits import MAX_AXIS_VALUES
from costmodel.inputs.shipped import find_file
from costmodel.inputs.yaml_files import load_yaml
from costmodel.studies import Study, load_study
from costmodel.studies.settings import takes_mapping
from schedules.errors import InputError, located

_SIZES = {"size", "n_elem"}


def load_with_points(
    source: str | os.PathLike[str],
    overrides: Mapping[str, Any],
    points: str | os.PathLike[str] | None = None,
    samples: Any = None,
    seed: Any = None,
) -> Study:
    """A study file, with the columns of the CSV file `points` in place of what it gives for them."""
    if points is None and samples is None and seed is None:
        return load_study(source, overrides)
    path = find_file(source, "studies")
    with located(str(path)):
        document = Fields(load_yaml(path), "the study").mapping
    given = {key.lower(): value for key, value in overrides.items()}
    blocks: dict[str, Any] = {}
    if points is not None:
        names = set(read_csv(points).columns)
        names |= _SIZES if names & _SIZES else set()
        if both := sorted(names & given.keys()):
            raise InputError(f"--set gives {both[0]}, and so does {points}. Keep one.")
        with located(str(path)):
            document = _without(document, names)
        blocks["points"] = os.path.abspath(points)
    if samples is not None or seed is not None:
        own = given.get("samples", Fields(document, "the study").get("samples"))
        blocks["samples"] = _samples(own, samples, seed)
    # The study may make no sense until it has the points, so it is handed over unread, with its path.
    unread = Study("", Fields(document, "the study"), None, path, {}, {}, (), {}, (), None, {})
    return load_study(unread, {k: v for k, v in overrides.items() if k.lower() not in blocks} | blocks)


def _samples(own: Any, count: Any, seed: Any) -> dict[str, Any]:
    fields = Fields(own if isinstance(own, Mapping) else {"points": own}, "samples")
    block = {key: fields.get(key) for key in fields.written}
    if count is not None:
        block["points"] = read_whole(count, "--samples", 1, MAX_AXIS_VALUES)
    elif own is None:
        raise InputError("--seed chooses among samples, and the study has none. Add --samples N.")
    if seed is not None:
        block["seed"] = read_whole(seed, "--seed", 0)
    return block


def _without(document: Any, names: Collection[str]) -> Any:
    top = _dropped(document, names)
    for block, written in Fields(top, "the study").written.items():
        if block in ("let", "sweep") and isinstance(top[written], Mapping):
            top[written] = inner = _dropped(top[written], names)
            for axis, key in Fields(inner, block).written.items():
                entries = inner[key]
                is_linked = isinstance(entries, list) and all(isinstance(e, Mapping) for e in entries)
                if is_linked and not takes_mapping(axis):
                    rest = [_dropped(entry, names) for entry in entries]
                    if rest != entries:
                        inner[key] = [entry for k, entry in enumerate(rest) if entry not in rest[:k]]
                    if entries and not any(rest):
                        del inner[key]
    return top


def _dropped(mapping: Any, names: Collection[str]) -> Any:
    copy = mapping.copy()  # It keeps the lines, for messages.
    for key in mapping:
        if str(key).strip().lower() in names:
            del copy[key]
    return copy
