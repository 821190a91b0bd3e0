"""`serve`, against sweeps of the same deployments."""

from functools import cache

import pytest

import costmodel
from schedules.errors import InputError

JOB = "llama3-70b", "dgx_h100", 16, 4000, 500


@cache
def plan():
    return costmodel.serve(*JOB, "1 s", "30 ms")


def test_rows_are_ranked_meet_the_targets_and_are_what_their_studies_give():
    table = plan().table
    assert table.tokens_per_s_per_gpu.is_monotonic_decreasing
    assert ((table.ttft_s <= 1) & (table.tpot_s <= 0.03) & (table.gpus <= 16)).all()
    assert set(table["prefill.workers"] > 0) == {False, True}
    for index in (0, 1, len(table) // 2, table["prefill.workers"].idxmin()):
        swept = costmodel.sweep(plan().study(index)).iloc[0]
        for key in ("gpus", "ttft_s", "tpot_s", "tokens_per_s_per_gpu", "max_concurrency"):
            assert table[key][index] == pytest.approx(swept[key], rel=0.003), key


def test_no_load_of_a_full_sweep_beats_the_search():
    serving = {"model": JOB[0], "input_tokens": 4000, "output_tokens": 500, "tp": 8, "workers": 2}
    every = costmodel.sweep(
        {"machine": JOB[1], "serving": serving, "sweep": {"serving.concurrency": list(range(2, 600, 2))}}
    )
    most = every.query("ttft_s <= 1 and tpot_s <= 0.03").tokens_per_s_per_gpu.max()
    narrowed = costmodel.serve(*JOB, 1, 0.03, {"tp": 8, "pp": 1, "prefill.workers": 0})
    assert list(narrowed.table.tokens_per_s_per_gpu) == pytest.approx([most], rel=0.01)
    assert "limited by the target for each later token" in narrowed.verdict
    assert plan().table.tokens_per_s_per_gpu[0] >= 0.99 * most


def test_the_front_trades_a_gpu_against_a_user():
    for _, front in plan().front.groupby("is_separate"):
        assert front.tokens_per_s_per_gpu.is_monotonic_decreasing
    assert len(plan().plot().axes[0].lines) == 4


def test_experts_are_spread_where_that_pays():
    """Tensor parallelism cannot split a latent cache, so attention groups hold many more requests."""
    best = costmodel.serve("deepseek-v3", "dgx_b200", 8, 1000, 1000, settings={"prefill.workers": 0, "pp": 1})
    assert best.table.attention_dp[0] > 1
    assert best.table.tokens_per_s[0] == pytest.approx(
        costmodel.sweep(best.study()).tokens_per_s[0], rel=0.01
    )


def test_the_nearest_miss_and_the_least_shortfall():
    missed = costmodel.serve(*JOB, tpot="1 ms", settings={"tp": [4, 8]})
    assert (len(missed.table), missed.nearest.tp[0]) == (0, 8)
    assert f"{missed.nearest.tpot_s[0] / 1e-3:.1f} times its target of 1 ms" in missed.verdict
    assert "GiB short" in costmodel.serve("llama3-405b", "dgx_h100", 4, 100, 100).verdict


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"tpot": "30 GB"}, "tpot"),
        ({"tpot": "30"}, "no unit"),
        ({"ttft": 0}, "above zero"),
        ({"settings": {"concurrency": 5}}, "finds the load itself"),
        ({"settings": {"kv_dtype": ["fp8", "bf16"]}}, "one value of"),
        ({"settings": {"tp": 3}}, "no layout"),
    ],
)
def test_mistakes(more, message):
    with pytest.raises(InputError, match=message):
        costmodel.serve(*JOB, **more)
