"""Axes written in short: `{from, to, points}` and the like, and `{product, axes}` for shapes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Expr
from costmodel.inputs.fields import Fields, read_choice, read_whole
from costmodel.inputs.limits import MAX_AXIS_VALUES
from costmodel.inputs.units import NUMBER, SIZE, Dimension, read_quantity
from costmodel.studies.axes import Bounds, check_structures
from schedules.arrays import Floats
from schedules.errors import InputError
from schedules.limits import MAX_RANKS

_SPACINGS = ("points", "step", "factor")


def read_range(
    value: object,
    key: str,
    read: Callable[[Any, bool], Expr],
    whole: bool,
    default_points: int | None,
    only_ends: bool = False,
) -> tuple[Floats, Dimension, Bounds]:
    """`read` reads one constant. Sizes, like counts, are rounded to whole numbers.

    With `only_ends`, the range is checked and only its first value is made.
    """
    fields = Fields(value, f"the range of {key}", ("from", "to", *_SPACINGS, "scale"))
    start, end = (fields.required(side, lambda v: read(v, fields.bare)) for side in ("from", "to"))
    if start.dimension != end.dimension and NUMBER not in (start.dimension, end.dimension):
        raise InputError(f"the two ends of {key} have units of different kinds.")
    dimension = end.dimension if start.dimension == NUMBER else start.dimension
    low, high = float(start.value), float(end.value)
    spacing = [name for name in _SPACINGS if name in fields]
    if len(spacing) > 1 or not (spacing or default_points):
        raise InputError(f"the range of {key} needs one of points, step and factor.")
    scale = fields.optional("scale", lambda v: read_choice(v, "scale", ("linear", "log")))
    if scale == {"step": "log", "factor": "linear"}.get(next(iter(spacing), ""), ""):
        raise InputError(f"the range of {key} cannot have both {spacing[0]} and scale: {scale}.")
    log = scale == "log" or spacing == ["factor"]
    if not math.isfinite(high - low) or (log and min(low, high) <= 0):
        raise InputError(f"the range of {key} needs finite ends{', above zero on a log scale' * log}.")

    if spacing in (["step"], ["factor"]):
        if log:
            step = fields.required("factor", lambda v: read_quantity(v, NUMBER, "factor"))
            if step <= 1 or high < low:
                raise InputError(f"the range of {key} needs a factor above 1, and its lower end first.")
            steps = math.log(high / low) / math.log(step)
        else:
            step = float(fields.required("step", lambda v: read(v, fields.bare)).value)
            steps = (high - low) / step if step else -1
            if steps < 0:
                raise InputError(
                    f"the step of {key} never leads to its end. Check its sign and the two ends."
                )
        if not steps < MAX_AXIS_VALUES:
            raise InputError(
                f"the {spacing[0]} of {key} must lead to its end in under {MAX_AXIS_VALUES:,} values."
            )
        counts = np.arange(1 if only_ends else math.floor(steps + 1e-9) + 1, dtype=float)
        values = low * step**counts if log else low + step * counts
    else:
        points = fields.optional(
            "points", lambda v: read_whole(v, f"points of {key}", 1, MAX_AXIS_VALUES), default_points
        )
        values = (np.geomspace if log else np.linspace)(low, high, 1 if only_ends else points)
    whole = whole or dimension == SIZE
    values = np.rint(values, out=values) if whole else _tidy(values)
    return values, dimension, Bounds(min(low, high), max(low, high), log, whole)


def read_shapes(value: object, key: str) -> list[tuple[int, ...]]:
    """Every shape with so many axes and members."""
    fields = Fields(value, f"the shapes of {key}", ("product", "axes"))
    product = fields.required("product", lambda v: read_whole(v, "product", 1, MAX_RANKS))
    axes = fields.optional("axes", lambda v: read_whole(v, "axes", 1, 8), 2)
    check_structures(_count_factorings(product, axes), at_least=True)
    return list(_factorings(product, axes))


def _count_factorings(product: int, axes: int) -> int:
    """Each prime's powers are dealt among the axes, whatever is done with the others."""
    count = 1
    for prime in _divisors(product)[1:]:
        power = 0
        while product % prime == 0:
            product, power = product // prime, power + 1
        count *= math.comb(power + axes - 1, power)
    return count


def _factorings(product: int, axes: int) -> Iterator[tuple[int, ...]]:
    if axes == 1:
        yield (product,)
        return
    for first in _divisors(product):
        for rest in _factorings(product // first, axes - 1):
            yield (first, *rest)


def _divisors(product: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(product) + 1) if product % n == 0]
    return sorted({*small, *(product // n for n in small)})


def _tidy(values: Floats) -> Floats:
    """Make 63.99999999999999 the 64 that was meant."""
    for part in np.split(values, range(2**16, len(values), 2**16)):  # In place, to take no more memory.
        nearest = np.rint(part)
        np.copyto(part, nearest, where=abs(part - nearest) <= 1e-14 * abs(part))
    return values
