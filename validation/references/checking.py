"""Checking both engines against the reference cases."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import Any, NamedTuple

import costmodel
from validation.agreement import relative_error
from validation.sampling import simulate

SOURCES = {
    "kernbench": "KernBench's published buffer-kind sweep (commit 84a1325e5c)",
    "simgrid": "SimGrid 3.32, CM02 network model",
    "simgrid_networks": "SimGrid 3.32, with several levels, rails and fat trees",
    "astra_sim": "ASTRA-sim 2 (commit 518bd51), congestion-unaware analytical backend",
    "worked": "arithmetic, given with each case",
}


class Reference(NamedTuple):
    """A study of one point, its known time, and the relative error allowed."""

    source: str
    line: int
    name: str
    study: dict[str, Any]
    time_s: float
    tolerance: float
    why: str = ""


class CheckedReference(NamedTuple):
    """Each engine's seconds for a reference case."""

    reference: Reference
    model: float
    event: float

    @property
    def errors(self) -> tuple[float, float]:
        """The model's and the event engine's, relative to the known time."""
        known = self.reference.time_s
        return relative_error(self.model, known), relative_error(self.event, known)

    @property
    def met(self) -> bool:
        return all(error <= self.reference.tolerance for error in self.errors)


def references() -> list[Reference]:
    """Every case, source by source."""
    return [
        Reference(source, number, **json.loads(line))
        for source in SOURCES
        for number, line in enumerate(
            (files(__package__) / f"{source}.jsonl").read_text("utf-8").splitlines(), 1
        )
    ]


def check_references(cases: Iterable[Reference] | None = None) -> Iterator[CheckedReference]:
    """Price the cases, all by default, on both engines."""
    for case in references() if cases is None else cases:
        yield CheckedReference(
            case, costmodel.sweep(case.study)["time_s"].item(), simulate(case.study)["time_s"].item()
        )
