"""The units of values in bytes and seconds, as the `units` attribute of a labelled array writes them."""

from __future__ import annotations

from costmodel.inputs.units import ENERGY_A_BYTE, POWER, Dimension

_SYMBOLS = ("B", "s", "J", "mm2")  # In the order of a `Dimension`.
_NAMED = {POWER: "W", ENERGY_A_BYTE: "J/B"}
_OF_SUFFIX = {"_gbps": "GB/s", "_days": "d"}  # Of the results that are plain numbers in another unit.


def unit_symbol(dimension: Dimension) -> str:
    """Such as "B/s". It is empty for a plain number."""
    if dimension in _NAMED:
        return _NAMED[dimension]
    above = [_power(symbol, n) for symbol, n in zip(_SYMBOLS, dimension, strict=True) if n > 0]
    below = [_power(symbol, -n) for symbol, n in zip(_SYMBOLS, dimension, strict=True) if n < 0]
    return quotient("*".join(above), "*".join(below))


def result_unit(title: str, dimension: Dimension) -> str:
    """The unit of a built-in result."""
    stated = (unit for suffix, unit in _OF_SUFFIX.items() if title.lower().endswith(suffix))
    return next(stated, unit_symbol(dimension))


def unit_attributes(unit: str) -> dict[str, str]:
    return {"units": unit} if unit else {}


def quotient(above: str, below: str) -> str:
    """One unit over another, such as "s/(B/s)"."""
    if not below:
        return above
    if "/" in below or "*" in below:
        below = f"({below})"
    return f"{above or 1}/{below}"


def _power(symbol: str, exponent: int) -> str:
    return symbol if exponent == 1 else f"{symbol}^{exponent}"
