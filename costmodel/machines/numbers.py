"""Numeric settings: what each measures, which values it takes, and reading one."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from costmodel.inputs import units
from costmodel.inputs.expressions import Expr, number, parse
from costmodel.inputs.units import (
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

_LARGEST = 1e100  # Within these, no product or quotient of a few settings overflows or vanishes.
_SMALLEST = 1e-100


class Range(NamedTuple):
    """The dimension of a numeric setting, and its least and greatest values."""

    dimension: Dimension
    least: float
    most: float
    advice: str
    likely_units: tuple[str, str] | None = None  # To suggest, where those of a link would mislead.

    def allows(self, values: Any) -> Any:
        return (values >= self.least) & (values <= self.most)

    def check(self, values: Any, name: str) -> None:
        wrong = np.asarray(values)[~self.allows(np.asarray(values))]
        if wrong.size:
            value = float(wrong.flat[0])
            shown = "NaN" if math.isnan(value) else f"{value:g}{_BASE_UNITS.get(self.dimension, '')}"
            advice = "That is out of all proportion." if value > self.most > 1 else self.advice
            raise InputError(f"{name} is {shown}. {advice}")


_BASE_UNITS = {SIZE: " B", TIME: " s", BANDWIDTH: " B/s", ENERGY: " J", ENERGY_A_BYTE: " J/B", POWER: " W"}
A_BANDWIDTH = Range(BANDWIDTH, _SMALLEST, math.inf, "A bandwidth must be above zero.")
A_RATE = Range(RATE, _SMALLEST, math.inf, "A rate must be above zero.")
A_TIME = Range(TIME, 0, _LARGEST, "A time must be zero or more.")
A_SIZE = Range(SIZE, 0, _LARGEST, "A size must be zero or more.")
A_CAPACITY = Range(SIZE, 0, math.inf, "A capacity must be zero or more.")
A_COUNT = Range(NUMBER, 0, _LARGEST, "It must be zero or more.")
A_FACTOR = Range(NUMBER, _SMALLEST, _LARGEST, "It must be above zero.")
A_SHARE = Range(NUMBER, _SMALLEST, 1, "It must be above zero, and at most 1.")
A_BYTES_ENERGY = Range(ENERGY_A_BYTE, 0, _LARGEST, "An energy must be zero or more.")
AN_ENERGY = Range(ENERGY, 0, _LARGEST, "An energy must be zero or more.")
A_POWER = Range(POWER, 0, _LARGEST, "A power must be zero or more.")
A_VARIABLE = Range(NUMBER, -math.inf, math.inf, "It must be a number.")

MACHINE_NUMBERS = {
    "reduce_bandwidth": A_BANDWIDTH,
    "launch_latency": A_TIME,
    "step_latency": A_TIME,
    "send_overhead": A_TIME,
    "compute_rate": A_RATE,
    "reduce_energy": A_BYTES_ENERGY,
    "compute_energy": AN_ENERGY,
    "idle_power": A_POWER,
}
RATIOS = ("oversubscription", "oversubscription_2")  # Of a level's first and second tiers of uplinks.
LEVEL_NUMBERS = {
    "bandwidth": A_BANDWIDTH,
    "latency": A_TIME,
    **dict.fromkeys(RATIOS, A_FACTOR),
    "ramp": A_TIME,
    "energy": A_BYTES_ENERGY,
}
MEMORY_NUMBERS = {
    "bandwidth": A_BANDWIDTH,
    "latency": A_TIME,
    "slot_bandwidth": A_BANDWIDTH,
    "capacity": A_CAPACITY,
    "reserved": A_SIZE,
    "energy": A_BYTES_ENERGY,
}
HOST_NUMBERS = {"bandwidth": A_BANDWIDTH, "latency": A_TIME, "energy": A_BYTES_ENERGY}
PROTOCOL_NUMBERS = {
    "efficiency": A_FACTOR,
    "launch_latency": A_TIME,
    "step_latency": A_TIME,
    "send_overhead": A_TIME,
}
PROTOCOL_LEVEL_NUMBERS = {
    "efficiency": A_FACTOR,
    "latency": A_TIME,
    "ramp": A_TIME,
    "pipelined_hops": A_FACTOR,
}


def read_number(value: object, allowed: Range, name: str, bare: bool) -> Expr:
    """A number, which is checked, or an expression, which is only parsed. With `bare` it needs no unit."""
    if isinstance(value, Expr):
        return value
    is_short = isinstance(value, int | float) or (isinstance(value, str) and len(value) < 1000)
    read = _read_number_cached if is_short else _read_number
    return read(value, allowed, name, bare)


def _read_number(value: object, allowed: Range, name: str, bare: bool) -> Expr:
    if allowed == A_FACTOR and isinstance(value, str) and ":" in value:
        return number(units.read_ratio(value, name))
    if isinstance(value, str) and _is_expression(value):
        try:
            return parse(value)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    if allowed == A_CAPACITY and value == math.inf:
        return number(math.inf, SIZE)
    quantity = units.read_quantity(value, allowed.dimension, name, bare, allowed.likely_units)
    allowed.check(quantity, name)
    return number(quantity, allowed.dimension)


# A machine is read again for each structure that changes it, and those then share their numbers.
_read_number_cached = lru_cache(4096, typed=True)(_read_number)


def _is_expression(text: str) -> bool:
    try:
        return bool(text.strip()) and units.parse_quantity(text) is None
    except InputError:  # A number with a bad unit: reading it as a quantity says what is wrong.
        return False
