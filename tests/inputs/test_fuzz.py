"""Text made of each reader's own words gives a sound result or an InputError, in bounded time."""

import math
import re
import signal
import warnings
from contextlib import contextmanager
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from costmodel import InputError
from costmodel.inputs import units
from costmodel.inputs.csv_files import parse_csv
from costmodel.inputs.expressions import Scope, dimension_of, evaluate, parse
from costmodel.inputs.yaml_files import parse_yaml
from costmodel.measurements import read_measurements
from tests.inputs.damage import damaged

NUMBERS = [
    "0", "1", "-1", "8", "007", "1,024", "1.250", "2,5", "1 000", "1_0", ".5", "1e9", "1e999", "1e-999",
    "1e99999999999", "9" * 30, "9" * 400, "nan", "inf", "٣", "²", "−2",
]  # fmt: skip
UNITS = ["B", "KiB", "Gb/s", "gb/s", "GB / s", "µs", "ſ", "İ", "K", "TFLOP/s", "%", "/s", "min", "EiB", "ps"]
SIGNS = [*"+-*/%^<>(),'\"`.:x ", "**", "==", " and ", "not ", "max(", "sqrt(", "a", "a.b"]
CELLS = [*",;\t|\n\n\"'\\# ", "\n#", "N/A", "http://a.b/", "float", "all_reduce", "sum"]
HEADERS = [
    "", "bytes,time_us\n", "size;time;ranks\n", "Size (KiB)\ttime_s\n",
    "collective,ranks,gpusPerRank,size,count,type,inplace,time,algbw,busbw,#wrong,parallel_groups\n",
]  # fmt: skip
LOGS = [path.read_text() for path in sorted((Path(__file__).parents[1] / "measurements" / "files").iterdir())]
HANG_SECONDS = 10


@contextmanager
def result_or_refusal():
    """A reader that takes quadratic time needs minutes of CPU for the long inputs here."""

    def hang(*_):
        raise AssertionError("the reader hangs")

    handler = signal.signal(signal.SIGPROF, hang)
    signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            yield
    except InputError as error:
        assert 0 < len(str(error)) < 2000
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)


def texts(words, longest=100_000):
    """A few of the words, around a stretch of them that may be repeated very often."""
    some = st.lists(st.sampled_from(words), max_size=8).map("".join)
    return st.builds(
        lambda start, middle, times, end: start + middle * min(times, longest // (len(middle) + 1)) + end,
        some, some, st.sampled_from([1, 1, 1, 3, 40, longest]), some,
    )  # fmt: skip


@st.composite
def with_other_words(draw, text):
    """`text` with a few of its words and figures replaced."""
    words = re.split(r"([\s,]+)", text)
    for _ in range(draw(st.integers(1, 6))):
        # From the end, where the rows are.
        words[-1 - draw(st.integers(0, 40) | st.integers(0, len(words))) % len(words)] = draw(
            st.sampled_from(NUMBERS) | texts([*NUMBERS, *CELLS, "_perf", " -m ", "[", "a:"])
        )
    return "".join(words).encode()


@given(texts([*NUMBERS, *UNITS, " ", "x", ":"]))
def test_units(text):
    for dimension in (units.NUMBER, units.SIZE, units.TIME, units.BANDWIDTH, units.RATE):
        with result_or_refusal():
            value = units.read_quantity(text, dimension, "x")
            assert units.read_quantity(units.exact_text(value, dimension), dimension, "x") == value
    with result_or_refusal():
        assert min(units.read_shape(text, "x")) >= 1
    with result_or_refusal():
        assert 0 < units.read_ratio(text, "x") < math.inf


@given(texts([*NUMBERS, *UNITS, *SIGNS * 2]))
@example("9**" * 99 + "9")
@example("1<" * 99 + "1")
@example("1<(" * 30 + "1" + ")<1" * 30)
@example("(" * 39 + "1 B" + ")**1e300" * 39)
def test_expressions(text):
    with result_or_refusal():
        expr = parse(text)
        assert str(expr)
        dimension_of(expr, lambda name: units.SIZE)
        evaluate(expr, Scope({}, dict.fromkeys(expr.names, 3.0)))


@given(texts([*NUMBERS, *UNITS, ",", ",", ", ", "[", "]", "{", "}", ": "]))
def test_lists(text):
    with result_or_refusal():
        assert parse_yaml(f"a: [{text}]", "s").keys() == {"a"}


@given(st.sampled_from(HEADERS), texts([*NUMBERS, *UNITS, *CELLS * 3]))
def test_tables(header, text):
    with result_or_refusal():
        table = parse_csv(header + text, "t", takes_labels=lambda name: True)
        assert table.lines == sorted(set(table.lines))
        for column in table.columns if table.rows else ():
            assert math.isfinite(table.number(0, column))


@given(
    st.sampled_from(LOGS).flatmap(lambda log: with_other_words(log) | damaged(log))
    | st.builds(lambda *parts: "".join(parts).encode(), st.sampled_from(HEADERS), texts([*NUMBERS, *CELLS])),
    st.sampled_from([(), ("all_gather", 8, 2)]),
)
@settings(max_examples=3 * settings().max_examples)
def test_benchmark_output(tmp_path, data, options):
    (tmp_path / "a").write_bytes(data)
    with result_or_refusal():
        table = read_measurements(tmp_path / "a", *options).table
        assert table["time_us"].between(0, math.inf, "left").all()
        assert (table["bytes"] >= 0).all()
        assert (table["ranks"].dropna() >= 1).all()
