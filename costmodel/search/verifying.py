"""Deciding among the model's best designs with the exact engine.

A solve is too slow to search with, so only the designs that could win are solved. Each design stands in the
ranking with the model's scores until it is solved, and with the true ones afterwards. The leaders are solved
until all of them have been. That is done three times:

1. with the model's scores as they are;
2. with each time off by its error in the worse direction, which finds designs that are safely feasible;
3. with each time off in the better direction, which finds those that the model wronged.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from costmodel.programs.activity import doing
from costmodel.programs.job import Engine, Job
from costmodel.search.landscape import Evaluated, Landscape
from costmodel.search.problem import Designs, Problem
from costmodel.sweeps.selection import Kept, Selection
from costmodel.workloads.structures import Key
from schedules.arrays import Floats, Ints
from schedules.errors import TooLarge

EXACT_FACTOR = 10  # The exact engine takes a design with this many times the steps that may be simulated.
_OF_ESTIMATE = 2.0  # The true time is taken to lie within this many error estimates of the model's.
# Each pass may solve twice what its first leaders took, and this many designs more. That bounds the work
# where thousands of designs nearly tie. Compiling a structure counts as several designs.
_SPARE_SOLVES, _SOLVES_A_STRUCTURE = 256, 32

_REPAIRS = 16  # Each leaves about a tenth of the last miss, and an equation must hold to 1e-9.
_BINDS = 1e-6  # A constraint with a smaller margin holds the optimum where it is.
_CLEARANCE = 1e-4  # How far inside a constraint a repair aims. It doubles after each miss.
_NEAR_ENOUGH = 1e-3  # A margin that is not worth another solve.
_FEASIBLE_TRIES = 3


class _Outlook(NamedTuple):
    """For each design: its scores, and whether it counts as feasible."""

    scores: Floats
    feasible: np.ndarray


class Verification:
    """Some `designs`, which are `rows` of a problem's listed values. `numbers` has them after any repair.

    `exact` is the problem on the exact engine. With `keeps_to_the_model`, a winner must be feasible by the
    model too.
    """

    def __init__(
        self,
        problem: Problem,
        exact: Problem,
        rows: Ints,
        designs: Designs,
        max_steps: int,
        keeps_to_the_model: bool,
    ) -> None:
        self._problem, self._exact, self._rows, self._entries = problem, exact, rows, designs.entries
        self._most_steps, self._keeps_to_the_model = EXACT_FACTOR * max_steps, keeps_to_the_model
        self.numbers, self.failures = designs.numbers.copy(), list[str]()
        self._solvable: dict[Key, bool] = {}

        errors, (stated, *shifted) = problem.bracket(designs, _OF_ESTIMATE)
        self.scores, self.feasible = stated.scores, stated.feasible
        self._is_settled = ~((errors > 0) & stated.works)
        self.any_estimated = not self._is_settled.all()
        scores = np.array([each.scores for each in (stated, *shifted)])
        shorter, longer = (each.feasible for each in shifted)
        surely, possibly = self.feasible & shorter & longer, self.feasible | shorter | longer
        self._outlooks = (
            _Outlook(self.scores, self.feasible),
            _Outlook(scores.max(axis=0), surely),
            _Outlook(scores.min(axis=0), self.feasible if keeps_to_the_model else possibly),
        )

    def winners(self, selection: Selection) -> Ints:
        """The indices of the designs that the selection keeps, by workload and best first."""
        for outlook in self._outlooks:
            left = None
            while len(leaders := self._unsettled_leaders(selection, outlook)) and (left is None or left > 0):
                cost = self._settle(leaders)
                left = cost + _SPARE_SOLVES if left is None else left - cost
        return self._ranked(selection, self.scores, self.feasible & self._is_settled)

    def _unsettled_leaders(self, selection: Selection, outlook: _Outlook) -> Ints:
        scores = np.where(self._is_settled[:, None], self.scores, outlook.scores)
        leaders = self._ranked(selection, scores, np.where(self._is_settled, self.feasible, outlook.feasible))
        return leaders[~self._is_settled[leaders]]

    def _ranked(self, selection: Selection, scores: Floats, feasible: np.ndarray) -> Ints:
        among = np.flatnonzero(feasible)
        return among[selection.ranked(Kept(self._rows[among], scores[among].T))]

    def _settle(self, indices: Ints) -> int:
        """Solve some designs, and return what that cost. One that is too large keeps the model's results."""
        n_structures, sweeper = len(self._solvable), self._problem.sweeper
        for index in indices.tolist():
            entries = list(self._entries[index])
            key = self._problem.key_of(entries)
            with doing("checking", sweeper.structures.name(key)):
                listed = sweeper.values(entries)
                if key not in self._solvable:
                    job = self._problem.landscape(key).winning_job(listed, self.numbers[index])
                    self._solvable[key] = is_solvable(job, self._exact.sweeper.engine, self._most_steps)
                if self._solvable[key]:
                    try:
                        self._solve(index, self._problem.landscape(key), self._exact.landscape(key), listed)
                    except TooLarge:
                        self._solvable[key] = False
        self._is_settled[indices] = True
        return len(indices) + _SOLVES_A_STRUCTURE * (len(self._solvable) - n_structures)

    def _solve(self, index: int, model: Landscape, exact: Landscape, listed: Mapping[str, Any]) -> None:
        numbers, truth = _repaired(model, exact, listed, self.numbers[[index]], not self._keeps_to_the_model)
        if self.feasible[index] and not truth.feasible[0]:
            self.failures.append(exact.why_infeasible(listed, numbers[0], truth))
        self.numbers[index], self.scores[index] = numbers[0], truth.scores[0]
        self.feasible[index] = truth.feasible[0]


def is_solvable(job: Job, exact: Engine, most_steps: float) -> bool:
    try:
        exact(replace(job, most_steps=min(job.most_steps, most_steps)))
    except TooLarge:
        return False
    return True


def _repaired(
    model: Landscape, exact: Landscape, listed: Mapping[str, Any], numbers: Floats, takes_up_slack: bool
) -> tuple[Floats, Evaluated]:
    """One design, moved to where its constraints truly lie, and the exact engine's results there.

    Each step shifts the model's margins by their error at the present point, and moves onto the shifted
    constraints. The slopes are the model's, so a step takes one solve. At an optimum the objective's slope is
    a sum of those of the binding constraints, so to first order the new point is the new optimum.
    """
    truth = exact.at(listed, numbers)
    best, n_feasible, clearance = (numbers, truth), 0, _CLEARANCE
    if not model.variables or not model.conditions or not truth.works[0]:
        return best
    margins = model.at(listed, numbers).margins[0]
    binds = (margins > -_BINDS) & takes_up_slack
    for _ in range(_REPAIRS):
        true_margins = truth.margins[0] * exact.scales / model.scales
        errors = np.where(model.rests_on_results, true_margins - margins, 0.0)
        is_off = abs(errors) > 1e-12
        if truth.feasible[0]:
            n_feasible += 1
            if n_feasible == _FEASIBLE_TRIES or not (binds & is_off & (true_margins < -_NEAR_ENOUGH)).any():
                break
        shifts = np.where(is_off, errors + clearance * ~model.is_equation, 0.0)
        # A broken constraint is mended in any case, and one with slack only if it is held as an equation.
        coordinates = model.repaired(listed, model.coordinates(numbers), shifts=shifts, tight=binds & is_off)
        moved = model.numbers(coordinates)
        if np.allclose(moved, numbers, rtol=1e-12, atol=0):
            break
        numbers, truth = moved, exact.at(listed, moved)
        margins = model.at(listed, numbers).margins[0]
        if not truth.works[0]:
            break
        if not truth.feasible[0]:
            clearance *= 2
        elif not best[1].feasible[0] or truth.scores[0, 0] < best[1].scores[0, 0]:
            best = numbers, truth
    return best
