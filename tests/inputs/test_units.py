import math
import re

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from costmodel import InputError
from costmodel.inputs import units
from costmodel.inputs.units import BANDWIDTH, NUMBER, RATE, SIZE, TIME

QUANTITIES = [
    ("64KiB", 65536, SIZE), ("64 kib", 65536, SIZE), ("64 KB", 64000, SIZE), ("16 mb", 16e6, SIZE),
    ("2 GiB", 2**31, SIZE), ("8 Gb", 1e9, SIZE), ("3 bytes", 3, SIZE), ("1EB", 1e18, SIZE),
    ("400Gbps", 50e9, BANDWIDTH), ("400 Gb/s", 50e9, BANDWIDTH), ("400 gbit/s", 50e9, BANDWIDTH),
    ("50 GBps", 50e9, BANDWIDTH), ("50 GB / sec", 50e9, BANDWIDTH), ("1 GiB/s", 2**30, BANDWIDTH),
    ("256 B/ns", 256e9, BANDWIDTH), ("50\u00a0GB/S", 50e9, BANDWIDTH),
    ("1.5 µs", 1.5e-6, TIME), ("1.5 μs", 1.5e-6, TIME), ("2 usec", 2e-6, TIME), ("353.7 ns", 353.7e-9, TIME),
    ("2 MS", 2e-3, TIME), ("1e-6s", 1e-6, TIME), ("2 min", 120, TIME), ("-1 ns", -1e-9, TIME),
    ("100 TFLOP/s", 1e14, RATE), ("2 TFLOPS", 2e12, RATE), ("2 TFLOPs/s", 2e12, RATE), ("1 GHz", 1e9, RATE),
    ("30%", 0.3, NUMBER), ("1_000", 1000, NUMBER), (" 1e9 ", 1e9, NUMBER), ("3 GFLOP", 3e9, NUMBER),
]  # fmt: skip


@pytest.mark.parametrize(("text", "value", "dimension"), QUANTITIES)
def test_quantities(text, value, dimension):
    assert units.parse_quantity(text) == (value, dimension)
    assert units.read_quantity(text, dimension, "x") == value
    if unit := re.sub(r"^[-\d._e ]+\s*", "", text):
        assert re.fullmatch(units.UNIT_PATTERN, unit)
        assert units.unit_factor(unit)[1] == dimension


@pytest.mark.parametrize(
    "text", ["lanes * rate", "2 * 4 GB/s", "4 GB/lanes", "3x2", "2:1", "", "info", "1,5 us"]
)
def test_other_text_is_no_quantity(text):
    assert units.parse_quantity(text) is None


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("GB/s*2", "GB/s"),
        ("GB/size", "GB"),
        ("GB/s.count", "GB"),
        ("% * n", "%"),
        ("% 2", None),
        ("ship", None),
    ],
)
def test_unit_pattern_leaves_arithmetic_alone(text, unit):
    match = re.match(units.UNIT_PATTERN, text)
    assert (match and match[0]) == unit
    assert re.compile(units.UNIT_PATTERN).groups == 0


@pytest.mark.parametrize(
    ("value", "dimension", "message"),
    [
        (50, BANDWIDTH, 'x is 50, with no unit. Write "50 GB/s" or "50 Gb/s".'),
        ("2", TIME, 'x is 2, with no unit. Write "2 ns" or "2 us".'),
        ("50 gb/s", BANDWIDTH, "bits or bytes"),
        ("50 gbps", BANDWIDTH, "bits or bytes"),
        ("50 GBPS", BANDWIDTH, "bits or bytes"),
        ("8M", SIZE, '"MiB" (powers of 1,024'),
        ("5 parsecs", TIME, '"parsecs" is not a unit'),
        ("50 GB", BANDWIDTH, "not a bandwidth"),
        ("30%", SIZE, "not a size"),
        (True, SIZE, "x is true"),
        (np.True_, SIZE, "x is True"),
        (None, SIZE, "x is empty"),
        ([1], SIZE, "x is [1]"),
        (math.nan, BANDWIDTH, "x is nan"),
        ("nan GB/s", BANDWIDTH, "NaN"),
        (math.inf, SIZE, "not finite"),
        ("1e308 GB", SIZE, "too large"),
        pytest.param(10**400, SIZE, "too large", id="huge"),
    ],
)
def test_refusals(value, dimension, message):
    with pytest.raises(InputError, match=re.escape(message)):
        units.read_quantity(value, dimension, "x")


def test_bare_numbers():
    assert units.read_quantity(np.int64(64), SIZE, "x") == 64
    assert units.read_quantity("5e9", BANDWIDTH, "x", bare=True) == 5e9
    assert units.read_quantity(math.inf, BANDWIDTH, "x", bare=True) == math.inf


@pytest.mark.parametrize("value", ["3x2", "3X2", "3 x 2", "3×2", [3, 2], (3.0, "2"), np.array([3, 2])])
def test_one_shape(value):
    assert units.read_shape(value, "x") == (3, 2)


def test_plain_shapes_ratios_and_flags():
    assert units.read_shape(8, "x") == units.read_shape("8", "x") == (8,)
    assert [units.read_ratio(value, "x") for value in (2, "2:1", "3 : 2", "1.5")] == [2, 2, 1.5, 1.5]
    assert all(units.read_flag(value, "x") is True for value in (True, "Yes", "ON", "true"))
    assert all(units.read_flag(value, "x") is False for value in (False, "no", "Off", "FALSE"))


@pytest.mark.parametrize(
    ("read", "value"),
    [(units.read_shape, value) for value in (0, "0x4", "3x", 2.5, [], True, "3x-2", None, [[3]], "200%")]
    + [(units.read_ratio, value) for value in (0, "2:0", "-2:-1", "1:2:3", True, "two", math.nan)]
    + [(units.read_flag, value) for value in (1, "maybe", None)],
)
def test_bad_shapes_ratios_and_flags(read, value):
    with pytest.raises(InputError, match=r"^sip.x is .*Write"):
        read(value, "sip.x")


def test_readable_text():
    sizes = [0, 256, 1000, 1536, 65536, 80e9, 48 * 2**30, 1234567, 2**20 - 1]
    assert [units.format_size(size) for size in sizes] == [
        "0 B", "256 B", "1 KB", "1.5 KiB", "64 KiB", "80 GB", "48 GiB", "1.177 MiB", "1 MiB",
    ]  # fmt: skip
    times = [353.7e-9, 999.999e-9, 0.25, 86400, math.inf]
    assert [units.format_time(time) for time in times] == ["353.7 ns", "1 us", "250 ms", "86400 s", "inf"]
    assert units.exact_text(353.7e-9, TIME) == "353.7 ns"
    assert units.exact_text(12.5e9, BANDWIDTH) == "12.5 GB/s"
    assert [units.exact_text(size, SIZE) for size in (2**24, 80e9, 1025)] == ["16 MiB", "80 GB", "1025 B"]


@pytest.mark.parametrize("dimension", [NUMBER, SIZE, TIME, BANDWIDTH, RATE])
@given(
    value=st.floats(allow_nan=False, allow_infinity=False) | st.integers(0, 2**40).map(lambda n: n * 1024.0)
)
@example(value=1.7976931348623157e308)
def test_exact_text_reads_back(dimension, value):
    assert units.read_quantity(units.exact_text(value, dimension), dimension, "x") == value
