import math

import numpy as np
import pytest

from benchmarks import accuracy
from schedules.algorithms import built_in
from validation import EventEngine, contended_cases
from validation.points import design_of


@pytest.fixture(scope="module")
def cases():
    return contended_cases(2 * len(built_in()), seed=0)


def test_cases_repeat_with_their_seed(cases):
    assert contended_cases(3, seed=0) == cases[:3] != contended_cases(3, seed=1)


def test_cases_are_contended_and_varied(cases):
    assert all(EventEngine(design_of(case).jobs[0]).layout.contended for case in cases)
    assert {case["algorithm"] for case in cases} == set(built_in())
    assert {len(case["machine"]["levels"]) for case in cases} == {1, 2, 3}
    assert all(2**10 <= case["size"] <= 2**30 for case in cases)
    assert {"members", "concurrent", "ranks", "chunks"} <= {key for case in cases for key in case}
    assert {"memories", "slots"} <= {key for case in cases for key in case["machine"]}


def test_the_estimate_is_close_on_a_small_sample(cases):
    errors = np.abs(accuracy.errors(cases))
    assert np.median(errors) <= accuracy.MEDIAN
    assert (errors > accuracy.P95).sum() <= math.ceil(0.05 * len(cases))


def test_the_benchmark_fails_an_algorithm_that_the_whole_hides():
    cases = [{"algorithm": name, "collective": "gather"} for name in ["good"] * 98 + ["bad"] * 2]
    rows = accuracy.summarize(cases, np.array([0.001] * 98 + [-0.2] * 2))
    assert [(what, measured) for what, measured, _, met in rows if not met] == [
        ("shared links: 95th percentile, bad", "20.00%")
    ]
