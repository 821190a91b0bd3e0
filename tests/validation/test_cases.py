import math

import numpy as np
import pytest

from benchmarks import accuracy
from schedules import InputError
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


def test_the_estimate_is_close_on_a_small_sample_and_says_how_close(cases):
    model, estimate, _, exact, exact_estimate, _ = np.abs([accuracy.compare(case)[1:] for case in cases]).T
    assert np.median(model) <= 0.005 and model.max() <= accuracy.WORST
    assert (model > accuracy.P95).sum() <= math.ceil(0.05 * len(cases))
    assert (model > estimate + 1e-9).sum() <= math.ceil(0.1 * len(cases))
    assert (exact > accuracy.SAME).sum() <= 1 and exact_estimate[exact > accuracy.SAME].all()


def test_the_benchmark_fails_one_large_case_that_is_far_off():
    cases = [accuracy.Case({}, error, 0.005, 0.1, 0.0, 0.0, 1000) for error in [0.001] * 99 + [-0.2]]
    missed = [what for what, *_, met in accuracy.summary({(64, 128): cases}) if not met]
    assert missed == ["100 cases on 64 to 1,024 ranks"]


def test_the_benchmark_fails_an_exact_engine_that_differs_often_or_without_saying_so():
    cases = [accuracy.Case({}, 0.0, 0.005, 0.1, error, 0.0, 1000) for error in [0.0] * 96 + [0.01] * 4]
    missed = [what for what, *_, met in accuracy.summary({(64, 128): cases}) if not met]
    assert missed == ["on 64 to 512 ranks", "those that differ and state an error"]


def test_a_range_of_ranks_that_no_one_level_has_is_drawn_and_one_that_no_machine_has_is_refused():
    assert len(contended_cases(2, ranks=(33, 40))) == 2
    with pytest.raises(InputError, match="from 37 to 37 ranks"):
        contended_cases(1, ranks=(37, 37))
