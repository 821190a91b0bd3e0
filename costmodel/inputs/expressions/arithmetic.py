"""Arithmetic that takes plain numbers or expressions, and works out at once whatever is already known."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import cache, reduce
from typing import Any

import numpy as np

from costmodel.inputs.expressions.columns import Scope, evaluate
from costmodel.inputs.expressions.tree import Expr, call, name, number
from costmodel.inputs.units import NUMBER, Dimension

Value = Any  # A number, an array of numbers, or an `Expr`.

_OF_NUMBERS = {"max": np.maximum, "min": np.minimum, "floor": np.floor, ">=": np.greater_equal}
_OF_NUMBERS |= {"exp": np.exp, "log": np.log, "sqrt": np.sqrt, "ceil": np.ceil, "**": np.power}


def larger(*values: Value) -> Value:
    return reduce(lambda a, b: _apply("max", a, b), values)


def smaller(*values: Value) -> Value:
    return reduce(lambda a, b: _apply("min", a, b), values)


def floor(value: Value) -> Value:
    return _apply("floor", value)


def ceiling(value: Value) -> Value:
    return _apply("ceil", value)


def clipped(value: Value, least: Value, most: Value) -> Value:
    return smaller(larger(value, least), most)


def power(base: Value, exponent: Value) -> Value:
    is_one = not isinstance(exponent, Expr) and np.all(exponent == 1)
    return base if is_one else _apply("**", base, exponent)


def log(value: Value) -> Value:
    return _apply("log", value)


def exp(value: Value) -> Value:
    return _apply("exp", value)


def sqrt(value: Value) -> Value:
    return _apply("sqrt", value)


def at_least(value: Value, limit: Value) -> Value:
    """1 where the value reaches the limit, and 0 elsewhere."""
    return _apply(">=", value, limit)


def where(flag: Value, if_set: Value, otherwise: Value) -> Value:
    """The flag is 0 or 1."""
    if isinstance(flag, Expr) or np.ndim(flag):
        return blend(flag, if_set, otherwise)
    return if_set if flag else otherwise


def blend(weight: Value, one: Value, other: Value) -> Value:
    """The share `weight` of one, and the rest of the other."""
    return weight * one + (1 - weight) * other


def as_expr(value: Expr | float, dimension: Dimension = NUMBER) -> Expr:
    return value if isinstance(value, Expr) else number(value, dimension)


def rests_on(exprs: Iterable[Expr], definitions: Mapping[str, Expr]) -> set[str]:
    """The names that some expressions use, directly or through their definitions."""
    names, pending = set[str](), [key for expr in exprs for key in expr.names]
    while pending:
        if (key := pending.pop()) not in names:
            names.add(key)
            pending += definitions[key].names if key in definitions else ()
    return names


def with_constants_folded(expr: Expr, scope: Scope, varying: Collection[str]) -> Expr:
    """The expression with a number in place of each part that uses none of the `varying` names."""
    if not any(key in varying for key in expr.names):
        return number(evaluate(expr, scope))
    if not expr.args:
        return expr
    return Expr(expr.op, tuple(with_constants_folded(arg, scope, varying) for arg in expr.args))


def as_definitions(title: str, expr: Expr) -> dict[str, Expr]:
    """Define `title`, with a name for each part that it uses twice, so that each is worked out once."""
    return with_shared_parts_named(f"{title}, part", {title: expr})


def with_shared_parts_named(prefix: str, exprs: Mapping[str, Expr]) -> dict[str, Expr]:
    """The same definitions, and one named "`prefix` N" for each part that they use more than once."""
    n_uses = Counter[Expr]()
    for expr in exprs.values():
        pending = [expr]
        while pending:
            if (part := pending.pop()).args:
                n_uses[part] += 1
                pending += part.args if n_uses[part] == 1 else ()
    definitions: dict[str, Expr] = {}

    @cache
    def rewritten(part: Expr) -> Expr:
        if not part.args:
            return part
        with_names = Expr(part.op, tuple(map(rewritten, part.args)))
        if n_uses[part] == 1:
            return with_names
        definitions[key := f"{prefix} {len(definitions)}"] = with_names
        return name(key)

    wholes = {key: rewritten(expr) for key, expr in exprs.items()}
    return definitions | wholes


def _apply(op: str, *args: Value) -> Value:
    if any(isinstance(arg, Expr) for arg in args):
        return call(op, *args)
    result = np.asarray(_OF_NUMBERS[op](*args), float)
    return result if result.ndim else float(result)
