"""Where a step's time goes, in a job that is small enough to be solved whole."""

import pytest

import costmodel


def test_time_spent_computing_is_not_put_down_to_shared_links():
    job = {"model": "llama3-8b", "seq": 4096, "global_batch": 32, "micro_batch": 8}
    job |= {"tp": 4, "dp": 4, "zero": 3, "tp_overlap": True}
    step = costmodel.sweep({"machine": "dgx_h100", "training": job}, breakdown=True).iloc[0]
    assert step.error_estimate == 0
    assert step["time_s.compute"] == pytest.approx(step.compute_s, rel=0.03)
    assert step.filter(regex=r"^time_s\.").sum() == pytest.approx(step.time_s)
