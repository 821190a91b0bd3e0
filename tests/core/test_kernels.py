"""The tape against NumPy, on drawn expressions and drawn ways of broadcasting."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from costmodel.inputs.expressions import call, evaluate, name, number, parse
from costmodel.machines.numbers import A_FACTOR
from costmodel.timing.tape import excerpt
from costmodel.timing.tape.fusing import fused
from costmodel.timing.tape.points import Points
from costmodel.timing.tape.tape import Tape
from costmodel.timing.threads import spread, using_threads
from schedules.errors import InputError

NAMES = ("a", "b", "c")
BINARY = ("+", "-", "*", "min", "max", "<", "<=", ">", ">=", "==", "!=", "and", "or")
UNARY = ("neg", "abs", "ceil", "floor", "round", "whole", "not")
LEAVES = st.sampled_from([*map(name, NAMES), number(0.75), number(4)])
EXPRESSIONS = st.recursive(
    LEAVES,
    lambda inner: (
        st.builds(call, st.sampled_from(BINARY), inner, inner)
        | st.builds(call, st.sampled_from(UNARY), inner)
        | st.builds(call, st.sampled_from(("/", "//", "%")), inner, LEAVES)
    ),
    max_leaves=12,
)


def fusing():
    return patch.multiple(excerpt, FUSED_AFTER=0, FUSED_POINTS=0)


def tape_of(expr):
    tape = Tape(dict.fromkeys(NAMES, number(2)), dict.fromkeys(NAMES, A_FACTOR), frozenset())
    return tape, tape.write(expr)


@given(EXPRESSIONS, mutually_broadcastable_shapes(num_shapes=3, max_dims=3, max_side=40), st.booleans())
def test_a_tape_gives_what_numpy_gives(expr, shapes, backwards):
    rng = np.random.default_rng(0)
    values = {key: rng.uniform(0.5, 9, shape) for key, shape in zip(NAMES, shapes.input_shapes, strict=True)}
    if backwards:
        values = {key: np.flip(np.asfortranarray(array)) for key, array in values.items()}
    tape, place = tape_of(expr)
    expected = np.broadcast_to(evaluate(expr, values), np.broadcast_shapes(*map(np.shape, values.values())))
    for way in (nullcontext, fusing):
        with way():
            np.testing.assert_array_equal(tape.play(Points(values), (place,))[0], expected)


@pytest.mark.parametrize("shape_a", [(1, 1500), (700, 1), (700, 1500), ()])
@pytest.mark.parametrize("threads", [1, 3])
def test_large_grids_whichever_way_a_setting_varies(shape_a, threads):
    rng = np.random.default_rng(1)
    values = {"a": rng.uniform(1, 2, shape_a), "b": rng.uniform(1, 2, (700, 1)), "c": rng.uniform(1, 2, 1500)}
    expr = parse("max(a * b, c * c + 1 / c) + (c + 2) / a + sqrt(b) * (c + 2)")
    tape, place = tape_of(expr)
    for way in (nullcontext, fusing):
        with using_threads(threads), way():
            np.testing.assert_array_equal(tape.play(Points(values), (place,))[0], evaluate(expr, values))


@pytest.mark.parametrize(
    "text",
    [
        "a * a / b - c",
        "max(a, b) * min(b, c)",
        "a ** b + exp(c)",
        "log(a) * log2(b) * log10(c)",
        "abs(a - b) % c",
        "sqrt(a)",
    ],
)
def test_derivatives_match_finite_differences(text):
    rng = np.random.default_rng(2)
    values = {key: rng.uniform(1, 3, 300) for key in NAMES}
    tape, place = tape_of(expr := parse(text))
    found = tape.play(Points(values), tape.slopes([(place, None)], [[tape.named(key)] for key in NAMES]))
    for key, slope in zip(NAMES, found, strict=True):
        up, down = (evaluate(expr, values | {key: values[key] + step}) for step in (1e-7, -1e-7))
        np.testing.assert_allclose(slope, (up - down) / 2e-7, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("shape", [(), (2000, 1), (13,), (2000, 13)])
@pytest.mark.parametrize("wrong", [-1, np.nan])
def test_a_fused_loop_checks_every_value(shape, wrong):
    values = {"a": np.ones(shape), "b": np.ones(13), "c": np.ones((2000, 1))}
    values["a"].flat[-1] = wrong
    tape, place = tape_of(parse("a + b * c"))
    with fusing(), pytest.raises(InputError, match=r"^a is"):
        tape.play(Points(values), (place,))


def test_a_loop_is_compiled_once_the_work_repays_it_and_serves_other_numbers():
    fused.cache_clear()
    for text, n_points, n_loops in (
        ("a / 3 + b", 10**4, 0),
        ("a / 3 + b", 2 * 10**6, 1),
        ("a / 7 + b", 2 * 10**6, 1),
    ):
        tape, place = tape_of(expr := parse(text))
        values = {"a": np.linspace(1, 2, n_points // 10)[:, None], "b": np.arange(1.0, 11)}
        np.testing.assert_array_equal(tape.play(Points(values), (place,))[0], evaluate(expr, values))
        assert fused.cache_info().currsize == n_loops


def test_an_error_on_any_thread_reaches_the_caller():
    with using_threads(4):
        assert spread(lambda k: k * k, range(50)) == [k * k for k in range(50)]
        with pytest.raises(ZeroDivisionError):
            spread(lambda k: 1 // (k - 40), range(50))
