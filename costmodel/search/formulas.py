"""A study's objectives and constraints as functions of the continuous variables: their slopes and jumps."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

import numpy as np

from costmodel.inputs.expressions import Expr, Scope, evaluate
from costmodel.timing.tape.points import Points
from costmodel.timing.tape.tape import Tape
from schedules.arrays import Floats

_CONTINUOUS = {
    "+", "-", "*", "/", "**", "neg", "min", "max", "abs", "whole", "sqrt", "exp", "log", "log2", "log10",
}  # fmt: skip
_SLOPED = {*_CONTINUOUS, "%"}  # Any other operation rounds or compares, and is flat between its jumps.


class Jacobian:
    """The derivatives of some formulas by `variables`.

    A formula depends on a variable directly, through settings and metrics, and through results such as
    `time_s`. The tape gives its partial derivatives by variables and results, and the chain rule adds
    them up. `given` are all the names whose values come with the points, in place of their definitions.
    """

    def __init__(
        self,
        formulas: Sequence[Expr],
        definitions: Mapping[str, Expr],
        variables: Sequence[str],
        given: Collection[str],
    ) -> None:
        self._shape = len(formulas), len(variables)
        self._columns = {name: column for column, name in enumerate(variables)}
        self._tape = tape = _FormulaTape({k: expr for k, expr in definitions.items() if k not in given})
        self._terms: list[tuple[int, str]] = []  # A formula's row, and the name that a partial is by.
        self._partials: tuple[int, ...] = ()
        self._plain: list[tuple[int, str]] = []  # The formulas that are just a name, and need no tape.
        for row, formula in enumerate(formulas):
            if tape.is_free_name(formula):
                self._plain.append((row, str(formula.value)))
                continue
            result = tape.write(formula)
            uses = [(name, at) for name, at in tape.uses if name in variables or name not in given]
            partials = tape.slopes([(result, None)], [[at] for _, at in uses])
            for (name, _), partial in zip(uses, partials, strict=True):
                if partial != tape.zero:
                    self._terms.append((row, name))
                    self._partials += (partial,)

    def at(self, scope: Scope, count: int, result_slopes: Callable[[str], Floats | None]) -> Floats:
        """An array by point, formula and variable, for the `count` points of `scope`.

        `result_slopes` gives a result's derivatives by point and variable, or None if it has none. At a tie
        of `min` or `max`, the slope is that of the first argument.
        """
        slopes = np.zeros((*self._shape, count))
        for row, name in self._plain:
            if name in self._columns:
                slopes[row, self._columns[name]] = 1
            elif (inner := result_slopes(name)) is not None:
                slopes[row] = inner.T
        for (row, name), outer in zip(self._terms, self._partials_at(scope), strict=True):
            with np.errstate(all="ignore"):
                if name in self._columns:
                    slopes[row, self._columns[name]] += outer
                elif (inner := result_slopes(name)) is not None:
                    slopes[row] += np.where((outer == 0) | (inner.T == 0), 0, outer * inner.T)
        return slopes.transpose(2, 0, 1)

    def _partials_at(self, scope: Scope) -> Floats:
        if not self._partials:
            return np.empty(0)
        inputs = Points({key: evaluate(leaf, scope) for key, leaf in self._tape.leaves.items()})
        partials = self._tape.play(inputs, self._partials)
        partials[np.isnan(partials)] = 0  # Zero times infinity, as in max(x, 0) ** 0.5 below 0.
        return partials


class _FormulaTape(Tape):
    """A tape whose inputs, the `leaves`, are read from a scope.

    They are the names with no definition, and the flat operations, which may compare text. Each use of a name
    is an input of its own, so that an undefined slope through one use does not spoil the others.
    """

    def __init__(self, definitions: Mapping[str, Expr]) -> None:
        self.leaves: dict[str, Expr] = {}
        self.uses: list[tuple[str, int]] = []  # Each leaf that is a name, with its instruction.
        super().__init__(definitions, {}, frozenset())

    def is_free_name(self, expr: Expr) -> bool:
        return expr.op == "name" and expr.value not in self.definitions

    def write(self, expr: Expr) -> int:
        is_flat = bool(expr.args) and expr.op not in _SLOPED
        if not is_flat and not self.is_free_name(expr):
            return super().write(expr)
        key = str(len(self.leaves))
        self.leaves[key] = expr
        instruction = self.extra(key)
        if not is_flat:
            self.uses.append((str(expr.value), instruction))
        return instruction


def has_jumps(formulas: Sequence[Expr], definitions: Mapping[str, Expr], moving: Collection[str]) -> bool:
    """Whether a formula, or a definition under it, rounds or compares something that `moving` changes."""

    @cache
    def name_moves(name: str) -> bool:
        return name in moving or (name in definitions and any(map(name_moves, definitions[name].names)))

    @cache
    def name_jumps(name: str) -> bool:
        return name not in moving and name in definitions and jumps(definitions[name])

    def jumps(expr: Expr) -> bool:
        if expr.op == "name":
            return name_jumps(str(expr.value))
        if expr.op in _CONTINUOUS:
            return any(map(jumps, expr.args))
        return any(map(name_moves, expr.names))

    return any(map(jumps, formulas))
