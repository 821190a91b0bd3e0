"""A study, and the machines that it names, as YAML."""

from __future__ import annotations

import numbers
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from costmodel.inputs.formats import FORMAT
from costmodel.inputs.yaml_files import dump_yaml
from costmodel.machines import Machine
from costmodel.studies import Study
from costmodel.studies.axes import Choices

_MOST_ENTRIES = 1000


def study_text(study: Study) -> str:
    """The study as it was run, with any overrides."""
    return _file_text(study.fields.mapping)


def machine_texts(study: Study) -> list[tuple[str, str]]:
    """The name and the text of each machine that is not written in the study itself."""
    if isinstance(study.fields.get("machine"), Mapping):
        return []
    swept = [c.options for _, c in study.swept() if isinstance(c, Choices) and c.name == "machine"]
    machines = [m for m in (swept[0] if swept else [study.fixed.get("machine")]) if m is not None]
    return list(dict.fromkeys((machine.name, _file_text(machine.document)) for machine in machines))


def _file_text(document: Mapping[str, Any]) -> str:
    keys = {key: value for key, value in document.items() if str(key).strip().lower() != "format"}
    return dump_yaml(_plain({"format": FORMAT, **keys}))


def _plain(value: Any) -> Any:
    """A value as YAML can hold it. A function or other object becomes its name, and a long list is cut."""
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        return value.item()
    if isinstance(value, list | tuple | range | np.ndarray):
        more = [f"and {len(value) - _MOST_ENTRIES:,} more"] if len(value) > _MOST_ENTRIES else []
        return [*map(_plain, value[:_MOST_ENTRIES]), *more]
    if value is None or isinstance(value, str | numbers.Real):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Machine):
        return value.name
    return f"<{getattr(value, '__name__', type(value).__name__)}>"
