"""Axes written as ranges, such as `{from, to, points}` or `{product, axes}`, and `samples` of them."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Expr
from costmodel.inputs.fields import Fields, read_choice, read_whole
from costmodel.inputs.limits import MAX_AXIS_VALUES, MAX_DRAWN_RANGES, MAX_DRAWN_VALUES
from costmodel.inputs.units import NUMBER, SIZE, Dimension, read_quantity
from costmodel.studies.axes import Bounds, Numbers, SweepAxis, check_structures
from schedules.arrays import Floats, divisors
from schedules.errors import InputError
from schedules.limits import MAX_RANKS

_SPACINGS = ("points", "step", "factor")
RANGE_KEYS = ("from", "to", *_SPACINGS, "scale")
SAMPLES_KEYS = ("points", "seed")
SHAPES_KEYS = ("product", "axes")
SCALES = ("linear", "log")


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
    fields = Fields(value, f"the range of {key}", RANGE_KEYS)
    start, end = (fields.required(side, lambda v: read(v, fields.bare)) for side in ("from", "to"))
    if start.dimension != end.dimension and NUMBER not in (start.dimension, end.dimension):
        raise InputError(f"the two ends of {key} have units of different kinds.")
    dimension = end.dimension if start.dimension == NUMBER else start.dimension
    low, high = float(start.value), float(end.value)
    spacings = [name for name in _SPACINGS if name in fields]
    if len(spacings) > 1 or not (spacings or default_points):
        raise InputError(f"the range of {key} needs one of points, step and factor.")
    spacing = spacings[0] if spacings else "points"
    scale = fields.optional("scale", lambda v: read_choice(v, "scale", SCALES))
    if (spacing, scale) in (("step", "log"), ("factor", "linear")):
        raise InputError(f"the range of {key} cannot have both {spacing} and scale: {scale}.")
    log = scale == "log" or spacing == "factor"
    check_ends(key, low, high, log)

    if spacing != "points":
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
                f"the {spacing} of {key} must lead to its end in under {MAX_AXIS_VALUES:,} values."
            )
        counts = np.arange(1 if only_ends else math.floor(steps + 1e-9) + 1, dtype=float)
        values = low * step**counts if log else low + step * counts
    else:
        points = fields.optional(
            "points", lambda v: read_whole(v, f"points of {key}", 1, MAX_AXIS_VALUES), default_points
        )
        spaced = np.geomspace if log else np.linspace
        values = spaced(low, high, 1 if only_ends else points)
    whole = whole or dimension == SIZE
    values = np.rint(values, out=values) if whole else _tidy(values)
    return values, dimension, Bounds(min(low, high), max(low, high), log, whole)


def check_ends(key: str, low: float, high: float, log: bool) -> None:
    if not math.isfinite(high - low) or (log and min(low, high) <= 0):
        on_a_log_scale = ", above zero on a log scale" if log else ""
        raise InputError(f"the range of {key} needs finite ends{on_a_log_scale}.")


def sampled(axes: list[SweepAxis], value: object) -> list[SweepAxis]:
    """The axes written as ranges, replaced by one of Sobol points between their ends."""
    fields = Fields(value if isinstance(value, Mapping) else {"points": value}, "samples", SAMPLES_KEYS)
    count = fields.required("points", lambda v: read_whole(v, "samples", 1, MAX_AXIS_VALUES))
    seed = fields.optional("seed", lambda v: read_whole(v, "seed", 0), 0)
    ranged = {c: c.bounds for axis in axes for c in axis.columns if isinstance(c, Numbers) and c.bounds}
    if not ranged:
        raise InputError("samples needs an axis written as {from, to} to draw from.")
    draws = sobol(count, len(ranged), seed)
    columns = [
        replace(column, values=between(bounds, draws[:, k]), bounds=None)
        for k, (column, bounds) in enumerate(ranged.items())
    ]
    return [*(axis for axis in axes if axis.columns[0] not in ranged), SweepAxis("samples", tuple(columns))]


def sobol(count: int, n_ranges: int, seed: int) -> np.ndarray:
    """Scrambled Sobol points, a row for each: how far along each range it lies."""
    if count * n_ranges > MAX_DRAWN_VALUES or n_ranges > MAX_DRAWN_RANGES:
        raise InputError(
            f"{count:,} samples of {n_ranges:,} ranges are past the limit of {MAX_DRAWN_VALUES:,} values or "
            f"{MAX_DRAWN_RANGES:,} ranges. Take fewer."
        )
    from scipy.stats import qmc

    with warnings.catch_warnings(action="ignore"):  # Any count is fine, not only a power of two.
        return np.asarray(qmc.Sobol(n_ranges, rng=seed).random(count))


def between(bounds: Bounds, fractions: np.ndarray) -> np.ndarray:
    """The values that lie these fractions of the way from the low end to the high."""
    low, high, log, whole = bounds
    values = low * (high / low) ** fractions if log else low + (high - low) * fractions
    values = np.minimum(np.maximum(values, low), high)
    return np.rint(values) if whole else values


def read_shapes(value: object, key: str) -> list[tuple[int, ...]]:
    """Every shape with so many axes and members."""
    fields = Fields(value, f"the shapes of {key}", SHAPES_KEYS)
    product = fields.required("product", lambda v: read_whole(v, "product", 1, MAX_RANKS))
    axes = fields.optional("axes", lambda v: read_whole(v, "axes", 1, 8), 2)
    check_structures(_count_factorings(product, axes), at_least=True)
    return list(_factorings(product, axes))


def _count_factorings(product: int, axes: int) -> int:
    """A prime of power p can be spread over k axes in C(p + k - 1, p) ways, independently of the others."""
    count = 1
    for prime in divisors(product)[1:]:
        power = 0
        while product % prime == 0:
            product, power = product // prime, power + 1
        count *= math.comb(power + axes - 1, power)
    return count


def _factorings(product: int, axes: int) -> Iterator[tuple[int, ...]]:
    if axes == 1:
        yield (product,)
        return
    for first in divisors(product):
        for rest in _factorings(product // first, axes - 1):
            yield (first, *rest)


def _tidy(values: Floats) -> Floats:
    """Make 63.99999999999999 the 64 that was meant."""
    for part in np.split(values, range(2**16, len(values), 2**16)):  # In place, to take no more memory.
        nearest = np.rint(part)
        np.copyto(part, nearest, where=abs(part - nearest) <= 1e-14 * abs(part))
    return values
