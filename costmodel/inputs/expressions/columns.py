"""Working out expressions on whole columns, with NumPy."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from costmodel.inputs.expressions.labels import Labels
from costmodel.inputs.expressions.tree import Expr
from schedules.errors import InputError, suggest
from schedules.network.topologies import ALIASES

OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "//": np.floor_divide, "%": np.mod,
    "**": np.power, "neg": np.negative, "min": np.minimum, "max": np.maximum, "abs": np.abs,
    "ceil": np.ceil, "whole": np.ceil, "floor": np.floor, "round": np.rint, "sqrt": np.sqrt, "exp": np.exp,
    "log": np.log, "log2": np.log2, "log10": np.log10,
    "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal,
    "==": np.equal, "!=": np.not_equal, "and": np.logical_and, "or": np.logical_or, "not": np.logical_not,
}  # fmt: skip


_FEW_POINTS = 1024  # On so few, an operation's time goes to Python, and its result takes little memory.


class Scope:
    """The values of names: those given, and those defined by expressions, each worked out once."""

    def __init__(self, definitions: Mapping[str, Expr], values: Mapping[str, Any] | None = None) -> None:
        self.definitions = definitions
        self.values = dict(values or {})
        self.parts: dict[int, tuple[Expr, Any]] = {}  # By `id`: small results of parts that formulas share.

    def __contains__(self, name: str) -> bool:
        return name in self.values or name in self.definitions

    def __getitem__(self, name: str) -> Any:
        if name not in self.values:
            if name not in self.definitions:
                raise InputError(f'"{name}" is not known. {suggest(name, [*self.values, *self.definitions])}')
            self.values[name] = evaluate(self.definitions[name], self)
        return self.values[name]


def evaluate(expr: Expr, scope: Scope | Mapping[str, Any]) -> Any:
    """The value of `expr`: a number, an array (columns broadcast) or `Labels`. What is undefined is NaN."""
    with np.errstate(all="ignore"):
        return _value_of(expr, scope)


def _value_of(expr: Expr, scope: Scope | Mapping[str, Any]) -> Any:
    if expr.op == "number":
        return np.float64(expr.value)
    if expr.op == "name":
        return scope[str(expr.value)]
    if expr.op == "text":
        return Labels.of(str(expr.value))
    args, parts = [], scope.parts if isinstance(scope, Scope) else {}
    for arg in expr.args:
        value = known[1] if (known := parts.get(id(arg))) else _value_of(arg, scope)
        if arg.args and value.size <= _FEW_POINTS:
            parts[id(arg)] = arg, value  # It holds the expression, so that no other gets its id.
        args.append(value)
    if isinstance(args[0], Labels) or isinstance(args[-1], Labels):
        return _compare_text(expr, *args)
    return OPERATIONS[expr.op](*[np.asarray(arg, np.float64) for arg in args])


def evaluate_number(expr: Expr, scope: Scope) -> float:
    """The value of an expression that must come to one number."""
    value = evaluate(expr, scope)
    if isinstance(value, Labels):
        raise InputError(f"{expr} is text, not a number.")
    return float(value)


def _compare_text(expr: Expr, *args: Any) -> Any:
    if expr.op not in ("==", "!=") or not all(isinstance(arg, Labels) for arg in args):
        raise InputError(
            f'"{expr}" does arithmetic on text. Text can only be compared with text, by == or !=.'
        )
    left, right = args
    same = np.array([[_usual(a) == _usual(b) for b in right.names] for a in left.names])
    return same[left.codes, right.codes] == (expr.op == "==")


def _usual(text: str) -> str:
    """A table keeps a topology's name as it was written, but `torus_2d` is still a torus."""
    return ALIASES.get(text.lower(), text.lower())
