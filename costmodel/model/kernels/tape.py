"""Writing expressions onto a tape, and playing the part of it that some results need."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from costmodel.inputs.expressions import Expr, Scope
from costmodel.machines.numbers import Range
from costmodel.model.kernels import player as op
from costmodel.model.kernels.points import Points, address_of
from costmodel.model.kernels.threads import spread
from schedules.errors import InputError

_DIRECT = {
    "*": op.MUL, "/": op.DIV, "//": op.FLOOR_DIV, "%": op.MOD, "**": op.POW, "min": op.MIN, "max": op.MAX,
    "abs": op.ABS, "whole": op.WHOLE, "floor": op.FLOOR, "round": op.ROUND, "sqrt": op.SQRT, "exp": op.EXP,
    "log": op.LOG, "log2": op.LOG2, "log10": op.LOG10, "<": op.LESS, "<=": op.LESS_EQUAL, "==": op.EQUAL,
}  # fmt: skip
_NO_SEEDS = np.zeros((0, 0))


class _Excerpt(NamedTuple):
    """Part of a tape, renumbered, with the place in it of each instruction of the whole (or -1)."""

    code: np.ndarray
    ks: np.ndarray
    places: np.ndarray


class Tape:
    """Instructions, each named by its place. The same instruction is written only once.

    A name of `ranges` is an input if it is `given` or defined as a number; the rest follow from their
    definitions. Playing forward checks every one against its range.
    """

    def __init__(
        self, definitions: Mapping[str, Expr], ranges: Mapping[str, Range], given: frozenset[str]
    ) -> None:
        self.definitions, self.ranges, self.given = definitions, ranges, given
        self.inputs: dict[str, int] = {}
        self._places: dict[tuple[int, int, int, float], int] = {}
        self._named: dict[str, int] = {}
        self._checks: dict[int, str] = {}
        self._excerpts: dict[tuple[tuple[int, ...], bool], _Excerpt] = {}
        self.zero = self.constant(0)
        for name in definitions:
            if name in ranges:
                self.named(name)

    def add(self, operation: int, a: int, b: int | None = None, k: float = 0.0) -> int:
        return self._places.setdefault((operation, a, a if b is None else b, k), len(self._places))

    def constant(self, value: float) -> int:
        return self.add(op.CONST, 0, 0, value)

    def plus(self, a: int | None, b: int, times: float = 1.0) -> int:
        """`a + times * b`, where None is nothing."""
        if a is None and times == 1:
            return b
        return self.add(op.AXPY, self.zero if a is None else a, b, times)

    def term(self, a: int) -> int:
        """A copy of `a` that no other instruction shares, so that its share of a sum can be asked for."""
        return self.add(op.TERM, a, a, len(self._places))

    def extra(self, name: str) -> int:
        """An input that is no setting. It is 0 unless the points give it."""
        return self.add(op.INPUT, 0, self.inputs.setdefault(name, len(self.inputs)), 0.0)

    def largest(self, places: Sequence[int]) -> int:
        return reduce(lambda a, b: self.add(op.MAX, a, b), places) if places else self.zero

    def named(self, name: str) -> int:
        if name not in self._named:
            definition, allowed = self.definitions[name], self.ranges.get(name)
            if allowed is not None and (name in self.given or definition.op == "number"):
                default = float(definition.value) if definition.op == "number" else math.nan
                place = self.add(op.INPUT, 0, self.inputs.setdefault(name, len(self.inputs)), default)
            else:
                place = self.write(definition)
            if allowed is not None:
                self._checks.setdefault(
                    self.add(op.CHECK, place, self.constant(allowed.most), allowed.least), name
                )
            self._named[name] = place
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
        places = [self.write(arg) for arg in expr.args]
        return self._operation(expr.op, places[0], places[-1])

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

    def play(self, points: Points, results: tuple[int, ...]) -> np.ndarray:
        """The values of some instructions: a row for each, of the points' shape."""
        code, ks, _ = self._excerpt(results, True)
        out = np.empty((len(results), *points.shape))
        if points.size:
            sources, width = points.sources(self.inputs), points.width
            start = address_of(out)
            outputs = np.arange(start, start + out.nbytes, 8 * points.size)
            failed = spread(
                lambda box: op.forward(code, ks, sources, outputs, width, *box), points.boxes(len(code))
            )
            if max(failed) >= 0:
                self._refuse(points)
        return out

    def play_back(
        self,
        points: Points,
        results: tuple[int, ...],
        seeds: np.ndarray | None,
        wanted: Sequence[Sequence[int]],
    ) -> np.ndarray:
        """A row for each list of `wanted`: the derivative by an input, or the share of some terms.

        What is differentiated is the sum of `results`, weighted by the rows of `seeds`.
        """
        code, ks, places = self._excerpt(results, False)
        pairs = [
            (places[place], row) for row, group in enumerate(wanted) for place in group if places[place] >= 0
        ]
        out = np.zeros((len(wanted), points.size))
        weights = _NO_SEEDS if seeds is None else np.ascontiguousarray(seeds).reshape(len(results), -1)
        args = code, ks, points.sources(self.inputs), weights, np.array(pairs, np.int64).reshape(-1, 2), out
        spread(lambda part: op.backward(*args, points.width, *part), points.ranges(5 * len(code)))
        return out.reshape(len(wanted), *points.shape)

    def _excerpt(self, results: tuple[int, ...], checked: bool) -> _Excerpt:
        if (results, checked) not in self._excerpts:
            whole = list(self._places)
            needed = [False] * len(whole)
            for place in (*results, *(self._checks if checked else ())):
                needed[place] = True
            for place in range(len(whole) - 1, -1, -1):
                operation, a, b, _ = whole[place]
                if needed[place] and operation > op.INPUT:
                    needed[a] = needed[b] = True
            copies = [
                (place, a) for place, (kind, a, _, _) in enumerate(whole) if checked and kind == op.TERM
            ]
            for place, _ in copies:  # Only playing back needs a term to be a value of its own.
                needed[place] = False
            places = np.where(needed, np.cumsum(needed) - 1, -1)
            for place, a in copies:
                places[place] = places[a]
            table = np.array(whole + [(op.OUTPUT, place, row, 0) for row, place in enumerate(results)])
            table = table[np.array(needed + [True] * len(results))]
            code = table[:, :3].astype(np.int64, order="C")
            for column, least in ((1, op.OUTPUT), (2, op.CHECK)):
                refers = code[:, 0] >= least
                code[refers, column] = places[code[refers, column]]
            self._excerpts[results, checked] = _Excerpt(code, table[:, 3].copy(), places)
        return self._excerpts[results, checked]

    def _refuse(self, points: Points) -> None:
        scope = Scope(self.definitions, points.values)
        for name in (*filter(self.ranges.__contains__, points.values), *self._checks.values()):
            self.ranges[name].check(scope[name], name)
        raise InputError("a setting is out of range.")
