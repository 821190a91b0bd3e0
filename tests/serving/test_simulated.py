"""The batching policies against the simulator of requests, and the simulator against arithmetic."""

from dataclasses import replace

import pandas as pd
import pytest

from costmodel.workloads.transformer.serving.traffic import Pool, Traffic
from validation import simulate_serving, validate_serving
from validation.serving.cases import POLICIES, errors_on_cases, random_case
from validation.serving.comparing import BOUNDS, ServingAgreement
from validation.serving.requests import System, simulate_requests

STUDY = {
    "machine": "dgx_h100",
    "serving": {"model": "llama3-8b", "input_tokens": 1000, "output_tokens": 40, "tp": 2},
}


def seconds(step):
    return 0.01 + 1e-5 * step.prompt_tokens


def test_a_lone_client_waits_for_its_chunks_and_then_a_step_for_each_token():
    system = System(Pool(1, 1, 8, 1000, seconds), overhead=0.002)
    results = simulate_requests(Traffic(input_tokens=2500, output_tokens=11, concurrency=1), system, 5)
    assert results["ttft_s"] == pytest.approx(0.002 + 3 * 0.01 + 2500 * 1e-5)
    assert results["tpot_s"] == pytest.approx(0.01)
    assert results["tokens_per_s"] == pytest.approx(11 / (0.057 + 0.1))


def test_one_slot_under_poisson_arrivals_is_the_md1_queue():
    traffic = Traffic(input_tokens=1000, output_tokens=1, request_rate=25)  # 20 ms each, so half the time.
    results = simulate_requests(traffic, System(Pool(1, 1, 1, 8192, seconds)), 10_000)
    assert results["ttft_s"] == pytest.approx(0.02 + 0.5 * 0.02 / (2 * (1 - 0.5)), rel=0.03)


@pytest.mark.parametrize(("load", "n_cases", "requests"), [("closed", 25, 60), ("open", 8, 1000)])
def test_the_policies_agree_with_the_simulator_below_saturation(load, n_cases, requests):
    errors = pd.concat(
        errors_on_cases(policy, load, range(100, 100 + n_cases), requests) for policy in POLICIES
    )
    for result, bound in BOUNDS.items():
        assert errors[result].abs().quantile(0.95) <= bound, result


@pytest.mark.parametrize("seed", [32, 69])
def test_long_prompts_in_lockstep_leave_some_steps_free(seed):
    """Prompts stall these workers nine tenths of the time, so a token's time rests on the other tenth."""
    errors = random_case("continuous", "open", seed).errors(2000)
    assert abs(errors["tpot_s"]) < 0.2


@pytest.mark.parametrize(
    ("policy", "load", "seed"),
    [
        ("continuous", "closed", 43),  # Waves repeat, so every request waits alike.
        ("disaggregated", "closed", 19),  # Reading the weights sets a short prompt's time.
        ("disaggregated", "open", 23),  # The wait for a decode step is at most one step.
        ("continuous", "open", 73),  # A few requests wait long for the cache.
    ],
)
def test_the_tail_of_the_time_to_the_first_token(policy, load, seed):
    errors = random_case(policy, load, seed).errors(200 if load == "closed" else 1500)
    assert abs(errors["ttft_p99_s"]) < 0.3


def test_a_short_run_keeps_its_opening_burst():
    case = random_case("continuous", "closed", 9)
    short = case._replace(traffic=replace(case.traffic, requests=4 * case.traffic.concurrency))
    assert short.service.first_token.whole.seconds > 1.3 * case.service.first_token.whole.seconds
    errors = short.errors(1)
    assert all(abs(errors[result]) <= bound for result, bound in BOUNDS.items())


def test_a_study_is_validated_with_its_real_steps():
    axes = {"serving.concurrency": [12], "serving.prefill.workers": [0, 1]}
    agreement = validate_serving(STUDY | {"sweep": axes})
    assert agreement.passed, str(agreement)
    assert len(agreement.errors) == 2
    assert simulate_serving(STUDY, {"serving.concurrency": 1}, requests=1)["tpot_s"] > 0


def test_a_miss_fails():
    agreement = ServingAgreement(1, pd.DataFrame([[0.06, 0, 0]], columns=list(BOUNDS)), ())
    assert "FAILED: tpot_s is off by 6.0%" in str(agreement)
