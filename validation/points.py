"""From a study of one point to its design."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from costmodel.designs.design import WORK_NUMBERS, Design, collective_design, start_design
from costmodel.machines import load_machine
from costmodel.machines.numbers import read_number


def design_of(study: Mapping[str, Any]) -> Design:
    """The design of a study that sweeps nothing."""
    settings = {**study, "machine": load_machine(study["machine"])}
    ranges = settings["machine"].ranges | WORK_NUMBERS
    numbers = {key: read_number(settings.pop(key), ranges[key], key, True) for key in study if key in ranges}
    return collective_design(start_design(settings, numbers))
