"""The expression tree, and its text."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from costmodel.inputs.units import BANDWIDTH, NUMBER, SIZE, TIME, Dimension, exact_text

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
BINDING = {"or": 1, "and": 2, "not": 3, **dict.fromkeys(COMPARISONS, 4), "+": 5, "-": 5}
BINDING |= {"*": 6, "/": 6, "//": 6, "%": 6, "neg": 7, "**": 8}
ONE_ARGUMENT = ("abs", "ceil", "floor", "round", "sqrt", "exp", "log", "log2", "log10")
FUNCTIONS = (*ONE_ARGUMENT, "min", "max")


@dataclass(frozen=True)
class Expr:
    """A leaf ("number", "name" or "text") with its `value`, or an operator or function with its `args`.

    Besides what users can write there is "whole": a ceiling that gradients ignore, for rounding to pieces.
    """

    op: str
    args: tuple[Expr, ...] = ()
    value: float | str = 0.0
    dimension: Dimension = NUMBER

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type[Expr], tuple[object, ...]]:
        """Without the hash, which differs from process to process."""
        return Expr, (self.op, self.args, self.value, self.dimension)

    @cached_property
    def _hash(self) -> int:
        return hash((self.op, self.args, self.value, self.dimension))

    def __add__(self, other: Expr | float) -> Expr:
        return self if other == 0 else call("+", self, other)

    def __radd__(self, other: float) -> Expr:
        return self + other

    def __sub__(self, other: Expr | float) -> Expr:
        return self if other == 0 else call("-", self, other)

    def __rsub__(self, other: float) -> Expr:
        return call("-", other, self)

    def __mul__(self, other: Expr | float) -> Expr:
        return self if other == 1 else call("*", self, other)

    def __rmul__(self, other: float) -> Expr:
        return self if other == 1 else call("*", other, self)

    def __truediv__(self, other: Expr | float) -> Expr:
        return self if other == 1 else call("/", self, other)

    def __rtruediv__(self, other: float) -> Expr:
        return call("/", other, self)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names that it uses, in order of appearance."""
        if self.op == "name":
            return (str(self.value),)
        return tuple(dict.fromkeys(name for arg in self.args for name in arg.names))

    def replaced(self, names: Mapping[str, Expr]) -> Expr:
        """With other expressions in place of some names."""
        if self.op == "name":
            return names.get(str(self.value), self)
        return replace(self, args=tuple(arg.replaced(names) for arg in self.args)) if self.args else self

    def __str__(self) -> str:
        if self.op == "number":
            has_unit = self.dimension in (SIZE, TIME, BANDWIDTH) and self.value not in (0, 1)
            has_unit |= any(self.dimension[2:])
            return exact_text(float(self.value), self.dimension) if has_unit else f"{self.value:.12g}"
        if not self.args:
            return str(self.value) if self.op == "name" else f'"{self.value}"'
        if self.op not in BINDING:
            return f"{'ceil' if self.op == 'whole' else self.op}({', '.join(map(str, self.args))})"
        binding = BINDING[self.op]
        if len(self.args) == 1:
            return ("-" if self.op == "neg" else "not ") + _bracketed(self.args[0], binding)
        left = _bracketed(self.args[0], binding + (self.op == "**"))
        return f"{left} {self.op} {_bracketed(self.args[1], binding + (self.op != '+'))}"


def number(value: float, dimension: Dimension = NUMBER) -> Expr:
    return Expr("number", value=float(value), dimension=dimension)


def name(text: str) -> Expr:
    return Expr("name", value=text)


def call(op: str, *args: Expr | float) -> Expr:
    """An operator or function on expressions and numbers. `min` and `max` take any number of them."""
    parts = tuple(arg if isinstance(arg, Expr) else number(arg) for arg in args)
    if op in ("min", "max"):
        return reduce(lambda a, b: Expr(op, (a, b)), parts)
    return Expr(op, parts)


def balanced(op: str, parts: list[Expr]) -> Expr:
    """A sum or a maximum of many parts, as a tree shallow enough to recurse over."""
    half = len(parts) // 2
    return call(op, balanced(op, parts[:half]), balanced(op, parts[half:])) if half else parts[0]


def _bracketed(expr: Expr, binding: int) -> str:
    return f"({expr})" if BINDING.get(expr.op, 9) < binding else str(expr)
