from collections import Counter

import pytest

from validation.references import check_references, references

CASES = references()


def test_every_source_is_carried_whole():
    counts = Counter(case.source for case in CASES)
    assert counts == {"kernbench": 12, "simgrid": 200, "simgrid_networks": 59, "astra_sim": 150, "worked": 22}


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.source}:{case.line}")
def test_both_engines_meet_the_reference(case):
    (outcome,) = check_references([case])
    known = pytest.approx(case.time_s, rel=case.tolerance, abs=0)
    assert (outcome.model, outcome.event) == (known, known), case.name
    assert outcome.met


def test_a_wrong_answer_is_a_miss():
    case = CASES[-1]
    (outcome,) = check_references([case._replace(time_s=case.time_s * (1 + 2 * case.tolerance))])
    assert not outcome.met
