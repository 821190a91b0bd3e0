"""Quantities with units, shapes, ratios and flags: read from what people write, and written back.

Values are held in bytes, seconds, joules and mm2. `GB` is 1e9 bytes, `GiB` 2^30 and `Gb` 1e9 bits.
"""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from costmodel.inputs.limits import MAX_NUMBER_LENGTH
from costmodel.inputs.text import excerpt
from schedules.errors import InputError


class Dimension(NamedTuple):
    """The exponents of bytes, seconds, joules and square millimetres in a quantity."""

    bytes: int
    seconds: int
    joules: int = 0
    area: int = 0


NUMBER = Dimension(0, 0)
SIZE = Dimension(1, 0)
TIME = Dimension(0, 1)
BANDWIDTH = Dimension(1, -1)
RATE = Dimension(0, -1)
ENERGY = Dimension(0, 0, 1)
POWER = Dimension(0, -1, 1)
ENERGY_A_BYTE = Dimension(-1, 0, 1)
AREA = Dimension(0, 0, 0, 1)

# What to call each dimension in a message, and two likely units.
_KINDS = {
    NUMBER: ("a plain number", "", "%"),
    SIZE: ("a size", "KiB", "MB"),
    TIME: ("a time", "ns", "us"),
    BANDWIDTH: ("a bandwidth", "GB/s", "Gb/s"),
    RATE: ("a rate", "TFLOP/s", "GHz"),
    ENERGY: ("an energy", "pJ", "J"),
    POWER: ("a power", "W", "mW"),
    ENERGY_A_BYTE: ("an energy for each bit or byte", "pJ/bit", "pJ/B"),
    AREA: ("an area", "mm2", "um2"),
}

_DECIMAL = {"": 1} | {letter: 1000**power for power, letter in enumerate("kmgtpe", 1)}
_PREFIXES = (
    _DECIMAL
    | {letter + "i": 1024**power for power, letter in enumerate("kmgtpe", 1)}
    | {word: 1000**power for power, word in enumerate(("kilo", "mega", "giga", "tera", "peta"), 1)}
    | {word: 1024**power for power, word in enumerate(("kibi", "mebi", "gibi", "tebi", "pebi"), 1)}
)
_SECONDS = {
    name: Fraction(1, 1000**power)
    for power, (letter, word) in enumerate(
        (("", ""), ("m", "milli"), ("u", "micro"), ("n", "nano"), ("p", "pico"))
    )
    for name in (f"{letter}s", f"{letter}sec", f"{letter}secs", f"{word}second", f"{word}seconds")
}
_TIMES = (
    _SECONDS
    | dict.fromkeys(("min", "mins", "minute", "minutes"), Fraction(60))
    | dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), Fraction(3600))
    | dict.fromkeys(("d", "day", "days"), Fraction(86400))
)
# What may follow a prefix. "b" and "bps" are bytes here; their letter case can make them bits.
_BASES = {
    **dict.fromkeys(("b", "byte", "bytes"), (Fraction(1), SIZE)),
    **dict.fromkeys(("bit", "bits"), (Fraction(1, 8), SIZE)),
    **dict.fromkeys(("flop", "op"), (Fraction(1), NUMBER)),
    **dict.fromkeys(("flops", "ops", "hz"), (Fraction(1), RATE)),
    "bps": (Fraction(1), BANDWIDTH),
}
_METRIC = {"": Fraction(1), "k": Fraction(1000)} | {p: Fraction(1, 1000**n) for n, p in enumerate("munpf", 1)}
_PHYSICAL = {
    **{f"{prefix}j": (factor, ENERGY) for prefix, factor in _METRIC.items()},
    **{f"{prefix}w": (factor, POWER) for prefix, factor in _METRIC.items()},
    **{f"{p}m2": (Fraction(10) ** n, AREA) for p, n in (("u", -6), ("m", 0), ("c", 2), ("", 6))},
}


def _any_of(names: Iterable[str]) -> str:
    return "(?:" + "|".join(names).replace("|us", "|[uµμ]s") + ")"


_PER_TIME = rf"\s*/\s*{_any_of(_SECONDS)}"
_PHYSICAL_TOP = r"(?:[kmuµμnpf]?[jw]|[uµμmc]?m(?:\^?2|²))"
_PHYSICAL_UNIT = (
    rf"{_PHYSICAL_TOP}(?:\s*/\s*(?:{_PHYSICAL_TOP}|{_any_of(_PREFIXES)}{_any_of(_BASES)}|s)(?![\w.]))?"
)
_PREFIXED = re.compile(f"({_any_of(_PREFIXES)})({_any_of(_BASES)})")

# One known unit, with no capturing group. "/" belongs to it only before a time, and "%" only where no
# operand follows, so that `4 GB/lanes` and `n % 2` stay arithmetic.
UNIT_PATTERN = (
    rf"(?:(?i:{_any_of(_PREFIXES)}{_any_of(_BASES)}(?:{_PER_TIME}(?![\w.]))?|{_any_of(_TIMES)}"
    rf"|{_PHYSICAL_UNIT})(?!\w)"
    r"|%(?!\s*[\w(.]))"
)

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_QUANTITY = re.compile(
    rf"(?P<number>[+-]?(?:(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:e[+-]?[0-9]+)?|(?:inf|nan)\b))"
    rf"\s*(?P<unit>%|{_PHYSICAL_UNIT}|[^\W\d_]+(?:{_PER_TIME})?|/\s*{_any_of(_SECONDS)})?",
    re.IGNORECASE,
)
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_SIZE_UNITS = ("PiB", "TiB", "GiB", "MiB", "KiB", "B")
_UNITS_TO_WRITE = {
    SIZE: ("PB", "TB", "GB", "MB", "KB", "B"),
    TIME: ("s", "ms", "us", "ns"),
    BANDWIDTH: ("TB/s", "GB/s", "MB/s", "KB/s", "B/s"),
    RATE: ("PFLOP/s", "TFLOP/s", "GHz", "MHz", "kHz", "Hz"),
    ENERGY: ("MJ", "kJ", "J", "mJ", "uJ", "nJ", "pJ"),
    POWER: ("MW", "kW", "W", "mW", "uW"),
    ENERGY_A_BYTE: ("nJ/B", "pJ/B"),
    AREA: ("mm2",),
}


def unit_factor(unit: str) -> tuple[float, Dimension]:
    """What one `unit` is in bytes and seconds. Raises `InputError` if it is unknown or ambiguous."""
    factor, dimension = _unit(unit)
    return float(factor), dimension


def parse_quantity(text: str) -> tuple[float, Dimension] | None:
    """The value and dimension of a number with an optional unit, or None for other text (an expression).

    The value is the float nearest to what is written. Raises `InputError` for a bad unit, NaN or overflow.
    """
    match = _QUANTITY.fullmatch(" ".join(text.replace("−", "-").split()))
    if not match:
        return None
    factor, dimension = _unit(match["unit"] or "")
    number = match["number"].lower()
    rough = float(number)
    if math.isnan(rough):
        raise InputError("NaN is not a number that can be used.")
    if rough == 0 or number.endswith("inf"):
        return rough, dimension
    if len(number) > MAX_NUMBER_LENGTH or math.isinf(rough):
        raise InputError("the number is too large, or has too many digits.")
    return _to_float(Fraction(number) * factor), dimension


def read_quantity(
    value: object,
    dimension: Dimension,
    name: str,
    bare: bool = False,
    likely_units: tuple[str, str] | None = None,
) -> float:
    """A number, or text such as "50 GB/s", as bytes and seconds. `name` starts any message.

    Sizes and plain numbers need no unit; the others do, unless `bare`. NaN and booleans are refused, and so
    is infinity except as a bandwidth or a rate. The sign is the caller's to check. A message suggests
    `likely_units`, or else the dimension's usual two.
    """
    kind, *usual_units = _KINDS.get(dimension, ("a quantity", "", ""))
    unit, other_unit = likely_units or usual_units
    quantity = None
    try:
        if isinstance(value, str):
            quantity = parse_quantity(value)
        elif isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool):
            quantity = _to_float(value), NUMBER
    except InputError as error:
        raise InputError(f"{name} is {_shown(value)}: {error}") from None
    advice = f'Write {kind}, such as "{f"50 {unit}".strip()}".'
    if quantity is None or math.isnan(quantity[0]):
        raise InputError(f"{name} is {_shown(value)}. {advice}")
    number, given_dimension = quantity
    if math.isinf(number) and dimension not in (BANDWIDTH, RATE):
        raise InputError(f"{name} is {_shown(value)}, which is not finite. {advice}")
    if given_dimension == dimension:
        return number
    if given_dimension != NUMBER or (isinstance(value, str) and not _is_bare(value)):
        raise InputError(f"{name} is {_shown(value)}, which is not {kind}. {advice}")
    if bare or dimension == SIZE:
        return number
    written = excerpt(value).strip()
    raise InputError(
        f'{name} is {written}, with no unit. Write "{written} {unit}" or "{written} {other_unit}".'
    )


def read_shape(value: object, name: str) -> tuple[int, ...]:
    """The sizes of the axes, each at least 1, from 8, "3x2", "3 X 2" or [3, 2]."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        parts: list[object] = list(re.split("[xX×✕]", value))
    else:
        parts = list(value) if isinstance(value, list | tuple) else [value]
    sizes = [_plain_number(part) for part in parts]
    if not sizes or not all(size >= 1 and size.is_integer() for size in sizes):
        raise InputError(f'{name} is {_shown(value)}. Write whole numbers from 1 up, such as 8 or "3x2".')
    return tuple(int(size) for size in sizes)


def read_ratio(value: object, name: str) -> float:
    """A ratio above zero, from 2 or "2:1"."""
    parts = [_plain_number(part) for part in (value.split(":") if isinstance(value, str) else [value])]
    if len(parts) <= 2 and all(part > 0 for part in parts):
        ratio = parts[0] / parts[1] if len(parts) == 2 else parts[0]
        if 0 < ratio < math.inf:
            return ratio
    raise InputError(f'{name} is {_shown(value)}. Write a ratio above zero, such as 2 or "2:1".')


def read_flag(value: object, name: str) -> bool:
    """A boolean, from true, false, yes, no, on or off in any letter case."""
    word = excerpt(value).strip().lower()
    if word not in _FLAGS:
        raise InputError(f"{name} is {_shown(value)}. Write true or false.")
    return _FLAGS[word]


def format_size(size: float) -> str:
    """Bytes to four digits, such as "64 KiB"; a round decimal size stays decimal, such as "80 GB"."""
    decimal = size % 1000 == 0 and float(f"{size:.4g}") == size and not _is_round_binary(size)
    return _rounded(size, _UNITS_TO_WRITE[SIZE] if decimal else _SIZE_UNITS)


def format_time(seconds: float) -> str:
    """Seconds to four digits, such as "353.7 ns"."""
    return _rounded(seconds, _UNITS_TO_WRITE[TIME])


def format_physical(value: float, dimension: Dimension) -> str:
    """An energy, a power or an area to four digits, such as "1.5 mJ". Energy per byte is in pJ/bit."""
    return _rounded(value, ("pJ/bit",) if dimension == ENERGY_A_BYTE else _UNITS_TO_WRITE[dimension])


def exact_text(value: float, dimension: Dimension) -> str:
    """Text in a readable unit that `read_quantity` reads back to the very same float."""
    value = float(value)
    if dimension == NUMBER:
        return repr(value).removesuffix(".0")
    if dimension not in _UNITS_TO_WRITE and (dimension.joules or dimension.area):  # Such as W/mm2.
        return repr(value)
    units = _SIZE_UNITS if dimension == SIZE and _is_round_binary(value) else _UNITS_TO_WRITE[dimension]
    if units is _SIZE_UNITS:
        unit = next(unit for unit in units if value % _unit(unit)[0] == 0)
        return f"{int(value) // _unit(unit)[0]} {unit}"
    if dimension == SIZE and value % 1000:
        units = ("B",)
    unit = _unit_for(value, units)
    if not math.isfinite(value):
        return f"{value} {unit}"
    # Moving the decimal point of the shortest exact digits loses nothing; dividing the float would.
    sign, digits, exponent = Decimal(repr(value)).as_tuple()
    number = Decimal((sign, digits, int(exponent) - round(math.log10(_unit(unit)[0])))).normalize()
    return f"{number:f} {unit}" if abs(number.adjusted()) < 9 else f"{number:e} {unit}"


@lru_cache(maxsize=256)
def _unit(unit: str) -> tuple[Fraction, Dimension]:
    written = "".join(unit.split())
    top, slash, bottom = written.lower().replace("µ", "u").replace("μ", "u").partition("/")
    if written == "%":
        return Fraction(1, 100), NUMBER
    if top in _TIMES and not slash:
        return _TIMES[top], TIME
    if re.fullmatch(_PHYSICAL_UNIT, written, re.IGNORECASE):
        return _physical(written)
    match = _PREFIXED.fullmatch(top)
    if top and top in _PREFIXES and len(top) <= 2 and not slash:
        letter = top[0].upper()
        raise InputError(
            f'"{written}" is only half a unit. For a size write "{letter}iB" (powers of 1,024, as nccl-tests '
            f'means it) or "{letter}B" (powers of 1,000); for a bandwidth, "{letter}B/s" or "{letter}b/s".'
        )
    if (top and not match) or (slash and bottom not in _SECONDS):
        raise InputError(
            f'"{excerpt(written)}" is not a unit. Units are like B, KiB, MB, ns, us, GB/s, Gb/s and TFLOP/s.'
        )
    factor, dimension = Fraction(1), NUMBER
    if match:
        prefix, base = match.groups()
        factor, dimension = _BASES[base]
        if base in ("b", "bps") and _means_bits(written.partition("/")[0], prefix, bool(slash)):
            factor /= 8
        factor *= _PREFIXES[prefix]
    if slash:  # "TFLOPs/s" is a plural, not an acceleration.
        return factor / _SECONDS[bottom], Dimension(dimension.bytes, -1)
    return factor, dimension


def _physical(written: str) -> tuple[Fraction, Dimension]:
    """A unit of energy, power or area, alone or divided by another, as in `pJ/bit` and `W/mm2`."""
    top, _, bottom = written.partition("/")
    key = re.sub("[µμ]", "u", top.lower()).replace("²", "2").replace("^", "")
    factor, dimension = _PHYSICAL[key]
    if top in ("MJ", "MW", "Mj", "Mw"):
        factor *= 10**9  # Mega, which the lower-case key took for milli.
    if bottom.lower() == "b" and (written.islower() or (written.isupper() and len(top) > 1)):
        raise InputError(f'"{written}" may be for a bit or a byte. Write "{top}/bit" or "{top}/byte".')
    divisor, per = (Fraction(1, 8), SIZE) if bottom == "b" else _unit(bottom)
    return factor / divisor, Dimension(*(a - b for a, b in zip(dimension, per, strict=True)))


def _means_bits(written: str, prefix: str, per_time: bool) -> bool:
    """Whether the "b" after `prefix` is bits. Where all letters have one case, the case says nothing."""
    is_bandwidth = per_time or written.lower().endswith("ps")
    if is_bandwidth and (written.islower() or written.endswith("BPS")):
        start = prefix.capitalize()
        raise InputError(
            f'"{written}{"/s" if per_time else ""}" may be bits or bytes. '
            f'Write "{start}B/s" for bytes or "{start}b/s" for bits.'
        )
    return written[len(prefix)] == "b" and not written.islower()


def _is_bare(text: str) -> bool:
    """Whether a quantity has no unit. The 2 of `mm2` is not a digit of its number."""
    return text.strip().lower().endswith((*"0123456789.", "inf")) and not re.search(r"(?i)m\^?2\s*$", text)


def _is_round_binary(size: float) -> bool:
    """Whether a size is a whole number of KiB that is shorter to write in binary units than in decimal."""
    if not 0 < abs(size) < 2**62 or size % 1024:
        return False
    binary = decimal = int(size)
    while binary % 1024 == 0:
        binary //= 1024
    while decimal % 1000 == 0:
        decimal //= 1000
    return abs(binary) <= abs(decimal)


def _to_float(number: numbers.Real | Decimal | Fraction) -> float:
    try:
        return float(number)
    except OverflowError:
        raise InputError("the number is too large.") from None


def _plain_number(value: object) -> float:
    """A finite number with no unit, or NaN, which fails every comparison."""
    if isinstance(value, str) and not _is_bare(value):
        return math.nan
    try:
        return read_quantity(value, NUMBER, "")
    except InputError:
        return math.nan


def _shown(value: object) -> str:
    if value is None:
        return "empty"
    if isinstance(value, bool):
        return str(value).lower()
    return f'"{excerpt(value)}"' if isinstance(value, str) else excerpt(value)


def _unit_for(value: float, units: tuple[str, ...]) -> str:
    return next((unit for unit in units if abs(value) >= unit_factor(unit)[0]), units[-1])


def _rounded(value: float, units: tuple[str, ...]) -> str:
    if not math.isfinite(value):
        return str(value)
    unit = _unit_for(value * 1.00005, units)  # So that 999.99 ns becomes 1 us.
    number = float(f"{value / unit_factor(unit)[0]:.4g}")
    return f"{number:g} {unit}"
