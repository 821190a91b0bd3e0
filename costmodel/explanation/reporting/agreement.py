"""The report's section on agreement with the event engine.

The caller runs the check, because `costmodel` may not import `validation`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Protocol

from costmodel.explanation.text import Section, SectionTable
from costmodel.inputs.units import format_time
from costmodel.outputs.wording import counted

_MOST_POINTS = 5


class Checked(Protocol):
    """What `validation.validate` returns."""

    @property
    def n_points(self) -> int: ...
    @property
    def compared(self) -> Sequence[Any]: ...
    @property
    def skipped(self) -> Sequence[Any]: ...
    @property
    def uncontended(self) -> Any: ...
    @property
    def contended(self) -> Any: ...
    @property
    def infeasible(self) -> int: ...
    @property
    def failures(self) -> Sequence[str]: ...
    @property
    def bound(self) -> float: ...
    @property
    def contended_bound(self) -> float: ...


class CheckedServing(Protocol):
    """What `validation.validate_serving` returns."""

    @property
    def lines(self) -> Sequence[str]: ...
    @property
    def failures(self) -> Sequence[str]: ...


def serving_section(checked: CheckedServing) -> Section:
    verdict = "The check failed" if checked.failures else "The model is within its bounds"
    return Section(
        f"{verdict}, with {checked.lines[0]}.", [], notes=[line.strip() for line in checked.lines[1:]]
    )


def agreement_section(checked: Checked) -> Section:
    """Its title is the verdict."""
    kinds = (
        ("uncontended", checked.uncontended, f"{checked.bound:g} at worst"),
        ("contended", checked.contended, f"{checked.contended_bound:.0%} at the 95th percentile"),
    )
    summary = [
        (kind, f"{errors.points:,}", *map(_error, (errors.median, errors.p95, errors.worst.error)), bound)
        for kind, errors, bound in kinds
        if errors
    ]
    differing = sorted((c for c in checked.compared if c.error > checked.bound), key=lambda c: -c.error)
    worst = [
        (str(c.row), c.point, _time(c.model.time), _time(c.event.time), _error(c.error))
        for c in differing[:_MOST_POINTS]
    ]
    tables = [
        SectionTable(
            ("points", "count", "median error", "95th percentile", "worst", "bound"), "<>>>><", summary
        ),
        SectionTable(("row", "furthest apart", "model", "event engine", "error"), "><>>>", worst),
    ]
    notes = [f"Failed: {failure}" for failure in checked.failures]
    if checked.infeasible:
        notes.append(f"Both engines call {counted(checked.infeasible, 'point')} infeasible.")
    if checked.skipped:
        notes.append(f"Too large to simulate: {counted(len(checked.skipped), 'point')}.")
    verdict = "The check failed" if checked.failures else "The model is within its bounds"
    title = f"{verdict}, with {len(checked.compared):,} of {counted(checked.n_points, 'point')} simulated."
    return Section(title, [table for table in tables if table.rows], notes=notes)


def _error(error: float) -> str:
    return f"{error:.2%}" if 1e-4 <= error < math.inf else f"{error:.2g}"


def _time(seconds: float) -> str:
    return format_time(seconds) if math.isfinite(seconds) else "infeasible"
