"""The residual from a solve of each point, with no grid.

Some schedules are *erratic*: a tiny delay to one message grows with each message that it meets, so the last
bits of a size move the time by up to a few percent. Another simulator would round otherwise, so such a time
has an error although it is solved exactly. It is measured by solving a twin of the point, whose sizes differ
in their ninth digit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from costmodel.timing.contention.flow_classes import FlowClasses
from costmodel.timing.contention.residuals import Request, Residuals
from costmodel.timing.contention.solver import Numbers, slopes_by_differences
from schedules.arrays import Floats
from schedules.errors import TooLarge

UNCORRECTED_ERROR = 0.5  # Of bytes that are only counted round by round, where the solver gives up.
_TWIN = 1 + 1e-9
_SAME = 1e-7  # A twin whose time is this close is no sign of anything.
_OF_THE_TWIN = 2.5  # The error to expect, over the difference from the twin, which is one draw of it.
_NODES_OF_A_SLOW_SOLVE = 10_000  # It takes a millisecond or more.
_MOST_KEPT = 256  # Points whose slow solves are remembered.

_counted_work: ContextVar[list[float] | None] = ContextVar("work", default=None)


@contextmanager
def counting_work() -> Iterator[list[float]]:
    """The list gets the solver's work of each call."""
    token = _counted_work.set(counted := list[float]())
    try:
        yield counted
    finally:
        _counted_work.reset(token)


@dataclass(frozen=True)
class Solved:
    """The arguments of a point are the schedule's features, the bytes of the flows' units, and their terms.

    Where a solve would pass the `budget`, it `refuses`, or else leaves the time as it was counted.
    """

    flows: FlowClasses
    budget: int
    refuses: bool
    # The winner of a race is asked for its time, and then for its detail. Slow solves are kept for that.
    _recent: dict[bytes, tuple[float, float]] = field(default_factory=dict, compare=False, repr=False)

    def at(self, request: Request) -> tuple[Floats, Floats]:
        """The seconds to add to the counted time, and the seconds of error to expect."""
        flows, counted = self.flows, request.counted
        first_term = len(request.arguments) - 1 - len(flows.terms)
        first_size = first_term - len(flows.units)

        def solve(table: Floats) -> tuple[Floats, Floats]:
            return flows.solver.solve(Numbers(*np.hsplit(table, [first_size, first_term])), self.budget)

        def time_at(table: Floats) -> tuple[Floats, Floats]:
            is_kept = 0 < len(table) <= _MOST_KEPT and len(flows.graph.work) >= _NODES_OF_A_SLOW_SOLVE
            time, work = self._remembered(solve, table) if is_kept else solve(table)
            if self.refuses and np.isnan(time).any():
                raise TooLarge(
                    "the exact engine would take minutes for one point here, which is past its limit."
                )
            return time, work

        table, twin = request.arguments[:-1].T[counted < np.inf], np.ones(len(request.arguments) - 1)
        twin[first_size:first_term] = _TWIN
        time, error = _with_twins(time_at, table, twin, request)
        if request.slopes is not None:
            # A value near 0 takes its step from the largest of its kind.
            kinds = [kind for kind in np.hsplit(table, [first_size, first_term]) if kind.shape[1]]
            scales = np.hstack([kind.clip(min=kind.max(axis=1, keepdims=True) / 1000) for kind in kinds])
            request.slopes[:-1, counted < np.inf] = slopes_by_differences(
                lambda t: time_at(t)[0], table, scales
            ).T
            request.slopes[-1] = -1  # The last argument is the counted time, which the residual takes away.
        return _unless_given_up(time - np.where(counted < np.inf, counted, 0), error, counted)

    def _remembered(
        self, solve: Callable[[Floats], tuple[Floats, Floats]], table: Floats
    ) -> tuple[Floats, Floats]:
        keys, known = [row.tobytes() for row in table], dict(self._recent)
        if new := [k for k, key in enumerate(keys) if key not in known]:
            known |= zip((keys[k] for k in new), zip(*solve(table[new]), strict=True), strict=True)
        self._recent.clear()
        self._recent.update({key: known[key] for key in keys})
        time, work = np.array([known[key] for key in keys]).T
        return time, work


@dataclass(frozen=True)
class SolvedWithFewerPasses:
    """For a schedule whose long loops are cut short.

    The arguments are coordinates, as `Residuals` has them.
    """

    residuals: Residuals
    budget: int

    def at(self, request: Request) -> tuple[Floats, Floats]:
        def residual_at(table: Floats) -> tuple[Floats, Floats]:
            return self.residuals.at(table, self.budget)

        table, twin = request.arguments.T[request.counted < np.inf], np.ones(len(request.arguments))
        twin[: len(self.residuals.flows.terms)] = _TWIN
        residual, error = _with_twins(residual_at, table, twin, request)
        if request.slopes is not None:
            slopes = slopes_by_differences(lambda t: residual_at(t)[0], table, table)
            request.slopes[:, request.counted < np.inf] = slopes.T
        return _unless_given_up(residual, error, request.counted)


def _with_twins(
    solve: Callable[[Floats], tuple[Floats, Floats]], table: Floats, twin: Floats, request: Request
) -> tuple[Floats, Floats]:
    """The results for all the request's points, from the rows of the feasible ones, and their errors."""
    feasible, (result, error) = request.counted < np.inf, np.zeros((2, len(request.counted)))
    results, work = solve(np.concatenate((table, table * twin)) if request.with_errors else table)
    if (counted := _counted_work.get()) is not None:
        counted.append(float(work.sum()))
    result[feasible] = results[: len(table)]
    if request.with_errors:
        difference = np.abs(results[len(table) :] - result[feasible])
        error[feasible] = np.where(
            difference > _SAME * request.counted[feasible], _OF_THE_TWIN * difference, 0
        )
    return result, error


def _unless_given_up(residual: Floats, error: Floats, counted: Floats) -> tuple[Floats, Floats]:
    gave_up = np.isnan(residual)
    return np.where(gave_up, 0, residual), np.where(gave_up, UNCORRECTED_ERROR * counted, error)
