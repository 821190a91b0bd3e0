"""The units in which a quantity is shown to a person: those that the user wrote it in, or else the usual."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cached_property
from typing import NamedTuple

from costmodel.inputs import units
from costmodel.inputs.expressions import Expr
from costmodel.inputs.units import NUMBER, UNIT_PATTERN, Dimension, parse_quantity, unit_factor
from schedules.errors import InputError

_QUANTITY = re.compile(
    rf"(?<![\w.])(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?\s*({UNIT_PATTERN}|/\s*s\b)"
)
# Units that go together. The first family of a dimension is its usual one.
_FAMILIES = (
    ("%",),
    ("B", "KiB", "MiB", "GiB", "TiB", "PiB"),
    ("B", "KB", "MB", "GB", "TB", "PB"),
    ("bit", "Kbit", "Mbit", "Gbit", "Tbit"),
    ("ns", "us", "ms", "s"),
    ("B/s", "KB/s", "MB/s", "GB/s", "TB/s"),
    ("B/s", "KiB/s", "MiB/s", "GiB/s", "TiB/s"),
    ("bit/s", "Kb/s", "Mb/s", "Gb/s", "Tb/s"),
    ("FLOP/s", "KFLOP/s", "MFLOP/s", "GFLOP/s", "TFLOP/s", "PFLOP/s", "EFLOP/s"),
    ("pJ", "nJ", "uJ", "mJ", "J", "kJ", "MJ"),
    ("uW", "mW", "W", "kW", "MW"),
    ("pJ/bit",),
    ("mm2",),
)
_HERTZ = ("Hz", "kHz", "MHz", "GHz")
# A unit above those that the user wrote takes over only at ten of itself, so 1,600 Gb/s stays in Gb/s.
_RELUCTANCE = 10
_ROUNDS_UP = 1.00005  # So that 999.99 ns becomes 1 us.


class Unit(NamedTuple):
    name: str
    factor: float  # One of it, in bytes and seconds.
    least: float = 0  # The smallest value that is shown in it.


@dataclass(frozen=True)
class Units:
    """How to show a quantity. `written` has values that the user gave for it, each with its unit."""

    dimension: Dimension = NUMBER
    written: tuple[tuple[float, str], ...] = ()

    @classmethod
    def of(cls, dimension: Dimension, texts: Iterable[object]) -> Units:
        """From the quantities of that dimension in some values or expressions, as they were typed."""
        written = {}
        for match in (m for text in texts if isinstance(text, str) for m in _QUANTITY.finditer(text)):
            try:
                quantity = parse_quantity(match[0])
            except InputError:
                continue
            if quantity and quantity[1] == dimension:
                written[quantity[0]] = "".join(match[1].split())
        return cls(dimension, tuple(written.items()))

    @cached_property
    def ladder(self) -> tuple[Unit, ...]:
        """The units to choose from, smallest first. A value takes the last one whose `least` it reaches."""
        if not self.written:
            usual = () if self.dimension == NUMBER else next(iter(_families_of(self.dimension)), ())
            return tuple(Unit(name, _factor(name), _factor(name)) for name in usual) or (Unit("", 1),)
        spelled = {_factor(name): name for _, name in self.written}
        names = {_factor(name): name for name in _family_of(spelled[max(spelled)])} | spelled
        sizes = [value for value, _ in self.written if value] or [min(spelled)]

        def least(factor: float) -> float:
            if factor > max(spelled):
                return _RELUCTANCE * max(factor, *sizes)
            return min(factor, *sizes) if factor == min(spelled) else factor

        return tuple(Unit(names[factor], factor, least(factor)) for factor in sorted(names))

    @property
    def is_binary(self) -> bool:
        """Whether its round values are powers of two."""
        return self.dimension == units.SIZE and any(unit.name.lower() == "mib" for unit in self.ladder)

    def unit_for(self, value: float) -> Unit:
        if name := self._as_written.get(value):
            return Unit(name, _factor(name))
        size = abs(value) * _ROUNDS_UP or min((v for v, _ in self.written if v), default=0)
        return next((unit for unit in reversed(self.ladder) if size >= unit.least), self.ladder[0])

    def text(self, value: float) -> str:
        """Four digits with a unit, or up to six without one."""
        if not math.isfinite(value):
            return str(value)
        if not self.written and self.dimension == units.SIZE:  # It may be round in GiB, or in GB.
            return units.format_size(value)
        unit = self.unit_for(value)
        number = value / unit.factor
        if not unit.name:
            return f"{number:.0f}" if 1e5 <= abs(number) < 1e15 else f"{number:.6g}"
        digits = f"{number:.0f}" if 1e4 <= abs(number) < 1e9 else f"{float(f'{number:.4g}'):g}"
        return _with_unit(digits, unit.name)

    def exact_text(self, value: float) -> str:
        """Text that `read_quantity` reads back to the very same float."""
        if self.written and math.isfinite(value):
            unit = self.unit_for(value)
            for precision in (15, 20):
                number = Context(precision).divide(Decimal(repr(value)), Decimal(repr(unit.factor)))
                text = _with_unit(f"{number.normalize():f}", unit.name)
                if parse_quantity(text) == (value, self.dimension):
                    return text
        return units.exact_text(value, self.dimension)

    @cached_property
    def _as_written(self) -> dict[float, str]:
        return dict(self.written)


UnitsOf = Callable[[Expr, Dimension], Units]  # Gives the units in which to show an expression's value.

PLAIN = Units()
PER_SECOND = Units(units.RATE, ((1, "/s"),))  # For a count of things a second, which is no frequency.


def _with_unit(digits: str, unit: str) -> str:
    return f"{digits}{unit}" if unit.startswith(("%", "/")) else f"{digits} {unit}"


def _factor(unit: str) -> float:
    return unit_factor(unit)[0]


def _families_of(dimension: Dimension) -> list[tuple[str, ...]]:
    return [family for family in _FAMILIES if unit_factor(family[0])[1] == dimension]


def _family_of(unit: str) -> tuple[str, ...]:
    factor, dimension = unit_factor(unit)
    if unit.lower().endswith("hz"):
        return _HERTZ
    if unit.startswith("/"):
        return ()
    families = _families_of(dimension)
    if dimension == units.TIME:  # Minutes and hours go with seconds.
        return families[0]
    return next((family for family in families if factor in map(_factor, family)), ())
