"""Following units through an expression."""

from __future__ import annotations

from collections.abc import Callable

from costmodel.inputs.expressions.tree import COMPARISONS, Expr
from costmodel.inputs.units import (
    AREA,
    BANDWIDTH,
    ENERGY,
    ENERGY_A_BYTE,
    NUMBER,
    POWER,
    RATE,
    SIZE,
    TIME,
    Dimension,
)
from schedules.errors import InputError

_WORDS = {NUMBER: "a plain number", SIZE: "a size", TIME: "a time", BANDWIDTH: "a bandwidth", RATE: "a rate"}
_WORDS |= {ENERGY: "an energy", POWER: "a power", ENERGY_A_BYTE: "an energy for each byte", AREA: "an area"}


def dimension_of(expr: Expr, of_name: Callable[[str], Dimension]) -> Dimension:
    """What `expr` measures. A plain number may stand for anything, but a time plus a size is refused."""
    if not expr.args:
        return of_name(str(expr.value)) if expr.op == "name" else expr.dimension
    dimensions = [dimension_of(arg, of_name) for arg in expr.args]
    first, last = dimensions[0], dimensions[-1]
    if expr.op in ("*", "/", "//"):
        sign = 1 if expr.op == "*" else -1
        return Dimension(*(a + sign * b for a, b in zip(first, last, strict=True)))
    if expr.op in ("**", "sqrt"):
        exponents = [_power(expr) * part for part in first]
        return Dimension(*map(int, exponents)) if all(float(e).is_integer() for e in exponents) else NUMBER
    if expr.op in ("and", "or", "not", "exp", "log", "log2", "log10"):
        return NUMBER
    if first != last and NUMBER not in (first, last):
        raise InputError(f'"{expr}" mixes {in_words(first)} with {in_words(last)}.')
    if expr.op in COMPARISONS:
        return NUMBER
    return last if first == NUMBER else first


def _power(expr: Expr) -> float:
    """The exponent of a power or a root. One that is not a constant counts as 0, giving a plain number."""
    if expr.op == "sqrt":
        return 0.5
    exponent = expr.args[1]
    return float(exponent.value) if exponent.op == "number" else 0


def in_words(dimension: Dimension) -> str:
    others = "".join(f" {unit}^{n}" for unit, n in zip(("joules", "mm2"), dimension[2:], strict=True) if n)
    return _WORDS.get(dimension, f"a quantity in bytes^{dimension.bytes} seconds^{dimension.seconds}{others}")
