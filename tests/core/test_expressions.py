import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from costmodel import InputError
from costmodel.inputs.expressions import Labels, evaluate, parse


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 + 2 * 3", 7),
        ("2 - 3 - 4", -5),
        ("2 ^ 3 ** 2", 512),
        ("-2 ** 2", -4),
        ("2 ** -1 * 4", 2),
        ("7 // 2 + 7 % 2", 4),
        ("Lanes * 4 GB/s", 64e9),
        ("4 GB/lanes", 0.25e9),
        ("400Gbps / 2", 25e9),
        ("1_000 × 1.5 µs", 1.5e-3),
        ("30% * 10", 3),
        ("max(1, 5, 3) + min(2, sip.count) + ceil(0.2) + sqrt(9) + log2(8)", 14),
        ("1 < lanes <= 16", 1),
        ("20 < lanes < 30", 0),
        ("not lanes == 3 and (0 or 2)", 1),
        ("kind == 'TCM'", 1),
        ("`odd name` + 1", 3),
        ("'torus_2d' == 'Torus'", 1),
    ],
)
def test_arithmetic(text, value):
    names = {"lanes": 16, "sip.count": 6, "kind": Labels.of("tcm"), "odd name": 2}
    assert evaluate(parse(text), names) == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2 +", "missing at the end"),
        ("(2", r'"\)" is missing'),
        ("2 lanes", "neither a unit nor an operator"),
        ("a = 3", "Compare with"),
        ("sqr(2)", 'Did you mean "sqrt"'),
        ("max(2)", "two or more"),
        ("2 * 50 gb/s", "bits or bytes"),
        ("__import__('os').getcwd()", "no meaning"),
        ("(" * 500 + "1" + ")" * 500, "more than 200 parts"),
    ],
)
def test_mistakes_are_named(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text)


def test_text_is_no_number():
    with pytest.raises(InputError, match="arithmetic on text"):
        evaluate(parse("kind + 1"), {"kind": Labels.of("tcm")})


PIECES = [*"ab12.+-*/%^<>=!(),'\"` ", "**", "and", "not", "max", "GB/s", "us", "e9", "inf"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_parses_or_is_refused_and_prints_back(text):
    try:
        expr = parse(text)
        names = dict.fromkeys(expr.names, 3.0)
        value = evaluate(expr, names)
    except InputError:
        return
    if not isinstance(value, Labels) and math.isfinite(value) and "`" not in text:
        np.testing.assert_allclose(evaluate(parse(str(expr)), names), value, rtol=1e-9)
