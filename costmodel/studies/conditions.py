"""A study's constraints as numbers that an optimizer can follow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from costmodel.inputs.expressions import Expr, call
from costmodel.studies import Study
from costmodel.studies.study import Formula

EQUATION_TOLERANCE = 1e-9  # Relative to the terms. Floats seldom add up to a given total exactly.
_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "and": "or", "or": "and"}


class Condition(NamedTuple):
    """`margin` is at most zero where `formula` holds; for an equation it is zero there.

    `sizes` are the magnitudes of its sides, by which an optimizer scales the margin.
    """

    formula: Formula
    margin: Expr
    sizes: tuple[Expr, ...]
    is_equation: bool


def conditions_of(study: Study) -> tuple[Condition, ...]:
    conditions = []
    for constraint in conjuncts(study.constraints):
        expr = constraint.expr
        if is_equation(expr, study):
            sizes = tuple(map(_size, expr.args))
            margin = call("-", *expr.args)
            residual = call("abs", margin) - EQUATION_TOLERANCE * (sizes[0] + sizes[1])
            tolerant = constraint._replace(expr=call("==", call("max", residual, 0), 0))
            conditions.append(Condition(tolerant, margin, sizes, True))
        else:
            conditions.append(Condition(constraint, _margin(expr, study), tuple(_sizes(expr, study)), False))
    return tuple(conditions)


def _margin(expr: Expr, study: Study) -> Expr:
    if expr.op == "not" and expr.args[0].op in _OPPOSITES:
        op, args = expr.args[0].op, expr.args[0].args
        args = tuple(call("not", arg) for arg in args) if op in ("and", "or") else args
        return _margin(call(_OPPOSITES[op], *args), study)
    if expr.op in ("and", "or"):
        return call("max" if expr.op == "and" else "min", *(_margin(arg, study) for arg in expr.args))
    if expr.op in _OPPOSITES and not any(study.is_text(side) for side in expr.args):
        return call("-", *(expr.args if "<" in expr.op else expr.args[::-1]))
    return 2 * call("not", expr) - 1  # -1 where it holds and 1 where it fails: it has no slope.


def _sizes(expr: Expr, study: Study) -> Iterator[Expr]:
    if expr.op in ("and", "or", "not"):
        for arg in expr.args:
            yield from _sizes(arg, study)
    elif expr.op in _OPPOSITES and not any(study.is_text(side) for side in expr.args):
        yield from map(_size, expr.args)


def _size(expr: Expr) -> Expr:
    """The sum of the sizes of the terms, which does not vanish where they cancel."""
    return _size(expr.args[0]) + _size(expr.args[1]) if expr.op in ("+", "-") else call("abs", expr)


def conjuncts(constraints: Sequence[Formula]) -> Iterator[Formula]:
    """The constraints, each cut at its outermost `and`s."""
    for constraint in constraints:
        if constraint.expr.op == "and":
            yield from conjuncts([constraint._replace(expr=part) for part in constraint.expr.args])
        else:
            yield constraint


def is_equation(expr: Expr, study: Study) -> bool:
    """Whether a condition sets two numbers equal."""
    return expr.op == "==" and not any(study.is_text(side) for side in expr.args)
