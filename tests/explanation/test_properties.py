import pytest
from hypothesis import assume, given

import costmodel
from costmodel.explanation import explain
from costmodel.inputs.expressions import Scope, parse
from validation import simulate
from validation.strategies import studies


def worked_out(text, settings):
    lines = dict(line.split(" = ") for line in text.splitlines())
    return float(Scope({name: parse(line) for name, line in lines.items()}, settings)["time_s"])


@given(studies())
def test_any_point(study):
    explanation = explain(study)
    assume(explanation.feasible)
    assert explanation.algorithm in str(explanation)
    time = pytest.approx(costmodel.sweep(study).time_s[0], rel=1e-9, abs=0)
    assert explanation.breakdown.latency_s.sum() + explanation.breakdown.bandwidth_s.sum() == time
    assert worked_out(str(explanation.formula), explanation.formula.settings) == time
    assert explanation.collective_bound.time_s <= explanation.time_s * (1 + 1e-9)
    assert explanation.schedule_bound.time_s <= explanation.time_s * (1 + 1e-9)
    truth = simulate(study).time_s[0]
    assert max(explanation.collective_bound.time_s, explanation.schedule_bound.time_s) <= truth * (1 + 1e-9)


@given(studies(sharing=False))
def test_the_whole_formula_holds_away_from_the_point(study):
    explanation = explain(study)
    assume(explanation.feasible and not explanation.contended)
    formula = explanation.formula
    moved = {
        name: value * (1 + k % 3 * 7)
        for k, (name, value) in enumerate(formula.settings.items())
        if name.endswith(("bandwidth", "latency"))
    }
    text = "\n".join(f"{name} = {line}" for name, line in formula.definitions.items())
    expected = costmodel.sweep(study, moved).time_s[0]
    assert worked_out(text, formula.settings | moved) == pytest.approx(expected, rel=1e-9, abs=0)
