"""Writing expressions onto a tape, and playing the part of it that some results need."""

from __future__ import annotations

import math
import threading
from collections.abc import Hashable, Mapping, Sequence
from functools import reduce

import numpy as np

from costmodel.inputs.expressions import Expr, Scope
from costmodel.machines.numbers import Range
from costmodel.timing.tape import interpreter as op
from costmodel.timing.tape.derivatives import Adjoint, adjoints, times, written
from costmodel.timing.tape.excerpt import Excerpt
from costmodel.timing.tape.points import Points
from schedules.errors import InputError

_DIRECT = {
    "*": op.MUL, "/": op.DIV, "//": op.FLOOR_DIV, "%": op.MOD, "**": op.POW, "min": op.MIN, "max": op.MAX,
    "abs": op.ABS, "whole": op.WHOLE, "floor": op.FLOOR, "round": op.ROUND, "sqrt": op.SQRT, "exp": op.EXP,
    "log": op.LOG, "log2": op.LOG2, "log10": op.LOG10, "<": op.LESS, "<=": op.LESS_EQUAL, "==": op.EQUAL,
}  # fmt: skip
_writing = threading.RLock()  # Threads that share a tape may each add to it.


class Tape:
    """Instructions, each known by its index. The same instruction is written only once.

    A name of `ranges` is an input if it is `given` or defined as a number; the rest follow from their
    definitions. Playing checks every one against its range.
    """

    def __init__(
        self, definitions: Mapping[str, Expr], ranges: Mapping[str, Range], given: frozenset[str]
    ) -> None:
        self.definitions, self.ranges, self.given = definitions, ranges, given
        self.inputs: dict[str, int] = {}
        self._instructions: dict[tuple[int, int, int, float], int] = {}
        self._named: dict[str, int] = {}
        self._checks: dict[int, str] = {}
        self._excerpts: dict[tuple[int, ...], Excerpt] = {}
        self._slopes: dict[Hashable, tuple[int, ...]] = {}
        self.zero = self.constant(0)
        for name in definitions:
            if name in ranges:
                self.named(name)

    def add(self, operation: int, a: int, b: int | None = None, k: float = 0.0) -> int:
        with _writing:
            return self._instructions.setdefault(
                (operation, a, a if b is None else b, k), len(self._instructions)
            )

    def constant(self, value: float) -> int:
        return self.add(op.CONST, 0, 0, value)

    def plus(self, a: int | None, b: int, factor: float = 1.0) -> int:
        """`a + factor * b`, where None is nothing."""
        if a is None and factor == 1:
            return b
        return self.add(op.AXPY, self.zero if a is None else a, b, factor)

    def term(self, a: int) -> int:
        """A copy of `a` that no other instruction shares, so that its share of a sum can be asked for."""
        return self.add(op.TERM, a, a, len(self._instructions))

    def extra(self, name: str) -> int:
        """An input that is no setting. It is 0 unless the points give it."""
        with _writing:
            return self.add(op.INPUT, 0, self.inputs.setdefault(name, len(self.inputs)), 0.0)

    def largest(self, values: Sequence[int]) -> int:
        return reduce(lambda a, b: self.add(op.MAX, a, b), values) if values else self.zero

    def total(self, values: Sequence[int]) -> int:
        return reduce(self.plus, values) if values else self.zero

    def ratio(self, a: int, b: int) -> int:
        """`a / b`, for a `b` that is not negative. It is 0 where both are."""
        return self.add(op.DIV, a, self.add(op.MAX, b, self.constant(1e-300)))

    def named(self, name: str) -> int:
        if name not in self._named:
            definition, allowed = self.definitions[name], self.ranges.get(name)
            if allowed is not None and (name in self.given or definition.op == "number"):
                default = float(definition.value) if definition.op == "number" else math.nan
                value = self.add(op.INPUT, 0, self.inputs.setdefault(name, len(self.inputs)), default)
            else:
                value = self.write(definition)
            if allowed is not None:
                self._checks.setdefault(
                    self.add(op.CHECK, value, self.constant(allowed.most), allowed.least), name
                )
            self._named[name] = value
        return self._named[name]

    def write(self, expr: Expr) -> int:
        if expr.op == "number":
            return self.constant(float(expr.value))
        if expr.op == "name":
            return self.named(str(expr.value))
        if expr.op == "text":
            raise InputError(f"{expr} is text, where a setting needs a number. Use a linked axis.")
        if expr.op == "/" and expr.args[1].op == "number" and math.frexp(float(expr.args[1].value))[0] == 0.5:
            return self.add(op.MUL, self.write(expr.args[0]), self.constant(1 / float(expr.args[1].value)))
        operands = [self.write(arg) for arg in expr.args]
        return self._operation(expr.op, operands[0], operands[-1])

    def _operation(self, name: str, a: int, b: int) -> int:
        match name:
            case "+" | "-":
                return self.plus(a, b, 1.0 if name == "+" else -1.0)
            case "neg":
                return self.plus(None, a, -1.0)
            case "ceil":
                return self.plus(None, self.add(op.FLOOR, self.plus(None, a, -1.0)), -1.0)
            case ">" | ">=":
                return self._operation(name.replace(">", "<"), b, a)
            case "not":
                return self.add(op.EQUAL, a, self.zero)
            case "!=":
                return self.add(op.EQUAL, self.add(op.EQUAL, a, b), self.zero)
            case "and" | "or":
                a, b = (self._operation("!=", side, self.zero) for side in (a, b))
                return self.add(op.MIN if name == "and" else op.MAX, a, b)
        return self.add(_DIRECT[name], a, b)

    def slopes(
        self, results: Sequence[tuple[int, int | None]], wanted: Sequence[Sequence[int]]
    ) -> tuple[int, ...]:
        """Reverse-mode differentiation of the sum of `results`, each times the weight beside it, if any.

        Gives an instruction for each list in `wanted`: the sum of the derivatives by its values. For a copy
        made by `term`, the derivative is multiplied by the value, which gives that term's share of the whole.
        """
        key = tuple(results), *map(tuple, wanted)
        if key not in self._slopes:
            code, seeds = (
                list(self._instructions),
                [(value, Adjoint(1.0, weight)) for value, weight in results],
            )
            by_value = adjoints(self.add, code, seeds, [value for group in wanted for value in group])
            by_value |= {k: times(self.add, each, k) for k, each in by_value.items() if code[k][0] == op.TERM}
            self._slopes[key] = tuple(
                written(self.add, [by_value[k] for k in group if k in by_value]) for group in wanted
            )
        return self._slopes[key]

    def play(self, points: Points, results: tuple[int, ...]) -> np.ndarray:
        """The values of some instructions: a row for each, of the points' shape."""
        if results not in self._excerpts:
            self._excerpts[results] = Excerpt(list(self._instructions), results, list(self._checks))
        out = np.empty((len(results), *points.shape))
        if out.size and not self._excerpts[results].play(points, self.inputs, out):
            self._refuse(points)
        return out

    def _refuse(self, points: Points) -> None:
        scope = Scope(self.definitions, points.values)
        for name in (*filter(self.ranges.__contains__, points.values), *self._checks.values()):
            self.ranges[name].check(scope[name], name)
        raise InputError("a setting is out of range.")
