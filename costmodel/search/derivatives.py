"""Exact derivatives of a study's expressions, carried forward through metrics and settings."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from costmodel.inputs.expressions import Expr, Scope, evaluate
from schedules.arrays import Floats

# The derivatives of each operation by its arguments. Any other is flat between its jumps.
_PARTIALS: dict[str, Callable[..., tuple[Floats | float, ...]]] = {
    "+": lambda a, b: (1.0, 1.0),
    "-": lambda a, b: (1.0, -1.0),
    "*": lambda a, b: (b, a),
    "/": lambda a, b: (1 / b, -a / b / b),
    "%": lambda a, b: (1.0, -np.floor(a / b)),
    "**": lambda a, b: (b * a ** (b - 1), np.where(a > 0, a**b * np.log(a), 0.0)),
    "min": lambda a, b: (a <= b, a > b),
    "max": lambda a, b: (a >= b, a < b),
    "neg": lambda a: (-1.0,),
    "whole": lambda a: (1.0,),
    "abs": lambda a: (np.sign(a),),
    "sqrt": lambda a: (0.5 / np.sqrt(a),),
    "exp": lambda a: (np.exp(a),),
    "log": lambda a: (1 / a,),
    "log2": lambda a: (1 / (a * math.log(2)),),
    "log10": lambda a: (1 / (a * math.log(10)),),
}


class Derivatives:
    """By `names`, at the `count` points of `scope`. `of_result` gives those of a name with no definition."""

    def __init__(
        self, scope: Scope, names: Sequence[str], count: int, of_result: Callable[[str], Floats | None]
    ) -> None:
        self._scope, self._of_result, self._shape = scope, of_result, (count, len(names))
        self._known: dict[str, Floats | None] = dict(zip(names, np.eye(len(names)), strict=True))

    def of(self, expr: Expr) -> Floats:
        """Points by names. At a tie of `min` or `max`, it follows the first argument."""
        with np.errstate(all="ignore"):
            slopes = self._of(expr)
        return np.zeros(self._shape) if slopes is None else np.broadcast_to(slopes, self._shape)

    def _of(self, expr: Expr) -> Floats | None:
        if expr.op == "name":
            return self._of_name(str(expr.value))
        inner = [self._of(arg) for arg in expr.args] if expr.op in _PARTIALS else []
        if all(slopes is None for slopes in inner):
            return None
        partials = _PARTIALS[expr.op](*(np.asarray(evaluate(arg, self._scope), float) for arg in expr.args))
        total: Floats | None = None
        for partial, slopes in zip(partials, inner, strict=True):
            if slopes is not None:
                factor = np.asarray(partial, float)[..., None]
                term = np.where((slopes == 0) | (factor == 0), 0.0, factor * slopes)  # Even beside infinity.
                total = term if total is None else total + term
        return total

    def _of_name(self, name: str) -> Floats | None:
        if name not in self._known:
            definition = self._scope.definitions.get(name)
            self._known[name] = self._of_result(name) if definition is None else self._of(definition)
        return self._known[name]


def has_jumps(expr: Expr, scope: Scope, moving: Sequence[str]) -> bool:
    """Whether an expression, or a definition under it, rounds or compares something that `moving` changes."""
    seen: dict[str, tuple[bool, bool]] = dict.fromkeys(moving, (True, False))

    def walk(part: Expr) -> tuple[bool, bool]:
        if part.op == "name":
            name = str(part.value)
            if name not in seen:
                seen[name] = walk(scope.definitions[name]) if name in scope.definitions else (False, False)
            return seen[name]
        found = [walk(arg) for arg in part.args]
        moves = any(moves for moves, _ in found)
        return moves, any(jumps for _, jumps in found) or (
            moves and (part.op not in _PARTIALS or part.op == "%")
        )

    return walk(expr)[1]
